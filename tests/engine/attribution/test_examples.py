"""Cases that can be checked by hand, and faults that users of other tools have met, through HTTP."""

import json

import numpy as np
import polars as pl
import pytest
from onnx import helper
from pytest import approx

from tests import graphs
from tests.server.api.samples import call, problem, result
from tests.server.jobs import client as jobs

CURVE = "x1 ** 2 + 3 * x2"


def table(rows):
    return pl.DataFrame(graphs.records(rows))


@pytest.fixture
def upload(demo_server):
    def upload(graph, width, background=None, **spec):
        files = {} if background is None else {"background": table(background).write_csv().encode()}
        graph = graphs.formula(graph, width) if isinstance(graph, str) else graph
        response = demo_server.upload(model=graph, spec=json.dumps(graphs.spec(width, **spec)).encode(), **files)
        assert response.is_success, response.text
        return response.json()["id"]

    return upload


@pytest.fixture
def explain(demo_server, upload):
    """Return the attributions in the features' order, and the whole result."""

    def explain(graph, record, baseline=None, method="shapley", *, background=None, spec=None, **options):
        model = upload(graph, len(record), background, **spec or {})
        options["method"] = {"name": method} if isinstance(method, str) else method
        if baseline is not None:
            options["baseline"] = {"records": graphs.records(baseline)}
        found = result(demo_server, model, "attributions", graphs.records(record)[0], **options)
        return [player["attribution"] for player in in_order(found)], found

    return explain


def in_order(found):
    return sorted(found["attributions"], key=lambda player: int(player["feature"][1:]))


def warned(found):
    return {(warning["code"], warning["feature"]) for warning in found["warnings"]}


def test_a_gradient_has_a_unit_for_each_feature_and_no_residual(explain):
    spec = {"features": {"x1": {"unit": "years"}}, "output": {"unit": "points"}}
    values, found = explain(
        CURVE, [2, 1], method={"name": "gradient", "differentiation": "finite_differences"}, spec=spec
    )
    assert values == approx([4, 3], abs=1e-4)
    assert [player["unit"] for player in in_order(found)] == ["points per years", "points per unit"]
    assert (found["baseline"], found["completeness_residual"], found["exact"], found["warnings"]) == (
        None,
        None,
        False,
        [],
    )
    for player, truth in zip(in_order(found), [4, 3], strict=True):
        assert abs(player["attribution"] - truth) <= player["details"]["numerical_error"] < 1e-3
        assert player["details"]["step"] > 0


def test_gradient_times_input_names_zero_and_shows_what_it_misses(explain):
    values, found = explain(CURVE, [2, 1], method="gradient_x_input")
    assert values == approx([8, 3], abs=1e-3)
    assert (found["baseline"]["kind"], found["output"]["value"] - found["baseline"]["value"]) == ("zero", 7)
    assert found["completeness_residual"] == approx(4, abs=1e-3)


@pytest.mark.parametrize("probe", [0.1, {"x1": 0.1, "x2": 0.1}])
def test_a_real_step_stands_beside_the_linear_estimate(explain, probe):
    _, found = explain(CURVE, [2, 1], method={"name": "gradient", "probe": probe})
    assert [player["details"]["probe"] for player in in_order(found)] == [
        approx({"change": 0.1, "actual": 0.41, "linear": 0.4}, abs=1e-4),
        approx({"change": 0.1, "actual": 0.3, "linear": 0.3}, abs=1e-4),
    ]


@pytest.mark.parametrize(
    ("formula", "record", "baseline", "expected"),
    [(CURVE, [2, 1], [0, 0], [4, 3]), (CURVE, [2, 1], [1, 0], [3, 3]), ("2 * x1 - x2", [3, 4], [0, 0], [6, -4])],
)
def test_integrated_gradients_depend_on_where_the_path_starts(explain, formula, record, baseline, expected):
    values, found = explain(formula, record, baseline, "integrated_gradients")
    assert values == approx(expected, abs=1e-4)
    assert (found["diagnostics"]["converged"], found["exact"]) == (True, formula != CURVE)
    assert found["completeness_residual"] == approx(0, abs=1e-4)


