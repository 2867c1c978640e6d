"""Workers' tasks: read a job's finished rows back, as JSON, as one file or as a summary."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from polars.testing import assert_frame_equal

from onnxplain.contract.messages import Content, Done, Export, ReadLeftOut, ReadLines, ReadSummary
from onnxplain.contract.summaries import Slice, Summary
from onnxplain.engine.arrays import Ints
from onnxplain.engine.table_run import JSON, failed_rows
from onnxplain.errors import Conflict
from onnxplain.reports.slices import slice_rows, slices_of
from onnxplain.reports.summary.figures import QUESTION, summarise
from onnxplain.storage.jobs import VERSIONS, gone, ranges
from onnxplain.tables import Table
from onnxplain.tables.writing import scan_parts, write_table
from onnxplain.worker.jobs.context import StoredJob
from onnxplain.worker.jobs.steps import open_job, report
from onnxplain.worker.model_cache import WarmModels


def read_lines(models: WarmModels, message: ReadLines) -> Content:
    job = open_job(models, message.job_id, message.run)
    return _json_lines(_lines(job, message.step, range(message.start, message.stop)))


def read_left_out(models: WarmModels, message: ReadLeftOut) -> Content:
    job = open_job(models, message.job_id, message.run)
    first_block = max(start for start in job.contents.blocks if start <= message.offset)
    lines: list[bytes] = []
    for start in job.contents.left_out or {}:
        if start >= first_block and len(lines) < message.limit:
            stored = pl.scan_parquet(job.folder.read("left-out", start)).filter(pl.col("row") >= message.offset)
            lines.extend(stored.select(JSON).head(message.limit - len(lines)).collect().to_series())
    return _json_lines(lines)


def export(models: WarmModels, message: Export) -> Done:
    with _finished_rows(open_job(models, message.job_id, message.run)) as table:
        write_table(table, Path(message.path), message.format, bom=message.bom)
    return Done()


def read_summary(models: WarmModels, message: ReadSummary) -> Content:
    job = open_job(models, message.job_id, message.run)
    by = message.by
    if job.folder.is_study:
        return Content(data=report(job, by))
    with _finished_rows(job) as table:
        names = table.collect_schema().names()
        results = table.filter(pl.col("error").is_null()).select("row", *names[names.index("error") + 1 :])
        rows = results.select("row").collect().to_series().to_numpy()
        slices = {} if by is None else _slices(job, results, rows, by, message.label)
        example = _example(job, rows)
        whole, *parts = summarise(results, [np.arange(len(rows)), *slices.values()], example.get("attributions", []))
        summary = Summary(
            **dict(whole),
            task=job.options.task,
            question=QUESTION,
            unit=example.get("output", {}).get("unit"),
            complete=table.select(pl.len()).collect().item() == job.contents.total,
            by=by,
            slices=[Slice(name=name, **dict(part)) for name, part in zip(slices, parts, strict=True)],
        )
    return Content(data=summary.model_dump_json().encode())


def _json_lines(lines: list[bytes]) -> Content:
    return Content(data=b"".join(line + b"\n" for line in lines))


def _lines(job: StoredJob, step: str, rows: range) -> list[bytes]:
    plan = job.folder.plan()

    def stored() -> pl.DataFrame:
        chunk = pl.scan_parquet(job.folder.read("results", step, job.folder.finished(step).get(step)))
        return chunk.slice(rows.start - ranges(plan)[step].start, len(rows)).collect()

    if plan and plan.keeps_json:
        return stored()[JSON].to_list()
    answers = job.answers(job.rows(rows), rows.start)
    if job.folder.manifest.versions != VERSIONS:
        _check_unchanged(stored(), answers.frame())
    return list(answers.lines())


def _check_unchanged(then: pl.DataFrame, now: pl.DataFrame) -> None:
    numbers = [name for name, kind in then.schema.items() if kind.is_numeric() and name in now]
    try:
        assert_frame_equal(
            *(pl.DataFrame([frame[name] for name in numbers]) for frame in (then, now)),
            check_dtypes=False,
            abs_tol=1e-5,
        )
    except AssertionError:
        raise Conflict(
            "This version computes other numbers than the one that ran the job, so it cannot put them into words. "
            "Read them as `csv` or `parquet`, or send the job again.",
            code="version_changed",
        ) from None


def _example(job: StoredJob, rows: Ints) -> dict[str, Any]:
    """Return one row's result, for the labels and units that all of them share."""
    for step, within in ranges(job.folder.plan()).items():
        if len(rows) and (row := int(rows[0])) in within:
            return dict(json.loads(_lines(job, step, range(row, row + 1))[0]))
    return {}


def _slices(job: StoredJob, results: pl.LazyFrame, rows: Ints, by: str, label: str | None) -> dict[str, Ints]:
    if by in results.collect_schema() and by not in job.contents.columns:
        return slices_of(Table(results.select(by).collect()))
    tables = (
        table.take(rows[slice(*rows.searchsorted([start, start + len(table)]))] - start)
        for start, table in job.blocks()
    )
    return slice_rows(job.explainer.model, tables, by, label or job.folder.request.label)


def _no_rows(job: StoredJob) -> pl.DataFrame:
    table = job.rows(range(0))
    return failed_rows(job.explainer, table, 0, []) if job.folder.is_study else job.answers(table).frame()


@contextmanager
def _finished_rows(job: StoredJob) -> Iterator[pl.LazyFrame]:
    """Yield the flat table of the rows that are finished now, in order, to be read from disk piece by piece."""
    folder, finished = job.folder, job.folder.finished()
    parts: list[tuple[object, ...]]
    if folder.is_study:
        parts = [("left-out", start) for start in job.contents.left_out or {}]
    else:
        parts = [("results", step, finished[step]) for step in ranges(folder.plan()) if step in finished]
    with tempfile.TemporaryDirectory() as copies:
        paths = [Path(folder.store.folder or copies, folder.path(*part)) for part in parts]
        for part, path in zip(parts, paths, strict=True):
            if not folder.store.folder:
                path.parent.mkdir(parents=True)
                path.write_bytes(folder.read(*part))
        try:
            yield (scan_parts(paths) if paths else _no_rows(job).lazy()).drop(JSON, strict=False)
        except FileNotFoundError:
            raise gone(folder.manifest.id) from None
