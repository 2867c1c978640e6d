"""A worker's task: check an uploaded file against its request, and store it in blocks."""

from dataclasses import asdict
from typing import Any

import polars as pl
from pydantic_core import from_json

from onnxplain.aggregate.labels import column_for
from onnxplain.errors import InvalidRequest
from onnxplain.jobs.answers import Answers
from onnxplain.jobs.folder import Contents, JobFolder, Manifest
from onnxplain.jobs.requests import JobRequest
from onnxplain.jobs.stored import StoredJob, as_parquet
from onnxplain.storage.models import read_archive
from onnxplain.tables import Table, read_pieces
from onnxplain.tables.records import as_text
from onnxplain.workers.warm import WarmModels


def take_in(models: WarmModels, request: bytes, *, path: str, about: dict[str, Any], others: list[str]) -> list[bytes]:
    """Return the job's manifest. `about` holds all of it that does not come from the file."""
    asked = JobRequest.parse(from_json(request))
    contents = Contents(total=0, columns=[], blocks=[], notation={}, per_record={})
    folder = JobFolder(models.store, Manifest(**about, request=asked.dump(lists=False), contents=contents))
    for model_id in (folder.manifest.model_id, *others):
        folder.store.put(folder.path("models", model_id), read_archive(models.store, model_id))
    job = StoredJob(models, folder)
    required = job.explainer.model.encoder.required
    lists = {name: given for name, given in asked.per_record.items() if isinstance(given, list)}
    for table in read_pieces(path, expected=required):
        if not (len(table) or contents.blocks or table.columns):  # No records name no columns.
            table = Table(pl.DataFrame(schema=dict.fromkeys(required, pl.String)))
        beside = (_column(name, given, contents.total, len(table)) for name, given in lists.items())
        table = Table(table.frame.with_columns(beside), table.notation)
        if not contents.blocks:
            contents.notation, contents.per_record = asdict(table.notation), _check(job, asked, table)
        if len(table) or not contents.blocks:
            folder.store.put(folder.path("records", contents.total), as_parquet(table.frame))
            contents.blocks = list(dict.fromkeys([*contents.blocks, contents.total]))
            contents.columns = list(dict.fromkeys(contents.columns + table.columns))
            contents.total += len(table)
    for name, given in lists.items():
        if len(given) != contents.total:
            raise InvalidRequest(f"`{name}` needs one entry for each of the {contents.total} rows, not {len(given)}.")
    if folder.is_study:
        job.study.plan()
    return [folder.manifest.model_dump_json().encode()]


def _column(name: str, given: list[Any], start: int, rows: int) -> pl.Series:
    """Return part of a list beside the records as a hidden column."""
    return pl.Series(f" {name}", list(map(as_text, given[start : start + rows])), pl.String).extend_constant(
        None, rows
    )[:rows]


def _check(job: StoredJob, asked: JobRequest, table: Table) -> dict[str, str]:
    """Refuse now what would fail every row, and return the column for each list beside the records."""
    if asked.label is not None:
        column_for(table, asked.label, "label")
    columns = {
        name: column_for(table, given, name) if isinstance(given, str) else f" {name}"
        for name, given in asked.per_record.items()
    }
    if not job.folder.is_study:
        Answers(job.explainer, asked.options, table.take(slice(0)), 0, columns)
    return columns
