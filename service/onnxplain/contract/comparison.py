"""Comparison: whom another model would decide differently, and what that does to reasons and advice."""

from typing import ClassVar, Literal, Self

from pydantic import Field

from onnxplain.contract.base import Label, Locale, Output, Scale, Text, in_locale
from onnxplain.contract.models import ModelInfo
from onnxplain.contract.reports import Bars, ReportOptions, ReportResult, ResultTable, TableRow
from onnxplain.contract.results import Notice, Provenance
from onnxplain.contract.spec import Cutoff
from onnxplain.contract.summaries import Interval, Share
from onnxplain.errors import InvalidRequest, NotApplicable

SWAP_SETS = ("both_decline", "only_other_approves", "only_this_approves", "both_approve")  # by 2 · this + other

_WORDS: dict[str, Text] = {
    "swaps": {
        "en": "Swap sets at each model's threshold",
        "zh": "各自阈值下的换入换出",
        "es": "Decisiones con el umbral de cada modelo",
    },
    "equal_rate_swaps": {
        "en": "Swap sets at an equal approval rate",
        "zh": "通过率相同时的换入换出",
        "es": "Decisiones con igual tasa de aprobación",
    },
    "both_approve": {"en": "Both approve", "zh": "都通过", "es": "Ambos aprueban"},
    "both_decline": {"en": "Neither approves", "zh": "都不通过", "es": "Ninguno aprueba"},
    "only_this_approves": {"en": "Only this model approves", "zh": "仅本模型通过", "es": "Solo este modelo aprueba"},
    "only_other_approves": {"en": "Only the other approves", "zh": "仅另一模型通过", "es": "Solo el otro aprueba"},
    "applicants": {"en": "Applicants", "zh": "申请人", "es": "Solicitantes"},
    "count": {"en": "Rows", "zh": "行数", "es": "Filas"},
    "share": {"en": "% of rows", "zh": "占行数的百分比", "es": "% de las filas"},
    "bad_rate": {"en": "Bad rate (%)", "zh": "坏账率（%）", "es": "Tasa de impago (%)"},
    "interval": {"en": "95% interval", "zh": "95% 区间", "es": "Intervalo del 95 %"},
    "carry_over": {"en": "Reasons and advice", "zh": "原因与建议", "es": "Motivos y consejos"},
    "same_first_reason": {
        "en": "Same first reason, where neither approves",
        "zh": "都不通过者中，首要原因相同",
        "es": "Mismo primer motivo, si ninguno aprueba",
    },
    "advice_still_valid": {
        "en": "This model's first option passes the other",
        "zh": "本模型的首个方案也能通过另一模型",
        "es": "La primera opción de este modelo supera el otro",
    },
    "reason_changes": {"en": "First reasons that change", "zh": "首要原因的变化", "es": "Primeros motivos que cambian"},
    "from_to": {"en": "This model → the other", "zh": "本模型 → 另一模型", "es": "Este modelo → el otro"},
    "disagreement": {
        "en": "Mean absolute difference of attributions",
        "zh": "归因之差的平均绝对值",
        "es": "Diferencia absoluta media de las atribuciones",
    },
    "features": {
        "en": "The other's mean output less this model's, by feature",
        "zh": "另一模型与本模型的平均输出之差（按特征）",
        "es": "Salida media del otro menos la de este modelo, por variable",
    },
    "feature": {"en": "Feature", "zh": "特征", "es": "Variable"},
    "baseline": {"en": "Baselines", "zh": "基线", "es": "Valores de referencia"},
    "note": {
        "en": "A referral counts as not approved. Bad rates are of the rows that have a label, and those who were once "
        "declined often have none.",
        "zh": "转人工审核计为不通过。坏账率只统计有标签的行，而曾被拒绝的申请人往往没有标签。",
        "es": "Una derivación cuenta como no aprobada. Las tasas de impago son de las filas con etiqueta, y quienes "
        "fueron rechazados no suelen tenerla.",
    },
}


