"""Estimate each game's values, with the sums' exact ones as a control variate.

A player's Shapley value is its mean marginal contribution to a coalition whose size is uniform from nobody to all. In
the game against one baseline row, let cₖ be about the link's mean slope in hₖ. The values of Σ cₖhₖ are exact, so only
g − Σ cₖhₖ is sampled. The slopes do not depend on the draws, so a poor choice adds variance but no bias.
"""

from typing import NamedTuple

import numpy as np

from onnxplain.engine.arrays import Bools, Floats
from onnxplain.engine.attribution.shapley.linked.games import Played
from onnxplain.engine.model.form.link import Link

_SLOPE_POINTS = np.array([1, 3, 5, 7]) / 8  # of the way from a baseline row to the record
_TINY = 1e-100


class GameValues(NamedTuple):
    """Each is (games, players)."""

    values: Floats
    variances: Floats
    known: Floats  # the exact values of the control variate


def estimate_games(played: Played, slopes: Floats, totals: Floats) -> GameValues:
    """Each game's values sum to its entry in `totals`."""
    known = np.einsum("kg,kgp->gp", slopes, played.exact)
    has_effect = played.exact.any(axis=0) | played.of_link.any(axis=0)
    with np.errstate(invalid="ignore"):
        replicates = played.of_link - np.einsum("kg,krgp->rgp", slopes, played.of_sums)
        replicates += known
        shortfalls = totals - np.einsum("rgp->rg", replicates)
        replicates += shortfalls[..., None] * _shares_of_shortfall(known, has_effect)
        values = replicates.mean(axis=0)
        replicates -= values
    count = len(replicates)
    return GameValues(values, np.einsum("rgp,rgp->gp", replicates, replicates) / (count * (count - 1)), known)


def mean_slopes(link: Link, starts: Floats, shapley: Floats) -> Floats:
    """Return (sums, games): the link's slope in each sum, averaged along the way from the baseline row to the record.

    Each is a secant about as wide as the mixtures are scattered, so that a step is smoothed and not missed. It keeps
    to values that the sum takes on real rows, since the link may have none beyond them.
    """
    changes = shapley.sum(axis=2)
    reach = np.maximum(np.abs(changes) / 8, np.sqrt(np.einsum("kgp,kgp->kg", shapley, shapley)) / 2)
    least = np.minimum(starts, starts + changes).min(axis=1, keepdims=True)
    greatest = np.maximum(starts, starts + changes).max(axis=1, keepdims=True)
    middles = starts + _SLOPE_POINTS[:, None, None] * changes  # (points, sums, games)
    moved = np.array([np.maximum(middles - reach, least), np.minimum(middles + reach, greatest)])
    slopes = np.empty(middles.shape)
    points = np.array([middles, middles]).transpose(2, 0, 1, 3)
    for index in range(len(starts)):
        points[index] = moved[:, :, index]
        low, high = link.value(points)
        points[index] = middles[:, index]
        with np.errstate(all="ignore"):
            slopes[:, index] = (high - low) / (moved[1, :, index] - moved[0, :, index])
    return np.asarray(np.where(np.isfinite(slopes), slopes, 0).mean(axis=0))


def _shares_of_shortfall(known: Floats, has_effect: Bools) -> Floats:
    """Divide what a game's estimates lack of its known total. That has a mean of zero, so fixed shares add no bias.

    These are best if each error is the player's `known` value times a factor, half of whose variance all players share.
    """
    weights = known * (known + known.sum(axis=1, keepdims=True)) + _TINY * has_effect
    return np.asarray(weights / weights.sum(axis=1, keepdims=True).clip(min=_TINY))
