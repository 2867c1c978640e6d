"""Restate trees as a list of leaves, each with the choices that reach it.

A set of one block's choices is a run of 64-bit words, with a bit for each choice. Bit 0 is "no change". Choices ascend
in cost, so a set's lowest bit is its cheapest choice.
"""

from typing import NamedTuple

import numpy as np

from onnxplain.engine.arrays import Floats, Ints
from onnxplain.engine.jit import inline_kernel, kernel, lean_kernel
from onnxplain.engine.trees.ensemble import Trees, goes_left

ALL_BITS = -1


class ColumnValues(NamedTuple):
    """The value of each preprocessed column under each choice."""

    own: Floats  # the record's value in each column
    block: Ints  # the block that moves each column, or -1
    values_from: Ints  # for each column that a block moves, where in `values` its value for each choice starts
    values: Floats
    block_sizes: Ints  # in choices

    @staticmethod
    def of(own: Floats, columns: list[Ints], values: list[Floats]) -> ColumnValues:
        """Each block has the columns that it moves, and their values as (columns, choices)."""
        block_of_column = np.full(len(own), -1)
        values_from = np.zeros(len(own), int)
        filled = 0
        for block, (moved, held) in enumerate(zip(columns, values, strict=True)):
            block_of_column[moved] = block
            values_from[moved] = filled + held.shape[1] * np.arange(len(moved))
            filled += held.size
        return ColumnValues(
            own=own,
            block=block_of_column,
            values_from=values_from,
            values=np.concatenate([held.ravel() for held in values]),
            block_sizes=np.array([held.shape[1] for held in values]),
        )


class Leaves(NamedTuple):
    """Leaves, tree by tree. A leaf has one test for each block that decides it.

    A solution reaches a leaf exactly if, in each of the leaf's tests, the block's choice is in the passing set.
    """

    tree: Ints
    sum: Ints  # which of the model's sums its tree is in, ascending
    value: Floats
    tests_from: Ints  # (leaves + 1)
    block: Ints  # for each test
    passing: Ints  # for each test, where in `words` its set of choices starts
    words: Ints
    terms: Floats  # (sums, choices): what each choice adds beside the trees; (sums, 0) if none adds anything


class _Path(NamedTuple):
    """The tests on the way down to a node. A block's later test passes a subset of what its earlier one does."""

    block: Ints
    passing: Ints


@kernel
def list_leaves(trees: Trees, columns: ColumnValues, max_changes: int) -> Leaves:
    """List the leaves that a solution reaches by changing at most `max_changes` blocks, as one sum with no terms."""
    # An empty slice tells numba the type of a list's items.
    tree_of_leaf = [0][:0]
    leaf_values = [0.0][:0]
    test_blocks = [0][:0]
    test_sets = [0][:0]
    tests_from = [0]
    words = [ALL_BITS] * (columns.block_sizes.max() // 64 + 1)  # so the set that starts at 0 holds every choice
    longest = trees.depth.max() + 2
    path = _Path(np.empty(longest, np.int64), np.empty(longest, np.int64))
    listed_for = np.full(len(columns.block_sizes), -1)
    for root in np.flatnonzero(trees.depth == 0):
        # A node, how many tests lead to it, the block and set of the last, and how many blocks they force to change.
        waiting = [(int(root), 0, 0, 0, 0)]
        while waiting:
            node, tests, last_block, passing, changes = waiting.pop()
            path.block[tests] = last_block
            path.passing[tests] = passing
            while trees.right[node] >= 0 and columns.block[trees.column[node]] < 0:  # no block moves this column
                node = node + 1 if goes_left(trees, node, columns.own[trees.column[node]]) else trees.right[node]
            if trees.right[node] < 0:
                _append_tests(node, path, tests, listed_for, test_blocks, test_sets)
                tree_of_leaf.append(int(root))
                leaf_values.append(trees.value[node])
                tests_from.append(len(test_blocks))
                continue
            block = columns.block[trees.column[node]]
            size = columns.block_sizes[block]
            reaching = _reaching_set(path, tests, block)
            left = len(words)
            for word in range((size + 63) // 64):
                first = columns.values_from[trees.column[node]] + 64 * word
                going_left = _going_left(trees, node, columns.values, first, min(64, size - 64 * word))
                words.append(words[reaching + word] & going_left)
            right = len(words)
            any_left, any_right = _append_rest(reaching, left, size, words)
            if not (any_left and any_right):  # every choice goes the same way, so the split is no test
                child = node + 1 if any_left else trees.right[node]
                waiting.append((child, tests, last_block, passing, changes))
                continue
            for child, side in ((trees.right[node], right), (node + 1, left)):
                forces_a_change = words[reaching] & ~words[side] & 1
                if changes + forces_a_change <= max_changes:
                    waiting.append((child, tests + 1, block, side, changes + forces_a_change))
    return Leaves(
        tree=np.array(tree_of_leaf),
        sum=np.zeros(len(tree_of_leaf), np.int64),
        value=np.array(leaf_values),
        tests_from=np.array(tests_from),
        block=np.array(test_blocks),
        passing=np.array(test_sets),
        words=np.array(words),
        terms=np.zeros((1, 0)),
    )


@lean_kernel
def _reaching_set(path: _Path, tests: int, block: int) -> int:
    """Return the set that passes a block's last test on the path, or else the set of all choices."""
    reaching = 0
    for test in range(1, tests + 1):
        if path.block[test] == block:
            reaching = path.passing[test]
    return reaching


@lean_kernel
def _going_left(trees: Trees, node: int, values: Floats, first: int, count: int) -> int:
    """Return a word with a bit for each of `count` values from `first` on, set if the value goes left at a split."""
    bits = np.int64(0)
    for bit in range(count):
        bits |= np.int64(goes_left(trees, node, values[first + bit])) << bit
    return int(bits)


@inline_kernel
def _append_rest(whole: int, part: int, size: int, words: list[int]) -> tuple[bool, bool]:
    """Append the set of the choices in `whole` but not in `part`. Return whether `part` holds any, and the rest."""
    in_part = in_rest = 0
    for word in range((size + 63) // 64):
        words.append(words[whole + word] & ~words[part + word] & existing_bits(size, word))
        in_part |= words[part + word]
        in_rest |= words[-1]
    return in_part != 0, in_rest != 0


@inline_kernel
def existing_bits(size: int, word: int) -> int:
    """Return one word of the set of all `size` choices."""
    count = size - 64 * word
    return ALL_BITS if count >= 64 else (1 << count) - 1


@inline_kernel
def _append_tests(leaf: int, path: _Path, tests: int, listed_for: Ints, blocks: list[int], sets: list[int]) -> None:
    """Append each block's last test on the path, which implies its earlier ones."""
    for test in range(tests, 0, -1):
        block = path.block[test]
        if listed_for[block] != leaf:
            listed_for[block] = leaf
            blocks.append(block)
            sets.append(path.passing[test])
