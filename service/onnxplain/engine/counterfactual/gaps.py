"""Carry a proof past the steps that a long lever lists.

A long lever lists its first steps and then a sample, which leaves gaps. Where a proof ends at one, the search is run
again with more listed:

- A lever that the model sees only through monotone columns can be bridged, however long it is. For trees, bisection
  lists the first step past every split, so no gap holds anything new. For a sum, the solver credits a value with the
  best gain of the gap after it, and the gaps that it picks are listed more finely.
- Any other lever has every step listed that is cheaper than the best answer, if those are not too many.
"""

from collections.abc import Callable

import numpy as np

from onnxplain.engine.arrays import Ints
from onnxplain.engine.counterfactual.actions import Lever, Listing
from onnxplain.engine.counterfactual.problem import SAME_COST, Problem
from onnxplain.engine.counterfactual.search import MAX_EXHAUSTED, Conclusion, search
from onnxplain.engine.counterfactual.solvers.choices import cuts_of
from onnxplain.engine.counterfactual.solvers.relaxation import Form
from onnxplain.engine.model.function import Ensemble

_MAX_SEARCHES = 12
_MAX_STEPS = 4_000_000  # listed one by one, over all levers
_STEPS_IN_A_GAP = 2_000


def search_across_gaps(pose: Callable[[Listing], Problem], count: int) -> tuple[Problem, Conclusion]:
    """Return the best conclusion, and the problem whose points it is in. `pose` states the problem for a listing."""
    problem = pose(Listing())
    conclusion = search(problem, count)
    best_problem, best = problem, conclusion
    for _ in range(_MAX_SEARCHES):
        if conclusion.is_proved or (listing := _list_more(problem, conclusion, _cost(best))) is None:
            break
        earlier_rows = problem.model_rows
        problem = pose(listing)
        problem.model_rows += earlier_rows
        conclusion = search(problem, count)
        if conclusion.is_proved or _cost(conclusion) <= _cost(best):
            best_problem, best = problem, conclusion
    best_problem.model_rows = problem.model_rows
    return best_problem, best


def _cost(conclusion: Conclusion) -> float:
    return conclusion.options[0].cost if conclusion.options else np.inf


def _list_more(problem: Problem, conclusion: Conclusion, ceiling: float) -> Listing | None:
    """Return the next listing to search, or None if no other could finish the proof."""
    listing = problem.lattice.listing
    if problem.tempting_gaps:
        return listing.adding({feature: _across(*gap) for feature, gap in problem.tempting_gaps.items()})
    long = [lever for lever in problem.lattice.levers if lever.horizon < min(ceiling, lever.end)]
    if not long:
        return None
    form = Form.of(problem)
    unbridged = [lever for lever in long if lever.feature not in listing.bridged]
    if form and (bridgeable := [lever for lever in unbridged if _can_bridge(problem, form, lever)]):
        bridges = {lever.feature: _bridge(problem, form, lever) for lever in bridgeable}
        return listing.adding(bridges, bridged=frozenset(bridges))
    if (conclusion.lower_bound or 0) * (1 + 4 * SAME_COST) < problem.lattice.horizon:
        return None  # the proof ended for another reason, before any gap
    spans = {lever.feature: _span(lever, ceiling) for lever in unbridged or long}
    if sum(map(len, spans.values())) > (_MAX_STEPS if form else 2 * MAX_EXHAUSTED):
        return None
    return listing.adding({feature: np.arange(span.start, span.stop) for feature, span in spans.items()})


def _can_bridge(problem: Problem, form: Form, lever: Lever) -> bool:
    feeds_a_formula = any(lever.feature in formula.reads for formula in problem.model.formulas.derived.values())
    is_a_block = [problem.lattice.levers.index(lever)] in form.ties
    return lever.feature in form.function.monotone and is_a_block and not feeds_a_formula


def _bridge(problem: Problem, form: Form, lever: Lever) -> Ints:
    """Return the steps on either side of each split in a lever's gaps. A sum has none."""
    found = [np.zeros(0, int)]
    if not isinstance(form.structure, Ensemble):
        return found[0]
    cuts = cuts_of(problem.model, form)
    columns = np.flatnonzero(form.function.feature_of_column == lever.feature).tolist()

    def cells(steps: Ints) -> Ints:
        rows = np.tile(problem.record, (len(steps), 1))
        rows[:, lever.feature] = lever.value_at(steps)
        prepared = form.function.preprocess(rows).astype(np.float64)
        return np.array([cuts.cell(column, prepared[:, column]) for column in columns]).reshape(-1, len(steps))

    low, high = lever.steps[:-1], lever.steps[1:]
    while (is_gap := high - low > 1).any():
        low, high = low[is_gap], high[is_gap]
        holds_a_split = (cells(low) != cells(high)).any(axis=0)
        low, high = low[holds_a_split], high[holds_a_split]
        middle = (low + high) // 2
        found.append(middle)
        low, high = np.concatenate([low, middle]), np.concatenate([middle, high])
    return np.concatenate(found)


def _across(near: int, far: int) -> Ints:
    """Return evenly spaced steps across a gap and a little beyond: all of them, if it is short."""
    spacing = abs(far - near) // _STEPS_IN_A_GAP + 1
    return (near + far) // 2 + spacing * np.arange(-_STEPS_IN_A_GAP, _STEPS_IN_A_GAP + 1)


def _span(lever: Lever, ceiling: float) -> range:
    """Return a run of steps that holds all those that cost at most `ceiling`."""
    within = np.flatnonzero(lever.costs <= ceiling)
    first, last = lever.steps.take([within[0] - 1, within[-1] + 1], mode="clip")
    return range(first, last + 1)
