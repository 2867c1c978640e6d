"""Logs as JSON lines on standard error, with no applicant's data."""

import logging
import sys
import traceback
from contextvars import ContextVar
from datetime import UTC, datetime

import orjson

request_id: ContextVar[str | None] = ContextVar("request_id", default=None)


def log(event: str, level: str = "info", **fields: object) -> None:
    # Straight to the stream: the logging module would cost a cache hit a tenth of its time.
    line = {"time": datetime.now(UTC), "level": level, "event": event, "request_id": request_id.get(), **fields}
    try:
        sys.stderr.write(orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE).decode())
    except OSError:  # A full disk under the log must not fail the request.
        return


def trace(error: BaseException) -> dict[str, object]:
    """Say what was raised and where, but not its message, which may quote a record."""
    frames = [f"{frame.filename}:{frame.lineno} {frame.name}" for frame in traceback.extract_tb(error.__traceback__)]
    return {"error": type(error).__name__, "frames": frames}


class _Forward(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info[1] if record.exc_info else None
        where = trace(error) if error else {}
        log(record.getMessage().strip(), record.levelname.lower(), logger=record.name, **where)


def capture_libraries() -> None:
    """Send the warnings of the libraries, and of any module that uses `logging`, the same way."""
    logging.basicConfig(level=logging.WARNING, handlers=[_Forward()], force=True)
    logging.captureWarnings(True)
