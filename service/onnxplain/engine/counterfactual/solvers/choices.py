"""Restate a problem for the solvers, where the model is trees or a sum.

A block's points that the model cannot tell apart are one choice, at the cost of the cheapest. Support, and rules too
large to fold into a block, are left out, and the target is eased by what float32 can lose. So nothing is cheaper than
a solver's answer, which `judge` then tests.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from onnxplain.engine.arrays import Bools, Columns, Floats, Ints
from onnxplain.engine.counterfactual.actions import Lever, Points, combine
from onnxplain.engine.counterfactual.problem import Problem
from onnxplain.engine.counterfactual.solvers.relaxation import Form
from onnxplain.engine.model.function import Ensemble
from onnxplain.engine.model.model import Model
from onnxplain.engine.trees.ensemble import Trees, matching_range

_MAX_POINTS = 250_000
_CHUNK = 16_384
# A block's choices times the splits on it: the bits that the trees' solver holds for it.
_MAX_BITS = 2**28


class Choices(NamedTuple):
    """Every block's choices, end to end. A block's first is no change, and its costs ascend."""

    starts: Ints  # (blocks + 1)
    costs: Floats
    uses: Ints  # (limits, choices): the chosen ones' sum in each row is at most its limit. Row 0 counts changes.
    limits: Ints


@dataclass(frozen=True, eq=False)
class Block:
    levers: list[int]
    points: Points  # for its own levers, cheapest first
    costs: Floats
    cells: Ints  # each point's choice, as the index of its cheapest point
    choices: Ints  # those indices
    columns: Ints  # the prepared columns that it moves
    prepared: Floats  # (columns, choices)
    across: Ints  # for each choice, the next one if a bridged gap lies between them, and otherwise itself


class Blocks:
    """Every point that costs at most `reach`, block by block. No proof goes beyond the cost `horizon`."""

    def __init__(self, problem: Problem, form: Form, reach: float) -> None:
        self.problem, self.form, self.reach, self.horizon = problem, form, reach, problem.lattice.solver_horizon
        function = form.function
        self._owners = function.feature_of_column
        self._cuts = cuts_of(problem.model, form) if isinstance(form.structure, Ensemble) else None
        listed = [self._list(levers) for levers in form.ties]
        moved, pieces = np.flatnonzero(np.isin(self._owners, list(problem.movers))), []
        longest = max(map(len, listed))
        for start in range(0, longest, _CHUNK):
            # No column depends on two blocks, so one row can carry a point of each.
            points = np.zeros((min(_CHUNK, longest - start), len(problem.lattice.levers)), int)
            for levers, offsets in zip(form.ties, listed, strict=True):
                points[: max(0, len(offsets) - start), levers] = offsets[start : start + _CHUNK]
            pieces.append(function.preprocess(problem.rows(points))[:, moved])
        prepared = dict(zip(moved.tolist(), np.concatenate(pieces).T, strict=True))
        self.blocks = [self._block(*block, prepared) for block in zip(form.ties, listed, strict=True)]
        self.starts = np.cumsum([0, *(len(block.choices) for block in self.blocks)])
        self.costs = np.concatenate([block.costs[block.choices] for block in self.blocks])

    def choices(self, failed: list[Ints]) -> Choices:
        """State the problem's limits on the choices, and rule out the solutions that failed."""
        problem = self.problem
        uses = np.hstack([problem.limited[:, b.levers] @ (b.points[b.choices] != 0).T for b in self.blocks])
        cuts = np.zeros((len(failed), len(self.costs)), np.int8)
        for cut, chosen in zip(cuts, failed, strict=True):
            cut[chosen] = 1
        limits = np.append(problem.limits, np.full(len(failed), len(self.blocks) - 1))
        return Choices(self.starts, self.costs, np.ascontiguousarray(np.vstack([uses.astype(np.int8), cuts])), limits)

    def points(self, chosen: Ints, ceiling: float, most: int) -> Points | None:
        """List the points that a solution stands for, up to a cost and cheapest first; or None if over `most`."""
        cells = [b.choices[at] for b, at in zip(self.blocks, chosen - self.starts[:-1], strict=True)]
        members = [np.flatnonzero(block.cells == cell) for block, cell in zip(self.blocks, cells, strict=True)]
        extras = [block.costs[at] - block.costs[at[0]] for block, at in zip(self.blocks, members, strict=True)]
        if (picks := combine(extras, ceiling - self.costs[chosen].sum(), len(extras), most)) is None:
            return None
        return self._join([at[picked] for at, picked in zip(members, picks, strict=True)])

    def cheapest_point(self, chosen: Ints) -> Points:
        return self._join([b.choices[[at]] for b, at in zip(self.blocks, chosen - self.starts[:-1], strict=True)])

    def gaps_after(self, chosen: Ints) -> dict[int, tuple[int, int]]:
        """Return, by feature, the steps at the ends of the gaps that a solution stands for too."""
        gaps = {}
        for block, choice in zip(self.blocks, chosen - self.starts[:-1], strict=True):
            if block.across[choice] != choice:
                lever = self.problem.lattice.levers[block.levers[0]]
                near, far = lever.steps[lever.own + block.points[block.choices[[choice, block.across[choice]]], 0]]
                gaps[lever.feature] = (int(near), int(far))
        return gaps

    def _bridged(self, levers: list[int]) -> Lever | None:
        """Return a block's lever if it is bridged. Such a lever is alone in its block."""
        lever = self.problem.lattice.levers[levers[0]]
        return lever if lever.feature in self.problem.lattice.listing.bridged else None

    def _join(self, picks: list[Ints]) -> Points:
        points = np.zeros((len(picks[0]), len(self.problem.lattice.levers)), int)
        for block, picked in zip(self.blocks, picks, strict=True):
            points[:, block.levers] = block.points[picked]
        return points

    def _list(self, levers: list[int]) -> Points:
        """List a block's points that break no rule of its own; if they are too many, the cheapest."""
        problem, lattice = self.problem, self.problem.lattice
        bridged = self._bridged(levers)
        if len(levers) == 1:
            offsets, costs = lattice.levers[levers[0]].by_cost
            # A gap that starts within reach is known by its far end.
            offsets = offsets[: None if bridged else costs.searchsorted(self.reach, "right"), None]
        else:
            ceiling = min(self.reach, sum(lattice.levers[lever].costs.max() for lever in levers) * 1.01)
            while (cheaper := lattice.cheaper(levers, ceiling, problem.max_changes, _MAX_POINTS)) is None:
                ceiling = 0.8 * ceiling if ceiling > 1e-12 else -1  # even the free points may be too many
                self.horizon = min(self.horizon, max(ceiling, 0))
            offsets = cheaper if len(cheaper) else np.zeros((1, len(levers)), int)
        if own := [condition for condition in problem.conditions if condition.levers <= set(levers)]:
            points = np.zeros((len(offsets), len(lattice.levers)), int)
            points[:, levers] = offsets
            rows = problem.rows(points)
            kept = np.all([condition.holds(rows) for condition in own], axis=0)
            if bridged:  # the values in the gap after one may keep a rule that it breaks
                kept |= _borders_a_gap(bridged)[bridged.own + offsets[:, 0]]
            offsets = offsets[kept]
        return offsets

    def _block(self, levers: list[int], offsets: Points, prepared: dict[int, Columns]) -> Block:
        problem = self.problem
        columns = [column for column in prepared if problem.movers[self._owners[column]].issubset(levers)]
        values = np.array([prepared[column][: len(offsets)] for column in columns], float).reshape(-1, len(offsets))
        seen = values if self._cuts is None else [self._cuts.cell(*pair) for pair in zip(columns, values, strict=True)]
        cells = first_alike([*(offsets != 0).T, *seen])
        choices = np.flatnonzero(cells == np.arange(len(cells)))
        moves = [problem.lattice.levers[lever] for lever in levers]
        costs = np.sum([lever.costs[lever.own + at] for lever, at in zip(moves, offsets.T, strict=True)], axis=0)
        if self._cuts and len(choices) > (most := _MAX_BITS // (self._cuts.splits[columns].sum() + 1)):
            self.horizon, choices = min(self.horizon, costs[choices[most]]), choices[:most]
        across: Ints = np.arange(len(choices))
        if (bridged := self._bridged(levers)) and self._cuts is None:
            across = _across_gaps(bridged, offsets[choices, 0])
        return Block(levers, offsets, costs, cells, choices, np.array(columns, int), values[:, choices], across)


def _borders_a_gap(lever: Lever) -> Bools:
    is_gap = np.diff(lever.steps) > 1
    return np.asarray(np.append(is_gap, False) | np.append(False, is_gap))


def _across_gaps(lever: Lever, offsets: Ints) -> Ints:
    """Return, for each of some offsets, the next one outward if unlisted steps lie between, and otherwise itself."""
    unlisted = lever.steps[lever.own + offsets] - offsets
    across = np.arange(len(offsets))
    for side in (np.flatnonzero(offsets > 0), np.flatnonzero(offsets < 0)):
        outward = side[np.argsort(np.abs(offsets[side]))]
        is_gap = np.diff(unlisted[outward]) != 0
        across[outward[:-1][is_gap]] = outward[1:][is_gap]
    return across


def cuts_of(model: Model, form: Form) -> "Cuts":
    ensemble = form.structure
    assert isinstance(ensemble, Ensemble)
    return model.cached(("cuts", form.function), lambda: Cuts(ensemble.trees, len(form.function.feature_of_column)))


class Cuts:
    """Where, along each prepared column, some tree may take another branch."""

    def __init__(self, trees: Trees, columns: int) -> None:
        is_split, sizes = trees.right >= 0, trees.members_to - trees.members_from
        self.splits = np.bincount(trees.column[is_split], minlength=columns)
        members = trees.members[np.arange(sizes.sum()) + np.repeat(trees.members_to - np.cumsum(sizes), sizes)]
        column = np.concatenate([trees.column[is_split], np.tile(np.repeat(trees.column, sizes), 2)])
        least, greatest = matching_range(members, np.repeat(trees.truncates, sizes))
        cuts = np.concatenate([trees.threshold[is_split], greatest, np.nextafter(least, -np.inf)])
        # A missing value sorts after infinity, and so has a cell to itself.
        self._cuts = [np.unique(np.append(cuts[column == at], np.inf)) for at in range(columns)]

    def cell(self, column: int, values: Floats) -> Ints:
        return self._cuts[column].searchsorted(values) * bool(self.splits[column])


def first_alike(keys: list[Floats | Ints]) -> Ints:
    """Return, for each position, the first one at which every key is the same."""
    order = np.lexsort(keys)
    is_new = np.concatenate([[True], np.any([key[order[1:]] != key[order[:-1]] for key in keys], axis=0)])
    firsts = np.empty_like(order)
    firsts[order] = order[is_new][np.cumsum(is_new) - 1]
    return firsts
