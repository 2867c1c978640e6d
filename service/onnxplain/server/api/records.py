"""Find retained results, count them, and read the audit trail."""

import hashlib
from typing import Annotated

from fastapi import APIRouter, Body, Header, Query, Response

from onnxplain.contract.records import Events, EventsQuery, RetainedPage, Search, Trends, TrendsQuery
from onnxplain.server.api.parameters import NOT_MODIFIED, ModelPath, example, tagged
from onnxplain.server.bodies import BoundedRoute
from onnxplain.server.dependencies import CanManage, CanRead, Serving

router = APIRouter(tags=["Records"], route_class=BoundedRoute)


@router.post("/v1/explanations/search", response_model=RetainedPage)
async def search_explanations(
    service: Serving, principal: CanRead, search: Annotated[Search, Body(openapi_examples=example({"model": "demo"}))]
) -> Response:
    """Find the retained results that pass every filter given, oldest first."""
    return Response(await service.records.search(principal, search), media_type="application/json")


@router.get("/v1/models/{model}/trends", response_model=Trends, responses=NOT_MODIFIED)
async def read_trends(
    service: Serving,
    principal: CanRead,
    model: ModelPath,
    query: Annotated[TrendsQuery, Query()],
    if_none_match: Annotated[str, Header()] = "",
) -> Response:
    """Count retained decisions, period by period. A name covers what was made under it, by any model."""
    body = (await service.records.trends(principal, model, query)).model_dump_json()
    return tagged(body, hashlib.sha256(body.encode()).hexdigest()[:32], if_none_match)


@router.get("/v1/events")
async def list_events(service: Serving, principal: CanManage, query: Annotated[EventsQuery, Query()]) -> Events:
    """Every upload, naming, deletion and erasure. A limited key sees those of its own names and ids."""
    return await service.records.events(principal, query)
