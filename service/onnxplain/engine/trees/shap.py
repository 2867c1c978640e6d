"""Interventional TreeSHAP: the exact Shapley values of a tree ensemble, against a background.

A coalition is worth the mean output when its players come from the record and the others from a background row.
Shapley values are linear in the model, and a tree is a weighted sum of path conditions (`path_masks`). So a record's
values are the sum, over all splits, of what each path condition contributes (`contributions`). A contribution depends
on the record only through its mask, so it is computed once for each mask (`cache`).

For example, take the tree "10 if a > 0 and b > 0, else 0". Only its split on b has a weight, 10, and that split's path
condition is a > 0 and b > 0. The record (a, b) = (1, 1) fails neither demand. The background has two rows:

    row       fails    the mixture is worth 10 if     a gets    b gets
    (0, 0)    a, b     a and b are both present       5         5
    (1, 0)    b        b is present                   0         10

The values are the means, 2.5 and 7.5. They add up to the record's output, 10, less the background's mean output, 0.

The kernels visit the splits in preorder. They add contributions up by slot, a vector at a time, and flush a slot's sum
to its player only when another player takes the slot or the tree ends. The invariant is that, after each split, a
player's value over the splits so far is its total plus what has not been flushed from the slots that it holds.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from onnxplain.engine.arrays import Columns, Floats, Ints
from onnxplain.engine.jit import inline_kernel, lean_kernel
from onnxplain.engine.trees.cache import Lookup, cached_place, look_up, new_lookup
from onnxplain.engine.trees.contributions import (
    Contributions,
    add_to_cache,
    aligned_vectors,
    compute_contribution,
    full_table,
    new_contributions,
    vector_count,
)
from onnxplain.engine.trees.ensemble import Trees, goes_left
from onnxplain.engine.trees.intrinsics import LANES, add_lanes, count_bits
from onnxplain.engine.trees.pairwise import walk_pairs
from onnxplain.engine.trees.path_masks import (
    SLOTS,
    Masks,
    Splits,
    condition_level,
    count_masks,
    descend,
    lay_out_splits,
    stack_levels,
)
from onnxplain.engine.trees.weights import MethodWeights

# Records in one pass. Larger blocks reread the contributions less often; smaller ones keep the sums in the L1 cache.
_BLOCK = 512
_MIN_BLOCK = 4  # fewer records are quicker one by one
_MAX_BACKGROUND_MASKS = 1 << 25  # 256 MB


class _Sums(NamedTuple):
    """The running sums for a block of records."""

    by_slot: NDArray[np.int32]  # (SLOTS / LANES × records, LANES), in fixed point
    flushed: NDArray[np.int32]  # (SLOTS, records): how much of each slot's sum has gone to players
    slot_players: NDArray[np.uint16]
    totals: Floats  # (players, records)
    gathered: NDArray[np.int32]  # scratch: one slot's sums side by side, so that flushing them compiles to vector code


@dataclass(frozen=True, eq=False)
class TreeExplainer:
    """An ensemble and a background, prepared by `build_explainer`."""

    trees: Trees
    column_players: Ints
    players: int
    background: Floats
    weights: Callable[[int], MethodWeights]
    splits: Splits
    levels: int
    contributions: Contributions
    walked_roots: Ints  # the trees that are left to `walk_pairs`, and have no part in `splits`

    @property
    def nbytes(self) -> int:
        kept = self.contributions
        return 2 * kept.background.masks.nbytes + kept.cache.places.nbytes + kept.vectors.nbytes

    def values(self, columns: Columns) -> Floats:
        """Return (records, players)."""
        records = np.ascontiguousarray(columns, np.float64)
        values = np.zeros((len(records), self.players))
        if len(records) < _MIN_BLOCK:
            for index, record in enumerate(records):
                values[index] = self._of_record(record)
        else:
            for start in range(0, len(records), _BLOCK):
                values[start : start + _BLOCK] = self._of_block(records[start : start + _BLOCK])
        self.add_walked_trees(records, values)
        return values

    def add_walked_trees(self, records: Floats, values: Floats, interactions: Floats | None = None) -> None:
        """Add the part of the trees that masks could not serve."""
        if len(self.walked_roots):
            weights = self.weights(int(self.trees.depth.max()))
            walk_pairs(
                self.trees,
                self.walked_roots,
                self.column_players,
                weights,
                records,
                self.background,
                values,
                interactions,
            )

    def _of_record(self, record: Floats) -> Floats:
        stack = np.zeros((self.levels, 1), np.uint32)
        masks = np.empty(len(self.splits), np.uint32)
        sums = _new_sums(self.players, 1)
        _explain_record(self.trees, self.splits, self.contributions, record, stack, masks, sums)
        return sums.totals[:, 0]

    def _of_block(self, records: Floats) -> Floats:
        stack = np.zeros((self.levels, len(records)), np.uint32)
        sums = _new_sums(self.players, len(records))
        columns = np.ascontiguousarray(records.T)
        _explain_block(self.trees, self.splits, self.contributions, columns, stack, new_lookup(len(records)), sums)
        return sums.totals.T


def build_explainer(
    trees: Trees,
    column_players: Ints,
    players: int,
    background: Columns,
    weights: Callable[[int], MethodWeights],
    *,
    cache_share: float = 1.0,
) -> TreeExplainer:
    """Count the background's masks. `weights` says whose values these are: Shapley's or occlusion's.

    A tree is walked instead if a path has more players than a mask has bits, or if its masks do not fit in memory.
    Explainers that are kept together divide the cache's memory, each by its `cache_share`.
    """
    rows = np.ascontiguousarray(background, np.float64)
    splits = lay_out_splits(trees, column_players)
    tree_of_split = np.cumsum(splits["parent"] == 0) - 1
    uses_masks = np.bincount(tree_of_split, splits["width"] > SLOTS, len(trees.roots)) == 0

    is_narrow = uses_masks[tree_of_split]
    mask_counts = count_masks(trees, splits[is_narrow], np.ascontiguousarray(rows.T), _MAX_BACKGROUND_MASKS)
    counted = len(mask_counts.starts) - 1
    uses_masks[tree_of_split[is_narrow][counted:]] = False

    splits = splits[uses_masks[tree_of_split]]
    return TreeExplainer(
        trees=trees,
        column_players=column_players,
        players=players,
        background=rows,
        weights=weights,
        splits=splits,
        levels=stack_levels(splits),
        contributions=new_contributions(trees, splits, mask_counts, weights(SLOTS), _BLOCK, cache_share),
        walked_roots=trees.roots[~uses_masks],
    )


def _new_sums(players: int, records: int) -> _Sums:
    return _Sums(
        by_slot=aligned_vectors(SLOTS // LANES * records),
        flushed=np.zeros((SLOTS, records), np.int32),
        slot_players=np.zeros(SLOTS, np.uint16),
        totals=np.zeros((players, records)),
        gathered=np.empty(records, np.int32),
    )


@lean_kernel
def _explain_block(
    trees: Trees,
    splits: Splits,
    contributions: Contributions,
    columns: Floats,
    stack: Masks,
    lookup: Lookup,
    sums: _Sums,
) -> None:
    """Add every split's contributions to the totals of a block of records. `columns` is (columns, records)."""
    records = columns.shape[1]
    for index in range(len(splits)):
        split = splits[index]
        scale = contributions.scales[index]
        descend(trees, split, columns, stack, records)
        masks = stack[condition_level(split)]
        if sums.slot_players[split.slot] != split.player:
            _flush_slot(sums, split.slot, scale, records)
            sums.slot_players[split.slot] = split.player
        table = full_table(contributions, index, split, records)
        if table:
            for record in range(records):
                add_lanes(sums.by_slot, record, contributions.vectors, table + masks[record])
        else:
            _add_from_cache(contributions, index, split, masks, lookup, sums)
        for slot in range(split.slots_to_flush):
            _flush_slot(sums, slot, scale, records)


