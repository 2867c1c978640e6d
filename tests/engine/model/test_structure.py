"""A graph takes an exact path only where its wiring proves it."""

import numpy as np
import onnx
import pytest
from onnx import helper

from onnxplain import Explainer
from tests import graphs

BACKGROUND = np.random.default_rng(0).uniform(1, 2, (15, 3))


def assert_explained(graph, algorithm, row=(3.0, 0.5, 1.5)):
    batch = Explainer(graph, graphs.records(BACKGROUND), graphs.spec(3)).attribute(np.array(row))
    truth = graphs.brute_force_shapley(graphs.onnxruntime_function(graph), row, BACKGROUND)
    assert batch[0].provenance.algorithm == algorithm
    np.testing.assert_allclose(batch.values[0], truth, rtol=1e-5, atol=2e-5)


@pytest.mark.parametrize(
    ("formula", "algorithm"),
    [
        ("x1 ** 2 + 3 * x2", "additive"),
        ("(Log(x1) * x1 - Tanh(x2)) / 4 - x3", "additive"),
        ("Exp(x2)", "additive"),
        ("x1 + x2 * x3", "enumeration"),
        ("4 / (x1 + x2)", "enumeration"),
        # These are sums on every background row, and on every mixture of them, but not at the record.
        ("x1 + x2 + Relu(x1 - x2 - 2)", "enumeration"),
        ("Min(x1 + x3, 4)", "enumeration"),
    ],
)
def test_sums_of_one_feature_terms_are_told_from_the_rest(formula, algorithm):
    assert_explained(graphs.formula(formula, 3), algorithm)


def around_trees(before, after):
    """Trees that read `columns`, which `before` makes, and write `score`, which `after` reads."""
    random = np.random.default_rng(1)
    forest = [graphs.random_tree(random, 3, 3, ["LEQ"]) for _ in range(6)]
    trees = onnx.load_from_string(graphs.ensemble(forest, 3)).graph.node[0]
    trees.input[0] = "columns"
    constants = {"order": [2, 0, 1], "factor": np.float32(-28.85), "swap": np.float32(np.eye(3) + np.eye(3, k=1) / 2)}
    return graphs.model([before, trees, after], 3, constants)


REORDER = helper.make_node("Gather", ["X", "order"], ["columns"], axis=1)
TO_POINTS = helper.make_node("Mul", ["score", "factor"], ["points"])


def test_trees_stay_exact_between_a_reordering_and_a_scaling():
    assert_explained(around_trees(REORDER, TO_POINTS), "tree")


def test_trees_behind_columns_that_mix_features_are_enumerated():
    assert_explained(around_trees(helper.make_node("MatMul", ["X", "swap"], ["columns"]), TO_POINTS), "enumeration")


def test_trees_before_a_curve_are_enumerated():
    assert_explained(around_trees(REORDER, helper.make_node("Softplus", ["score"], ["points"])), "enumeration")


def test_a_probability_that_is_capped_after_its_sigmoid_has_a_raw_scale_and_no_logit():
    info = Explainer(graphs.formula("Min(Sigmoid(x1 + x2 + x3), 0.999)", 3), graphs.records(BACKGROUND)).info
    assert (info.scales, info.exact_scales) == (["score", "raw"], ["raw"])


def test_two_logits_give_their_difference():
    layers = graphs.random_layers(np.random.default_rng(0), [3, 2])
    explainer = Explainer(graphs.network(layers), graphs.records(BACKGROUND), {"output": {"kind": "logit"}})
    batch, weights = explainer.attribute(np.ones(3)), layers[0][0]
    assert batch[0].provenance.algorithm == "additive"
    np.testing.assert_allclose(
        batch.values[0], (1 - BACKGROUND.mean(axis=0)) * (weights[:, 1] - weights[:, 0]), atol=1e-6
    )
    assert explainer.predict(np.ones(3)).outputs[0] == pytest.approx(1 / (1 + np.exp(-batch.outputs[0])))


def test_a_feature_that_is_only_binned_has_no_slope():
    info = Explainer(graphs.formula("Floor(x1) * x2", 3), spec=graphs.spec(3)).info
    assert [feature.has_slope for feature in info.features] == [False, True, True]
