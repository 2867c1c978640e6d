"""Use a model's body to find the only records beyond an option that could fail.

A suspect is a record whose body scores under `Relaxation.sure_score`. Any other passes in onnxruntime, whatever float32
does. Levers that feed one derived feature form a group. No column depends on two groups, so each is listed alone.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from onnxplain.contract.spec import Cutoff
from onnxplain.engine.arrays import Bools, Floats, Ints
from onnxplain.engine.counterfactual.actions import Steps, combinations_within
from onnxplain.engine.counterfactual.bridges import is_seen_in_order, steps_beside_cuts
from onnxplain.engine.counterfactual.further import Further
from onnxplain.engine.counterfactual.solvers.choices import first_alike
from onnxplain.engine.counterfactual.solvers.leaves import ColumnValues
from onnxplain.engine.counterfactual.solvers.relaxation import Relaxation, merge_ties
from onnxplain.engine.counterfactual.solvers.worst_point import Box, leaf_sets, low_points
from onnxplain.engine.model.form.bodies import Additive, Network
from onnxplain.engine.networks.low_points import low_points_in
from onnxplain.engine.networks.rounding import checked_units
from onnxplain.engine.networks.tracks import Bundle

_NEAR_STEPS = 20_000
_SPREAD_STEPS = 8_000  # of a long lever, for a network
_MAX_SUSPECTS = 20_000
_MAX_BITS = 2**30
_TREE_WORK = 100_000_000
_NETWORK_WORK = 200_000_000
_WEIGHTS_PER_ROW = 100  # that a bound reads in the time that listing a row takes


class UnsettledError(Exception):
    """There are too many records beyond an option to check."""


class _Group(NamedTuple):
    """Those of a group's further points that the body can tell apart. Of alike ones, the furthest is kept."""

    levers: list[int]
    points: Steps
    columns: Ints
    values: Floats  # (columns, points)
    follows_a_gap: Bools  # for each point, whether steps that a network can tell apart are left out before it


def suspects(further: Further, relaxation: Relaxation, spend: Callable[[int], None]) -> Iterator[Steps]:
    """Yield every suspect, or one that the graph cannot tell from it. `spend` is told of the rows to be listed."""
    movable = set(further.movable)
    ties = [tied & movable for tied in further.problem.constraints.levers_by_feature.values()]
    tied = merge_ties(ties)
    if isinstance(relaxation.body, Network):
        spread = [levers for levers in tied if _is_long_and_in_order(further, relaxation, levers)]
        if spread:  # A spread of their steps most often settles it.
            with suppress(UnsettledError):
                groups = [_group(further, relaxation, one, spend, is_spread=one in spread) for one in tied]
                yield from _among(further, relaxation, groups, spend)
                return
    yield from _among(further, relaxation, [_group(further, relaxation, levers, spend) for levers in tied], spend)


def _among(
    further: Further, relaxation: Relaxation, groups: list[_Group], spend: Callable[[int], None]
) -> Iterator[Steps]:
    own = relaxation.function.preprocess(further.rows(further.start[None]))[0].astype(np.float64)
    body = relaxation.body
    if relaxation.traits.sums:
        found = _in_trees(further.problem.target, relaxation, own, groups)
    elif isinstance(body, Network):
        found = _in_network(further, relaxation, own, groups, spend)
    else:
        assert isinstance(body, Additive)
        found = _in_sum(body, relaxation, own, groups)
    for picks in found:
        points = np.tile(further.start, (len(picks), 1))
        for group, picked in zip(groups, picks.T, strict=True):
            points[:, group.levers] = group.points[picked][:, group.levers]
        yield points


def _group(
    further: Further,
    relaxation: Relaxation,
    levers: list[int],
    spend: Callable[[int], None],
    *,
    is_spread: bool = False,
) -> _Group:
    function = relaxation.function
    feeds = further.problem.constraints.levers_by_feature
    moved = [feature for feature, tied in feeds.items() if tied.intersection(levers)]
    columns = np.flatnonzero(np.isin(function.feature_of_column, moved))
    axes = (
        further.some_steps(levers, _SPREAD_STEPS) if is_spread else _across_gaps(further, relaxation, levers, columns)
    )
    spend(math.prod(map(len, axes.values())) if axes else further.size(levers))
    points = []
    values = []
    for chunk in further.grid(axes or further.every_step(levers)):
        chunk_values = function.preprocess(further.rows(chunk))[:, columns].T.astype(np.float64)
        kept = _distinct(relaxation, columns, chunk_values)
        points.append(chunk[kept])
        values.append(chunk_values[:, kept])
    all_values = np.hstack(values)
    kept = _distinct(relaxation, columns, all_values)[::-1]
    kept_points = np.vstack(points)[kept]
    steps = kept_points[:, levers[0]]
    follows_a_gap = is_spread & (np.abs(np.diff(steps, prepend=steps[0])) > 1)
    return _Group(levers, kept_points, columns, all_values[:, kept], follows_a_gap)


def _is_long_and_in_order(further: Further, relaxation: Relaxation, levers: list[int]) -> bool:
    lever = further.problem.action_set.levers[levers[0]]
    is_long = len(levers) == 1 and further.left(levers[0]) > _NEAR_STEPS
    return is_long and is_seen_in_order(further.problem, relaxation, lever)


