"""A file of format 1 stays if it is damaged, or as a second copy. It goes when its result or job is erased."""

from sqlalchemy import select

from onnxplain.storage.binding import read_fact, write_fact
from onnxplain.storage.database import Database
from onnxplain.storage.database.tables import events
from onnxplain.storage.migration.files import RESULTS, job_path, result_path
from onnxplain.storage.retained import is_retained_id
from onnxplain.storage.store import Store

_AT_ONCE = 1_000


def remove_erased_files(store: Store, database: Database) -> None:
    """Go by the events, so that what a crash cut short is done at the next call."""
    if not (any(store.paths(RESULTS)) or any(store.paths("jobs"))):
        return
    while True:
        with database.read() as connection:
            last = int(read_fact(connection, "last_erasure_swept") or 0)
            later = select(events).where(events.c.number > last, events.c.action == "erase")
            erasures = connection.execute(later.order_by(events.c.number).limit(_AT_ONCE)).all()
        if not erasures:
            return
        store.delete_many([_path(erasure.subject) for erasure in erasures])
        with database.write() as connection:
            write_fact(connection, "last_erasure_swept", str(erasures[-1].number))


def _path(subject: str) -> str:
    return result_path(subject) if is_retained_id(subject) else job_path(subject)
