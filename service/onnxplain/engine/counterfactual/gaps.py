"""Carry a proof past the steps that a long lever lists.

A long lever lists its first steps and then a sample, which leaves gaps. Where a proof ends at one, the search is run
again with more listed:

- A lever that the model sees only through monotone columns can be bridged, however long it is. For trees, bisection
  lists the first step past every split, so no gap holds anything new. For a sum, the solver credits a value with the
  best gain of the gap after it, and the gaps that it picks are listed more finely.
- Any other lever has every step listed that is cheaper than the best answer, if those are not too many.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from onnxplain.engine.arrays import Ints
from onnxplain.engine.counterfactual.actions import Lever, Listing
from onnxplain.engine.counterfactual.bridges import is_seen_in_order, steps_beside_cuts
from onnxplain.engine.counterfactual.problem import SAME_COST, Problem
from onnxplain.engine.counterfactual.search import MAX_EXHAUSTED, Conclusion, search
from onnxplain.engine.counterfactual.solvers.catalogue import relaxation_of
from onnxplain.engine.counterfactual.solvers.relaxation import Relaxation

_MAX_SEARCHES = 12
_MAX_STEPS = 4_000_000  # listed one by one, over all levers
_STEPS_IN_A_GAP = 2_000


class Searched(NamedTuple):
    conclusion: Conclusion
    problem: Problem  # the one whose listing the conclusion's actions are in
    other_model_rows: int  # run by the searches of other listings


def search_across_gaps(pose: Callable[[Listing], Problem], count: int) -> Searched:
    """Return the best conclusion of several searches. `pose` states the problem for a listing."""
    problem = best_problem = pose(Listing())
    conclusion = best = search(problem, count)
    model_rows = problem.model_rows
    for _ in range(_MAX_SEARCHES):
        listing = None if conclusion.is_proved else _list_more(problem, conclusion, _cost(best))
        if listing is None:
            break
        problem = pose(listing)
        conclusion = search(problem, count)
        model_rows += problem.model_rows
        if conclusion.is_proved or _cost(conclusion) <= _cost(best):
            best_problem = problem
            best = conclusion
    return Searched(best, best_problem, model_rows - best_problem.model_rows)


def _cost(conclusion: Conclusion) -> float:
    return conclusion.options[0].cost if conclusion.options else np.inf


def _list_more(problem: Problem, conclusion: Conclusion, cost_limit: float) -> Listing | None:
    """Return the next listing to search, or None if no other could finish the proof."""
    listing = problem.action_set.listing
    if conclusion.open_gaps:
        return listing.adding({feature: _across(*gap) for feature, gap in conclusion.open_gaps.items()})
    long = [lever for lever in problem.action_set.levers if lever.proof_limit < min(cost_limit, lever.end_cost)]
    if not long:
        return None
    relaxation = relaxation_of(problem)
    unbridged = [lever for lever in long if lever.feature not in listing.bridged]
    if relaxation and (bridgeable := [lever for lever in unbridged if _can_bridge(problem, relaxation, lever)]):
        bridges = {lever.feature: steps_beside_cuts(problem, relaxation, lever, lever.steps) for lever in bridgeable}
        return listing.adding(bridges, bridged=frozenset(bridges))
    if (conclusion.lower_bound or 0) * (1 + 4 * SAME_COST) < problem.action_set.proof_limit:
        return None  # the proof ended for another reason, before any gap
    spans = {lever.feature: _span(lever, cost_limit) for lever in unbridged or long}
    if sum(map(len, spans.values())) > (_MAX_STEPS if relaxation else 2 * MAX_EXHAUSTED):
        return None
    return listing.adding({feature: np.arange(span.start, span.stop) for feature, span in spans.items()})


def _can_bridge(problem: Problem, relaxation: Relaxation, lever: Lever) -> bool:
    is_a_block = [problem.action_set.levers.index(lever)] in relaxation.blocks
    sees_across_gaps = relaxation.traits.cuts is not None or relaxation.traits.credits_gaps
    return sees_across_gaps and is_a_block and is_seen_in_order(problem, relaxation, lever)


def _across(near: int, far: int) -> Ints:
    """Return evenly spaced steps across a gap and a little beyond: all of them, if it is short."""
    spacing = abs(far - near) // _STEPS_IN_A_GAP + 1
    return (near + far) // 2 + spacing * np.arange(-_STEPS_IN_A_GAP, _STEPS_IN_A_GAP + 1)


def _span(lever: Lever, cost_limit: float) -> range:
    """Return a run of steps that holds all those that cost at most `cost_limit`."""
    within = np.flatnonzero(lever.costs <= cost_limit)
    first, last = lever.steps.take([within[0] - 1, within[-1] + 1], mode="clip")
    return range(first, last + 1)
