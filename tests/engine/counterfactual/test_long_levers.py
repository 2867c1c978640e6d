"""Features with far more steps than are listed, against onnxruntime on every step or against a closed form."""

import numpy as np
import onnx
import pytest
from onnx import helper

from onnxplain import Explainer
from tests import graphs


def advise(graph, record, threshold, actions, most=1_000_000, **parts):
    features = {name: {"min": 0, "max": most, "action": {"step": 1, "cost": 1, **action}} for name, action in actions}
    spec = graphs.spec(len(record), features=features, decision={"approve_if": ">=", "threshold": threshold}, **parts)
    return Explainer(graph, spec=spec).counterfactuals(np.array(record, float))[0]


def first(answer):
    return answer.status, {change.feature: change.to for change in answer.options[0].changes if not change.derived}


def behind(graph, operator, **attributes):
    """Put one operator before a graph's trees."""
    trees = onnx.load_from_string(graph).graph.node[0]
    trees.input[0] = "columns"
    domain = "ai.onnx.ml" if operator == "Scaler" else ""
    return graphs.model([helper.make_node(operator, ["X"], ["columns"], domain=domain, **attributes), trees], 2)


def needle(low, high, dtype=np.float32):
    return graphs.ensemble([(0, "LEQ", low, 0.0, (0, "LEQ", high, 1.0, 0.0))], 2, dtype=dtype)


@pytest.mark.parametrize(
    ("low", "start", "step", "end"),
    [(225_000, 20_000, 1, 225_001), (225_000, 900_000, 1, 225_003), (2**33, 0, 0.01, 2**33 + 0.01)],
)
def test_trees_are_proved_at_any_number_of_steps(low, start, step, end):
    graph = needle(low, low + 3 if step == 1 else low + 1024, np.float64)
    answer = advise(graph, [start, 0], 1, [("x1", {"step": step})], most=1e12)
    assert first(answer) == ("optimal", {"x1": end})


def test_trees_are_proved_to_have_no_way():
    assert advise(needle(2e9, 3e9), [0, 0], 1, [("x1", {})], most=1e9).status == "infeasible"


@pytest.mark.parametrize(("rule", "end"), [("x1 <= 900000", 500_001), ("x1 >= 543210", 543_210)])
def test_a_rule_holds_past_the_listed_steps(rule, end):
    answer = advise(needle(500_000, 600_000), [0, 0], 1, [("x1", {})], rules=[f"x1 = 0 OR {rule}"])
    assert first(answer) == ("optimal", {"x1": end})


def test_a_needle_behind_a_fold_is_found():
    graph = behind(graphs.ensemble([(0, "GT", 0.99999994, 1.0, 0.0)], 2), "Sin")
    values = np.arange(1_000, 300_001)
    passing = values[graphs.onnxruntime_function(graph)(np.column_stack([values, values])) >= 1]
    answer = advise(graph, [1_000, 0], 1, [("x1", {"direction": "increase"})], 300_000, rules=["x1 < 1001 OR x1 > 2e5"])
    assert first(answer) == ("optimal", {"x1": passing[passing > 2e5][0]})


def test_a_derived_ratio_is_followed_past_the_listed_steps():
    graph = graphs.ensemble([(1, "LEQ", 0.125, 1.0, 0.0)], 2)
    answer = advise(graph, [50_000, 1], 1, [("x1", {"direction": "increase"})], derived={"x2": "50000 / x1"})
    assert first(answer) == ("optimal", {"x1": 400_000})


def random_tree(random, depth):
    if depth == 0:
        return random.normal()
    split = (0, "LEQ", -random.uniform(1.2, 6)) if random.random() < 0.7 else (1, "LEQ", random.integers(4))
    return (*split, random_tree(random, depth - 1), random_tree(random, depth - 1))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", ["trees", "sum", "curved sum"])
def test_costs_equal_those_of_running_every_step(kind, seed):
    random = np.random.default_rng(seed)
    weights = random.uniform(0.5, 2, 2).round(3)
    graph = {
        "trees": behind(
            graphs.ensemble([random_tree(random, 3) for _ in range(8)], 2), "Scaler", offset=[0.0, 0], scale=[-1e-5, 1]
        ),
        "sum": graphs.linear(weights * [1e-5, 0.3]),
        "curved sum": graphs.formula(f"{weights[0]} * Log(x1 + 1000) + {weights[1] / 9} * x2", 2),
    }[kind]
    rows = np.stack(np.meshgrid(np.arange(600_001.0), np.arange(4.0)), axis=-1).reshape(-1, 2)
    outputs = graphs.onnxruntime_function(graph)(rows)
    threshold = (outputs[rows[:, 0] < 120_000].max() + outputs.max()) / 2
    actions = [("x1", {}), ("x2", {"cost": 30_000, "max_change": 3})]
    answer = advise(graph, [0, 0], threshold, actions, most=600_000)
    assert (answer.status, answer.lower_bound) == ("optimal", (rows @ [1, 30_000])[outputs >= threshold].min())


@pytest.mark.parametrize(("threshold", "step"), [(300_000.25, 1), (70_000_000.25, 1), (250_000.0025, 0.01)])
def test_a_sum_is_proved_at_any_number_of_steps(threshold, step):
    graph = graphs.linear([0.5, 0.5], dtype=np.float64)
    answer = advise(graph, [0, 0], threshold, [("x1", {"step": step})], most=1e10)
    assert first(answer) == ("optimal", {"x1": pytest.approx(np.ceil(2 * threshold / step) * step, abs=1e-6)})


def test_a_sum_of_two_long_levers_takes_the_cheaper_as_far_as_it_goes():
    actions = [("x1", {"max_change": 400_000}), ("x2", {"cost": 3})]
    answer = advise(graphs.linear([1, 1]), [0, 0], 654_321, actions)
    assert first(answer) == ("optimal", {"x1": 400_000, "x2": 254_321})
