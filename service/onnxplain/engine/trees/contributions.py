"""What one split contributes to each player's value, for a record with a given mask.

A mixture of the record and a background row meets the split's path condition only if each player for which one of them
fails is taken from the other. So the row contributes nothing if the two masks share a bit. Otherwise the players that
the row fails must be present and those that the record fails must be absent, and the weights need only count them.

Contributions are in fixed point, with a scale for each tree of about a billionth of its range. Whole numbers add up
alike in any order, so a record gets the very same values alone as in a batch, and eight of them fit in one vector.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from onnxplain.engine.arrays import Floats
from onnxplain.engine.jit import inline_kernel, lean_kernel
from onnxplain.engine.trees.cache import ContributionCache, allocate, cached_mask_counts, new_cache, reserve_place
from onnxplain.engine.trees.ensemble import Trees
from onnxplain.engine.trees.intrinsics import LANES, count_bits, lowest_bit
from onnxplain.engine.trees.path_masks import SLOTS, BackgroundMaskCounts, Splits
from onnxplain.engine.trees.weights import MethodWeights

_MAX_VECTORS = 1 << 22  # 128 MB


class Contributions(NamedTuple):
    """The contributions computed so far, and what it takes to compute more."""

    background: BackgroundMaskCounts
    weights: MethodWeights
    scales: Floats  # by split: the value of 1 in fixed point
    cache: ContributionCache  # of places in `vectors`
    vectors: NDArray[np.int32]  # (vectors, LANES). A contribution is a number for each slot, in one vector or more
    tables: NDArray[np.uint32]  # by split: the vector from which every mask's contribution follows in order, or 0
    slot_gains: Floats  # scratch, which is all zeros between calls


def new_contributions(
    trees: Trees, splits: Splits, background: BackgroundMaskCounts, weights: MethodWeights, records: int, share: float
) -> Contributions:
    """Make room for the contributions, with scratch for so many records. Pages cost nothing until they are written.

    `share` is how much of the usual limit on memory they may take.
    """
    vectors_per_mask = (splits["width"].astype(np.int64) + LANES - 1) // LANES
    # A contribution may be kept twice: by its mask, and in a table.
    wanted = 2 * int((cached_mask_counts(splits) * vectors_per_mask).sum())
    cache = new_cache(splits, scratch=records * SLOTS // LANES, kept=min(int(share * _MAX_VECTORS), wanted))
    tree_of_split = np.searchsorted(trees.roots, splits["node"], side="right") - 1
    return Contributions(
        background=background,
        weights=weights,
        scales=_fixed_point_scales(trees)[tree_of_split],
        cache=cache,
        vectors=aligned_vectors(cache.capacity),
        tables=np.zeros(len(splits), np.uint32),
        slot_gains=np.zeros(SLOTS),
    )


def aligned_vectors(count: int) -> NDArray[np.int32]:
    """Return (count, LANES) zeros, placed so that no vector straddles cache lines."""
    numbers = np.zeros((count + 1) * LANES, np.int32)
    first = -numbers.ctypes.data % (numbers.itemsize * LANES) // numbers.itemsize
    return numbers[first : first + count * LANES].reshape(count, LANES)


def _fixed_point_scales(trees: Trees) -> Floats:
    """Return a power of two for each tree, such that its contributions sum exactly in int32, and all trees' in float64.

    A tree's first splits make a pruned tree, whose values lie within the tree's range. So any run of its splits
    contributes at most twice that range.
    """
    ranges = np.maximum(trees.leaf_ranges(), 1e-300)
    finest = np.maximum(ranges * 2.0**-29, ranges.sum() * 2.0**-50)
    return np.asarray(np.exp2(np.ceil(np.log2(finest))))


@inline_kernel
def vector_count(split: Any) -> Any:
    """Return how many vectors one of a split's contributions takes."""
    return (split.width + LANES - 1) // LANES


@inline_kernel
def compute_contribution(contributions: Contributions, index: int, split: Any, record_fails: Any, place: int) -> None:
    """Write, from vector `place` on, what a split contributes to each slot for a record with the given mask."""
    background = contributions.background
    weights = contributions.weights
    slot_gains = contributions.slot_gains
    masks = background.masks[background.starts[index] : background.starts[index + 1]]
    counts = background.counts[background.starts[index] : background.starts[index + 1]]
    absent = count_bits(record_fails)
    loss = 0.0  # the same for every slot that the record fails
    if absent <= weights.max_absent:
        for at in range(len(masks)):
            background_fails = masks[at]
            if background_fails & record_fails == 0:
                present = count_bits(background_fails)
                gain = counts[at] * weights.gains[present, absent]
                loss += counts[at] * weights.losses[absent, present]
                while background_fails:
                    slot_gains[lowest_bit(background_fails)] += gain
                    background_fails = np.uint32(background_fails & (background_fails - 1))

    to_fixed_point = split.weight / background.rows / contributions.scales[index]
    for slot in range(vector_count(split) * LANES):
        total = -loss if record_fails >> slot & 1 else slot_gains[slot]
        contributions.vectors[place + slot // LANES, slot % LANES] = np.rint(total * to_fixed_point)
        slot_gains[slot] = 0


@lean_kernel
def add_to_cache(contributions: Contributions, index: int, split: Any, mask: Any) -> int:
    """Compute one contribution and return its place. With no room to keep it, that is the start of the scratch."""
    place = reserve_place(contributions.cache, index, mask, vector_count(split))
    compute_contribution(contributions, index, split, mask, place)
    return place


@lean_kernel
def full_table(contributions: Contributions, index: int, split: Any, records: int) -> int:
    """Return the place of a split's contributions for every mask in order, or 0 if they are not worth computing."""
    masks = 1 << split.width
    if contributions.tables[index] == 0 and split.width <= LANES and 2 * masks <= records:
        first = allocate(contributions.cache, masks)
        if first:
            for mask in range(masks):
                compute_contribution(contributions, index, split, np.uint32(mask), first + mask)
            contributions.tables[index] = first
    return int(contributions.tables[index])
