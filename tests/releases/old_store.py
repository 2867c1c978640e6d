"""The store that record_history.py saved, in a folder or on S3, and ways to open it and to look at the result."""

import json
import multiprocessing
import os
import signal
import tarfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial, wraps
from itertools import count
from pathlib import Path

import obstore
from obstore.store import LocalStore, from_url
from sqlalchemy import Connection, select

from onnxplain.settings import Settings
from onnxplain.storage import sqlite_file
from onnxplain.storage.database import tables
from onnxplain.storage.opening import open_storage
from onnxplain.storage.retained import Retention
from onnxplain.storage.store import Store

with tarfile.open(Path(__file__).with_name("0.1.0-history.tar.xz")) as archive:
    ARCHIVED = {member.name: archive.extractfile(member).read() for member in archive if member.isfile()}
FILES = {name.removeprefix("data/"): content for name, content in ARCHIVED.items() if name.startswith("data/")}
ANSWERS = json.loads(ARCHIVED["answers.json"])
IDS = ANSWERS["ids"]
RESULTS = ANSWERS["results"]
SERVED = {retained_id: result["served"].encode() for retained_id, result in RESULTS.items()}

# Children are forked from a process that has only imported the code, which is quick and safe.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload([__name__, "alembic.command", "psycopg"])


def objects(settings):
    return from_url(settings.store_url) if settings.store_url else LocalStore(settings.data_dir, mkdir=True)


def write(settings, files):
    target = objects(settings)
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(partial(obstore.put, target), files, files.values()))
    return settings


def paths(settings, folder=None):
    return {entry["path"] for entry in obstore.list(objects(settings), folder).collect()}


def read(settings, path):
    return bytes(obstore.get(objects(settings), path).bytes())


def changed(settings, **fields):
    return settings.model_copy(update=fields)


@contextmanager
def opened(settings):
    storage = open_storage(settings)
    with closing(storage.database):
        yield storage


def start(settings):
    """Open the storage, and return every row that does not depend on which database it is."""
    with opened(settings) as storage, storage.database.read() as connection:
        names = ("models", "names", "name_history", "events", "results", "facets", "postings", "daily_totals")
        chosen = (tables.metadata.tables[name] for name in (*names, "jobs", "job_names"))
        return {table.name: connection.execute(select(table).order_by(*table.primary_key)).all() for table in chosen}


def served(storage, retained_ids=SERVED):
    """Return each result that is held, or None for one that is damaged."""
    found = Retention(storage.database, storage.store.secret).get(*retained_ids)
    return {retained.retained_id: retained.result for retained in found if retained}


def start_in_child(settings, *, killed_at=None, barrier=None):
    """Open the storage in a new process, which gets SIGKILL at that step if it comes so far."""
    variables = {name: value for name, value in os.environ.items() if name.startswith("AWS_")}
    child = PROCESSES.Process(target=_child, args=(dict(settings), variables, killed_at, barrier))
    child.start()
    return child


def exit_code(child):
    child.join(120)
    child.kill()
    return child.exitcode


def _child(settings, variables, killed_at, barrier):
    os.environ.update(variables)
    steps = count()

    def step():
        if next(steps) == killed_at:
            os.kill(os.getpid(), signal.SIGKILL)

    def count_steps(owner, name, only_if=lambda *_: True):
        function = getattr(owner, name)

        @wraps(function)
        def counted(*arguments, **options):
            if only_if(*arguments):
                step()
            return function(*arguments, **options)

        setattr(owner, name, counted)

    # Each lasting change is one of these, so the steps leave every state that there is between two changes.
    for owner, name in [(obstore, "put"), (obstore, "rename"), (Store, "delete_many"), (sqlite_file, "remove")]:
        count_steps(owner, name)
    count_steps(Store, "_sync_folders")
    count_steps(Connection, "exec_driver_sql", lambda connection, sql, *_: _commits_a_write(connection, sql))
    if barrier:
        barrier.wait()
    open_storage(Settings(**settings)).database.close()


def _commits_a_write(connection, sql):
    if sql.startswith("BEGIN"):
        connection.info["writes"] = "IMMEDIATE" in sql or "READ COMMITTED" in sql
    return sql == "COMMIT" and connection.info["writes"]
