"""A job as the store holds it. Its state is nothing but the files that exist.

    jobs/ID.json                        the manifest, which names the run
    job-queue/ID.RUN                    there while the job has work to do
    job-data/RUN/records/START          the file's rows from START on, as Parquet
    job-data/RUN/left-out/START         those of them that a report cannot use, each with its error
    job-data/RUN/models/MODEL           the job's own copy of a model, which outlives the model's deletion
    job-data/RUN/results/STEP/FAILED    a step's result, named for its count of failed rows; written once
    job-data/RUN/attempts/STEP/NUMBER   the time until which an attempt holds the step
    job-data/RUN/end.json               how it ended
    job-data/RUN/summaries/HASH

The steps are "plan", each of the plan's chunks by its index and, for a report, "report". A job that is sent again
after it failed or was deleted has a new run, so nothing that comes late from the old one can reach it.
"""

import secrets
import shutil
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any, ClassVar, TypedDict

from onnxplain.contract.base import Output
from onnxplain.contract.history import as_made
from onnxplain.contract.job_requests import JobRequest
from onnxplain.contract.jobs import Job, State
from onnxplain.contract.problems import ProblemDetails
from onnxplain.contract.stored_jobs import End, Manifest, Plan
from onnxplain.contract.summaries import Summary
from onnxplain.contract.tasks import REPORTS
from onnxplain.contract.versions import ENGINE, LIBRARIES
from onnxplain.errors import Conflict, NotApplicable, NotFound, OnnxplainError
from onnxplain.storage.store import Store

PLAN = "plan"
REPORT = "report"
VERSIONS = {"onnxplain": ENGINE, **LIBRARIES}


def new_run() -> str:
    """Name a run for its time, so that the files of one that never got a manifest can be told from an upload's."""
    return f"{int(time.time())}-{secrets.token_hex(8)}"


def job_ids(store: Store) -> list[str]:
    return [path.removeprefix("jobs/").removesuffix(".json") for path in store.paths("jobs")]


def queued_runs(store: Store) -> dict[str, str]:
    """Return the job's id for each run that has work to do."""
    runs = {}
    for path in store.paths("job-queue"):
        job_id, _, run = path.removeprefix("job-queue/").partition(".")
        runs[run] = job_id
    return runs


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


class Address(TypedDict):
    job_id: str
    run: str


@dataclass
class JobFolder(ABC):
    """Every method blocks, as the store's do. The two subclasses hold all that differs between kinds of job."""

    store: Store
    manifest: Manifest

    final_steps: ClassVar[tuple[str, ...]]  # those that follow the chunks
    has_every_row: ClassVar[bool]  # whether each of the file's rows is read back, or only some

    @staticmethod
    def of(store: Store, manifest: Manifest) -> "JobFolder":
        kind = ReportFolder if manifest.request["task"] in REPORTS else RowFolder
        return kind(store, manifest)

    @staticmethod
    def open(store: Store, job_id: str, run: str | None = None) -> "JobFolder":
        stored = store.get(f"jobs/{job_id}.json") if job_id.isalnum() and len(job_id) <= 64 else None
        manifest = Manifest.model_validate_json(stored) if stored else None
        if manifest is None or run not in (None, manifest.run):
            raise gone(job_id)
        return JobFolder.of(store, manifest)

    @abstractmethod
    def rows_by_step(self, plan: Plan | None) -> dict[str, range]:
        """Return the rows of each step that is a range of the file's rows."""

    @abstractmethod
    def readable_parts(self) -> dict[str, range]:
        """Return the parts whose rows can be read back now, in order, each with the range that they lie in."""

    @abstractmethod
    def result_files(self) -> list[str]:
        """Return the Parquet files of those parts, by their paths within the folder."""

    @abstractmethod
    def summary_type(self) -> type[Output]: ...

    @abstractmethod
    def ready_summary(self, by: str | None, *, is_done: bool) -> bytes | None:
        """Return the summary if the job's own steps made it, or None if a worker must. Raise if there is none yet."""

    @abstractmethod
    def _rows_done(self, plan: Plan, finished: dict[str, int]) -> int: ...

    @cached_property
    def request(self) -> JobRequest:
        return JobRequest.model_validate(as_made(self.manifest.request["task"], self.manifest.request))

    @property
    def address(self) -> Address:
        return Address(job_id=self.manifest.id, run=self.manifest.run)

    def path(self, *parts: object) -> str:
        return "/".join(map(str, ("job-data", self.manifest.run, *parts)))

    def read(self, *parts: object) -> bytes:
        if (data := self.store.get(self.path(*parts))) is None:
            raise gone(self.manifest.id)
        return data

    def publish(self, *, replacing: bool) -> bool:
        """Make the job known, unless another request has just done so, and say whether this one did."""
        path = f"jobs/{self.manifest.id}.json"
        data = self.manifest.model_dump_json().encode()
        if replacing:
            self.store.put(path, data)
            return True
        return self.store.create(path, data)

    def enqueue(self) -> None:
        self.store.create(self._marker, b"")

    def is_queued(self) -> bool:
        return self.store.exists(self._marker)

    def plan(self) -> Plan | None:
        stored = self.store.get(self.path("results", PLAN, 0))
        return Plan.model_validate_json(stored) if stored else None

    def finish(self, step: str, result: bytes, failed: int = 0) -> None:
        """Store a step's result, unless another worker already has."""
        self.store.create(self.path("results", step, failed), result)

    def finished(self, *step: str) -> dict[str, int]:
        """Return the count of failed rows for each finished step, or for the one given."""
        found = (path.split("/")[-2:] for path in self.store.paths(self.path("results", *step)))
        return {step: int(failed) for step, failed in found}

    def failed(self, finished: dict[str, int]) -> int:
        return sum(finished.values()) + sum((self.manifest.contents.left_out or {}).values())

    def missing(self) -> list[str]:
        """Return the steps that can be run now. There are none when the job is done."""
        if (plan := self.plan()) is None:
            return [PLAN]
        finished = self.finished()
        chunks = [step for step in plan.steps if step not in finished]
        return chunks or [step for step in self.final_steps if step not in finished]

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
        ending = self.ending()
        plan = self.plan()
        finished = self.finished()
        total = self.manifest.contents.total
        done = self._rows_done(plan, finished) if plan else 0
        state: State = "running" if plan else "queued"
        seconds_left: float | None = None
        if ending:
            state = ending.state
            seconds_left = 0 if state == "done" else None
        elif plan and done:
            seconds_left = round((datetime.now(UTC) - plan.started_at).total_seconds() * (total - done) / done, 1)
        return Job(
            **self.manifest.model_dump(include={"id", "model_id", "model_name", "request", "created_at"}),
            task=self.manifest.request["task"],
            columns=self.manifest.contents.columns,
            state=state,
            total=total,
            done=done,
            failed=self.failed(finished),
            progress=done / total if total else float(ending is not None),
            seconds_left=seconds_left,
            error=ending.error if ending else None,
            finished_at=ending.finished_at if ending else None,
            expires_at=ending.finished_at + lifetime if ending else None,
        )

    @property
    def _marker(self) -> str:
        return queue_path(**self.address)


