"""Exact pairwise Shapley interactions of a tree ensemble: the sum of what each of its boxes pays each pair.

As with values, a box's payout depends on a record only through its mask, so each distinct mask in a block of records
is worked out once. A record's sums run in the same order whatever its neighbours, so they give the very same numbers.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from onnxplain.arrays import Floats, Ints, inline_kernel, lean_kernel
from onnxplain.attribution.shapley.boxes import SLOTS, Masks, Splits, Tallies, descend, levels, scatter
from onnxplain.attribution.shapley.intrinsics import count_bits, lowest_bit
from onnxplain.attribution.shapley.pairs import walk_pairs
from onnxplain.attribution.shapley.trees import TreeExplainer
from onnxplain.attribution.shapley.weights import order_shares, pair_index, pair_share, shapley_shares
from onnxplain.model.function import Columns
from onnxplain.model.trees import Trees

_BLOCK = 256
_RECENT_BITS = 10


class _Work(NamedTuple):
    """Room for one pass over a block of records."""

    stack: Masks
    recent: NDArray[np.uint32]  # by a mask's hash: the last record whose payout was worked out for it
    found: NDArray[np.uint32]  # for each record, the one with the same mask that holds its payout
    slot_players: Ints
    payouts: Floats  # (records, pairs of slots), where slots low < high are at high (high - 1) / 2 + low
    crossed: Floats  # by slot: what it gets with each slot that the record fails
    totals: Floats  # (pairs of players, records)


def tree_interactions(explainer: TreeExplainer, players: int, columns: Columns) -> Floats:
    """Return (records, pairs), in the order of `itertools.combinations`."""
    trees, splits, records = explainer.trees, explainer.splits, np.ascontiguousarray(columns, np.float64)
    height, totals = levels(splits), np.empty((math.comb(players, 2), len(records)))
    slot_pairs = math.comb(int(splits["width"].max(initial=0)), 2)
    for start in range(0, len(records), _BLOCK):
        block = np.ascontiguousarray(records[start : start + _BLOCK].T)
        count = block.shape[1]
        work = _Work(
            np.zeros((height, count), np.uint32),
            np.zeros(1 << _RECENT_BITS, np.uint32),
            np.zeros(count, np.uint32),
            np.zeros(SLOTS, np.int64),
            np.zeros((count, slot_pairs)),
            np.zeros(SLOTS),
            np.zeros((len(totals), count)),
        )
        _add_boxes(trees, splits, explainer.payouts.tallies, order_shares(SLOTS), block, players, work)
        totals[:, start : start + _BLOCK] = work.totals
    if len(roots := explainer.walked_roots):
        shares, unused = shapley_shares(int(trees.depth.max())), np.zeros((len(records), players))
        walk_pairs(trees, roots, explainer.column_players, shares, records, explainer.baseline, unused, totals)
    return totals.T


@lean_kernel
def _add_boxes(
    trees: Trees, splits: Splits, tallies: Tallies, shares: Floats, columns: Floats, players: int, work: _Work
) -> None:
    records, (stack, recent, found, slot_players, payouts, _, totals) = columns.shape[1], work
    for index in range(len(splits)):
        split = splits[index]
        descend(trees, split, columns, stack, records)
        slot_players[split.slot], box, pays = split.player, np.uint16(split.level + 1), False
        for record in range(records):
            mask = stack[box, record]
            earlier = recent[scatter(mask, _RECENT_BITS)]
            if earlier < record and stack[box, earlier] == mask:
                found[record] = found[earlier]
            else:
                found[record] = recent[scatter(mask, _RECENT_BITS)] = record
                pays |= _pay(tallies, shares, index, split, mask, record, work)
        slots = 0
        for high in range(split.width if pays else 0):
            for low in range(high):
                pair = np.uint64(pair_index(slot_players[low], slot_players[high], players))
                for record in range(records):
                    totals[pair, record] += payouts[found[record], slots]
                slots += 1


@inline_kernel
def _pay(tallies: Tallies, shares: Floats, index: int, split: Any, mask: Any, record: int, work: _Work) -> bool:
    """Write what one box pays each pair of slots for a mask, and say whether any mixture reaches the box."""
    payouts, crossed, weight = work.payouts, work.crossed, split.weight / tallies.rows
    failed, both_failed, reached = np.int64(count_bits(mask)), 0.0, False
    for slots in range(split.width * (split.width - 1) // 2):
        payouts[record, slots] = 0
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
                payouts[record, (high * (high - 1) >> 1) + low] += both
    slots = 0
    for high in range(split.width if reached else 0):
        for low in range(high):
            if mask >> high & 1:
                payouts[record, slots] = both_failed if mask >> low & 1 else crossed[low]
            elif mask >> low & 1:
                payouts[record, slots] = crossed[high]
            slots += 1
    for slot in range(split.width):
        crossed[slot] = 0
    return reached
