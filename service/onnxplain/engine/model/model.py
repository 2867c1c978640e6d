"""A loaded model: its graph, background and spec together."""

import hashlib
from collections.abc import Callable, Hashable
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, cast

import numpy as np
from cachetools import LRUCache

from onnxplain.contract.base import Label, Scale
from onnxplain.contract.checks import Coverage
from onnxplain.contract.models import ModelInfo
from onnxplain.contract.spec import Spec
from onnxplain.engine.arrays import Floats, Rows
from onnxplain.engine.model.features.encoder import Encoder
from onnxplain.engine.model.features.features import Features
from onnxplain.engine.model.features.formulas import Formulas
from onnxplain.engine.model.features.ranges import Ranges
from onnxplain.engine.model.form.link import IDENTITY, SIGMOID, Link
from onnxplain.engine.model.function import Function
from onnxplain.engine.model.onnx.outputs import Head
from onnxplain.engine.model.subgraphs import SubgraphRunner
from onnxplain.errors import NotApplicable

_MEMORY_BYTES = 1 << 30
_MAX_KEPT = 64


def hash_rows(rows: Rows) -> str:
    """Hash rows by value: every NaN alike, and -0 as 0."""
    return hashlib.sha256(np.where(np.isnan(rows), np.nan, rows + 0.0).astype("<f8").tobytes()).hexdigest()


def _weight(kept: Any) -> int:
    return int(np.clip(getattr(kept, "nbytes", 0), _MEMORY_BYTES // _MAX_KEPT, _MEMORY_BYTES // 2))


@dataclass(eq=False)
class Model:
    spec: Spec  # with every default filled in
    spec_for: Callable[[Encoder], Spec]  # fills the defaults in again, for another reading of the features
    encoder: Encoder
    background: Rows | None
    engine: SubgraphRunner
    head: Head
    probes: Rows  # the sample on which structure is checked against onnxruntime
    info: ModelInfo = field(init=False)
    check_coverage: Coverage | None = field(init=False, default=None)  # of the check file that it passed
    _functions: dict[tuple[Scale, Label | None], Function] = field(init=False, default_factory=dict)
    _kept: LRUCache[Hashable, Any] = field(init=False, default_factory=lambda: LRUCache(_MEMORY_BYTES, _weight))

    @property
    def features(self) -> Features:
        return self.encoder.features

    @property
    def formulas(self) -> Formulas:
        return self.encoder.formulas

    @property
    def decision_scale(self) -> Scale:
        return "score" if self.head.kind == "score" else "probability"

    @cached_property
    def ranges(self) -> Ranges:
        return Ranges(self.features, self.background)

    def function(self, scale: Scale, label: Label | None) -> Function:
        """Return the model on one of its scales, for one of its classes."""
        if (scale, label) not in self._functions:
            self._functions[scale, label] = self._raw_function(label) if scale == "raw" else self._read(scale, label)
        return self._functions[scale, label]

    def body_and_link(self, label: Label | None) -> tuple[Function, Link]:
        """Return the number that a threshold is compared with, as a link of one function that may have a body."""
        if self.head.link is not None and self.function("logit", label).body is not None:
            return self.function("logit", label), SIGMOID
        decided = self.function(self.decision_scale, label)
        if decided.linked is not None and len(decided.linked.sums) == 1:
            return self.function("raw", label), decided.linked.link
        return decided, IDENTITY

    def _read(self, scale: Scale, label: Label | None) -> Function:
        return self.engine.function(self.head.reading(scale, label), self.probes)

    def _raw_function(self, label: Label | None) -> Function:
        decided = self.function(self.decision_scale, label)
        if decided.linked is None or len(decided.linked.sums) > 1:
            raise NotApplicable(f"The output for the class {label!r} is no link of one sum. Use another scale.")
        return self.engine.raw_function(self.head.reading(self.decision_scale, label), decided, self.probes)

    def decision_outputs(self, rows: Rows) -> Floats:
        """Return the numbers that a threshold is compared with: the spec's class's probability, or the score."""
        return self.function(self.decision_scale, self.spec.output.class_).outputs(rows)

    def with_background(self, background: Rows | None) -> Model:
        """Return the same model with other background rows. It keeps this one's `info`, and none of its caches."""
        model = replace(self, background=background)
        model.info = self.info
        return model

    def with_graph(self, engine: SubgraphRunner, head: Head | None = None) -> Model:
        """Return a model that runs another graph on this one's rows. `head` reads its outputs, if they differ.

        The other graph must take the same features, but may number their categories differently.
        """
        engine = copy(engine)
        engine.features = Features(self.features, engine.features.ports)
        model = replace(self, engine=engine, head=head or self.head)
        model.info = self.info
        return model

    def cached[*Arguments, Kept](self, build: Callable[[Model, *Arguments], Kept], *arguments: *Arguments) -> Kept:
        """Return `build(self, *arguments)`, worked out once. The function and its hashable arguments are the key.

        The results used least recently are dropped, weighed by their `nbytes`.
        """
        key = (build, *arguments)
        if key not in self._kept:
            self._kept[key] = build(self, *arguments)
        return cast(Kept, self._kept[key])

    def update_size[*Arguments](self, build: Callable[[Model, *Arguments], object], *arguments: *Arguments) -> None:
        """Weigh again a result of `cached` that has grown since."""
        key = (build, *arguments)
        if key in self._kept:
            self._kept[key] = self._kept[key]