def _across_gaps(further: Further, relaxation: Relaxation, levers: list[int], columns: Ints) -> dict[int, Ints] | None:
    """Return the few steps of a long lever that stand for all, if the body sees it in order."""
    problem = further.problem
    at = levers[0]
    lever = problem.action_set.levers[at]
    if not _is_long_and_in_order(further, relaxation, levers) or _may_turn(relaxation, columns):
        return None
    steps = further.at(at, np.append(np.arange(_NEAR_STEPS), further.left(at)))
    steps = np.union1d(steps, steps_beside_cuts(problem, relaxation, lever, np.sort(steps[-2:])))
    return {at: steps[np.argsort(np.abs(steps))]}


def _may_turn(relaxation: Relaxation, columns: Ints) -> bool:
    """Might the output turn between two cuts? A network's may, and so may two terms that pull opposite ways."""
    sums = relaxation.traits.sums
    if sums is None:
        return len(columns) > 1 or not isinstance(relaxation.body, Additive)
    weights = sums.weights[:, columns[sums.is_weighted[columns]]]
    return bool(weights.shape[1] > 1 or weights.min(initial=0) < 0 < weights.max(initial=0))


def _distinct(relaxation: Relaxation, columns: Ints, values: Floats) -> Ints:
    """Return the first place of each set of values that the body can tell from the others."""
    seen = relaxation.traits.seen(columns.tolist(), values)
    places = np.arange(values.shape[1])
    return places[first_alike(seen) == places] if seen else places[:1]


def _in_trees(target: Cutoff, relaxation: Relaxation, own: Floats, groups: list[_Group]) -> Iterator[Ints]:
    """Yield the groups' picks for one suspect, which will most likely fail, and then for all."""
    sizes = np.array([len(group.points) for group in groups])
    starts = np.append(0, np.cumsum(sizes))
    columns = ColumnValues.of(own, [group.columns for group in groups], [group.values for group in groups])
    sums = relaxation.traits.sums
    assert sums
    error = -relaxation.traits.float_tolerance
    terms = [sums.terms(group.columns, group.values, own, relaxation.sign, error) for group in groups]
    leaves = sums.leaves(columns, len(groups), relaxation.sign, terms)
    if len(leaves.tree) * starts[-1] > _MAX_BITS or not np.isfinite(own[sums.is_weighted]).all():
        raise UnsettledError
    sets = leaf_sets(leaves, starts, np.arange(starts[-1]))
    every_leaf = np.full(sets.rows.shape[1], -1)
    sure = relaxation.goal(relaxation.sure_score, target, -1, own)
    for limit in (1, _MAX_SUSPECTS):
        points, work = low_points(sets, every_leaf, Box(starts[:-1], starts[1:] - 1), sure, limit, _TREE_WORK)
        if len(points):
            yield points - starts[:-1]
        if len(points) < limit and work >= 0:
            return
    raise UnsettledError


def _in_network(
    further: Further, relaxation: Relaxation, own: Floats, groups: list[_Group], spend: Callable[[int], None]
) -> Iterator[Ints]:
    """Yield the groups' picks for one suspect, which will most likely fail, and then for all."""
    units = further.problem.model.cached(checked_units, further.problem.label)
    assert units
    # A point that follows a gap stands for the gap too, whose values lie between its own and the last point's.
    radii = [np.abs(np.diff(one.values, prepend=one.values[:, :1])) * one.follows_a_gap for one in groups]
    bundles = [Bundle(one.columns, one.values, np.zeros(1, int), own) for one, own in zip(groups, radii, strict=True)]
    required = relaxation.sure_score - relaxation.slack
    for found in low_points_in(units, bundles, own, relaxation.sign, required, _MAX_SUSPECTS, _NETWORK_WORK):
        spend(found.work // _WEIGHTS_PER_ROW)
        yield found.picks
    is_a_gap = (one.follows_a_gap[picked].any() for one, picked in zip(groups, found.picks.T, strict=True))
    if not found.is_complete or any(is_a_gap):
        raise UnsettledError


def _in_sum(body: Additive, relaxation: Relaxation, own: Floats, groups: list[_Group]) -> Iterator[Ints]:
    """Yield the groups' picks for the worst point, and then for all the suspects."""
    tolerance = relaxation.traits.float_tolerance

    def least_terms(columns: Ints, values: Floats) -> Floats:
        terms = relaxation.sign * body.weights[columns, None] * values
        return np.asarray((terms - tolerance * np.abs(terms)).sum(axis=0))

    fixed = np.setdiff1d(np.arange(len(own)), np.concatenate([group.columns for group in groups]))
    with np.errstate(all="ignore"):
        terms = [least_terms(group.columns, group.values) for group in groups]
    yield np.array([[each.argmin() for each in terms]])
    worst = relaxation.sign * body.offset + least_terms(fixed, own[fixed, None])[0] + sum(each.min() for each in terms)
    if not np.isfinite(worst):
        raise UnsettledError
    if worst >= relaxation.sure_score:
        return
    orders = [each.argsort() for each in terms]
    excesses = [each[order] - each.min() for each, order in zip(terms, orders, strict=True)]
    picks = combinations_within(excesses, relaxation.sure_score - worst, len(groups), _MAX_SUSPECTS)
    if picks is None:
        raise UnsettledError
    yield np.column_stack([order[picked] for order, picked in zip(orders, picks, strict=True)])
