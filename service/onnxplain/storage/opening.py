"""Open the store and its database, as the server does when it starts. Workers open the store alone."""

from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import Connection

from onnxplain.errors import NotFound
from onnxplain.logs import log
from onnxplain.settings import Settings
from onnxplain.storage import sqlite_file
from onnxplain.storage.binding import (
    Binding,
    bind,
    id_to_replace,
    identify,
    not_its_database,
    read_binding,
    read_fact,
    write_fact,
    wrong_database,
)
from onnxplain.storage.database import Database
from onnxplain.storage.database.schema import upgrade_schema
from onnxplain.storage.migration import migrate, remove_erased_files
from onnxplain.storage.outages import diagnosed
from onnxplain.storage.sqlite_file import SQLITE_FILE, LocalDatabase
from onnxplain.storage.store import FORMAT, HEADER, Header, Store


class Storage(NamedTuple):
    store: Store
    database: Database

    def remove_erased_copies(self) -> None:
        """Remove what the store may still hold of erased results. This blocks."""
        self.store.sweep_staging()
        remove_erased_files(self.store, self.database)


@diagnosed()
def open_storage(settings: Settings) -> Storage:
    """Each step is safe to repeat after a crash, and to run beside another replica's."""
    store = _open_store(settings)
    with ExitStack() as on_failure:
        database = on_failure.enter_context(closing(_open_database(settings, store)))
        upgrade_schema(database)
        _pair(settings, store, database)
        # Such a disk may be thrown away with its container, so the old files in the store stay as a second copy.
        is_apart = database.file is not None and store.folder != database.file.parent
        if is_apart:
            log("database_outside_store", "warning", file=str(database.file), advice="Keep it on a disk that lasts.")
        migrate(store, database, keep_files=is_apart)
        storage = Storage(store, database)
        storage.remove_erased_copies()
        on_failure.pop_all()
    return storage


def _open_store(settings: Settings) -> Store:
    with suppress(NotFound):
        return Store(settings.store, create=False, to_migrate=True)
    try:
        return Store(settings.store, create=not _is_database_taken(settings), to_migrate=True)
    except NotFound:
        raise _belongs_elsewhere(settings, f"to a store, but there is no {HEADER} at {settings.store}") from None


def _is_database_taken(settings: Settings) -> bool:
    if not (settings.database_url or _file(settings).exists()):
        return False
    with closing(_connect(settings)) as database:
        upgrade_schema(database)
        with database.read() as connection:
            return read_fact(connection, "store_id") is not None


def _open_database(settings: Settings, store: Store) -> Database:
    """Do not make a SQLite file that would only be refused."""
    binding = read_binding(store)
    is_missing = binding and not (settings.database_url or _file(settings).exists())
    if is_missing and settings.replace_database != id_to_replace(binding):
        raise not_its_database(store, binding)
    return _connect(settings)


def _connect(settings: Settings) -> Database:
    return Database(settings.database_url) if settings.database_url else LocalDatabase(_file(settings))


def _pair(settings: Settings, store: Store, database: Database) -> None:
    """Make sure that the store and the database are each other's, and only then mark the store as of format 2."""
    database_id = identify(database)
    with database.write() as connection:
        owner = read_fact(connection, "store_id")
        is_old = store.header().format != FORMAT
        if owner not in (None, store.id):
            raise _belongs_elsewhere(settings, f"to another store than the one at {store.location}")
        if owner and is_old:
            raise _belongs_elsewhere(settings, f"to a later copy of the format 1 store at {store.location}")
        is_empty_postgresql = database.file is None and owner is None
        if not (is_empty_postgresql and _take_over_sqlite(settings, store, connection, database_id)):
            _claim(settings, store, database_id, is_known=is_old or owner is not None)
        if is_old:  # From here on, 0.1.0 refuses the store.
            store.put(HEADER, Header(FORMAT, store.secret).as_json())
        write_fact(connection, "store_id", store.id)
    if settings.database_url:
        _remove_copied_sqlite(settings, store, database)


def _claim(settings: Settings, store: Store, database_id: str, *, is_known: bool) -> None:
    """Bind the store to this database, unless that would hide records. `is_known`: no other database has any."""
    is_empty = not (is_known or store.holds_data())
    binding = read_binding(store)
    if binding and binding.database_id == database_id:
        if is_known or binding.copied_from is None:
            return
        binding = binding.model_copy(update={"kind": "SQLite"})  # Its rows are still to be copied.
    if binding or not (is_known or is_empty):
        if settings.replace_database != id_to_replace(binding):
            raise not_its_database(store, binding)
        log("database_replaced", "warning", lost=id_to_replace(binding))
    bind(store, binding, database_id, "PostgreSQL" if settings.database_url else "SQLite")


def _take_over_sqlite(settings: Settings, store: Store, connection: Connection, database_id: str) -> bool:
    """Fill an empty PostgreSQL database from the store's SQLite file, if that is here. Say whether it was."""
    binding = read_binding(store)
    source_id = _source_id(binding, database_id)
    if source_id is None:
        return False
    with sqlite_file.taken_over(_file(settings), source_id) as source:
        if source is None:
            return False
        sqlite_file.copy_rows(source, connection)
        bind(store, binding, database_id, "PostgreSQL", copied_from=source_id)
    log("moved_to_postgresql", file=str(_file(settings)))
    return True


def _source_id(binding: Binding | None, database_id: str) -> str | None:
    if binding is None:
        return None
    if binding.database_id == database_id:  # A crash came between the binding and the commit.
        return binding.copied_from
    return binding.database_id if binding.kind == "SQLite" else None


def _remove_copied_sqlite(settings: Settings, store: Store, database: Database) -> None:
    """An erasure must leave no copy, so the file goes once PostgreSQL has committed its rows."""
    binding = read_binding(store)
    if binding and binding.copied_from:
        with database.write():  # so that replicas take turns
            with sqlite_file.taken_over(_file(settings), binding.copied_from) as source:
                is_copied = source is not None
            if is_copied:
                sqlite_file.remove(_file(settings))


def _belongs_elsewhere(settings: Settings, whom: str) -> Exception:
    if settings.database_url:
        database = "The PostgreSQL database"
        advice = "set --database-url to a database of its own"
    else:
        database = f"The database {_file(settings)}"
        advice = "set --data-dir to a folder of its own"
    return wrong_database(
        f"{database} belongs {whom}. Name or restore that store, with --data-dir or --store-url. "
        f"To use this one, {advice}."
    )


def _file(settings: Settings) -> Path:
    return settings.data_dir.resolve() / SQLITE_FILE
