"""A batch of decisions."""

from abc import abstractmethod
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import polars as pl

from onnxplain.contract.columns import OUTCOME, OUTPUT, TIER, attribution_column, reason_column
from onnxplain.contract.decisions import Decision, DecisionOptions
from onnxplain.python.batches.attributions import Attributions
from onnxplain.python.batches.base import Batch, Bools, counted
from onnxplain.python.batches.counterfactuals import Counterfactuals

if TYPE_CHECKING:
    import pandas as pd


class ReasonColumns(NamedTuple):
    """Each record's reason of one rank, by the fields of a `Reason`. A record that has none has nulls."""

    code: pl.Series
    text: pl.Series
    kind: pl.Series
    side: pl.Series
    attribution: pl.Series
    near_tie: pl.Series
    in_doubt: pl.Series


class Decisions(Batch[DecisionOptions, Decision]):
    """`outputs`, `approved` and `needs_review` have an entry for each record, and `attributions` a result for each.

    `counterfactuals` holds the records that were not approved, in order, or is None where no advice is given.
    """

    if TYPE_CHECKING:  # A subclass has each of these as a field or a property.

        @property
        def approved(self) -> Bools: ...
        @property
        def needs_review(self) -> Bools: ...
        @property
        def attributions(self) -> Attributions: ...
        @property
        def counterfactuals(self) -> Counterfactuals | None: ...
        @property
        def _outcomes(self) -> pl.Series: ...
        @property
        def _tiers(self) -> list[str | None]: ...

    @abstractmethod
    def _review_column(self) -> pl.Series:
        """Return each record's review codes, with spaces between."""

    @abstractmethod
    def _reason_columns(self) -> list[ReasonColumns]:
        """Return every rank that the policy allows, the strongest first."""

    def set_index(self, index: pd.Index | None) -> None:
        super().set_index(index)
        self.attributions.set_index(index)
        if self.counterfactuals is not None:
            self.counterfactuals.set_index(self._declined_index())

    def _declined_index(self) -> pd.Index | None:
        return None if self.records_index is None else self.records_index[~self.approved]

    def _headline(self) -> list[str]:
        return counted(self._outcomes) + counted(["to review"] * int(self.needs_review.sum()))

    def columns(self) -> dict[str, Any]:
        columns: dict[str, Any] = {OUTPUT: self.outputs, OUTCOME: self._outcomes}
        if self.info.spec.policy.tiers:
            columns[TIER] = pl.Series(self._tiers, dtype=pl.String)
        columns |= {"needs_review": self.needs_review, "review": self._review_column()}
        for rank, parts in enumerate(self._reason_columns(), 1):
            columns |= {reason_column(rank, name): cells for name, cells in parts._asdict().items()}
        if self.counterfactuals is not None:
            places = pl.Series(np.cumsum(~self.approved) - 1).set(pl.Series(self.approved), None)
            columns |= {name: part.gather(places) for name, part in self.counterfactuals.advice_columns().items()}
        columns["warnings"] = self.warning_column()
        values = self.attributions.values
        return columns | {attribution_column(name): values[:, at] for at, name in enumerate(self.attributions.players)}
