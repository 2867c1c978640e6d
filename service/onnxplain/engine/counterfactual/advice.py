"""One record's answer, with all that is reported of each option."""

from functools import partial
from typing import NamedTuple

from onnxplain.contract.counterfactuals import CounterfactualOptions, Status
from onnxplain.contract.spec import Cutoff
from onnxplain.engine.arrays import Floats
from onnxplain.engine.background.support import support_of
from onnxplain.engine.counterfactual.gaps import search_across_gaps
from onnxplain.engine.counterfactual.overshoot import holds_if_exceeded
from onnxplain.engine.counterfactual.problem import Found, Problem
from onnxplain.engine.model.model import Model


class Way(NamedTuple):
    row: Floats  # the changed record
    cost: float
    output: float
    in_support: bool | None
    holds_if_exceeded: bool


class Advice(NamedTuple):
    status: Status
    lower_bound: float | None
    ways: list[Way]
    closest: Way | None
    waived: list[str]  # rules
    algorithm: str | None
    model_rows: int
    solver_error: str | None = None  # where one may have cost the proof


def advise(model: Model, options: CounterfactualOptions, target: Cutoff, record: Floats, output: float) -> Advice:
    if target.approves(output):
        return Advice("already_met", 0, [], None, [], None, 1)
    problem, outcome = search_across_gaps(partial(Problem, model, options, target, record, output), options.count)
    ways = [_way(problem, found) for found in outcome.options]
    closest = _way(problem, problem.closest) if not ways and problem.closest.point.any() else None
    waived = [rule.text for rule in problem.waived]
    bound = outcome.lower_bound and _tidy(outcome.lower_bound)
    solver_error = None if outcome.is_proved else problem.solver_error
    return Advice(outcome.status, bound, ways, closest, waived, outcome.algorithm, problem.model_rows, solver_error)


def _way(problem: Problem, found: Found) -> Way:
    rows, support = problem.rows(found.point[None]), support_of(problem.model)
    in_support = None if support is None else not support.outside(rows)[0]
    holds = bool(problem.target.approves(found.output)) and holds_if_exceeded(problem, rows[0])
    return Way(rows[0], _tidy(found.cost), found.output, in_support, holds)


def _tidy(cost: float) -> float:
    return float(f"{cost:.12g}")