def test_several_baselines_show_how_far_values_and_ranks_move(explain):
    others = [{"records": graphs.records(row)} for row in ([1.5, 0], [0, 0])]
    _, found = explain(CURVE, [2, 1], [0, 0], "integrated_gradients", compare_baselines=others)
    moved, same = found["comparisons"]
    assert moved["attributions"] == [
        approx({"feature": "x2", "attribution": 3, "change": 0, "rank": 1, "rank_change": -1}, abs=1e-4),
        approx({"feature": "x1", "attribution": 1.75, "change": -2.25, "rank": 2, "rank_change": 1}, abs=1e-4),
    ]
    assert (moved["baseline"]["value"], moved["largest_change"], moved["largest_rank_change"]) == approx(
        (2.25, 2.25, 1)
    )
    assert (same["largest_change"], same["largest_rank_change"]) == (0, 0)


def test_occluding_one_of_two_equal_features_leaves_the_data_unless_it_is_conditional(explain):
    twins = np.linspace(-1, 2, 301).repeat(2).reshape(-1, 2)
    values, found = explain("x1 + x2", [1, 1], [0, 0], "occlusion", background=twins)
    assert (values[0], in_order(found)[0]["details"]["outside_share"]) == (1, 1)
    assert ("outside_data", "x1") in warned(found)

    method = {"name": "occlusion", "replacement": "conditional"}
    values, found = explain("x1 + x2", [1, 1], method=method, background=twins)
    assert values == approx([0, 0], abs=1e-6)
    assert warned(found) == {("conditional_replacement", None)}
    assert found["diagnostics"]["conditional_model"] in found["warnings"][0]["message"]
    assert "never reads" in found["warnings"][0]["message"]


def test_a_path_that_leaves_the_data_says_how_much_of_it_does(explain):
    twins = np.linspace(-1, 2, 301).repeat(2).reshape(-1, 2)
    _, along = explain("x1 * x2", [1, 1], [0, 0], "integrated_gradients", background=twins)
    _, across = explain("x1 * x2", [1, 1], [2, -1], "integrated_gradients", background=twins)
    assert (along["diagnostics"]["outside_share"], along["warnings"]) == (0, [])
    assert across["diagnostics"]["outside_share"] > 0.9
    assert warned(across) == {("outside_data", None)}


@pytest.mark.parametrize(
    ("formula", "expected"), [("x1 + 2 * x2 + 2 * x1 * x2", [2, 3]), ("1 + x1 + 3 * x2 + 2 * x1 * x2", [2, 4])]
)
def test_an_interaction_is_split_equally_and_reported_whole(explain, formula, expected):
    values, found = explain(formula, [1, 1], [0, 0], {"interactions": True})
    assert (values, found["exact"], found["completeness_residual"]) == (expected, True, 0)
    assert found["interactions"] == [{"features": ["x1", "x2"], "value": 2}]


@pytest.mark.parametrize(("method", "ratio"), [("gradient", 12), ("shapley", 1), ("integrated_gradients", 1)])
def test_age_in_months_changes_only_the_gradient(explain, method, ratio):
    in_years, _ = explain("Tanh(x1 / 40 * x2)", [30, 2], [50, 1], method)
    in_months, _ = explain("Tanh(x1 / 480 * x2)", [360, 2], [600, 1], method)
    assert [in_months[0] * ratio, in_months[1]] == approx(in_years, rel=1e-3)


@pytest.mark.parametrize("mode", ["LEQ", "LT", "GTE", "GT"])
def test_a_value_on_a_threshold_takes_onnxruntimes_branch(explain, mode):
    graph, threshold = graphs.ensemble([(0, mode, 0.1, 1.0, 5.0)], 1), np.float32(0.1)
    predict, seen = graphs.onnxruntime_function(graph), set()
    for value in [0.1, threshold, np.nextafter(threshold, np.float32(0)), np.nextafter(threshold, np.float32(1))]:
        seen.add(expected := predict([[value]])[0] - predict([[0]])[0])
        assert explain(graph, [value], [0])[0] == [expected]
    assert len(seen) == 2


