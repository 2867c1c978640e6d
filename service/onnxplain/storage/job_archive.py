"""Jobs as the server holds them: an entry in the database, and a run in the store.

A run is stored before it is listed, and purged after it is unlisted. So a crash can leave files that nothing refers to,
which the sweep removes, but never an entry without its files.
"""

from contextlib import suppress
from datetime import timedelta

from onnxplain.contract.jobs import Job, State
from onnxplain.contract.problems import ProblemDetails
from onnxplain.errors import Damaged, NotFound, OnnxplainError, Unavailable
from onnxplain.storage.database import Database
from onnxplain.storage.database.tables import Moment, moment_of, now, time_of
from onnxplain.storage.job_list import JobCatalogue, JobEntry
from onnxplain.storage.jobs import JobFolder
from onnxplain.storage.runs import END, MANIFEST, Run, gone, stored_runs
from onnxplain.storage.store import Store

_EXPIRIES_AT_ONCE = 100


class JobArchive:
    """Every method blocks."""

    def __init__(self, store: Store, database: Database, lifetime: timedelta) -> None:
        self.store = store
        self.entries = JobCatalogue(database, store.secret)
        self.lifetime = lifetime

    @property
    def expiry(self) -> Moment:
        """The jobs that ended before this moment have expired."""
        return now() - self.lifetime // timedelta(microseconds=1)

    def find(self, job_id: str) -> JobEntry:
        entry = self.entries.get(job_id) if job_id.isalnum() else None
        if entry is None or self.has_expired(entry):
            raise gone(job_id)
        return entry

    def has_expired(self, entry: JobEntry) -> bool:
        return entry.ended_at is not None and entry.ended_at < self.expiry

    def run_of(self, entry: JobEntry) -> Run:
        return Run(self.store, entry.id, entry.run)

    def open(self, entry: JobEntry) -> JobFolder:
        try:
            return JobFolder.open(self.store, entry.id, entry.run)
        except NotFound:
            raise self._loss(entry, MANIFEST) from None

    def describe(self, entry: JobEntry, folder: JobFolder) -> Job:
        job = folder.describe(self.lifetime, entry.key)
        if entry.ended_at is not None and not job.ended:
            raise self._loss(entry, END)
        return job

    def describe_damaged(self, entry: JobEntry, damage: Damaged) -> Job:
        """Describe a job by what the list knows, and by its task if its manifest can be read."""
        request = {}
        with suppress(Damaged):
            request = self.open(entry).manifest.request
        finished_at = time_of(entry.ended_at) if entry.ended_at else None
        return Job(
            id=entry.id,
            task=request.get("task", "unknown"),
            model_id=entry.model_id,
            model_name=next(iter(entry.names), None),
            request=request,
            columns=[],
            key=entry.key,
            state="failed",
            total=0,
            done=0,
            failed=0,
            progress=0,
            seconds_left=None,
            error=ProblemDetails.of(damage),
            created_at=time_of(entry.created_at),
            finished_at=finished_at,
            expires_at=finished_at + self.lifetime if finished_at else None,
        )

    def end(self, entry: JobEntry, state: State, error: OnnxplainError | None = None) -> None:
        """End a job, unless it has ended, and note in the list when it did."""
        run = self.run_of(entry)
        if entry.ended_at is None:
            run.end(state, error)
        ended_at = now()
        with suppress(Damaged, NotFound):
            if ending := self.open(entry).ending():
                ended_at = moment_of(ending.finished_at)
        self.entries.note_end(entry, ended_at)
        if not self._is_listed(entry):
            run.purge()

    def delete(self, entry: JobEntry, key: str | None) -> bool:
        """Remove a job and its files, and say whether this call did. `key` is None for an expiry."""
        is_erased = self.entries.erase(entry, key)
        self.run_of(entry).purge()
        self.store.sweep_staging()
        return is_erased

    def sweep(self) -> None:
        """Delete the jobs that have expired, and the runs that a crash left unlisted."""
        while expired := self.entries.ended_before(self.expiry, _EXPIRIES_AT_ONCE):
            for entry in expired:
                self.entries.erase(entry, None)
                self._purge(self.run_of(entry))
        # An upload may be listed at any moment, so the list is read again after a run is found to have ended.
        unlisted = (Run(self.store, "", name) for name in stored_runs(self.store) - self.entries.runs())
        if abandoned := [run for run in unlisted if run.is_abandoned()]:
            listed = self.entries.runs()
            for run in abandoned:
                if run.run not in listed:
                    self._purge(run)
        self.store.sweep_staging()

    def _purge(self, run: Run) -> None:
        """A run that cannot be removed holds up no other. The store has logged why, and the next sweep tries again."""
        with suppress(Unavailable):
            run.purge()

    def _is_listed(self, entry: JobEntry) -> bool:
        current = self.entries.get(entry.id)
        return current is not None and current.run == entry.run

    def _loss(self, entry: JobEntry, file: str) -> OnnxplainError:
        return self.run_of(entry).damaged(file, "is missing") if self._is_listed(entry) else gone(entry.id)
