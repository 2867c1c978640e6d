"""The cheapest choices that bring a sum to a required score: a mixed-integer linear program (MILP), for HiGHS.

It is a multiple-choice knapsack, with a binary x for each choice:

    minimise    the sum of cost * x
    subject to  the sum of x over each block = 1
                the sum of uses * x <= each limit
                the sum of gain * x >= the required gain

A gain is in units of the distance that the sum has to go, since HiGHS's tolerances are absolute. Choices that no
cheapest solution needs are dropped first, by dominance and by a Lagrangian bound.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import highspy
import numpy as np

from onnxplain.engine.arrays import Floats, Ints
from onnxplain.engine.counterfactual.problem import SAME_COST
from onnxplain.engine.counterfactual.solvers.choices import Block, Blocks, Choices, first_alike
from onnxplain.engine.counterfactual.solvers.protocol import Solution
from onnxplain.engine.counterfactual.solvers.relaxation import Relaxation
from onnxplain.engine.model.form.bodies import Additive

_SETTINGS: dict[str, bool | int | float | str] = {
    "output_flag": False,
    "threads": 1,
    "mip_rel_gap": 0.0,
    "mip_abs_gap": 0.0,
    "mip_feasibility_tolerance": 1e-8,
    "mip_max_nodes": 1_000,
    # On a knapsack these take several times as long as the search that they would shorten.
    "presolve": "off",
    "mip_detect_symmetry": False,
    "mip_heuristic_run_feasibility_jump": False,
    "mip_heuristic_run_rins": False,
    "mip_heuristic_run_rens": False,
    "mip_heuristic_run_root_reduced_cost": False,
}
# The last is how HiGHS says that it has used up `mip_max_nodes`.
_SOUND_ENDINGS = (
    highspy.HighsModelStatus.kOptimal,
    highspy.HighsModelStatus.kInfeasible,
    highspy.HighsModelStatus.kSolutionLimit,
)
_MANY_CHOICES = 2_000
_SAMPLED_CHOICES = 100  # of each block
# A loss is counted as at most this many times the required gain, and a gain as enough to make up for that, so that
# HiGHS sees no huge numbers. It only adds solutions.
_GREATEST_LOSS = 16
# Prices to try, as multiples of the required gain over the cost limit; then as multiples of the best of those, and on.
_PRICES = (2.0 ** np.linspace(-4, 2, 13), *(2.0 ** np.linspace(-width, width, 9) for width in (1 / 2, 1 / 8, 1 / 32)))


class _Run(NamedTuple):
    status: highspy.HighsModelStatus
    chosen: Ints | None
    error: str | None


class _Narrowed(NamedTuple):
    kept: Ints
    work_left: int
    error: str | None


@dataclass(frozen=True, eq=False)
class MilpSolver:
    """Its work is counted in choices handed to HiGHS."""

    gains: Floats  # for each choice
    block: Ints  # for each choice
    required_gain: float  # 1; or 0 or -1 if the record reaches the relaxed score as it is

    def solve(self, choices: Choices, lower_bound: float, cost_limit: float, work: int) -> Solution:
        is_within = (choices.uses <= choices.limits[:, None]).all(axis=0) & (choices.costs <= cost_limit)
        kept = self._presolve(choices, np.flatnonzero(is_within & ~np.isnan(self.gains)), cost_limit)
        if len(np.unique(self.block[kept])) < len(choices.starts) - 1:
            return Solution(None, cost_limit, work)
        narrowed = self._narrow(choices, kept, cost_limit, work)
        work = narrowed.work_left - len(narrowed.kept)
        if work < 0:
            return Solution(None, lower_bound, work, narrowed.error)
        run = self._run(choices, narrowed.kept)
        error = run.error or narrowed.error
        if run.status == highspy.HighsModelStatus.kInfeasible and len(narrowed.kept) == len(kept):
            return Solution(None, cost_limit, work, error)
        if run.chosen is None or run.status != highspy.HighsModelStatus.kOptimal:
            return Solution(run.chosen, lower_bound, work, error)
        cost = choices.costs[run.chosen].sum()
        if cost > cost_limit:
            return Solution(None, cost_limit, work, error)
        return Solution(run.chosen, cost, work, error)

    def _narrow(self, choices: Choices, kept: Ints, cost_limit: float, work: int) -> _Narrowed:
        """Where the choices are too many for HiGHS, solve for a sample: that solution's cost rules more of them out."""
        while len(kept) > _MANY_CHOICES and work > 0:
            by_block = np.split(kept, np.flatnonzero(np.diff(self.block[kept])) + 1)
            sample = np.concatenate([_thinned(own) for own in by_block])
            work -= len(sample)
            run = self._run(choices, sample)
            if run.chosen is None:
                return _Narrowed(kept, work, run.error)
            cost = choices.costs[run.chosen].sum() * (1 + SAME_COST)
            if cost >= cost_limit:
                break
            cost_limit = cost
            affordable = kept[choices.costs[kept] <= cost_limit]
            kept = np.union1d(run.chosen, self._presolve(choices, affordable, cost_limit))
        return _Narrowed(kept, work, None)

    def _presolve(self, choices: Choices, among: Ints, cost_limit: float) -> Ints:
        kept = self._within_lagrangian_bound(choices, among, cost_limit)
        return self._undominated(choices, kept) if len(kept) else kept

    def _undominated(self, choices: Choices, among: Ints) -> Ints:
        """Keep the choices that gain more than every cheaper one of their block that counts against the same limits."""
        kinds = first_alike([self.block[among], *choices.uses[:, among]])
        kept = []
        for kind in np.unique(kinds):
            alike = among[kinds == kind]
            best_so_far = np.maximum.accumulate(self.gains[alike])
            kept.append(alike[np.diff(best_so_far, prepend=-np.inf) > 0])
        return np.sort(np.concatenate(kept))

    def _within_lagrangian_bound(self, choices: Choices, among: Ints, cost_limit: float) -> Ints:
        """Drop the choices that no solution holds.

        A solution has gain >= 1 and cost <= cost_limit. So gain - price * cost >= 1 - price * cost_limit, at any price
        that is not negative. A choice is dropped if it falls short of that even beside the best of the other blocks.
        Every price is valid; the search among them only looks for the one that drops most.
        """
        if self.required_gain <= 0:
            return among
        among, _ = self._passing_at_price(choices, among, 0, 0)
        if not 0 < cost_limit < np.inf:
            return among
        centre = 1 / cost_limit
        for multiples in _PRICES:
            slacks = []
            for price in centre * multiples:
                if len(among) <= len(choices.starts):
                    return among
                among, slack = self._passing_at_price(choices, among, price, cost_limit)
                slacks.append(slack)
            centre *= multiples[np.argmin(slacks)]
        return among

    def _passing_at_price(self, choices: Choices, among: Ints, price: float, cost_limit: float) -> tuple[Ints, float]:
        """Return the choices that pass at one price, and by how much the best of them do."""
        net_gain = self.gains[among] - price * choices.costs[among]
        block = self.block[among]
        best = np.zeros(len(choices.starts) - 1)
        np.maximum.at(best, block, net_gain)
        ranked = np.concatenate([np.sort(best)[::-1], [0]])
        changes = min(choices.limits[0], len(best))
        # The most that the other blocks add: `changes` of them may move if this one stays, and otherwise one fewer.
        beside_no_change = ranked[: changes + 1].sum() - np.maximum(best, ranked[changes])
        beside_a_change = ranked[:changes].sum() - np.maximum(best, ranked[changes - 1])
        others = np.where(among == choices.starts[block], beside_no_change[block], beside_a_change[block])
        required = 1 - 1e-9 - price * cost_limit
        return among[net_gain + others >= required], ranked[:changes].sum() - required

    def _run(self, choices: Choices, kept: Ints) -> _Run:
        highs = self._program(choices, kept)
        status = _run_on_own_thread(highs)
        if status not in _SOUND_ENDINGS:
            return _Run(status, None, highs.modelStatusToString(status))
        solution = highs.getSolution()
        chosen = kept[np.array(solution.col_value) > 0.5] if solution.value_valid else None
        return _Run(status, chosen, None)

    def _program(self, choices: Choices, kept: Ints) -> highspy.Highs:
        """State the module's program over the kept choices."""
        blocks = len(choices.starts) - 1
        count = len(kept)
        matrix = np.vstack([self.block[kept] == np.arange(blocks)[:, None], choices.uses[:, kept], self.gains[kept]])
        lower = np.concatenate([np.ones(blocks), np.zeros(len(choices.limits)), [self.required_gain]])
        upper = np.concatenate([np.ones(blocks), choices.limits, [np.inf]])
        highs = highspy.Highs()
        for name, value in _SETTINGS.items():
            highs.setOptionValue(name, value)
        highs.addVars(count, np.zeros(count), np.ones(count))
        highs.changeColsIntegrality(count, np.arange(count), np.full(count, highspy.HighsVarType.kInteger))
        highs.changeColsCost(count, np.arange(count), _scaled(choices.costs[kept]))
        rows, columns = np.nonzero(matrix)
        starts = rows.searchsorted(np.arange(len(matrix)))
        highs.addRows(len(matrix), lower, upper, len(rows), starts, columns, matrix[rows, columns])
        return highs


