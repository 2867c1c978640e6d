"""Fairness: how approval rates and outputs differ between groups, and which features carry the difference."""

from typing import ClassVar, Literal, Self

from pydantic import Field, model_validator

from onnxplain.contract.base import Label, Output, Text
from onnxplain.contract.populations import (
    FEATURE,
    INTERVAL,
    ROWS,
    SLICE,
    Alert,
    Contribution,
    PopulationOptions,
    PopulationReport,
    contribution_table,
    filled,
    with_rows,
)
from onnxplain.contract.reports import Bars, ResultTable, TableRow
from onnxplain.contract.results import Notice, Provenance
from onnxplain.contract.summaries import Interval
from onnxplain.errors import listing

MAX_GROUPS = 60

_WORDS = {
    "group": {"en": "Group", "es": "Grupo", "zh": "群体"},
    "air": {
        "en": "Approval rate over that of {reference}",
        "es": "Tasa de aprobación dividida por la de {reference}",
        "zh": "批准率与{reference}批准率之比",
    },
    "ratio": {"en": "Ratio", "es": "Cociente", "zh": "比值"},
    "approved": {"en": "Approved (%)", "es": "Aprobadas (%)", "zh": "批准率（%）"},
    "gaps": {
        "en": "Mean output less that of {reference}",
        "es": "Resultado medio menos el de {reference}",
        "zh": "平均输出与{reference}之差",
    },
    "gap": {"en": "Gap ({unit})", "es": "Diferencia ({unit})", "zh": "差距（{unit}）"},
    "smd": {"en": "In standard deviations", "es": "En desviaciones estándar", "zh": "以标准差计"},
    "contributions": {
        "en": "Gap between {group} and {reference}, by feature",
        "es": "Diferencia entre {group} y {reference}, por variable",
        "zh": "{group}与{reference}的差距，按特征分解",
    },
    "proxies": {
        "en": "How well each feature tells {group} from {reference}",
        "es": "Cuánto distingue cada variable entre {group} y {reference}",
        "zh": "各特征区分{group}与{reference}的能力",
    },
    "auc": {"en": "AUC (0.5 is chance)", "es": "AUC (0,5 es el azar)", "zh": "AUC（0.5 为随机水平）"},
    "caveat": {
        "en": "These figures measure differences between groups in these rows. They do not say why the groups differ, "
        "and are no legal finding either way. Intervals are 95%, and take the rows as a random sample.",
        "es": "Estas cifras miden diferencias entre grupos en estas filas. No indican por qué difieren los grupos ni "
        "son una conclusión jurídica en ningún sentido. Los intervalos son del 95 % y tratan las filas como una "
        "muestra aleatoria.",
        "zh": "这些数字衡量这些行中各群体之间的差异，不说明差异的成因，也不构成任何法律结论。"
        "区间为 95% 区间，并将各行视为随机样本。",
    },
    "weights": {
        "en": "Each row counts toward each group by its probability. The true groups' gaps may be larger or smaller, "
        "and the intervals do not cover that error.",
        "es": "Cada fila cuenta en cada grupo según su probabilidad. Las diferencias entre los grupos reales pueden "
        "ser mayores o menores, y los intervalos no cubren ese error.",
        "zh": "每一行按其概率计入各群体。真实群体之间的差距可能更大或更小，区间不包含这一误差。",
    },
}


