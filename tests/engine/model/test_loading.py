import hashlib
import json

import numpy as np
import onnx
import polars as pl
import pytest
from onnx import TensorProto, helper, numpy_helper

from onnxplain import Explainer
from onnxplain.errors import OnnxplainError
from tests import graphs

LOAN = graphs.linear([0.5, -0.25], -1)
BACKGROUND = b"income,debt\n4,6\n5,2\n8,1\n3,3\n"


def refusal(*arguments, **options):
    with pytest.raises(OnnxplainError) as caught:
        Explainer(*arguments, **options)
    assert caught.value.status == 422
    return f"{caught.value.code}: {caught.value}"


def save_with_weights(folder, location="model.onnx.data"):
    proto = onnx.load_from_string(graphs.linear(np.arange(300.0)))
    onnx.save(proto, folder / "model.onnx", save_as_external_data=True, location=location, size_threshold=100)
    return (folder / "model.onnx").read_bytes(), (folder / location).read_bytes()


@pytest.mark.parametrize("file", [b"", b"income,debt\n1,2\n", b"\x80\x04\x95pickled", LOAN[:40]])
def test_a_file_that_is_not_onnx(file):
    assert refusal(file).startswith("not_onnx")


def test_weights_are_read_from_beside_a_path_or_as_given(tmp_path):
    model, weights = save_with_weights(tmp_path)
    for explainer in (Explainer(tmp_path / "model.onnx"), Explainer(model, weights={"renamed.bin": weights})):
        assert explainer.predict(np.ones(300)).outputs[0] == np.arange(300).sum()
        assert explainer.info.model_hash == hashlib.sha256(model + weights).hexdigest()


def test_weights_that_were_not_sent_are_not_read_from_the_working_folder(tmp_path, monkeypatch):
    model, weights = save_with_weights(tmp_path)
    monkeypatch.chdir(tmp_path)
    assert "missing_weights: The model keeps its weights in 'model.onnx.data'" in refusal(model)
    assert "too short" in refusal(model, weights={"model.onnx.data": weights[:-4]})
    assert "does not use" in refusal(LOAN, weights={"model.onnx.data": weights})


def test_an_external_reference_in_a_subgraphs_constant_is_found():
    secret = numpy_helper.from_array(np.zeros(256, np.float32), "secret")
    onnx.external_data_helper.set_external_data(secret, "secret.bin")
    secret.ClearField("raw_data")
    inner = [helper.make_node("Constant", [], ["leak"], value=secret)]
    branch = helper.make_graph(inner, "branch", [], [onnx.ValueInfoProto(name="leak")])
    node = helper.make_node("If", ["always"], ["Y"], then_branch=branch, else_branch=branch)
    assert "'secret.bin'" in refusal(graphs.model([node], 2, {"always": True}))


def test_a_custom_operator():
    node = helper.make_node("Score", ["X"], ["Y"], domain="com.example")
    assert refusal(graphs.model([node], 2)).startswith("custom_operator")


@pytest.mark.parametrize(
    ("element", "shape"), [(TensorProto.FLOAT, [1, 3, 8, 8]), (TensorProto.INT64, ["n", "tokens"])]
)
def test_images_and_token_sequences(element, shape):
    proto = onnx.load_from_string(LOAN)
    proto.graph.input[0].CopyFrom(helper.make_tensor_value_info("X", element, shape))
    assert refusal(proto.SerializeToString()).startswith("not_tabular")


def test_a_tree_that_tests_a_column_it_lacks():
    assert refusal(graphs.ensemble([(7, "LEQ", 0.5, 1.0, 2.0)], 2)).startswith("model_failed")


@pytest.mark.parametrize(
    "first",
    [helper.make_node("ReduceMean", ["X", "rows"], ["other"]), helper.make_node("RandomUniformLike", ["X"], ["other"])],
)
def test_an_output_that_depends_on_the_batch_or_on_chance(first):
    graph = graphs.model([first, helper.make_node("Sub", ["X", "other"], ["Y"])], 1, {"rows": [0]})
    assert "random, or depends on the other records" in refusal(graph)


