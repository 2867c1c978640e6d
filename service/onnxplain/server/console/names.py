"""A model's names and their history. Moving or removing a name, and deleting a model, are each confirmed first."""

from urllib.parse import quote

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from onnxplain.errors import OnnxplainError
from onnxplain.server.auth import Principal
from onnxplain.server.console.naming import Comparison, moved_meanwhile, target_of
from onnxplain.server.console.pages import PageRoute, render, words_of
from onnxplain.server.dependencies import Anyone, CanManage, Serving
from onnxplain.server.state import Service

router = APIRouter(route_class=PageRoute)


@router.get("/console/models/{model}/names")
async def show_names(service: Serving, principal: Anyone, request: Request, model: str) -> Response:
    return await _names_page(service, principal, request, model)


@router.get("/console/names/{name}")
async def show_history(service: Serving, principal: Anyone, request: Request, name: str) -> Response:
    history = await service.models.history(principal, name)
    return await render(request, "name", history=history, usable=await _usable_ids(service, principal))


@router.get("/console/models/{model}/naming")
async def confirm_move(
    service: Serving, principal: CanManage, request: Request, model: str, name: str = ""
) -> Response:
    try:
        return await _move_page(service, principal, request, model, name.strip())
    except OnnxplainError as error:
        return await _names_page(service, principal, request, model, error)


@router.post("/console/models/{model}/naming")
async def move(service: Serving, principal: CanManage, request: Request, model: str) -> Response:
    """The page's URL holds the model's id, and the form's `seen` the id that the name was shown to point at."""
    form = await request.form()
    name = str(form.get("name", ""))
    if form.get("seen") != await target_of(service, principal, name):
        return await _move_page(service, principal, request, model, name, moved_meanwhile(name, words_of(request)))
    await service.models.point(principal, name, model)
    return RedirectResponse(f"/console/models/{quote(name)}/names", 303)


@router.get("/console/names/{name}/removal")
async def confirm_removal(service: Serving, principal: CanManage, request: Request, name: str) -> Response:
    return await render(request, "remove_name", name=name, model=await service.models.describe(principal, name))


@router.post("/console/names/{name}/removal")
async def remove(service: Serving, principal: CanManage, request: Request, name: str) -> Response:
    model = await service.models.describe(principal, name)
    if (await request.form()).get("seen") != model.id:
        error = moved_meanwhile(name, words_of(request))
        return await render(request, "remove_name", error=error, name=name, model=model)
    await service.models.remove_name(principal, name)
    return RedirectResponse(f"/console/names/{quote(name)}", 303)


@router.get("/console/models/{model}/deletion")
async def confirm_deletion(service: Serving, principal: CanManage, request: Request, model: str) -> Response:
    return await render(request, "delete_model", model=await service.models.describe(principal, model))


@router.post("/console/models/{model}/deletion")
async def delete(service: Serving, principal: CanManage, request: Request, model: str) -> Response:
    """`seen` has the names that were shown to go with the model."""
    stored = await service.models.describe(principal, model)
    seen = set(map(str, (await request.form()).getlist("seen")))
    try:
        if unseen := set(stored.names) - seen:
            raise moved_meanwhile(min(unseen), words_of(request))
        await service.models.delete(principal, stored.id)
    except OnnxplainError as error:
        return await render(request, "delete_model", error=error, model=stored)
    return RedirectResponse("/", 303)


async def _names_page(
    service: Service, principal: Principal, request: Request, model: str, error: OnnxplainError | None = None
) -> Response:
    stored = await service.models.describe(principal, model)
    histories = await service.models.histories(principal, stored.id)
    usable = await _usable_ids(service, principal)
    return await render(request, "names", error=error, model=stored, histories=histories, usable=usable)


async def _move_page(
    service: Service, principal: Principal, request: Request, model: str, name: str, error: OnnxplainError | None = None
) -> Response:
    seen = await target_of(service, principal, name)
    before = await service.models.assess(principal, seen) if seen else None
    after = await service.models.assess(principal, model)
    comparison = Comparison.of(before, after, words_of(request))
    return await render(
        request, "move_name", error=error, model=after.model, name=name, seen=seen, comparison=comparison
    )


async def _usable_ids(service: Service, principal: Principal) -> set[str]:
    """A history also lists models that have been deleted, and ones that a limited key no longer reaches."""
    return {model.id for model in (await service.models.describe_all(principal)).models}
