"""Drift: how a file's inputs, outputs, outcomes and reasons differ from a reference's."""

from typing import ClassVar, Literal

from pydantic import Field

from onnxplain.contract.base import Output, Text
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
from onnxplain.errors import Fault

_WORDS = {
    "contributions": {
        "en": "Shift in mean output, by feature",
        "es": "Cambio del resultado medio, por variable",
        "zh": "平均输出的变化，按特征分解",
    },
    "psi": {"en": "Population stability index", "es": "Índice de estabilidad poblacional", "zh": "群体稳定性指数"},
    "limit": {"en": "Limit by chance", "es": "Límite por azar", "zh": "随机波动上限"},
    "missing": {"en": "Missing values", "es": "Valores ausentes", "zh": "缺失值"},
    "outcomes": {"en": "Outcomes", "es": "Decisiones", "zh": "决策结果"},
    "reasons": {"en": "Reasons", "es": "Motivos", "zh": "原因"},
    "before": {"en": "Reference (%)", "es": "Referencia (%)", "zh": "参照（%）"},
    "now": {"en": "Current (%)", "es": "Actual (%)", "zh": "当前（%）"},
    "change": {"en": "Change (percentage points)", "es": "Cambio (puntos porcentuales)", "zh": "变化（百分点）"},
    "slices": {
        "en": "Shift in mean output, by slice",
        "es": "Cambio del resultado medio, por segmento",
        "zh": "各分组平均输出的变化",
    },
    "shift": {"en": "Shift ({unit})", "es": "Cambio ({unit})", "zh": "变化（{unit}）"},
    "alerts": {"en": "Alerts", "es": "Alertas", "zh": "警报"},
    "caveat": {
        "en": "These figures compare two sets of rows as the model reads them. They do not say how well it performs, "
        "or why the rows differ. Intervals are 95%, and take the rows as random samples.",
        "es": "Estas cifras comparan dos conjuntos de filas tal como los lee el modelo. No indican su rendimiento ni "
        "por qué difieren las filas. Los intervalos son del 95 % y tratan las filas como muestras aleatorias.",
        "zh": "这些数字比较模型所读取的两组数据，不说明模型表现如何，也不说明数据为何不同。"
        "区间为 95% 区间，并将各行视为随机样本。",
    },
}


class DriftOptions(PopulationOptions):
    task = "drift"
    takes_reference = True
    title: ClassVar[Text] = {"en": "Drift", "es": "Deriva", "zh": "漂移"}
    about: ClassVar[Text] = {
        "en": "How these records differ from the background or an earlier file, and which features moved the output.",
        "es": "En qué difieren estos registros de los de referencia, y qué variables movieron el resultado.",
        "zh": "这些记录与背景数据或较早的文件有何不同，以及哪些特征带动了输出的变化。",
    }


class Bin(Output):
    kind: Literal["band", "category", "unseen", "special", "missing"]
    name: str | None = Field(description="A category, a special value, or a band's number from the lowest, 1.")
    share: tuple[float, float] = Field(description="The reference's, and then the current rows'.")


class Stability(Output):
    psi: float = Field(description="The population stability index.")
    psi_limit: float = Field(description="Its 99% point with no drift.")
    drifted: bool = Field(description="`psi` is above both `psi_limit` and 0.1.")
    missing_share: tuple[float, float] = Field(description="The reference's, and then the current rows'.")
    bins: list[Bin] = Field(description="Empty in a slice.")


class OutputDrift(Stability):
    mean: tuple[float, float] = Field(description="The reference's, and then the current rows'.")


class FeatureDrift(Stability, Contribution):
    pass


class ShareChange(Output):
    """Each pair has the reference's figure, and then the current rows'. One that cannot be known is null."""

    label: str
    count: tuple[int | None, int | None]
    share: tuple[float | None, float | None]
    change: float | None
    interval: Interval = Field(description="95%, for `change`.")


class ReasonShareChange(ShareChange):
    """Its shares are of the declined and referred rows."""

    code: str


