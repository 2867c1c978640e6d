"""Send, poll, read, cancel and delete jobs."""

from asyncio import to_thread
from collections.abc import AsyncIterator
from functools import reduce
from operator import or_
from typing import IO, Annotated, Any, Literal, cast

from fastapi import APIRouter, Header, Query, Request, Response
from fastapi.responses import StreamingResponse

from onnxplain.contract import limits
from onnxplain.contract.examples import DEMO_APPLICANT
from onnxplain.contract.jobs import FileFormat, Job, JobList, Page
from onnxplain.contract.summaries import Summary
from onnxplain.contract.tasks import OPTIONS, REPORTS
from onnxplain.server.api.job_bodies import read_job
from onnxplain.server.api.parameters import KnownJob, ModelPath, PinnedModel
from onnxplain.server.auth import Principal
from onnxplain.server.bodies import JOB, BoundedRequest, BoundedRoute, takes
from onnxplain.server.dependencies import CanExplain, CanRead, Serving
from onnxplain.server.locales import preferred_locale
from onnxplain.server.state import Service

router = APIRouter(tags=["Jobs"], route_class=BoundedRoute)

_MEDIA_TYPES = {"jsonl": "application/x-ndjson", "csv": "text/csv", "parquet": "application/vnd.apache.parquet"}
_BYTES = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
ByteOrderMark = Annotated[bool, Query(description="For `csv`: start with a byte-order mark, which Excel needs.")]
_SUMMARIES: Any = reduce(or_, [Summary, *(report.result for report in REPORTS.values())])
_REQUEST = (
    "`task`, that task's options and, for a file with labels, `label`: the name of their column. "
    "`decimal_mark`, '.' or ',', says how to read a number such as 1.234. "
    "`retain`, if true, keeps each row's result, or the report, past the job's expiry."
)
_BODY = {
    "multipart/form-data": {
        "schema": {
            "type": "object",
            "required": ["records", "request"],
            "properties": {
                "records": {"type": "string", "format": "binary", "description": "CSV, TSV, JSON, Parquet or xlsx."},
                "reference": {"type": "string", "format": "binary", "description": "For `drift`: a second file."},
                "request": {"type": "string", "description": f"JSON: {_REQUEST}", "default": '{"task": "predictions"}'},
            },
        }
    },
    "application/json": {
        "schema": {
            "type": "object",
            "description": _REQUEST,
            "required": ["task"],
            "properties": {
                "task": {"enum": list(OPTIONS)},
                "records": {"type": "array", "items": {"type": "object"}},
                "retained": {"type": "object", "description": "A search of retained results, in place of `records`."},
                "retained_reference": {"type": "object", "description": "For `drift`: one in place of `reference`."},
            },
        },
        "examples": {"demo": {"value": {"task": "attributions", "records": [DEMO_APPLICANT]}}},
    },
}


@router.post(
    "/v1/models/{model}/jobs",
    status_code=202,
    responses={200: {"model": Job, "description": "Already held"}},
    openapi_extra={"requestBody": {"required": True, "content": _BODY}},
)
@takes(JOB)
async def send_job(
    service: Serving,
    principal: CanExplain,
    model: ModelPath,
    request: Request,
    response: Response,
    pinned: PinnedModel = None,
) -> Job:
    """Start a task on a file or a list of records. The same file and request give, resume or mend the same job."""
    info = await service.models.get(principal, model, pinned)  # Refuse an unknown model before its file is read.
    async with read_job(cast(BoundedRequest, request)) as (file, fields, reference, file_name):
        if languages := request.headers.get("accept-language"):
            fields.setdefault("locale", preferred_locale(languages, info.locales))
        submission = await service.jobs.submit(principal, model, file, fields, reference, pinned, file_name)
    response.status_code = 202 if submission.is_new else 200
    response.headers["Location"] = f"/v1/jobs/{submission.job.id}"
    return submission.job


@router.get("/v1/jobs")
async def list_jobs(
    service: Serving,
    principal: CanRead,
    offset: Annotated[int, Query(ge=0)] = 0,
    limit: Annotated[int, Query(ge=1, le=1_000)] = 100,
) -> JobList:
    return await service.jobs.describe_all(principal, offset, limit)


