"""Summaries: what a job's results say about its rows as a whole, and slice by slice."""

from pydantic import Field

from onnxplain.contract.base import Output, Scale
from onnxplain.contract.displayed import Displayed

# Slices that come from the model's predictions. Any column of the file gives slices too.
MODEL_SLICES = ("predicted_class", "confidence", "error_type")

# A 95% interval for the population that the rows were drawn from. None where there are too few rows for one.
Interval = tuple[float, float] | None


class Quantiles(Output):
    p5: float
    p25: float
    p50: float
    p75: float
    p95: float


class Distribution(Output):
    mean: float
    interval: Interval = Field(description="95%, for the mean.")
    quantiles: Quantiles


class FeatureSummary(Distribution):
    """One player's signed attributions, and the mean of their magnitudes."""

    feature: str
    label: str
    unit: str
    mean_absolute: float
    absolute_interval: Interval


class Share(Output):
    count: int
    share: float
    interval: Interval


class ReasonCount(Share):
    """How many of the declined or referred rows were given this reason."""

    code: str | None
    text: str
    first: int = Field(description="How many had it as their first reason.")


class Recourse(Output):
    needed: int = Field(description="Rows that do not meet the target as they stand.")
    way_forward: Share = Field(description="Those of them that have at least one option.")
    statuses: dict[str, int]
    cost: Distribution | None = Field(description="Of the cheapest option, among the rows that have one.")


class OfferFigures(Output):
    """One combination of `over`."""

    with_: str | None = Field(alias="with", description="As in the flat table. Null without `over`.")
    offered: Share = Field(description="The rows that have an offer.")
    holds_below: Share = Field(description="Those of them for which every smaller value is approved too.")
    value: Distribution | None = Field(description="Among the rows that have an offer.")


class Figures(Output):
    """A part is null where the task does not give it."""

    rows: int = Field(description="Finished rows, without the failed ones.")
    output: Distribution | None = None
    features: list[FeatureSummary] | None = Field(None, description="The largest mean magnitude first.")
    outcomes: dict[str, Share] | None = None
    tiers: dict[str, Share] | None = Field(None, description="The approvals in each, as a share of `rows`.")
    reasons: list[ReasonCount] | None = Field(None, description="The commonest first.")
    recourse: Recourse | None = None
    offers: list[OfferFigures] | None = None


class Slice(Figures):
    name: str


class Summary(Figures, Displayed):
    task: str
    question: str = Field(description="What these figures answer, and what they do not.")
    scale: Scale | None = Field(None, description="The output's scale.")
    unit: str | None = Field(description="The output's unit.")
    complete: bool = Field(description="False while some of the job's rows are not finished.")
    by: str | None = None
    slices: list[Slice] = []
