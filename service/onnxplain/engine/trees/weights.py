"""The share of orders in which a player completes a coalition."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from onnxplain.engine.arrays import Floats
from onnxplain.engine.jit import inline_kernel


@cache
def order_shares(most: int) -> Floats:
    """Return (p − 1)! q! / (p + q)! at [p, q], for p and q up to `most`, and 0 where p is 0.

    It is the chance that a given one of p players comes last of them, and before all of q others.
    """
    binomials = np.ones((most + 1, most + 1))
    with np.errstate(over="ignore"):
        for p in range(1, most + 1):
            binomials[p] = np.cumsum(binomials[p - 1])
        binomials[0] = np.inf
        return np.asarray(1 / (binomials * np.arange(most + 1).clip(min=1)[:, None]))


class Shares(NamedTuple):
    """How a method divides a game that pays 1 if p given players are present and q others absent."""

    gains: Floats  # at [p, q], what each of the p gets
    losses: Floats  # at [q, p], what each of the q loses
    most_absent: int  # nobody gets anything if q is larger


def shapley_shares(most: int) -> Shares:
    return Shares(order_shares(most), order_shares(most), most)


def occlusion_shares(most: int) -> Shares:
    """With all present, the game pays only if q is 0; and taking one player away starts it only if q is 1."""
    gains, losses = np.zeros((2, most + 1, most + 1))
    gains[1:, 0] = losses[1:2] = 1
    return Shares(gains, losses, 1)


@inline_kernel
def pair_share(shares: Floats, present: Any, absent: Any, taken: int) -> float:
    """Return a pair's interaction in a game that pays 1 if so many given players are present and so many absent.

    `taken` is how many of the pair are among the present; its others are among the absent.
    """
    if taken == 1:
        return float(-shares[present, absent - 1])
    return float(shares[present - 1, absent] if taken else shares[absent - 1, present])


@inline_kernel
def pair_index(one: int, other: int, players: int) -> int:
    """Return a pair's place in the order of `itertools.combinations`."""
    low, high = min(one, other), max(one, other)
    return (low * (2 * players - low - 3) >> 1) + high - 1