class FairnessOptions(PopulationOptions):
    task = "fairness"
    title: ClassVar[Text] = {"en": "Fairness", "es": "Equidad", "zh": "公平性"}
    about: ClassVar[Text] = {
        "en": "How approval rates and outputs differ between groups, and which features carry the difference.",
        "es": "Cómo difieren entre grupos las aprobaciones y los resultados, y a través de qué variables.",
        "zh": "各群体的批准率和输出有何差异，以及差异体现在哪些特征上。",
    }

    group: str | None = Field(None, description="The column that names each row's group. The model need not see it.")
    weights: list[str] | None = Field(
        None, min_length=2, max_length=MAX_GROUPS, description="Or a column of membership probabilities for each group."
    )
    reference: Label | float = Field(description="The group to compare with: a value of `group`, or one of `weights`.")
    air_limit: float = Field(0.8, gt=0, le=1, description="An approval ratio under this may raise an alert.")
    proxy_limit: float = Field(0.7, ge=0.5, le=1, description="A `proxy_auc` of this or more may raise an alert.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.group is None) == (self.weights is None):
            raise ValueError("Give either `group`, a column, or `weights`, columns of membership probabilities.")
        if self.weights and len(set(self.weights)) < len(self.weights):
            raise ValueError("`weights` names a column twice.")
        if self.weights and self.reference not in self.weights:
            raise ValueError(f"`reference` must be one of `weights`: {listing(self.weights)}.")
        return self

    @property
    def numeric_columns(self) -> list[str]:
        return [*super().numeric_columns, *(self.weights or [])]


class FeatureGap(Contribution):
    proxy_auc: float = Field(description="How well it alone tells the group from the reference group: 0.5 to 1.")


class GroupFigures(Output):
    """A figure that cannot be given is null, and `note` says why."""

    name: str
    rows: int | float = Field(description="With `weights`, the sum of its probabilities.")
    approval_rate: float | None = None
    approval_interval: Interval = None
    air: float | None = Field(None, description="The adverse impact ratio: `approval_rate` over the reference group's.")
    air_interval: Interval = None
    mean_output: float | None = None
    gap: float | None = Field(None, description="`mean_output` less the reference group's.")
    gap_interval: Interval = None
    smd: float | None = Field(None, description="`gap` over the standard deviation of all rows' outputs.")
    completeness_residual: float | None = Field(None, description="The contributions' sum less `gap`.")
    features: list[FeatureGap] = Field([], description="The largest contribution first. Empty for the reference.")
    note: Notice | None = None


class GroupAlert(Alert):
    group: str


class FairnessFigures(Output):
    rows: int
    groups: list[GroupFigures] = Field(description="The reference group first.")
    alerts: list[GroupAlert]


class FairnessSlice(FairnessFigures):
    name: str


class FairnessReport(PopulationReport, FairnessFigures):
    task: Literal["fairness"] = "fairness"
    reference: str
    weighted: bool
    by: str | None = None
    slices: list[FairnessSlice] = []
    warnings: list[Notice] = []
    provenance: Provenance

    def tables(self) -> list[ResultTable]:
        """The charts of the second group in `groups` are `contributions.1` and `proxies.1`, and so on."""
        in_slices = [(f"{part.name}: {group.name}", group) for part in self.slices for group in part.groups[1:]]
        whole = [(group.name, group) for group in self.groups]
        tables = [
            self._air_table("air_by_slice", SLICE, in_slices),
            self._gap_table("gaps_by_slice", SLICE, in_slices),
            self._air_table("air", _WORDS["group"], whole),
            self._gap_table("gaps", _WORDS["group"], whole[1:]),
        ]
        for place, group in enumerate(self.groups):
            title = filled(_WORDS["contributions"], group=group.name, reference=self.reference)
            tables.append(contribution_table(f"contributions.{place}", title, self.unit, group.features))
            tables.append(self._proxy_table(f"proxies.{place}", group))
        return with_rows(tables)

    def notes(self) -> list[Text]:
        in_slices = [f"{part.name}: {alert.message}" for part in self.slices for alert in part.alerts]
        caveats = [_WORDS["caveat"], _WORDS["weights"]] if self.weighted else [_WORDS["caveat"]]
        return [self.alt_text, *(alert.message for alert in self.alerts), *in_slices, *caveats]

    def _air_table(self, name: str, heading: Text, groups: list[tuple[str, GroupFigures]]) -> ResultTable:
        rows = [
            TableRow(label, [group.air, group.air_interval, 100 * group.approval_rate, group.rows])
            for label, group in groups
            if group.approval_rate is not None
        ]
        return ResultTable(
            name=name,
            title=filled(_WORDS["air"], reference=self.reference),
            columns=[heading, _WORDS["ratio"], INTERVAL, _WORDS["approved"], ROWS],
            sections=[rows],
            bars=Bars(value=0, interval=1) if any(group.air is not None for _, group in groups) else None,
        )

    def _gap_table(self, name: str, heading: Text, groups: list[tuple[str, GroupFigures]]) -> ResultTable:
        rows = [
            TableRow(label, [group.gap, group.gap_interval, group.smd, group.rows])
            for label, group in groups
            if group.gap is not None
        ]
        return ResultTable(
            name=name,
            title=filled(_WORDS["gaps"], reference=self.reference),
            columns=[heading, filled(_WORDS["gap"], unit=self.unit), INTERVAL, _WORDS["smd"], ROWS],
            sections=[rows],
            bars=Bars(value=0, interval=1),
        )

    def _proxy_table(self, name: str, group: GroupFigures) -> ResultTable:
        features = sorted(group.features, key=lambda each: -each.proxy_auc)
        return ResultTable(
            name=name,
            title=filled(_WORDS["proxies"], group=group.name, reference=self.reference),
            columns=[FEATURE, _WORDS["auc"]],
            sections=[[TableRow(each.label, [each.proxy_auc]) for each in features]],
            bars=Bars(value=0),
        )
