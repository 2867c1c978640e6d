"""PyTorch modules that take one tensor of shape (rows, features)."""

import copy
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxplain.convert.builder import Builder, Data
from onnxplain.convert.converter import NotConvertible
from onnxplain.convert.graph import OPSETS, Scores
from onnxplain.errors import clipped


def module(graph: Builder, fitted: Any, data: Data) -> Scores:
    import torch

    network = _for_inference(fitted)
    example = _tensor(network, data.sample)[[0, 0, 0]]
    try:
        program = torch.onnx.export(
            network, (example,), dynamic_shapes=({0: "rows"},), opset_version=OPSETS[""], verbose=False
        )
    except torch.onnx.OnnxExporterError as error:
        raise NotConvertible(
            f"PyTorch cannot export the module: {clipped(str(error.__cause__ or error), 600)}"
        ) from error
    output = graph.embed(program.model_proto, graph.numbers(data.columns))
    shape = predict(fitted, data.sample).shape
    if len(shape) == 1:
        return Scores(graph.add("Unsqueeze", output, [1]))
    return Scores(output)


def predict(fitted: Any, records: Any) -> NDArray[Any]:
    import torch

    network = _for_inference(fitted)
    with torch.no_grad():
        output = network(_tensor(network, records))
    if not isinstance(output, torch.Tensor) or output.ndim > 2:
        raise NotConvertible("The module must return one tensor, of shape (rows,) or (rows, outputs).")
    return np.asarray(output.double().numpy())


def _for_inference(fitted: Any) -> Any:
    """Return a copy, so that the caller's module keeps its mode and its device."""
    return copy.deepcopy(fitted).cpu().eval()


def _tensor(network: Any, records: Any) -> Any:
    import torch

    dtype = next((weights.dtype for weights in network.parameters()), torch.float32)
    return torch.tensor(np.array(records, np.float64), dtype=dtype)
