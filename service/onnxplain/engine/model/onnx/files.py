"""Turn uploaded files into one self-contained ONNX model that can touch nothing outside itself."""

import hashlib
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from onnxplain.contract import limits
from onnxplain.engine.model.onnx.local_functions import inline_functions
from onnxplain.errors import InvalidModel, OverLimit, listing
from onnxplain.onnx_files import base_name, external_tensors, parse_model, walk, weights_reference

_STANDARD_DOMAINS = {"", "ai.onnx", "ai.onnx.ml"}


def hash_files(model: bytes, weights: Mapping[str, bytes]) -> str:
    digest = hashlib.sha256(model)
    for name in sorted(weights):
        digest.update(weights[name])
    return digest.hexdigest()


def hash_graph(uploaded: onnx.ModelProto) -> str:
    """Hash what a model computes. Exporters give the graph a random name, so two exports of one model differ."""
    parts: list[Any] = [*uploaded.functions, *uploaded.graph.initializer, *uploaded.graph.sparse_initializer]
    digest = hashlib.sha256()
    for node in uploaded.graph.node:
        digest.update(repr((node.op_type, node.domain, list(node.input), list(node.output))).encode())
        parts += sorted(node.attribute, key=lambda attribute: attribute.name)
    for part in parts:
        digest.update(part.SerializeToString(deterministic=True))
    return digest.hexdigest()


def read_uploaded(model: bytes, weights: Mapping[str, bytes]) -> onnx.ModelProto:
    """Return the file as it was uploaded, with its weights inside it, and ready to run on any machine."""
    proto = parse_model(model)
    _inline_weights(proto, weights)
    nodes = _nodes(proto)
    _check_size(nodes)
    for node in nodes:
        if node.op_type == "StringNormalizer":
            _set_portable_locale(node)
    return proto


def simplified(uploaded: onnx.ModelProto) -> onnx.ModelProto:
    """Return a model that has standard operators and dense tensors only. `uploaded` is left as it is."""
    proto = uploaded
    if uploaded.functions or uploaded.graph.sparse_initializer:
        proto = onnx.ModelProto()
        proto.CopyFrom(uploaded)
        _make_dense(proto.graph)
    if proto.functions:
        proto = inline_functions(proto, _nodes(proto))
    nodes = _nodes(proto)
    _check_size(nodes)
    for node in nodes:
        if node.domain not in _STANDARD_DOMAINS:
            raise InvalidModel(
                f"The graph uses the custom operator {node.domain}.{node.op_type}. "
                "Export it with the standard ai.onnx and ai.onnx.ml operators only.",
                code="custom_operator",
            )
    return proto


def _nodes(proto: onnx.ModelProto) -> list[onnx.NodeProto]:
    return [part for part in walk(proto) if isinstance(part, onnx.NodeProto)]


def _check_size(nodes: list[onnx.NodeProto]) -> None:
    if len(nodes) > limits.GRAPH_NODES:
        raise OverLimit(f"The graph has more than {limits.GRAPH_NODES:,} operators.")


def _make_dense(graph: onnx.GraphProto) -> None:
    if sum(abs(math.prod(sparse.dims)) for sparse in graph.sparse_initializer) > limits.SPARSE_ELEMENTS:
        raise OverLimit(f"The graph's sparse tensors stand for more than {limits.SPARSE_ELEMENTS:,} numbers.")
    for sparse in graph.sparse_initializer:
        try:
            values = numpy_helper.to_array(sparse.values)
            indices = numpy_helper.to_array(sparse.indices)
            dense = np.zeros(tuple(sparse.dims), values.dtype)
            # An index is a position in the flattened tensor, or else a row of coordinates.
            dense.flat[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape)] = values
        except IndexError, TypeError, ValueError:
            raise InvalidModel(f"The sparse tensor {sparse.values.name!r} is malformed. Export it again.") from None
        graph.initializer.append(numpy_helper.from_array(dense, sparse.values.name))
    graph.ClearField("sparse_initializer")


def _inline_weights(proto: onnx.ModelProto, weights: Mapping[str, bytes]) -> None:
    tensors = external_tensors(proto)
    needed = sorted({weights_reference(tensor)["location"] for tensor in tensors})
    files = {base_name(name): data for name, data in weights.items()}
    if len(needed) == len(files) == 1:  # one of each cannot be confused, so the file may have been renamed
        files = dict(zip(needed, files.values(), strict=True))
    if missing := [name for name in needed if name not in files]:
        raise InvalidModel(
            f"The model keeps its weights in {listing(missing)}. Send that as `weights`, beside the model.",
            code="missing_weights",
        )
    if unused := [name for name in files if name not in needed]:
        raise InvalidModel(f"The model does not use the weights file {listing(unused)}. Leave it out.")
    # Tensors may share bytes, but a small upload must not unfold into a huge model.
    allowance = 4 * sum(map(len, files.values()))
    for tensor in tensors:
        reference = weights_reference(tensor)
        data = files[reference["location"]]
        offset = reference.get("offset", "0")
        length = reference.get("length", "0")
        readable = all(number.isdecimal() and len(number) < 20 for number in (offset, length))
        if not readable or int(offset) + max(int(length), 1) > len(data):
            raise InvalidModel(
                f"The weights file is too short for the tensor {tensor.name!r}. "
                "Send the file that was exported with this model.",
                code="missing_weights",
            )
        tensor.raw_data = data[int(offset) : int(offset) + (int(length) or len(data))]
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")
        allowance -= len(tensor.raw_data)
        if allowance < 0:
            raise OverLimit("The model's tensors take more than four times the size of its weights files.")


def _set_portable_locale(node: onnx.NodeProto) -> None:
    """The operator's default, en_US, is not installed on most servers."""
    kept = [attribute for attribute in node.attribute if attribute.name != "locale"]
    del node.attribute[:]
    node.attribute.extend([*kept, onnx.helper.make_attribute("locale", "C.UTF-8")])
