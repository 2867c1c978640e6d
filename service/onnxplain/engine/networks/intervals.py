"""Bound a network's output while each column stays between two values."""

import numpy as np

from onnxplain.engine.arrays import Floats
from onnxplain.engine.jit import kernel
from onnxplain.engine.networks.bounds import Scene, scene_of, upper_bound
from onnxplain.engine.networks.tracks import Bundle, tracks_of
from onnxplain.engine.networks.units import Units


def output_range(units: Units, least: Floats, greatest: Floats) -> tuple[Floats, Floats]:
    """Return the least and the greatest that onnxruntime can give, for each row of two arrays of columns."""
    scene = _scene(units, (least + greatest) / 2, (greatest - least) / 2)
    return -_bounds(scene, -1)[0], _bounds(scene, 1)[0]


def rounding_at(units: Units, columns: Floats) -> Floats:
    """Return what the bounds allow for float32 at each of some rows of columns."""
    return np.asarray(_bounds(_scene(units, columns, np.zeros(columns.shape)), 1)[1])


def _scene(units: Units, centres: Floats, radii: Floats) -> Scene:
    """Make each row a track of one point."""
    count, width = centres.shape
    tracks = tracks_of([Bundle(np.arange(width), centres.T, np.arange(count), radii.T)], np.zeros(count))
    return scene_of(units, tracks, np.zeros(width), 1)


@kernel
def _bounds(scene: Scene, sign: int) -> Floats:
    """Return (2, tracks): each bound's constant, and its rounding."""
    bounds = np.empty((2, len(scene.tracks.first)))
    box = np.empty((3, 1), np.int64)
    for track in range(bounds.shape[1]):
        box.fill(track)
        bounds[0, track], bounds[1, track] = upper_bound(scene, box, np.inf, sign)
    return bounds
