"""The values that each feature of one record may take, and what each costs.

A feature that may change is a lever. An action holds an offset for each lever: how many of its listed values away from
the record's own it lies. An offset of 0 is no change, and the sign is the direction.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

import numpy as np

from onnxplain.contract.spec import Action, FeatureSpec, as_written
from onnxplain.engine.arrays import Bools, Floats, Ints
from onnxplain.engine.counterfactual.steps import largest_multiple, multiples_of
from onnxplain.engine.model.features.features import Feature
from onnxplain.engine.model.model import Model

Actions = Ints  # (actions, levers)
Steps = Ints  # the same shape. It counts the allowed values, listed or not, where an offset counts the listed ones

# Every step is listed this far each way. Beyond, only a sample is, until a proof needs more (see gaps.py).
_LISTED_STEPS = 100_000
_SAMPLED_STEPS = 2_000


@dataclass(frozen=True)
class Listing:
    """What to list beyond the usual."""

    steps: Mapping[int, Ints] = field(default_factory=dict)  # by feature
    bridged: frozenset[int] = frozenset()  # the features whose gaps the solvers can see across

    def adding(self, steps: Mapping[int, Ints], bridged: frozenset[int] = frozenset()) -> Listing:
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
    proof_limit: float = np.inf  # an allowed value that is not listed costs at least this
    end_cost: float = np.inf  # and one that lies past all the listed ones, at least this

    @cached_property
    def by_cost(self) -> tuple[Ints, Floats]:
        """Every offset and its cost, cheapest first, and so with no change at the head."""
        offsets = np.argsort(np.abs(np.arange(len(self.values)) - self.own), kind="stable")
        order = offsets[np.argsort(self.costs[offsets], kind="stable")]
        return order - self.own, self.costs[order]


class Region(NamedTuple):
    """The actions whose steps lie between two ends, for every lever."""

    least: Steps
    most: Steps

    def holds(self, steps: Steps) -> Bools:
        return np.asarray(((steps >= self.least) & (steps <= self.most)).all(axis=-1))


class ActionSet:
    """Every listed action of one record."""

    def __init__(self, levers: list[Lever], listing: Listing) -> None:
        self.listing = listing
        # A lever with no other value listed cannot move, but what it leaves unlisted still limits a proof.
        self.levers = [lever for lever in levers if len(lever.values) > 1]
        self.has_every_lever = all(len(lever.values) > 1 or lever.proof_limit == np.inf for lever in levers)
        self.features = [lever.feature for lever in self.levers]
        self.proof_limit = min((lever.proof_limit for lever in levers), default=np.inf)
        self.solver_proof_limit = min(
            (lever.end_cost if lever.feature in listing.bridged else lever.proof_limit for lever in levers),
            default=np.inf,
        )
        self._end_cost = min((lever.end_cost for lever in levers), default=np.inf)
        self.least_cost = min([self.proof_limit, *(np.delete(lever.costs, lever.own).min() for lever in self.levers)])
        sizes = np.array([len(lever.values) for lever in self.levers], int)
        self.lowest = -np.array([lever.own for lever in self.levers], int)
        self.highest = self.lowest + sizes - 1
        self._own = np.cumsum(sizes) - sizes - self.lowest
        self._values = np.concatenate([[], *(lever.values for lever in self.levers)])
        self._costs = np.concatenate([[], *(lever.costs for lever in self.levers)])
        self._steps = np.concatenate([np.zeros(0, int), *(lever.steps for lever in self.levers)])
        self._is_category = np.array([lever.is_category for lever in self.levers], bool)

    def no_change(self, count: int) -> Actions:
        return np.zeros((count, len(self.levers)), int)

    def values(self, actions: Actions) -> Floats:
        return np.asarray(self._values[actions + self._own])

    def costs(self, actions: Actions) -> Floats:
        return np.asarray(self._costs[actions + self._own].sum(axis=-1))

    def steps(self, actions: Actions) -> Steps:
        return np.asarray(self._steps[actions + self._own])

    def everything(self) -> Region:
        return Region(self.steps(self.lowest), self.steps(self.highest))

    def behind(self, point: Steps) -> Region:
        """Return the actions that a point lies beyond: they make the same changes the same way, and go no further."""
        nearest = np.where(self._is_category, point, np.sign(point))
        return Region(np.minimum(nearest, point), np.maximum(nearest, point))

    def same_way(self, point: Steps) -> Region:
        """Return the actions that make the same changes as a point, by any amount."""
        ends = np.where(point > 0, self.steps(self.highest), self.steps(self.lowest))
        return self.behind(np.where(self._is_category | (point == 0), point, ends))

    def least_cost_same_way(self, point: Steps) -> float:
        return float(self.costs(np.where(self._is_category, point, np.sign(point))))

    def proof_limit_above(self, bound: float) -> float:
        """Return a cost that no unlisted action is under, leaving aside a lone lever's that cost less than `bound`."""
        if len(self.levers) > 1:
            return self.proof_limit
        (lever,) = self.levers
        gap_ends = np.stack([lever.costs[:-1], lever.costs[1:]])[:, np.diff(lever.steps) > 1]
        open_gaps = gap_ends[:, gap_ends.max(axis=0) > bound]
        return max(self.proof_limit, min(self._end_cost, open_gaps.min(initial=np.inf)))

    def within_cost(self, levers: Sequence[int], cost_limit: float, max_changes: int, max_count: int) -> Actions | None:
        """List the actions of some levers that cost at most `cost_limit`, cheapest first; or None if too many."""
        offsets, costs = zip(*(self.levers[lever].by_cost for lever in levers), strict=True)
        picks = combinations_within(costs, cost_limit, max_changes, max_count)
        if picks is None:
            return None
        return np.column_stack([own[picked] for own, picked in zip(offsets, picks, strict=True)])


