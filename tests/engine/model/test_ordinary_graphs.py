"""Graphs that real exporters write, or that the standard allows, load and give onnxruntime's numbers."""

import numpy as np
import onnx
import pandas as pd
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.quantization import quantize_dynamic
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from onnxplain import Explainer
from onnxplain.errors import InvalidModel, InvalidRecords, InvalidSpec, OverLimit
from tests import graphs

pytestmark = pytest.mark.filterwarnings("ignore")

ROWS = np.random.default_rng(0).normal(size=(40, 2)).astype(np.float32)
BACKGROUND = graphs.records(ROWS)


def with_functions(call, *functions):
    header = '<ir_version: 9, opset_import: ["": 18, "local": 1]>'
    text = f"{header} g (float[N, 2] X) => (float[N, 1] Y) {{ Z = {call} Y = ReduceMax <keepdims = 1> (Z, axes) }}"
    text = text.replace("Y) {", "Y) <int64[1] axes = {1}> {")
    return onnx.parser.parse_model("\n".join([text, *functions])).SerializeToString()


def function(signature, body, opsets='"": 18'):
    return f'<domain: "local", opset_import: [{opsets}]> {signature} (X) => (Y) {{ {body} }}'


SLOPED = "Y = HardSigmoid <alpha: float = @slope> (X)"
FUNCTIONS = {
    "a default": with_functions("local.F(X)", function("F <slope: float = 0.8>", SLOPED)),
    "a default overridden": with_functions("local.F <slope = 0.1> (X)", function("F <slope: float = 0.8>", SLOPED)),
    "a default in a nested call": with_functions(
        "local.G(X)", function("G", "Y = local.F(X)", '"local": 1'), function("F <slope: float = 0.8>", SLOPED)
    ),
    "an older opset": with_functions("local.F(X)", function("F <slope: float = 0.8>", SLOPED, '"": 13')),
    "a newer opset": with_functions("local.F(X)", function("F", "Y = Tanh(X)", '"": 20')),
    "a domain of its own": with_functions(
        "local.F(X)", function("F", "Y = ai.onnx.ml.Scaler <offset = [1.0], scale = [2.0]> (X)", '"ai.onnx.ml": 1')
    ),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_local_function(name):
    outputs = Explainer(FUNCTIONS[name], BACKGROUND).predict(ROWS).outputs
    np.testing.assert_allclose(outputs, graphs.onnxruntime_function(FUNCTIONS[name])(ROWS), atol=1e-6)


def sparse_linear(indices, shape=(2, 1)):
    proto = onnx.load_from_string(graphs.model([helper.make_node("MatMul", ["X", "w"], ["Y"])], 2))
    values = numpy_helper.from_array(np.float32([3]), "w")
    indices = numpy_helper.from_array(np.array(indices), "at")
    proto.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, shape))
    return proto.SerializeToString()


@pytest.mark.parametrize("indices", [[1], [[1, 0]]])
def test_a_sparse_initializer(indices):
    explainer = Explainer(sparse_linear(indices), BACKGROUND)
    assert explainer.info.structure == "additive"
    np.testing.assert_allclose(explainer.predict(ROWS).outputs, 3 * ROWS[:, 1], rtol=1e-6)


def test_a_sparse_initializer_that_is_malformed_or_huge():
    with pytest.raises(InvalidModel, match="'w' is malformed"):
        Explainer(sparse_linear([7]))
    with pytest.raises(OverLimit):
        Explainer(sparse_linear([1], (10**6, 10**6)))


@pytest.mark.parametrize(("sizes", "last"), [([2, 8, 1], "Sigmoid"), ([2, 8, 2], "Softmax"), ([2, 8, 4], "Softmax")])
def test_a_half_precision_network_gives_a_probability(sizes, last):
    graph = graphs.network(graphs.random_layers(np.random.default_rng(1), sizes), last=last, dtype=np.float16)
    info = Explainer(graph, BACKGROUND).info
    assert info.spec.output.kind == "probability" and "logit" in info.scales


def pipeline_of(frame, used):
    target = (frame[used].sum(axis=1) > 0).astype(int)
    pipeline = make_pipeline(make_column_transformer(("passthrough", used)), LogisticRegression()).fit(frame, target)
    return pipeline.predict_proba(frame)[:, 1], to_onnx(pipeline, frame[:1]).SerializeToString()


def test_inputs_that_the_exporter_renamed_keep_the_users_names():
    names = ["credit.age", "inquiries-6m", "30d.late", "debt (USD)"]
    frame = pd.DataFrame(np.hstack([ROWS, ROWS[::-1]]), columns=names)
    exported = ["credit_age", "inquiries_6m", "_30d_late", "debt__USD_"]  # by skl2onnx before its version 1.21
    expected, graph = pipeline_of(frame.set_axis(exported, axis=1), exported)
    from_spec = Explainer(graph, spec={"features": {name: {} for name in names}})
    from_header = Explainer(graph, frame)
    for explainer in (from_spec, from_header, Explainer(graph, frame, from_header.info.spec)):
        assert [feature.name for feature in explainer.info.features] == names
        np.testing.assert_allclose(explainer.predict(frame.to_dict("records")).outputs, expected, atol=1e-6)


