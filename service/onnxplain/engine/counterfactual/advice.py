"""One record's answer, with all that is reported of each option."""

from dataclasses import dataclass, field
from typing import NamedTuple

from onnxplain.contract.counterfactuals import CounterfactualOptions, Status
from onnxplain.contract.spec import Cutoff
from onnxplain.engine.arrays import Floats
from onnxplain.engine.background.support import support_of
from onnxplain.engine.counterfactual.actions import Listing
from onnxplain.engine.counterfactual.constraints import is_knocked_out
from onnxplain.engine.counterfactual.gaps import search_across_gaps
from onnxplain.engine.counterfactual.overshoot import Overshoot
from onnxplain.engine.counterfactual.problem import Candidate, Problem
from onnxplain.engine.model.model import Model


class VerifiedCandidate(NamedTuple):
    row: Floats  # the changed record
    cost: float
    output: float
    in_support: bool | None
    holds_if_exceeded: bool


@dataclass(frozen=True, eq=False)
class Advice:
    status: Status
    lower_bound: float | None
    model_rows: int
    options: list[VerifiedCandidate] = field(default_factory=list)
    closest: VerifiedCandidate | None = None
    algorithm: str | None = None
    solver_error: str | None = None  # where one may have cost the proof


def advise(model: Model, options: CounterfactualOptions, target: Cutoff, original: Floats, output: float) -> Advice:
    """`original` holds the record's features, and then its context."""
    if target.approves(output) and not is_knocked_out(model, original):
        return Advice(status="already_met", lower_bound=0, model_rows=1)

    def pose(listing: Listing) -> Problem:
        problem = Problem(model, options, target, original, output, listing)
        if options.robust:
            problem.screen = Overshoot(problem)
        return problem

    conclusion, problem, other_model_rows = search_across_gaps(pose, options.count)
    verified = [_verify(problem, candidate) for candidate in conclusion.options]
    closest = None
    if not verified and not options.robust and problem.closest.action.any():
        closest = _verify(problem, problem.closest)
    return Advice(
        status=conclusion.status,
        lower_bound=conclusion.lower_bound and _tidy(conclusion.lower_bound),
        model_rows=problem.model_rows + other_model_rows,
        options=verified,
        closest=closest,
        algorithm=conclusion.algorithm,
        solver_error=None if conclusion.is_proved else conclusion.solver_error,
    )


def _verify(problem: Problem, candidate: Candidate) -> VerifiedCandidate:
    rows = problem.rows(candidate.action[None])
    support = support_of(problem.model)
    screen = problem.screen or Overshoot(problem)
    return VerifiedCandidate(
        row=rows[0],
        cost=_tidy(candidate.cost),
        output=candidate.output,
        in_support=None if support is None else not support.outside(rows)[0],
        holds_if_exceeded=screen.first_holding(problem.action_set.steps(candidate.action[None])) is not None,
    )


def _tidy(cost: float) -> float:
    return float(f"{cost:.12g}")
