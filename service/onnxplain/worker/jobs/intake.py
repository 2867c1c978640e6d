"""A worker's task: check an uploaded file against its request, and store it in blocks."""

from collections import deque
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import polars as pl

from onnxplain.contract.job_requests import JobRequest
from onnxplain.contract.messages import TakeIn, TakenIn
from onnxplain.contract.stored_jobs import Contents
from onnxplain.engine.labels import column_for
from onnxplain.engine.model.features.columns import numeric_names, settle_notation
from onnxplain.errors import InvalidRequest
from onnxplain.reports.files import about_reference
from onnxplain.storage.jobs import JobFolder
from onnxplain.storage.models import read_archive
from onnxplain.tables import Table, read_pieces
from onnxplain.tables.records import as_text, text_columns
from onnxplain.worker.jobs.context import StoredFile, StoredJob
from onnxplain.worker.jobs.steps import job_of
from onnxplain.worker.model_cache import WarmModels


def take_in(models: WarmModels, message: TakeIn) -> TakenIn:
    request = message.request
    folder = JobFolder.of(models.store, message.manifest)
    for model_id in (folder.manifest.model_id, *request.options.named_models().values()):
        folder.put(f"models/{model_id}", read_archive(models.store, model_id))
    job = job_of(models, folder)
    _store(job, job.records, request, message.path)
    if message.reference_path is not None:
        job.contents.reference = Contents.empty()
        with about_reference():
            _store(job, StoredFile(folder, "reference", job.contents.reference), request, message.reference_path)
    job.screen()
    return TakenIn(manifest=folder.manifest)


def _store(job: StoredJob, file: StoredFile, request: JobRequest, path: str) -> None:
    model = job.explainer.model
    tables = _store_blocks(job, file, request, path)
    others = (job.load_model(other).model.encoder for other in request.options.named_models().values())
    numeric = request.numeric_columns + numeric_names(others)
    notation = settle_notation(tables, model.encoder.fields, model.background, request.decimal_mark, numeric)
    deque(tables, maxlen=0)  # A stated decimal mark is settled without reading, so store whatever is left.
    file.contents.notation = asdict(notation)


def _store_blocks(job: StoredJob, file: StoredFile, request: JobRequest, path: str) -> Iterator[Table]:
    """Store each piece of the file as a block, and yield it."""
    contents = file.contents
    required = job.explainer.model.encoder.required
    lists = {name: given for name, given in request.per_record.items() if isinstance(given, list)}
    for table in read_pieces(path, expected=required):
        is_first = not contents.blocks
        if is_first and not len(table) and not table.columns:  # An empty list of records names no columns.
            table = Table(pl.DataFrame(schema=dict.fromkeys(required, pl.String)))
        hidden = (cells for name in lists for cells in _columns(name, lists[name], contents.total, len(table)))
        table = Table(table.frame.with_columns(hidden), table.notation)
        if is_first and file is job.records:
            contents.per_record = _per_record_columns(request, table)
            job.check_columns(table, contents.per_record)
        if is_first or len(table):
            file.append(table)
        yield table
    for name, given in lists.items():
        if len(given) != contents.total:
            raise InvalidRequest(f"`{name}` needs one entry for each of the {contents.total} rows, not {len(given)}.")


def _columns(name: str, given: list[Any], start: int, rows: int) -> list[pl.Series]:
    """Return part of a per-record list as hidden columns."""
    texts = list(map(as_text, given[start : start + rows]))
    return text_columns(f" {name}", texts + [None] * (rows - len(texts)))


def _per_record_columns(request: JobRequest, table: Table) -> dict[str, str]:
    """Return the column for each per-record option. Raise if the request names a column that the file lacks."""
    if request.label is not None:
        column_for(table, request.label, "label")
    return {
        name: column_for(table, given, name) if isinstance(given, str) else f" {name}"
        for name, given in request.per_record.items()
    }
