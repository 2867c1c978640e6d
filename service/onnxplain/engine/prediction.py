"""Predictions: the output alone, and the outcome where the spec has a threshold."""

from typing import Any

from onnxplain.contract.predictions import Outcome, Prediction, PredictionOptions
from onnxplain.contract.results import Quantity
from onnxplain.engine.arrays import Rows
from onnxplain.engine.model.model import Model
from onnxplain.engine.task import Batch


class Predictions(Batch[PredictionOptions, Prediction]):
    """`outputs` has a number for each record, and `approved` a flag, or is None without a threshold."""

    def __init__(self, model: Model, options: PredictionOptions, rows: Rows) -> None:
        super().__init__(model, options, rows)
        self.scale = model.info.scale_for(options.scale)
        self.outputs = model.function(self.scale, options.class_).outputs(rows)
        self._is_judged = (self.scale, options.class_) == (model.decision_scale, model.spec.output.class_)
        self.approved = None
        if cutoff := model.spec.decision:
            self.approved = cutoff.approves(self.outputs if self._is_judged else model.decision_outputs(rows))

    def result(self, index: int) -> Prediction:
        return Prediction(
            output=Quantity(
                value=self.outputs[index], scale=self.scale, unit=self.unit(self.scale, self.options.class_)
            ),
            decision=self._outcome(index),
            cutoff=self.model.spec.decision if self._is_judged else None,
            warnings=self.warnings(index),
            provenance=self.provenance(index, model_rows=1),
        )

    def columns(self) -> dict[str, Any]:
        outcomes = {} if self.approved is None else {"decision": [self._outcome(at) for at in range(len(self))]}
        return {"output": self.outputs, **outcomes, "warnings": self.ranges.codes(self.rows)}

    def _outcome(self, index: int) -> Outcome | None:
        return None if self.approved is None else "approve" if self.approved[index] else "decline"
