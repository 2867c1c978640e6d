"""Choose the principal reasons from the players' pushes toward decline."""

from typing import NamedTuple

import numpy as np

from onnxplain.contract.decisions import MAX_REASONS
from onnxplain.engine.arrays import Bools, Floats, Ints

_NEAR_TIE = 0.05
_STANDARD_ERRORS = 2


class Ranking(NamedTuple):
    """Each array is (records, places), strongest first. Places that are not `given` come last, and mean nothing."""

    players: Ints
    pushes: Floats
    given: Bools
    near_tie: Bools
    in_doubt: Bools


def rank_reasons(pushes: Floats, errors: Floats, floors: Floats) -> Ranking:
    """`pushes` and their standard `errors` are (records, players). A record's push is adverse above its floor."""
    players = np.argsort(-pushes, axis=1, kind="stable")[:, :MAX_REASONS]
    own = np.take_along_axis(pushes, players, 1)
    own_errors = np.take_along_axis(errors, players, 1)
    # Each is compared with every other player, including those that were left out.
    is_other = players[:, :, None] != np.arange(pushes.shape[1])
    gaps = np.where(is_other, np.abs(own[:, :, None] - pushes[:, None]), np.inf)
    is_near = (gaps <= _NEAR_TIE * np.maximum(own[:, :, None], pushes[:, None])).any(axis=2)
    # The values share one sum, so their errors oppose each other: they add, and not in quadrature.
    could_swap = (gaps < _STANDARD_ERRORS * (own_errors[:, :, None] + errors[:, None])).any(axis=2)
    in_doubt = could_swap | (own < _STANDARD_ERRORS * own_errors)
    return Ranking(
        players=players, pushes=own, given=own > floors[:, None], near_tie=is_near | in_doubt, in_doubt=in_doubt
    )
