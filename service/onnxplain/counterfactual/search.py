"""Find a record's options, and say what has been proved of the first."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from onnxplain.arrays import Ints
from onnxplain.contract.counterfactuals import Status
from onnxplain.counterfactual.additive import SumSolver
from onnxplain.counterfactual.beam import beam, polish
from onnxplain.counterfactual.blocks import Blocks, Choices
from onnxplain.counterfactual.problem import SAME_COST, Found, Problem
from onnxplain.counterfactual.trees import TreeSolver
from onnxplain.model.function import Ensemble

Solver = Callable[[Choices, float, float], tuple[Ints | None, float]]


class Effort(NamedTuple):
    solves: int
    points_per_solve: int
    points: int  # in an exhaustive search


# Only the first option carries a claim, so only it gets the full effort.
_FIRST, _LATER = Effort(40, 5_000, 200_000), Effort(8, 1_000, 5_000)
_CHUNK = 2_048


class Outcome(NamedTuple):
    status: Status
    lower_bound: float | None
    options: list[Found]
    algorithm: str | None


class Search:
    """Each step returns a cost that no answer is under, and leaves what it finds with the problem."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.blocks = Blocks.of(problem) if problem.lattice.levers else None
        self._solver: Solver
        self._steps = {"beam": self._beam, "exhaustive": self._exhaust}
        if self.blocks and isinstance(structure := self.blocks.structure, Ensemble):
            self._solver = TreeSolver(self.blocks, structure.trees, structure.offset)
            self._steps = {"tree": self._solve} | self._steps
        elif self.blocks:
            self._solver = SumSolver(self.blocks, structure)
            self._steps = {"beam": self._beam, "additive": self._solve, "exhaustive": self._exhaust}

    def run(self, count: int) -> Outcome:
        problem = self.problem
        if not problem.lattice.levers:
            return Outcome("infeasible", None, [], "exhaustive")
        bound, algorithm = self._cheapest(0, _FIRST)
        if problem.best is None:
            self._approach(algorithm)
        options: list[Found] = []
        while problem.best:
            options.append(problem.best)
            if len(options) == count:
                break
            problem.exclude(problem.best.point)
            self._cheapest(bound, _LATER)
        if not options:
            is_proved = bound == np.inf
            return Outcome(
                "infeasible" if is_proved else "not_found", None if is_proved else bound or None, [], algorithm
            )
        options = _different(options)
        if _reaches(bound, options[0].cost):
            return Outcome("optimal", options[0].cost, options, algorithm)
        return Outcome("feasible", bound or None, options, algorithm)

    def _cheapest(self, bound: float, effort: Effort) -> tuple[float, str]:
        """Take the steps in turn until one proves the best answer cheapest, or that there is none."""
        problem, prover = self.problem, "beam"
        for name, step in self._steps.items():
            if (proved := step(bound, effort)) > bound:
                bound, prover = proved, name
            if _reaches(bound, problem.best.cost if problem.best else np.inf):
                break
        if problem.best:
            polish(problem, 1)
        return bound, prover

    def _approach(self, algorithm: str) -> None:
        """A solver rules points out without running them, so find how close the applicant can get."""
        if algorithm != "exhaustive" and not self._exhaust(0, _LATER) and algorithm == "tree":
            beam(self.problem)

    def _beam(self, bound: float, effort: Effort) -> float:
        beam(self.problem)
        return bound

    def _exhaust(self, bound: float, effort: Effort) -> float:
        problem, lattice = self.problem, self.problem.lattice
        points = lattice.cheaper(range(len(lattice.levers)), problem.ceiling, problem.max_changes, effort.points)
        if points is None:
            return bound
        points = points[problem.within_limits(points) & (lattice.costs(points) >= bound * (1 - 4 * SAME_COST))]
        for start in range(0, len(points), _CHUNK):
            if problem.judge(points[start : start + _CHUNK])[1].any():
                break
        return min(problem.ceiling, lattice.horizon)

    def _solve(self, bound: float, effort: Effort) -> float:
        """Test each solution of the eased problem. If it fails, test the points that it stands for, and cut it off."""
        problem, blocks = self.problem, self.blocks
        assert blocks
        failed: list[Ints] = []
        untested = blocks.horizon
        for _ in range(effort.solves):
            chosen, floor = self._solver(blocks.choices(failed), bound, problem.ceiling)
            bound = max(bound, floor)
            if chosen is None:
                break
            outputs, answers = problem.judge(blocks.cheapest_point(chosen))
            if answers[0]:
                break
            # The others have the same output, so they can only help where a rule or the support was at fault.
            if problem.aim.approves(outputs[0]):
                if (points := blocks.points(chosen, problem.ceiling, effort.points_per_solve)) is None:
                    untested = min(untested, blocks.costs[chosen].sum())
                else:
                    problem.judge(points)
            failed.append(chosen)
        return min(bound, untested, problem.ceiling)


def _reaches(bound: float, cost: float) -> bool:
    return bound >= cost * (1 - 4 * SAME_COST)


def _different(options: list[Found]) -> list[Found]:
    """Without a proof, a later option may be the cheaper one, and make an earlier one pointless."""
    kept: list[Found] = []
    for option in sorted(options, key=lambda option: option.cost):
        if not any(option.point[other.point != 0].all() for other in kept):
            kept.append(option)
    return kept


def search(problem: Problem, count: int) -> Outcome:
    return Search(problem).run(count)
