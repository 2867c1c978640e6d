"""One record's answer, with all that is reported of each option."""

from typing import NamedTuple

from onnxplain.arrays import Floats
from onnxplain.contract.counterfactuals import CounterfactualOptions, Status
from onnxplain.contract.spec import Cutoff
from onnxplain.counterfactual.overshoot import holds_if_exceeded
from onnxplain.counterfactual.problem import Found, Problem
from onnxplain.counterfactual.search import search
from onnxplain.distribution.support import support_of
from onnxplain.model.model import Model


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


def advise(model: Model, options: CounterfactualOptions, target: Cutoff, record: Floats, output: float) -> Advice:
    if target.approves(output):
        return Advice("already_met", 0, [], None, [], None, 1)
    problem = Problem(model, options, target, record, output)
    outcome = search(problem, options.count)
    ways = [_way(problem, found) for found in outcome.options]
    closest = _way(problem, problem.closest) if not ways and problem.closest.point.any() else None
    waived = [rule.text for rule in problem.waived]
    bound = outcome.lower_bound and _tidy(outcome.lower_bound)
    return Advice(outcome.status, bound, ways, closest, waived, outcome.algorithm, problem.model_rows)


def _way(problem: Problem, found: Found) -> Way:
    rows, support = problem.rows(found.point[None]), support_of(problem.model)
    in_support = None if support is None else not support.outside(rows)[0]
    holds = bool(problem.target.approves(found.output)) and holds_if_exceeded(problem, rows[0])
    return Way(rows[0], _tidy(found.cost), found.output, in_support, holds)


def _tidy(cost: float) -> float:
    return float(f"{cost:.12g}")
