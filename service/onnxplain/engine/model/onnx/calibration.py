"""Recognise the two ways in which isotonic calibration is exported, each of them several operators.

skl2onnx interpolates between the calibrator's knots. Before its version 1.21, it took the nearest knot's level.
"""

from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray

from onnxplain.engine.arrays import Floats
from onnxplain.engine.model.form.algebra import Unreadable
from onnxplain.engine.model.form.operators import Operator, Polyline, interpolation, nearest
from onnxplain.engine.model.onnx.graph import attributes
from onnxplain.engine.model.onnx.lineage import Lineage

# An operator with a pattern for each of its inputs, or a name that stands for any one tensor.
type Pattern = str | tuple[Pattern, ...]

_CLIPPED = ("Reshape", ("Min", ("Max", "value", "least"), "most"), "shape")
_SEGMENT = ("ReduceSum", ("Cast", ("Less", "edges", _CLIPPED)), "axes")
_X0, _X1, _Y0, _Y1 = (("Gather", table, _SEGMENT) for table in ("x0", "x1", "y0", "y1"))
_INTERPOLATION = ("Add", _Y0, ("Div", ("Mul", ("Sub", _Y1, _Y0), ("Sub", _CLIPPED, _X0)), ("Sub", _X1, _X0)))


class Calibrator(NamedTuple):
    name: str
    operator: Operator
    argument: str  # a tensor of one column


def read_calibrator(lineage: Lineage, node: onnx.NodeProto) -> Calibrator | None:
    """Return the calibrator whose last operator is `node`, if there is one."""
    return _interpolation(lineage, node) or _nearest(lineage, node)


def _interpolation(lineage: Lineage, node: onnx.NodeProto) -> Calibrator | None:
    output = lineage.values[node.output[0]]
    is_single = node.op_type == "Cast" and output.dtype == np.float32
    names: dict[str, str] = {}
    if not _matches(lineage, _INTERPOLATION, node.input[0] if is_single else node.output[0], names):
        return None
    argument = names.pop("value")
    is_one_column = output.size == lineage.values[argument].size == lineage.rows
    if not is_one_column or any(name in lineage.tags for name in names.values()):
        return None
    polyline = _polyline({role: lineage.values[name].ravel() for role, name in names.items()}, is_single)
    return Calibrator("Interpolation", interpolation(polyline), argument) if polyline else None


def _matches(lineage: Lineage, pattern: Pattern, tensor: str, names: dict[str, str]) -> bool:
    """`names` gains the tensor that each name in the pattern stands for."""
    if isinstance(pattern, str):
        return names.setdefault(pattern, tensor) == tensor
    operator, *inputs = pattern
    node = lineage.graph.producer(tensor)
    if node is None or node.op_type != operator:
        return False
    # Older opsets have a reduction's axes as an attribute.
    return all(_matches(lineage, own, name, names) for own, name in zip(inputs, node.input, strict=False))


def _polyline(tables: dict[str, NDArray[Any]], is_single: bool) -> Polyline | None:
    """The tables must describe one unbroken line in float64, and the clip must only hold it level past its ends."""
    count = len(tables["edges"])
    knots = np.append(tables["x0"][:1], tables["edges"])
    levels = np.append(tables["y0"][:1], tables["y1"][:count])
    expected = {"x0": knots[:-1], "x1": knots[1:], "y0": levels[:-1]}
    is_unbroken = all(np.array_equal(tables[role][:count], own) for role, own in expected.items())
    if not is_unbroken or not (np.diff(knots) > 0).all() or not knots.dtype == levels.dtype == np.float64:
        return None
    ends = np.append(tables["least"], tables["most"])
    reached = np.interp(ends, knots, levels, left=np.nan, right=np.nan)
    is_clipped_at_ends = np.array_equal(ends, knots[[0, -1]]) or (np.ptp(levels) == 0 and np.isfinite(reached).all())
    return Polyline(knots, levels, is_single) if is_clipped_at_ends else None


def _nearest(lineage: Lineage, node: onnx.NodeProto) -> Calibrator | None:
    """Recognise levels[ArgMin(Abs(x − knots))]."""
    if node.op_type not in ("ArrayFeatureExtractor", "Gather") or node.input[0] in lineage.tags:
        return None
    names: dict[str, str] = {}
    if not _matches(lineage, ("ArgMin", ("Abs", ("Sub", "left", "right"))), node.input[1], names):
        return None
    search = lineage.graph.producer(node.input[1])
    value, constant = sorted(names.values(), key=lambda name: name not in lineage.tags)
    knots = lineage.values[constant].ravel()
    levels = lineage.values[node.input[0]].astype(np.float64).ravel()
    if constant in lineage.tags or lineage.values[value].size != lineage.rows or len(knots) != len(levels):
        return None
    if not search or attributes(search).get("select_last_index") or not (np.diff(knots) >= 0).all():
        return None
    knots, firsts = np.unique(knots, return_index=True)  # Of equal distances, ArgMin takes the first.
    levels = levels[firsts]
    if _rounding_decides(knots, levels):
        raise Unreadable("ArgMin among calibration points that are too close to tell apart")
    return Calibrator("Nearest", nearest(knots.astype(np.float64), levels), value)


def _rounding_decides(knots: NDArray[Any], levels: Floats) -> bool:
    """Can a value's distance to its nearest knot round to its distance to an earlier one, of another level?

    Then the look-up falls back to that level between two knots, so it is no staircase.
    """
    furthest = np.diff(knots) / 2
    earliest_tie = np.searchsorted(knots, knots[:-1].astype(np.float64) - np.spacing(furthest))
    return bool((levels[earliest_tie] != levels[:-1]).any())
