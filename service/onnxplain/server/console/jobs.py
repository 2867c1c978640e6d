"""Send a file, watch its job, and read its summary or report."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse
from pydantic import NonNegativeInt

from onnxplain.contract.job_requests import STUDIES
from onnxplain.contract.summaries import MODEL_SLICES
from onnxplain.errors import OnnxplainError
from onnxplain.server.api.access import Caller, CanExplain, CanRead
from onnxplain.server.api.jobs import find, listed, send
from onnxplain.server.console.models import required_file
from onnxplain.server.console.pages import PageRoute, locale_of, render
from onnxplain.server.console.questions import ABOUT_A_FILE, asked

router = APIRouter(route_class=PageRoute)


@router.get("/console/models/{model}/jobs")
async def show_file_form(caller: CanExplain, request: Request, model: str) -> Response:
    return await _file_form(caller, request, model)


@router.post("/console/models/{model}/jobs")
async def send_file(caller: CanExplain, request: Request, model: str) -> Response:
    async with request.form() as form:
        try:
            task, options = asked(form, ABOUT_A_FILE)
            options |= {"task": task, "locale": locale_of(request), "label": form.get("label") or None}
            options["decimal_mark"] = form.get("decimal_mark") or None
            job, _ = await send(caller, model, required_file(form, "records").file, options)
        except OnnxplainError as error:
            return await _file_form(caller, request, model, error)
    return RedirectResponse(f"/console/jobs/{job.id}", 303)


@router.get("/console/jobs")
async def show_jobs(caller: CanRead, request: Request, offset: NonNegativeInt = 0) -> Response:
    return await render(request, "jobs", page=await listed(caller, offset))


@router.get("/console/jobs/{job_id}")
async def show_job(caller: CanRead, request: Request, job_id: str, by: str = "", label: str = "") -> Response:
    job, report, error = await find(caller, job_id), None, None
    has_rows = job.task not in STUDIES
    try:
        if job.state == "done" or (job.ended and has_rows and job.done):
            report = await caller.service.jobs.report(job.id, by or None, label or None)
    except OnnxplainError as failure:
        error = failure
    slicing = {"by": by or job.request.get("by") or "", "label": label, "model_slices": MODEL_SLICES}
    return await render(request, "job", error=error, job=job, report=report, has_rows=has_rows, **slicing)


@router.post("/console/jobs/{job_id}/cancellation")
async def cancel(caller: CanExplain, job_id: str) -> Response:
    job = await caller.service.jobs.cancel((await find(caller, job_id)).id)
    return RedirectResponse(f"/console/jobs/{job.id}", 303)


@router.post("/console/jobs/{job_id}/deletion")
async def delete(caller: CanExplain, job_id: str) -> Response:
    await caller.service.jobs.delete((await find(caller, job_id)).id)
    return RedirectResponse("/console/jobs", 303)


async def _file_form(caller: Caller, request: Request, model: str, error: OnnxplainError | None = None) -> Response:
    stored, models = await caller.describe(model), await caller.models()
    return await render(request, "send", error=error, model=stored, models=models, form=await request.form())