@inline_kernel
def _add_from_cache(
    contributions: Contributions, index: int, split: Any, masks: Masks, lookup: Lookup, sums: _Sums
) -> None:
    """Add one split's contribution for each record, computing those that are not cached."""
    records = len(masks)
    if contributions.weights.max_absent == 1:
        # A mask with two bits or more contributes nothing, here or further down. So all of them can be the same one.
        for record in range(records):
            mask = masks[record]
            masks[record] = 0b11 if mask & (mask - 1) else mask
    pending = look_up(contributions.cache, index, masks, vector_count(split), lookup)
    for record in lookup.to_compute[:pending]:
        compute_contribution(contributions, index, split, masks[record], lookup.places[record])
    for vector in range(vector_count(split)):
        for record in range(records):
            add_lanes(sums.by_slot, vector * records + record, contributions.vectors, lookup.places[record] + vector)


@lean_kernel
def _explain_record(
    trees: Trees, splits: Splits, contributions: Contributions, record: Floats, stack: Masks, masks: Masks, sums: _Sums
) -> None:
    """Do for one record what `_explain_block` does for many.

    Its time goes in waiting for memory. So it has few branches to mispredict, and finds all the masks first: then many
    contributions can be on their way at once.
    """
    _find_masks(trees, splits, record, stack, masks)
    for index in range(len(splits)):
        split = splits[index]
        mask = masks[index]
        scale = contributions.scales[index]
        _flush_slot(sums, split.slot, scale, 1)
        sums.slot_players[split.slot] = split.player
        if count_bits(mask) <= contributions.weights.max_absent:
            place = cached_place(contributions.cache, index, mask)
            if place == 0:
                place = add_to_cache(contributions, index, split, mask)
            add_lanes(sums.by_slot, 0, contributions.vectors, place)
            for vector in range(1, vector_count(split)):
                add_lanes(sums.by_slot, vector, contributions.vectors, place + vector)
        for slot in range(split.slots_to_flush):
            _flush_slot(sums, slot, scale, 1)


@inline_kernel
def _find_masks(trees: Trees, splits: Splits, record: Floats, stack: Masks, masks: Masks) -> None:
    """Write one record's mask for each split's path condition."""
    for index in range(len(splits)):
        split = splits[index]
        value = record[split.column]
        is_left = (value <= split.threshold) | (split.missing_left & np.isnan(value))
        if split.is_set:
            is_left = goes_left(trees, split.node, value)
        mask = stack[split.parent, 0]
        bit = np.uint32(1 << split.slot)
        # Multiplying by the outcome spares a branch that the processor cannot predict.
        right_mask = mask | bit * is_left
        stack[split.level, 0] = mask | bit * (not is_left)
        stack[condition_level(split), 0] = right_mask
        masks[index] = right_mask


@inline_kernel
def _flush_slot(sums: _Sums, slot: Any, scale: float, records: int) -> None:
    """Give a slot's player what the slot has gained since it was last flushed. The sums wrap around harmlessly."""
    player = sums.slot_players[slot]
    first = np.uint64(slot // LANES * records)
    lane = np.uint64(slot % LANES)
    for record in range(records):
        sums.gathered[record] = sums.by_slot[first + np.uint64(record), lane]
    for record in range(records):
        sums.totals[player, record] += np.int32(sums.gathered[record] - sums.flushed[slot, record]) * scale
        sums.flushed[slot, record] = sums.gathered[record]
