"""Use a linear bound to shrink a box, and choose where to part what is left.

The points that matter have  constant + Σ gain·t ≥ required  and  Σ cost·t ≤ spare.  For any price λ ≥ 0 they also have

    constant + λ·spare + Σ (gain − λ·cost)·t ≥ required

Call the left side's greatest value, less `required`, the *surplus*. If it is negative there is no such point.
Otherwise no t can be further from its better end than surplus / |gain − λ·cost|, and every point's extra cost is at
least spare − surplus / λ. The prices worth trying are 0, and each run's gain for its cost.
"""

from typing import NamedTuple

import numpy as np

from onnxplain.engine.arrays import Floats, Ints
from onnxplain.engine.jit import kernel, lean_kernel
from onnxplain.engine.networks.bounds import Workspace
from onnxplain.engine.networks.tracks import FAR, NEAR, Tracks, extra_cost, middle_of

# Where the bound is tight, only the gains say which run to part.
_WEIGHT_OF_GAIN = 0.05
_ROUNDING = 1e-12


class Narrowed(NamedTuple):
    surplus: float  # the least at any price. If it is negative, no point is left
    extra_cost: float  # no point that is left costs less than this over the former near corner


@lean_kernel
def narrow(tracks: Tracks, gains: Floats, box: Ints, excess: float, spare: float, kept: Ints) -> Narrowed:
    """Shrink `kept`, a copy of a box, to what may matter. `excess` is the bound's constant less the required score."""
    runs = box.shape[1]
    least_surplus = np.inf
    least_cost = 0.0
    for priced in range(-1, runs):
        price = 0.0 if priced < 0 else gains[priced] / extra_cost(tracks, box, priced)
        if priced >= 0 and not 0 < price * spare < np.inf:
            continue
        surplus = excess + (price * spare * (1 + _ROUNDING) if price else 0.0)
        for run in range(runs):
            surplus += max(gains[run] - price * extra_cost(tracks, box, run), 0.0)
        if surplus < 0:
            return Narrowed(surplus, np.inf)
        least_surplus = min(least_surplus, surplus)
        if price:
            least_cost = max(least_cost, spare - surplus / price)
        for run in range(runs):
            net_gain = gains[run] - price * extra_cost(tracks, box, run)
            if abs(net_gain) > surplus:
                _keep_near_an_end(tracks.positions, box, run, surplus / abs(net_gain), net_gain > 0, kept)
            if kept[NEAR, run] > kept[FAR, run]:
                return Narrowed(-1.0, np.inf)
    return Narrowed(least_surplus, least_cost)


@lean_kernel
def _keep_near_an_end(positions: Floats, box: Ints, run: int, share: float, is_far: bool, kept: Ints) -> None:
    near = positions[box[NEAR, run]]
    far = positions[box[FAR, run]]
    distance = share * (far - near) + _ROUNDING * far
    if is_far:
        kept[NEAR, run] = last_within(positions, kept[NEAR, run], kept[FAR, run], far - distance) + 1
    else:
        kept[FAR, run] = last_within(positions, kept[NEAR, run], kept[FAR, run], near + distance)


@lean_kernel
def last_within(ascending: Floats | Ints, first: int, last: int, limit: float) -> int:
    """Return the last place from `first` to `last` whose value is at most `limit`, or else the one before `first`."""
    while first <= last:
        middle = (first + last) // 2
        if ascending[middle] <= limit:
            first = middle + 1
        else:
            last = middle - 1
    return last


@lean_kernel
def loosest_run(space: Workspace, box: Ints, kept: Ints) -> int:
    """Return the run of `kept` to part, after a bound on `box`, or -1 for a point. This affects only the speed."""
    loosest = -1
    most = -1.0
    for run in range(box.shape[1]):
        rows = kept[FAR, run] - kept[NEAR, run]
        if rows:
            share = rows / (box[FAR, run] - box[NEAR, run])
            looseness = share * (space.looseness[run] + _WEIGHT_OF_GAIN * abs(space.gains[run]))
            if loosest < 0 or looseness > most:
                loosest = run
                most = looseness
    return loosest


@lean_kernel
def has_halved(box: Ints, kept: Ints) -> bool:
    """Has a box shrunk so much that a new bound is worth more than parting it?"""
    share = 1.0
    for run in range(box.shape[1]):
        share *= (kept[FAR, run] - kept[NEAR, run] + 1) / (box[FAR, run] - box[NEAR, run] + 1)
    return share <= 0.5


@kernel
def halves(tracks: Tracks, box: Ints, run: int) -> tuple[Ints, Ints]:
    """Return the near part of a box, and then the far one."""
    near = box.copy()
    far = box.copy()
    far[NEAR, run] = middle_of(tracks, box, run)
    near[FAR, run] = far[NEAR, run] - 1
    return near, far
