"""Send a file, watch its job, and read its summary or report."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse
from pydantic import NonNegativeInt

from onnxplain.contract.summaries import MODEL_SLICES
from onnxplain.contract.tasks import OPTIONS, REPORTS
from onnxplain.errors import OnnxplainError
from onnxplain.server.auth import Principal
from onnxplain.server.bodies import JOB_FORM, takes
from onnxplain.server.console.forms import chosen_files, required_file
from onnxplain.server.console.pages import PageRoute, locale_of, render
from onnxplain.server.console.questions import ABOUT_A_FILE, REFERENCE_FILE, asked
from onnxplain.server.dependencies import CanExplain, CanRead, Serving
from onnxplain.server.state import Service

router = APIRouter(route_class=PageRoute)


@router.get("/console/models/{model}/jobs")
async def show_file_form(service: Serving, principal: CanExplain, request: Request, model: str) -> Response:
    return await _file_form(service, principal, request, model)


@router.post("/console/models/{model}/jobs")
@takes(JOB_FORM)
async def send_file(service: Serving, principal: CanExplain, request: Request, model: str) -> Response:
    async with request.form() as form:
        try:
            task, options = asked(form, ABOUT_A_FILE)
            options |= {"task": task, "locale": locale_of(request), "label": form.get("label") or None}
            options["decimal_mark"] = form.get("decimal_mark") or None
            options["retain"] = "retain" in form
            records = required_file(form, "records").file
            references = chosen_files(form, REFERENCE_FILE) if OPTIONS[task].takes_reference else []
            reference = references[0].file if references else None
            submission = await service.jobs.submit(principal, model, records, options, reference)
        except OnnxplainError as error:
            return await _file_form(service, principal, request, model, error)
    return RedirectResponse(f"/console/jobs/{submission.job.id}", 303)


@router.get("/console/jobs")
async def show_jobs(service: Serving, principal: CanRead, request: Request, offset: NonNegativeInt = 0) -> Response:
    return await render(request, "jobs", page=await service.jobs.describe_all(principal, offset))


@router.get("/console/jobs/{job_id}")
async def show_job(
    service: Serving, principal: CanRead, request: Request, job_id: str, by: str = "", label: str = ""
) -> Response:
    job = await service.jobs.get(principal, job_id, even_damaged=True)
    report = None
    error = None
    has_rows = job.task not in REPORTS
    try:
        if job.state == "done" or (job.ended and has_rows and job.done):
            report = await service.jobs.report(principal, job.id, by or None, label or None)
    except OnnxplainError as failure:
        error = failure
    slicing = {"by": by or job.request.get("by") or "", "label": label, "model_slices": MODEL_SLICES}
    return await render(request, "job", error=error, job=job, report=report, has_rows=has_rows, **slicing)


@router.post("/console/jobs/{job_id}/cancellation")
async def cancel(service: Serving, principal: CanExplain, job_id: str) -> Response:
    job = await service.jobs.cancel(principal, job_id)
    return RedirectResponse(f"/console/jobs/{job.id}", 303)


@router.post("/console/jobs/{job_id}/deletion")
async def delete(service: Serving, principal: CanExplain, job_id: str) -> Response:
    await service.jobs.delete(principal, job_id)
    return RedirectResponse("/console/jobs", 303)


async def _file_form(
    service: Service, principal: Principal, request: Request, model: str, error: OnnxplainError | None = None
) -> Response:
    stored = await service.models.describe(principal, model)
    models = (await service.models.describe_all(principal)).models
    return await render(request, "send", error=error, model=stored, models=models, form=await request.form())
