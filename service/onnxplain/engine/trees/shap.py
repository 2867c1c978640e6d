"""Exact Shapley values of a tree ensemble: the sum of what each of its boxes pays."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from onnxplain.engine.arrays import Columns, Floats, Ints
from onnxplain.engine.jit import inline_kernel, lean_kernel
from onnxplain.engine.trees.contributions import Payouts, new_payouts, pay, remembered, table, vectors
from onnxplain.engine.trees.ensemble import Trees, goes_left
from onnxplain.engine.trees.intrinsics import LANES, add_lanes, count_bits
from onnxplain.engine.trees.pairwise import walk_pairs
from onnxplain.engine.trees.path_masks import SLOTS, Masks, Splits, descend, lay_out, levels, scatter, tally
from onnxplain.engine.trees.weights import Shares, shapley_shares

# Records in one pass. Larger blocks reread the payouts less often; smaller ones keep the sums in the nearest cache.
_BLOCK = 512
_MIN_BLOCK = 4  # fewer records are quicker one by one
_MAX_TALLIES = 1 << 25  # 256 MB
_RECENT_BITS = 10


class _Work(NamedTuple):
    """Room for one pass over a block of records."""

    stack: Masks
    found: NDArray[np.uint32]  # where each record's payout from the current box is
    recent: NDArray[np.uint32]  # by a mask's hash: the last record that had it, for payouts that are not kept
    sums: NDArray[np.int32]  # (SLOTS / LANES × records, LANES)
    settled: NDArray[np.int32]  # (SLOTS, records): how much of each sum has gone to players
    slot_players: NDArray[np.uint16]
    totals: Floats  # (players, records)
    running: NDArray[np.int32]  # one slot's sums, side by side so that settling them takes vectors


class TreeExplainer:
    def __init__(
        self,
        trees: Trees,
        column_players: Ints,
        players: int,
        baseline: Columns,
        shares: Callable[[int], Shares] = shapley_shares,
    ) -> None:
        """`shares` makes it another method's values, such as occlusion's."""
        self.column_players, self._players, self._shares = column_players, players, shares
        self.baseline = np.ascontiguousarray(baseline, np.float64)
        splits = lay_out(trees, column_players)
        tree_of_split = np.cumsum(splits["parent"] == 0) - 1
        boxed = np.bincount(tree_of_split, splits["width"] > SLOTS, len(trees.roots)) == 0
        splits, tree_of_split = splits[boxed[tree_of_split]], tree_of_split[boxed[tree_of_split]]
        tallies = tally(trees, splits, np.ascontiguousarray(self.baseline.T), _MAX_TALLIES)
        boxed[tree_of_split[len(tallies.starts) - 1 :]] = False
        self.trees, self.splits = trees, splits[boxed[tree_of_split]]
        # Paths with more players than a mask has bits, and trees whose masks would not fit in memory.
        self.walked_roots = trees.roots[~boxed]
        self.payouts = new_payouts(trees, self.splits, tallies, shares(SLOTS), _BLOCK)
        self._levels = levels(self.splits)

    @property
    def nbytes(self) -> int:
        return 2 * self.payouts.tallies.masks.nbytes + self.payouts.places.nbytes + self.payouts.rows.nbytes

    def __call__(self, columns: Columns) -> Floats:
        trees, splits, payouts = self.trees, self.splits, self.payouts
        records, values = np.ascontiguousarray(columns, np.float64), np.zeros((len(columns), self._players))
        size = _BLOCK if len(records) >= _MIN_BLOCK else 1
        for start in range(0, len(records), size):
            block = records[start : start + size]
            work = _new_work(self._levels, self._players, len(block))
            if size == 1:
                _explain_one(trees, splits, payouts, block[0], np.empty(len(splits), np.uint32), work)
            else:
                _explain_block(trees, splits, payouts, np.ascontiguousarray(block.T), work)
            values[start : start + size] = work.totals.T
        if len(self.walked_roots):
            shares = self._shares(int(trees.depth.max()))
            walk_pairs(trees, self.walked_roots, self.column_players, shares, records, self.baseline, values)
        return values


def _new_work(levels: int, players: int, records: int) -> _Work:
    return _Work(
        np.zeros((levels, records), np.uint32),
        np.empty(records, np.uint32),
        np.zeros(1 << _RECENT_BITS, np.uint32),
        vectors(SLOTS // LANES * records),
        np.zeros((SLOTS, records), np.int32),
        np.zeros(SLOTS, np.uint16),
        np.zeros((players, records)),
        np.empty(records, np.int32),
    )


@lean_kernel
def _explain_one(trees: Trees, splits: Splits, payouts: Payouts, record: Floats, masks: Masks, work: _Work) -> None:
    """Do for one record what `_explain_block` does for many. Its time goes in waiting for memory, so it has few
    branches to mispredict, and finds all the masks first: then many payouts can be on their way at once.
    """
    starts, places, stack, most_absent = payouts.starts, payouts.places, work.stack, payouts.shares.most_absent
    for index in range(len(splits)):
        split = splits[index]
        value, mask, bit = record[split.column], stack[split.parent, 0], np.uint32(1 << split.slot)
        left = (value <= split.threshold) | (split.missing_left & (value != value))
        if split.is_set:
            left = goes_left(trees, split.node, value)
        masks[index] = stack[np.uint16(split.level + 1), 0] = mask | bit * left
        stack[split.level, 0] = mask | bit * (not left)
    for index in range(len(splits)):
        split, mask, quantum = splits[index], masks[index], payouts.quanta[index]
        _settle(work, split.slot, quantum, 1)
        work.slot_players[split.slot] = split.player
        if count_bits(mask) <= most_absent:
            row = int(places[np.uint64(starts[index] + mask)] if starts[index] >= 0 else 0)
            if row == 0:
                row = remembered(payouts, index, split, mask)
                if row == 0:
                    pay(payouts, index, split, mask, 0)
            add_lanes(work.sums, 0, payouts.rows, row)
            for part in range(1, (split.width + LANES - 1) // LANES):
                add_lanes(work.sums, part, payouts.rows, row + part)
        for slot in range(split.slots_to_settle):
            _settle(work, slot, quantum, 1)


@lean_kernel
def _explain_block(trees: Trees, splits: Splits, payouts: Payouts, columns: Floats, work: _Work) -> None:
    """Add a block's payouts to the totals. They are first summed by slot, a vector at a time; a slot's sum moves
    to its player when another player takes the slot, or the tree ends.
    """
    records, stack, found, sums, slot_players = columns.shape[1], work.stack, work.found, work.sums, work.slot_players
    for index in range(len(splits)):
        split = splits[index]
        descend(trees, split, columns, stack, records)
        if slot_players[split.slot] != split.player:
            _settle(work, split.slot, payouts.quanta[index], records)
            slot_players[split.slot] = split.player
        box, first = np.uint16(split.level + 1), table(payouts, index, split, records)
        if first:
            for record in range(records):
                add_lanes(sums, record, payouts.rows, first + stack[box, record])
        else:
            _find_payouts(payouts, index, split, work, records)
            for part in range((split.width + LANES - 1) // LANES):
                for record in range(records):
                    add_lanes(sums, part * records + record, payouts.rows, found[record] + part)
        for slot in range(split.slots_to_settle):
            _settle(work, slot, payouts.quanta[index], records)


@inline_kernel
def _find_payouts(payouts: Payouts, index: int, split: Any, work: _Work, records: int) -> None:
    """Note where each record's payout from a box is: among those that are kept, or else in the scratch rows."""
    start, places, stack, found, recent = payouts.starts[index], payouts.places, work.stack, work.found, work.recent
    box, height, least = np.uint16(split.level + 1), (split.width + LANES - 1) // LANES, np.uint32(start >= 0)
    for record in range(records if payouts.shares.most_absent == 1 else 0):
        mask = stack[box, record]  # With two bits it pays nothing, here or below, so all such masks can be one.
        stack[box, record] = 3 if mask & (mask - 1) else mask
    for record in range(records if least else 0):
        found[record] = place = places[np.uint64(start + stack[box, record])]
        least = min(least, place)
    for record in range(0 if least else records):
        if start >= 0 and found[record]:
            continue
        mask = stack[box, record]
        found[record] = remembered(payouts, index, split, mask)
        if found[record] == 0:
            earlier = recent[scatter(mask, _RECENT_BITS)]
            if earlier < record and stack[box, earlier] == mask:
                found[record] = found[earlier]
            else:
                found[record], recent[scatter(mask, _RECENT_BITS)] = record * height, record
                pay(payouts, index, split, mask, record * height)


@inline_kernel
def _settle(work: _Work, slot: Any, quantum: float, records: int) -> None:
    """Give a slot's player what the slot has gained since it was last settled. The sums wrap around harmlessly."""
    sums, settled, totals, player = work.sums, work.settled, work.totals, work.slot_players[slot]
    first, lane = np.uint64(slot // LANES * records), np.uint64(slot % LANES)
    running = work.running
    for record in range(records):
        running[record] = sums[first + np.uint64(record), lane]
    for record in range(records):
        totals[player, record] += np.int32(running[record] - settled[slot, record]) * quantum
        settled[slot, record] = running[record]
