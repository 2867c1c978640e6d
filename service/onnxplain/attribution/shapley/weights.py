"""The share of orders in which a player completes a coalition."""

from functools import cache

import numpy as np

from onnxplain.arrays import Floats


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