class DriftFigures(Output):
    rows: int
    reference_rows: int
    shift: float = Field(description="The current rows' mean output less the reference's.")
    shift_interval: Interval
    completeness_residual: float | None = Field(description="The contributions' sum less `shift`.")
    output: OutputDrift
    features: list[FeatureDrift] = Field(description="Those that drifted first, and then by size of contribution.")
    outcomes: dict[str, ShareChange] | None
    reasons: list[ReasonShareChange] | None = Field(description="The largest change first.")
    alerts: list[Alert]


class DriftSlice(DriftFigures):
    name: str
    against: Literal["slice", "all"] = Field(description="The same slice of the reference, or all of it.")


class DriftReport(PopulationReport, DriftFigures):
    task: Literal["drift"] = "drift"
    reference: Literal["background", "file"]
    reference_failed: int = Field(description="As `failed`, for the reference.")
    reference_errors: list[Fault] = Field(description="As `errors`, for a reference file.")
    by: str | None = None
    slices: list[DriftSlice] = []
    warnings: list[Notice] = []
    provenance: Provenance

    def tables(self) -> list[ResultTable]:
        return with_rows(
            [
                self._slice_table(),
                contribution_table("contributions", _WORDS["contributions"], self.unit, self.features),
                self._psi_table(),
                self._missing_table(),
                _share_table("outcomes", list((self.outcomes or {}).values())),
                _share_table("reasons", list(self.reasons or [])),
            ]
        )

    def notes(self) -> list[Text]:
        in_slices = [f"{part.name}: {alert.message}" for part in self.slices for alert in part.alerts]
        return [self.alt_text, *(alert.message for alert in self.alerts), *in_slices, _WORDS["caveat"]]

    def _slice_table(self) -> ResultTable:
        rows = [
            TableRow(part.name, [part.shift, part.shift_interval, part.rows, part.output.psi, len(part.alerts)])
            for part in self.slices
        ]
        return ResultTable(
            name="slices",
            title=_WORDS["slices"],
            columns=[SLICE, filled(_WORDS["shift"], unit=self.unit), INTERVAL, ROWS, "PSI", _WORDS["alerts"]],
            sections=[rows],
            bars=Bars(value=0, interval=1),
        )

    def _psi_table(self) -> ResultTable:
        features = sorted(self.features, key=lambda each: -each.psi)
        return ResultTable(
            name="psi",
            title=_WORDS["psi"],
            columns=[FEATURE, "PSI", _WORDS["limit"]],
            sections=[
                [TableRow(self.unit, [self.output.psi, self.output.psi_limit])],
                [TableRow(each.label, [each.psi, each.psi_limit]) for each in features],
            ],
            bars=Bars(value=0),
        )

    def _missing_table(self) -> ResultTable:
        shares = [(each.label, *each.missing_share) for each in self.features if any(each.missing_share)]
        shares.sort(key=lambda each: -abs(each[2] - each[1]))
        rows = [TableRow(label, [100 * (now - before), 100 * before, 100 * now]) for label, before, now in shares]
        return ResultTable(
            name="missing",
            title=_WORDS["missing"],
            columns=[FEATURE, _WORDS["change"], _WORDS["before"], _WORDS["now"]],
            sections=[rows],
            bars=Bars(value=0),
        )


def _share_table(name: str, changes: list[ShareChange]) -> ResultTable:
    rows = []
    for each in changes:
        change, before, now = (None if share is None else 100 * share for share in (each.change, *each.share))
        interval = each.interval and (100 * each.interval[0], 100 * each.interval[1])
        rows.append(TableRow(each.label, [change, interval, before, now]))
    return ResultTable(
        name=name,
        title=_WORDS[name],
        columns=[_WORDS[name], _WORDS["change"], INTERVAL, _WORDS["before"], _WORDS["now"]],
        sections=[rows],
        bars=Bars(value=0, interval=1) if any(each.change is not None for each in changes) else None,
    )
