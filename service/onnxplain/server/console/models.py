"""List and upload models, and show what was understood of one."""

from contextlib import suppress
from urllib.parse import quote

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse
from starlette.datastructures import FormData

from onnxplain.contract.models import ModelInfo
from onnxplain.errors import Damaged, NotFound, OnnxplainError
from onnxplain.server.bodies import MODEL_FILES, open_spec, takes
from onnxplain.server.console.forms import chosen_files, required_file
from onnxplain.server.console.pages import PageRoute, render
from onnxplain.server.console.replacements import Replacement, Unconfirmed
from onnxplain.server.dependencies import Anyone, CanManage, Serving
from onnxplain.storage.models import OpenFiles

router = APIRouter(route_class=PageRoute)


@router.get("/")
async def show_models(service: Serving, principal: Anyone, request: Request) -> Response:
    held = await service.models.describe_all(principal)
    return await render(request, "models", models=held.models, damaged=held.damaged, form={})


@router.post("/")
@takes(MODEL_FILES)
async def upload(service: Serving, principal: CanManage, request: Request) -> Response:
    async with request.form() as form:
        name = str(form.get("name", "")).strip() or None

        async def require_confirmation(new: ModelInfo) -> None:
            if name is None:
                return
            with suppress(NotFound, Damaged):  # Then no caller gets answers under the name.
                replacement = Replacement(name, await service.models.describe(principal, name), new)
                if replacement.old.id != new.id and form.get("confirmed") != replacement.token:
                    raise Unconfirmed(replacement)

        try:
            model = (
                await service.models.upload(principal, await _model_files(form), name, vet=require_confirmation)
            ).model
        except OnnxplainError as error:
            held = await service.models.describe_all(principal)
            asking = {"replacement": error.replacement} if isinstance(error, Unconfirmed) else {}
            return await render(
                request, "models", error=error, models=held.models, damaged=held.damaged, form=form, **asking
            )
    return RedirectResponse(f"/console/models/{quote(model.name or model.id)}", 303)


@router.get("/console/models/{model}")
async def show_model(service: Serving, principal: Anyone, request: Request, model: str) -> Response:
    return await render(request, "model", model=await service.models.describe(principal, model))


async def _model_files(form: FormData) -> OpenFiles:
    model = required_file(form, "model").file
    parts = {field: part.file for field in ("background", "check") for part in chosen_files(form, field)}
    weights = {part.filename or "": part.file for part in chosen_files(form, "weights")}
    spec = await open_spec(next(reversed(chosen_files(form, "spec")), None))
    return OpenFiles(model, **parts, spec=spec, weights=weights)
