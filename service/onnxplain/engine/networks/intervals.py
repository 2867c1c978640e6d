"""Bound a network's output while each column stays between two values."""

import numpy as np

from onnxplain.engine.arrays import Floats, Ints
from onnxplain.engine.jit import kernel
from onnxplain.engine.networks.bounds import Scene, scene_of, upper_bound
from onnxplain.engine.networks.tracks import Bundle, tracks_of
from onnxplain.engine.networks.units import Units


def output_range(units: Units, least: Floats, greatest: Floats) -> tuple[Floats, Floats]:
    """Return the least and the greatest that onnxruntime can give, for each row of two arrays of columns.

    For each row, a column that moves is a track from its least value to its greatest, and all the others are a track of
    one point.
    """
    count, width = least.shape
    moves = (least < greatest).any(axis=0)
    bundles = [Bundle(np.flatnonzero(~moves), least[:, ~moves].T, np.arange(count))]
    for column in np.flatnonzero(moves):
        ends = np.column_stack([least[:, column], greatest[:, column]])
        bundles.append(Bundle(np.array([column]), ends.reshape(1, -1), 2 * np.arange(count)))
    tracks = tracks_of(bundles, np.zeros(count * (2 * len(bundles) - 1)))
    chosen = np.arange(len(tracks.first)).reshape(len(bundles), count).T
    boxes = np.stack([chosen, tracks.first[chosen], tracks.last[chosen]], axis=1)
    scene = scene_of(units, tracks, np.zeros(width), len(bundles))
    return -_highest(scene, np.ascontiguousarray(boxes), -1), _highest(scene, np.ascontiguousarray(boxes), 1)


@kernel
def _highest(scene: Scene, boxes: Ints, sign: int) -> Floats:
    highest = np.empty(len(boxes))
    for place in range(len(boxes)):
        highest[place] = upper_bound(scene, boxes[place], np.inf, sign).constant
        for gain in scene.space.gains:
            highest[place] += max(gain, 0.0)
    return highest
