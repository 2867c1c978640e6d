"""Send, poll, read, cancel and delete jobs."""

import io
from asyncio import to_thread
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from typing import IO, Annotated, Any, Literal

from fastapi import APIRouter, Depends, Header, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic_core import from_json, to_json
from starlette.datastructures import UploadFile

from onnxplain.contract import limits
from onnxplain.contract.audit import AuditReport
from onnxplain.contract.examples import DEMO_APPLICANT
from onnxplain.contract.importance import ImportanceReport
from onnxplain.contract.job_requests import OPTIONS, JobRequest
from onnxplain.contract.jobs import FileFormat, Job, JobList, Page
from onnxplain.contract.summaries import Summary
from onnxplain.errors import InvalidRequest, NotFound
from onnxplain.server.api.access import Caller, CanExplain, CanRead
from onnxplain.server.api.explain import preferred_locale
from onnxplain.server.api.models import ModelPath, check_parts
from onnxplain.server.services.jobs import Jobs

router = APIRouter(tags=["Jobs"])

_MEDIA_TYPES = {"jsonl": "application/x-ndjson", "csv": "text/csv", "parquet": "application/vnd.apache.parquet"}
_PARTS = ["records", "request"]
_REQUEST = (
    "`task`, that task's options and, for a file with labels, `label`: the name of their column. "
    "`decimal_mark`, '.' or ',', says how to read a number such as 1.234."
)
_BODY = {
    "multipart/form-data": {
        "schema": {
            "type": "object",
            "required": _PARTS,
            "properties": {
                "records": {"type": "string", "format": "binary", "description": "CSV, TSV, JSON, Parquet or xlsx."},
                "request": {"type": "string", "description": f"JSON: {_REQUEST}", "default": '{"task": "predictions"}'},
            },
        }
    },
    "application/json": {
        "schema": {
            "type": "object",
            "description": _REQUEST,
            "required": ["task", "records"],
            "properties": {"task": {"enum": list(OPTIONS)}, "records": {"type": "array", "items": {"type": "object"}}},
        },
        "examples": {"demo": {"value": {"task": "attributions", "records": [DEMO_APPLICANT]}}},
    },
}


async def find(caller: Caller, job_id: str) -> Job:
    job = await caller.service.jobs.get(job_id)
    await caller.require(job.model_id)
    return job


async def _known_job(caller: CanRead, job_id: str) -> Job:
    return await find(caller, job_id)


KnownJob = Annotated[Job, Depends(_known_job)]


async def send(caller: Caller, model: str, file: IO[bytes], request: Mapping[str, Any]) -> tuple[Job, bool]:
    """Return the job for a file and a request, and whether it is new."""
    info, asked = await caller.model(model), JobRequest.parse(request)
    named = {field: getattr(asked.options, field) for field in getattr(asked.options, "other_models", ())}
    others = {field: (await caller.model(other)).id for field, other in named.items() if other is not None}
    asked = replace(asked, options=asked.options.replace(**others))
    return await caller.service.jobs.submit(info, None if model == info.id else model, file, asked, [*others.values()])


async def listed(caller: Caller, offset: int = 0, limit: int = 100) -> JobList:
    ids = [manifest.id for manifest in await caller.service.jobs.manifests() if await caller.may(manifest.model_id)]
    jobs = []
    for job_id in ids[offset : offset + limit]:
        with suppress(NotFound):
            jobs.append(await caller.service.jobs.get(job_id))
    return JobList(jobs=jobs, next=offset + limit if offset + limit < len(ids) else None)


async def download(jobs: Jobs, job: Job, kind: FileFormat, *, bom: bool = False) -> Response:
    """Stream the rows that are finished now. The first piece is made before the headers, so an error has its status."""
    pieces = jobs.lines(job.id) if kind == "jsonl" else _pieces(await jobs.export(job.id, kind, bom=bom))
    first = await anext(pieces, b"")

    async def body() -> AsyncIterator[bytes]:
        yield first
        async for piece in pieces:
            yield piece

    name = f"{job.task}-{job.id[:8]}{'' if job.state == 'done' else '-partial'}.{kind}"
    headers = {"Content-Disposition": f'attachment; filename="{name}"', "X-Job-State": job.state}
    return StreamingResponse(body(), headers=headers, media_type=_MEDIA_TYPES[kind])


@router.post(
    "/v1/models/{model}/jobs",
    status_code=202,
    responses={200: {"model": Job, "description": "Already held"}},
    openapi_extra={"requestBody": {"required": True, "content": _BODY}},
)
async def send_job(caller: CanExplain, model: ModelPath, request: Request, response: Response) -> Job:
    """Start a task on a file or a list of records. The same file and request give the same job."""
    await caller.model(model)
    async with AsyncExitStack() as stack:
        if request.headers.get("content-type", "").startswith("multipart"):
            form = request.form(max_part_size=caller.service.settings.json_mb << 20)
            file, fields = await _from_form(await stack.enter_async_context(form))
        else:
            file, fields = await to_thread(_from_json, await request.body())
        if languages := request.headers.get("accept-language"):
            fields.setdefault("locale", preferred_locale(languages))
        job, created = await send(caller, model, file, fields)
    response.status_code, response.headers["Location"] = 202 if created else 200, f"/v1/jobs/{job.id}"
    return job