def list_actions(model: Model, record: Floats, may_change: Callable[[str], bool], listing: Listing) -> ActionSet:
    levers = []
    for index, name in enumerate(model.features.names):
        if may_change(name) and (lever := lever_of(model, index, record[index].item(), listing)):
            levers.append(lever)
    return ActionSet(levers, listing)


def lever_of(model: Model, index: int, value: float, listing: Listing = _USUAL) -> Lever | None:
    """List where a feature may go from a value. A missing or special value stays as it is."""
    feature = model.features[index]
    spec = model.spec.features[feature.name]
    if spec.action is None or math.isnan(value) or value in feature.special_or_suspected:
        return None
    if feature.codes:
        return _category_lever(index, feature, spec.action, value)
    return _number_lever(index, feature, spec, spec.action, value, listing.of(index))


def combinations_within(
    parts: Sequence[Floats], cost_limit: float, max_changes: int, max_count: int
) -> list[Ints] | None:
    """List the ways to pick one entry of each part that cost at most `cost_limit` and change at most `max_changes`.

    A part holds ascending costs, and its first entry is no change. Return each part's picks, with the cheapest
    combination first; or None if there are more than `max_count` combinations.
    """
    totals = np.zeros(1)
    changes = np.zeros(1, int)
    extensions = []
    for costs in parts:
        # Extend each combination so far by every entry of this part that it can afford.
        counts = costs.searchsorted(cost_limit - totals, "right")
        counts = np.where(changes < max_changes, counts, counts.clip(max=1))
        if counts.sum() > max_count:
            return None
        parents = np.repeat(np.arange(len(totals)), counts)
        picks = np.arange(len(parents)) - (np.cumsum(counts) - counts)[parents]
        totals = totals[parents] + costs[picks]
        changes = changes[parents] + (picks > 0)
        extensions.append((parents, picks))
    combinations = np.argsort(totals, kind="stable")
    picks_by_part = []
    for parents, picks in reversed(extensions):
        picks_by_part.append(picks[combinations])
        combinations = parents[combinations]
    return picks_by_part[::-1]


def geometric_steps(top: int, count: int) -> Ints:
    """Return whole numbers from 1 to `top`: all of them, or `count` that grow by a constant factor."""
    if top <= count:
        return np.arange(1, top + 1)
    growing: Ints = np.rint(float(top) ** (np.arange(count) / (count - 1))).astype(int)
    return np.maximum(growing, np.arange(1, count + 1))


def _category_lever(index: int, feature: Feature, action: Action, value: float) -> Lever:
    others = [code for name in action.to or [] if (code := feature.codes[str(name)]) != value]
    values = np.array([value, *others])
    costs = np.array([0.0] + [(action.cost or 0) + action.fixed_cost] * len(others))
    return Lever(
        feature=index,
        steps=np.arange(len(values)),
        value_at=values.take,
        values=values,
        costs=costs,
        own=0,
        is_category=True,
    )


