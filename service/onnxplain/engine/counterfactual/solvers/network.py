"""The solver for piecewise-linear networks. network_search.py finds the points that may pass, and this runs them."""

from dataclasses import dataclass

import numpy as np

from onnxplain.engine.arrays import Bools, Ints
from onnxplain.engine.counterfactual.solvers.choices import Blocks, Choices
from onnxplain.engine.counterfactual.solvers.dead_ends import DeadEnds, find_dead_ends
from onnxplain.engine.counterfactual.solvers.network_search import Question, search_network
from onnxplain.engine.counterfactual.solvers.protocol import Solution
from onnxplain.engine.counterfactual.solvers.relaxation import BodyTraits
from onnxplain.engine.model.form.bodies import TOLERANCE, Network
from onnxplain.engine.model.function import Function
from onnxplain.engine.model.model import Model
from onnxplain.engine.networks.bounds import Scene, scene_of, work_of_a_bound
from onnxplain.engine.networks.rounding import checked_units
from onnxplain.engine.networks.tracks import Bundle, tracks_of

# In one pattern.
_MAX_DOUBTFUL = 2_000
_MAX_LISTED = 500


def network_traits(model: Model, function: Function, body: Network) -> BodyTraits:
    """The tolerance serves only to check the record itself, since the bounds allow for rounding point by point."""
    return BodyTraits(TOLERANCE, needs_chains=True)


@dataclass(frozen=True, eq=False)
class NetworkSolver:
    """Its work is counted in weights read."""

    blocks: Blocks
    scene: Scene
    choice_of_row: Ints
    block_of_track: Ints
    dead_ends: DeadEnds

    def solve(self, choices: Choices, lower_bound: float, cost_limit: float, work: int) -> Solution:
        """The bounds know nothing of the support, nor of every rule. If those refuse the solution, its neighbours are
        most likely refused too. So the cheapest are then listed and run together, not cut off one at a time.
        """
        question = self._question(choices)
        solution = self._search(question, lower_bound, cost_limit, work)
        if solution.chosen is None or solution.work_left < 0 or not self._is_refused_alone(solution.chosen):
            return solution
        listing = question._replace(doubt=np.inf, max_doubtful=_MAX_LISTED)
        cost_limit = min(cost_limit, self.blocks.problem.cost_limit)
        return self._search(listing, solution.lower_bound, cost_limit, solution.work_left)

    def _search(self, question: Question, lower_bound: float, cost_limit: float, work: int) -> Solution:
        per_bound = work_of_a_bound(self.scene.units)
        points, progress = search_network(self.scene, question, float(cost_limit), work // per_bound)
        work = progress.work_left * per_bound
        proof_limit = lower_bound if work < 0 else max(lower_bound, progress.proof_limit)
        if not points:
            return Solution(None, min(cost_limit, proof_limit), work)
        solutions = self._solutions(points)
        costs = self.blocks.costs[solutions].sum(axis=1)
        may_pass = self._may_pass(solutions)
        if progress.cost_limit < cost_limit:  # Nothing dearer than the finding that set the limit was looked for.
            may_pass[np.where(costs > progress.cost_limit, costs, np.inf).argmin()] = True
        if not may_pass.any():
            return Solution(None, min(cost_limit, proof_limit), work)
        best = np.where(may_pass, costs, np.inf).argmin()
        return Solution(solutions[best], min(costs[best], proof_limit), work)

    def _is_refused_alone(self, chosen: Ints) -> bool:
        """Is a solution no answer, and not for the sake of a further record, which would rule out a whole region?"""
        problem = self.blocks.problem
        if self.blocks.costs[chosen].sum() > problem.cost_limit:
            return False
        steps = problem.action_set.steps(self.blocks.cheapest_action(chosen)[0])
        return not (problem.screen and any(region.holds(steps) for region in problem.screen.ruled_out))

    def _question(self, choices: Choices) -> Question:
        relaxation = self.blocks.relaxation
        further_score = relaxation.further_score + relaxation.slack
        return Question(
            choices=choices,
            choice_of_row=self.choice_of_row,
            block_of_track=self.block_of_track,
            dead_ends=self.dead_ends,
            sign=relaxation.sign,
            required_score=relaxation.required_score + relaxation.slack,
            doubt=relaxation.sure_score - relaxation.slack - further_score,
            max_doubtful=_MAX_DOUBTFUL,
            further_score=further_score if self.blocks.problem.screen else -np.inf,
        )

    def _solutions(self, points: list[Ints]) -> Ints:
        """Return (points, blocks): each point's choices."""
        starts = self.blocks.starts
        solutions = np.tile(starts[:-1], (len(points), 1))
        changed = self.choice_of_row[np.concatenate(points)]
        owners = np.repeat(np.arange(len(points)), list(map(len, points)))
        solutions[owners, starts.searchsorted(changed, "right") - 1] = changed
        return solutions

    def _may_pass(self, solutions: Ints) -> Bools:
        """Run each solution's cheapest action. If that is no answer, another action with the same output may be."""
        problem = self.blocks.problem
        actions = problem.action_set.no_change(len(solutions))
        has_alike = np.zeros(len(solutions), bool)
        for block, choices in zip(self.blocks.blocks, (solutions - self.blocks.starts[:-1]).T, strict=True):
            actions[:, block.levers] = block.actions[block.choices[choices]]
            has_alike |= np.bincount(block.cheapest_alike)[block.choices[choices]] > 1
        outputs, is_answer = problem.evaluate(actions)
        return np.asarray(is_answer | (has_alike & problem.aim.approves(outputs)))


def network_solver(blocks: Blocks, network: Network) -> NetworkSolver:
    problem = blocks.problem
    units = problem.model.cached(checked_units, problem.label)
    assert units
    bundles = [
        Bundle(block.columns, block.column_values[:, block.outward], block.chain_starts) for block in blocks.blocks
    ]
    choice_of_row = np.concatenate(
        [start + block.outward for start, block in zip(blocks.starts, blocks.blocks, strict=False)]
    )
    tracks = tracks_of(bundles, blocks.costs[choice_of_row])
    max_runs = min(problem.max_changes, len(bundles))
    return NetworkSolver(
        blocks=blocks,
        scene=scene_of(units, tracks, blocks.relaxation.own_columns[0], max_runs),
        choice_of_row=choice_of_row,
        block_of_track=blocks.starts.searchsorted(tracks.first, "right") - 1,
        dead_ends=find_dead_ends(blocks),
    )
