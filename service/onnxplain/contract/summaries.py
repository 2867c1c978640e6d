"""Summaries: what a job's results say about its rows as a whole, and slice by slice."""

from typing import ClassVar

from pydantic import Field

from onnxplain.contract import limits
from onnxplain.contract.base import Output
from onnxplain.contract.options import Options
from onnxplain.errors import Fault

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
    """How many of the declined rows were given this reason."""

    code: str | None
    text: str
    first: int = Field(description="How many had it as their strongest reason.")


class Recourse(Output):
    needed: int = Field(description="Rows that do not meet the target as they stand.")
    way_forward: Share = Field(description="Those of them that have at least one option.")
    statuses: dict[str, int]
    cost: Distribution | None = Field(description="Of the cheapest option, among the rows that have one.")


class Figures(Output):
    """A part is null where the task does not give it."""

    rows: int = Field(description="Finished rows, without the failed ones.")
    output: Distribution | None = None
    features: list[FeatureSummary] | None = Field(None, description="The largest mean magnitude first.")
    outcomes: dict[str, Share] | None = None
    reasons: list[ReasonCount] | None = Field(None, description="The commonest first.")
    recourse: Recourse | None = None


class Slice(Figures):
    name: str


class Summary(Figures):
    task: str
    question: str = Field(description="What these figures answer, and what they do not.")
    unit: str | None = Field(description="The output's unit.")
    complete: bool = Field(description="False while some of the job's rows are not finished.")
    by: str | None = None
    slices: list[Slice] = []


class StudyReport(Output):
    """The base of a report on a whole file."""

    failed: int = Field(0, description="The file's rows that have a fault, and were left out.")
    errors: list[Fault] = Field([], description="Their first 10,000 faults, by row from 0. A job's `results` has all.")


class StudyOptions(Options):
    """The base of the options of a task whose result is one report on the whole file."""

    # Fields that name another uploaded model.
    other_models: ClassVar[tuple[str, ...]] = ()

    label: str | None = Field(None, description="The column that holds each row's true class or value.")
    rows: int = Field(10_000, ge=2, le=limits.BACKGROUND_ROWS, description="A longer file is sampled down to this.")
    by: str | None = Field(None, description="A column, `predicted_class`, `confidence` or `error_type`.")
    seed: int = Field(0, ge=0, lt=2**32)
