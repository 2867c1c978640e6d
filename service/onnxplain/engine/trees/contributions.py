"""What a box pays each player for a record, worked out once for each distinct mask and remembered.

A mixture of a record and a baseline row is inside a box only if each condition that one of them fails is taken
from the other. So the box pays nothing if their masks share a bit, and otherwise what it pays each player depends
only on how many bits each mask has.

Payouts are whole numbers of a tree's quantum, about a billionth of its range. Whole numbers add up alike in any
order, so a record gets the very same values alone as in a batch, and eight of them fit in one vector.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from onnxplain.engine.arrays import Floats, Ints
from onnxplain.engine.jit import lean_kernel
from onnxplain.engine.trees.ensemble import Trees
from onnxplain.engine.trees.intrinsics import LANES, count_bits, lowest_bit
from onnxplain.engine.trees.path_masks import SLOTS, Splits, Tallies
from onnxplain.engine.trees.weights import Shares

_MAX_PLACES = 1 << 23  # 32 MB
_MAX_ROWS = 1 << 22  # 128 MB


class Payouts(NamedTuple):
    tallies: Tallies
    shares: Shares
    quanta: Floats  # for each split
    starts: NDArray[np.int32]  # each split's part of `places`, or -1 if it is too wide to have one
    places: NDArray[np.uint32]  # by mask: the payout's first row in `rows`, or 0 if it has none yet
    rows: NDArray[np.int32]  # (rows, LANES): a number for each slot. The first are scratch, for payouts not kept
    tables: NDArray[np.uint32]  # for each split: the row from which every mask's payout follows in order, or 0
    used: Ints  # one number: how many rows are taken
    unrounded: Floats  # scratch


def new_payouts(trees: Trees, splits: Splits, tallies: Tallies, shares: Shares, records: int) -> Payouts:
    """Make room for the narrowest boxes' payouts, and scratch for so many records. Unwritten pages cost nothing."""
    widths = splits["width"].astype(np.int64)
    sizes, scratch = 1 << widths, records * SLOTS // LANES
    narrowest = np.argsort(sizes, kind="stable")
    sizes[narrowest[np.cumsum(sizes[narrowest]) > _MAX_PLACES]] = 0
    # A payout may be kept both by its mask and in a table.
    count = scratch + min(_MAX_ROWS, 2 * int((sizes * -(-widths // LANES)).sum()))
    return Payouts(
        tallies,
        shares,
        _quanta(trees)[np.searchsorted(trees.roots, splits["node"], side="right") - 1],
        np.where(sizes > 0, np.cumsum(sizes) - sizes, -1).astype(np.int32),
        np.zeros(sizes.sum(), np.uint32),
        vectors(count),
        np.zeros(len(splits), np.uint32),
        np.array([scratch]),
        np.zeros(SLOTS),
    )


def vectors(count: int) -> NDArray[np.int32]:
    """Return (count, LANES) zeros, placed so that no row straddles cache lines."""
    room = np.zeros((count + 1) * LANES, np.int32)
    return room[-room.ctypes.data % (4 * LANES) // 4 :][: count * LANES].reshape(count, LANES)


def _quanta(trees: Trees) -> Floats:
    """Return a power of two for each tree, such that its payouts sum exactly in int32, and all trees' in float64.

    A tree's first boxes make a pruned tree, whose values lie within its range: so any run of boxes pays at most
    twice that.
    """
    ranges = np.maximum(trees.leaf_ranges(), 1e-300)
    return np.asarray(np.exp2(np.ceil(np.log2(np.maximum(ranges * 2.0**-29, ranges.sum() * 2.0**-50)))))


@lean_kernel
def remembered(payouts: Payouts, index: int, split: Any, mask: Any) -> int:
    """Return the row of a box's payout for a mask, working it out if need be; or 0 if there is no room to keep it."""
    start, height = payouts.starts[index], (split.width + LANES - 1) // LANES
    if start < 0:
        return 0
    if payouts.places[start + mask] == 0 and payouts.used[0] + height <= len(payouts.rows):
        pay(payouts, index, split, mask, payouts.used[0])
        payouts.places[start + mask] = payouts.used[0]
        payouts.used[0] += height
    return int(payouts.places[start + mask])


@lean_kernel
def table(payouts: Payouts, index: int, split: Any, records: int) -> int:
    """Return the first row of a box's payouts for every mask, or 0 if they are too many to be worth working out."""
    first, size = payouts.used[0], 1 << split.width
    is_worthwhile = split.width <= LANES and 2 * size <= records and first + size <= len(payouts.rows)
    if is_worthwhile and payouts.tables[index] == 0:
        for mask in range(size):
            pay(payouts, index, split, np.uint32(mask), first + mask)
        payouts.tables[index], payouts.used[0] = first, first + size
    return int(payouts.tables[index])


@lean_kernel
def pay(payouts: Payouts, index: int, split: Any, mask: Any, row: int) -> None:
    """Write, from `row` on, what one box pays each slot for a record that fails the conditions in `mask`."""
    tallies, shares, payout = payouts.tallies, payouts.shares, payouts.unrounded
    start, end = tallies.starts[index], tallies.starts[index + 1]
    masks, counts, failed, loss = tallies.masks[start:end], tallies.counts[start:end], count_bits(mask), 0.0
    for at in range(len(masks) if failed <= shares.most_absent else 0):
        rescued = masks[at]  # the conditions that the baseline row fails, and only the record can meet
        if rescued & mask == 0:
            count = count_bits(rescued)
            gain = counts[at] * shares.gains[count, failed]
            loss += counts[at] * shares.losses[failed, count]
            while rescued:
                payout[lowest_bit(rescued)] += gain
                rescued = np.uint32(rescued & (rescued - 1))
    quanta = split.weight / tallies.rows / payouts.quanta[index]
    for slot in range((split.width + LANES - 1) // LANES * LANES):
        share = -loss if mask >> slot & 1 else payout[slot]
        payouts.rows[row + slot // LANES, slot % LANES], payout[slot] = np.rint(share * quanta), 0
