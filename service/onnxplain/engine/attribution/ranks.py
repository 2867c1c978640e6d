"""Compare two sets of values for the same players. Arrays are (records, players), or one record's (players,)."""

import numpy as np

from onnxplain.contract.attributions import LEADING_PLAYERS
from onnxplain.engine.arrays import Floats, Ints


def ranks(values: Floats) -> Ints:
    """Rank by magnitude from 1, with ties in the players' order and NaN last."""
    return np.argsort(np.argsort(-np.abs(values), kind="stable")) + 1


def leaders_kept(values: Floats, others: Floats) -> Floats:
    """Return the share of the leading players that lead among the others too."""
    leads = ranks(values) <= LEADING_PLAYERS
    return np.asarray((leads & (ranks(others) <= LEADING_PLAYERS)).sum(axis=-1) / leads.sum(axis=-1))
