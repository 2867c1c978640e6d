"""Routes that call their endpoint themselves, since FastAPI's injection takes longer than a cache hit."""

from collections.abc import Callable
from typing import Any, get_type_hints

from fastapi import FastAPI, Request, Response
from fastapi.dependencies.models import Dependant
from fastapi.routing import APIRoute, iter_route_contexts
from starlette.types import Receive, Scope, Send

from onnxplain.contract.base import parse
from onnxplain.contract.calls import Call
from onnxplain.errors import InvalidRequest
from onnxplain.server.dependencies import RequireRole, current_service
from onnxplain.server.locales import preferred_locale

_MAX_KEY_LENGTH = 255


class DirectRoute(APIRoute):
    """A POST whose endpoint takes `service`, `principal`, `model`, `call` and `idempotency_key`.

    The role that it enforces and the type of its body are read from the endpoint's signature. It runs no other
    dependency, so `check_direct_routes` refuses an application that gives it one.
    """

    def __init__(self, path: str, endpoint: Callable[..., Any], **options: Any) -> None:
        super().__init__(path, endpoint, **options)
        self._require_role = _declared_role(path, self.dependant)
        self._call_type: type[Call] = get_type_hints(endpoint)["call"]

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] != "POST":
            return await super().handle(scope, receive, send)
        request = Request(scope, receive)
        service = await current_service(request)
        principal = self._require_role.authorise(scope["key"], service)
        call = await self._read_call(request)
        model = request.path_params["model"]
        if "locale" not in call.model_fields_set and (languages := request.headers.get("accept-language")):
            info = await service.models.get(principal, model)
            call = call.replace(locale=preferred_locale(languages, info.locales))
        response: Response = await self.endpoint(
            service=service, principal=principal, model=model, call=call, idempotency_key=_idempotency_key(request)
        )
        return await response(scope, receive, send)

    async def _read_call(self, request: Request) -> Call:
        if request.headers.get("content-type", "").startswith("multipart"):
            raise InvalidRequest("Send this call's records as JSON. A file of them goes to the model's /jobs.")
        return parse(self._call_type, await request.body())


def _idempotency_key(request: Request) -> str | None:
    key = request.headers.get("idempotency-key")
    if key is not None and not 0 < len(key) <= _MAX_KEY_LENGTH:
        raise InvalidRequest(f"An Idempotency-Key has 1 to {_MAX_KEY_LENGTH} characters.")
    return key


def check_direct_routes(app: FastAPI) -> None:
    """Raise if the application, or a router on the way, adds a dependency that a direct route would skip."""
    for route in iter_route_contexts(app.routes):
        if isinstance(route.original_route, DirectRoute):
            _declared_role(route.original_route.path, route.dependant)


def _declared_role(path: str, dependant: Dependant) -> RequireRole:
    declared = [dependency.call for dependency in dependant.dependencies if dependency.call is not current_service]
    if len(declared) != 1 or not isinstance(declared[0], RequireRole):
        raise TypeError(f"The direct route {path} runs one RequireRole and nothing else, but declares {declared}.")
    return declared[0]
