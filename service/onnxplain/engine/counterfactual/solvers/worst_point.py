"""Find where sums of trees and terms score too low in a box, by branch and bound over sets of leaves.

A *row* stands for one choice of one block, and holds a bit for each leaf: whether the choice passes that leaf's test.
A *box* takes a run of rows for each of a few blocks, and `rest` holds the leaves that the other blocks allow. A leaf is
reached somewhere in a box exactly if it is in `rest`, and in some row of every run. So the sum of each tree's least
such leaf, plus each run's least term, is a lower bound on a score in the whole box.

A *stretch* is consecutive rows that pass the same leaves, and along which each sum's term moves one way. Its ends stand
for all of it, so a box of thousands of fine steps is bounded by looking at a few rows.
"""

from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from onnxplain.engine.arrays import Floats, Ints
from onnxplain.engine.counterfactual.solvers.leaves import Leaves, existing_bits
from onnxplain.engine.counterfactual.solvers.sums import Goal, reaches
from onnxplain.engine.jit import kernel, lean_kernel


class LeafSets(NamedTuple):
    rows: Ints  # (rows, words)
    tree: Ints  # for each leaf
    sum: Ints
    value: Floats
    terms: Floats  # (sums, rows), or with no columns if there are no terms
    stretch: Ints  # for each row
    stretch_starts: Ints  # (stretches + 1)


class Box(NamedTuple):
    near: Ints  # the first row of each run
    far: Ints  # the last


class Range(NamedTuple):
    """Bounds on each score in a box, and where to part it. Both places are -1 if the box is the same throughout."""

    least: Floats
    greatest: Floats
    leaf: int  # the least leaf of the tree whose leaves differ most
    run: int  # a run whose terms differ still more, or else -1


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
    terms = np.empty_like(leaves.terms)
    for owner in range(len(terms)):
        for choice in range(terms.shape[1]):
            terms[owner, row_of_choice[choice]] = leaves.terms[owner, choice]
    stretch = np.empty(len(rows), np.int64)
    stretch_starts = np.empty(len(rows) + 1, np.int64)
    _find_stretches(rows, terms, stretch, stretch_starts)
    return LeafSets(rows, leaves.tree, leaves.sum, leaves.value, terms, stretch, stretch_starts)


@lean_kernel
def _find_stretches(rows: Ints, terms: Floats, stretch: Ints, starts: Ints) -> None:
    count = 0
    for row in range(len(rows)):
        if row == 0 or not _continues(rows, terms, starts[count - 1], row):
            starts[count] = row
            count += 1
        stretch[row] = count - 1
    starts[count] = len(rows)


@lean_kernel
def _continues(rows: Ints, terms: Floats, start: int, row: int) -> bool:
    """Does a row belong to the stretch that runs from `start` to the row before it?"""
    for word in range(rows.shape[1]):
        if rows[row, word] != rows[start, word]:
            return False
    for owner in range(len(terms) if terms.size else 0):
        so_far = np.sign(terms[owner, row - 1] - terms[owner, start])
        if so_far * np.sign(terms[owner, row] - terms[owner, row - 1]) < 0:
            return False
    return True


