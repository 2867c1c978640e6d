"""Match the graph's input tensors to named features."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from onnxplain import limits
from onnxplain.contract.spec import Spec
from onnxplain.errors import InvalidModel, InvalidSpec, InvalidTable, OverLimit, listing, suggestion
from onnxplain.model.graph import Graph, Port


@dataclass(frozen=True)
class Inputs:
    """The input tensors. The features are their columns, in order."""

    ports: list[Port]
    columns: dict[str, list[str]]
    fixed_batch: int | None

    @property
    def names(self) -> list[str]:
        return [name for port in self.ports for name in self.columns[port.name]]

    @property
    def dtypes(self) -> list[np.dtype[Any]]:
        return [port.dtype for port in self.ports for _ in range(port.width)]


def read_inputs(graph: Graph, spec: Spec, header: Sequence[str] | None) -> Inputs:
    """`header` is the background's, where there is one."""
    declared = {value.name: _declared(value) for value in graph.inputs}
    if not declared:
        raise InvalidModel("The graph has no inputs.")
    widths = {name: shape[1] if len(shape) == 2 else 1 for name, (_, shape) in declared.items()}
    if sum(width or 0 for width in widths.values()) > limits.FEATURES:
        raise OverLimit(f"The model has more than {limits.FEATURES:,} features.")
    columns = _name_columns(widths, spec, header)
    counts = Counter(name.strip().casefold() for names in columns.values() for name in names)
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise InvalidSpec(f"Features need names that differ by more than letter case: see {listing(repeated)}.")
    ports = [
        Port(name, dtype, (len(columns[name]),) if len(shape) == 2 else ()) for name, (dtype, shape) in declared.items()
    ]
    return Inputs(ports, columns, next((shape[0] for _, shape in declared.values() if shape[0]), None))


def _declared(value: onnx.ValueInfoProto) -> tuple[np.dtype[Any], list[int | None]]:
    tensor = value.type.tensor_type
    shape = [dim.dim_value if dim.dim_value > 0 else None for dim in tensor.shape.dim]
    if not tensor.HasField("shape"):
        shape = [None, None]
    known = tensor.elem_type in onnx.helper.get_all_tensor_dtypes()
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type) if known else np.dtype("V")
    is_sequence = len(shape) == 2 and shape[1] is None and dtype.kind != "f"
    if dtype.kind not in "fiubO" or len(shape) not in (1, 2) or is_sequence:
        raise InvalidModel(
            f"The input {value.name!r} is not a table of records (its shape is {shape}). "
            "Only tabular models can be explained, not models of images or token sequences.",
            code="not_tabular",
        )
    return dtype, shape


def _name_columns(widths: dict[str, int | None], spec: Spec, header: Sequence[str] | None) -> dict[str, list[str]]:
    given = spec.inputs or {}
    for tensor, names in given.items():
        if tensor not in widths:
            raise InvalidSpec(
                f"`inputs` names {tensor!r}, but the graph's inputs are {listing(widths)}.{suggestion(tensor, widths)}"
            )
        if not names or widths[tensor] not in (None, len(names)):
            raise InvalidSpec(f"`inputs` gives {tensor!r} {len(names)} columns, but it takes {widths[tensor]}.")
    columns = {tensor: [tensor] for tensor, width in widths.items() if width == 1} | given
    wide = [tensor for tensor in widths if tensor not in columns]
    if len(wide) == 1 and header is not None:
        taken = {name.casefold() for names in columns.values() for name in names}
        # The spec's spelling wins, so that a header in capitals names the same features.
        members = [name for group in spec.groups.values() for name in group.features]
        spelling = {name.casefold(): name for name in [*members, *spec.derived, *spec.features]}
        rest = [spelling.get(name.casefold(), name) for name in map(str.strip, header) if name.casefold() not in taken]
        if widths[wide[0]] not in (None, len(rest)):
            raise InvalidTable(
                f"The input {wide[0]!r} takes {widths[wide[0]]} columns, but the background has {len(rest)}: "
                f"{listing(rest)}. Keep only the model's columns, in its order, or name them in the spec's `inputs`.",
            )
        columns[wide[0]] = rest
    for tensor in (tensor for tensor in wide if tensor not in columns):
        if (width := widths[tensor]) is None or header is not None:
            raise InvalidSpec(f'Name the columns of each input in the spec: "inputs": {{"{tensor}": ["...", "..."]}}.')
        columns[tensor] = [f"{tensor}_{index}" for index in range(width)]
    return {tensor: columns[tensor] for tensor in widths}