def test_a_missing_value_goes_where_the_tree_sends_it(explain):
    graph = graphs.ensemble([(0, "LEQ", 0.5, 1.0, 5.0, 0), (1, "LEQ", 0.5, 10.0, 70.0, 1)], 2)
    values, found = explain(graph, [np.nan, np.nan], [0, 1])
    assert (values, found["output"]["value"]) == ([4, -60], 15)


@pytest.mark.parametrize("method", ["shapley", "occlusion"])
def test_all_of_a_large_background_is_used(explain, method):
    random = np.random.default_rng(0)
    graph = graphs.ensemble([graphs.random_tree(random, 4, 4, ["LEQ"]) for _ in range(5)], 4)
    rows = np.sort(random.uniform(0, 5, (6_000, 4)), axis=0)
    whole, low, high = (
        explain(graph, [1, 4, 2, 3], None, method, background=part) for part in (rows, *np.split(rows, 2))
    )
    assert (whole[1]["baseline"]["rows"], whole[1]["exact"]) == (6_000, True)
    assert whole[0] == approx(np.add(low[0], high[0]) / 2, abs=1e-7)
    assert low[0] != approx(high[0], abs=0.1)


@pytest.mark.parametrize("method", ["shapley", "integrated_gradients", "occlusion", "surrogate"])
def test_fifteen_weights_give_fifteen_values(explain, method):
    weights = 1.5 ** -np.arange(15)
    assert explain(graphs.linear(weights), [3] * 15, [1] * 15, method)[0] == approx(2 * weights, rel=1e-3)


@pytest.mark.parametrize(
    "method",
    [
        {"name": "shapley", "interactions": True},
        {"name": "shapley", "algorithm": "sampling", "budget": 2_000},
        {"name": "shapley", "replacement": "conditional", "budget": 2_000},
        {"name": "occlusion", "replacement": "conditional"},
        *({"name": name} for name in ["integrated_gradients", "gradient", "gradient_x_input", "smoothgrad"]),
        *({"name": name} for name in ["occlusion", "surrogate"]),
    ],
    ids=lambda method: "-".join(map(str, method.values())),
)
def test_a_record_gets_the_same_numbers_alone_in_a_shuffled_batch_and_in_a_job(demo_server, upload, method):
    random = np.random.default_rng(0)
    graph, rows = graphs.network(graphs.random_layers(random, [4, 8, 1])), random.normal(size=(9, 4))
    model, records = upload(graph, 4, random.normal(size=(50, 4))), graphs.records(rows)

    def numbers(found):
        assert not found["cached"]
        players = [(one["attribution"], one["std_error"], one["details"]) for one in found["attributions"]]
        return players, found["diagnostics"], found["interactions"], found["completeness_residual"], found["alt_text"]

    order = random.permutation(9)
    batch = call(demo_server, model, "attributions", *(records[at] for at in order), method=method).json()["results"]
    demo_server.client.delete(f"/v1/explanations/{batch[5]['id']}").raise_for_status()
    alone = result(demo_server, model, "attributions", records[order[5]], method=method)
    jobs.poll(demo_server, path := jobs.start(demo_server, model, table(rows), task="attributions", method=method))
    in_job = jobs.lines(demo_server, path)
    assert numbers(alone) == numbers(batch[5])
    assert [numbers(in_job[at]) for at in order] == [numbers(found) for found in batch]
    flat = pl.read_csv(demo_server.client.get(f"{path}/results?format=csv").content)
    assert flat["attribution.x2"].to_list() == approx([in_order(found)[1]["attribution"] for found in in_job])
    assert demo_server.client.post("/v1/verifications", json=alone).json()["matches"]


