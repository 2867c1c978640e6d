"""A batch of predictions."""

from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from onnxplain.contract.base import in_locale
from onnxplain.contract.columns import DECISION, OUTPUT, REASON_CODE, REASON_TEXT, TIER, reason_column
from onnxplain.contract.predictions import KnockoutReason, Prediction, PredictionOptions
from onnxplain.contract.spec import Knockout
from onnxplain.python.batches.base import Batch, Bools, counted


class Predictions(Batch[PredictionOptions, Prediction]):
    """`outputs` has a number for each record, and `approved` a flag, or is None without a threshold."""

    if TYPE_CHECKING:  # A subclass has each of these as a field or a property.

        @property
        def approved(self) -> Bools | None: ...
        @property
        def _outcomes(self) -> pl.Series: ...
        @property
        def _tiers(self) -> list[str | None]: ...
        @property
        def _needs_review(self) -> Bools: ...
        @property
        def _knocked_out(self) -> Bools: ...  # a column for each knock-out

    def columns(self) -> dict[str, Any]:
        columns: dict[str, Any] = {OUTPUT: self.outputs}
        spec = self.info.spec
        if spec.decision:
            columns[DECISION] = self._outcomes
            if spec.policy.tiers:
                columns[TIER] = pl.Series(self._tiers, dtype=pl.String)
            if spec.policy.knockouts:
                columns["needs_review"] = self._needs_review
                columns |= self._knockout_columns()
        columns["warnings"] = self.warning_column()
        return columns

    def _headline(self) -> list[str]:
        return counted(self._outcomes) if self.info.spec.decision else []

    def _reason(self, knockout: Knockout) -> KnockoutReason:
        return KnockoutReason(code=knockout.code, text=in_locale(knockout.reason, self.options.locale))

    def _knockout_columns(self) -> dict[str, pl.Series]:
        """List the knock-outs that are true of each record as a decision's table lists its reasons."""
        reasons = [self._reason(knockout) for knockout in self.info.spec.policy.knockouts]
        codes = pl.Series([reason.code for reason in reasons])
        texts = pl.Series([reason.text for reason in reasons])
        true_first = np.argsort(~self._knocked_out, axis=1, kind="stable")
        counts = self._knocked_out.sum(axis=1)
        columns = {}
        for place in range(len(reasons)):
            picks = pl.Series(true_first[:, place]).set(pl.Series(counts <= place), None)
            columns[reason_column(place + 1, REASON_CODE)] = codes.gather(picks)
            columns[reason_column(place + 1, REASON_TEXT)] = texts.gather(picks)
        return columns