class ComparisonOptions(ReportOptions):
    task = "comparison"
    other_models = ("against",)
    title: ClassVar[Text] = {"en": "Comparison of models", "zh": "模型比较", "es": "Comparación de modelos"}
    about: ClassVar[Text] = {
        "en": "Whom another model would decide differently, and on which features.",
        "zh": "另一个模型会对哪些人作出不同的决定，差异来自哪些特征。",
        "es": "Sobre quién decidiría otro modelo de forma distinta, y por qué variables.",
    }

    against: str = Field(description="The other model's id or name. The file needs the columns of both.")
    bad: Label | None = Field(
        None, description="The label of a bad outcome. By default, what this model's threshold guards against, or 1."
    )
    scale: Scale | None = Field(None, description="Of the difference by feature. By default the first that both have.")
    advice: bool = Field(True, description="Check this model's advice on the other, which takes most of the time.")

    def resolve(self, model: ModelInfo) -> Self:
        if self.bad is not None and self.label is None:
            raise InvalidRequest("`bad` is one of the labels, so set `label` to their column.")
        if self.scale in ("loss", "raw"):
            raise NotApplicable(f"Two models cannot be compared on the scale {self.scale!r}. Leave `scale` out.")
        if self.scale is not None:
            model.scale_for(self.scale)
        return self


class SwapSet(Output):
    count: int
    share: float = Field(description="Of all the rows.")
    interval: Interval
    labelled: int = Field(description="Its rows that have a label.")
    bad_rate: float | None = Field(description="Among those. Null if there are none.")
    bad_rate_interval: Interval = Field(description="Wilson's, 95%.")


class Swaps(Output):
    """Knock-outs apply. A referral counts as a decline."""

    both_approve: SwapSet
    both_decline: SwapSet
    only_this_approves: SwapSet
    only_other_approves: SwapSet


class FirstReason(Output):
    code: str
    text: str | None
    this: Share | None = Field(description="Of the rows that this model does not approve.")
    other: Share | None


class ReasonChange(Share):
    """Of the rows that neither approves: those whose first reason goes from one code to another."""

    this: str | None = Field(description="Null where there is no reason.")
    other: str | None


class FeatureDifference(Output):
    """The other model's Shapley value less this one's, each against its own background. An absent feature's is 0."""

    feature: str
    label: str
    used_by: Literal["both", "this", "other"]
    contribution: float = Field(description="The mean. These and `baseline_difference` add up to `difference`.")
    interval: Interval
    mean_absolute: float = Field(description="How much the models disagree on this feature, row by row.")
    absolute_interval: Interval
    only_this_approves: float | None = Field(description="The mean over that swap set.")
    only_other_approves: float | None


class Compared(Output):
    """What does not apply is null or empty, and the report's warnings say why."""

    rows: int
    swaps: Swaps | None
    equal_rate_swaps: Swaps | None
    same_first_reason: float | None = Field(description="The share of the rows that neither model approves.")
    same_first_reason_interval: Interval
    first_reasons: list[FirstReason]
    reason_changes: list[ReasonChange]
    advised: int | None = Field(description="The rows that this model does not approve, and has an option for.")
    advice_still_valid: float | None = Field(description="The share of those whose first option the other approves.")
    advice_still_valid_interval: Interval
    difference: float | None = Field(description="The other model's mean output less this one's, on `scale`.")
    difference_interval: Interval
    baseline_difference: float | None = Field(description="The same, of their means over their own backgrounds.")
    features: list[FeatureDifference] = Field(description="The greatest `mean_absolute` first.")


class ComparisonSlice(Compared):
    name: str


