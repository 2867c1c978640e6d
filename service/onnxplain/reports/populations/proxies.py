"""How well one feature tells two groups apart: the area under the ROC curve (AUC), from their counts by bin."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from onnxplain.engine.arrays import Floats


class Proxy(NamedTuple):
    auc: float
    choices: int  # the degrees of freedom that were used to order the bins

    def chance(self, contrast_variance: float) -> float:
        """Bound how often an unrelated feature would do as well.

        The AUC is 0.5 plus a difference of mean ranks, whose variance is 1/12 at most. The order was chosen on these
        rows, which Scheffé's method allows for.
        """
        if not (self.choices and contrast_variance):
            return 1
        return float(chdtrc(self.choices, 12 * (self.auc - 0.5) ** 2 / contrast_variance))


def measure_proxy(own: Floats, reference: Floats, bands: int) -> Proxy:
    """The first `bands` bins keep their order, up or down, as one block. Each other bin goes where it tells most."""
    own = own / own.sum()
    reference = reference / reference.sum()
    within_bands = abs(_lead(own[:bands], reference[:bands]))
    blocks = np.array([np.append(side[bands:], side[:bands].sum()) for side in (own, reference)])
    blocks = blocks[:, blocks.sum(axis=0) > 0]
    between_blocks = _lead(*blocks[:, np.argsort(blocks[0] / blocks.sum(axis=0))])
    has_order = np.count_nonzero(own[:bands] + reference[:bands]) > 1
    return Proxy(min(1, 0.5 + within_bands + abs(between_blocks)), blocks.shape[1] - 1 + int(has_order))


def _lead(own: Floats, reference: Floats) -> float:
    """Return half the lead of the pairs in which the own row comes later over those in which it comes earlier."""
    return float(own @ (2 * reference.cumsum() - reference - reference.sum())) / 2
