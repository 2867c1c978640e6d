"""Match the graph's input tensors to named features."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from onnxplain.contract import limits
from onnxplain.contract.spec import Spec
from onnxplain.engine.model.onnx.graph import Graph, Port, reads
from onnxplain.errors import InvalidModel, InvalidSpec, InvalidTable, OverLimit, listing, suggestion
from onnxplain.tables.table import fold


@dataclass(frozen=True)
class Inputs:
    """The input tensors. The features are their columns, in order."""

    ports: list[Port]
    unread: list[Port]  # those that the output never reads, such as an id: their columns are no features
    columns: dict[str, list[str]]
    fixed_batch: int | None

    @property
    def names(self) -> list[str]:
        return [name for port in self.ports for name in self.columns[port.name]]

    @property
    def ignored(self) -> list[str]:
        return [name for port in self.unread for name in self.columns[port.name]]

    @property
    def dtypes(self) -> list[np.dtype[Any]]:
        return [port.dtype for port in self.ports for _ in range(port.width)]


def read_inputs(graph: Graph, output: str, spec: Spec, header: Sequence[str] | None) -> Inputs:
    """`output` is the tensor to explain. `header` is the background's, where there is one."""
    if not graph.inputs:
        raise InvalidModel("The graph has no inputs.")
    declared = {value.name: _declared(value) for value in graph.inputs}
    widths = {name: shape[1] if len(shape) == 2 else 1 for name, (_, shape) in declared.items()}
    if sum(width or 0 for width in widths.values()) > limits.FEATURES:
        raise OverLimit(f"The model has more than {limits.FEATURES:,} features.")
    read = {name for node in graph.ancestors([output]) for name in reads(node)}
    if read.isdisjoint(declared):
        raise InvalidModel(
            "The graph's output reads none of its inputs. Set output.name to another, or export it again."
        )
    columns = _name_columns(widths, spec, header, read)
    counts = Counter(name.strip().casefold() for names in columns.values() for name in names)
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise InvalidSpec(f"Features need names that differ by more than letter case: see {listing(repeated)}.")
    ports = []
    unread = []
    for name, (dtype, shape) in declared.items():
        port = Port(name, dtype, (len(columns[name]),) if len(shape) == 2 else ())
        if name in read or any(_is_put_to_use(column, spec) for column in columns[name]):
            ports.append(port)
        else:
            unread.append(port)
    fixed_batch = next((shape[0] for _, shape in declared.values() if shape[0]), None)
    return Inputs(ports=ports, unread=unread, columns=columns, fixed_batch=fixed_batch)


def _is_put_to_use(name: str, spec: Spec) -> bool:
    """Does the spec need a column that the output does not, as a rule may?"""
    word = re.compile(rf"(?<!\w){re.escape(name)}(?!\w)")
    knockouts = [knockout.when for knockout in spec.policy.knockouts]
    return name not in spec.context and (
        name in spec.derived
        or any(word.search(text) for text in [*spec.rules, *knockouts, *spec.derived.values()])
        or any(name in group.features for group in spec.groups.values())
        or (name in spec.features and spec.features[name].action is not None)
    )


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


def _name_columns(
    widths: dict[str, int | None], spec: Spec, header: Sequence[str] | None, read: set[str]
) -> dict[str, list[str]]:
    """Name each input's columns: by the spec's `inputs`, by the input's own name, by the header, or by number."""
    given = spec.inputs or {}
    _check_given_names(given, widths)
    members = [name for group in spec.groups.values() for name in group.features]
    in_spec = [*members, *spec.derived, *spec.features]
    named = {name for names in given.values() for name in names}
    narrow = [tensor for tensor, width in widths.items() if width == 1 and tensor not in given]
    renamed = _users_names(narrow, [name for name in header or [] if name not in named], fold)
    renamed |= _users_names(narrow, [name for name in in_spec if name not in named], str)
    columns = {tensor: [renamed.get(tensor, tensor)] for tensor in narrow} | given
    for tensor, width in widths.items():
        if tensor not in read and tensor not in columns:
            columns[tensor] = [f"{tensor}_{index}" for index in range(width or 1)]
    wide = [tensor for tensor in widths if tensor not in columns]
    if len(wide) == 1 and header is not None:
        columns[wide[0]] = _rest_of_header(wide[0], widths[wide[0]], header, columns, in_spec)
    for tensor, width in widths.items():
        if tensor in columns:
            continue
        if width is None or header is not None:
            raise InvalidSpec(f'Name the columns of each input in the spec: "inputs": {{"{tensor}": ["...", "..."]}}.')
        columns[tensor] = [f"{tensor}_{index}" for index in range(width)]
    return {tensor: columns[tensor] for tensor in widths}


def _check_given_names(given: dict[str, list[str]], widths: dict[str, int | None]) -> None:
    for tensor, names in given.items():
        if tensor not in widths:
            raise InvalidSpec(
                f"`inputs` names {tensor!r}, but the graph's inputs are {listing(widths)}.{suggestion(tensor, widths)}"
            )
        if not names or widths[tensor] not in (None, len(names)):
            raise InvalidSpec(f"`inputs` gives {tensor!r} {len(names)} columns, but it takes {widths[tensor]}.")


def _rest_of_header(
    tensor: str, width: int | None, header: Sequence[str], columns: dict[str, list[str]], in_spec: list[str]
) -> list[str]:
    """Name the one wide input's columns by those of the header that no other input has taken."""
    taken = {name.casefold() for names in columns.values() for name in names}
    # The spec's spelling wins, so that a header in capitals names the same features.
    spelling = {name.casefold(): name for name in in_spec}
    rest = [spelling.get(name.casefold(), name) for name in map(str.strip, header) if name.casefold() not in taken]
    if width not in (None, len(rest)):
        raise InvalidTable(
            f"The input {tensor!r} takes {width} columns, but the background has {len(rest)}: "
            f"{listing(rest)}. Keep only the model's columns, in its order, or name them in the spec's `inputs`.",
        )
    return rest


def _users_names(tensors: Sequence[str], names: Sequence[str], same: Callable[[str], str]) -> dict[str, str]:
    """Return the column that each input was named after: skl2onnx before 1.21 turned `credit.age` into `credit_age`.

    Two spellings are one name if `same` makes them equal.
    """
    by_export = defaultdict(list)
    for name in dict.fromkeys(names):
        by_export[same(_as_exported(name))].append(name)
    found = {}
    for tensor in tensors:
        alike = by_export.get(same(tensor), [])
        is_as_named = same(tensor) in map(same, alike)  # so a header may have spaces for underscores
        # Of two columns that it would give one name, the exporter numbers the second.
        numbered = f"{tensor}1"
        if len(alike) > 1 and (not is_as_named or (numbered in tensors and same(numbered) not in by_export)):
            raise InvalidSpec(
                f"The graph's input {tensor!r} could be any of {listing(alike)}, since the exporter replaces "
                f'punctuation. Say which in the spec: "inputs": {{"{tensor}": ["..."]}}, and likewise for the others.'
            )
        if alike:
            found[tensor] = tensor if is_as_named else alike[0]
    return found


def _as_exported(name: str) -> str:
    return re.sub(r"^(?=[0-9])", "_", re.sub(r"[^\w+]", "_", name))
