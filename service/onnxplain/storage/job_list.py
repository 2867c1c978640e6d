"""The list of jobs. A job exists while it has a row here, and the row names the run that holds its files."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from sqlalchemy import ColumnElement, Connection, Select, exists, select

from onnxplain.storage.catalogue import is_held
from onnxplain.storage.database import Database
from onnxplain.storage.database.clock import next_moment
from onnxplain.storage.database.tables import Moment, job_names, jobs
from onnxplain.storage.events import Limit, Subject, record_events
from onnxplain.storage.models import no_such_model
from onnxplain.storage.retained import Prepared, Retention

_MAX_OFFSET = 2**31 - 1  # Both databases take this, and hold fewer jobs.


@dataclass(frozen=True, kw_only=True)
class JobEntry:
    id: str
    run: str
    model_id: str
    names: list[str]  # that it was made under
    key: str | None
    created_at: Moment
    ended_at: Moment | None = None
    retained_rows: int | None = None  # how far retaining has come, or None if the job retains nothing
    is_worded: bool = False  # whether every row's JSON is stored


def insert_job(connection: Connection, entry: JobEntry) -> None:
    """List a job, within the caller's write transaction."""
    columns = asdict(entry)
    del columns["names"]
    connection.execute(jobs.insert().values(columns))
    for name in entry.names:
        connection.execute(job_names.insert().values(job_id=entry.id, name=name))


class JobCatalogue:
    """Every method blocks. A change to an entry is made only while the entry's run is still the job's."""

    def __init__(self, database: Database, secret: bytes) -> None:
        self._database = database
        self._secret = secret

    def get(self, job_id: str) -> JobEntry | None:
        return next(iter(self._read(select(jobs).where(jobs.c.id == job_id))), None)

    def newest(self, limit: Limit, ended_since: Moment, offset: int, count: int) -> list[JobEntry]:
        """Return a page of the jobs that were made under a limit's names or by its ids, and have not expired."""
        query = select(jobs).where(jobs.c.ended_at.is_(None) | (jobs.c.ended_at >= ended_since))
        if limit is not None:
            is_named = exists().where(job_names.c.job_id == jobs.c.id, job_names.c.name.in_(limit))
            query = query.where(is_named | jobs.c.model_id.in_(limit))
        ordered = query.order_by(jobs.c.created_at.desc(), jobs.c.id)
        return self._read(ordered.offset(min(offset, _MAX_OFFSET)).limit(count))

    def unfinished(self) -> list[JobEntry]:
        return self._read(select(jobs).where(jobs.c.ended_at.is_(None)))

    def ended_before(self, moment: Moment, count: int) -> list[JobEntry]:
        return self._read(select(jobs).where(jobs.c.ended_at < moment).limit(count))

    def next_to_word(self) -> JobEntry | None:
        query = select(jobs).where(jobs.c.ended_at.is_not(None), ~jobs.c.is_worded).order_by(jobs.c.ended_at)
        return next(iter(self._read(query.limit(1))), None)

    def next_creation(self) -> Moment:
        """Return a time for a new job that lists it as the newest."""
        with self._database.read() as connection:
            return next_moment(connection, jobs.c.created_at)

    def runs(self) -> set[str]:
        with self._database.read() as connection:
            return set(connection.scalars(select(jobs.c.run)))

    def add(self, entry: JobEntry) -> bool:
        """List a job, unless another request has just done so, and say whether this one did."""
        with self._database.write() as connection:
            if connection.scalar(select(jobs.c.id).where(jobs.c.id == entry.id)):
                return False
            _require_model(connection, entry)
            insert_job(connection, entry)
        return True

    def resume(self, entry: JobEntry, run: str) -> bool:
        """Have a job go on in a new run, and say whether it does. What it has retained stays counted."""
        with self._database.write() as connection:
            _require_model(connection, entry)
            change = jobs.update().where(_is_current(entry)).values(run=run, ended_at=None, is_worded=False)
            return connection.execute(change).rowcount == 1

    def note_end(self, entry: JobEntry, at: Moment) -> None:
        with self._database.write() as connection:
            connection.execute(jobs.update().where(_is_current(entry), jobs.c.ended_at.is_(None)).values(ended_at=at))

    def note_worded(self, entry: JobEntry) -> None:
        with self._database.write() as connection:
            connection.execute(jobs.update().where(_is_current(entry)).values(is_worded=True))

    def retain(self, entry: JobEntry, rows: range, prepared: Sequence[Prepared], retention: Retention) -> bool:
        """Retain the results of some rows if they are the next, and say whether they were.

        The count moves in the same transaction, so no crash, replica or erasure can have a row retained twice.
        """
        is_next = _is_current(entry) & jobs.c.ended_at.is_(None) & (jobs.c.retained_rows == rows.start)
        with self._database.write() as connection:
            if not connection.execute(jobs.update().where(is_next).values(retained_rows=rows.stop)).rowcount:
                return False
            retention.add(connection, prepared, entry.model_id)
        return True

    def erase(self, entry: JobEntry, key: str | None) -> bool:
        """Take a job off the list, and say whether this call did. `key` is None for an expiry."""
        with self._database.write() as connection:
            if not connection.execute(jobs.delete().where(_is_current(entry))).rowcount:
                return False
            subject = Subject(entry.id, entry.model_id, next(iter(entry.names), None))
            record_events(connection, self._secret, key, "erase", [subject])
        return True

    def _read(self, query: Select[tuple[object, ...]]) -> list[JobEntry]:
        names = defaultdict(list)
        with self._database.read() as connection:
            rows = connection.execute(query).all()
            if rows:
                naming = select(job_names).where(job_names.c.job_id.in_([row.id for row in rows]))
                for job_id, name in connection.execute(naming.order_by(job_names.c.name)):
                    names[job_id].append(name)
        return [JobEntry(**row._asdict(), names=names[row.id]) for row in rows]


def _is_current(entry: JobEntry) -> ColumnElement[bool]:
    return jobs.c.run == entry.run


def _require_model(connection: Connection, entry: JobEntry) -> None:
    """A job has its own copy of its model, but the results that it retains need the model itself."""
    if entry.retained_rows is not None and not is_held(connection, entry.model_id):
        raise no_such_model(entry.model_id)
