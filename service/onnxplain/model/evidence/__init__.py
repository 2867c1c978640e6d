"""What an upload shows against itself, with no check file: each module holds one part of it against another."""

from collections.abc import Iterator

import onnx

from onnxplain.errors import InvalidModel
from onnxplain.model.evidence.category_codes import miscoded_categories
from onnxplain.model.evidence.column_order import misplaced_columns
from onnxplain.model.evidence.labels import contradicted_scores
from onnxplain.model.evidence.landmarks import find_landmarks
from onnxplain.model.evidence.uploaded import changed_outputs
from onnxplain.model.inputs import Inputs
from onnxplain.model.model import Model


def faults_of_the_graph(model: Model, uploaded: onnx.ModelProto, inputs: Inputs) -> Iterator[InvalidModel]:
    """Yield the faults that no check file can excuse."""
    yield from changed_outputs(model, uploaded, inputs)


def doubts(model: Model) -> Iterator[InvalidModel]:
    """Yield what is clear evidence of a wrong upload, unless the training library's own predictions say otherwise."""
    yield from contradicted_scores(model)
    landmarks = find_landmarks(model.engine, model.probes[0])
    yield from misplaced_columns(model, landmarks)
    yield from miscoded_categories(model, landmarks)
