"""Find a record's options, and say what has been proved of the first.

The best answer's cost is an upper bound on the cheapest, and each step of the search may raise a lower bound. The
status is "optimal" only when the two meet, and "infeasible" only when the lower bound is infinite.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from onnxplain.contract.counterfactuals import Status
from onnxplain.engine.arrays import Bools, Ints
from onnxplain.engine.counterfactual.plateaus import tightened
from onnxplain.engine.counterfactual.problem import SAME_COST, Candidate, Problem
from onnxplain.engine.counterfactual.solvers.beam import beam_search, local_search
from onnxplain.engine.counterfactual.solvers.catalogue import relaxation_of, solver_type_of
from onnxplain.engine.counterfactual.solvers.choices import Blocks, Gaps, build_blocks
from onnxplain.engine.counterfactual.solvers.protocol import Solver
from onnxplain.engine.counterfactual.solvers.relaxation import Relaxation
from onnxplain.errors import ModelFailed


class Effort(NamedTuple):
    solves: int
    further_solves: int  # more, each after a solution that does not hold if exceeded
    work: float  # as a share of a solver's `full_work`
    actions_per_solve: int
    actions: int  # in an exhaustive search


MAX_EXHAUSTED = 200_000
# Only the first option carries a claim, so only it gets the full effort.
_FULL_EFFORT = Effort(solves=40, further_solves=200, work=1, actions_per_solve=5_000, actions=MAX_EXHAUSTED)
_LIGHT_EFFORT = Effort(solves=8, further_solves=40, work=0.2, actions_per_solve=1_000, actions=5_000)
_CHUNK = 2_048


@dataclass(frozen=True)
class Proof:
    """What a step has shown. The answers that it found are the problem's incumbents."""

    lower_bound: float  # no answer costs less
    open_gaps: Gaps = field(default_factory=dict)  # gaps that may hold a cheaper answer
    solver_error: str | None = None


class Step(NamedTuple):
    algorithm: str  # as the provenance names it
    run: Callable[[Problem, float, Effort], Proof]  # it is given the lower bound so far


class Conclusion(NamedTuple):
    status: Status
    lower_bound: float | None
    options: list[Candidate]
    algorithm: str
    open_gaps: Gaps
    solver_error: str | None

    @property
    def is_proved(self) -> bool:
        return self.status in ("optimal", "infeasible")


def search(problem: Problem, count: int) -> Conclusion:
    """Find up to `count` options, none of which changes all that a cheaper one does."""
    least_cost = problem.action_set.least_cost
    if problem.is_hopeless:
        return _conclude([], Proof(np.inf), _EXHAUSTIVE)
    if not problem.action_set.levers:
        return _conclude([], Proof(least_cost), _EXHAUSTIVE)
    plan = _plan(problem)
    proof, prover = _find_cheapest(problem, plan, least_cost, _FULL_EFFORT)
    if problem.best is None and prover is not _EXHAUSTIVE and not problem.screen:
        _find_closest(problem, plan)
    options = []
    solver_error = proof.solver_error
    while problem.best:
        options.append(problem.best)
        if len(options) == count:
            break
        problem.exclude(problem.best.action)
        later, _ = _find_cheapest(problem, plan, proof.lower_bound, _LIGHT_EFFORT)
        solver_error = later.solver_error or solver_error
    return _conclude(_distinct(options), Proof(proof.lower_bound, proof.open_gaps, solver_error), prover)


def _plan(problem: Problem) -> list[Step]:
    """Return the steps to take, in order."""
    relaxation = relaxation_of(problem)
    if relaxation is None:
        return [_BEAM, _EXHAUSTIVE]
    solver_step = _SolverStep(relaxation)
    solve = Step(solver_step.solver_type.algorithm, solver_step.run)
    if relaxation.largest_block <= solver_step.solver_type.first_up_to:
        return [solve, _BEAM, _EXHAUSTIVE]
    return [_BEAM, solve, _EXHAUSTIVE]


