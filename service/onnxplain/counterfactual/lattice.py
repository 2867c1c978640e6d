"""The values that each feature of one record may take, and what each costs.

A feature that may change is a lever. A point holds, for each lever, how many of its values away from the record's own
it lies: 0 is no change, and the sign is the direction.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np

from onnxplain.arrays import Floats, Ints
from onnxplain.contract.spec import Action, FeatureSpec
from onnxplain.model.features import Feature
from onnxplain.model.model import Model

Points = Ints  # (points, levers)

# Every step is listed this far each way. Beyond, only a sample is, so no proof reaches there.
_LISTED_STEPS = 100_000
_SAMPLED_STEPS = 2_000
_LARGEST_DIGITS = 10**15


@dataclass(frozen=True, eq=False)
class Lever:
    feature: int
    values: Floats  # a number's ascend; a category's start with the record's own
    costs: Floats
    own: int  # where the record's value is
    is_category: bool = False
    horizon: float = np.inf  # an allowed value that is not listed costs at least this

    @cached_property
    def by_cost(self) -> tuple[Ints, Floats]:
        """Every offset and its cost, cheapest first, and so with no change at the head."""
        offsets = np.argsort(np.abs(np.arange(len(self.values)) - self.own), kind="stable")
        order = offsets[np.argsort(self.costs[offsets], kind="stable")]
        return order - self.own, self.costs[order]


class Lattice:
    def __init__(self, model: Model, record: Floats, frozen: Sequence[str]) -> None:
        values = zip(model.features.names, record.tolist(), strict=True)
        levers = [lever_of(model, index, value) for index, (name, value) in enumerate(values) if name not in frozen]
        self.levers = [lever for lever in levers if lever and len(lever.values) > 1]
        self.features = [lever.feature for lever in self.levers]
        self.horizon = min((lever.horizon for lever in levers if lever), default=np.inf)
        self.least_cost = min([self.horizon, *(np.delete(lever.costs, lever.own).min() for lever in self.levers)])
        sizes = np.array([len(lever.values) for lever in self.levers], int)
        self.lowest = -np.array([lever.own for lever in self.levers], int)
        self.highest = self.lowest + sizes - 1
        self._own = np.cumsum(sizes) - sizes - self.lowest
        self._values = np.concatenate([[], *(lever.values for lever in self.levers)])
        self._costs = np.concatenate([[], *(lever.costs for lever in self.levers)])

    def values(self, points: Points) -> Floats:
        return np.asarray(self._values[points + self._own])

    def costs(self, points: Points) -> Floats:
        return np.asarray(self._costs[points + self._own].sum(axis=-1))

    def cheaper(self, levers: Sequence[int], ceiling: float, changes: int, most: int) -> Points | None:
        """List the offsets of some levers that cost at most `ceiling`, cheapest first; or None if over `most`."""
        offsets, costs = zip(*(self.levers[lever].by_cost for lever in levers), strict=True)
        picks = combine(costs, ceiling, changes, most)
        return None if picks is None else np.column_stack([o[p] for o, p in zip(offsets, picks, strict=True)])


def lever_of(model: Model, index: int, value: float) -> Lever | None:
    """List where a feature may go from a value. A missing value stays missing."""
    feature = model.features[index]
    spec = model.spec.features[feature.name]
    if spec.action is None or math.isnan(value):
        return None
    return (_switch if feature.codes else _move)(index, feature, spec, spec.action, value)


def combine(parts: Sequence[Floats], ceiling: float, changes: int, most: int) -> list[Ints] | None:
    """Take one cost from each ascending part, in every way whose sum is at most `ceiling` and that leaves the first
    of at most `changes` parts. Return each part's picks, cheapest way first; or None if the ways are over `most`.
    """
    sums, changed, steps = np.zeros(1), np.zeros(1, int), []
    for costs in parts:
        counts = costs.searchsorted(ceiling - sums, "right")
        counts = np.where(changed < changes, counts, counts.clip(max=1))
        if counts.sum() > most:
            return None
        parents = np.repeat(np.arange(len(sums)), counts)
        picks = np.arange(len(parents)) - (np.cumsum(counts) - counts)[parents]
        sums, changed = sums[parents] + costs[picks], changed[parents] + (picks > 0)
        steps.append((parents, picks))
    ways, chosen = np.argsort(sums, kind="stable"), []
    for parents, picks in reversed(steps):
        chosen.append(picks[ways])
        ways = parents[ways]
    return chosen[::-1]


def ladder(top: int, rungs: int) -> Ints:
    """Return whole numbers from 1 to `top`: all of them, or `rungs` that grow by a constant factor."""
    if top <= rungs:
        return np.arange(1, top + 1)
    growing: Ints = np.rint(float(top) ** (np.arange(rungs) / (rungs - 1))).astype(int)
    return np.maximum(growing, np.arange(1, rungs + 1))


def as_written(number: float) -> Fraction:
    """Return a number as its author meant it: 0.1 is a tenth."""
    return Fraction(repr(number))


def _switch(index: int, feature: Feature, spec: FeatureSpec, action: Action, value: float) -> Lever:
    others = [code for name in action.to or [] if (code := feature.codes[str(name)]) != value]
    costs = [0.0] + [(action.cost or 0) + action.fixed_cost] * len(others)
    return Lever(index, np.array([value, *others]), np.array(costs), 0, is_category=True)


def _move(index: int, feature: Feature, spec: FeatureSpec, action: Action, value: float) -> Lever:
    """Work in whole steps and exact fractions, so that each value is the float nearest to its decimal."""
    step, own = as_written(action.step or 1), as_written(value)
    reach = None if action.max_change is None else as_written(action.max_change)
    largest = _LARGEST_DIGITS // step.numerator
    sides, unlisted = [], []
    # Going down is going up with every sign turned.
    for sign, barred, near, far, held in (
        (-1, "increase", spec.max, spec.min, feature.range[0]),
        (1, "decrease", spec.min, spec.max, feature.range[1]),
    ):
        ends = [sign * as_written(end) for end in (far, held) if end is not None]
        last = math.floor(min(ends if reach is None else [*ends, sign * own + reach]) / step)
        first = math.floor(sign * own / step) + 1
        first = first if near is None else max(first, math.ceil(sign * as_written(near) / step))
        allowed = 0 if action.direction == barred else max(0, last - first + 1)
        # Steps too many digits from zero cannot be told apart in a float.
        count = min(allowed, largest - first + 1) if abs(first) <= largest else 0
        steps = np.arange(listed := min(count, _LISTED_STEPS))
        if count > listed:
            steps = np.concatenate([steps, listed - 1 + ladder(count - listed, _SAMPLED_STEPS)])
        if allowed > listed:
            unlisted.append(float((first + listed) * step - sign * own))
        sides.append(sign * (steps + float(first)) * float(step.numerator) / float(step.denominator) + 0.0)
    values = np.concatenate([sides[0][::-1], [value], sides[1]])
    rate = action.cost or 0
    costs = np.where(values == value, 0, rate * np.abs(values - value) + action.fixed_cost)
    horizon = rate * min(unlisted) + action.fixed_cost if unlisted else np.inf
    return Lever(index, values, costs, len(sides[0]), horizon=horizon)
