"""The calls that explain records: one route for each task."""

import asyncio
import re
from collections.abc import Coroutine
from typing import Annotated, Any, get_args

from fastapi import APIRouter, Body, Request, Response
from fastapi.routing import APIRoute
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from onnxplain.contract.attributions import Attribution
from onnxplain.contract.base import Locale, parse
from onnxplain.contract.calls import (
    CALLS,
    AttributionRequest,
    Call,
    CounterfactualRequest,
    DecisionRequest,
    PredictionRequest,
    Results,
)
from onnxplain.contract.counterfactuals import Counterfactual
from onnxplain.contract.decisions import Decision
from onnxplain.contract.examples import DEMO_APPLICANT
from onnxplain.contract.predictions import Prediction
from onnxplain.errors import InvalidRequest
from onnxplain.server.api.access import Caller, CanExplain, as_sender
from onnxplain.server.api.models import ModelPath, example

Answer = Coroutine[Any, Any, Response]
_WISH = re.compile(r"(?:^|,) *([a-z]+)[\w-]*(?: *; *q=(\d(?:\.\d+)?))?")


class _DirectRoute(APIRoute):
    """Documented by its endpoint's signature, but called directly: FastAPI's injection takes longer than a hit."""

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] != "POST":
            return await super().handle(scope, receive, send)
        request = Request(scope, receive)
        caller = await as_sender(request)
        if request.headers.get("content-type", "").startswith("multipart"):
            raise InvalidRequest("Send this call's records as JSON. A file of them goes to the model's /jobs.")
        call = parse(CALLS[self.name], await request.body())
        if "locale" not in call.model_fields_set and (languages := request.headers.get("accept-language")):
            call = call.replace(locale=preferred_locale(languages))
        answer: Answer = self.endpoint(caller, request.path_params["model"], call)
        response = await (answer if len(call.records) < 2 else _while_connected(request, answer))
        return await response(scope, receive, send)


async def _while_connected(request: Request, answer: Answer) -> Response:
    """Drop a call's remaining records when its client hangs up, or retries would pile up behind work for nobody."""
    working, leaving = asyncio.ensure_future(answer), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise ClientDisconnect
        return working.result()
    finally:
        working.cancel()
        leaving.cancel()


def preferred_locale(accept_language: str) -> Locale:
    """Return the one of our languages that a client weighs most, or lists first."""
    wishes = sorted(_WISH.findall(accept_language.lower()), key=lambda wish: -float(wish[1] or 1))
    languages = (language for language, _ in wishes)
    return next((locale for language in languages for locale in get_args(Locale) if locale == language), "en")


router = APIRouter(tags=["Explaining"], route_class=_DirectRoute)
_BODY = Body(openapi_examples=example({"records": [DEMO_APPLICANT]}))


@router.post("/v1/models/{model}/predictions", response_model=Results[Prediction])
async def predictions(caller: CanExplain, model: ModelPath, call: Annotated[PredictionRequest, _BODY]) -> Response:
    """The output alone, and the outcome where the spec has a threshold."""
    return await _answer(caller, model, call)


@router.post("/v1/models/{model}/attributions", response_model=Results[Attribution])
async def attributions(caller: CanExplain, model: ModelPath, call: Annotated[AttributionRequest, _BODY]) -> Response:
    """Each player's share of the output's distance from a baseline."""
    return await _answer(caller, model, call)


@router.post("/v1/models/{model}/counterfactuals", response_model=Results[Counterfactual])
async def counterfactuals(
    caller: CanExplain, model: ModelPath, call: Annotated[CounterfactualRequest, _BODY]
) -> Response:
    """The cheapest allowed changes that bring a record's output to a target."""
    return await _answer(caller, model, call)


@router.post("/v1/models/{model}/decisions", response_model=Results[Decision])
async def decisions(caller: CanExplain, model: ModelPath, call: Annotated[DecisionRequest, _BODY]) -> Response:
    """The outcome and, for a decline, its principal reasons and the ways forward."""
    return await _answer(caller, model, call)


async def _answer(caller: Caller, model: str, call: Call) -> Response:
    results = await caller.service.explanations.answer(await caller.model(model), call)
    return Response(b'{"results":[%s]}' % b",".join(results), media_type="application/json")