def _find_cheapest(problem: Problem, plan: list[Step], lower_bound: float, effort: Effort) -> tuple[Proof, Step]:
    """Take the steps in turn until the bounds meet. Return what they proved, and the step that is credited with it."""
    prover = None
    open_gaps: Gaps = {}
    solver_error = None
    for step in plan:
        proof = step.run(problem, lower_bound, effort)
        open_gaps = proof.open_gaps or open_gaps
        solver_error = proof.solver_error or solver_error
        if proof.lower_bound > lower_bound:
            lower_bound = proof.lower_bound
            prover = step
        if _at_least(lower_bound, problem.best.cost if problem.best else np.inf):
            prover = prover or step
            break
    problem.lower_bound = lower_bound
    if problem.best and not _is_tidy(problem, problem.best, lower_bound):
        local_search(problem, levers_at_once=1)
    return Proof(lower_bound, open_gaps, solver_error), prover or _BEAM


def _is_tidy(problem: Problem, best: Candidate, lower_bound: float) -> bool:
    """Would any smaller change be cheaper than a proof allows? If so, the answer holds none that it does not need."""
    action_set = problem.action_set
    changed = np.flatnonzero(best.action)
    if not _at_least(lower_bound, best.cost) or any(action_set.levers[lever].is_category for lever in changed):
        return False
    smaller = best.action - np.diag(np.sign(best.action))[changed]
    return bool((action_set.costs(smaller) < lower_bound * (1 - 4 * SAME_COST)).all())


def _find_closest(problem: Problem, plan: list[Step]) -> None:
    """A solver rules actions out without running them, so find how close the applicant can get."""
    has_tried_all = _exhaust(problem, 0, _LIGHT_EFFORT).lower_bound > 0
    if not has_tried_all and plan[0] is not _BEAM:
        beam_search(problem)


def _conclude(options: list[Candidate], proof: Proof, prover: Step) -> Conclusion:
    status, lower_bound = _status(options, proof.lower_bound)
    return Conclusion(
        status=status,
        lower_bound=lower_bound,
        options=options,
        algorithm=prover.algorithm,
        open_gaps=proof.open_gaps,
        solver_error=proof.solver_error,
    )


def _status(options: list[Candidate], lower_bound: float) -> tuple[Status, float | None]:
    """Return the status, and the lower bound to report."""
    if not options:
        if lower_bound == np.inf:
            return "infeasible", None
        return "not_found", lower_bound or None
    cost = options[0].cost
    if not _at_least(cost, lower_bound):  # onnxruntime has contradicted the proof
        return "feasible", None
    if _at_least(lower_bound, cost):
        return "optimal", cost
    return "feasible", lower_bound or None


def _beam(problem: Problem, lower_bound: float, effort: Effort) -> Proof:
    beam_search(problem)
    return Proof(lower_bound)


def _exhaust(problem: Problem, lower_bound: float, effort: Effort) -> Proof:
    """Run every action that could improve on the best answer, cheapest first, if they are few enough."""
    action_set = problem.action_set
    levers = action_set.levers
    max_count = effort.actions
    if len(levers) == 1:  # its actions are all at hand, and the solver's bound may leave few of them to run
        max_count = max(max_count, len(levers[0].values))
    actions = action_set.within_cost(range(len(levers)), problem.cost_limit, problem.max_changes, max_count)
    if actions is None:
        return Proof(lower_bound)
    actions = actions[problem.within_limits(actions)]
    if problem.best:  # otherwise even the actions that must fail are wanted, to find the closest
        actions = actions[action_set.costs(actions) >= lower_bound * (1 - 4 * SAME_COST)]
    if len(actions) > effort.actions:
        return Proof(lower_bound)
    for start in range(0, len(actions), _CHUNK):
        _, is_answer = problem.evaluate(actions[start : start + _CHUNK])
        if is_answer.any():
            break
    return Proof(min(problem.cost_limit, problem.unsettled_cost, action_set.proof_limit_above(lower_bound)))


_BEAM = Step("beam", _beam)
_EXHAUSTIVE = Step("exhaustive", _exhaust)


