"""Connections to PostgreSQL that never wait without end. Importing this needs the driver."""

from typing import Any

import psycopg
from psycopg.abc import PQGen

ANSWER_SECONDS = 5


class Silence(psycopg.OperationalError, TimeoutError):
    """The server did not answer in time."""


class TimedConnection(psycopg.Connection[Any]):
    """TCP's own time-outs are not enough: a proxy, or the kernel of a server that hangs, still acknowledges packets."""

    seconds: float = ANSWER_SECONDS

    def wait[Reply](self, gen: PQGen[Reply], interval: float = 0.1, timeout: float | None = None) -> Reply:
        try:
            return super().wait(gen, interval, timeout or self.seconds)
        except psycopg.errors._WaitTimeout:
            self.close()  # Its answer may still come, and would be taken for the next statement's.
            raise Silence(f"no answer within {self.seconds:g} s") from None


def connect(_dialect: Any, _record: Any, arguments: Any, options: dict[str, Any]) -> TimedConnection:
    """Handle SQLAlchemy's `do_connect`."""
    options["connect_timeout"] = ANSWER_SECONDS
    return TimedConnection.connect(*arguments, **options)
