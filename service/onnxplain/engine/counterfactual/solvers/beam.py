"""Good answers for any graph, from its outputs alone. Nothing here proves anything."""

import itertools

import numpy as np

from onnxplain.engine.arrays import Floats, Ints
from onnxplain.engine.counterfactual.actions import Points, ladder
from onnxplain.engine.counterfactual.problem import SAME_COST, Found, Problem

_RUNGS = 10
_WIDTH = 6
_MAX_ROUNDS = 12
_MAX_POLISHES = 40


def beam(problem: Problem) -> None:
    """Set one lever at a time to each rung of a ladder, from the few points that got furthest for their cost."""
    lattice = problem.lattice
    rungs = [_offsets(problem, lever, 0) for lever in range(len(lattice.levers))]
    levers, offsets = np.repeat(np.arange(len(rungs)), [len(rung) for rung in rungs]), np.concatenate(rungs)
    parents, tried = problem.origin.point[None], np.zeros(1, int)
    for _ in range(min(problem.max_changes + 1, len(rungs) + 1, _MAX_ROUNDS)):
        points = np.repeat(parents[:, None], len(levers), axis=1)
        points[:, np.arange(len(levers)), levers] = offsets
        points = points.reshape(-1, len(rungs))
        points = points[lattice.costs(points) <= problem.ceiling]
        points = points[problem.within_limits(points)]
        keys, firsts = np.unique(_keys(points), return_index=True)
        points, tried = points[firsts[~np.isin(keys, tried)]], np.concatenate([tried, keys])
        outputs, answers = problem.judge(points)
        costs = lattice.costs(points)
        live = ~answers & ~np.isnan(outputs) & (costs <= problem.ceiling)
        if not live.any():
            break
        parents = points[live][_promising(points[live], costs[live], problem.aim.sign * outputs[live])]
    polish(problem, 2)


def polish(problem: Problem, together: int) -> None:
    """Move the changed levers of the best answer, or else of the closest point, until it stops improving.

    Undoing a change is among the moves, so no answer keeps one that it does not need.
    """
    before: Found | None = None
    for _ in range(_MAX_POLISHES):
        found = problem.best or problem.closest
        changed = np.flatnonzero(found.point).tolist()
        if not changed or (before and np.array_equal(found.point, before.point)):
            return
        before, blocks = found, []
        near = {lever: _offsets(problem, lever, found.point[lever]) for lever in changed}
        for levers in itertools.combinations(changed, min(together, len(changed))):
            grid = np.meshgrid(*(near[lever] for lever in levers))
            blocks.append(np.tile(found.point, (grid[0].size, 1)))
            blocks[-1][:, levers] = np.column_stack([axis.ravel() for axis in grid])
        points = np.concatenate(blocks)
        problem.judge(points[problem.lattice.costs(points) <= found.cost * (1 + SAME_COST)] if problem.best else points)


def _offsets(problem: Problem, lever: int, centre: int) -> Ints:
    """Return no change, and a lever's offsets at growing distances either side of one; for a category, all."""
    lattice = problem.lattice
    low, high = lattice.lowest[lever], lattice.highest[lever]
    if lattice.levers[lever].is_category:
        return np.arange(high + 1)
    # A lever with no bounds has far more values, which need more rungs.
    rungs = max(_RUNGS, int(np.log2(high - low)))
    return np.concatenate([[0, centre], centre - ladder(centre - low, rungs), centre + ladder(high - centre, rungs)])


def _promising(points: Points, costs: Floats, heights: Floats) -> Ints:
    """Choose points along the frontier of height for cost, and the highest of a few different sets of levers."""
    by_cost = np.argsort(costs, kind="stable")
    reached = np.maximum.accumulate(heights[by_cost])
    frontier = by_cost[reached.searchsorted(np.linspace(reached[0], reached[-1], _WIDTH + 1)[1:])]
    by_height = np.lexsort((costs, -heights))
    leaders = by_height[np.sort(np.unique(_keys(points[by_height] != 0), return_index=True)[1])[:_WIDTH]]
    return np.union1d(frontier, leaders)


def _keys(points: Ints) -> Ints:
    """Hash each point. A collision only loses a candidate."""
    return points @ np.random.default_rng(0).integers(2**40, size=points.shape[1])
