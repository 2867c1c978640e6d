"""Predictions: the output alone, and the outcome where the spec has a threshold."""

from dataclasses import dataclass

import polars as pl

from onnxplain.contract.base import Scale
from onnxplain.contract.predictions import Prediction, PredictionOptions
from onnxplain.contract.results import Quantity
from onnxplain.engine.arrays import Bools, Floats, Rows
from onnxplain.engine.decision.policy import Verdicts, judge
from onnxplain.engine.model.features.context import Context
from onnxplain.engine.model.model import Model
from onnxplain.engine.task import Batch
from onnxplain.python import batches


@dataclass(eq=False, repr=False, kw_only=True)
class Predictions(Batch[PredictionOptions, Prediction], batches.Predictions):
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

    @property
    def _judged(self) -> Verdicts:
        assert self.verdicts
        return self.verdicts

    @property
    def _outcomes(self) -> pl.Series:
        return self._judged.outcome_column()

    @property
    def _tiers(self) -> list[str | None]:
        return self._judged.tiers

    @property
    def _needs_review(self) -> Bools:
        return self._judged.needs_review

    @property
    def _knocked_out(self) -> Bools:
        return self._judged.knocked_out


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