@router.get("/v1/jobs/{job_id}", response_model=Job, responses={304: {"description": "No change since that ETag"}})
async def poll_job(job: KnownJob, if_none_match: Annotated[str, Header()] = "") -> Response:
    """The ETag changes with the state and the progress."""
    tag = f'"{job.created_at.timestamp()}-{job.state}-{job.done}"'
    headers = {"ETag": f"W/{tag}", "Cache-Control": "private, no-cache"}
    if tag in if_none_match:
        return Response(status_code=304, headers=headers)
    return Response(job.model_dump_json(), headers=headers, media_type="application/json")


@router.post("/v1/jobs/{job_id}/cancellation")
async def cancel_job(service: Serving, principal: CanExplain, job_id: str) -> Job:
    """Stop a job and keep its finished rows. One that has already ended is left as it is."""
    return await service.jobs.cancel(principal, job_id)


@router.delete("/v1/jobs/{job_id}", response_model=Job, responses={204: {"description": "Removed"}})
async def delete_job(service: Serving, principal: CanExplain, job_id: str) -> Job | Response:
    """Cancel a job that is queued or running. Remove one that has ended, with its file and results."""
    cancelled = await service.jobs.cancel_or_delete(principal, job_id)
    return cancelled or Response(status_code=204)


@router.get(
    "/v1/jobs/{job_id}/results",
    response_model=Page,
    responses={200: {"content": {media_type: {} for media_type in _MEDIA_TYPES.values()}}},
)
async def read_results(
    service: Serving,
    principal: CanRead,
    job: KnownJob,
    format: Literal["json"] | FileFormat = "json",
    offset: Annotated[int, Query(ge=0, description="For `json`: the first row.")] = 0,
    limit: Annotated[int, Query(ge=1, le=limits.RECORDS, description="For `json`.")] = 100,
    bom: ByteOrderMark = False,
) -> Response:
    """The rows that are finished, in order. They can be read while the job runs.

    For importance or an audit, these are the rows that were left out, each with its error.
    """
    if format == "json":
        return Response(await service.jobs.page(principal, job.id, offset, limit), media_type="application/json")
    return await _download(job, format, await _file(service, principal, job, format, bom=bom), _MEDIA_TYPES[format])


@router.get("/v1/jobs/{job_id}/download", response_class=Response, responses={200: {"content": _BYTES}})
async def download_results(
    service: Serving, principal: CanRead, job: KnownJob, format: FileFormat = "parquet", bom: ByteOrderMark = False
) -> Response:
    """The files that `results` gives, as plain bytes. This is for generated clients, which read one type of answer."""
    return await _download(job, format, await _file(service, principal, job, format, bom=bom), *_BYTES)


@router.get("/v1/jobs/{job_id}/summary", response_model=_SUMMARIES)
async def read_summary(
    service: Serving,
    principal: CanRead,
    job: KnownJob,
    by: Annotated[str | None, Query(description="A column, `predicted_class`, `confidence` or `error_type`.")] = None,
    label: Annotated[str | None, Query(description="The labels' column, if the job's request did not name it.")] = None,
) -> Response:
    """Figures on the finished rows or, for a task on the whole file, its report."""
    summary = await service.jobs.summary(principal, job.id, by or None, label or None)
    return Response(summary, media_type="application/json")


async def _file(
    service: Service, principal: Principal, job: Job, kind: FileFormat, *, bom: bool
) -> AsyncIterator[bytes]:
    if kind == "jsonl":
        return service.jobs.lines(principal, job.id)
    return _pieces(await service.jobs.export(principal, job.id, kind, bom=bom))


async def _download(job: Job, kind: FileFormat, pieces: AsyncIterator[bytes], media_type: str) -> Response:
    """Stream a job's rows as a file. The first piece is made before the headers, so an error has its status."""
    first = [await anext(pieces, b"")]

    async def body() -> AsyncIterator[bytes]:
        yield first.pop()  # so that it is not held to the end
        async for piece in pieces:
            yield piece

    name = f"{job.task}-{job.id[:8]}{'' if job.state == 'done' else '-partial'}.{kind}"
    headers = {"Content-Disposition": f'attachment; filename="{name}"', "X-Job-State": job.state}
    return StreamingResponse(body(), headers=headers, media_type=media_type)


async def _pieces(file: IO[bytes]) -> AsyncIterator[bytes]:
    with file:
        while piece := await to_thread(file.read, 2**20):
            yield piece
