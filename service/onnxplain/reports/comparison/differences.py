"""The difference between two models' outputs, split among their features.

Each model's output is its baseline plus its Shapley values, so the differences of those add up to that of the outputs.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from onnxplain.contract.attributions import AttributionOptions
from onnxplain.contract.base import Label, Scale
from onnxplain.contract.comparison import SWAP_SETS, FeatureDifference
from onnxplain.engine.arrays import Ints
from onnxplain.engine.attribution.from_baseline import FromBaseline, attribute_from_baseline
from onnxplain.engine.model.function import Function
from onnxplain.engine.model.model import Model
from onnxplain.errors import NotApplicable
from onnxplain.present.language import Language
from onnxplain.present.values import label_of
from onnxplain.reports.comparison.scoring import Scored
from onnxplain.reports.every_row import Sums
from onnxplain.reports.moments import Means, moments_by_slice

_DISPUTED = ("only_this_approves", "only_other_approves")


class _Column(NamedTuple):
    """One feature of either model, with its place in each."""

    name: str
    this: int | None
    other: int | None

    @property
    def used_by(self) -> Literal["both", "this", "other"]:
        if self.this is None:
            return "other"
        return "this" if self.other is None else "both"


def other_class(this: Model, other: Model) -> Label | None:
    """Return the other model's class: the one that it decides on or, if it has no threshold, the same as this one's."""
    own = this.spec.output.class_
    return own if other.spec.decision is None and own in (other.info.classes or []) else other.spec.output.class_


def is_reversed(this: Model, other: Model) -> bool:
    """Does one model approve high outputs, and the other low ones?"""
    return bool(this.spec.decision and other.spec.decision and this.spec.decision.sign != other.spec.decision.sign)


def shared_scale(this: Model, other: Model, asked: Scale | None) -> Scale | None:
    """Return a scale on which both outputs mean the same. Scores do only if they have one unit and one direction."""
    scales: list[Scale] = ["logit", "probability"]
    units = {model.spec.output.unit and str(model.spec.output.unit) for model in (this, other)} - {None}
    if this.decision_scale == other.decision_scale == "score":
        scales = ["score"] if len(units) < 2 and not is_reversed(this, other) else []
    shared = [scale for scale in this.info.scales if scale in scales and scale in other.info.scales]
    if asked is not None and asked not in shared:
        raise NotApplicable(f"The two models' outputs cannot be compared on the scale {asked!r}. Leave `scale` out.")
    return asked or next(iter(shared), None)


@dataclass(frozen=True, eq=False)
class Differences:
    """Where the models approve opposite ways, the other's output is taken for the opposite event."""

    this: Model
    other: Model
    scale: Scale
    seed: int

    def function(self, model: Model) -> Function:
        return model.function(self.scale, self._class_of(model))

    def tally(self, this: Scored, other: Scored, swap_sets: Ints | None, slices: Ints, count: int) -> Sums:
        ours = self._attribute(this)
        theirs = self._attribute(other)
        sign = -1 if is_reversed(self.this, self.other) else 1
        offset = float(sign < 0 and self.scale == "probability")
        by_feature = np.zeros((len(slices), len(self._columns)))
        for place, column in enumerate(self._columns):
            if column.other is not None:
                by_feature[:, place] += sign * theirs.estimate.values[:, column.other]
            if column.this is not None:
                by_feature[:, place] -= ours.estimate.values[:, column.this]
        outputs = offset + sign * theirs.outputs - ours.outputs
        baselines = offset + sign * theirs.baseline_values - ours.baseline_values
        sums: Sums = {
            "difference": moments_by_slice(np.column_stack([outputs, baselines]), slices, count),
            "by feature": moments_by_slice(by_feature, slices, count),
            "absolute": moments_by_slice(np.abs(by_feature), slices, count),
            "estimated": np.array((~ours.estimate.exact | ~theirs.estimate.exact).sum()),
            "model_rows": np.array(np.sum(ours.estimate.model_rows) + np.sum(theirs.estimate.model_rows)),
        }
        for name in _DISPUTED:
            is_in = np.zeros(len(slices), bool) if swap_sets is None else swap_sets == SWAP_SETS.index(name)
            sums[name] = moments_by_slice(by_feature[is_in], slices[is_in], count)
        return sums

    def features(self, sums: Sums, part: int, words: Language) -> list[FeatureDifference]:
        signed = Means(sums["by feature"][:, part])
        absolute = Means(sums["absolute"][:, part])
        figures: dict[str, list[Any]] = {
            "contribution": signed.means,
            "interval": signed.intervals,
            "mean_absolute": absolute.means,
            "absolute_interval": absolute.intervals,
            **{name: Means(sums[name][:, part]).means for name in _DISPUTED},
        }
        found = []
        for place, column in enumerate(self._columns):
            spec = (self.other if column.this is None else self.this).spec.features[column.name]
            about = {
                "feature": column.name,
                "label": label_of(column.name, spec.label, words),
                "used_by": column.used_by,
            }
            found.append(FeatureDifference.model_validate(about | {name: own[place] for name, own in figures.items()}))
        return sorted(found, key=lambda feature: -feature.mean_absolute)

    def _class_of(self, model: Model) -> Label | None:
        return model.spec.output.class_ if model is self.this else other_class(self.this, model)

    def _attribute(self, scored: Scored) -> FromBaseline:
        options = AttributionOptions(scale=self.scale, class_=self._class_of(scored.model), seed=self.seed)
        return attribute_from_baseline(scored.model, options, scored.rows, "background")

    @cached_property
    def _columns(self) -> list[_Column]:
        """Names match exactly or, failing that, in any letter case, as a file's columns do."""
        unmatched = dict(self.other.features.position)
        exact = {name: unmatched.pop(name) for name in self.this.features.names if name in unmatched}
        columns = []
        for index, name in enumerate(self.this.features.names):
            alike = None if name in exact else next((each for each in unmatched if each.lower() == name.lower()), None)
            columns.append(_Column(name, index, unmatched.pop(alike) if alike else exact.get(name)))
        return columns + [_Column(name, None, index) for name, index in unmatched.items()]
