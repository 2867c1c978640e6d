"""Writers take turns on PostgreSQL, whatever the server's defaults and whatever becomes of another replica."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from sqlalchemy import func, make_url, select

from onnxplain.errors import Unavailable
from onnxplain.storage.database import Database
from onnxplain.storage.database.connections import Patience
from onnxplain.storage.database.schema import upgrade_schema
from onnxplain.storage.database.tables import models
from tests.servers import wait_until


@pytest.fixture
def replicas(postgres):
    url = postgres.new_database()
    with closing(Database(url)) as first, closing(Database(url)) as second:
        upgrade_schema(first)
        with first.write() as connection:
            setting = "default_transaction_isolation = 'repeatable read'"
            connection.exec_driver_sql(f"ALTER DATABASE {make_url(url).database} SET {setting}")
        yield first, second


def count_models(database):
    with database.write() as connection:
        return connection.scalar(select(func.count()).select_from(models))


def test_a_writer_sees_what_was_written_while_it_waited(replicas):
    first, second = replicas
    with ThreadPoolExecutor(1) as threads:
        with first.write() as connection:
            connection.execute(models.insert().values(id="a"))
            counted = threads.submit(count_models, second)
            wait_until(lambda: connection.exec_driver_sql("SELECT 1 FROM pg_locks WHERE NOT granted").first())
        assert counted.result() == 1


def test_a_writer_that_goes_silent_loses_its_turn(replicas):
    first, second = replicas
    first.patience = Patience(statement=30, silent_writer=1)
    with ThreadPoolExecutor(1) as threads, pytest.raises(Unavailable), first.write() as connection:
        connection.execute(models.insert().values(id="a"))
        assert threads.submit(count_models, second).result(timeout=20) == 0
