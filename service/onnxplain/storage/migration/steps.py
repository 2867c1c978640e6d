"""The order of the migration's steps."""

import time

from onnxplain.logs import log
from onnxplain.storage.binding import read_fact, write_fact
from onnxplain.storage.database import Database
from onnxplain.storage.migration.jobs import migrate_jobs
from onnxplain.storage.migration.names import migrate_models, migrate_names
from onnxplain.storage.migration.results import ResultMigration
from onnxplain.storage.store import Store

_SECONDS_BETWEEN_LOGS = 10


def migrate(store: Store, database: Database, *, keep_files: bool) -> None:
    """Migrate whatever files of format 1 the store has. With `keep_files`, all but the indexes stay."""
    with database.read() as connection:
        if keep_files and read_fact(connection, "migrated") is not None:
            return
    migrate_models(store, database)
    names = migrate_names(store, database, keep_files=keep_files)
    jobs = migrate_jobs(store, database, names, keep_files=keep_files)
    results = 0
    logged_at = time.monotonic()
    for count in ResultMigration(store, database, names, keep_files=keep_files).run():
        results += count
        if time.monotonic() > logged_at + _SECONDS_BETWEEN_LOGS:
            log("migrating", results=results)
            logged_at = time.monotonic()
    with database.write() as connection:
        write_fact(connection, "migrated")
    if jobs or results:
        log("migrated", jobs=jobs, results=results)
