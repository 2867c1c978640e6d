"""Permutation importance: how much worse the model performs when a column is shuffled."""

from typing import ClassVar, Literal, Self

from pydantic import Field

from onnxplain.contract.base import Output, Text
from onnxplain.contract.models import ModelInfo
from onnxplain.contract.reports import Bars, ReportOptions, ReportResult, ResultTable, TableRow
from onnxplain.contract.results import Notice, Provenance
from onnxplain.contract.summaries import Interval
from onnxplain.errors import NotApplicable, listing

Metric = Literal["log_loss", "brier", "auc", "error_rate", "mse", "mae"]


class ImportanceOptions(ReportOptions):
    task = "importance"
    title: ClassVar[Text] = {"en": "Permutation importance", "zh": "置换重要性"}
    about: ClassVar[Text] = {
        "en": "How much worse the model performs when a feature is shuffled.",
        "zh": "打乱某个特征后，模型的表现变差多少。",
    }

    label: str = Field(description="The column that holds each row's true class or value.")
    metric: Metric | None = Field(None, description="By default `log_loss`, or `mse` for a model of one score.")
    repeats: int = Field(5, ge=1, le=100, description="Shuffles of each column.")
    replacement: Literal["marginal", "conditional"] = "marginal"
    correlation: float = Field(0.7, gt=0, le=1, description="Features this correlated are also shuffled as a group.")

    def resolve(self, model: ModelInfo) -> Self:
        metrics: tuple[Metric, ...] = ("mse", "mae")
        if "probability" in model.scales:
            metrics = ("log_loss",) if len(model.classes or ()) > 2 else ("log_loss", "brier", "auc", "error_rate")
        if self.metric not in (None, *metrics):
            raise NotApplicable(f"The metric {self.metric!r} does not apply to this model. Use {listing(metrics)}.")
        return self.replace(metric=self.metric or metrics[0])


class PlayerImportance(Output):
    feature: str = Field(description="The name of the feature or group.")
    label: str
    features: list[str] | None = Field(None, description="A group's members.")
    importance: float = Field(description="How much worse the metric is after shuffling: a fall, for `auc`.")
    interval: Interval = Field(description="95%, over both the rows and the shuffles.")


class Importances(Output):
    """Each list has the most important first. Where the metric has no value, as for one class's AUC, all are empty."""

    rows: int
    performance: float | None = Field(description="The metric with nothing shuffled.")
    features: list[PlayerImportance]
    groups: list[PlayerImportance] = Field(description="The spec's groups.")
    correlated_groups: list[PlayerImportance] = Field(description="Groups found in the data, by rank correlation.")


class ImportanceSlice(Importances):
    name: str


class ImportanceReport(ReportResult, Importances):
    task: Literal["importance"] = "importance"
    question: str = Field(description="What these figures answer, and how that differs from mean attribution.")
    metric: Metric
    replacement: str
    conditional_model: str | None = Field(None, description="What `conditional` drew from, fitted to the sample.")
    by: str | None = None
    slices: list[ImportanceSlice] = []
    warnings: list[Notice] = []
    provenance: Provenance

    def tables(self) -> list[ResultTable]:
        sections = [
            [TableRow(player.label, [player.importance, player.interval]) for player in players]
            for players in (self.features, self.groups, self.correlated_groups)
        ]
        table = ResultTable(
            name="importance",
            title=ImportanceOptions.title,
            columns=["Shuffled", f"Worsens {self.metric} by", "95% interval"],
            sections=sections,
            bars=Bars(value=0, interval=1),
        )
        return [table]

    def notes(self) -> list[Text]:
        return [self.question]
