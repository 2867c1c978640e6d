"""The contribution cache: where a split's contribution for a mask is kept, so that it is computed only once.

The cache hands out places in an array that its user owns and fills. The array starts with scratch space, for the
contributions that there is no room to keep. Place 0 is in the scratch space, so it can stand for "not cached".
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from onnxplain.engine.arrays import Ints
from onnxplain.engine.jit import inline_kernel
from onnxplain.engine.trees.path_masks import Masks, Splits, hash_mask

_MAX_PLACES = 1 << 23  # 32 MB
_RECENT_BITS = 10


class ContributionCache(NamedTuple):
    starts: NDArray[np.int32]  # where each split's part of `places` starts, or -1 if it has too many masks for one
    places: NDArray[np.uint32]  # by split and mask: where the contribution is, or 0
    used: Ints  # one number: how much of the array is taken
    capacity: int  # the array's length


class Lookup(NamedTuple):
    """The places of one split's contributions for a block of records."""

    places: NDArray[np.uint32]  # by record
    to_compute: NDArray[np.uint32]  # the records whose places have yet to be filled
    recent: NDArray[np.uint32]  # by a mask's hash: the last record that was given scratch space for it


def cached_mask_counts(splits: Splits) -> Ints:
    """Return how many masks each split has places for: all that it can have, or none. The narrowest come first."""
    counts: Ints = 1 << splits["width"].astype(np.int64)
    narrowest = np.argsort(counts, kind="stable")
    counts[narrowest[np.cumsum(counts[narrowest]) > _MAX_PLACES]] = 0
    return counts


def new_cache(splits: Splits, *, scratch: int, kept: int) -> ContributionCache:
    """Make an empty cache for an array with room for so much scratch, and so much to keep."""
    counts = cached_mask_counts(splits)
    return ContributionCache(
        starts=np.where(counts > 0, np.cumsum(counts) - counts, -1).astype(np.int32),
        places=np.zeros(counts.sum(), np.uint32),
        used=np.array([1 + scratch]),
        capacity=1 + scratch + kept,
    )


def new_lookup(records: int) -> Lookup:
    return Lookup(np.empty(records, np.uint32), np.empty(records, np.uint32), np.zeros(1 << _RECENT_BITS, np.uint32))


@inline_kernel
def cached_place(cache: ContributionCache, index: int, mask: Any) -> int:
    """Return where a split's contribution for a mask is kept, or 0."""
    start = cache.starts[index]
    return int(cache.places[np.uint64(start + mask)] if start >= 0 else 0)


@inline_kernel
def allocate(cache: ContributionCache, size: int) -> int:
    """Take so much of the array for good and return its place, or return 0 if there is no room."""
    place = int(cache.used[0])
    if place + size > cache.capacity:
        return 0
    cache.used[0] = place + size
    return place


@inline_kernel
def reserve_place(cache: ContributionCache, index: int, mask: Any, size: int) -> int:
    """Give a split's contribution for a mask a lasting place, which the caller must fill. Return 0 if there is none."""
    start = cache.starts[index]
    if start < 0:
        return 0
    place = allocate(cache, size)
    cache.places[start + mask] = place
    return place


@inline_kernel
def look_up(cache: ContributionCache, index: int, masks: Masks, size: int, lookup: Lookup) -> int:
    """Give each record a place for its contribution from a split. Return how many are listed in `to_compute`."""
    if _all_cached(cache, index, masks, lookup):
        return 0
    pending = 0
    for record in range(len(masks)):
        mask = masks[record]
        place = cached_place(cache, index, mask)
        if place == 0:
            bucket = hash_mask(mask, _RECENT_BITS)
            earlier = lookup.recent[bucket]
            if earlier < record and masks[earlier] == mask:
                place = lookup.places[earlier]
            else:
                place = reserve_place(cache, index, mask, size)
                if place == 0:
                    place = 1 + record * size
                    lookup.recent[bucket] = record
                lookup.to_compute[pending] = record
                pending += 1
        lookup.places[record] = place
    return pending


@inline_kernel
def _all_cached(cache: ContributionCache, index: int, masks: Masks, lookup: Lookup) -> bool:
    """Look the records up in a loop with no branches, which is all that a warm cache needs."""
    start = cache.starts[index]
    if start < 0:
        return False
    lowest = np.uint32(1)
    for record in range(len(masks)):
        place = cache.places[np.uint64(start + masks[record])]
        lookup.places[record] = place
        lowest = min(lowest, place)
    return bool(lowest > 0)