def test_probabilities_are_not_rescaled_log_odds(explain):
    values, _ = explain("Sigmoid(x1 + x2)", [4, 1], [0, 0], scale="probability")
    assert values == approx([0.372, 0.121], abs=5e-4)


def one_hot_graph():
    """x2 squared, unless x1 is 0; as (1 − a) (b + c) x2², where a, b and c are x1's one-hot columns."""
    nodes = [
        helper.make_node("Gather", ["X", "first"], ["code"], axis=1),
        helper.make_node("Gather", ["X", "second"], ["amount"], axis=1),
        helper.make_node("OneHotEncoder", ["code"], ["hot"], domain="ai.onnx.ml", cats_int64s=[0, 1, 2]),
        helper.make_node("Split", ["hot"], ["a", "b", "c"], axis=1, num_outputs=3),
        helper.make_node("Sub", ["one", "a"], ["not_a"]),
        helper.make_node("Add", ["b", "c"], ["other"]),
        helper.make_node("Mul", ["not_a", "other"], ["gate"]),
        helper.make_node("Mul", ["amount", "amount"], ["square"]),
        helper.make_node("Mul", ["gate", "square"], ["score"]),
    ]
    return graphs.model(nodes, 2, {"first": 0, "second": [1], "one": np.float32(1)})


def test_a_one_hot_category_is_one_player(explain):
    by_column, _ = explain("(1 - x1) * (x2 + x3) * x4 * x4", [0, 1, 0, 1], [1, 0, 0, 0])
    assert sum(by_column[:3]) == approx(2 / 3)
    assert explain(one_hot_graph(), [1, 1], [0, 0])[0] == [0.5, 0.5]


def test_a_category_has_no_gradient_and_is_switched_on_a_path(explain):
    for method in ("gradient", "gradient_x_input", "smoothgrad"):
        values, found = explain(one_hot_graph(), [1, 1], method=method)
        assert values == [None, approx(2, abs=0.1)]
        assert warned(found) == {("no_gradient", "x1")}
    values, found = explain(one_hot_graph(), [1, 1], [0, 0], "integrated_gradients")
    assert (values, found["completeness_residual"]) == (approx([0.25, 0.75]), approx(0, abs=1e-6))


def test_a_typo_in_a_category_lists_the_allowed_values(demo_server, upload):
    model = upload(one_hot_graph(), 2, [[0, 0]], features={"x1": {"codes": {"north": 0, "south": 1, "east": 2}}})
    for typo in ("suoth", 7):
        response = call(demo_server, model, "attributions", {"x1": typo, "x2": 1})
        assert problem(response)[0] == 422
        assert all(name in response.json()["errors"][0]["message"] for name in ("north", "south", "east"))


def test_the_logit_stays_finite_where_the_probability_rounds_to_zero(explain):
    graph = graphs.ensemble([(0, "GT", 0.5, -17.5, 1.0)], 1, classifier=True)
    assert np.float32(1) - np.float32(graphs.onnxruntime_function(graph)([[1.0]])[0]) == 1
    values, found = explain(graph, [1], [0])
    assert (values, found["output"]["value"], found["output"]["scale"]) == ([-18.5], -17.5, "logit")
    assert explain(graph, [1], [0], scale="loss", labels=[1])[1]["output"]["value"] == approx(17.5)


@pytest.mark.parametrize("method", ["gradient", "gradient_x_input", "smoothgrad", "integrated_gradients"])
def test_a_slope_of_trees_is_refused_with_a_method_that_applies(demo_server, upload, method):
    model = upload(graphs.ensemble([(0, "GT", 0.5, -1.0, 1.0)], 1), 1, [[0]])
    response = call(demo_server, model, "attributions", {"x1": 1}, method={"name": method})
    assert problem(response) == (422, "not_applicable")
    assert "shapley" in response.json()["detail"]


def test_no_records_give_no_results(demo_server):
    assert demo_server.client.post("/v1/models/demo/attributions", json={"records": []}).json() == {"results": []}
