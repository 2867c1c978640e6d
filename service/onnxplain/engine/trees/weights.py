"""Shapley weights: the share of the players' orders in which one player completes a coalition."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from onnxplain.engine.arrays import Floats
from onnxplain.engine.jit import inline_kernel


@cache
def shapley_weights(limit: int) -> Floats:
    """Return (p − 1)! q! / (p + q)! at [p, q], for p and q up to `limit`, and 0 where p is 0.

    It is the chance that a given one of p players comes last of them, and before all of q others.
    """
    binomials = np.ones((limit + 1, limit + 1))
    with np.errstate(over="ignore"):
        for p in range(1, limit + 1):
            binomials[p] = np.cumsum(binomials[p - 1])
        binomials[0] = np.inf
        return np.asarray(1 / (binomials * np.arange(limit + 1).clip(min=1)[:, None]))


class MethodWeights(NamedTuple):
    """How a method divides a game that is worth 1 if p given players are present and q others are absent."""

    gains: Floats  # at [p, q], what each of the p gets
    losses: Floats  # at [q, p], what each of the q loses
    max_absent: int  # nobody gets anything if q is larger


def weights_for_shapley(limit: int) -> MethodWeights:
    return MethodWeights(shapley_weights(limit), shapley_weights(limit), limit)


def weights_for_occlusion(limit: int) -> MethodWeights:
    """With every player present, the game is worth 1 only if q is 0. Removing one player wins it only if q is 1."""
    gains, losses = np.zeros((2, limit + 1, limit + 1))
    gains[1:, 0] = 1
    losses[1:2] = 1
    return MethodWeights(gains, losses, 1)


@inline_kernel
def pair_weight(weights: Floats, present: Any, absent: Any, pair_present: int) -> float:
    """Return a pair's Shapley interaction in a game that needs so many given players present and so many absent.

    `pair_present` is how many of the pair are among those that must be present. The others must be absent.
    """
    if pair_present == 0:
        return float(weights[absent - 1, present])
    if pair_present == 1:
        return float(-weights[present, absent - 1])
    return float(weights[present - 1, absent])


@inline_kernel
def pair_index(one: int, other: int, players: int) -> int:
    """Return a pair's place in the order of `itertools.combinations`."""
    low = min(one, other)
    high = max(one, other)
    return (low * (2 * players - low - 3) >> 1) + high - 1
