"""Sweep every feature of a row through a weighted sum. A change of one feature swaps its own terms and no others."""

from collections.abc import Mapping

import numpy as np
from scipy.special import expit

from onnxplain.engine.arrays import Floats, Ints
from onnxplain.engine.model.form.bodies import Additive

_LARGEST_EXPONENT = 300  # The product of two such exponentials is still a normal float64.


class TermSweep:
    def __init__(self, additive: Additive, feature_of_column: Ints, grids: Mapping[int, Floats]) -> None:
        """`grids` holds (values, own columns) for each feature that is swept."""
        is_own = feature_of_column == np.array(list(grids))[:, None]
        own_terms = [
            Additive(additive.weights[own], 0).predict(grid) for own, grid in zip(is_own, grids.values(), strict=True)
        ]
        self._additive = additive
        self._is_other = 1.0 * ~is_own  # (swept features, columns)
        self._sizes = [len(terms) for terms in own_terms]
        self._own = np.concatenate(own_terms)[:, None]  # (every feature's values, 1)

    def sums(self, columns: Floats) -> Floats:
        """Return (rows, every feature's values)."""
        sums = self._other_terms(columns).repeat(self._sizes, axis=0)
        sums += self._own
        return sums.T

    def probabilities(self, columns: Floats) -> Floats:
        """Return the sigmoid of `sums`, as 1 / (1 + e^−others · e^−own), which needs no exponential for each cell."""
        others = self._other_terms(columns)
        if any((np.abs(terms) > _LARGEST_EXPONENT).any() for terms in (others, self._own)):
            return np.asarray(expit(self.sums(columns)))
        cells = np.exp(-others).repeat(self._sizes, axis=0)
        cells *= np.exp(-self._own)
        cells += 1
        return np.asarray(np.divide(1, cells, out=cells).T)

    def _other_terms(self, columns: Floats) -> Floats:
        """Return (swept features, rows): the sum without that feature's terms."""
        return np.asarray(self._is_other @ self._additive.terms(columns).T + self._additive.offset)
