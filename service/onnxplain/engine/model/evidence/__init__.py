"""What an upload shows against itself, with no check file: each module holds one part of it against another."""

from collections.abc import Iterator
from typing import Literal

import onnx

from onnxplain.contract.results import Notice
from onnxplain.engine.model.evidence.category_codes import miscoded_categories, unconfirmed_codes
from onnxplain.engine.model.evidence.column_order import misplaced_columns
from onnxplain.engine.model.evidence.labels import contradicted_scores
from onnxplain.engine.model.evidence.landmarks import Landmarks, find_landmarks
from onnxplain.engine.model.evidence.uploaded import changed_outputs
from onnxplain.engine.model.model import Model
from onnxplain.engine.model.onnx.inputs import Inputs
from onnxplain.errors import InvalidModel

# What becomes of evidence against a model. An upload is refused, but one that is stored already must still open.
Vetting = Literal["refuse", "warn", "skip"]


def vet(model: Model, uploaded: onnx.ModelProto, inputs: Inputs, vetting: Vetting, *, checked: bool) -> list[Notice]:
    """Raise the first clear evidence against a model, or return it all as warnings."""
    if vetting == "skip":
        return []
    landmarks = find_landmarks(model.engine, model.probes[0])
    proved = list(changed_outputs(model, uploaded, inputs))
    inferred = list(_inferred(model, landmarks))
    errors = [found for found in inferred if isinstance(found, InvalidModel)]
    # The training library's own predictions outweigh what is only inferred.
    refusals = proved if checked else proved + errors
    if refusals and vetting == "refuse":
        raise refusals[0]
    doubts = [] if checked else [found for found in inferred if isinstance(found, Notice)]
    return [*map(_as_warning, proved + errors), *doubts]


def _inferred(model: Model, landmarks: list[Landmarks]) -> Iterator[InvalidModel | Notice]:
    yield from contradicted_scores(model)
    yield from misplaced_columns(model, landmarks)
    yield from miscoded_categories(model, landmarks)
    yield from unconfirmed_codes(model, landmarks)


def _as_warning(error: InvalidModel) -> Notice:
    return Notice(code=error.code, message=" ".join([error.detail, *(fault.message for fault in error.faults)]))