def milp_solver(blocks: Blocks, body: Additive) -> MilpSolver:
    relaxation = blocks.relaxation
    distance = relaxation.required_score - relaxation.sign * body.predict(relaxation.own_columns)[0]
    with np.errstate(all="ignore"):
        gains = np.concatenate([_gains(relaxation, body, block) for block in blocks.blocks]) / (abs(distance) or 1)
    changes = min(blocks.problem.max_changes, len(blocks.blocks))
    return MilpSolver(
        gains=gains.clip(-_GREATEST_LOSS, 1 + _GREATEST_LOSS * changes),
        block=np.repeat(np.arange(len(blocks.blocks)), np.diff(blocks.starts)),
        required_gain=np.sign(distance),
    )


def _gains(relaxation: Relaxation, body: Additive, block: Block) -> Floats:
    """Return the most that each choice can add to the score, allowing for float32 and for the gap after it."""
    moves = block.column_values - block.column_values[:, :1]
    terms = relaxation.sign * body.weights[block.columns, None] * moves
    terms = np.maximum(terms, terms[:, block.across_gap])
    gains: Floats = (terms * (1 + relaxation.traits.float_tolerance * np.sign(terms))).sum(axis=0)
    # An option that holds if exceeded gains no more than the worst choice further along its chain, plus the margin.
    margin = relaxation.required_score - relaxation.further_score
    for chain in np.split(block.outward, block.chain_starts[1:]):
        worst_further = np.fmin.accumulate(gains[chain][::-1])[::-1]
        gains[chain] = np.minimum(gains[chain], worst_further + margin)
    return gains


def _run_on_own_thread(highs: highspy.Highs) -> highspy.HighsModelStatus:
    """Solve on a thread of our own.

    HiGHS gives each thread one scheduler, sized by that thread's first solve, and refuses a solve that asks for another
    size. On the caller's thread, their solves would break ours and ours theirs.
    """
    with ThreadPoolExecutor(1) as thread:
        thread.submit(highs.run).result()
    return highs.getModelStatus()


def _thinned(choices: Ints) -> Ints:
    """Keep the first, the last, and some evenly between."""
    return np.unique(choices[np.linspace(0, len(choices) - 1, _SAMPLED_CHOICES).astype(int)])


def _scaled(costs: Floats) -> Floats:
    return costs / np.median(costs[costs > 0]) * 1e3 if costs.any() else costs
