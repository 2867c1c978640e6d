"""Transactions that behave alike on SQLite and on PostgreSQL.

Writers take turns, on every replica. So what a write transaction has read stays true until it commits, and rows commit
in the order of their numbers, which paging relies on. Readers see one snapshot, and neither wait nor make anyone wait.
"""

import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import URL, Connection, Executable, Row, Table, create_engine, event, exc, make_url
from sqlalchemy.dialects import postgresql, sqlite

from onnxplain.errors import InvalidRequest, Unavailable
from onnxplain.logs import log
from onnxplain.storage.outages import Breaker, Outage

_WAIT_SECONDS = 30
_BREAKER_CHECK_SECONDS = 0.25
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


class Patience(NamedTuple):
    """How many seconds PostgreSQL and a writer give each other within a transaction."""

    statement: int
    silent_writer: int


STARTING = Patience(statement=3_600, silent_writer=60)  # Another replica may be migrating, in its turn to write.
SERVING = Patience(statement=_WAIT_SECONDS, silent_writer=15)


class Database:
    """Every method blocks."""

    def __init__(self, location: str | Path) -> None:
        """`location` is a PostgreSQL URL, or the path of a SQLite file. Nothing is opened until it is used."""
        self.file = location if isinstance(location, Path) else None
        self.patience = STARTING
        self.failed_writes = 0  # Whoever remembers what it wrote must forget it when this changes.
        self._turn = threading.Lock()  # SQLite would have waiting threads poll.
        self._breaker = Breaker("database", self._probe)
        url = URL.create("sqlite", database=str(location)) if self.file else _postgresql_url(str(location))
        try:
            # Transactions are begun by name below. Parameters are hidden, as they hold applicants' data.
            self._engine = create_engine(
                url,
                isolation_level="AUTOCOMMIT",
                connect_args={"timeout": _WAIT_SECONDS} if self.file else {},
                hide_parameters=True,
                max_overflow=48,
            )
        except ImportError:
            raise InvalidRequest(
                "PostgreSQL needs its driver. Install this package with the extra `postgres`."
            ) from None
        if self.file:
            self.file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.file.touch(mode=0o600)
            event.listen(self._engine, "connect", _configure_sqlite)
        else:
            from onnxplain.storage.database.postgresql import connect

            event.listen(self._engine, "do_connect", connect)

    def query(self, statement: Executable, **parameters: object) -> Sequence[Row[Any]]:
        """Run one quick statement that only reads, in one round trip."""
        with self._calling():
            connection, rows = self._connect(lambda new: new.execute(statement, parameters).all())
            connection.close()
        return rows

    @contextmanager
    def read(self) -> Iterator[Connection]:
        begin = "BEGIN" if self.file else "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
        with self._transaction(begin) as connection:
            yield connection

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """All that the block writes is on disk when it ends. If it raises, none is, unless its COMMIT timed out."""
        begin = "BEGIN IMMEDIATE" if self.file else _begin_postgresql_write(self.patience)
        with self._own_turn():
            try:
                with self._transaction(begin) as connection:
                    if not self.file:
                        connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_WRITERS_LOCK})")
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
        with self._calling(), self._own_turn(), self._engine.connect() as connection:
            connection.exec_driver_sql("PRAGMA busy_timeout = 0")
            try:
                return not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()
            finally:
                connection.exec_driver_sql(f"PRAGMA busy_timeout = {_WAIT_SECONDS * 1_000}")

    @contextmanager
    def _own_turn(self) -> Iterator[None]:
        """Wait for this process's other writers, but not for one that an outage has caught."""
        deadline = time.monotonic() + self.patience.statement
        while not self._turn.acquire(timeout=_BREAKER_CHECK_SECONDS):
            self._breaker.check()
            if time.monotonic() > deadline:
                raise Outage.of("database")
        try:
            yield
        finally:
            self._turn.release()

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[Connection]:
        with self._calling():
            connection, _ = self._connect(lambda new: new.exec_driver_sql(begin))
            with connection, self._patiently(connection):
                try:
                    yield connection
                    connection.exec_driver_sql("COMMIT")
                except BaseException:
                    with suppress(exc.SQLAlchemyError):  # The database may have ended the transaction itself.
                        connection.exec_driver_sql("ROLLBACK")
                    raise

    def _connect[Reply](
        self, first: Callable[[Connection], Reply], *, may_retry: bool = True
    ) -> tuple[Connection, Reply]:
        """Take a connection and run its first statement, which also shows whether the server has dropped it."""
        connection = self._engine.connect()
        try:
            return connection, first(connection)
        except BaseException as failure:
            connection.close()
            if not (may_retry and _was_dropped(failure)):
                raise
        return self._connect(first, may_retry=False)

    @contextmanager
    def _patiently(self, connection: Connection) -> Iterator[None]:
        """A server that has just begun a transaction is there, so its statements get longer than that did."""
        if self.file:
            yield
            return
        timed: Any = connection.connection.driver_connection
        timed.seconds = self.patience.statement
        try:
            yield
        finally:
            del timed.seconds

    def _probe(self) -> None:
        connection, _ = self._connect(lambda new: new.exec_driver_sql("SELECT 1"))
        connection.close()

    @contextmanager
    def _calling(self) -> Iterator[None]:
        self._breaker.check()
        try:
            yield
        except (exc.DBAPIError, exc.TimeoutError) as failure:
            original = getattr(failure, "orig", failure)
            cause = f"{type(original).__name__}: {str(original).partition(chr(10))[0]}"
            log("database_failed", "error", cause=cause)
            name = f"The database {self.file}" if self.file else "The database that --database-url names"
            outage = Outage.of("database", f"{name} cannot be used. {cause}")
            if not self.file and _is_out_of_reach(failure):
                self._breaker.trip(outage)
            raise outage from None


def _was_dropped(failure: BaseException) -> bool:
    """A connection that timed out is closed too, but trying again would double the wait."""
    is_closed = isinstance(failure, exc.DBAPIError) and failure.connection_invalidated
    return is_closed and not isinstance(failure.__cause__, TimeoutError)


def _is_out_of_reach(failure: Exception) -> bool:
    return isinstance(failure, exc.DBAPIError) and (failure.connection_invalidated or failure.statement is None)


def _begin_postgresql_write(patience: Patience) -> str:
    """A stricter isolation, which may be the server's default, would read from a snapshot taken before the turn came.

    And a replica that hangs or vanishes in its turn would keep it for hours, unless the server ends its session.
    """
    return (
        "BEGIN ISOLATION LEVEL READ COMMITTED; "
        f"SET LOCAL idle_in_transaction_session_timeout = '{patience.silent_writer}s'"
    )


def _postgresql_url(text: str) -> URL:
    with suppress(exc.ArgumentError, ValueError):
        url = make_url(text)
        # The rest of a password with a bare @ would be read as the host, which errors then name.
        is_misread = "@" in f"{url.host}{url.database}"
        if url.drivername in ("postgres", "postgresql", "postgresql+psycopg") and not is_misread:
            return url.set(drivername="postgresql+psycopg")
    raise InvalidRequest(
        "Give --database-url as postgresql://USER:PASSWORD@HOST/DATABASE, or leave it out for SQLite. "
        "Write an @ in the password as %40."
    )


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
