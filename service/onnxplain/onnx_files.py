"""Parse an ONNX file, and find the weights files that it names. Nothing here runs it."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from onnxplain.errors import InvalidModel


def weights_beside(path: Path) -> dict[str, bytes]:
    """Read the weights files that a model on disk names, from its own folder only."""
    names = {weights_reference(tensor)["location"] for tensor in external_tensors(parse_model(path.read_bytes()))}
    return {name: (path.parent / name).read_bytes() for name in names if (path.parent / name).is_file()}


def walk(message: Any) -> Iterator[Any]:
    """Yield every protobuf message inside one, so that no subgraph, function or attribute is overlooked."""
    yield message
    for field, value in message.ListFields():
        if field.message_type is not None:
            children = value if field.is_repeated else [value]
            for child in children:
                yield from walk(child)


def parse_model(model: bytes) -> onnx.ModelProto:
    try:
        proto = onnx.load_model_from_string(model)
    except DecodeError:
        proto = onnx.ModelProto()
    if not (proto.graph.node and proto.graph.input and proto.graph.output):
        raise InvalidModel(
            "The model file is not an ONNX graph, or is cut short. "
            "Send the .onnx file that the exporter wrote, not the training library's own file.",
            code="not_onnx",
        )
    if any(map(_is_damaged, walk(proto))):
        raise InvalidModel("The model file is damaged: a name or an attribute cannot be read. Export it again.")
    return proto


def _is_damaged(message: Any) -> bool:
    """protobuf gives text that is not UTF-8 as bytes, and an attribute's unknown type as none."""
    if isinstance(message, onnx.AttributeProto) and not (message.type or message.ref_attr_name):
        return True
    texts = (
        value if field.is_repeated else [value]
        for field, value in message.ListFields()
        if field.type == field.TYPE_STRING and field.name != "doc_string"
    )
    return any(isinstance(text, bytes) for some in texts for text in some)


def external_tensors(proto: onnx.ModelProto) -> list[onnx.TensorProto]:
    tensors = (part for part in walk(proto) if isinstance(part, onnx.TensorProto))
    return [tensor for tensor in tensors if tensor.data_location == onnx.TensorProto.EXTERNAL]


def weights_reference(tensor: onnx.TensorProto) -> dict[str, str]:
    entries = {entry.key: str(entry.value) for entry in tensor.external_data}
    return entries | {"location": base_name(entries.get("location", ""))}


def base_name(path: str) -> str:
    return PurePosixPath(PureWindowsPath(path).as_posix()).name