class _SolverStep:
    """Solves the relaxation. It keeps its solver for the later options, as long as that knows enough actions."""

    def __init__(self, relaxation: Relaxation) -> None:
        solver_type = solver_type_of(relaxation.body)
        assert solver_type
        self.solver_type = solver_type
        self._relaxation = relaxation
        self._blocks: Blocks | None = None
        self._solver: Solver | None = None

    def run(self, problem: Problem, lower_bound: float, effort: Effort) -> Proof:
        if self._blocks is None or self._blocks.cost_limit < problem.cost_limit:
            try:
                self._blocks = build_blocks(problem, self._relaxation, problem.cost_limit)
            except ModelFailed:
                return Proof(lower_bound, solver_error="the graph fails on a value that the actions allow")
            self._solver = None
        work = int(effort.work * self.solver_type.full_work)
        return _solve_and_test(self._blocks, self._latest_solver, lower_bound, effort, work)

    def _latest_solver(self) -> Solver:
        """Build the solver, and again whenever onnxruntime has settled a step of the link."""
        assert self._blocks
        problem = self._blocks.problem
        self._relaxation = tightened(problem, self._relaxation)
        if self._solver is None or self._blocks.relaxation is not self._relaxation:
            self._blocks = replace(self._blocks, relaxation=self._relaxation)
            build = self.solver_type.build_robust if problem.screen else self.solver_type.build
            self._solver = build(self._blocks, self._relaxation.body)
        return self._solver


def _solve_and_test(
    blocks: Blocks, solver: Callable[[], Solver], lower_bound: float, effort: Effort, work: int
) -> Proof:
    """Test each solution of the relaxation in onnxruntime. If it fails, cut it off and solve again.

    The solver's bound covers only what it knows and has not been cut off. So the proof ends at `proof_limit`, the
    least cost of an action that is unknown to it, or was cut off untested.
    """
    problem = blocks.problem
    proof_limit = blocks.proof_limit
    cuts: list[Bools] = []
    no_goods = 0
    open_gaps: Gaps = {}
    solver_error = None
    while no_goods < effort.solves and len(cuts) - no_goods < effort.further_solves:
        solution = solver().solve(blocks.choices(cuts), lower_bound, problem.cost_limit, work)
        work = solution.work_left
        lower_bound = max(lower_bound, min(solution.lower_bound, problem.unsettled_cost))
        solver_error = solution.error or solver_error
        if solution.chosen is None:
            break
        outputs, is_answer = problem.evaluate(blocks.cheapest_action(solution.chosen))
        if is_answer[0]:
            break
        if (cut := _cut_behind_a_failure(blocks, solution.chosen)) is not None:
            cuts.append(cut)
            continue
        open_gaps = blocks.gaps_after(solution.chosen)
        if open_gaps:
            break
        # The solution's other actions have the same output, so they help only if something else was at fault.
        if problem.aim.approves(outputs[0]):
            proof_limit = min(proof_limit, _test_alike(blocks, solution.chosen, effort))
        cuts.append(blocks.no_good(solution.chosen))
        no_goods += 1
    return Proof(min(lower_bound, proof_limit, problem.cost_limit), open_gaps, solver_error)


def _cut_behind_a_failure(blocks: Blocks, chosen: Ints) -> Bools | None:
    """Return a cut that rules out a solution, with all else in a region where no action was shown to hold."""
    problem = blocks.problem
    if problem.screen is None:
        return None
    steps = problem.action_set.steps(blocks.cheapest_action(chosen)[0])
    cuts = (blocks.within(region) for region in reversed(problem.screen.ruled_out) if region.holds(steps))
    return next((cut for cut in cuts if cut[chosen].all()), None)


def _test_alike(blocks: Blocks, chosen: Ints, effort: Effort) -> float:
    """Test the actions that a solution stands for. Return a cost that none of those left untested is under."""
    problem = blocks.problem
    cost: float = blocks.costs[chosen].sum()
    actions = blocks.actions(chosen, problem.cost_limit, effort.actions_per_solve)
    if actions is None:
        return cost
    problem.evaluate(actions)
    return max(cost, problem.action_set.proof_limit)


def _at_least(cost: float, other: float) -> bool:
    """Compare two costs, allowing for rounding."""
    return cost >= other * (1 - 4 * SAME_COST)


def _distinct(options: list[Candidate]) -> list[Candidate]:
    """Without a proof, a later option may be the cheaper one, and make an earlier one pointless."""
    kept: list[Candidate] = []
    for option in sorted(options, key=lambda option: option.cost):
        if not any(option.action[other.action != 0].all() for other in kept):
            kept.append(option)
    return kept
