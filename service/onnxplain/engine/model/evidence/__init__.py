"""What an upload shows against itself, with no check file: each module holds one part of it against another."""

from collections.abc import Iterable, Iterator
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
    refuses = vetting == "refuse"
    landmarks = find_landmarks(model.engine, model.probes[0])
    warnings = _weigh(changed_outputs(model, uploaded, inputs), refuses=refuses)
    # The training library's own predictions outweigh what is only inferred.
    warnings += _weigh(_inferred(model, landmarks), refuses=refuses and not checked)
    if not checked:
        warnings += unconfirmed_codes(model, landmarks)
    return warnings


def _inferred(model: Model, landmarks: list[Landmarks]) -> Iterator[InvalidModel]:
    yield from contradicted_scores(model)
    yield from misplaced_columns(model, landmarks)
    yield from miscoded_categories(model, landmarks)


def _weigh(evidence: Iterable[InvalidModel], *, refuses: bool) -> list[Notice]:
    warnings = []
    for found in evidence:
        if refuses:
            raise found
        message = " ".join([found.detail, *(fault.message for fault in found.faults)])
        warnings.append(Notice(code=found.code, message=message))
    return warnings