class RowFolder(JobFolder):
    """Each chunk is a range of rows, and is read back as soon as it is finished."""

    final_steps = ()
    has_every_row = True

    def rows_by_step(self, plan: Plan | None) -> dict[str, range]:
        if plan is None:
            return {}
        chunks: list[Any] = plan.chunks
        return {step: range(*chunk) for step, chunk in zip(plan.steps, chunks, strict=True)}

    def readable_parts(self) -> dict[str, range]:
        finished = self.finished()
        return {step: rows for step, rows in self.rows_by_step(self.plan()).items() if step in finished}

    def result_files(self) -> list[str]:
        finished = self.finished()
        return [f"results/{step}/{finished[step]}" for step in self.rows_by_step(self.plan()) if step in finished]

    def summary_type(self) -> type[Output]:
        return Summary

    def ready_summary(self, by: str | None, *, is_done: bool) -> bytes | None:
        return None

    def _rows_done(self, plan: Plan, finished: dict[str, int]) -> int:
        return sum(len(rows) for step, rows in self.rows_by_step(plan).items() if step in finished)


class ReportFolder(JobFolder):
    """The chunks are the report's own, and a last step combines them. Only the left-out rows are read back."""

    final_steps = (REPORT,)
    has_every_row = False

    def rows_by_step(self, plan: Plan | None) -> dict[str, range]:
        return {}

    def readable_parts(self) -> dict[str, range]:
        contents = self.manifest.contents
        if contents.left_out is None:
            raise NotApplicable("This task has no result for each row. Its report is the job's `summary`.")
        return {str(start): rows for start, rows in contents.block_rows().items() if start in contents.left_out}

    def result_files(self) -> list[str]:
        return [f"left-out/{start}" for start in self.readable_parts()]

    def summary_type(self) -> type[Output]:
        return REPORTS[self.manifest.request["task"]].result

    def ready_summary(self, by: str | None, *, is_done: bool) -> bytes | None:
        if not is_done:
            raise Conflict("This task has a report only once its job is done.", code="job_not_done")
        return self.read("results", REPORT, 0) if by in (None, self.manifest.request["by"]) else None

    def _rows_done(self, plan: Plan, finished: dict[str, int]) -> int:
        """Return the share of the rows that matches the share of the steps after the plan."""
        return self.manifest.contents.total * (len(finished) - 1) // (len(plan.chunks) + len(self.final_steps))
