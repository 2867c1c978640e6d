"""A job as the store holds it. Its progress is nothing but the files that exist: see runs.py.

The steps are "plan", each of the plan's chunks by its index and, for a report, "report". A job that is sent again
after it failed, was cancelled or was damaged has a new run, so nothing that comes late from the old one can reach it.
"""

import hmac
from abc import ABC, abstractmethod
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any, ClassVar

from onnxplain.contract.base import Output
from onnxplain.contract.history import as_made
from onnxplain.contract.job_requests import JobRequest
from onnxplain.contract.jobs import Job, State
from onnxplain.contract.stored_jobs import End, Manifest, Plan
from onnxplain.contract.summaries import Summary
from onnxplain.contract.tasks import REPORTS
from onnxplain.contract.versions import ENGINE, LIBRARIES
from onnxplain.errors import Conflict, Damaged, NotApplicable, NotFound
from onnxplain.storage.runs import END, MANIFEST, Run, gone
from onnxplain.storage.store import Store

PLAN = "plan"
REPORT = "report"
PREPARATION = "preparation"
VERSIONS = {"onnxplain": ENGINE, **LIBRARIES}
_PAGE_ROWS = 500


def result_file(step: str, failed: int = 0) -> str:
    return f"results/{step}/{failed}"


def page_file(page: range) -> str:
    return f"lines/{page.start}"


def pages_of(chunk: range) -> list[range]:
    """Divide a chunk into the ranges of rows that are put into words together."""
    return [chunk[start : start + _PAGE_ROWS] for start in range(0, len(chunk), _PAGE_ROWS)]


class JobFolder(Run, ABC):
    """A run whose manifest is known. The two subclasses hold all that differs between kinds of job."""

    final_steps: ClassVar[tuple[str, ...]]  # those that follow the chunks
    has_every_row: ClassVar[bool]  # whether each of the file's rows is read back, or only some

    def __init__(self, store: Store, manifest: Manifest) -> None:
        super().__init__(store, manifest.id, manifest.run, manifest.former_seals)
        self.manifest = manifest

    @staticmethod
    def of(store: Store, manifest: Manifest) -> JobFolder:
        kind = ReportFolder if manifest.request["task"] in REPORTS else RowFolder
        return kind(store, manifest)

    @staticmethod
    def open(store: Store, job_id: str, run: str) -> JobFolder:
        manifest = Run(store, job_id, run).document(MANIFEST, Manifest)
        if manifest is None:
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

    def save_manifest(self) -> None:
        self.put(MANIFEST, self.manifest.model_dump_json().encode())

    def plan(self) -> Plan | None:
        return self.document(result_file(PLAN), Plan)

    def finish(self, step: str, result: bytes, failed: int = 0) -> None:
        """Store a step's result, unless another worker already has."""
        self.create(result_file(step, failed), result)

    def finished(self, *step: str) -> dict[str, int]:
        """Return the count of failed rows for each finished step, or for the one given."""
        found = (file.split("/") for file in self.files("results", *step))
        return {step: int(failed) for _, step, failed in found}

    def finished_and_kept(self) -> dict[str, int]:
        """Return what `finished` does. Raise if the job is done and has lost a step's result."""
        ending = self.ending()
        finished = self.finished()
        if ending and ending.state == "done":
            self._require_all(self.plan(), finished)
        return finished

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
        return self.document(END, End)

    def unworded_pages(self) -> dict[range, str]:
        """Return the pages of finished rows whose JSON is not stored yet, each with its part."""
        plan = self.plan()
        if not self.has_every_row or plan is None or plan.keeps_json:
            return {}
        worded = set(self.files("lines"))
        parts = self.readable_parts().items()
        return {page: part for part, rows in parts for page in pages_of(rows) if page_file(page) not in worded}

    def retained_id(self, row: int) -> str:
        """Return the id under which a row's result is retained. A report counts as row 0."""
        identity = f"retained {self.job_id} {self.manifest.created_at.isoformat()} {row}"
        return f"r-{hmac.digest(self.store.secret, identity.encode(), 'sha256')[:16].hex()}"

    def check_rows(self) -> None:
        """Raise if a file is damaged that the finished rows' JSON comes from."""
        blocks = self._block_files() if self.unworded_pages() else []
        for file in [*self.result_files(), *self.files("lines"), *blocks]:
            self.read(file)

    def check_all(self) -> None:
        """Raise if any file is damaged that the job cannot do without."""
        self.finished_and_kept()
        models = (f"models/{model_id}" for model_id in (self.manifest.model_id, *self.manifest.other_models))
        left_out = (f"left-out/{start}" for start in self.manifest.contents.left_out or {})
        for file in [*self._block_files(), *models, *left_out, *self.files("results"), *self.files("lines")]:
            self.check(file)

    def take_over(self, earlier: Run) -> None:
        """Copy what is sound of the work of the job's earlier run. Without their plan, its chunks mean nothing."""
        with suppress(Damaged, NotFound):
            self.put(result_file(PLAN), earlier.read(result_file(PLAN)))
            for file in [*earlier.files("results"), *earlier.files("lines")]:
                with suppress(Damaged):
                    self.create(file, earlier.read(file))

    def describe(self, lifetime: timedelta, key: str | None) -> Job:
        ending = self.ending()
        plan = self.plan()
        finished = self.finished()
        if ending and ending.state == "done":
            self._require_all(plan, finished)
        total = self.manifest.contents.total
        done = self._rows_done(plan, finished) if plan else 0
        state: State = "running" if plan else "queued"
        seconds_left: float | None = None
        if ending:
            state = ending.state
            seconds_left = 0 if state == "done" else None
        elif plan and done:
            elapsed = (datetime.now(UTC) - plan.started_at).total_seconds()
            seconds_left = round(elapsed * (total - done) / done, 1) if elapsed > 0 else None  # Clocks can step back.
        return Job(
            **self.manifest.model_dump(include={"id", "model_id", "model_name", "file_name", "request", "created_at"}),
            task=self.manifest.request["task"],
            columns=self.manifest.contents.columns,
            retained_sources=self.manifest.retained_sources,
            key=key,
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

    def _require_all(self, plan: Plan | None, finished: dict[str, int]) -> None:
        for step in [*plan.steps, *self.final_steps] if plan else [PLAN]:
            if step not in finished:
                raise self.lacks(f"results/{step}")

    def _block_files(self) -> list[str]:
        contents = self.manifest.contents
        files = [f"records/{start}" for start in contents.blocks]
        if contents.reference:
            files += [f"reference/{start}" for start in contents.reference.blocks]
        return [*files, PREPARATION] if contents.is_prepared else files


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
        finished = self.finished_and_kept()
        return {step: rows for step, rows in self.rows_by_step(self.plan()).items() if step in finished}

    def result_files(self) -> list[str]:
        finished = self.finished_and_kept()
        return [result_file(step, finished[step]) for step in self.rows_by_step(self.plan()) if step in finished]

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
        return self.read(result_file(REPORT)) if by in (None, self.manifest.request["by"]) else None

    def _rows_done(self, plan: Plan, finished: dict[str, int]) -> int:
        """Return the share of the rows that matches the share of the steps after the plan."""
        return self.manifest.contents.total * (len(finished) - 1) // (len(plan.chunks) + len(self.final_steps))
