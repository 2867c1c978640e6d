"""The values that each feature of one record may take, and what each costs.

A feature that may change is a lever. A point holds, for each lever, how many of its values away from the record's own
it lies: 0 is no change, and the sign is the direction.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

import numpy as np

from onnxplain.contract.spec import Action, FeatureSpec
from onnxplain.engine.arrays import Floats, Ints
from onnxplain.engine.model.features.features import Feature
from onnxplain.engine.model.model import Model

Points = Ints  # (points, levers)

# Every step is listed this far each way. Beyond, only a sample is, until a proof needs more (see gaps.py).
_LISTED_STEPS = 100_000
_SAMPLED_STEPS = 2_000
_LARGEST_DIGITS = 10**15


@dataclass(frozen=True)
class Listing:
    """What to list beyond the usual."""

    steps: Mapping[int, Ints] = field(default_factory=dict)  # by feature
    bridged: frozenset[int] = frozenset()  # the features whose gaps the solvers can see across

    def adding(self, steps: Mapping[int, Ints], bridged: frozenset[int] = frozenset()) -> "Listing":
        merged = {feature: np.concatenate([self.of(feature), more]) for feature, more in steps.items()}
        return Listing({**self.steps, **merged}, self.bridged | bridged)

    def of(self, feature: int) -> Ints:
        return self.steps.get(feature, np.zeros(0, int))


_USUAL = Listing()


@dataclass(frozen=True, eq=False)
class Lever:
    feature: int
    steps: Ints  # ascending: how many allowed values from the record's own each listed one lies, and which way
    value_at: Callable[[Ints], Floats]  # from steps. A number's values ascend; a category's start with the record's own
    values: Floats
    costs: Floats
    own: int  # where the record's value is
    is_category: bool = False
    horizon: float = np.inf  # an allowed value that is not listed costs at least this
    end: float = np.inf  # and one that lies past all the listed ones, at least this

    @cached_property
    def by_cost(self) -> tuple[Ints, Floats]:
        """Every offset and its cost, cheapest first, and so with no change at the head."""
        offsets = np.argsort(np.abs(np.arange(len(self.values)) - self.own), kind="stable")
        order = offsets[np.argsort(self.costs[offsets], kind="stable")]
        return order - self.own, self.costs[order]


class Lattice:
    def __init__(self, model: Model, record: Floats, frozen: Sequence[str], listing: Listing = _USUAL) -> None:
        self.listing = listing
        values = zip(model.features.names, record.tolist(), strict=True)
        levers = [
            lever_of(model, index, value, listing) for index, (name, value) in enumerate(values) if name not in frozen
        ]
        self.levers = [lever for lever in levers if lever and len(lever.values) > 1]
        self.features = [lever.feature for lever in self.levers]
        self.horizon = min((lever.horizon for lever in levers if lever), default=np.inf)
        self.solver_horizon = min(
            (lever.end if lever.feature in listing.bridged else lever.horizon for lever in levers if lever),
            default=np.inf,
        )
        self._end = min((lever.end for lever in levers if lever), default=np.inf)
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

    def horizon_from(self, bound: float) -> float:
        """Return a cost that no unlisted point is under, leaving aside a lone lever's that cost less than `bound`."""
        if len(self.levers) > 1:
            return self.horizon
        (lever,) = self.levers
        gap_ends = np.stack([lever.costs[:-1], lever.costs[1:]])[:, np.diff(lever.steps) > 1]
        open_gaps = gap_ends[:, gap_ends.max(axis=0) > bound]
        return max(self.horizon, min(self._end, open_gaps.min(initial=np.inf)))

    def cheaper(self, levers: Sequence[int], ceiling: float, changes: int, most: int) -> Points | None:
        """List the offsets of some levers that cost at most `ceiling`, cheapest first; or None if over `most`."""
        offsets, costs = zip(*(self.levers[lever].by_cost for lever in levers), strict=True)
        picks = combine(costs, ceiling, changes, most)
        return None if picks is None else np.column_stack([o[p] for o, p in zip(offsets, picks, strict=True)])


