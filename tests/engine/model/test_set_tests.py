"""TreeEnsemble's set tests, against onnxruntime, which drops a value's fraction for some sets and not for others."""

import numpy as np
import pytest
from onnx import helper, numpy_helper

from onnxplain import Explainer
from tests import graphs

SETS = [[1, 3], [3, 30], [1.5, 3], [31], [3, 40], [0, 1000], [-3, 3], [-1, 0], [2, 2**24 - 2], range(30), range(31)]


def set_tree(members, dtype):
    """0, unless x1 is a member or 77: then 1, or 3 if x2 is over 0.5."""

    def tensor(values, dtype=dtype):
        return numpy_helper.from_array(np.array(values, dtype))

    node = helper.make_node(
        "TreeEnsemble",
        ["X"],
        ["score"],
        domain="ai.onnx.ml",
        n_targets=1,
        tree_roots=[0],
        nodes_modes=tensor([6, 0, 4, 0], np.uint8),
        nodes_featureids=[0, 1, 0, 1],
        nodes_splits=tensor([0, 0.5, 77, 0.5]),
        nodes_truenodeids=[1, 0, 3, 3],
        nodes_trueleafs=[0, 1, 0, 1],
        nodes_falsenodeids=[2, 1, 2, 4],
        nodes_falseleafs=[0, 1, 1, 1],
        leaf_targetids=[0] * 5,
        leaf_weights=tensor([1, 3, 0, 1, 3]),
        membership_values=tensor([*members, np.nan]),
    )
    return graphs.model([node], 2, dtype=dtype, ml_opset=5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("members", SETS)
def test_values_are_exact_on_and_between_whole_numbers(members, dtype):
    graph = set_tree(members, dtype)
    near = np.add.outer([members[0], members[-1], 77], [-1, -0.5, 0, 0.5, 1]).ravel()
    values = np.array([*near, np.nan, -1e10, 2.0**32 + members[0], 1e30], dtype).astype(float)
    rows = np.column_stack([values, np.arange(len(values)) % 2])
    batch = Explainer(graph, graphs.records(rows), graphs.spec(2)).attribute(rows)
    truth = [graphs.brute_force_shapley(graphs.onnxruntime_function(graph), row, rows) for row in rows]
    assert {result.provenance.algorithm for result in batch} == {"tree"}
    np.testing.assert_allclose(batch.values, truth, atol=1e-6)


@pytest.mark.parametrize(("members", "start", "end"), [([3, 40], 50, 40.75), ([-3, 3], -9, -3.75), ([3, 5], 9, 5)])
def test_advice_stops_at_the_first_value_that_the_set_takes(members, start, end):
    features = {"x1": {"min": -60, "max": 60, "action": {"step": 0.25, "cost": 1}}}
    spec = graphs.spec(2, features=features, decision={"approve_if": ">", "threshold": 0.5})
    answer = Explainer(set_tree(members, np.float32), spec=spec).counterfactuals({"x1": start, "x2": 0})[0]
    assert (answer.status, answer.provenance.algorithm) == ("optimal", "tree")
    assert answer.options[0].changes[0].to == end
