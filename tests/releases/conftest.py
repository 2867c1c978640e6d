import secrets

import psycopg
import pytest

from onnxplain.settings import Settings


@pytest.fixture(scope="session")
def new_postgres_url(postgres):
    """Gives an empty schema at each call. These tests need a hundred, and a schema is far cheaper than a database."""
    url = postgres.new_database()

    def new_schema():
        name = f"test_{secrets.token_hex(8)}"
        with psycopg.connect(url) as connection:
            connection.execute(f"CREATE SCHEMA {name}")
        return f"{url}?options=-csearch_path%3D{name}"

    return new_schema


@pytest.fixture(params=["sqlite", "postgresql"])
def new_database_url(request):
    return request.getfixturevalue("new_postgres_url") if request.param == "postgresql" else str


@pytest.fixture(params=["folder", "s3"])
def new_settings(request, tmp_path, new_database_url):
    """Gives settings for an empty place and an empty database at each call."""
    new_store_url = request.getfixturevalue("new_s3_url") if request.param == "s3" else str

    def settings():
        folder = tmp_path / secrets.token_hex(8)
        return Settings(data_dir=folder, store_url=new_store_url() or None, database_url=new_database_url() or None)

    return settings
