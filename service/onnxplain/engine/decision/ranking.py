"""How sure a reason's place is."""

from typing import NamedTuple

import numpy as np

from onnxplain.engine.arrays import Bools, Floats, Ints

_NEAR_TIE = 0.05
_STANDARD_ERRORS = 2


class Closeness(NamedTuple):
    near_tie: Bools
    in_doubt: Bools


def closeness(
    players: Ints, pushes: Floats, estimate_errors: Floats, baseline_errors: Floats, floors: Floats
) -> Closeness:
    """Judge one player in each row. It would be no reason under its row's floor.

    `pushes` and their two kinds of standard error are (rows, players).
    """
    own = (np.arange(len(players))[:, None], players[:, None])
    # Each is compared with every other player, including those that were left out.
    gaps = np.abs(pushes[own] - pushes)
    gaps[own] = np.inf
    is_near = (gaps <= _NEAR_TIE * np.maximum(pushes[own], pushes)).any(axis=1)
    # Estimates share one sum, so their errors oppose each other: they add, and not in quadrature.
    gap_errors = np.hypot(estimate_errors[own] + estimate_errors, np.hypot(baseline_errors[own], baseline_errors))
    could_swap = (gaps < _STANDARD_ERRORS * gap_errors).any(axis=1)
    could_vanish = pushes[own] - floors[:, None] < _STANDARD_ERRORS * np.hypot(
        estimate_errors[own], baseline_errors[own]
    )
    in_doubt = could_swap | could_vanish[:, 0]
    return Closeness(near_tie=is_near | in_doubt, in_doubt=in_doubt)
