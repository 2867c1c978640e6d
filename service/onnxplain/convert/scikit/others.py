"""Whatever has no converter of its own here."""

from typing import Any

import numpy as np

from onnxplain.convert.builder import Builder, Data, columns_of, dense
from onnxplain.convert.converter import NotConvertible
from onnxplain.convert.graph import ML, OPSETS, Column, Scores
from onnxplain.convert.scikit.tracing import trace
from onnxplain.convert.tabulation import listed_levels, tabulate
from onnxplain.errors import clipped


def estimator(graph: Builder, fitted: Any, data: Data) -> Scores:
    classes = getattr(fitted, "classes_", None)
    output = _by_skl2onnx(graph, fitted, data, {} if classes is None else {"zipmap": False})
    if classes is None:
        return Scores(graph.add("Reshape", output, [-1, 1]))
    return Scores(output, None, classes) if hasattr(fitted, "predict_proba") else Scores(None, output, classes)


def transformer(graph: Builder, fitted: Any, data: Data) -> list[Column]:
    sample = dense(fitted.transform(data.sample))
    if sample.dtype.kind in "fiub" and all(column.categories is not None for column in data.columns):
        levels = [listed_levels(graph, column) for column in data.columns]
        return tabulate(graph, fitted.transform, data, dict(enumerate(levels)))
    if type(fitted).__module__.startswith("sklearn."):
        return columns_of(_by_skl2onnx(graph, fitted, data, {}), sample.shape[1])
    return trace(graph, fitted.transform, data, type(fitted).__name__)


def _by_skl2onnx(graph: Builder, fitted: Any, data: Data, options: dict[str, Any]) -> str:
    import skl2onnx  # It takes a second to import, and few models need it.

    values = graph.numbers(data.columns)
    try:
        example = np.zeros((1, len(data.columns)))
        model = skl2onnx.to_onnx(fitted, example, options=options or None, target_opset={"": OPSETS[""], ML: 3})
    except Exception as error:  # skl2onnx's errors share no narrower base
        cause = clipped(str(error).partition("\n")[0], 300).rstrip(". ")
        raise NotConvertible(
            f"{type(fitted).__name__} has no converter here, and skl2onnx says: {cause}. "
            "docs/exporting.md lists what can be converted."
        ) from error
    return graph.embed(model, values)