class ComparisonReport(ReportResult, Compared):
    task: Literal["comparison"] = "comparison"
    against: str = Field(description="The other model's id.")
    cutoff: Cutoff | None
    other_cutoff: Cutoff | None
    equal_rate_cutoff: Cutoff | None = Field(description="The other's, moved to approve as many rows as this model.")
    bad_labels: list[Label] = Field(description="The labels that count as bad.")
    scale: Scale | None
    unit: str | None
    exact_attributions: bool | None = Field(description="False if any row's were estimated. Null if there are none.")
    alt_text: str
    by: str | None = None
    slices: list[ComparisonSlice] = []
    warnings: list[Notice] = []
    provenance: Provenance

    def tables(self) -> list[ResultTable]:
        tables = [
            *self._swap_tables("swaps"),
            *self._swap_tables("equal_rate_swaps"),
            *self._feature_tables(),
            self._carry_over(),
            self._reason_changes(),
        ]
        return [table for table in tables if any(table.sections)]

    def notes(self) -> list[Text]:
        return [self.alt_text, _WORDS["note"]]

    def _say(self, key: str) -> str:
        locale: Locale = self.provenance.request["locale"]
        return in_locale(_WORDS[key], locale)

    def _parts(self) -> list[tuple[str, Compared]]:
        """Return the whole and each slice, with what follows the labels of its rows."""
        return [("", self), *((f" · {part.name}", part) for part in self.slices)]

    def _swap_tables(self, name: str) -> list[ResultTable]:
        sets: list[list[tuple[str, SwapSet]]] = [
            [(self._say(kind) + suffix, getattr(swaps, kind)) for kind in reversed(SWAP_SETS)]
            for suffix, part in self._parts()
            if (swaps := getattr(part, name))
        ]
        sizes = [[_share_row(label, own.share, own.interval, own.count) for label, own in part] for part in sets]
        bad_rates = [
            [_share_row(label, own.bad_rate, own.bad_rate_interval, own.labelled) for label, own in part]
            for part in sets
            if any(own.labelled for _, own in part)
        ]
        return [
            _share_table(name, _WORDS[name], "applicants", "share", sizes),
            _share_table(
                f"{name}.bad_rate", f"{self._say(name)}: {self._say('bad_rate')}", "applicants", "bad_rate", bad_rates
            ),
        ]

    def _feature_tables(self) -> list[ResultTable]:
        sizes = []
        means = []
        for suffix, part in self._parts():
            if part.features:
                sizes.append(
                    [
                        TableRow(each.label + suffix, [each.mean_absolute, each.absolute_interval])
                        for each in part.features
                    ]
                )
                rows = [TableRow(each.label + suffix, [each.contribution, each.interval]) for each in part.features]
                means.append([TableRow(self._say("baseline") + suffix, [part.baseline_difference, None]), *rows])
        columns = [_WORDS["feature"], self.unit or "", _WORDS["interval"]]
        return [
            ResultTable(name=name, title=_WORDS[name], columns=columns, sections=sections, bars=Bars(0, 1))
            for name, sections in {"disagreement": sizes, "features": means}.items()
        ]

    def _carry_over(self) -> ResultTable:
        sections = []
        for suffix, part in self._parts():
            counts = {
                "same_first_reason": part.swaps and part.swaps.both_decline.count,
                "advice_still_valid": part.advised,
            }
            rows = [
                _share_row(self._say(name) + suffix, getattr(part, name), getattr(part, f"{name}_interval"), count or 0)
                for name, count in counts.items()
                if getattr(part, name) is not None
            ]
            sections.append(rows)
        return _share_table("carry_over", _WORDS["carry_over"], "applicants", "share", sections)

    def _reason_changes(self) -> ResultTable:
        sections = [
            [
                _share_row(f"{each.this or '–'} → {each.other or '–'}{suffix}", each.share, each.interval, each.count)
                for each in part.reason_changes
            ]
            for suffix, part in self._parts()
        ]
        return _share_table("reason_changes", _WORDS["reason_changes"], "from_to", "share", sections)


def _share_row(label: str, share: float | None, interval: Interval, count: int) -> TableRow:
    return TableRow(label, [share and 100 * share, interval and (100 * interval[0], 100 * interval[1]), count])


def _share_table(name: str, title: Text, heading: str, axis: str, sections: list[list[TableRow]]) -> ResultTable:
    columns = [_WORDS[key] for key in (heading, axis, "interval", "count")]
    return ResultTable(name=name, title=title, columns=columns, sections=sections, bars=Bars(value=0, interval=1))
