"""How far apart two sets of values for the same players are. Arrays are (records, players); NaN is left out."""

import numpy as np

from onnxplain.engine.arrays import Floats


def normalised_l1(ours: Floats, theirs: Floats) -> Floats:
    """Return the share of the credit that differs, which is the L1 distance over the sum of the two L1 norms.

    It is 0 if they are equal, 1/3 if one is twice the other, and 1 if they share nothing.
    """
    differences = np.abs(ours - theirs)
    sizes = np.abs(ours) + np.abs(theirs)
    distances = _ratio(np.nansum(differences, axis=1), np.nansum(sizes, axis=1))
    return np.where(np.isnan(differences).all(axis=1), np.nan, distances)


def shape_distance(ours: Floats, theirs: Floats) -> Floats:
    """Return the distance that is left when a factor common to a record's values, of either sign, is taken out."""
    ours, theirs = (_ratio(values, np.nansum(np.abs(values), axis=1, keepdims=True)) for values in (ours, theirs))
    return np.minimum(normalised_l1(ours, theirs), normalised_l1(ours, -theirs))


def _ratio(part: Floats, whole: Floats) -> Floats:
    """Divide, with 0 where there is no whole."""
    return np.asarray(part / np.where(whole != 0, whole, np.inf))
