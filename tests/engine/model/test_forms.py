"""Each kind of model is read as sums and a link, and that reading is onnxruntime's function."""

import numpy as np
import onnx
import pytest

from onnxplain import Explainer
from onnxplain.engine.model.form.bodies import TOLERANCE, Linked
from onnxplain.engine.model.form.link import IDENTITY
from tests import graphs, linked_models
from tests.linked_models import KINDS, ROWS, WIDTH

FRESH = np.random.default_rng(5).uniform(-1, 6, (500, WIDTH)).astype(np.float32)


def linked_of(explainer):
    model = explainer.model
    function = model.function(model.decision_scale, model.spec.output.class_)
    return function, function.linked or Linked((function.body,), IDENTITY)


@pytest.mark.parametrize("kind", KINDS)
def test_a_kind_is_read_as_its_sums_and_their_link(kind):
    explainer = linked_models.explainer(kind)
    info = explainer.info
    assert (info.structure, info.exact_scales) == (KINDS[kind].structure, KINDS[kind].exact_scales)
    assert "treated_as_black_box" not in [warning.code for warning in info.warnings]
    function, linked = linked_of(explainer)
    assert len(linked.sums) == KINDS[kind].sums

    truth = graphs.onnxruntime_function(linked_models.graph(kind))(FRESH)
    columns = function.preprocess(FRESH.astype(float))
    assert np.isclose(linked.predict(columns), truth, rtol=2e-5, atol=5e-6).mean() > 0.99  # but at a step's edge
    sums = np.array([body.predict(columns) for body in linked.sums])
    slack = np.array([TOLERANCE * body.size(columns) + 0 * truth for body in linked.sums])
    low, high = linked.link.bounds(sums - slack, sums + slack)
    assert ((low <= truth) & (truth <= high)).all()
    for raised in np.eye(len(sums)):
        assert (linked.link.value(sums + raised[:, None]) >= linked.link.value(sums) - 1e-12).all()


@pytest.mark.parametrize("kind", [kind for kind in KINDS if KINDS[kind].exact_scales])
def test_values_on_an_exact_scale_are_those_of_brute_force(kind):
    explainer = linked_models.explainer(kind, ROWS[:12])
    output = graphs.onnxruntime_function(linked_models.graph(kind))(FRESH)
    for scale in explainer.info.exact_scales:

        def predict(rows, scale=scale):
            return explainer.predict(np.asarray(rows, float), scale=scale).outputs

        found = explainer.attribute(FRESH[:3], scale=scale)
        assert all(result.exact and result.provenance.algorithm in ("tree", "additive") for result in found)
        truth = [graphs.brute_force_shapley(predict, record, ROWS[:12]) for record in FRESH[:3]]
        np.testing.assert_allclose(found.values, truth, atol=1e-4)
        if KINDS[kind].sums == 1:  # The scale rises with the graph's own output.
            assert (np.diff(output[np.argsort(predict(FRESH))]) > -1e-5 * np.abs(output).max()).all()


@pytest.mark.parametrize("kind", [kind for kind in KINDS if KINDS[kind].sums == 1])
def test_a_threshold_is_carried_back_through_the_link(kind):
    model = linked_models.explainer(kind).model
    function, link = model.body_and_link(model.spec.output.class_)
    outputs = graphs.onnxruntime_function(linked_models.graph(kind))(FRESH)
    sums = function.predict(FRESH.astype(float))
    slack = TOLERANCE * function.body.size(function.preprocess(FRESH.astype(float)))
    for threshold in np.quantile(outputs, [0.3, 0.5, 0.7], method="lower"):
        is_below = sums + slack < link.surely_below(threshold)
        is_above = sums - slack > link.surely_above(threshold)
        assert (outputs[is_below] < threshold).all()
        assert (outputs[is_above] > threshold).all()
        is_at_an_edge = slack > np.minimum(
            *(abs(sums - end(threshold)) for end in (link.surely_below, link.surely_above))
        )
        assert (is_below | is_above | is_at_an_edge | np.isclose(outputs, threshold, rtol=1e-5, atol=1e-5)).all()


@pytest.mark.parametrize(
    ("text", "operator"), [("Sin(s1)", "Sin"), ("s1 * s2", "Mul"), ("Abs(s1)", "Abs"), ("Sigmoid(s1) - s1", "Sigmoid")]
)
def test_what_stays_general_names_its_operator(text, operator):
    info = Explainer(linked_models.after_trees(text, 2)(), graphs.records(ROWS), graphs.spec(WIDTH)).info
    (warning,) = (warning for warning in info.warnings if warning.code == "treated_as_black_box")
    assert (info.structure, info.exact_scales, info.scales) == ("general", [], ["score"])
    assert warning.message.startswith(operator)


@pytest.mark.parametrize(("points", "structure"), [("{}", "general"), ("Clip({}, 300, 850)", "additive")])
def test_whole_points_that_could_wrap_around_are_not_read_as_a_link(points, structure):
    text = points.format("600 + 28.85 * Log(Sigmoid(x1 - x2) / (1 - Sigmoid(x1 - x2)))")
    graph = onnx.load_from_string(graphs.formula(text, WIDTH))
    output = graph.graph.output[0]
    graph.graph.node.append(onnx.helper.make_node("Cast", [output.name], ["whole"], to=onnx.TensorProto.INT64))
    graph.graph.node.append(onnx.helper.make_node("Cast", ["whole"], ["points"], to=onnx.TensorProto.FLOAT))
    output.name = "points"
    best, fair = graphs.onnxruntime_function(graph.SerializeToString())([[40, 0, 0, 0], [0, 0, 0, 0]])
    assert (best < fair) == (structure == "general")
    assert Explainer(graph.SerializeToString(), graphs.records(ROWS), graphs.spec(WIDTH)).info.structure == structure


@pytest.mark.parametrize("kind", KINDS)
def test_a_record_has_the_same_output_alone_and_in_a_batch(kind):
    explainer = linked_models.explainer(kind)
    together = explainer.predict(FRESH).outputs
    assert [explainer.predict(row[None]).outputs[0] for row in FRESH[:30]] == together[:30].tolist()
