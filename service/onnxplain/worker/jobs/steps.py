"""A worker's task: run one step of a job, and store its result."""

import time
from datetime import UTC, datetime
from functools import lru_cache
from itertools import pairwise

import numpy as np
import polars as pl
from pydantic import JsonValue

from onnxplain.contract.messages import Done, RunStep
from onnxplain.contract.stored_jobs import Plan
from onnxplain.engine.table_run import JSON
from onnxplain.errors import Conflict
from onnxplain.storage.jobs import PLAN, REPORT, VERSIONS, JobFolder, gone, ranges
from onnxplain.tables import Table
from onnxplain.worker.jobs.context import StoredJob, as_parquet
from onnxplain.worker.model_cache import WarmModels

_CHUNK_SECONDS = 1
_TRIAL_SECONDS = 0.1
_MIN_TRIAL_ROWS, _TRIAL_ROWS = 16, 4_096
# Putting a result into words takes about 0.2 ms. Rows that are this quick to compute are worded only when somebody
# reads them as JSON, by computing them again.
_QUICK_ROW_SECONDS = 0.000_5


@lru_cache(maxsize=1)
def open_job(models: WarmModels, job_id: str, run: str) -> StoredJob:
    return StoredJob(models, JobFolder.open(models.store, job_id, run))


def run_step(models: WarmModels, message: RunStep) -> Done:
    job = open_job(models, message.job_id, message.run)
    step = message.step
    if job.folder.manifest.versions != VERSIONS:
        raise Conflict(
            f"The job began under {job.folder.manifest.versions}, and a worker has {VERSIONS}. Its rows must all come "
            "from one version: give every machine the same, and send the job again.",
            code="version_changed",
        )
    result, failed = (_plan(job).model_dump_json().encode(), 0) if step == PLAN else _compute(job, step)
    job.folder.store.create(job.folder.path("results", step, failed), result)
    return Done()


def report(job: StoredJob, by: str | None) -> bytes:
    results = [job.folder.read("results", index, 0) for index in range(len(_stored_plan(job).pieces))]
    return job.study.combine(results, by).model_dump_json().encode()


def _stored_plan(job: StoredJob) -> Plan:
    if (plan := job.folder.plan()) is None:
        raise gone(job.folder.manifest.id)
    return plan


def _compute(job: StoredJob, step: str) -> tuple[bytes, int]:
    """Return a step's result, and its count of failed rows."""
    if step == REPORT:
        return report(job, job.folder.manifest.request["by"]), 0
    plan = _stored_plan(job)
    if job.folder.is_study:
        return job.study.run(plan.pieces[int(step)]), 0
    rows = ranges(plan)[step]
    answers = job.answers(job.rows(rows), rows.start)
    frame = answers.frame()
    if plan.keeps_json:
        frame = frame.with_columns(pl.Series(JSON, list(answers.lines()), pl.Binary))
    return as_parquet(frame), len(answers.errors)


def _plan(job: StoredJob) -> Plan:
    if job.folder.is_study:
        return Plan(pieces=job.study.plan(), started_at=datetime.now(UTC))
    seconds = _seconds_a_row(job)
    pieces: list[JsonValue] = []
    for start, stop in pairwise([*job.contents.blocks, job.contents.total]):
        chunks = max(1, min(stop - start, round((stop - start) * seconds / _CHUNK_SECONDS)))
        pieces += [[low, high] for low, high in pairwise(np.linspace(start, stop, chunks + 1, dtype=int).tolist())]
    return Plan(pieces=pieces, keeps_json=seconds > _QUICK_ROW_SECONDS, started_at=datetime.now(UTC))


def _seconds_a_row(job: StoredJob) -> float:
    """Time ever more rows, drawn from the whole file because its slow ones may lie together."""
    stride = job.contents.total // _TRIAL_ROWS + 1
    drawn = [Table(table.frame.gather_every(stride), table.notation) for _, table in job.blocks()]
    frame = pl.concat((table.frame for table in drawn), how="diagonal").sample(fraction=1, shuffle=True, seed=0)
    trial = Table(frame, drawn[0].notation)

    def timed(rows: int) -> float:
        started = time.process_time()  # Not the clock's time, which would count the wait behind other work.
        job.answers(trial.take(slice(rows)))
        return time.process_time() - started

    timed(1)  # Whatever is built or compiled on first use is built now.
    rows, before, most = 1, np.inf, min(len(trial), max(_MIN_TRIAL_ROWS, job.contents.total // 8))
    while True:
        each = timed(rows) / rows
        # Deep trees are much cheaper in a large batch, so a trial goes on for longer while its rate still improves.
        if rows >= most or each * rows >= _TRIAL_SECONDS * (4 if each < 0.8 * before else 1):
            return each
        rows, before = min(4 * rows, most), each
