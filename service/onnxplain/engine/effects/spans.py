"""Cut all the numbers that a feature can hold into spans, in each of which its preprocessed columns move one way.

A span is halved until that is proved of it, or it holds one number. The proof follows the operators. An element that
moves one way, and is the same at both ends of a span, is constant in it. An operator with constant inputs is constant,
whatever it is, and a monotone one with one moving input moves one way. So the edges of bins are found without reading
how the bins are built.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import onnx

from onnxplain.contract.effects import Obstacle
from onnxplain.engine.arrays import Bools, Floats
from onnxplain.engine.effects.changes import any_rows_with
from onnxplain.engine.model.features.features import Feature
from onnxplain.engine.model.model import Model
from onnxplain.engine.model.onnx.graph import attributes, reads
from onnxplain.engine.model.onnx.lineage import JOINS, MOVES, Lineage
from onnxplain.tables.categories import numbered_names

_MAX_OPEN_SPANS = 4096
_IN_FIRST_INPUT = {"BatchNormalization", "Binarizer", "Ceil", "Clip", "Div", "Floor", "Neg", "Not", "Relu", "Round"}
_IN_FIRST_INPUT |= {"Erf", "Exp", "IsNaN", "Log", "Scaler", "Sigmoid", "Sign", "Softplus", "Sqrt", "Tanh"}
_ARITHMETIC = {"Add", "Mul", "Sub", "Sum"}
_IN_ANY_INPUT = _ARITHMETIC | {"And", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Max", "Min", "Or", "Xor"}


class NoProof(Exception):
    """The model is beyond what can be proved."""

    def __init__(self, obstacle: Obstacle) -> None:
        self.obstacle = obstacle


class Spans(NamedTuple):
    """Closed ranges of a feature's values, in the feature's order."""

    low: Floats
    high: Floats


def ordered_codes(feature: Feature) -> Floats:
    """Return a category's codes in the order of their names, if those are all numbers, or else in their own."""
    names = numbered_names(feature.codes)
    if len(names) == len(feature.codes):
        return np.array([feature.codes[names[number]] for number in sorted(names)])
    return np.unique(list(feature.codes.values()))


def monotone_spans(model: Model, index: int) -> Spans:
    """Cover every value of a feature, but for the missing and the special ones."""
    feature = model.features[index]
    if feature.codes:
        codes = ordered_codes(feature)
        return Spans(codes, codes)
    line = NumberLine(feature)
    special = np.unique(np.array(feature.special, line.dtype)).astype(np.float64)
    low = np.append(feature.range[0], line.after(special))
    high = np.append(-line.after(-special), feature.range[1])
    whole = Spans(low[low <= high], high[low <= high])
    return line.refine(whole, partial(_moves_one_way, model, index), _MAX_OPEN_SPANS)


class NumberLine:
    """The numbers that the graph can tell apart in one feature."""

    def __init__(self, feature: Feature) -> None:
        self.is_whole = feature.domain.is_whole or feature.dtype.kind != "f"
        self.dtype = feature.dtype if feature.dtype.kind == "f" else np.dtype(np.float64)
        self._bits = np.dtype(f"i{self.dtype.itemsize}")

    def after(self, values: Floats) -> Floats:
        following = np.nextafter(values.astype(self.dtype), np.inf).astype(np.float64)
        return np.ceil(following) if self.is_whole else following

    def refine(self, spans: Spans, is_settled: Callable[[Spans], Bools], limit: int) -> Spans:
        """Halve spans until each is settled or holds one number. At most `limit` may be open at a time."""
        done = []
        low, high = spans
        while len(low):
            if len(low) > limit:
                raise NoProof("work_limit")
            is_done = (low == high) | is_settled(Spans(low, high))
            done.append(np.array([low[is_done], high[is_done]]))
            low = low[~is_done]
            high = high[~is_done]
            middle = self._middle(low, high)
            low, high = np.concatenate([low, self.after(middle)]), np.concatenate([middle, high])
        found = np.hstack(done)
        return Spans(*found[:, found[0].argsort()])

    def _middle(self, low: Floats, high: Floats) -> Floats:
        """Halve the count of floats, so that any one is reached in as many steps as it has bits."""
        first, last = (
            np.abs(end).astype(self.dtype).view(self._bits) * np.where(end < 0, -1, 1) for end in (low, high)
        )
        rank = (first >> 1) + (last >> 1) + (first & last & 1)
        middle = np.abs(rank).astype(self._bits).view(self.dtype) * np.where(rank < 0, -1.0, 1.0)
        return np.asarray(np.floor(middle) if self.is_whole else middle)


