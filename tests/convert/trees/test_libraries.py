"""Each kind of tree model against its own library, on rows that the conversion has not seen."""

import numpy as np
import pandas as pd
import pytest
from onnx import TensorProto, helper

from onnxplain import Explainer
from onnxplain.convert.converter import class_names
from onnxplain.convert.graph import OPSETS, Column, Graph
from onnxplain.convert.trees import CONVERTERS
from onnxplain.engine.model.onnx.graph import attributes
from tests.convert.trees.models import MODELS


def convert(model, X):
    categories = {name: tuple(X[name].astype("category").cat.categories) for name in X if X[name].dtype.kind == "O"}
    columns = [
        Column(name, "X", place, np.dtype(float) if name in categories else X[name].dtype, categories.get(name))
        for place, name in enumerate(X)
    ]
    graph = Graph()
    converter = next(CONVERTERS[name] for name in class_names(model) if name in CONVERTERS)
    output = converter.convert(graph, model, columns).output
    inputs = [helper.make_tensor_value_info("X", TensorProto.DOUBLE, [None, len(columns)])]
    outputs = [helper.make_tensor_value_info(output, TensorProto.DOUBLE, None)]
    proto = helper.make_model(
        helper.make_graph(graph.nodes, "trees", inputs, outputs, graph.constants),
        opset_imports=[helper.make_opsetid(*pair) for pair in OPSETS.items()],
        ir_version=10,
    )

    def coded(rows):
        codes = {name: pd.Index(values).get_indexer(rows[name]) for name, values in categories.items()}
        return rows.assign(**{name: np.where(code < 0, np.nan, code) for name, code in codes.items()}).astype(float)

    return proto, coded


def on_thresholds(proto, rows):
    """Move each number onto a threshold of its column, or one step of float32 or float64 beside it."""
    random = np.random.default_rng(0)
    moved = rows.copy()
    for node in proto.graph.node:
        if node.op_type != "TreeEnsemble":
            continue
        given = attributes(node)
        for place, name in enumerate(rows):
            splits = given["nodes_splits"][np.equal(given["nodes_featureids"], place) & (given["nodes_modes"] == 0)]
            splits = splits[np.abs(splits) < 1e38]
            if not len(splits) or rows[name].dtype.kind == "O" or name == "region":
                continue
            if rows[name].dtype.kind == "i":
                near = [np.floor(splits), np.floor(splits) + 1]
            else:
                exact = [splits, splits.astype(np.float32)]
                near = exact + [np.nextafter(values, side) for values in exact for side in (-np.inf, np.inf)]
            moved[name] = random.choice(np.concatenate(near), len(rows)).astype(rows[name].dtype)
    return moved


def with_gaps(rows, name):
    """Take values from every column that the library allows, including those that training had whole."""
    random = np.random.default_rng(0)
    if name.startswith("sklearn boosting"):
        return rows
    kinds = "f" if name.startswith("catboost") else "fO"
    gapped = [column for column in rows if rows[column].dtype.kind in kinds]
    return rows.assign(**{column: rows[column].mask(random.random(len(rows)) < 0.2) for column in gapped})


@pytest.mark.filterwarnings("ignore:.*deprecated")
@pytest.mark.parametrize("name", MODELS)
def test_agrees_with_its_library(name):
    fitted = MODELS[name]()
    proto, coded = convert(fitted.model, fitted.X)
    rows = pd.concat([fitted.fresh, on_thresholds(proto, fitted.fresh), with_gaps(fitted.fresh, name)])
    expected = fitted.predict(rows).reshape(len(rows), -1)
    label = {"class": expected.shape[1] - 1} if expected.shape[1] > 2 else {}
    explainer = Explainer(proto, coded(pd.concat([fitted.X, with_gaps(fitted.X, name)])), {"output": label})
    np.testing.assert_allclose(explainer.predict(coded(rows)).outputs, expected[:, -1], rtol=2e-6, atol=2e-6)
    assert (explainer.info.structure != "general") == fitted.is_exact, explainer.info.warnings
