"""Sweep every feature of a row through a tree ensemble in one walk of each tree.

A row with one feature changed follows the row's own path until a split on that feature sends it the other way. So the
walk follows the own path once, and at each split explores the other side only for the grid values that go there.
Sets of grid values are the bits of one word.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from onnxplain.engine.arrays import Bools, Floats, Ints
from onnxplain.engine.jit import inline_kernel, kernel
from onnxplain.engine.trees.ensemble import Trees, child, goes_left
from onnxplain.engine.trees.intrinsics import lowest_bit

_BITS = 63  # The word is signed.


class Splits(NamedTuple):
    """The splits on one feature."""

    nodes: Ints
    places: Ints  # the column that each tests, among the feature's own

    @classmethod
    def on(cls, trees: Trees, feature_of_column: Ints, feature: int) -> Splits:
        is_own = feature_of_column == feature
        inner = np.flatnonzero(trees.right >= 0)
        nodes = inner[is_own[trees.column[inner]]]
        return cls(nodes, np.cumsum(is_own)[trees.column[nodes]] - 1)

    def sides(self, trees: Trees, columns: Floats) -> Bools:
        """Return (values, splits): whether each goes left. `columns` is (values, the feature's own columns)."""
        return _sides(trees, self.nodes, self.places, np.ascontiguousarray(columns))


class _Pass(NamedTuple):
    """Up to `_BITS` values of each feature. Each feature has a slot."""

    slot: Ints  # by node: that of the feature which it tests, or -1
    left: Ints  # by node: the values that go left
    starts: Ints  # by slot: its first value's place among all the values
    counts: Ints  # by slot


class TreeSweep:
    def __init__(self, trees: Trees, feature_of_column: Ints, grids: Mapping[int, Floats]) -> None:
        """`grids` holds (values, own columns) for each feature that is swept."""
        self._trees = trees
        self._roots = trees.roots
        sizes = np.array([len(grid) for grid in grids.values()])
        self._points = int(sizes.sum())
        self._passes = []
        splits = [Splits.on(trees, feature_of_column, feature) for feature in grids]
        for first in range(0, max(1, sizes.max()), _BITS):
            slots = np.full(len(trees.right), -1)
            left = np.zeros(len(trees.right), np.int64)
            for slot, (own, grid) in enumerate(zip(splits, grids.values(), strict=True)):
                sides = own.sides(trees, grid[first : first + _BITS])
                slots[own.nodes] = slot
                left[own.nodes] = (1 << np.arange(len(sides))) @ sides
            starts = np.cumsum(sizes) - sizes + first
            self._passes.append(_Pass(slots, left, starts, np.clip(sizes - first, 0, _BITS)))

    def sums(self, columns: Floats) -> Floats:
        """Return (rows, every feature's values): the sum of the leaves that each changed row reaches."""
        sums = np.empty((len(columns), self._points))
        for each in self._passes:
            _sweep(self._trees, self._roots, each, columns, sums)
        return sums


@kernel
def _sides(trees: Trees, nodes: Ints, places: Ints, columns: Floats) -> Bools:
    sides = np.empty((len(columns), len(nodes)), np.bool_)
    for value in range(len(columns)):
        for split in range(len(nodes)):
            sides[value, split] = goes_left(trees, nodes[split], columns[value, places[split]])
    return sides


@kernel
def _sweep(trees: Trees, roots: Ints, swept: _Pass, columns: Floats, sums: Floats) -> None:
    """Fill in this pass's part of `sums`."""
    everything = (1 << swept.counts) - 1
    firsts = np.cumsum(swept.counts + 1) - swept.counts - 1
    # By row: how much greater the sum is at each value than at the one before, or for the first, than at the row's own.
    steps = np.zeros((len(columns), (swept.counts + 1).sum()))
    own_sums = np.zeros(len(columns))
    staying = everything.copy()  # by slot: the values that are still on the row's own path
    # The detours that are yet to be walked: where each starts, its slot, and the values that take it.
    detours = np.empty((2 * trees.depth.max() + 2 if len(roots) else 0, 3), np.int64)
    for root in roots:
        for row in range(len(columns)):
            count = 0
            node = root
            while trees.right[node] >= 0:
                is_left = goes_left(trees, node, columns[row, trees.column[node]])
                slot = swept.slot[node]
                if slot >= 0:
                    leaving = staying[slot] & (~swept.left[node] if is_left else swept.left[node])
                    staying[slot] ^= leaving
                    count = _push(detours, count, trees.right[node] if is_left else node + 1, slot, leaving)
                node = node + 1 if is_left else trees.right[node]
            own_leaf = trees.value[node]
            own_sums[row] += own_leaf

            while count:
                count -= 1
                node = detours[count, 0]
                slot = detours[count, 1]
                values = detours[count, 2]
                staying[slot] = everything[slot]
                while trees.right[node] >= 0:
                    if swept.slot[node] != slot:
                        node = child(trees, node, columns[row, trees.column[node]])
                    elif values & swept.left[node]:
                        count = _push(detours, count, trees.right[node], slot, values & ~swept.left[node])
                        values &= swept.left[node]
                        node += 1
                    else:
                        node = trees.right[node]
                _add_to_runs(steps, row, firsts[slot], values, trees.value[node] - own_leaf)
    _accumulate(swept, firsts, own_sums, steps, sums)


@inline_kernel
def _accumulate(swept: _Pass, firsts: Ints, own_sums: Floats, steps: Floats, sums: Floats) -> None:
    for row in range(len(sums)):
        for slot in range(len(firsts)):
            total = own_sums[row]
            for value in range(swept.counts[slot]):
                total += steps[row, firsts[slot] + value]
                sums[row, swept.starts[slot] + value] = total


@inline_kernel
def _push(detours: Ints, count: int, node: int, slot: int, values: int) -> int:
    """Add a detour, and return the new count. One that no value takes is overwritten by the next."""
    detours[count, 0] = node
    detours[count, 1] = slot
    detours[count, 2] = values
    return count + (values != 0)


@inline_kernel
def _add_to_runs(steps: Floats, row: int, first: int, values: int, amount: float) -> None:
    """Step up where each run of bits starts, and down where it ends."""
    ends = values ^ (values << 1)
    while ends:
        steps[row, first + lowest_bit(ends)] += amount
        amount = -amount
        ends &= ends - 1
