"""Find a record's options, and say what has been proved of the first."""

from typing import NamedTuple

import numpy as np

from onnxplain.contract.counterfactuals import Status
from onnxplain.engine.arrays import Ints
from onnxplain.engine.counterfactual.problem import SAME_COST, Found, Problem
from onnxplain.engine.counterfactual.solvers.beam import beam, polish
from onnxplain.engine.counterfactual.solvers.branch_and_bound import TreeSolver
from onnxplain.engine.counterfactual.solvers.choices import Blocks
from onnxplain.engine.counterfactual.solvers.milp import SumSolver
from onnxplain.engine.counterfactual.solvers.relaxation import Form
from onnxplain.engine.model.function import Ensemble
from onnxplain.errors import ModelFailed


class Effort(NamedTuple):
    solves: int
    work: float  # as a share of a solver's `FULL_WORK`
    points_per_solve: int
    points: int  # in an exhaustive search


MAX_EXHAUSTED = 200_000
# Only the first option carries a claim, so only it gets the full effort.
_FIRST, _LATER = Effort(40, 1, 5_000, MAX_EXHAUSTED), Effort(8, 0.2, 1_000, 5_000)
_CHUNK = 2_048
# Up to this many points in a block, listing them all for the trees' solver takes less time than a beam search.
_FEW_POINTS = 20_000


class Conclusion(NamedTuple):
    status: Status
    lower_bound: float | None
    options: list[Found]
    algorithm: str

    @property
    def is_proved(self) -> bool:
        return self.status in ("optimal", "infeasible")


def search(problem: Problem, count: int) -> Conclusion:
    options: list[Found] = []
    bound, algorithm = problem.lattice.least_cost, "exhaustive"
    if problem.lattice.levers:
        steps = _Steps(problem)
        bound, algorithm = steps.cheapest(bound, _FIRST)
        if problem.best is None and algorithm != "exhaustive":
            steps.approach()
        while problem.best:
            options.append(problem.best)
            if len(options) == count:
                break
            problem.exclude(problem.best.point)
            steps.cheapest(bound, _LATER)
    if not options:
        if bound == np.inf:
            return Conclusion("infeasible", None, [], algorithm)
        return Conclusion("not_found", bound or None, [], algorithm)
    options = _different(options)
    if not _reaches(options[0].cost, bound):  # onnxruntime has contradicted the proof
        return Conclusion("feasible", None, options, algorithm)
    if _reaches(bound, options[0].cost):
        return Conclusion("optimal", options[0].cost, options, algorithm)
    return Conclusion("feasible", bound or None, options, algorithm)


class _Steps:
    """Each step returns a cost that no answer is under, and leaves what it finds with the problem."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self._form = problem, Form.of(problem)
        self._solver: TreeSolver | SumSolver | None = None
        if self._form is None:
            self._order = ["beam", "exhaustive"]
        elif not isinstance(self._form.structure, Ensemble):
            self._order = ["beam", "additive", "exhaustive"]
        elif self._form.largest_block > _FEW_POINTS:
            self._order = ["beam", "tree", "exhaustive"]
        else:
            self._order = ["tree", "beam", "exhaustive"]

    def cheapest(self, bound: float, effort: Effort) -> tuple[float, str]:
        """Take the steps in turn until one proves the best answer cheapest, or that there is none."""
        problem, prover = self._problem, "beam"
        for name in self._order:
            if name == "beam":
                beam(problem)
            elif (proved := (self._exhaust if name == "exhaustive" else self._solve)(bound, effort)) > bound:
                bound, prover = proved, name
            if _reaches(bound, problem.best.cost if problem.best else np.inf):
                prover = name if prover == "beam" else prover
                break
        if problem.best:
            polish(problem, 1)
        return bound, prover

    def approach(self) -> None:
        """A solver rules points out without running them, so find how close the applicant can get."""
        if not self._exhaust(0, _LATER) and self._order[0] != "beam":
            beam(self._problem)

    def _exhaust(self, bound: float, effort: Effort) -> float:
        problem, lattice = self._problem, self._problem.lattice
        # A lone lever's points are all at hand, and the solver's bound may leave few of them to run.
        most = max(effort.points, len(lattice.levers[0].values) if len(lattice.levers) == 1 else 0)
        points = lattice.cheaper(range(len(lattice.levers)), problem.ceiling, problem.max_changes, most)
        if points is None:
            return bound
        points = points[problem.within_limits(points)]
        if problem.best:  # otherwise even the points that must fail are wanted, to find the closest
            points = points[lattice.costs(points) >= bound * (1 - 4 * SAME_COST)]
        if len(points) > effort.points:
            return bound
        for start in range(0, len(points), _CHUNK):
            if problem.judge(points[start : start + _CHUNK])[1].any():
                break
        return min(problem.ceiling, lattice.horizon_from(bound))

    def _solve(self, bound: float, effort: Effort) -> float:
        """Test each solution of the eased problem. If it fails, test the points that it stands for, and cut it off."""
        if (solver := self._current_solver()) is None:
            return bound
        problem, blocks = self._problem, solver.blocks
        solver.work = int(effort.work * solver.FULL_WORK)
        failed: list[Ints] = []
        untested = blocks.horizon
        for _ in range(effort.solves):
            chosen, floor = solver(blocks.choices(failed), bound, problem.ceiling)
            bound = max(bound, floor)
            if chosen is None:
                break
            outputs, answers = problem.judge(blocks.cheapest_point(chosen))
            if answers[0]:
                break
            if gaps := blocks.gaps_after(chosen):
                if effort is _FIRST:
                    problem.tempting_gaps = gaps
                break
            # The others have the same output, so they can only help where a rule or the support was at fault.
            if problem.aim.approves(outputs[0]):
                untested = min(untested, max(blocks.costs[chosen].sum(), problem.lattice.horizon))
                if (points := blocks.points(chosen, problem.ceiling, effort.points_per_solve)) is None:
                    untested = min(untested, blocks.costs[chosen].sum())
                else:
                    problem.judge(points)
            failed.append(chosen)
        return min(bound, untested, problem.ceiling)

    def _current_solver(self) -> TreeSolver | SumSolver | None:
        """Return a solver that knows every point cheaper than the best answer."""
        form, before, reach = self._form, self._solver, self._problem.ceiling
        assert form
        if before is None or before.blocks.reach < reach:
            try:
                blocks = Blocks(self._problem, form, reach)
            except ModelFailed:  # the graph's preprocessing refuses some allowed value
                self._problem.solver_error = "the graph fails on a value that the actions allow"
                return None
            if isinstance(form.structure, Ensemble):
                self._solver = TreeSolver(blocks, form.structure)
            else:
                self._solver = SumSolver(blocks, form.structure)
        return self._solver


def _reaches(bound: float, cost: float) -> bool:
    return bound >= cost * (1 - 4 * SAME_COST)


def _different(options: list[Found]) -> list[Found]:
    """Without a proof, a later option may be the cheaper one, and make an earlier one pointless."""
    kept: list[Found] = []
    for option in sorted(options, key=lambda option: option.cost):
        if not any(option.point[other.point != 0].all() for other in kept):
            kept.append(option)
    return kept