@router.get("/v1/jobs")
async def list_jobs(
    caller: CanRead, offset: Annotated[int, Query(ge=0)] = 0, limit: Annotated[int, Query(ge=1, le=1_000)] = 100
) -> JobList:
    return await listed(caller, offset, limit)


@router.get("/v1/jobs/{job_id}", response_model=Job, responses={304: {"description": "No change since that ETag"}})
async def poll_job(job: KnownJob, if_none_match: Annotated[str, Header()] = "") -> Response:
    """The ETag changes with the state and the progress."""
    tag = f'"{job.created_at.timestamp()}-{job.state}-{job.done}"'
    headers = {"ETag": f"W/{tag}", "Cache-Control": "private, no-cache"}
    if tag in if_none_match:
        return Response(status_code=304, headers=headers)
    return Response(job.model_dump_json(), headers=headers, media_type="application/json")


@router.post("/v1/jobs/{job_id}/cancellation")
async def cancel_job(caller: CanExplain, job_id: str) -> Job:
    """Stop a job and keep its finished rows. One that has already ended is left as it is."""
    return await caller.service.jobs.cancel((await find(caller, job_id)).id)


@router.delete("/v1/jobs/{job_id}", response_model=Job, responses={204: {"description": "Removed"}})
async def delete_job(caller: CanExplain, job_id: str) -> Job | Response:
    """Cancel a job that is queued or running. Remove one that has ended, with its file and results."""
    if (
        not (await find(caller, job_id)).ended
        and (job := await caller.service.jobs.cancel(job_id)).state == "cancelled"
    ):
        return job
    await caller.service.jobs.delete(job_id)
    return Response(status_code=204)


@router.get(
    "/v1/jobs/{job_id}/results",
    response_model=Page,
    responses={200: {"content": {media_type: {} for media_type in _MEDIA_TYPES.values()}}},
)
async def read_results(
    caller: CanRead,
    job: KnownJob,
    format: Literal["json"] | FileFormat = "json",
    offset: Annotated[int, Query(ge=0, description="For `json`: the first row.")] = 0,
    limit: Annotated[int, Query(ge=1, le=limits.RECORDS, description="For `json`.")] = 100,
    bom: Annotated[bool, Query(description="For `csv`: start with a byte-order mark, which Excel needs.")] = False,
) -> Response:
    """The rows that are finished, in order. They can be read while the job runs.

    For importance or an audit, these are the rows that were left out, each with its error.
    """
    if format != "json":
        return await download(caller.service.jobs, job, format, bom=bom)
    return Response(await caller.service.jobs.page(job.id, offset, limit), media_type="application/json")


@router.get("/v1/jobs/{job_id}/summary", response_model=Summary | ImportanceReport | AuditReport)
async def read_summary(
    caller: CanRead,
    job: KnownJob,
    by: Annotated[str | None, Query(description="A column, `predicted_class`, `confidence` or `error_type`.")] = None,
    label: Annotated[str | None, Query(description="The labels' column, if the job's request did not name it.")] = None,
) -> Response:
    """Figures on the finished rows or, for a task on the whole file, its report."""
    return Response(await caller.service.jobs.summary(job.id, by or None, label or None), media_type="application/json")


async def _from_form(form: Mapping[str, UploadFile | str]) -> tuple[IO[bytes], dict[str, Any]]:
    check_parts(form, _PARTS)
    records, request = form.get("records"), form.get("request")
    if not isinstance(records, UploadFile) or request is None:
        raise InvalidRequest('Send the file as `records`, and JSON such as {"task": "attributions"} as `request`.')
    return records.file, _object(request if isinstance(request, str) else await request.read(2**26))


def _from_json(body: bytes) -> tuple[IO[bytes], dict[str, Any]]:
    fields = _object(body)
    if not isinstance(records := fields.pop("records", None), list):
        raise InvalidRequest("The request needs `records`, a list of objects. To send a file, use multipart/form-data.")
    return io.BytesIO(to_json({"records": records}, inf_nan_mode="constants")), fields


def _object(text: str | bytes) -> dict[str, Any]:
    try:
        fields = from_json(text)
    except (ValueError, TypeError) as error:
        raise InvalidRequest(f"The request is not valid JSON: {error}.") from None
    if not isinstance(fields, dict):
        raise InvalidRequest('The request must be a JSON object, such as {"task": "attributions"}.')
    return fields


async def _pieces(file: IO[bytes]) -> AsyncIterator[bytes]:
    with file:
        while piece := await to_thread(file.read, 2**20):
            yield piece
