"""Upload, revise, list, describe, name and delete models."""

from typing import Annotated

from fastapi import APIRouter, Body, File, Form, Path, Query, Request, Response, UploadFile

from onnxplain.contract.calls import Models, NameTarget, StoredModel
from onnxplain.contract.records import Name
from onnxplain.server.api.parameters import ModelPath, check_parts, example
from onnxplain.server.bodies import MODEL_FILES, BoundedRoute, open_spec, takes
from onnxplain.server.dependencies import Anyone, CanManage, Serving
from onnxplain.server.services.models import Changes
from onnxplain.storage.models import OpenFiles

router = APIRouter(tags=["Models"], route_class=BoundedRoute)

_REVISION_PARTS = ["background", "spec", "dictionary", "check", "name"]
_PARTS = ["model", "weights", *_REVISION_PARTS]
BackgroundPart = Annotated[UploadFile | None, File(description="The rows to compare records with.")]
SpecPart = Annotated[UploadFile | str | None, File(description="JSON, as a file or as text.")]
DictionaryPart = Annotated[UploadFile | None, File(description="A table with a row for each feature.")]
CheckPart = Annotated[UploadFile | None, File(description="Rows, with the library's output as `prediction`.")]
NamePart = Annotated[str | None, Form(description="A name to point at the model.")]
NamePath = Annotated[str, Path(openapi_examples=example("loans"))]


@router.post("/v1/models", status_code=201, responses={200: {"model": StoredModel, "description": "Already held"}})
@takes(MODEL_FILES)
async def upload_model(
    service: Serving,
    principal: CanManage,
    request: Request,
    response: Response,
    model: Annotated[UploadFile, File(description="The ONNX file.")],
    background: BackgroundPart = None,
    spec: SpecPart = None,
    dictionary: DictionaryPart = None,
    weights: Annotated[list[UploadFile] | None, File(description="External data, under the graph's names.")] = None,
    check: CheckPart = None,
    name: NamePart = None,
) -> StoredModel:
    """Check a model and store it. A model is its graph, background and spec together, and never changes.

    A graph that fails its check file is refused from then on, until it is sent with a check file that passes.

    For files to try, run `onnxplain demo FOLDER`.
    """
    check_parts(await request.form(), _PARTS)  # A misspelt `check` would otherwise let a wrong export in.
    files = OpenFiles(
        model=model.file,
        background=background.file if background else None,
        spec=await open_spec(spec),
        check=check.file if check else None,
        weights={part.filename or "": part.file for part in weights or []},
    )
    upload = await service.models.upload(principal, files, name, dictionary.file if dictionary else None)
    response.status_code = 201 if upload.is_new else 200
    return upload.model


@router.post(
    "/v1/models/{model}/revisions",
    status_code=201,
    responses={200: {"model": StoredModel, "description": "Already held"}},
)
@takes(MODEL_FILES)
async def revise_model(
    service: Serving,
    principal: CanManage,
    request: Request,
    response: Response,
    model: ModelPath,
    background: BackgroundPart = None,
    spec: SpecPart = None,
    dictionary: DictionaryPart = None,
    check: CheckPart = None,
    name: NamePart = None,
) -> StoredModel:
    """Make a new model from this one's graph, the parts that are sent, and its own for the rest.

    It gets every check of an upload. No name moves to it, unless you send that `name`.
    """
    check_parts(await request.form(), _REVISION_PARTS)
    changes = Changes(
        spec=await open_spec(spec),
        dictionary=dictionary.file if dictionary else None,
        background=background.file if background else None,
        check=check.file if check else None,
    )
    upload = await service.models.revise(principal, model, changes, name)
    response.status_code = 201 if upload.is_new else 200
    return upload.model


@router.get(
    "/v1/models/{model}/dictionary",
    response_class=Response,
    responses={200: {"content": {"text/csv": {"schema": {"type": "string"}}}}},
)
async def get_dictionary(
    service: Serving,
    principal: Anyone,
    model: ModelPath,
    bom: Annotated[bool, Query(description="Start with a byte-order mark, which Excel needs.")] = False,
) -> Response:
    """The features and groups of a model's spec, as a table to fill in and send as a revision's `dictionary`."""
    headers = {"Content-Disposition": 'attachment; filename="dictionary.csv"'}
    return Response(await service.models.dictionary(principal, model, bom=bom), headers=headers, media_type="text/csv")


@router.get("/v1/models")
async def list_models(service: Serving, principal: Anyone) -> Models:
    return await service.models.describe_all(principal)


@router.get("/v1/models/{model}")
async def describe_model(service: Serving, principal: Anyone, model: ModelPath) -> StoredModel:
    return await service.models.describe(principal, model)


@router.delete("/v1/models/{model}", status_code=204)
async def delete_model(service: Serving, principal: CanManage, model: ModelPath) -> None:
    """Remove a model and its names. While retained results need it, the answer is 409."""
    await service.models.delete(principal, model)


@router.put("/v1/names/{name}")
async def point_name(
    service: Serving,
    principal: CanManage,
    name: NamePath,
    target: Annotated[NameTarget, Body(openapi_examples=example({"id": "demo"}))],
) -> StoredModel:
    """Promote a model, or roll back to one. Once this answers, every replica uses the new model."""
    return await service.models.point(principal, name, target.id)


@router.get("/v1/names/{name}")
async def describe_name(service: Serving, principal: Anyone, name: NamePath) -> Name:
    """The model that a name points at, and every change to that."""
    return await service.models.history(principal, name)


@router.delete("/v1/names/{name}", status_code=204)
async def remove_name(service: Serving, principal: CanManage, name: NamePath) -> None:
    """Make a name point at nothing. Its model, its history and what was made under it stay."""
    await service.models.remove_name(principal, name)
