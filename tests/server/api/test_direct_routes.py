"""A direct route enforces what its endpoint declares, and refuses to be given what it would skip."""

import asyncio
from types import SimpleNamespace

import httpx
import pytest
from fastapi import APIRouter, Depends, FastAPI, Response

from onnxplain.contract.calls import DecisionRequest
from onnxplain.errors import Forbidden
from onnxplain.server.api.direct import DirectRoute, check_direct_routes
from onnxplain.server.app import routes_app
from onnxplain.server.budget import Budget, Share, memory
from onnxplain.server.dependencies import CanManage, Serving
from onnxplain.server.keys import LOCAL, Role
from onnxplain.settings import Settings


async def any_name(
    service: Serving, principal: CanManage, model: str, call: DecisionRequest, idempotency_key=None, pinned=None
):
    return Response(f"{model} {type(call).__name__}")


def refuse():
    raise Forbidden("No.")


def router(**options):
    routes = APIRouter(route_class=DirectRoute, **options)
    routes.post("/{model}")(any_name)
    return routes


def post_as(role):
    app = FastAPI()
    app.state.service = SimpleNamespace(names=None, settings=Settings())
    app.include_router(router())
    check_direct_routes(app)

    async def with_key(scope, receive, send):
        memory.set(Share(Budget.of_memory(2**20, 1), "local"))
        await app(scope | {"key": LOCAL.replace(roles=[role])}, receive, send)

    client = httpx.AsyncClient(transport=httpx.ASGITransport(with_key), base_url="http://localhost")
    return asyncio.run(client.post("/loans", json={"records": [{}]}))


def test_the_role_and_the_body_type_come_from_the_signature():
    assert post_as(Role.MANAGE).text == "loans DecisionRequest"
    with pytest.raises(Forbidden, match="'manage'"):
        post_as(Role.EXPLAIN)


def test_a_dependency_on_the_router_is_refused():
    with pytest.raises(TypeError, match="refuse"):
        router(dependencies=[Depends(refuse)])


def test_a_dependency_added_when_the_router_is_included_is_refused():
    app = FastAPI()
    app.include_router(router(), dependencies=[Depends(refuse)])
    with pytest.raises(TypeError, match="refuse"):
        check_direct_routes(app)


def test_a_dependency_on_the_application_is_refused():
    with pytest.raises(TypeError, match="refuse"):
        routes_app(dependencies=[Depends(refuse)])
