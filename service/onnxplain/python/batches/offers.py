"""A batch of offers."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from onnxplain.contract.base import Value
from onnxplain.contract.columns import OFFER_HOLDS_BELOW, OFFER_VALUE, OFFER_WITH, OUTPUT, offer_column
from onnxplain.contract.offers import OfferOptions, OfferSet
from onnxplain.python.batches.base import Batch, Bools, Floats


class Offers(Batch[OfferOptions, OfferSet]):
    """`outputs` has an entry for each record as it was sent. The other arrays have a column for each combination.

    Where there is no offer, numbers are NaN, flags are false and the tier is None.
    """

    if TYPE_CHECKING:  # A subclass has each of these as a field or a property.

        @property
        def values(self) -> Floats: ...
        @property
        def offer_outputs(self) -> Floats: ...
        @property
        def tiers(self) -> NDArray[np.object_]: ...
        @property
        def holds_below(self) -> Bools: ...
        @property
        def reviews(self) -> NDArray[np.object_]: ...  # the review codes, with spaces between

    @property
    def needs_review(self) -> Bools:
        return np.asarray(self.reviews != "")

    @cached_property
    def combinations(self) -> list[dict[str, Value]]:
        return self.options.combinations

    def columns(self) -> dict[str, Any]:
        columns: dict[str, Any] = {OUTPUT: self.outputs}
        for place, combination in enumerate(self.combinations):
            shorthand = "; ".join(f"{name}: {value}" for name, value in combination.items())
            absent = np.flatnonzero(np.isnan(self.values[:, place]))
            parts = {
                OFFER_WITH: pl.Series([shorthand or None] * len(self), dtype=pl.String),
                OFFER_VALUE: pl.Series(self.values[:, place], nan_to_null=True),
                "output": pl.Series(self.offer_outputs[:, place], nan_to_null=True),
                "tier": pl.Series(self.tiers[:, place].tolist(), dtype=pl.String),
                OFFER_HOLDS_BELOW: pl.Series(self.holds_below[:, place]).scatter(absent, None),
                "needs_review": pl.Series(self.reviews[:, place] != ""),
                "review": pl.Series(self.reviews[:, place].tolist(), dtype=pl.String),
            }
            columns |= {offer_column(place + 1, part): cells for part, cells in parts.items()}
        return columns | {"warnings": self.warning_column()}
