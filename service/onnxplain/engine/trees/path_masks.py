"""A tree as a sum of boxes, and rows as bit masks of the conditions that they fail.

Give each node the value of its leftmost leaf. A tree is then its root's value plus, for each split, the right
child's value less its own wherever that child is reached. So each split is one box: a condition for each player
on its path. Players take slots in the order that they join the path, and a slot is a bit in a row's mask.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from onnxplain.engine.arrays import Floats, Ints
from onnxplain.engine.jit import inline_kernel, kernel, lean_kernel
from onnxplain.engine.trees.ensemble import Trees, goes_left

Masks = NDArray[np.uint32]
Splits = NDArray[Any]

SLOTS = 32
# One record a split, in preorder, so that a pass over the ensemble reads memory straight through.
SPLIT = np.dtype(
    [
        ("threshold", np.float64),
        ("weight", np.float64),
        ("node", np.int32),
        ("column", np.uint16),
        ("player", np.uint16),
        ("level", np.uint16),  # where in the stack of masks this split's left child goes; the right goes next to it
        ("parent", np.uint16),  # where the masks of reaching this split are
        ("slot", np.uint16),
        ("width", np.uint16),  # the slots in use on the path, with this split's
        ("slots_to_settle", np.uint16),  # at a tree's last split, the most slots that it used; otherwise 0
        ("missing_left", np.bool_),
        ("is_set", np.bool_),
    ],
    align=True,
)


class Tallies(NamedTuple):
    """All that a baseline matters by: each box's distinct masks and their counts, from `starts[split]` on."""

    starts: Ints
    masks: Masks
    counts: NDArray[np.int32]
    rows: int


@kernel
def lay_out(trees: Trees, column_players: Ints) -> Splits:
    splits = np.zeros((trees.right >= 0).sum(), SPLIT)
    leftmost = trees.value.copy()
    for node in np.flatnonzero(trees.right >= 0)[::-1]:
        leftmost[node] = leftmost[node + 1]
    deepest = np.max(trees.depth) if len(leftmost) else 0
    slot_players, widths = np.zeros(deepest + 1, np.int64), np.zeros(deepest + 2, np.int64)
    for index, node in enumerate(np.flatnonzero(trees.right >= 0)):
        split, depth, player = splits[index], trees.depth[node], column_players[trees.column[node]]
        slot = 0
        while slot < widths[depth] and slot_players[slot] != player:
            slot += 1
        slot_players[slot], widths[depth + 1] = player, max(widths[depth], slot + 1)
        is_left_child = depth > 0 and trees.depth[node - 1] == depth - 1
        split.level, split.parent = 2 * depth + 1, 2 * depth - is_left_child
        split.node, split.column, split.player = node, trees.column[node], player
        split.slot, split.width = slot, widths[depth + 1]
        split.threshold, split.missing_left = trees.threshold[node], trees.missing_left[node]
        split.is_set = trees.members_to[node] > trees.members_from[node]
        split.weight = leftmost[trees.right[node]] - leftmost[node]
        split.slots_to_settle = split.width
        if depth > 0:
            split.slots_to_settle = max(split.width, splits[index - 1].slots_to_settle)
            splits[index - 1].slots_to_settle = 0
    return splits


def levels(splits: Splits) -> int:
    """Return the height of a stack for the masks along any path. Level 0 stays zero: no row fails at a root."""
    return int(splits["level"].max(initial=0)) + 2


@inline_kernel
def descend(trees: Trees, split: Any, columns: Floats, stack: Masks, rows: int) -> None:
    """Pass the masks down to both children of a split. `columns` is (columns, rows)."""
    column, parent, left, right = split.column, split.parent, split.level, np.uint16(split.level + 1)
    bit, threshold, missing_left = np.uint32(1 << split.slot), split.threshold, split.missing_left
    if split.is_set:
        for row in range(rows):
            _pass_down(stack, parent, left, right, row, bit, goes_left(trees, split.node, columns[column, row]))
    elif missing_left:  # a missing value is not above anything
        for row in range(rows):
            _pass_down(stack, parent, left, right, row, bit, not columns[column, row] > threshold)
    else:
        for row in range(rows):
            _pass_down(stack, parent, left, right, row, bit, columns[column, row] <= threshold)


@inline_kernel
def _pass_down(stack: Masks, parent: Any, left: Any, right: Any, row: int, bit: Any, is_left: bool) -> None:
    mask, fails_right = stack[parent, row], np.uint32(bit & -np.int32(is_left))
    stack[left, row], stack[right, row] = mask | (bit ^ fails_right), mask | fails_right


@inline_kernel
def scatter(mask: Any, bits: int) -> Any:
    """Hash a mask to a number of so many bits."""
    return np.uint32(mask * np.uint32(0x9E3779B1)) >> np.uint32(32 - bits)


def tally(trees: Trees, splits: Splits, columns: Floats, most: int) -> Tallies:
    """Count each box's masks over a baseline, for as many splits as `most` masks will cover."""
    rows = columns.shape[1]
    room = min(most, int(np.minimum(rows, np.exp2(splits["width"], dtype=float)).sum()) + rows)
    tallies = Tallies(np.zeros(len(splits) + 1, np.int64), np.empty(room, np.uint32), np.empty(room, np.int32), rows)
    stack, bits = np.zeros((levels(splits), rows), np.uint32), (2 * rows).bit_length()
    done = _tally(trees, splits, columns, stack, tallies, np.full(1 << bits, -1), bits)
    used = tallies.starts[done]
    return Tallies(tallies.starts[: done + 1], tallies.masks[:used].copy(), tallies.counts[:used].copy(), rows)


@lean_kernel
def _tally(
    trees: Trees, splits: Splits, columns: Floats, stack: Masks, tallies: Tallies, places: Ints, bits: int
) -> int:
    """`places` is an open hash table into `masks`. An entry from before a box's start is stale, and counts as free."""
    starts, masks, counts, rows = tallies
    end = 0
    for index in range(len(splits)):
        split, start = splits[index], end
        if start + rows > len(masks):
            return index
        descend(trees, split, columns, stack, rows)
        box, is_narrow = np.uint16(split.level + 1), 1 << split.width <= rows // 4
        if is_narrow:  # few enough masks to count each in a place of its own
            histogram = counts[start : start + (1 << split.width)]
            histogram[:] = 0
            for row in range(rows):
                histogram[stack[box, row]] += 1
            for mask in range(len(histogram)):
                masks[end], counts[end] = mask, histogram[mask]
                end += histogram[mask] > 0
        for row in range(0 if is_narrow else rows):
            mask = stack[box, row]
            at = np.int64(mask if split.width <= bits else scatter(mask, bits))
            while places[at] >= start and masks[places[at]] != mask:
                at = (at + 1) & (len(places) - 1)
            if places[at] < start:
                places[at], masks[end], counts[end] = end, mask, 0
                end += 1
            counts[places[at]] += 1
        starts[index + 1] = end
    return len(splits)
