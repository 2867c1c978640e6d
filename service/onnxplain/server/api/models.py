"""Upload, list, describe, name and delete models."""

from collections.abc import Iterable
from typing import Annotated

from fastapi import APIRouter, Body, File, Form, Path, Request, Response, UploadFile
from fastapi.openapi.models import Example

from onnxplain.contract.calls import Models, NameTarget, StoredModel
from onnxplain.errors import InvalidRequest, listing, suggestion
from onnxplain.server.api.access import Anyone, CanManage
from onnxplain.storage.models import ModelFiles

router = APIRouter(tags=["Models"])


def example(value: object) -> dict[str, Example]:
    """Return what /docs fills a field with, which must run against the demo."""
    return {"demo": Example(value=value)}


ModelPath = Annotated[str, Path(description="An id or a name.", openapi_examples=example("demo"))]
_PARTS = ["model", "background", "spec", "weights", "check", "name"]


@router.post("/v1/models", status_code=201, responses={200: {"model": StoredModel, "description": "Already held"}})
async def upload_model(
    caller: CanManage,
    request: Request,
    response: Response,
    model: Annotated[UploadFile, File(description="The ONNX file.")],
    background: Annotated[UploadFile | None, File(description="The rows to compare records with.")] = None,
    spec: Annotated[UploadFile | str | None, File(description="JSON, as a file or as text.")] = None,
    weights: Annotated[list[UploadFile] | None, File(description="External data, under the graph's names.")] = None,
    check: Annotated[UploadFile | None, File(description="Rows, with the library's output as `prediction`.")] = None,
    name: Annotated[str | None, Form(description="A name to point at the model.")] = None,
) -> StoredModel:
    """Check a model and store it. A model is its graph, background and spec together, and never changes.

    A graph that fails its check file is refused from then on, until it is sent with a check file that passes.

    For files to try, run `onnxplain demo FOLDER`.
    """
    check_parts(await request.form(), _PARTS)  # A misspelt `check` would otherwise let a wrong export in.
    files = ModelFiles(
        await model.read(),
        await _read(background),
        await _read(spec),
        await _read(check),
        {file.filename or "": await file.read() for file in weights or []},
    )
    stored, created = await caller.upload(files, name)
    response.status_code = 201 if created else 200
    return stored


@router.get("/v1/models")
async def list_models(caller: Anyone) -> Models:
    return Models(models=await caller.models())


@router.get("/v1/models/{model}")
async def describe_model(caller: Anyone, model: ModelPath) -> StoredModel:
    return await caller.describe(model)


@router.delete("/v1/models/{model}", status_code=204)
async def delete_model(caller: CanManage, model: ModelPath) -> None:
    """Remove a model and its names. While retained results need it, the answer is 409."""
    stored = await caller.describe(model)
    caller.require_names(*stored.names)
    await caller.service.registry.delete(stored.id, caller.service.retention.needing)


@router.put("/v1/names/{name}")
async def point_name(
    caller: CanManage,
    name: Annotated[str, Path(openapi_examples=example("loans"))],
    target: Annotated[NameTarget, Body(openapi_examples=example({"id": "demo"}))],
) -> StoredModel:
    """Promote a model, or roll back to one. Once this answers, every replica uses the new model."""
    caller.require_names(name)
    return await caller.service.registry.point(name, (await caller.model(target.id)).id, caller.key.models)


def check_parts(form: Iterable[str], known: list[str]) -> None:
    for part in sorted(set(form).difference(known)):
        raise InvalidRequest(f"Unknown part {part!r}.{suggestion(part, known) or f' The parts are {listing(known)}.'}")


async def _read(part: UploadFile | str | None) -> bytes | None:
    if part is None or isinstance(part, str):
        return part.encode() if part else None
    return await part.read()
