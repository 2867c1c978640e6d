"""Find where a network scores too low in a box, by depth-first branch and bound.

The score is the output times `sign`, so an upper bound with the other sign is a lower bound on it.
The kernels count their work in bounds.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from onnxplain.engine.arrays import Floats, Ints
from onnxplain.engine.jit import kernel
from onnxplain.engine.networks.bounds import Scene, scene_of, upper_bound, work_of_a_bound
from onnxplain.engine.networks.boxes import halves, loosest_run, narrow
from onnxplain.engine.networks.tracks import FAR, NEAR, Bundle, is_point, tracks_of
from onnxplain.engine.networks.units import Units

# Once a low point is known, another is of interest only if it falls short by this share more.
_DEEPER = 0.25


class LowPoint(NamedTuple):
    rows: Ints  # one for each run; empty if no point was found
    least_score: float  # that onnxruntime may give it
    work_left: int


class LowPoints(NamedTuple):
    picks: Ints  # (points, bundles): each one's row in each bundle
    work: int  # in weights read
    is_complete: bool  # every other point reaches the required score in onnxruntime


def low_points_in(
    units: Units, bundles: list[Bundle], own: Floats, sign: int, required: float, limit: int, work: int
) -> Iterator[LowPoints]:
    """Yield one point that may score under `required`, if there is any, and then up to `limit` of them.

    Each bundle is one track. `work` is counted in weights read.
    """
    tracks = tracks_of(bundles, np.zeros(sum(bundle.values.shape[1] for bundle in bundles)))
    scene = scene_of(units, tracks, own, len(bundles))
    whole = np.array([np.arange(len(bundles)), tracks.first, tracks.last])
    per_bound = work_of_a_bound(units)
    allowed = work // per_bound
    rows, _, left = deep_point(scene, whole, sign, required, allowed)
    picks = rows.reshape(-1, len(bundles)) - tracks.first
    yield LowPoints(picks, (allowed - left) * per_bound, is_complete=left >= 0 and not len(picks))
    if len(picks):
        points, rest = _all_low_points(scene, whole, sign, required, limit, left)
        yield LowPoints(points - tracks.first, (left - rest) * per_bound, rest >= 0 and len(points) < limit)


@kernel
def deep_point(scene: Scene, whole: Ints, sign: int, required: float, work: int) -> LowPoint:
    """Find a point that may score under `required`, and about as far under as any.

    If there is none and the work left is not negative, every point reaches `required` in onnxruntime.
    """
    found = LowPoint(np.empty(0, np.int64), np.inf, work)
    wanted = required
    waiting = [whole.copy()]
    while waiting and work >= 0:
        box = waiting.pop()
        work -= 1
        corner = _part(scene, box, sign, wanted, waiting)
        if not corner.size:
            continue
        work -= 1
        bound = upper_bound(scene, corner, np.inf, -sign)
        if -bound.constant <= wanted:
            found = LowPoint(corner[NEAR].copy(), -bound.constant, work)
            if bound.constant == np.inf:
                break
            wanted = found.least_score - _DEEPER * (required - found.least_score) - bound.rounding
    return LowPoint(found.rows, found.least_score, work)


@kernel
def _all_low_points(scene: Scene, whole: Ints, sign: int, required: float, limit: int, work: int) -> tuple[Ints, int]:
    """Return up to `limit` points that may score under `required`, and the work left.

    If they are fewer than `limit` and the work left is not negative, all others reach `required` in onnxruntime.
    """
    points = np.empty((limit, whole.shape[1]), np.int64)
    found = 0
    waiting = [whole.copy()]
    while waiting and found < limit and work >= 0:
        box = waiting.pop()
        work -= 1
        before = len(waiting)
        corner = _part(scene, box, sign, required, waiting)
        if corner.size and len(waiting) == before:
            for run in range(whole.shape[1]):
                points[found, run] = corner[NEAR, run]
            found += 1
    return points[:found], work


@kernel
def _part(scene: Scene, box: Ints, sign: int, required: float, waiting: list[Ints]) -> Ints:
    """Bound a box, and return the corner of what is left at which the bound is lowest. It is empty if nothing is left.

    Unless that corner is all that is left, the halves are added to `waiting`, with the lower one last.
    """
    gains = scene.space.gains
    kept = box.copy()
    bound = upper_bound(scene, box, np.inf, -sign)
    if narrow(scene.tracks, gains, box, bound.constant + required, np.inf, kept).surplus < 0:
        return kept[:0]
    if not is_point(kept):
        run = loosest_run(scene.space, box, kept)
        near, far = halves(scene.tracks, kept, run)
        waiting.append(near if gains[run] > 0 else far)
        waiting.append(far if gains[run] > 0 else near)
    for run in range(box.shape[1]):
        row = kept[FAR if gains[run] > 0 else NEAR, run]
        kept[NEAR, run] = row
        kept[FAR, run] = row
    return kept