def lever_of(model: Model, index: int, value: float, listing: Listing = _USUAL) -> Lever | None:
    """List where a feature may go from a value. A missing value stays missing."""
    feature = model.features[index]
    spec = model.spec.features[feature.name]
    if spec.action is None or math.isnan(value):
        return None
    if feature.codes:
        return _switch(index, feature, spec.action, value)
    return _move(index, feature, spec, spec.action, value, listing.of(index))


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


def _switch(index: int, feature: Feature, action: Action, value: float) -> Lever:
    others = [code for name in action.to or [] if (code := feature.codes[str(name)]) != value]
    values = np.array([value, *others])
    costs = np.array([0.0] + [(action.cost or 0) + action.fixed_cost] * len(others))
    return Lever(index, np.arange(len(values)), values.take, values, costs, 0, is_category=True)


class _Side(NamedTuple):
    """The values that a number may take one way. They are `sign` times the multiples of its step from `first` on."""

    sign: int
    first: int
    allowed: int
    distinct: int  # of those, how many a float can tell apart


def _move(index: int, feature: Feature, spec: FeatureSpec, action: Action, value: float, more: Ints) -> Lever:
    """Work in whole steps and exact fractions, so that each value is the float nearest to its decimal."""
    step, own, rate = as_written(action.step or 1), as_written(value), action.cost or 0
    down, up = (_side(sign, feature, spec, action, own) for sign in (-1, 1))

    def value_at(steps: Ints) -> Floats:
        multiples = np.where(steps < 0, steps + 1 - float(down.first), steps - 1 + float(up.first))
        return np.where(steps == 0, value, multiples * float(step.numerator) / float(step.denominator) + 0.0)

    def cost_after(side: _Side, taken: int) -> float:
        """Return the cost of the next allowed value after so many."""
        distance = (side.first + taken) * step - side.sign * own
        return rate * float(distance) + action.fixed_cost if taken < side.allowed else np.inf

    below, above = _listed(down.distinct, -more), _listed(up.distinct, more)
    steps = np.concatenate([-below[::-1], [0], above])
    values = value_at(steps)
    costs = np.where(values == value, 0, rate * np.abs(values - value) + action.fixed_cost)
    horizon = min(cost_after(down, _unbroken(below)), cost_after(up, _unbroken(above)))
    end = min(cost_after(down, down.distinct), cost_after(up, up.distinct))
    return Lever(index, steps, value_at, values, costs, len(below), horizon=horizon, end=end)


def _side(sign: int, feature: Feature, spec: FeatureSpec, action: Action, own: Fraction) -> _Side:
    """Going down is going up with every sign turned."""
    step = as_written(action.step or 1)
    near, far = (spec.min, spec.max)[::sign]
    ends = [sign * as_written(end) for end in (far, feature.range[sign > 0]) if end is not None]
    if action.max_change is not None:
        ends.append(sign * own + as_written(action.max_change))
    first = math.floor(sign * own / step) + 1
    if near is not None:
        first = max(first, math.ceil(sign * as_written(near) / step))
    is_barred = action.direction == ("decrease" if sign > 0 else "increase")
    allowed = 0 if is_barred else max(0, math.floor(min(ends) / step) - first + 1)
    largest = _LARGEST_DIGITS // step.numerator
    return _Side(sign, first, allowed, min(allowed, largest - first + 1) if abs(first) <= largest else 0)


def _listed(count: int, more: Ints) -> Ints:
    """Choose which of the steps from 1 to `count` to list. The last is always among them."""
    steps = np.arange(1, min(count, _LISTED_STEPS) + 1)
    if count <= _LISTED_STEPS:
        return steps
    sampled = _LISTED_STEPS + ladder(count - _LISTED_STEPS, _SAMPLED_STEPS)
    asked = more[(more > _LISTED_STEPS) & (more <= count)]
    beyond = np.sort(np.concatenate([sampled.clip(max=count), asked, [count]]), kind="stable")
    return np.concatenate([steps, beyond[np.diff(beyond, prepend=0) > 0]])


def _unbroken(steps: Ints) -> int:
    """Count the steps that come before the first gap."""
    return int(np.count_nonzero(steps == np.arange(1, len(steps) + 1)))