class _Ends(NamedTuple):
    """A tensor at each span's two ends: (spans, ...). `is_own` marks the elements that follow the feature."""

    first: Any
    last: Any
    is_own: Bools

    @property
    def moves(self) -> Bools:
        return _any(self.is_own & (self.first != self.last) & ~(_is_nan(self.first) & _is_nan(self.last)))


def _moves_one_way(model: Model, feature: int, spans: Spans) -> Bools:
    lineage = model.engine.lineage
    count = len(spans.low)
    rows = any_rows_with(model, feature, np.concatenate(spans))
    values = lineage.values | lineage.run(model.engine.features.feed(rows))

    def ends_of(tensor: str) -> _Ends:
        tags = lineage.tags[tensor]
        value = values[tensor]
        if tags.shape[:1] != (lineage.rows,) or value.shape != (2 * count, *tags.shape[1:]):
            raise NoProof("structure")
        return _Ends(value[:count], value[count:], np.asarray((tags // 2 == feature).any(axis=0)))

    is_proved = np.ones(count, bool)
    for node in lineage.nodes:
        if _may_bend(node, lineage, feature):
            inputs = {name: ends_of(name) for name in reads(node) if feature in lineage.features_in(name)}
            is_still = ~np.any([ends.moves for ends in inputs.values()], axis=0)
            is_proved &= is_still | _keeps_order(node, inputs, ends_of(node.output[0]), values)
    return is_proved


def _may_bend(node: onnx.NodeProto, lineage: Lineage, feature: int) -> bool:
    """Does it work on the feature alone, and do more than move values about?"""
    if node.op_type in JOINS or (node.op_type in MOVES and lineage.tags.keys().isdisjoint(node.input[1:])):
        return False
    return any(feature in lineage.features_in(name) for name in node.output)


def _keeps_order(node: onnx.NodeProto, inputs: Mapping[str, _Ends], output: _Ends, values: Mapping[str, Any]) -> Bools:
    """Mark the spans in which the output moves one way, given that each of `inputs` does."""
    still = np.zeros(len(output.first), bool)
    moving = np.array([inputs[name].moves if name in inputs else still for name in node.input])
    if node.op_type in ("Log", "Sqrt"):  # They have no value below zero, so a span with none at its ends has none.
        is_defined = ~_any(output.is_own & (_is_nan(output.first) != _is_nan(output.last)))
    else:
        is_defined = ~_any(output.is_own & (_is_nan(output.first) | _is_nan(output.last)))
    is_candidate: Bools = is_defined & (moving.sum(axis=0) == 1)

    if node.op_type in _ARITHMETIC | {"Div", "Neg"} and output.first.dtype.kind != "f":  # It could wrap around.
        return still
    if node.op_type in _IN_ANY_INPUT:
        return is_candidate
    if node.op_type in _IN_FIRST_INPUT:
        return np.asarray(is_candidate & moving[0])
    if node.op_type == "Where":
        return np.asarray(is_defined & ~moving[0])
    if node.op_type == "Cast":
        return is_candidate & _casts_in_order(inputs[node.input[0]], output.first.dtype)
    if node.op_type == "Imputer":
        kind = "float" if output.first.dtype.kind == "f" else "int64"
        return is_candidate & _avoids(inputs[node.input[0]], attributes(node).get(f"replaced_value_{kind}", 0))
    if node.op_type == "Equal" and len(inputs) == 1:
        ((name, ends),) = inputs.items()
        other = node.input[node.input[0] == name]
        if np.ndim(values[other]) <= ends.first.ndim and np.shape(values[other])[:1] != (2 * len(still),):
            return is_candidate & _avoids(ends, values[other])
    return still


def _casts_in_order(ends: _Ends, dtype: np.dtype[Any]) -> Bools:
    if dtype.kind == "f" or ends.first.dtype.kind == "b":
        return np.full(len(ends.first), dtype.kind != "O")
    if dtype.kind not in "iu":
        return _avoids(ends, 0) & (dtype.kind == "b")
    held = np.iinfo(dtype)
    fits = [(held.min <= end) & (end.astype(np.float64) < held.max) for end in (ends.first, ends.last)]
    return ~_any(ends.is_own & ~(fits[0] & fits[1]))


def _avoids(ends: _Ends, constant: Any) -> Bools:
    """Mark the spans in which no element that moves passes through a constant."""
    least = np.minimum(ends.first, ends.last)
    greatest = np.maximum(ends.first, ends.last)
    return ~_any(ends.is_own & (least < greatest) & (least <= constant) & (constant <= greatest))


def _is_nan(values: Any) -> Any:
    return values != values


def _any(marks: Any) -> Bools:
    return np.asarray(marks.reshape(len(marks), -1).any(axis=1))
