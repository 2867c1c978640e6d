"""A job's file and its request, from a form or from JSON."""

import io
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import IO, Any, NamedTuple

from pydantic_core import to_json
from starlette.datastructures import FormData

from onnxplain.contract import limits
from onnxplain.contract.json_slices import Builder, Text, check_values
from onnxplain.errors import InvalidRequest, TooLarge
from onnxplain.server.api.parameters import check_parts
from onnxplain.server.bodies import JOB, BoundedRequest, counted, reserve_parsed
from onnxplain.server.budget import reserve
from onnxplain.server.callers import give_way

PARTS = ["records", "reference", "request"]


class SentJob(NamedTuple):
    file: IO[bytes] | None  # None where the fields have the search `retained`
    fields: dict[str, Any]
    reference: IO[bytes] | None  # a report's second file
    file_name: str | None = None


@asynccontextmanager
async def read_job(request: BoundedRequest) -> AsyncIterator[SentJob]:
    if request.is_multipart:
        async with request.form() as form:
            yield await _from_form(form, request.service.settings.json_mb)
    else:
        yield await _from_json(await request.text())


async def _from_form(form: FormData, max_mb: int) -> SentJob:
    check_parts(form, PARTS)
    records = form.get("records")
    request = form.get("request")
    if isinstance(records, str) or request is None:
        raise InvalidRequest('Send the file as `records`, and JSON such as {"task": "attributions"} as `request`.')
    reference = form.get("reference")
    if isinstance(reference, str):
        raise InvalidRequest("The part `reference` must be a file. Options go in `request`.")
    file = records.file if records else None
    reference_file = reference.file if reference else None
    file_name = records.filename if records else None
    if isinstance(request, str):
        return SentJob(file, await _parse(request.encode(), {}), reference_file, file_name)
    if (request.size or 0) > max_mb << 20:
        raise TooLarge(f"A job's `request` may take {max_mb:,} MB. Put the values for each record in the file.")
    await reserve(request.size or 0)
    return SentJob(file, await _parse(await request.read(), {}), reference_file, file_name)


async def _from_json(text: Text) -> SentJob:
    writers = {"records": _RecordWriter(), "reference": _RecordWriter()}
    fields = await _parse(text, writers)
    records = fields.pop("records", None)
    if not isinstance(records, list) and (records is not None or fields.get("retained") is None):
        raise InvalidRequest(
            "The request needs `records`, a list of objects, or `retained`, a search. To send a file, use "
            "multipart/form-data."
        )
    reference = None
    if isinstance(fields.get("reference"), list):  # Otherwise it is an option.
        reference = writers["reference"].finish(fields.pop("reference"))
    return SentJob(None if records is None else writers["records"].finish(records), fields, reference)


class _RecordWriter:
    """Moves records to a file as they are parsed, since as objects millions would not fit in memory."""

    def __init__(self) -> None:
        self.file = io.BytesIO()
        self.records: list[Any] | None = None

    def take(self, records: list[Any]) -> bool:
        """Move all but the last, which may be unfinished, and say whether there were any."""
        if records is not self.records:  # Where a name is repeated, the last one counts.
            self.records = records
            self.file = io.BytesIO()
            self.file.write(b'{"records":[')
        if len(records) < 2:
            return False
        self.file.write(to_json(records[:-1], inf_nan_mode="constants")[1:-1] + b",")
        del records[:-1]
        return True

    def finish(self, records: list[Any]) -> IO[bytes]:
        self.take(records)
        self.file.write(to_json(records, inf_nan_mode="constants")[1:] + b"}")
        self.file.seek(0)
        return self.file


async def _parse(text: Text, writers: dict[str, _RecordWriter]) -> dict[str, Any]:
    """Return a request's fields. The limit on values is for those that stay in memory."""
    builder = Builder(text)
    held = 0
    held_before: dict[str, int] = {}  # when each list of records began
    for piece in await counted(text, JOB.counts):
        held += piece.values
        check_values(held, limits.VALUES)
        await reserve_parsed(max(len(text), sum(writer.file.tell() for writer in writers.values())), held)
        await give_way()
        builder.add(piece)
        if not isinstance(builder.value, dict):
            raise InvalidRequest('The request must be a JSON object, such as {"task": "attributions"}.')
        for name, writer in writers.items():
            if isinstance(records := builder.value.get(name), list):
                if records is not writer.records:
                    held_before[name] = held
                if writer.take(records):
                    held = min(held, held_before[name] + piece.values)
    fields: dict[str, Any] = builder.value
    return fields
