"""Reading and clearing away the files of format 1."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from sqlalchemy import Column, Connection, select

from onnxplain.errors import Unavailable
from onnxplain.logs import log
from onnxplain.storage.database.tables import events
from onnxplain.storage.store import Store

MODEL_ID = "^[0-9a-f]{32,64}$"
RESULTS = "retained/results"


def result_path(retained_id: str) -> str:
    return f"{RESULTS}/{retained_id}.json"


def job_path(job_id: str) -> str:
    return f"jobs/{job_id}.json"


def never_held(connection: Connection, column: Column[str], ids: list[str]) -> list[str]:
    """Return the ids that have no row, and never had one. A replica that is serving already may have erased some."""
    held = set(connection.scalars(select(column).where(column.in_(ids))))
    absent = [one for one in ids if one not in held]
    erasures = select(events.c.subject).where(events.c.action == "erase", events.c.subject.in_(absent))
    erased = set(connection.scalars(erasures)) if absent else set()
    return [one for one in absent if one not in erased]


def read(store: Store, path: str) -> bytes | None:
    """A file that is out of reach may well be whole, so the migration stops, and goes on at the next start."""
    try:
        return store.get(path)
    except Unavailable as failure:
        raise Unavailable(
            f"The migration stopped, as {path} of the store at {store.location} cannot be opened. Mend its permissions "
            "or move it away, and start again.",
            code=failure.code,
        ) from failure


def report(path: str, cause: str) -> None:
    """Name a file that cannot be migrated. It is left where it is."""
    log("not_migrated", "warning", path=path, cause=cause)


def remove_empty_folders(store: Store, folder: str) -> None:
    if store.folder:
        for path, _, _ in os.walk(store.folder / folder, topdown=False):
            with suppress(OSError):
                Path(path).rmdir()


def batches[Item](items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch
