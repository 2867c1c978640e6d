"""How far apart two sets of values for the same players are. Arrays are (records, players); NaN is left out."""

import numpy as np

from onnxplain.engine.arrays import Floats


def gap(ours: Floats, theirs: Floats) -> Floats:
    """Return the share of the credit that differs: 0 if equal, 1/3 if one is twice the other, 1 if none is shared."""
    differences, sizes = np.abs(ours - theirs), np.abs(ours) + np.abs(theirs)
    gaps = _ratio(np.nansum(differences, axis=1), np.nansum(sizes, axis=1))
    return np.where(np.isnan(differences).all(axis=1), np.nan, gaps)


def shape_gap(ours: Floats, theirs: Floats) -> Floats:
    """Return the gap that is left when a factor common to a record's values, of either sign, is taken out."""
    ours, theirs = (_ratio(values, np.nansum(np.abs(values), axis=1, keepdims=True)) for values in (ours, theirs))
    return np.minimum(gap(ours, theirs), gap(ours, -theirs))


def _ratio(part: Floats, whole: Floats) -> Floats:
    """Divide, with 0 where there is no whole."""
    return np.asarray(part / np.where(whole != 0, whole, np.inf))
