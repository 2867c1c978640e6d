"""What drift and fairness share: each compares two populations, and splits the gap in mean output by feature."""

from collections.abc import Mapping, Sequence
from typing import Self

from pydantic import Field

from onnxplain.contract import limits
from onnxplain.contract.base import Label, Output, Scale, Text
from onnxplain.contract.models import ModelInfo
from onnxplain.contract.reports import Bars, ReportOptions, ReportResult, ResultTable, TableRow
from onnxplain.contract.results import Notice
from onnxplain.contract.summaries import Interval
from onnxplain.errors import NotApplicable

type Wordings = Mapping[str, str]  # by language; the Spanish and the Chinese are model-written

FEATURE = {"en": "Feature", "es": "Variable", "zh": "特征"}
INTERVAL = {"en": "95% interval", "es": "Intervalo del 95 %", "zh": "95% 区间"}
ROWS = {"en": "Rows", "es": "Filas", "zh": "行数"}
SLICE = {"en": "Slice", "es": "Segmento", "zh": "分组"}
_CONTRIBUTION = {"en": "Contribution ({unit})", "es": "Contribución ({unit})", "zh": "贡献（{unit}）"}


class PopulationOptions(ReportOptions):
    label: str | None = Field(None, description="The column of true classes or values, to slice by `error_type`.")
    rows: int = Field(10_000, ge=2, le=limits.BACKGROUND_ROWS, description="Bands are chosen on a sample this large.")
    scale: Scale | None = Field(None, description="By default the first of the model's `exact_scales`, or `scales`.")
    class_: Label | None = Field(None, alias="class")
    min_rows: int = Field(2, ge=2, description="A group or slice with fewer rows is given no figures.")

    def resolve(self, model: ModelInfo) -> Self:
        if self.scale == "loss":
            raise NotApplicable("This report compares outputs, so it does not take the scale 'loss'.")
        scale = model.scale_for(self.scale or next(iter(model.exact_scales), None))
        return self.replace(scale=scale, class_=model.class_for(self.class_))


class Contribution(Output):
    feature: str
    label: str
    contribution: float | None = Field(
        description="Its part of the gap: a difference of mean Shapley values. Null if the model has no background."
    )
    contribution_interval: Interval


class Alert(Notice):
    """A difference that is both large, and unlikely to be chance given all that the report tests."""


class PopulationReport(ReportResult):
    scale: Scale = Field(description="Of the outputs and the contributions.")
    unit: str
    exact: bool = Field(description="False if some Shapley values are estimates, or there are none.")
    alt_text: str


def filled(wordings: Wordings, **fields: str) -> dict[str, str]:
    return {tag: text.format(**fields) for tag, text in wordings.items()}


def contribution_table(name: str, title: Text, unit: str, features: Sequence[Contribution]) -> ResultTable:
    known = [each for each in features if each.contribution is not None]
    known.sort(key=lambda each: -abs(each.contribution or 0))
    return ResultTable(
        name=name,
        title=title,
        columns=[FEATURE, filled(_CONTRIBUTION, unit=unit), INTERVAL],
        sections=[[TableRow(each.label, [each.contribution, each.contribution_interval]) for each in known]],
        bars=Bars(value=0, interval=1),
    )


def with_rows(tables: Sequence[ResultTable]) -> list[ResultTable]:
    return [table for table in tables if any(table.sections)]
