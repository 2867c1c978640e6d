"""The cheapest choices that bring a sum to a target: a small integer program, for HiGHS."""

import highspy
import numpy as np

from onnxplain.arrays import Floats, Ints
from onnxplain.counterfactual.blocks import Blocks, Choices, first_alike
from onnxplain.model.function import Additive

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
                gains.append((moves * (1 + form.drift * np.sign(moves))).sum(axis=0))
            self._need, scaled = np.sign(need), np.concatenate(gains) / (abs(need) or 1)
        self._gains = scaled.clip(-_GREATEST_LOSS, 1 + _GREATEST_LOSS * min(blocks.problem.max_changes, len(gains)))
        self._block = np.repeat(np.arange(len(gains)), np.diff(blocks.starts))

    def __call__(self, choices: Choices, floor: float, ceiling: float) -> tuple[Ints | None, float]:
        """Return the best solution found that costs at most `ceiling`, and a cost that none is under."""
        is_within = (choices.uses <= choices.limits[:, None]).all(axis=0) & (choices.costs <= ceiling)
        kept = self._affordable(choices, np.flatnonzero(is_within & ~np.isnan(self._gains)), ceiling)
        kept = self._undominated(choices, kept) if len(kept) else kept
        if len(np.unique(self._block[kept])) < len(choices.starts) - 1:
            return None, ceiling
        self.work -= len(kept)
        if self.work < 0:
            return None, floor
        highs = self._program(choices, kept)
        highs.run()
        status, chosen = highs.getModelStatus(), None
        if status == highspy.HighsModelStatus.kInfeasible:
            return None, ceiling
        if highs.getSolution().value_valid:
            chosen = kept[np.array(highs.getSolution().col_value) > 0.5]
        if chosen is None or status != highspy.HighsModelStatus.kOptimal:
            return chosen, floor
        cost = choices.costs[chosen].sum()
        return (chosen, cost) if cost <= ceiling else (None, ceiling)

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


def _scaled(costs: Floats) -> Floats:
    return costs / np.median(costs[costs > 0]) * 1e3 if costs.any() else costs
