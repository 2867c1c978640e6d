"""Transactions that behave alike on SQLite and on PostgreSQL.

Writers take turns, on every replica. So what a write transaction has read stays true until it commits, and rows commit
in the order of their numbers, which paging relies on. Readers see one snapshot, and neither wait nor make anyone wait.
"""

import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Table, create_engine, event, exc, make_url
from sqlalchemy.dialects import postgresql, sqlite

from onnxplain.errors import InvalidRequest, Unavailable
from onnxplain.logs import log

_WAIT_SECONDS = 30
_SILENT_WRITER_SECONDS = 60
# Without these, a server that vanishes from the network would hold a call for hours.
_POSTGRESQL_TIMEOUTS = {
    "connect_timeout": 5,
    "keepalives_idle": 5,
    "keepalives_interval": 5,
    "tcp_user_timeout": _WAIT_SECONDS * 1_000,
}
_WRITERS_LOCK = 0x6F6E6E78  # any number that is ours alone within the database
_PAGE_SIZE = 1_024  # A result takes 2 to 3 KB, in pages of its own.
# By SQLite's file format, a row of this size, or larger by whole overflow pages, has only 103 bytes in a shared page.
# That holds from 90 bytes less to 40 more.
_OVERFLOWING_ROW = 1_083
_OVERFLOW_PAGE = _PAGE_SIZE - 4
_SQLITE_PRAGMAS = (
    f"page_size = {_PAGE_SIZE}",
    "journal_mode = WAL",
    "wal_autocheckpoint = 4000",  # pages
    "synchronous = FULL",  # A commit is on disk when it returns.
    "foreign_keys = ON",
    "secure_delete = ON",  # A deleted row is overwritten with zeros.
)


class Database:
    """Every method blocks."""

    def __init__(self, location: str | Path) -> None:
        """`location` is a PostgreSQL URL, or the path of a SQLite file. Nothing is opened until it is used."""
        self.file = location if isinstance(location, Path) else None
        self.failed_writes = 0  # Whoever remembers what it wrote must forget it when this changes.
        self._turn = threading.Lock()  # SQLite would have waiting threads poll.
        url = URL.create("sqlite", database=str(location)) if self.file else _postgresql_url(str(location))
        timeout = {"timeout": _WAIT_SECONDS} if self.file else _POSTGRESQL_TIMEOUTS
        try:
            # Transactions are begun by name below. Parameters are hidden, as they hold applicants' data.
            self._engine = create_engine(
                url,
                isolation_level="AUTOCOMMIT",
                connect_args=timeout,
                hide_parameters=True,
                pool_pre_ping=not self.file,
                max_overflow=32,
            )
        except ImportError:
            raise InvalidRequest(
                "PostgreSQL needs its driver. Install this package with the extra `postgres`."
            ) from None
        if self.file:
            self.file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.file.touch(mode=0o600)
            event.listen(self._engine, "connect", _configure_sqlite)

    @contextmanager
    def read(self) -> Iterator[Connection]:
        begin = "BEGIN" if self.file else "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
        with self._transaction(begin) as connection:
            yield connection

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """All that the block writes is on disk when it ends. If it raises, none is."""
        begin = "BEGIN IMMEDIATE" if self.file else _begin_postgresql_write()
        with self._turn:
            try:
                with self._transaction(begin) as connection:
                    yield connection
            except BaseException:
                self.failed_writes += 1
                raise

    def upsert(self, table: Table) -> sqlite.Insert | postgresql.Insert:
        """Return an insert that can say what to do on a conflict."""
        return sqlite.insert(table) if self.file else postgresql.insert(table)

    def padding(self, row_size: int) -> bytes:
        """Return what to add to a row so that deleting it leaves no copy of anything past its first 103 bytes.

        SQLite leaves stale copies behind when it moves rows between shared pages, even with `secure_delete`. It never
        moves a row's overflow pages.
        """
        return bytes((_OVERFLOWING_ROW - row_size) % _OVERFLOW_PAGE) if self.file else b""

    def drop_deleted_copies(self) -> None:
        """Empty SQLite's write-ahead log, which still holds the rows that were just deleted."""
        deadline = time.monotonic() + _WAIT_SECONDS
        while self.file and not self._truncate_log():
            if time.monotonic() > deadline:
                raise Unavailable("The rows are erased, but a reader of the database still holds a copy open.")
            time.sleep(0.01)

    def close(self) -> None:
        self._engine.dispose()

    def _truncate_log(self) -> bool:
        """Give up at once if a reader is in the way, since writers would wait behind this."""
        with _errors_as_unavailable(), self._turn, self._engine.connect() as connection:
            connection.exec_driver_sql("PRAGMA busy_timeout = 0")
            try:
                return not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()
            finally:
                connection.exec_driver_sql(f"PRAGMA busy_timeout = {_WAIT_SECONDS * 1_000}")

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[Connection]:
        with _errors_as_unavailable(), self._engine.connect() as connection:
            try:
                connection.exec_driver_sql(begin)
                yield connection
                connection.exec_driver_sql("COMMIT")
            except BaseException:
                with suppress(exc.SQLAlchemyError):  # The database may have ended the transaction itself.
                    connection.exec_driver_sql("ROLLBACK")
                raise


def _begin_postgresql_write() -> str:
    """Wait for the turn to write.

    A stricter isolation, which may be the server's default, would read from a snapshot taken before the wait. And a
    replica that hangs or vanishes in its turn would keep it for hours, unless the server ends its session.
    """
    return (
        "BEGIN ISOLATION LEVEL READ COMMITTED; "
        f"SET LOCAL idle_in_transaction_session_timeout = '{_SILENT_WRITER_SECONDS}s'; "
        f"SELECT pg_advisory_xact_lock({_WRITERS_LOCK})"
    )


def _postgresql_url(text: str) -> URL:
    with suppress(exc.ArgumentError, ValueError):
        url = make_url(text)
        if url.drivername in ("postgres", "postgresql", "postgresql+psycopg"):
            return url.set(drivername="postgresql+psycopg")
    raise InvalidRequest("Give --database-url as postgresql://USER:PASSWORD@HOST/DATABASE, or leave it out for SQLite.")


def _configure_sqlite(connection: sqlite3.Connection, _: Any) -> None:
    # By default one damaged byte in one row's text would fail the whole query.
    connection.text_factory = lambda text: text.decode(errors="replace")
    deadline = time.monotonic() + _WAIT_SECONDS
    for pragma in _SQLITE_PRAGMAS:
        while True:
            try:
                connection.execute(f"PRAGMA {pragma}")
                break
            except sqlite3.OperationalError as error:
                # Two processes that turn a new file to WAL at once are not made to wait: one is refused.
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)


@contextmanager
def _errors_as_unavailable() -> Iterator[None]:
    try:
        yield
    except (exc.DBAPIError, exc.TimeoutError) as failure:
        cause = getattr(failure, "orig", failure)
        log("database_failed", "error", cause=f"{type(cause).__name__}: {str(cause).partition(chr(10))[0]}")
        raise Unavailable(
            "The database cannot be read or written: it may be full or out of reach. Try again later.",
            code="store_unavailable",
        ) from None
