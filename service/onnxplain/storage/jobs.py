"""A job as the store holds it. Its state is nothing but the files that exist.

    jobs/ID.json                        the manifest, which names the run
    job-queue/ID.RUN                    there while the job has work to do
    job-data/RUN/records/START          the file's rows from START on, as Parquet
    job-data/RUN/left-out/START         those of them that a study cannot use, each with its error
    job-data/RUN/models/MODEL           the job's own copy of a model, which outlives the model's deletion
    job-data/RUN/results/STEP/FAILED    a step's result, named for its count of failed rows; written once
    job-data/RUN/attempts/STEP/NUMBER   the time until which an attempt holds the step
    job-data/RUN/end.json               how it ended
    job-data/RUN/summaries/HASH

The steps are "plan", each of the plan's pieces by its index and, for a study, "report". A job that is sent again
after it failed or was deleted has a new run, so nothing that comes late from the old one can reach it.
"""

import secrets
import shutil
import time
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any, Self

from onnxplain.contract.job_requests import STUDIES, JobRequest
from onnxplain.contract.jobs import Job, State
from onnxplain.contract.problems import ProblemDetails
from onnxplain.contract.stored_jobs import End, Manifest, Plan
from onnxplain.contract.versions import ENGINE, LIBRARIES
from onnxplain.errors import NotFound, OnnxplainError
from onnxplain.storage.store import Store

PLAN, REPORT = "plan", "report"
VERSIONS = {"onnxplain": ENGINE, **LIBRARIES}


def new_run() -> str:
    """Name a run for its time, so that the files of one that never got a manifest can be told from an upload's."""
    return f"{int(time.time())}-{secrets.token_hex(8)}"


def job_ids(store: Store) -> list[str]:
    return [path.removeprefix("jobs/").removesuffix(".json") for path in store.paths("jobs")]


def queued_runs(store: Store) -> dict[str, str]:
    """Return the job's id for each run that has work to do."""
    return {run: job for job, _, run in (path.rpartition("/")[2].partition(".") for path in store.paths("job-queue"))}


def queue_path(job_id: str, run: str) -> str:
    return f"job-queue/{job_id}.{run}"


def purge(store: Store, run: str) -> None:
    if store.folder:
        shutil.rmtree(store.folder / "job-data" / run, ignore_errors=True)
    store.delete(*store.paths(f"job-data/{run}"))


def gone(job_id: str) -> NotFound:
    return NotFound(
        f"There is no job {job_id[:80]!r}. It may have been deleted, or have expired.", code="job_not_found"
    )


@dataclass
class JobFolder:
    """Every method blocks, as the store's do."""

    store: Store
    manifest: Manifest

    @classmethod
    def open(cls, store: Store, job_id: str, run: str | None = None) -> Self:
        stored = store.get(f"jobs/{job_id}.json") if job_id.isalnum() and len(job_id) <= 64 else None
        manifest = Manifest.model_validate_json(stored) if stored else None
        if manifest is None or run not in (None, manifest.run):
            raise gone(job_id)
        return cls(store, manifest)

    @cached_property
    def request(self) -> JobRequest:
        return JobRequest.parse(self.manifest.request)

    @property
    def is_study(self) -> bool:
        return self.manifest.request["task"] in STUDIES

    @property
    def address(self) -> dict[str, str]:
        return {"job_id": self.manifest.id, "run": self.manifest.run}

    def path(self, *parts: object) -> str:
        return "/".join(map(str, ("job-data", self.manifest.run, *parts)))

    def read(self, *parts: object) -> bytes:
        if (data := self.store.get(self.path(*parts))) is None:
            raise gone(self.manifest.id)
        return data

    def publish(self, *, replacing: bool) -> bool:
        """Make the job known, unless another request has just done so, and say whether this one did."""
        path, data = f"jobs/{self.manifest.id}.json", self.manifest.model_dump_json().encode()
        if replacing:
            self.store.put(path, data)
        return replacing or self.store.create(path, data)

    def enqueue(self) -> None:
        self.store.create(self._marker, b"")

    def is_queued(self) -> bool:
        return self.store.exists(self._marker)

    def plan(self) -> Plan | None:
        stored = self.store.get(self.path("results", PLAN, 0))
        return Plan.model_validate_json(stored) if stored else None

    def finished(self, *step: str) -> dict[str, int]:
        """Return the count of failed rows for each finished step, or for the one given."""
        found = (path.split("/")[-2:] for path in self.store.paths(self.path("results", *step)))
        return {step: int(failed) for step, failed in found}

    def failed(self, finished: dict[str, int]) -> int:
        return sum(finished.values()) + sum((self.manifest.contents.left_out or {}).values())

    def finished_ranges(self) -> dict[str, range]:
        finished = self.finished()
        return {step: rows for step, rows in ranges(self.plan()).items() if step in finished}

    def missing(self) -> list[str]:
        """Return the steps that can be run now. There are none when the job is done."""
        if (plan := self.plan()) is None:
            return [PLAN]
        finished = self.finished()
        pieces = [step for step in map(str, range(len(plan.pieces))) if step not in finished]
        return pieces or ([REPORT] if self.is_study and REPORT not in finished else [])

    def ending(self) -> End | None:
        stored = self.store.get(self.path("end.json"))
        return End.model_validate_json(stored) if stored else None

    def end(self, state: State, error: OnnxplainError | None = None) -> None:
        """End the job, unless it has ended."""
        ending = End(state=state, error=ProblemDetails.of(error) if error else None, finished_at=datetime.now(UTC))
        self.store.create(self.path("end.json"), ending.model_dump_json().encode())
        self.store.delete(self._marker)

    def delete(self) -> None:
        self.store.delete(self._marker, f"jobs/{self.manifest.id}.json")
        purge(self.store, self.manifest.run)

    def purge_if_deleted(self) -> None:
        """Call this after writing, so that what came too late does not bring applicants' data back."""
        try:
            self.open(self.store, **self.address)
        except NotFound:
            purge(self.store, self.manifest.run)

    def describe(self, lifetime: timedelta) -> Job:
        ending, plan, finished = self.ending(), self.plan(), self.finished()
        total = self.manifest.contents.total
        done = self._rows_done(plan, finished) if plan else 0
        seconds_left = None
        if plan and done and not ending:
            seconds_left = round((datetime.now(UTC) - plan.started_at).total_seconds() * (total - done) / done, 1)
        return Job(
            **self.manifest.model_dump(include={"id", "model_id", "model_name", "request", "created_at"}),
            task=self.manifest.request["task"],
            columns=self.manifest.contents.columns,
            state=ending.state if ending else "running" if plan else "queued",
            total=total,
            done=done,
            failed=self.failed(finished),
            progress=done / total if total else float(ending is not None),
            seconds_left=0 if ending and ending.state == "done" else seconds_left,
            error=ending.error if ending else None,
            finished_at=ending.finished_at if ending else None,
            expires_at=ending.finished_at + lifetime if ending else None,
        )

    def _rows_done(self, plan: Plan, finished: dict[str, int]) -> int:
        if self.is_study:  # Its pieces are not rows, so this is the share of its steps.
            return self.manifest.contents.total * (len(finished) - 1) // (len(plan.pieces) + 1)
        return sum(len(rows) for step, rows in ranges(plan).items() if step in finished)

    @property
    def _marker(self) -> str:
        return queue_path(**self.address)


def ranges(plan: Plan | None) -> dict[str, range]:
    """Return the rows of each step of a task that answers record by record."""
    pieces: list[Any] = plan.pieces if plan else []
    return {str(index): range(*piece) for index, piece in enumerate(pieces)}