@lean_kernel
def _clear_failing(column: Ints, start: int, stop: int, words: Ints, passing: int, bit: int) -> None:
    for first in range(start, stop, 64):
        failing = ~words[passing + (first - start) // 64]
        run = column[first : min(stop, first + 64)]
        for at in range(len(run)):
            run[at] &= ~(((failing >> at) & 1) << bit)


@lean_kernel
def score_at(sets: LeafSets, rest: Ints, point: Ints, reached: Ints, scores: Floats) -> None:
    """Fill in the scores at a point, which has a row for each block. `reached` is working space."""
    for word in range(len(rest)):
        reached[word] = rest[word]
    for row in point:
        for word in range(len(rest)):
            reached[word] &= sets.rows[row, word]
    score = 0.0
    owner = 0
    for word in range(len(rest)):
        bits = reached[word]
        while bits:
            leaf = 64 * word + trailing_zeros(bits)
            bits &= bits - 1
            if sets.sum[leaf] != owner:
                scores[owner] = score
                owner = sets.sum[leaf]
                score = 0.0
            score += sets.value[leaf]
    scores[owner] = score
    for owner in range(len(scores) if sets.terms.size else 0):
        for row in point:
            scores[owner] += sets.terms[owner, row]


@kernel
def range_in(sets: LeafSets, rest: Ints, box: Box) -> Range:
    reached = rest.copy()
    in_run = np.empty_like(rest)
    for run in range(len(box.near)):
        in_run.fill(0)
        for stretch in range(sets.stretch[box.near[run]], sets.stretch[box.far[run]] + 1):
            row = sets.stretch_starts[stretch]
            for word in range(len(rest)):
                in_run[word] |= sets.rows[row, word]
        reached &= in_run
    least = np.zeros(len(sets.terms))
    greatest = np.zeros(len(sets.terms))
    leaf, width = _add_leaves(sets, reached, least, greatest)
    return Range(least, greatest, leaf, _add_terms(sets, box, width, least, greatest))


@lean_kernel
def _add_leaves(sets: LeafSets, reached: Ints, least: Floats, greatest: Floats) -> tuple[int, float]:
    """Add each tree's least and greatest leaf. Return the least leaf of the widest tree, and that tree's width."""
    low = high = widest = 0.0
    owner = 0
    tree = low_leaf = widest_leaf = -1
    for word in range(len(reached)):
        bits = reached[word]
        while bits:
            leaf = 64 * word + trailing_zeros(bits)
            bits &= bits - 1
            value = sets.value[leaf]
            if sets.tree[leaf] != tree:
                tree = sets.tree[leaf]
                least[owner] += low
                greatest[owner] += high
                owner = sets.sum[leaf]
                low = np.inf
                high = value
            if value < low:
                low = value
                low_leaf = leaf
            high = max(high, value)
            if high - low > widest:
                widest = high - low
                widest_leaf = low_leaf
    least[owner] += low
    greatest[owner] += high
    return widest_leaf, widest


@lean_kernel
def _add_terms(sets: LeafSets, box: Box, widest: float, least: Floats, greatest: Floats) -> int:
    """Add each run's least and greatest term. Return the run in which they differ most, if by `widest` or more.

    Equal terms of different values may round differently, so only a run of one row, or of no terms, cannot be parted.
    """
    widest_run = -1
    for run in range(len(box.near) if sets.terms.size else 0):
        width = 0.0
        has_terms = False
        for owner in range(len(least)):
            low = high = sets.terms[owner, box.near[run]]
            for stretch in range(sets.stretch[box.near[run]], sets.stretch[box.far[run]] + 1):
                first = sets.terms[owner, max(box.near[run], sets.stretch_starts[stretch])]
                last = sets.terms[owner, min(box.far[run], sets.stretch_starts[stretch + 1] - 1)]
                low = min(low, first, last)
                high = max(high, first, last)
            least[owner] += low
            greatest[owner] += high
            width += high - low
            has_terms |= low != 0 or high != 0
        if has_terms and width >= widest and box.near[run] < box.far[run]:
            widest = width
            widest_run = run
    return widest_run


@kernel
def halves(sets: LeafSets, box: Box, scores: Range) -> tuple[Box, Box]:
    """Part a box halfway along a run, or where a leaf's test first changes its answer. Return the near part first."""
    near = Box(box.near, box.far.copy())
    far = Box(box.near.copy(), box.far)
    if scores.run >= 0:
        near.far[scores.run] = (box.near[scores.run] + box.far[scores.run]) // 2
        far.near[scores.run] = near.far[scores.run] + 1
        return near, far
    leaf = scores.leaf
    for run in range(len(box.near)):
        for stretch in range(sets.stretch[box.near[run]], sets.stretch[box.far[run]]):
            row = sets.stretch_starts[stretch + 1] - 1
            if ((sets.rows[row, leaf // 64] ^ sets.rows[row + 1, leaf // 64]) >> (leaf % 64)) & 1:
                near.far[run] = row
                far.near[run] = row + 1
                return near, far
    return near, far


@lean_kernel
def work_in(sets: LeafSets, box: Box) -> int:
    """Return the work of bounding a box."""
    stretches = 0
    for run in range(len(box.near)):
        stretches += sets.stretch[box.far[run]] - sets.stretch[box.near[run]]
    work = sets.rows.shape[1] * (8 + stretches // 8)
    return int(work + len(sets.terms) * (16 + stretches // 4) if sets.terms.size else work)


@kernel
def low_points(sets: LeafSets, rest: Ints, whole: Box, goal: Goal, limit: int, work: int) -> tuple[Ints, int]:
    """Return up to `limit` points of a box that miss a goal, far ones first, and the work left.

    If they are fewer than `limit` and the work left is not negative, any other such point reaches the same values as
    one of them, in every tree and term.
    """
    points = np.empty((limit, len(whole.near)), np.int64)
    found = 0
    waiting = [whole]
    while waiting and found < limit and work >= 0:
        box = waiting.pop()
        work -= work_in(sets, box)
        scores = range_in(sets, rest, box)
        if reaches(goal, scores.least):
            continue
        if max(scores.leaf, scores.run) < 0 or (limit == 1 and not reaches(goal, scores.greatest)):
            for run in range(len(box.far)):
                points[found, run] = box.far[run]
            found += 1
            continue
        near, far = halves(sets, box, scores)
        waiting.append(near)
        waiting.append(far)
    return points[:found], work
