"""Exact Shapley values of a tree ensemble, box by box.

A mixture of a record and a baseline row is inside a box only if each condition that one of them fails is taken
from the other. So the box pays nothing if their masks share a bit, and otherwise what it pays each player depends
only on how many bits each mask has. A record's payout is worked out once for each distinct mask, and remembered.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from onnxplain.arrays import Floats, Ints, inline_kernel, kernel
from onnxplain.attribution.shapley.boxes import (
    SLOTS,
    Masks,
    Splits,
    Tallies,
    descend,
    lay_out,
    new_stack,
    scatter,
    tally,
)
from onnxplain.attribution.shapley.intrinsics import LANES, add_lanes, count_bits, lowest_bit
from onnxplain.attribution.shapley.pairs import walk_pairs
from onnxplain.attribution.shapley.weights import order_shares
from onnxplain.model.function import Columns
from onnxplain.model.trees import Trees

# Records in one pass. Larger blocks reread the payouts less often; smaller ones keep the sums in the nearest cache.
_BLOCK = 512
_MOST_TALLIES = 1 << 25  # 256 MB
_MOST_PLACES = 1 << 23  # 32 MB
_MOST_PAYOUTS = 1 << 22  # 128 MB
_SCRATCH = _BLOCK * SLOTS // LANES
_RECENT_BITS = 10


class _Memory(NamedTuple):
    """The payouts worked out so far. Whether one is remembered or worked out again, its numbers are the same."""

    starts: Ints  # each split's part of `places`, or -1 if it is too wide to have one
    places: NDArray[np.uint32]  # by mask: where in `payouts` it is, or 0 if nowhere yet
    payouts: Floats  # (places, LANES): one number a slot. The first rows are scratch
    used: Ints  # one number: the rows of `payouts` that are taken


class TreeExplainer:
    def __init__(self, trees: Trees, column_players: Ints, players: int, baseline: Columns) -> None:
        self._column_players, self._players = column_players, players
        self._baseline = np.ascontiguousarray(baseline, np.float64)
        splits = lay_out(trees, column_players)
        tree_of_split = np.cumsum(splits["parent"] == 0) - 1
        boxed = np.bincount(tree_of_split, splits["width"] > SLOTS, len(trees.roots)) == 0
        splits = splits[boxed[tree_of_split]]
        self._tallies = tally(trees, splits, np.ascontiguousarray(self._baseline.T), _MOST_TALLIES)
        tree_of_split = tree_of_split[boxed[tree_of_split]]
        boxed[tree_of_split[len(self._tallies.starts) - 1 :]] = False
        self._trees, self._splits = trees, splits[boxed[tree_of_split]]
        # Paths with more players than a mask has bits, and trees whose masks would not fit in memory.
        self._walked_roots = trees.roots[~boxed]
        self._shares = order_shares(max(SLOTS, int(trees.depth.max(initial=0)) if not boxed.all() else 0))
        self._memory = _new_memory(self._splits)
        self._stack = new_stack(self._splits, _BLOCK + 16)  # not a power of two, whose rows would share cache sets

    @property
    def nbytes(self) -> int:
        return 2 * self._tallies.masks.nbytes + self._memory.places.nbytes + self._memory.payouts.nbytes

    def __call__(self, columns: Columns) -> Floats:
        values = np.empty((len(columns), self._players))
        for start in range(0, len(columns), _BLOCK):
            block = np.ascontiguousarray(columns[start : start + _BLOCK].T, np.float64)
            totals = np.zeros((self._players, block.shape[1]))
            _explain(self._trees, self._splits, self._tallies, self._shares, self._memory, block, self._stack, totals)
            values[start : start + _BLOCK] = totals.T
        if len(self._walked_roots):
            records = np.ascontiguousarray(columns, np.float64)
            walk_pairs(
                self._trees, self._walked_roots, self._column_players, self._shares, records, self._baseline, values
            )
        return values


def _new_memory(splits: Splits) -> _Memory:
    """Give the narrowest boxes a place for each of their masks. Pages that are never written cost nothing."""
    sizes = 1 << splits["width"].astype(np.int64)
    narrowest = np.argsort(sizes, kind="stable")
    sizes[narrowest[np.cumsum(sizes[narrowest]) > _MOST_PLACES]] = 0
    payouts = min(_MOST_PAYOUTS, int((sizes * -(-splits["width"].astype(np.int64) // LANES)).sum()))
    return _Memory(
        np.where(sizes > 0, np.cumsum(sizes) - sizes, -1),
        np.zeros(sizes.sum(), np.uint32),
        np.zeros((_SCRATCH + payouts, LANES)),
        np.array([_SCRATCH]),
    )


@kernel
def _explain(
    trees: Trees,
    splits: Splits,
    tallies: Tallies,
    shares: Floats,
    memory: _Memory,
    columns: Floats,
    stack: Masks,
    totals: Floats,
) -> None:
    """Add every box's payouts to `totals`, which is (players, records).

    They are first summed by slot, several slots at a time. A slot's sum moves to its player when another takes it.
    """
    records = columns.shape[1]
    starts, places, payouts, used = memory
    sums, slot_players = np.zeros((SLOTS // LANES * records, LANES)), np.zeros(SLOTS, np.uint16)
    found, recent = np.empty(records, np.uint32), np.zeros(1 << _RECENT_BITS, np.uint32)
    for index in range(len(splits)):
        split = splits[index]
        descend(trees, split, columns, stack, records)
        if slot_players[split.slot] != split.player:
            _settle(sums, split.slot, totals, slot_players[split.slot])
            slot_players[split.slot] = split.player
        if split.weight == 0:
            continue
        box, start, height = np.uint16(split.level + 1), starts[index], (split.width + LANES - 1) // LANES
        complete = start >= 0
        for record in range(records if complete else 0):
            found[record] = places[np.uint64(start + stack[box, record])]
            complete &= found[record] != 0
        for record in range(0 if complete else records):
            mask = stack[box, record]
            if start >= 0 and places[start + mask]:
                found[record] = places[start + mask]
                continue
            if start >= 0 and used[0] + height <= len(payouts):
                found[record] = places[start + mask] = used[0]
                used[0] += height
            else:
                earlier = recent[scatter(mask, _RECENT_BITS)]
                if earlier < record and stack[box, earlier] == mask:
                    found[record] = found[earlier]
                    continue
                found[record], recent[scatter(mask, _RECENT_BITS)] = record * height, record
            _pay(tallies, index, split.weight, shares, mask, payouts, found[record], height)
        for part in range(height):
            for record in range(records):
                add_lanes(sums, part * records + record, payouts, found[record] + part)
    for slot in range(SLOTS):
        _settle(sums, slot, totals, slot_players[slot])


@inline_kernel
def _settle(sums: Floats, slot: Any, totals: Floats, player: Any) -> None:
    first, lane = np.uint64(slot // LANES * totals.shape[1]), np.uint64(slot % LANES)
    for record in range(totals.shape[1]):
        at = first + np.uint64(record)
        totals[player, record] += sums[at, lane]
        sums[at, lane] = 0


@kernel
def _pay(
    tallies: Tallies, index: int, weight: float, shares: Floats, mask: Any, payouts: Floats, place: Any, height: int
) -> None:
    """Work out what one box pays each slot, for a record that fails the conditions in `mask`."""
    payout = payouts[place : place + height].reshape(-1)
    payout[:] = 0
    failed, loss, weight = count_bits(mask), 0.0, weight / tallies.rows
    start, end = tallies.starts[index], tallies.starts[index + 1]
    masks, counts = tallies.masks[start:end], tallies.counts[start:end]
    for at in range(len(masks)):
        rescued = masks[at]  # the conditions that the baseline row fails, and only the record can meet
        if rescued & mask == 0:
            count = count_bits(rescued)
            gain = weight * counts[at] * shares[count, failed]
            loss += weight * counts[at] * shares[failed, count]
            while rescued:
                payout[lowest_bit(rescued)] += gain
                rescued = np.uint32(rescued & (rescued - 1))
    while mask:
        payout[lowest_bit(mask)] = -loss
        mask = np.uint32(mask & (mask - 1))
