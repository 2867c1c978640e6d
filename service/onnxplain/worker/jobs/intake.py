"""A worker's task: check an uploaded file against its request, and store it in blocks."""

from collections import deque
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import polars as pl
from pydantic_core import from_json

from onnxplain.contract.job_requests import JobRequest
from onnxplain.contract.messages import TakeIn, TakenIn
from onnxplain.contract.summaries import StudyOptions
from onnxplain.engine.labels import column_for
from onnxplain.engine.model.features.columns import settle_notation
from onnxplain.engine.screening import NO_OUTPUT, refuse_if_all_fail
from onnxplain.engine.table_run import TableResults, failed_rows
from onnxplain.errors import Fault, InvalidRequest
from onnxplain.reports.base import study_faults
from onnxplain.storage.jobs import JobFolder
from onnxplain.storage.models import read_archive
from onnxplain.tables import Table, read_pieces
from onnxplain.tables.records import as_text, text_columns
from onnxplain.worker.jobs.context import StoredJob, as_parquet
from onnxplain.worker.model_cache import WarmModels


def take_in(models: WarmModels, message: TakeIn) -> TakenIn:
    asked = JobRequest.parse(from_json(message.request))
    folder = JobFolder(models.store, message.manifest)
    contents = folder.manifest.contents
    for model_id in (folder.manifest.model_id, *message.other_models):
        folder.store.put(folder.path("models", model_id), read_archive(models.store, model_id))
    job = StoredJob(models, folder)
    model = job.explainer.model
    tables = _store_blocks(job, asked, message.path)
    notation = settle_notation(tables, model.features, model.background, asked.decimal_mark, asked.numeric_columns)
    deque(tables, maxlen=0)  # A mark that is stated is settled without reading.
    contents.notation = asdict(notation)
    if isinstance(asked.options, StudyOptions):
        job.study.plan()
        contents.left_out = _store_left_out(job, asked.options)
    else:
        refuse_if_all_fail(job.explainer, (table for _, table in job.blocks()), contents.per_record)
    return TakenIn(manifest=folder.manifest)


def _store_blocks(job: StoredJob, asked: JobRequest, path: str) -> Iterator[Table]:
    """Store each piece of the file, note it in the job's contents, and yield it."""
    folder, contents = job.folder, job.contents
    required = job.explainer.model.encoder.required
    lists = {name: given for name, given in asked.per_record.items() if isinstance(given, list)}
    for table in read_pieces(path, expected=required):
        if not (len(table) or contents.blocks or table.columns):  # No records name no columns.
            table = Table(pl.DataFrame(schema=dict.fromkeys(required, pl.String)))
        beside = (cells for name in lists for cells in _columns(name, lists[name], contents.total, len(table)))
        table = Table(table.frame.with_columns(beside), table.notation)
        if not contents.blocks:
            contents.per_record = _check(job, asked, table)
        if len(table) or not contents.blocks:
            folder.store.put(folder.path("records", contents.total), as_parquet(table.frame))
            contents.blocks = list(dict.fromkeys([*contents.blocks, contents.total]))
            contents.columns = list(dict.fromkeys(contents.columns + table.columns))
            contents.total += len(table)
        yield table
    for name, given in lists.items():
        if len(given) != contents.total:
            raise InvalidRequest(f"`{name}` needs one entry for each of the {contents.total} rows, not {len(given)}.")


def _store_left_out(job: StoredJob, options: StudyOptions) -> dict[int, int]:
    """Store the rows that a study cannot use, and return their count in each block that has some."""
    counts: dict[int, int] = {}
    if not job.sample.left_out:
        return counts
    for start, table in job.blocks():
        unscored = (row - start for row in job.sample.unscored.tolist() if 0 <= row - start < len(table))
        faults = study_faults(job.explainer.model, options, table) + [Fault(NO_OUTPUT, row) for row in unscored]
        if faults:
            frame = failed_rows(job.explainer, table, start, faults)
            job.folder.store.put(job.folder.path("left-out", start), as_parquet(frame))
            counts[start] = len(frame)
    return counts


def _columns(name: str, given: list[Any], start: int, rows: int) -> list[pl.Series]:
    """Return part of a list beside the records as hidden columns."""
    texts = list(map(as_text, given[start : start + rows]))
    return text_columns(f" {name}", texts + [None] * (rows - len(texts)))


def _check(job: StoredJob, asked: JobRequest, table: Table) -> dict[str, str]:
    """Refuse now what would fail every row, and return the column for each list beside the records."""
    if asked.label is not None:
        column_for(table, asked.label, "label")
    columns = {
        name: column_for(table, given, name) if isinstance(given, str) else f" {name}"
        for name, given in asked.per_record.items()
    }
    if not job.folder.is_study:
        TableResults(job.explainer, asked.options, table.take(slice(0)), 0, columns)
    return columns
