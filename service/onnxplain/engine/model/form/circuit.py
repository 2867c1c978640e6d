"""What follows a graph's preprocessing, as curved steps with affine maps between them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from onnxplain.engine.arrays import Floats
from onnxplain.engine.model.form.operators import Operator
from onnxplain.engine.trees.ensemble import Trees


class AffineMap(NamedTuple):
    weights: csr_array  # (outputs, variables)
    offsets: Floats

    def apply(self, variables: Floats) -> Floats:
        """Map (variables, rows) to (outputs, rows)."""
        return np.asarray(self.weights @ variables + self.offsets[:, None])

    def magnitudes(self) -> AffineMap:
        return AffineMap(abs(self.weights), np.abs(self.offsets))


class Step(NamedTuple):
    """One curved operator. Each argument is an affine map of earlier variables, with a row for each output."""

    name: str
    operator: Operator | None  # None for Softmax, Normalizer and Where, which `reading.py` spells out
    arguments: list[AffineMap]
    variables: range  # its outputs


class TreeSource(NamedTuple):
    """An operator's output tensor is `offsets` plus `layout` times the sums of its trees' targets."""

    tensor: str
    trees: Trees  # over the preprocessed columns, with a value for each target
    layout: Floats  # (the tensor's columns, targets)
    offsets: Floats


@dataclass(frozen=True, eq=False)
class Circuit:
    """The variables are the preprocessed columns, then each source's targets, then each step's outputs."""

    columns: int
    sources: list[TreeSource]
    steps: list[Step]  # each after those that it reads
    hidden: list[Step]  # a network's layers: they read no tree, and lead to a matrix product or read one feature
    output: AffineMap  # the tensor's columns

    @property
    def size(self) -> int:
        return int(self.output.weights.shape[1])

    def targets(self) -> list[range]:
        """Return each source's variables."""
        ends = np.cumsum([self.columns, *(source.layout.shape[1] for source in self.sources)]).tolist()
        return list(map(range, ends[:-1], ends[1:], strict=True))
