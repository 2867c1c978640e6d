"""Cases that can be checked by hand, through HTTP."""

import json

import numpy as np
import pytest

from tests import graphs


@pytest.fixture
def explain(demo_server):
    def explain(graph, record, baseline, **options):
        model = demo_server.upload(model=graph, spec=json.dumps(graphs.spec(len(record))).encode()).json()["id"]
        request = {"records": graphs.records(record), "baseline": {"records": graphs.records(baseline)}, **options}
        result = demo_server.client.post(f"/v1/models/{model}/attributions", json=request).json()["results"][0]
        by_name = {player["feature"]: player["attribution"] for player in result["attributions"]}
        assert result["exact"]
        assert abs(result["completeness_residual"]) < 1e-4
        return [by_name[name] for name in graphs.names(len(record))], result

    return explain


@pytest.mark.parametrize(
    ("formula", "expected"), [("x1 + 2 * x2 + 2 * x1 * x2", [2, 3]), ("1 + x1 + 3 * x2 + 2 * x1 * x2", [2, 4])]
)
def test_an_interaction_is_split_equally(explain, formula, expected):
    assert explain(graphs.formula(formula, 2), [1, 1], [0, 0])[0] == pytest.approx(expected)


def test_probabilities_are_not_rescaled_log_odds(explain):
    values, _ = explain(graphs.formula("Sigmoid(x1 + x2)", 2), [4, 1], [0, 0], scale="probability")
    assert values == pytest.approx([0.372, 0.121], abs=5e-4)


def test_a_change_of_unit_changes_nothing(explain):
    in_years, _ = explain(graphs.formula("Tanh(x1 / 40 * x2)", 2), [30, 2], [50, 1])
    in_months, _ = explain(graphs.formula("Tanh(x1 / 480 * x2)", 2), [360, 2], [600, 1])
    assert in_months == pytest.approx(in_years, abs=1e-6)


def test_fifteen_weights_give_fifteen_values(explain):
    weights = 2.0 ** -np.arange(15)
    values, result = explain(graphs.linear(weights, 3.0), [3] * 15, [1] * 15)
    assert values == pytest.approx(2 * weights, rel=1e-6)
    assert result["provenance"]["algorithm"] == "additive"


def test_the_logit_stays_finite_where_the_probability_rounds_to_zero(explain):
    graph = graphs.ensemble([(0, "GT", 0.5, -30.0, 1.0)], 1, classifier=True)
    assert graphs.onnxruntime_function(graph)([[1.0]])[0] < 1e-12
    values, result = explain(graph, [1], [0])
    assert (values, result["output"]["value"], result["output"]["scale"]) == ([-31], -30, "logit")


def test_a_missing_value_goes_where_the_tree_sends_it(explain):
    graph = graphs.ensemble([(0, "LEQ", 0.5, 1.0, 5.0, 0), (1, "LEQ", 0.5, 10.0, 70.0, 1)], 2)
    assert explain(graph, [np.nan, np.nan], [0, 1])[0] == [4, -60]


def test_no_records_give_no_results(demo_server):
    assert demo_server.client.post("/v1/models/demo/attributions", json={"records": []}).json() == {"results": []}