class _Side(NamedTuple):
    """The values that a number may take one way. They are `sign` times the multiples of its step from `first` on."""

    sign: int
    first: int
    allowed: int
    distinct: int  # of those, how many a float can tell apart
    skipped: list[int]  # the multiples that are special values, ascending

    def multiple(self, steps: Ints) -> Floats:
        """Return the multiple that each of some steps, counted from 1, leads to."""
        multiples = np.asarray(steps - 1 + float(self.first), float)
        for special in self.skipped:
            multiples = multiples + (multiples >= special)
        return multiples


def _number_lever(index: int, feature: Feature, spec: FeatureSpec, action: Action, value: float, more: Ints) -> Lever:
    """Work in whole steps and exact fractions, so that each value is the float nearest to its decimal."""
    step = as_written(action.step or 1)
    own = as_written(value)
    rate = action.cost or 0
    down = _side(-1, feature, spec, action, own, step)
    up = _side(1, feature, spec, action, own, step)

    def value_at(steps: Ints) -> Floats:
        multiples = np.where(steps < 0, -down.multiple(-steps), up.multiple(steps))
        return np.where(steps == 0, value, multiples_of(step, multiples))

    def cost_after(side: _Side, taken: int) -> float:
        """Return the cost of the next allowed value after so many."""
        if taken >= side.allowed:
            return np.inf
        distance = int(side.multiple(np.array([taken + 1]))[0]) * step - side.sign * own
        return rate * float(distance) + action.fixed_cost

    below = _listed(down.distinct, -more)
    above = _listed(up.distinct, more)
    steps = np.concatenate([-below[::-1], [0], above])
    values = value_at(steps)
    costs = np.where(values == value, 0, rate * np.abs(values - value) + action.fixed_cost)
    return Lever(
        feature=index,
        steps=steps,
        value_at=value_at,
        values=values,
        costs=costs,
        own=len(below),
        proof_limit=min(cost_after(down, _unbroken(below)), cost_after(up, _unbroken(above))),
        end_cost=min(cost_after(down, down.distinct), cost_after(up, up.distinct)),
    )


def _side(sign: int, feature: Feature, spec: FeatureSpec, action: Action, own: Fraction, step: Fraction) -> _Side:
    """Going down is going up with every sign turned."""
    near = spec.min if sign > 0 else spec.max
    far = spec.max if sign > 0 else spec.min
    ends = [sign * as_written(end) for end in (far, feature.range[sign > 0]) if end is not None]
    if action.max_change is not None:
        ends.append(sign * own + as_written(action.max_change))
    first = math.floor(sign * own / step) + 1
    if near is not None:
        first = max(first, math.ceil(sign * as_written(near) / step))
    is_barred = action.direction == ("decrease" if sign > 0 else "increase")
    last = math.floor(min(ends) / step)
    multiples = {sign * as_written(number) / step for number in feature.special_or_suspected}
    skipped = sorted(int(multiple) for multiple in multiples if multiple.denominator == 1 and first <= multiple <= last)
    allowed = 0 if is_barred else max(0, last - first + 1 - len(skipped))
    largest = largest_multiple(step)
    distinct = min(allowed, largest - first + 1) if abs(first) <= largest else 0
    return _Side(sign=sign, first=first, allowed=allowed, distinct=distinct, skipped=skipped)


def _listed(count: int, more: Ints) -> Ints:
    """Choose which of the steps from 1 to `count` to list. The last is always among them."""
    steps = np.arange(1, min(count, _LISTED_STEPS) + 1)
    if count <= _LISTED_STEPS:
        return steps
    sampled = _LISTED_STEPS + geometric_steps(count - _LISTED_STEPS, _SAMPLED_STEPS)
    asked = more[(more > _LISTED_STEPS) & (more <= count)]
    beyond = np.sort(np.concatenate([sampled.clip(max=count), asked, [count]]), kind="stable")
    return np.concatenate([steps, beyond[np.diff(beyond, prepend=0) > 0]])


def _unbroken(steps: Ints) -> int:
    """Count the steps that come before the first gap."""
    return int(np.count_nonzero(steps == np.arange(1, len(steps) + 1)))
