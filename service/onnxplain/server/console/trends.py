"""The course of a model's retained decisions through time."""

from datetime import date, timedelta
from typing import Any

from fastapi import APIRouter, Request, Response

from onnxplain.contract.base import parse
from onnxplain.contract.records import Every, TrendsQuery
from onnxplain.errors import OnnxplainError
from onnxplain.present.charts.trends import trend_charts
from onnxplain.present.language import Language
from onnxplain.server.console.forms import Refusal
from onnxplain.server.console.pages import PageRoute, render, words_of
from onnxplain.server.dependencies import CanRead, Serving

router = APIRouter(route_class=PageRoute)


@router.get("/console/models/{model}/trends")
async def show_trends(
    service: Serving, principal: CanRead, request: Request, model: str, every: Every = "day"
) -> Response:
    """As in the API, a name covers what was made under it by any model, and an id what that model made."""
    stored = await service.models.describe(principal, model)
    words = words_of(request)
    page: dict[str, Any] = {"model": stored, "every": every, "name": None if model == stored.id else model}
    try:
        period = _period(request.query_params.get("first"), request.query_params.get("last"), words)
        trends = await service.records.trends(principal, model, parse(TrendsQuery, period | {"every": every}))
    except OnnxplainError as error:
        return await render(request, "trends", error=error, charts={}, **page)
    count = sum(period.count for period in trends.periods)
    charts = trend_charts(trends, every, words) if count else {}
    return await render(request, "trends", charts=charts, count=count, **page)


def _period(first: str | None, last: str | None, words: Language) -> dict[str, str]:
    """The form takes the last day that is counted, and the API the first that is left out."""
    try:
        start = date.fromisoformat(first) if first else None
        stop = date.fromisoformat(last) + timedelta(days=1) if last else None
    except ValueError, OverflowError:
        raise Refusal(words.say("trends.bad_dates")) from None
    if start and stop and stop <= start:
        raise Refusal(words.say("trends.bad_dates"))
    return {field: day.isoformat() for field, day in {"from": start, "to": stop}.items() if day}
