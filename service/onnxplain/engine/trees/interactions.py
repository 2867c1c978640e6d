"""Exact pairwise Shapley interactions of a tree ensemble: the sum of what each of its boxes pays each pair.

As with values, a box's payout depends on a record only through its mask, so it is worked out once and remembered.
A record's sums run in the same order whatever its neighbours, so they give the very same numbers.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from onnxplain.engine.arrays import Columns, Floats, Ints
from onnxplain.engine.jit import lean_kernel
from onnxplain.engine.trees.ensemble import Trees
from onnxplain.engine.trees.intrinsics import count_bits, lowest_bit
from onnxplain.engine.trees.pairwise import walk_pairs
from onnxplain.engine.trees.path_masks import SLOTS, Masks, Splits, Tallies, descend, levels, scatter
from onnxplain.engine.trees.shap import TreeExplainer
from onnxplain.engine.trees.weights import order_shares, pair_index, pair_share, shapley_shares

_BLOCK = 256
_RECENT_BITS = 10
_MAX_NUMBERS = 1 << 24  # 128 MB


class _Payouts(NamedTuple):
    """A payout is a number for each pair of slots, where slots low < high are at high (high - 1) / 2 + low."""

    tallies: Tallies
    shares: Floats
    starts: NDArray[np.int32]  # each split's part of `places`, or -1 if it is too wide to have one
    places: NDArray[np.uint32]  # by mask: where its payout starts in `numbers`, or 0 if it has none yet
    numbers: Floats  # the first are scratch, for payouts not kept
    used: Ints  # one number: how many are taken
    crossed: Floats  # scratch, by slot: what it gets with each slot that the record fails


class _Work(NamedTuple):
    """Room for one pass over a block of records."""

    stack: Masks
    recent: NDArray[np.uint32]  # by a mask's hash: the last record that had it, for payouts that are not kept
    found: NDArray[np.uint32]  # where each record's payout from the current box is
    slot_players: Ints
    totals: Floats  # (pairs of players, records)


class TreeInteractions:
    def __init__(self, explainer: TreeExplainer, players: int) -> None:
        self._explainer, self._players, self._levels = explainer, players, levels(explainer.splits)
        widths, values = explainer.splits["width"].astype(np.int64), explainer.payouts
        pairs = widths * (widths - 1) // 2
        scratch = 1 + _BLOCK * int(pairs.max(initial=0))
        numbers = np.zeros(scratch + min(_MAX_NUMBERS, int((pairs << widths).sum())))
        places = np.zeros(len(values.places), np.uint32)
        self._payouts = _Payouts(
            values.tallies, order_shares(SLOTS), values.starts, places, numbers, np.array([scratch]), np.zeros(SLOTS)
        )
        self.nbytes = places.nbytes + numbers.nbytes

    def __call__(self, columns: Columns) -> Floats:
        """Return (records, pairs), in the order of `itertools.combinations`."""
        explainer, players, records = self._explainer, self._players, np.ascontiguousarray(columns, np.float64)
        trees, totals = explainer.trees, np.empty((math.comb(players, 2), len(records)))
        for start in range(0, len(records), _BLOCK):
            block = np.ascontiguousarray(records[start : start + _BLOCK].T)
            count = block.shape[1]
            work = _Work(
                np.zeros((self._levels, count), np.uint32),
                np.zeros(1 << _RECENT_BITS, np.uint32),
                np.zeros(count, np.uint32),
                np.zeros(SLOTS, np.int64),
                np.zeros((len(totals), count)),
            )
            _add_boxes(trees, explainer.splits, self._payouts, block, players, work)
            totals[:, start : start + _BLOCK] = work.totals
        if len(roots := explainer.walked_roots):
            shares, unused = shapley_shares(int(trees.depth.max())), np.zeros((len(records), players))
            walk_pairs(trees, roots, explainer.column_players, shares, records, explainer.baseline, unused, totals)
        return totals.T


@lean_kernel
def _add_boxes(trees: Trees, splits: Splits, payouts: _Payouts, columns: Floats, players: int, work: _Work) -> None:
    records, (stack, recent, found, slot_players, totals) = columns.shape[1], work
    places, numbers, used = payouts.places, payouts.numbers, payouts.used
    for index in range(len(splits)):
        split, start = splits[index], payouts.starts[index]
        descend(trees, split, columns, stack, records)
        slot_players[split.slot], box, size = (
            split.player,
            np.uint16(split.level + 1),
            split.width * (split.width - 1) >> 1,
        )
        for record in range(records if size else 0):
            mask = stack[box, record]
            found[record] = places[np.uint64(start + mask)] if start >= 0 else 0
            if found[record]:
                continue
            earlier = recent[scatter(mask, _RECENT_BITS)]
            if earlier < record and stack[box, earlier] == mask:
                found[record] = found[earlier]
                continue
            if start >= 0 and used[0] + size <= len(numbers):
                found[record] = places[start + mask] = used[0]
                used[0] += size
            else:
                found[record], recent[scatter(mask, _RECENT_BITS)] = 1 + record * size, record
            _pay(payouts, index, split, mask, numbers[found[record] : found[record] + size])
        slots = np.uint64(0)
        for high in range(split.width):
            for low in range(high):
                pair = np.uint64(pair_index(slot_players[low], slot_players[high], players))
                if records == 1:  # spared the set-up of a vector loop
                    totals[pair, 0] += numbers[found[0] + slots]
                else:
                    for record in range(records):
                        totals[pair, record] += numbers[found[record] + slots]
                slots += np.uint64(1)


@lean_kernel
def _pay(payouts: _Payouts, index: int, split: Any, mask: Any, payout: Floats) -> None:
    """Write what one box pays each pair of slots for a mask."""
    tallies, shares, crossed = payouts.tallies, payouts.shares, payouts.crossed
    weight = split.weight / tallies.rows
    failed, both_failed, reached = np.int64(count_bits(mask)), 0.0, False
    for slots in range(split.width * (split.width - 1) // 2):
        payout[slots] = 0
    for at in range(tallies.starts[index], tallies.starts[index + 1]):
        rescued = tallies.masks[at]  # the conditions that the baseline row fails, and only the record can meet
        if rescued & mask:
            continue
        count, value, reached = np.int64(count_bits(rescued)), weight * tallies.counts[at], True
        both_failed += value * pair_share(shares, count, failed, 0)
        one, both = value * pair_share(shares, count, failed, 1), value * pair_share(shares, count, failed, 2)
        while rescued:
            low, rescued = lowest_bit(rescued), np.uint32(rescued & (rescued - 1))
            crossed[low] += one
            others = rescued
            while others:
                high, others = lowest_bit(others), np.uint32(others & (others - 1))
                payout[(high * (high - 1) >> 1) + low] += both
    slots = 0
    for high in range(split.width if reached else 0):
        for low in range(high):
            if mask >> high & 1:
                payout[slots] = both_failed if mask >> low & 1 else crossed[low]
            elif mask >> low & 1:
                payout[slots] = crossed[high]
            slots += 1
    for slot in range(split.width):
        crossed[slot] = 0
