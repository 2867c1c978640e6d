"""Find where trees score too low in a box, by branch and bound over sets of leaves.

A *row* stands for one choice of one block, and holds a bit for each leaf: whether the choice passes that leaf's test.
A *box* takes a run of rows for each of a few blocks, and `rest` holds the leaves that the other blocks allow. A leaf is
reached somewhere in a box exactly if it is in `rest`, and in some row of every run. So the sum of each tree's least
such leaf is a lower bound on the whole box.
"""

from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from onnxplain.engine.arrays import Floats, Ints
from onnxplain.engine.counterfactual.solvers.leaves import Leaves, existing_bits
from onnxplain.engine.jit import kernel, lean_kernel


class LeafSets(NamedTuple):
    rows: Ints  # (rows, words)
    tree: Ints  # for each leaf
    value: Floats


class Box(NamedTuple):
    near: Ints  # the first row of each run
    far: Ints  # the last


class Range(NamedTuple):
    """Bounds on the score in a box."""

    least: float
    greatest: float
    leaf: int  # the least leaf of the tree whose leaves differ most, or -1 if the score is the same throughout


@kernel
def leaf_sets(leaves: Leaves, starts: Ints, row_of_choice: Ints) -> LeafSets:
    """Turn each leaf's sets of choices into each choice's set of leaves. `starts` has each block's first choice."""
    count = len(leaves.tree)
    rows = np.empty((starts[-1], (count + 63) // 64), np.int64)
    column = np.empty(starts[-1], np.int64)
    for word in range(rows.shape[1]):
        column.fill(existing_bits(count, word))
        for leaf in range(64 * word, min(count, 64 * word + 64)):
            for test in range(leaves.tests_from[leaf], leaves.tests_from[leaf + 1]):
                block = leaves.block[test]
                _clear_failing(column, starts[block], starts[block + 1], leaves.words, leaves.passing[test], leaf % 64)
        for choice in range(len(column)):
            rows[row_of_choice[choice], word] = column[choice]
    return LeafSets(rows, leaves.tree, leaves.value)


@lean_kernel
def _clear_failing(column: Ints, start: int, stop: int, words: Ints, passing: int, bit: int) -> None:
    for first in range(start, stop, 64):
        failing = ~words[passing + (first - start) // 64]
        run = column[first : min(stop, first + 64)]
        for at in range(len(run)):
            run[at] &= ~(((failing >> at) & 1) << bit)


@lean_kernel
def score_at(sets: LeafSets, rest: Ints, point: Ints, reached: Ints) -> float:
    """Return the score at a point, which has a row for each block. `reached` is working space."""
    for word in range(len(rest)):
        reached[word] = rest[word]
    for row in point:
        for word in range(len(rest)):
            reached[word] &= sets.rows[row, word]
    score = 0.0
    for word in range(len(rest)):
        bits = reached[word]
        while bits:
            score += sets.value[64 * word + trailing_zeros(bits)]
            bits &= bits - 1
    return score


@kernel
def range_in(sets: LeafSets, rest: Ints, box: Box) -> Range:
    reached = rest.copy()
    in_run = np.empty_like(rest)
    for run in range(len(box.near)):
        in_run.fill(0)
        for row in range(box.near[run], box.far[run] + 1):
            for word in range(len(rest)):
                in_run[word] |= sets.rows[row, word]
        reached &= in_run
    return _range_of(sets, reached)


@lean_kernel
def _range_of(sets: LeafSets, reached: Ints) -> Range:
    least = greatest = low = high = widest = 0.0
    tree = low_leaf = widest_leaf = -1
    for word in range(len(reached)):
        bits = reached[word]
        while bits:
            leaf = 64 * word + trailing_zeros(bits)
            bits &= bits - 1
            value = sets.value[leaf]
            if sets.tree[leaf] != tree:
                tree = sets.tree[leaf]
                least += low
                greatest += high
                low = np.inf
                high = value
            if value < low:
                low = value
                low_leaf = leaf
            high = max(high, value)
            if high - low > widest:
                widest = high - low
                widest_leaf = low_leaf
    return Range(least + low, greatest + high, widest_leaf)


@kernel
def halves(sets: LeafSets, box: Box, leaf: int) -> tuple[Box, Box]:
    """Part a box where a leaf's test first changes its answer. Return the near part, and then the far one."""
    near = Box(box.near, box.far.copy())
    far = Box(box.near.copy(), box.far)
    for run in range(len(box.near)):
        for row in range(box.near[run], box.far[run]):
            if ((sets.rows[row, leaf // 64] ^ sets.rows[row + 1, leaf // 64]) >> (leaf % 64)) & 1:
                near.far[run] = row
                far.near[run] = row + 1
                return near, far
    return near, far


@kernel
def low_points(sets: LeafSets, rest: Ints, whole: Box, required: float, limit: int, work: int) -> tuple[Ints, int]:
    """Return up to `limit` points of a box that score under `required`, far ones first, and the work left.

    If they are fewer than `limit` and the work left is not negative, any other such point reaches the same values as
    one of them, in every tree.
    """
    points = np.empty((limit, len(whole.near)), np.int64)
    found = 0
    waiting = [whole]
    while waiting and found < limit and work >= 0:
        box = waiting.pop()
        work -= len(rest) * (8 + (box.far - box.near).sum() // 8)
        scores = range_in(sets, rest, box)
        if scores.least >= required:
            continue
        if scores.leaf < 0 or (limit == 1 and scores.greatest < required):
            for run in range(len(box.far)):
                points[found, run] = box.far[run]
            found += 1
            continue
        near, far = halves(sets, box, scores.leaf)
        waiting.append(near)
        waiting.append(far)
    return points[:found], work
