"""The calls that explain records: one route for each task."""

from typing import Annotated

from fastapi import APIRouter, Body, Header, Response

from onnxplain.contract.attributions import Attribution
from onnxplain.contract.calls import (
    AttributionRequest,
    Call,
    CounterfactualRequest,
    DecisionRequest,
    OfferRequest,
    PredictionRequest,
    Results,
)
from onnxplain.contract.counterfactuals import Counterfactual
from onnxplain.contract.decisions import Decision
from onnxplain.contract.examples import DEMO_APPLICANT, DEMO_OPTIONS
from onnxplain.contract.offers import OfferSet
from onnxplain.contract.predictions import Prediction
from onnxplain.server.answers import results_response
from onnxplain.server.api.direct import DirectRoute
from onnxplain.server.api.parameters import ModelPath, PinnedModel, example
from onnxplain.server.auth import Principal
from onnxplain.server.dependencies import CanExplain, Serving
from onnxplain.server.state import Service

router = APIRouter(tags=["Explaining"], route_class=DirectRoute)
_BODY = Body(openapi_examples=example({"records": [DEMO_APPLICANT]}))
_OFFERS_BODY = Body(openapi_examples=example({"records": [DEMO_APPLICANT], **DEMO_OPTIONS["offers"]}))
IdempotencyKey = Annotated[
    str | None, Header(description="With `retain`: a repeat of the call gets the first answer, and stores nothing.")
]


@router.post("/v1/models/{model}/predictions", response_model=Results[Prediction])
async def predictions(
    service: Serving,
    principal: CanExplain,
    model: ModelPath,
    call: Annotated[PredictionRequest, _BODY],
    idempotency_key: IdempotencyKey = None,
    pinned: PinnedModel = None,
) -> Response:
    """The output alone, and the outcome where the spec has a threshold."""
    return await _answer(service, principal, model, call, idempotency_key, pinned)


@router.post("/v1/models/{model}/attributions", response_model=Results[Attribution])
async def attributions(
    service: Serving,
    principal: CanExplain,
    model: ModelPath,
    call: Annotated[AttributionRequest, _BODY],
    idempotency_key: IdempotencyKey = None,
    pinned: PinnedModel = None,
) -> Response:
    """Each player's share of the output's distance from a baseline."""
    return await _answer(service, principal, model, call, idempotency_key, pinned)


@router.post("/v1/models/{model}/counterfactuals", response_model=Results[Counterfactual])
async def counterfactuals(
    service: Serving,
    principal: CanExplain,
    model: ModelPath,
    call: Annotated[CounterfactualRequest, _BODY],
    idempotency_key: IdempotencyKey = None,
    pinned: PinnedModel = None,
) -> Response:
    """The cheapest allowed changes that bring a record's output to a target."""
    return await _answer(service, principal, model, call, idempotency_key, pinned)


@router.post("/v1/models/{model}/decisions", response_model=Results[Decision])
async def decisions(
    service: Serving,
    principal: CanExplain,
    model: ModelPath,
    call: Annotated[DecisionRequest, _BODY],
    idempotency_key: IdempotencyKey = None,
    pinned: PinnedModel = None,
) -> Response:
    """The outcome and, for a decline, its principal reasons and the ways forward."""
    return await _answer(service, principal, model, call, idempotency_key, pinned)


@router.post("/v1/models/{model}/offers", response_model=Results[OfferSet])
async def offers(
    service: Serving,
    principal: CanExplain,
    model: ModelPath,
    call: Annotated[OfferRequest, _OFFERS_BODY],
    idempotency_key: IdempotencyKey = None,
    pinned: PinnedModel = None,
) -> Response:
    """The largest value of one feature, such as a loan's amount, that would be approved."""
    return await _answer(service, principal, model, call, idempotency_key, pinned)


async def _answer(
    service: Service, principal: Principal, model: str, call: Call, idempotency_key: str | None, pinned: str | None
) -> Response:
    results = await service.explanations.answer(principal, model, call, idempotency_key, pinned)
    return results_response(results)