def test_inputs_that_keep_their_punctuation_are_told_apart():
    frame = pd.DataFrame(ROWS * [1, 3], columns=["a.b", "a_b"]).astype("float32")
    expected, graph = pipeline_of(frame, list(frame))
    np.testing.assert_allclose(Explainer(graph, frame).predict(frame).outputs, expected, atol=1e-6)


def test_two_columns_that_the_exporter_gives_one_name_must_be_told_apart():
    frame = pd.DataFrame(ROWS * [1, 3], columns=["a.b", "a_b"]).astype("float32")
    exported = ["a_b", "a_b1"]  # by skl2onnx before its version 1.21
    expected, graph = pipeline_of(frame.set_axis(exported, axis=1), exported)
    with pytest.raises(InvalidSpec, match="could be any of"):
        Explainer(graph, frame)
    explainer = Explainer(graph, frame, {"inputs": {"a_b": ["a.b"], "a_b1": ["a_b"]}})
    np.testing.assert_allclose(explainer.predict(frame).outputs, expected, atol=1e-6)


def test_inputs_that_the_output_never_reads_are_no_features():
    frame = pd.DataFrame(ROWS, columns=["x1", "x2"]).assign(applicant=[f"A{n}" for n in range(40)], branch=7)
    frame = frame.astype({"applicant": object})
    expected, graph = pipeline_of(frame, ["x1", "x2"])
    spec = {"features": {"applicant": {"categories": ["A0"]}}}
    for explainer in (Explainer(graph, frame, spec), Explainer(graph, frame[["x1", "x2"]])):
        assert [feature.name for feature in explainer.info.features] == ["x1", "x2"]
        for records in (frame, frame.to_dict("records"), BACKGROUND):
            np.testing.assert_allclose(explainer.predict(records).outputs, expected, atol=1e-6)
        with pytest.raises(InvalidRecords, match="no feature 'aplicant'"):
            explainer.predict(BACKGROUND[0] | {"aplicant": "A1"})
    ruled = Explainer(graph, frame, {"rules": ["x1 < branch"]})
    assert [feature.name for feature in ruled.info.features] == ["x1", "x2", "branch"]


def test_a_label_input_that_is_only_handed_back():
    proto = onnx.load_from_string(graphs.linear([1, 2]))
    proto.graph.input.append(helper.make_tensor_value_info("Label", TensorProto.FLOAT, [None, 1]))
    proto.graph.node.append(helper.make_node("Identity", ["Label"], ["Label.output"]))
    proto.graph.output.append(helper.make_tensor_value_info("Label.output", TensorProto.FLOAT, [None, 1]))
    explainer = Explainer(proto.SerializeToString(), [record | {"Label": 1} for record in BACKGROUND])
    np.testing.assert_allclose(explainer.predict(BACKGROUND).outputs, ROWS @ [1, 2], atol=1e-6)


def test_a_dynamically_quantised_network_is_refused_by_its_operator(tmp_path):
    nodes = [helper.make_node("MatMul", ["X", "w"], ["Y"])]
    proto = onnx.load_from_string(graphs.model(nodes, 2, {"w": np.float32([[1], [-2]])}))
    quantize_dynamic(proto, tmp_path / "model.onnx")
    with pytest.raises(InvalidModel, match="DynamicQuantizeLinear") as caught:
        Explainer(tmp_path / "model.onnx", BACKGROUND)
    assert "dropout" not in str(caught.value)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda proto: setattr(proto.opset_import[0], "version", 99), "opset 99 of ai.onnx, and onnxruntime"),
        (lambda proto: setattr(proto.opset_import[1], "version", 99), "opset 99 of ai.onnx.ml"),
        (lambda proto: setattr(proto, "ir_version", 99), "IR version 99"),
    ],
)
def test_a_graph_newer_than_the_runtime_is_told_so_in_plain_words(change, cause):
    change(proto := onnx.load_from_string(graphs.linear([1, 2])))
    with pytest.raises(InvalidModel, match=cause) as caught:
        Explainer(proto.SerializeToString())
    assert "::" not in str(caught.value)


@pytest.mark.parametrize("levels", [["own", "own ", "rent"], ["own", "rent", np.nan]], ids=["padded", "blank"])
def test_a_category_that_differs_by_padding_or_is_blank_is_scored_as_trained(levels):
    housing = pd.Series(np.resize(np.array(levels, object), 40), dtype=object)
    frame = pd.DataFrame({"x1": ROWS[:, 0], "housing": housing})
    columns = make_column_transformer((OneHotEncoder(), ["housing"]), ("passthrough", ["x1"]))
    pipeline = make_pipeline(columns, LogisticRegression()).fit(frame, np.resize([0, 1, 1], 40))
    explainer = Explainer(to_onnx(pipeline, frame[:1]), frame)
    for records in (frame, pd.concat([frame] * 2), frame.to_dict("records"), frame.to_csv(index=False).encode()):
        outputs = explainer.predict(records).outputs[:40]
        np.testing.assert_allclose(outputs, pipeline.predict_proba(frame)[:, 1], atol=1e-6)
