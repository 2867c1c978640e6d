"""The cheapest choices that bring a sum to a target: a small integer program, for HiGHS."""

from concurrent.futures import ThreadPoolExecutor

import highspy
import numpy as np

from onnxplain.engine.arrays import Floats, Ints
from onnxplain.engine.counterfactual.problem import SAME_COST
from onnxplain.engine.counterfactual.solvers.choices import Blocks, Choices, first_alike
from onnxplain.engine.model.function import Additive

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
# A loss is counted as at most this many times the need, and a gain as enough to make up for that, so that HiGHS sees
# no huge numbers. It only eases the problem.
_GREATEST_LOSS = 16
# Prices to try, as multiples of the need over the ceiling; and then as multiples of the best of those, and so on.
_PRICES = (2.0 ** np.linspace(-4, 2, 13), *(2.0 ** np.linspace(-width, width, 9) for width in (1 / 2, 1 / 8, 1 / 32)))


class SumSolver:
    """Gains are in units of the distance that the sum has to go, since HiGHS's tolerances are absolute."""

    FULL_WORK = 20_000  # in choices handed to HiGHS: about two seconds

    def __init__(self, blocks: Blocks, structure: Additive) -> None:
        self.blocks, self.work, form = blocks, self.FULL_WORK, blocks.form
        need, gains = form.need - form.sign * structure.predict(form.own)[0], []
        with np.errstate(all="ignore"):
            for block in blocks.blocks:
                moves = form.sign * structure.weights[block.columns, None] * (block.prepared - block.prepared[:, :1])
                moves = np.maximum(moves, moves[:, block.across])
                gains.append((moves * (1 + form.drift * np.sign(moves))).sum(axis=0))
            self._need, scaled = np.sign(need), np.concatenate(gains) / (abs(need) or 1)
        self._gains = scaled.clip(-_GREATEST_LOSS, 1 + _GREATEST_LOSS * min(blocks.problem.max_changes, len(gains)))
        self._block = np.repeat(np.arange(len(gains)), np.diff(blocks.starts))

    def __call__(self, choices: Choices, floor: float, ceiling: float) -> tuple[Ints | None, float]:
        """Return the best solution found that costs at most `ceiling`, and a cost that none is under."""
        is_within = (choices.uses <= choices.limits[:, None]).all(axis=0) & (choices.costs <= ceiling)
        kept = self._promising(choices, np.flatnonzero(is_within & ~np.isnan(self._gains)), ceiling)
        if len(np.unique(self._block[kept])) < len(choices.starts) - 1:
            return None, ceiling
        narrowed = self._narrowed(choices, kept, ceiling)
        self.work -= len(narrowed)
        if self.work < 0:
            return None, floor
        status, chosen = self._solve(choices, narrowed)
        if status == highspy.HighsModelStatus.kInfeasible and len(narrowed) == len(kept):
            return None, ceiling
        if chosen is None or status != highspy.HighsModelStatus.kOptimal:
            return chosen, floor
        cost = choices.costs[chosen].sum()
        return (chosen, cost) if cost <= ceiling else (None, ceiling)

    def _solve(self, choices: Choices, kept: Ints) -> tuple[highspy.HighsModelStatus, Ints | None]:
        highs = self._program(choices, kept)
        status = _run(highs)
        if status not in _SOUND_ENDINGS:
            self.blocks.problem.solver_error = highs.modelStatusToString(status)
            return status, None
        solution = highs.getSolution()
        return status, kept[np.array(solution.col_value) > 0.5] if solution.value_valid else None

    def _narrowed(self, choices: Choices, kept: Ints, ceiling: float) -> Ints:
        """Where the choices are too many for HiGHS, solve for a sample: that solution's cost rules more of them out."""
        while len(kept) > _MANY_CHOICES and self.work > 0:
            by_block = np.split(kept, np.flatnonzero(np.diff(self._block[kept])) + 1)
            sample = np.concatenate([_thinned(own) for own in by_block])
            self.work -= len(sample)
            _, chosen = self._solve(choices, sample)
            if chosen is None or (cost := choices.costs[chosen].sum() * (1 + SAME_COST)) >= ceiling:
                break
            ceiling = cost
            kept = np.union1d(chosen, self._promising(choices, kept[choices.costs[kept] <= ceiling], ceiling))
        return kept

    def _promising(self, choices: Choices, among: Ints, ceiling: float) -> Ints:
        kept = self._affordable(choices, among, ceiling)
        return self._undominated(choices, kept) if len(kept) else kept

    def _undominated(self, choices: Choices, among: Ints) -> Ints:
        """Keep the choices that gain more than every cheaper one of their block that counts against the same limits."""
        kinds, kept = first_alike([self._block[among], *choices.uses[:, among]]), []
        for kind in np.unique(kinds):
            alike = among[kinds == kind]
            kept.append(alike[np.diff(np.maximum.accumulate(self._gains[alike]), prepend=-np.inf) > 0])
        return np.sort(np.concatenate(kept))

    def _affordable(self, choices: Choices, among: Ints, ceiling: float) -> Ints:
        """Drop the choices that no solution holds, by Lagrange's bound.

        At any price for cost, a solution's gain less its priced cost is at least the need less the priced ceiling.
        """
        if self._need <= 0:
            return among
        among, _ = self._priced(choices, among, 0, 0)
        centre = 1 / ceiling if 0 < ceiling < np.inf else 0
        for multiples in _PRICES if centre else ():
            slacks = []
            for price in centre * multiples:
                if len(among) <= len(choices.starts):
                    return among
                among, slack = self._priced(choices, among, price, ceiling)
                slacks.append(slack)
            centre *= multiples[np.argmin(slacks)]
        return among

    def _priced(self, choices: Choices, among: Ints, price: float, ceiling: float) -> tuple[Ints, float]:
        """Return the choices that pass at one price, and by how much the best of them do."""
        worth, block = self._gains[among] - price * choices.costs[among], self._block[among]
        best = np.zeros(len(choices.starts) - 1)
        np.maximum.at(best, block, worth)
        # The most that the other blocks add: all may move if this one stays, and otherwise one fewer.
        ranked, changes = np.concatenate([np.sort(best)[::-1], [0]]), min(choices.limits[0], len(best))
        beside_none = ranked[: changes + 1].sum() - np.maximum(best, ranked[changes])
        beside_move = ranked[:changes].sum() - np.maximum(best, ranked[changes - 1])
        others = np.where(among == choices.starts[block], beside_none[block], beside_move[block])
        least = 1 - 1e-9 - price * ceiling
        return among[worth + others >= least], ranked[:changes].sum() - least

    def _program(self, choices: Choices, kept: Ints) -> highspy.Highs:
        """One binary for each choice, and one choice in each block."""
        blocks, count = len(choices.starts) - 1, len(kept)
        matrix = np.vstack([self._block[kept] == np.arange(blocks)[:, None], choices.uses[:, kept], self._gains[kept]])
        lower = np.concatenate([np.ones(blocks), np.zeros(len(choices.limits)), [self._need]])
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


def _run(highs: highspy.Highs) -> highspy.HighsModelStatus:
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
