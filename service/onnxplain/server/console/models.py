"""List and upload models, and show what was understood of one."""

from urllib.parse import quote

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse
from starlette.datastructures import FormData, UploadFile

from onnxplain.errors import InvalidRequest, OnnxplainError
from onnxplain.server.api.access import Anyone, CanManage
from onnxplain.server.console.pages import PageRoute, render
from onnxplain.storage.models import ModelFiles

router = APIRouter(route_class=PageRoute)


@router.get("/")
async def show_models(caller: Anyone, request: Request) -> Response:
    return await render(request, "models", models=await caller.models(), form={})


@router.post("/")
async def upload(caller: CanManage, request: Request) -> Response:
    async with request.form() as form:
        try:
            parts = {part: await file.read() for part in ("background", "spec", "check") for file in chosen(form, part)}
            weights = {file.filename or "": await file.read() for file in chosen(form, "weights")}
            files = ModelFiles(await required_file(form, "model").read(), **parts, weights=weights)
            model, _ = await caller.upload(files, str(form.get("name", "")).strip() or None)
        except OnnxplainError as error:
            return await render(request, "models", error=error, models=await caller.models(), form=form)
    return RedirectResponse(f"/console/models/{quote(model.name or model.id)}", 303)


@router.get("/console/models/{model}")
async def show_model(caller: Anyone, request: Request, model: str) -> Response:
    return await render(request, "model", model=await caller.describe(model))


def chosen(form: FormData, field: str) -> list[UploadFile]:
    """A browser sends a nameless part for a file field that was left alone."""
    return [file for file in form.getlist(field) if isinstance(file, UploadFile) and file.filename]


def required_file(form: FormData, field: str) -> UploadFile:
    if not (files := chosen(form, field)):
        raise InvalidRequest(f"Choose a file for {field!r}.")
    return files[0]
