"""The SQLite file in the data folder: keeping it to one machine, and moving its rows to PostgreSQL."""

import hashlib
import socket
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import JSON, Column, ColumnElement, Connection, case, func, literal, select

from onnxplain.storage.binding import identify, wrong_database
from onnxplain.storage.database import Database, tables
from onnxplain.storage.database.schema import upgrade_schema
from onnxplain.storage.held_files import held_file, sweep

SQLITE_FILE = "records.sqlite"
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
_MOVING = "moving-"
_ROWS_AT_ONCE = 200


class LocalDatabase(Database):
    """SQLite, kept from other machines until it is closed: its readers and writers must share memory."""

    def __init__(self, file: Path) -> None:
        with ExitStack() as stack:
            others = stack.enter_context(_announced(file, _this_machine()))
            if any(other.startswith(_MOVING) for other in others):
                raise wrong_database(f"{file} is being moved to PostgreSQL. Set --database-url on this server too.")
            if others:
                raise wrong_database(
                    f"A server on another machine is using {file}, and SQLite cannot be shared over a network. Stop "
                    "that server, and set --database-url to the same PostgreSQL database on both."
                )
            super().__init__(file)
            self._announcement = stack.pop_all()

    def close(self) -> None:
        super().close()
        self._announcement.close()


@contextmanager
def taken_over(file: Path, database_id: str) -> Iterator[Database | None]:
    """Yield the file's database if it has this id, and keep servers from opening it meanwhile."""
    if not file.exists():
        yield None
        return
    with _announced(file, _MOVING) as others, closing(Database(file)) as database:
        if others:
            raise wrong_database(f"A server is still using {file}. Stop it before you set --database-url.")
        upgrade_schema(database)
        yield database if identify(database) == database_id else None


def copy_rows(source: Database, target: Connection) -> None:
    """Copy every table into an empty PostgreSQL database, within the caller's write transaction."""
    with source.read() as connection:
        for table in tables.metadata.sorted_tables:
            query = select(*map(_readable, table.c))
            if table is tables.facts:
                query = query.where(table.c.name != "database_id")
            for rows in connection.execute(query).mappings().partitions(_ROWS_AT_ONCE):
                target.execute(table.insert(), [dict(row) for row in rows])
            counter = table.autoincrement_column
            if counter is not None:
                sequence = func.pg_get_serial_sequence(table.name, counter.name)
                target.execute(select(func.setval(sequence, func.max(counter))))


def remove(file: Path) -> None:
    """Remove the database, its log first."""
    for suffix in ("-wal", "-shm", ""):
        file.with_name(file.name + suffix).unlink(missing_ok=True)


def _readable(column: Column[Any]) -> ColumnElement[Any]:
    """Damaged JSON, which PostgreSQL would refuse, becomes an empty list. Its result then fails its seal."""
    if isinstance(column.type, JSON):
        return case((func.json_valid(column), column), else_=literal([], JSON)).label(column.name)
    return column


def _this_machine() -> str:
    """Containers share their host's boot id, whatever their host names."""
    machine = _BOOT_ID.read_text() if _BOOT_ID.exists() else socket.gethostname()
    return hashlib.sha256(machine.encode()).hexdigest()[:16] + "-"


@contextmanager
def _announced(file: Path, label: str) -> Iterator[list[str]]:
    """Hold a file that says who uses the database, and yield the names of those that are held under other labels."""
    folder = file.with_name("servers")
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with held_file(folder, label):
        yield [path.name for path in sweep(folder) if not path.name.startswith(label)]
