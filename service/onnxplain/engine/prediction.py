"""Predictions: the output alone, and the outcome where the spec has a threshold."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from onnxplain.contract.base import Scale, in_locale
from onnxplain.contract.columns import DECISION, OUTPUT, REASON_CODE, REASON_TEXT, TIER, reason_column
from onnxplain.contract.predictions import KnockoutReason, Prediction, PredictionOptions
from onnxplain.contract.results import Quantity
from onnxplain.contract.spec import Knockout
from onnxplain.engine.arrays import Bools, Floats, Rows
from onnxplain.engine.decision.policy import Verdicts, judge
from onnxplain.engine.model.features.context import Context
from onnxplain.engine.model.model import Model
from onnxplain.engine.task import Batch


@dataclass(eq=False, repr=False, kw_only=True)
class Predictions(Batch[PredictionOptions, Prediction]):
    """`outputs` has a number for each record, and `approved` a flag, or is None without a threshold."""

    scale: Scale
    outputs: Floats
    verdicts: Verdicts | None
    is_decision_output: bool  # `outputs` are the very numbers that the threshold is compared with

    @property
    def approved(self) -> Bools | None:
        return None if self.verdicts is None else self.verdicts.approved

    def result(self, index: int) -> Prediction:
        unit = self.unit(self.scale, self.options.class_)
        prediction = Prediction(
            output=Quantity(value=self.outputs[index], scale=self.scale, unit=unit),
            cutoff=self.model.spec.decision if self.is_decision_output else None,
            warnings=self.warnings(index),
            provenance=self.provenance(index, model_rows=1),
        )
        if verdicts := self.verdicts:
            prediction.decision = verdicts.outcome(index)
            prediction.tier = verdicts.tiers[index]
            prediction.knockouts = [self._reason(knockout) for knockout in verdicts.knockouts(index)]
            prediction.review = verdicts.review_codes(index)
            prediction.needs_review = bool(prediction.review)
        return prediction

    def columns(self) -> dict[str, Any]:
        columns: dict[str, Any] = {OUTPUT: self.outputs}
        if verdicts := self.verdicts:
            policy = self.model.spec.policy
            columns[DECISION] = verdicts.outcome_column()
            if policy.tiers:
                columns[TIER] = pl.Series(verdicts.tiers, dtype=pl.String)
            if policy.knockouts:
                columns["needs_review"] = verdicts.needs_review
                columns |= self._knockout_columns(verdicts.knocked_out)
        columns["warnings"] = self.warning_codes()
        return columns

    def _reason(self, knockout: Knockout) -> KnockoutReason:
        return KnockoutReason(code=knockout.code, text=in_locale(knockout.reason, self.options.locale))

    def _knockout_columns(self, knocked_out: Bools) -> dict[str, pl.Series]:
        """List the knock-outs that are true of each record as a decision's table lists its reasons."""
        reasons = [self._reason(knockout) for knockout in self.model.spec.policy.knockouts]
        codes = pl.Series([reason.code for reason in reasons])
        texts = pl.Series([reason.text for reason in reasons])
        true_first = np.argsort(~knocked_out, axis=1, kind="stable")
        counts = knocked_out.sum(axis=1)
        columns = {}
        for place in range(len(reasons)):
            picks = pl.Series(true_first[:, place]).set(pl.Series(counts <= place), None)
            columns[reason_column(place + 1, REASON_CODE)] = codes.gather(picks)
            columns[reason_column(place + 1, REASON_TEXT)] = texts.gather(picks)
        return columns


def predict(model: Model, options: PredictionOptions, rows: Rows, context: Context) -> Predictions:
    scale = model.info.scale_for(options.scale)
    outputs = model.function(scale, options.class_).outputs(rows)
    is_decision_output = scale == model.decision_scale and options.class_ == model.spec.output.class_
    verdicts = None
    if model.spec.decision:
        verdicts = judge(model, rows, context, outputs if is_decision_output else model.decision_outputs(rows))
    return Predictions(
        model=model,
        options=options,
        rows=rows,
        context=context,
        scale=scale,
        outputs=outputs,
        verdicts=verdicts,
        is_decision_output=is_decision_output,
    )
