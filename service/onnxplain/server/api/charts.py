"""Charts of results, of jobs' summaries and of trends."""

from asyncio import to_thread
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, cast

import orjson
from fastapi import APIRouter, Query, Request, Response
from pydantic import Field

from onnxplain.contract import limits
from onnxplain.contract.base import Input
from onnxplain.contract.records import TrendsQuery
from onnxplain.contract.tasks import REPORTS, TASKS
from onnxplain.errors import NotFound, listing
from onnxplain.present.charts import WIDTH, Chart, Report, draw, report_charts, result_charts
from onnxplain.present.charts.trends import trend_charts
from onnxplain.present.language import Language, language
from onnxplain.server.api.parameters import KnownJob, ModelPath
from onnxplain.server.dependencies import CanRead, Serving


class Svg(Response):
    media_type = "image/svg+xml"


class View(Input):
    part: str | None = Field(None, description="Which chart, where there are several. By default the main one.")
    min: float | None = Field(None, description="Fixes the low end of the scale, in the axis' unit.")
    max: float | None = Field(None, description="Fixes the high end.")
    top: int = Field(20, ge=1, le=limits.FEATURES, description="The most features to draw one by one.")
    width: int = Field(WIDTH, ge=320, le=2_000, description="In pixels. Text keeps its size, and wraps.")


class SummaryView(View):
    by: str | None = Field(None, description="As for the summary.")
    label: str | None = Field(None, description="As for the summary.")


class TrendsView(View, TrendsQuery):
    pass


# Generators of clients know no SVG, and read the answer as text once it has this type too.
_XML = "text/xml"
_ALSO_XML: dict[int | str, dict[str, Any]] = {
    200: {
        "description": f"SVG, typed {_XML} if only that is accepted",
        "content": {_XML: {"schema": {"type": "string"}}},
    }
}
router = APIRouter(tags=["Charts"], default_response_class=Svg, responses=_ALSO_XML)


@router.get("/v1/explanations/{id}/chart.svg")
async def chart_explanation(
    service: Serving, principal: CanRead, request: Request, id: str, view: Annotated[View, Query()]
) -> Svg:
    """Draw a result or a retained report, in its own language. A decision has `attribution` and `counterfactual`."""
    fields = orjson.loads(await service.results.get(principal, id))
    task = fields["provenance"]["task"]
    words = language(fields["provenance"]["request"]["locale"])
    if task in REPORTS:
        report = REPORTS[task].result.model_validate(fields)
        return await to_thread(_draw, partial(report_charts, report), words, view, request)
    result = TASKS[task].result.model_validate(fields)
    model = await service.models.info(result.provenance.model_id)
    return await to_thread(_draw, partial(result_charts, result, model.spec), words, view, request)


@router.get("/v1/jobs/{job_id}/chart.svg")
async def chart_summary(
    service: Serving, principal: CanRead, request: Request, job: KnownJob, view: Annotated[SummaryView, Query()]
) -> Svg:
    """Draw a job's summary slice by slice, or an audit's `deletion` or `insertion` curves."""
    report = cast(Report, await service.jobs.report(principal, job.id, view.by or None, view.label or None))
    return await to_thread(_draw, partial(report_charts, report), language(job.request["locale"]), view, request)


@router.get("/v1/models/{model}/trends/chart.svg")
async def chart_trends(
    service: Serving, principal: CanRead, request: Request, model: ModelPath, view: Annotated[TrendsView, Query()]
) -> Svg:
    """Draw trends. The parts are `outcomes`, `reasons`, `count` and `mean_output`."""
    trends = await service.records.trends(principal, model, view)
    return await to_thread(_draw, partial(trend_charts, trends, view.every), language(view.locale), view, request)


def _draw(charts_of: Callable[[Language, int], dict[str, Chart]], words: Language, view: View, request: Request) -> Svg:
    charts = charts_of(words, view.top)
    part = view.part or next(iter(charts), "")
    if part not in charts:
        there = f"Set `part` to one of {listing(charts)}." if charts else "Nothing has been measured to draw."
        raise NotFound(f"There is no such chart. {there}", code="chart_not_found")
    policy = {"Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'"}
    return Svg(
        draw(charts[part], words, view.width, view.min, view.max),
        headers=policy,
        media_type=_XML if request.headers.get("accept") == _XML else None,
    )