def test_a_fixed_batch_is_widened_unless_a_reshape_holds_it():
    square = helper.make_node("Mul", ["X", "X"], ["squares"])
    total = helper.make_node("MatMul", ["flat", "ones"], ["Y"])
    rows = np.arange(10.0).reshape(5, 2)
    for shape, loops in (([-1, 2], False), ([1, 2], True)):
        nodes = [square, helper.make_node("Reshape", ["squares", "shape"], ["flat"]), total]
        graph = graphs.model(nodes, 2, {"shape": shape, "ones": np.ones((2, 1), np.float32)}, batch=1)
        explainer = Explainer(graph, graphs.records([[0, 0]]))
        assert ("fixed_batch" in [warning.code for warning in explainer.info.warnings]) == loops
        np.testing.assert_allclose(explainer.attribute(rows).values, rows**2)


@pytest.mark.parametrize(
    ("background", "cause"),
    [
        (b"income,debt,default\n1,2,0\n", "takes 2 columns, but the background has 3"),
        (b"income,debt\n1,2\n3,lots\n", "Record 1: debt"),
        (b"income,debt\n1,2\n3,\n", "Record 1: debt is missing"),
        (b"income,debt\n1,2\n1e39,1\n", "float32 cannot hold"),
        (b"income,debt\n", "no rows"),
    ],
)
def test_a_background_that_does_not_fit(background, cause):
    assert cause in refusal(LOAN, background)


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"featurs": {}}, "Did you mean 'features'?"),
        ({"features": {"incme": {}}}, "Did you mean 'income'?"),
        ({"inputs": {"X": ["income"]}}, "but it takes 2"),
        ({"inputs": {"X": ["income", "salary"]}}, "lacks 'salary'"),
        ({"output": {"name": "z"}}, "outputs are 'z0'"),
        ({"output": {"kind": "probability"}}, "leaves 0 to 1"),
        ({"output": {"class": 1}}, "has no classes"),
        ({"output": {"kind": "logit", "class": 0}}, "no class 0"),
        ({"output": {"kind": "logit"}, "decision": {"approve_if": "<", "threshold": 30}}, "between 0 and 1"),
        ({"features": {"debt": {"action": {"direction": "decrease"}}}}, "needs a `step`"),
        ({"features": {"debt": {"type": "category"}}}, "list its values in `codes`"),
        ({"groups": {"a": {"features": ["debt"]}, "b": {"features": ["debt"]}}}, "one group only"),
        ({"groups": {"income": {"features": ["debt"]}}}, "Rename the group"),
        (b"{not json", "Invalid JSON"),
    ],
)
def test_a_spec_that_does_not_fit(spec, cause):
    assert cause in refusal(LOAN, BACKGROUND, spec)


def test_the_filled_in_spec_gives_the_same_model_again():
    first = Explainer(LOAN, BACKGROUND, {"features": {"debt": {"action": {"step": 0.5}}}}).info
    debt = first.spec.features["debt"]
    assert (debt.min, debt.max, debt.action.direction, debt.action.cost) == (1, 6, "any", 1.0)
    assert Explainer(LOAN, BACKGROUND, json.loads(first.spec.model_dump_json())).info == first


def test_the_id_follows_the_parsed_background_and_the_spec(tmp_path):
    frame = pl.read_csv(BACKGROUND)
    frame.write_parquet(tmp_path / "background.parquet")
    same = [
        BACKGROUND,
        tmp_path / "background.parquet",
        frame.write_ndjson().encode(),
        b"income;debt\n4,0;6\n5;2\n8;1\n3;3",
    ]
    (only,) = {Explainer(LOAN, background).info.id for background in same}
    others = [
        Explainer(LOAN, frame.head(3)),
        Explainer(LOAN, frame, {"decision": {"approve_if": ">=", "threshold": 0}}),
        Explainer(graphs.linear([0.5, -0.25], -2), frame),
    ]
    assert len({only, *(explainer.info.id for explainer in others)}) == 4
