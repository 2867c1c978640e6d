"""Beam search and local search: good answers for any graph, from its outputs alone.

They prove nothing. They improve the problem's incumbents, and prune by them as they go.
"""

import itertools

import numpy as np

from onnxplain.engine.arrays import Floats, Ints
from onnxplain.engine.counterfactual.actions import Actions, geometric_steps
from onnxplain.engine.counterfactual.constraints import count_broken
from onnxplain.engine.counterfactual.problem import SAME_COST, Problem

_MIN_SPREAD = 10
_WIDTH = 6
_MAX_ROUNDS = 12
_MAX_LOCAL_MOVES = 40


def beam_search(problem: Problem) -> None:
    """Set one lever at a time to each of a spread of values, from the few actions that got furthest for their cost."""
    action_set = problem.action_set
    spreads = [_offsets(problem, lever, 0) for lever in range(len(action_set.levers))]
    levers = np.repeat(np.arange(len(spreads)), [len(spread) for spread in spreads])
    offsets = np.concatenate(spreads)
    parents = action_set.no_change(1)
    tried = np.zeros(1, int)
    for _ in range(min(problem.max_changes + 1, len(spreads) + 1, _MAX_ROUNDS)):
        actions = np.repeat(parents[:, None], len(levers), axis=1)
        actions[:, np.arange(len(levers)), levers] = offsets
        actions = actions.reshape(-1, len(spreads))
        actions = actions[action_set.costs(actions) <= problem.cost_limit]
        actions = actions[problem.within_limits(actions)]
        keys, firsts = np.unique(_keys(actions), return_index=True)
        actions = actions[firsts[~np.isin(keys, tried)]]
        tried = np.concatenate([tried, keys])
        outputs, is_answer = problem.evaluate(actions)
        costs = action_set.costs(actions)
        live = ~is_answer & ~np.isnan(outputs) & (costs <= problem.cost_limit)
        if not live.any():
            break
        if broken := problem.constraints.broken:  # mending what the record breaks comes before any score
            counts = count_broken(broken, problem.rows(actions))
            live &= counts == counts[live].min()
        parents = actions[live][_promising(actions[live], costs[live], problem.aim.sign * outputs[live])]
    local_search(problem, levers_at_once=2)


def local_search(problem: Problem, levers_at_once: int) -> None:
    """Move the changed levers of the best answer, or else of the closest action, until it stops improving.

    Undoing a change is among the moves, so no answer keeps one that it does not need.
    """
    previous = problem.action_set.no_change(1)[0]
    for _ in range(_MAX_LOCAL_MOVES):
        current = problem.best or problem.closest
        if not current.action.any() or np.array_equal(current.action, previous):
            return
        previous = current.action
        actions = _neighbours(problem, current.action, levers_at_once)
        if problem.best:
            actions = actions[problem.action_set.costs(actions) <= current.cost * (1 + SAME_COST)]
        problem.evaluate(actions)


def _neighbours(problem: Problem, action: Actions, levers_at_once: int) -> Actions:
    """Return the actions that differ from one in a few of its changed levers."""
    changed = np.flatnonzero(action).tolist()
    near = {lever: _offsets(problem, lever, action[lever]) for lever in changed}
    neighbours = []
    for levers in itertools.combinations(changed, min(levers_at_once, len(changed))):
        grid = np.meshgrid(*(near[lever] for lever in levers))
        moved = np.tile(action, (grid[0].size, 1))
        moved[:, levers] = np.column_stack([axis.ravel() for axis in grid])
        neighbours.append(moved)
    return np.concatenate(neighbours)


def _offsets(problem: Problem, lever: int, centre: int) -> Ints:
    """Return no change, and a lever's offsets at growing distances either side of one; for a category, all."""
    action_set = problem.action_set
    low = action_set.lowest[lever]
    high = action_set.highest[lever]
    if action_set.levers[lever].is_category:
        return np.arange(high + 1)
    # A lever with no bounds has far more values, which need a wider spread.
    count = max(_MIN_SPREAD, int(np.log2(high - low)))
    below = centre - geometric_steps(centre - low, count)
    above = centre + geometric_steps(high - centre, count)
    return np.concatenate([[0, centre], below, above])


def _promising(actions: Actions, costs: Floats, scores: Floats) -> Ints:
    """Choose actions along the frontier of score for cost, and the highest of a few different sets of levers."""
    by_cost = np.argsort(costs, kind="stable")
    reached = np.maximum.accumulate(scores[by_cost])
    frontier = by_cost[reached.searchsorted(np.linspace(reached[0], reached[-1], _WIDTH + 1)[1:])]
    by_score = np.lexsort((costs, -scores))
    _, first_of_each_set = np.unique(_keys(actions[by_score] != 0), return_index=True)
    leaders = by_score[np.sort(first_of_each_set)[:_WIDTH]]
    return np.union1d(frontier, leaders)


def _keys(actions: Ints) -> Ints:
    """Hash each action. A collision only loses a candidate."""
    return actions @ np.random.default_rng(0).integers(2**40, size=actions.shape[1])
