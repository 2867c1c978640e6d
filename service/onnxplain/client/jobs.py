"""Jobs: start one, wait for it, and read what it made."""

import io
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from typing import IO, TYPE_CHECKING, Any, Self, get_args

import numpy as np
import polars as pl
from pydantic_core import to_json

from onnxplain.client.connection import Connection
from onnxplain.client.files import table_file
from onnxplain.client.progress import progress_bar
from onnxplain.client.records import baseline_records, sendable
from onnxplain.contract import limits
from onnxplain.contract.calls import MODEL_ID_HEADER, StoredModel
from onnxplain.contract.columns import ERROR, ROW
from onnxplain.contract.job_requests import JobRequest
from onnxplain.contract.jobs import Job, Page
from onnxplain.contract.problems import ProblemDetails
from onnxplain.contract.results import Result
from onnxplain.contract.retained_sources import SourceField
from onnxplain.contract.summaries import Summary
from onnxplain.contract.tasks import OPTIONS, REPORTS, TASKS
from onnxplain.errors import Conflict, NotFound, OnnxplainError
from onnxplain.python import frames, inputs
from onnxplain.python.display import drawable_report
from onnxplain.python.inputs import Records

if TYPE_CHECKING:
    import pandas as pd

_FIRST_POLL_SECONDS = 0.05
_LONGEST_POLL_SECONDS = 1
_POLL_SHARE = 0.1  # of the time waited so far, so that polling adds at most this to it


class RemoteJob:
    """A job on a service. Whatever reads its results first waits until it is done.

    With `partial=True`, they give the rows that are finished now, even if the job is running, failed or cancelled.

    Attributes
    ----------
    status : Job
        Its `id`, `state` and progress, as they were last read.
    """

    def __init__(self, connection: Connection, status: Job, index: pd.Index | None, *, progress: bool) -> None:
        self.status = status
        self._connection = connection
        self._index = index
        self._progress = progress

    def __repr__(self) -> str:
        job = self.status
        return (
            f"<RemoteJob {job.id}: {job.task}, {job.state}, {job.done:,} of {job.total:,} rows, {job.failed:,} failed>"
        )

    @property
    def id(self) -> str:
        return self.status.id

    def refresh(self) -> Job:
        """Read `status` again, and return it."""
        self.status = Job.model_validate_json(self._connection.send("GET", "jobs", self.id))
        return self.status

    def wait(self, timeout: float | None = None) -> Self:
        """Wait until the job is done, with a progress bar. If it fails or is cancelled, raise the cause.

        After `timeout` seconds, raise `TimeoutError`. The job goes on then, as it does if you interrupt this.
        """
        if not self.status.ended:
            self._poll(timeout)
        if self.status.error:
            raise self.status.error.as_error()
        if self.status.state != "done":
            raise Conflict(f"The job is {self.status.state}. Submit it again to go on.", code="job_not_done")
        return self

    def cancel(self) -> Job:
        """Stop the job, and keep its finished rows."""
        self.status = Job.model_validate_json(self._connection.send("POST", "jobs", self.id, "cancellation"))
        return self.status

    def delete(self) -> None:
        """Stop the job, and remove it with its file and results."""
        self.cancel()
        with suppress(NotFound):  # An attempt whose answer was lost has removed it.
            self._connection.send("DELETE", "jobs", self.id)

    def to_polars(self, *, partial: bool = False) -> pl.DataFrame:
        """Return the flat table, with an `error` for each row that failed. A pandas index is its first column."""
        table = self._table(partial)
        return frames.with_index_columns(table, self._index_of(table))

    def to_pandas(self, *, partial: bool = False) -> pd.DataFrame:
        """Return the flat table, with an `error` for each row that failed, and the records' index."""
        table = self._table(partial)
        return frames.to_pandas(table, self._index_of(table))

    def results(self, *, partial: bool = False) -> Iterator[Result | OnnxplainError]:
        """Yield each row's result or, in its place, its error. A report has only the rows that it left out."""
        if not partial:
            self.wait()
        offset: int | None = 0
        while offset is not None:
            query = {"offset": offset, "limit": limits.RECORDS}
            page = Page.model_validate_json(self._connection.send("GET", "jobs", self.id, "results", params=query))
            for row in page.results:
                if ERROR in row:
                    yield ProblemDetails.model_validate(row[ERROR]).as_error()
                else:
                    yield TASKS[self.status.task].result.model_validate(row)
            offset = page.next if page.results else None

    def summary(self, *, by: str | None = None, label: str | None = None) -> Any:
        """Return a report's result, or the `Summary` of any other task. `by` names a column to slice it by."""
        self.wait()
        query = {name: given for name, given in {"by": by, "label": label}.items() if given is not None}
        body = self._connection.send("GET", "jobs", self.id, "summary", params=query)
        kind = REPORTS[self.status.task].result if self.status.task in REPORTS else Summary
        return drawable_report(kind.model_validate_json(body), self.status.request["locale"])

    def _poll(self, timeout: float | None) -> None:
        started = time.monotonic()
        with progress_bar(self.status.task, self.status.total, shown=self._progress, done=self.status.done) as bar:
            while True:
                job = self.refresh()
                bar.update(job.done - bar.n)
                if job.ended:
                    return
                waited = time.monotonic() - started
                if timeout is not None and waited >= timeout:
                    raise TimeoutError(f"The job is still {job.state}, with {job.done:,} of {job.total:,} rows done.")
                time.sleep(min(max(_POLL_SHARE * waited, _FIRST_POLL_SECONDS), _LONGEST_POLL_SECONDS))

    def _table(self, partial: bool) -> pl.DataFrame:
        if not partial:
            self.wait()
        body = self._connection.send("GET", "jobs", self.id, "results", params={"format": "parquet"})
        return pl.read_parquet(io.BytesIO(body))

    def _index_of(self, table: pl.DataFrame) -> pd.Index | None:
        return None if self._index is None else self._index[table[ROW].to_numpy()]


def submit(
    connection: Connection,
    model: str,
    info: StoredModel,
    task: str,
    records: Records | None,
    options: Mapping[str, Any],
    *,
    progress: bool,
) -> RemoteJob:
    """A job is known by its model's id, its file and its request, so a repeat of this request starts no other."""
    tables = {} if records is None else {"records": inputs.as_table(records, "table")}
    options = dict(options)
    if task in OPTIONS and OPTIONS[task].takes_reference and (reference := options.pop("reference", None)) is not None:
        tables["reference"] = inputs.as_table(reference, "reference")
    request = inputs.as_fields(options, partial(baseline_records, info)) | {"task": task}
    # Refuse a slip before a long file is sent.
    JobRequest.model_validate({name: value for name, value in request.items() if name not in get_args(SourceField)})
    with ExitStack() as stack:
        files: dict[str, tuple[str, IO[bytes]]] = {
            "request": ("request", io.BytesIO(to_json(request, inf_nan_mode="constants")))
        }
        files |= {
            part: (part, stack.enter_context(table_file(_with_names(table, info)))) for part, table in tables.items()
        }
        body = connection.send("POST", "models", model, "jobs", files=files, headers={MODEL_ID_HEADER: info.id})
    return RemoteJob(
        connection, Job.model_validate_json(body), frames.index_of(tables.get("records")), progress=progress
    )


def _with_names(table: Any, info: StoredModel) -> Any:
    return sendable(table, info, None)[:] if isinstance(table, np.ndarray) else table
