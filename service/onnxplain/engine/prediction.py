"""Predictions: the output alone, and the outcome where the spec has a threshold."""

from dataclasses import dataclass
from typing import Any

from onnxplain.contract.base import Scale
from onnxplain.contract.columns import DECISION, OUTPUT
from onnxplain.contract.predictions import Outcome, Prediction, PredictionOptions
from onnxplain.contract.results import Quantity
from onnxplain.engine.arrays import Bools, Floats, Rows
from onnxplain.engine.model.features.context import Context
from onnxplain.engine.model.model import Model
from onnxplain.engine.task import Batch


@dataclass(eq=False, repr=False, kw_only=True)
class Predictions(Batch[PredictionOptions, Prediction]):
    """`outputs` has a number for each record, and `approved` a flag, or is None without a threshold."""

    scale: Scale
    outputs: Floats
    approved: Bools | None
    is_decision_output: bool  # `outputs` are the very numbers that the threshold is compared with

    def result(self, index: int) -> Prediction:
        unit = self.unit(self.scale, self.options.class_)
        return Prediction(
            output=Quantity(value=self.outputs[index], scale=self.scale, unit=unit),
            decision=self._outcome(index),
            cutoff=self.model.spec.decision if self.is_decision_output else None,
            warnings=self.warnings(index),
            provenance=self.provenance(index, model_rows=1),
        )

    def columns(self) -> dict[str, Any]:
        columns: dict[str, Any] = {OUTPUT: self.outputs}
        if self.approved is not None:
            columns[DECISION] = [self._outcome(index) for index in range(len(self))]
        columns["warnings"] = self.ranges.codes(self.rows)
        return columns

    def _outcome(self, index: int) -> Outcome | None:
        if self.approved is None:
            return None
        return "approve" if self.approved[index] else "decline"


def predict(model: Model, options: PredictionOptions, rows: Rows, context: Context) -> Predictions:
    scale = model.info.scale_for(options.scale)
    outputs = model.function(scale, options.class_).outputs(rows)
    is_decision_output = scale == model.decision_scale and options.class_ == model.spec.output.class_
    approved = None
    if cutoff := model.spec.decision:
        approved = cutoff.approves(outputs if is_decision_output else model.decision_outputs(rows))
    return Predictions(
        model=model,
        options=options,
        rows=rows,
        context=context,
        scale=scale,
        outputs=outputs,
        approved=approved,
        is_decision_output=is_decision_output,
    )
