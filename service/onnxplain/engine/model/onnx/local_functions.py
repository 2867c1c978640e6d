"""Expand a model's local functions into the standard operators that they are made of."""

import onnx
from onnx import inliner

from onnxplain.errors import InvalidModel

_DEFAULT_DOMAINS = ("", "ai.onnx")
_INLINER_ERRORS = (RuntimeError, onnx.checker.ValidationError, onnx.shape_inference.InferenceError)


def inline_functions(uploaded: onnx.ModelProto, calls: list[onnx.NodeProto]) -> onnx.ModelProto:
    """Return the model without functions. `calls` are its nodes, which get the defaults that they left out."""
    _write_out_defaults(uploaded, calls)
    # The inliner passes over a function whose opsets are not the model's, and can convert the default domain alone.
    _share_opsets(uploaded, but=_DEFAULT_DOMAINS)
    try:
        return inliner.inline_local_functions(uploaded, convert_version=True)
    except _INLINER_ERRORS:
        _share_opsets(uploaded, but=())  # as onnxruntime reads them
    try:
        return inliner.inline_local_functions(uploaded)
    except _INLINER_ERRORS as error:
        raise InvalidModel(f"The model's functions cannot be expanded: {error}") from None


def _write_out_defaults(model: onnx.ModelProto, calls: list[onnx.NodeProto]) -> None:
    """The inliner drops an attribute that a call leaves to the function's default."""
    functions = {(function.domain, function.name, function.overload): function for function in model.functions}
    for call in calls:
        function = functions.get((call.domain, call.op_type, call.overload))
        if function is not None:
            given = {attribute.name for attribute in call.attribute}
            call.attribute.extend(default for default in function.attribute_proto if default.name not in given)


def _share_opsets(model: onnx.ModelProto, but: tuple[str, ...]) -> None:
    """Give each function the model's version of each domain, and the model any domain that it lacks."""
    versions = {opset.domain: opset.version for opset in model.opset_import}
    for function in model.functions:
        for opset in function.opset_import:
            if opset.domain not in versions:
                versions[opset.domain] = opset.version
                model.opset_import.append(opset)
            elif opset.domain not in but:
                opset.version = versions[opset.domain]
