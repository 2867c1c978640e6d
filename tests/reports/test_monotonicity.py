"""Verdicts on monotonicity, against exhaustive search with onnxruntime and against how models were trained."""

from itertools import product

import lightgbm
import numpy as np
import onnxmltools
import polars as pl
import pytest
import xgboost
from onnx import parser
from onnxmltools.convert.common.data_types import FloatTensorType
from skl2onnx import to_onnx
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KBinsDiscretizer, OneHotEncoder, StandardScaler

from onnxplain import Explainer
from onnxplain.engine.effects.proof import obstacle_to_proof
from onnxplain.errors import NotApplicable
from onnxplain.reports import effects
from tests import graphs


def frame(rows):
    rows = np.array(rows, float, ndmin=2)
    return pl.DataFrame(rows, graphs.names(rows.shape[1]), orient="row")


def explainer_of(graph, rows, **spec):
    return Explainer(graph, frame(rows), graphs.spec(np.shape(rows)[1], **spec))


def check(explainer, rows, direction="increasing", feature="x1"):
    (found,) = effects(explainer, frame(rows), features=[], monotone={feature: direction}).monotone
    return found


def assert_confirmed(found, graph, rows, sign=1):
    pair = np.array([list(record.values()) for record in found.example], float)
    low, high = graphs.onnxruntime_function(graph)(pair)
    assert pair[0, 0] < pair[1, 0]
    assert sign * low > sign * high
    assert found.example_outputs == pytest.approx([low, high])
    np.testing.assert_array_equal(pair[:, 1:], [np.asarray(rows)[found.example_row, 1:]] * 2)


def test_random_trees_get_the_verdict_of_an_exhaustive_search():
    values = [*np.arange(-0.25, 5, 0.25), np.nan]  # each threshold, and a value between each two
    everyone = np.array(list(product(values[:-1], values, values)))
    verdicts = []
    for seed in range(40):
        random = np.random.default_rng(seed)
        trees = [graphs.random_tree(random, 3, 3) for _ in range(3)]
        # Steps up at each threshold make up for some or all of the random trees' falls.
        size = random.choice([0, 1, 2, 4])
        trees += [(0, mode, edge, 0.0, size) for edge in np.arange(0, 5, 0.5) for mode in ("LEQ", "LT")]
        graph = graphs.ensemble(trees, 3)
        outputs = graphs.onnxruntime_function(graph)(everyone).reshape(len(values) - 1, -1)
        falls = (np.diff(outputs, axis=0) < -1e-4).any(axis=0)
        chosen = random.choice(len(falls), 3)
        rows = everyone[chosen]
        found = check(explainer_of(graph, [[1, 1, 1], [np.nan] * 3]), rows)
        expected = "violated" if falls[chosen].any() else "not_found" if falls.any() else "proved"
        assert found.status == expected, seed
        if expected == "violated":
            assert_confirmed(found, graph, rows)
        verdicts.append(expected)
    assert min(map(verdicts.count, ["proved", "violated", "not_found"])) >= 3


def test_a_fall_that_another_tree_always_makes_up_for_is_proved_and_a_lack_of_work_is_no_proof():
    falls = (0, "LEQ", 1, 0.0, (1, "LEQ", 2, -1.0, 3.0))
    makes_up = (1, "LEQ", 2, (0, "LEQ", 1, 0.0, 1.0), (0, "LEQ", 1, 0.0, -3.0))
    rows = [[0, 0], [5, 5]]
    explainer = explainer_of(graphs.ensemble([falls, makes_up], 2), rows)
    assert check(explainer, rows).status == "proved"
    assert obstacle_to_proof(explainer.model, None, 0, 1, steps=3) == "work_limit"


def test_a_fall_that_only_the_background_shows_is_not_found_and_not_shown():
    graph = graphs.ensemble([(1, "LEQ", 10, (0, "LEQ", 1, 0.0, 1.0), (0, "LEQ", 1, 1.0, 0.0))], 2)
    found = check(explainer_of(graph, [[0, 777], [3, 777]]), [[0, 1], [3, 2]])
    assert (found.status, found.obstacle, found.example) == ("not_found", "elsewhere", None)


def test_a_dip_one_float32_wide_is_found():
    graph = graphs.ensemble([(0, "EQ", float(np.float32(0.3)), -1.0, 0.0), (1, "LEQ", 0, 0.0, 1.0)], 2)
    rows = [[0, 1], [7, 2]]
    assert_confirmed(check(explainer_of(graph, rows), rows), graph, rows)


@pytest.mark.parametrize(
    ("dip", "about", "status"),
    [
        ((0, "EQ", -999, 5.0, 0.0), {}, "violated"),
        ((0, "EQ", -999, 5.0, 0.0), {"special": {"-999": {"label": "no file"}}}, "proved"),
        ((0, "LEQ", -500, 5.0, 0.0), {"special": {"-999": {"label": "no file"}}}, "violated"),  # at -500, say
        ((0, "LEQ", 2.25, 0.0, (0, "LEQ", 2.75, -1.0, 0.0)), {}, "violated"),
        ((0, "LEQ", 2.25, 0.0, (0, "LEQ", 2.75, -1.0, 0.0)), {"type": "integer"}, "proved"),
    ],
)
def test_special_values_and_fractions_of_a_whole_number_are_not_on_the_scale(dip, about, status):
    rows = [[0, 1], [7, 2]]
    graph = graphs.ensemble([dip, (1, "LEQ", 0, 0.0, 1.0)], 2)
    assert check(explainer_of(graph, rows, features={"x1": about}), rows).status == status


@pytest.mark.parametrize(
    ("formula", "direction", "status"),
    [
        ("2 * x1 - x2", "increasing", "proved"),
        ("2 * x1 - x2", "decreasing", "violated"),
        ("Sigmoid(x2 - 3 * x1)", "decreasing", "proved"),
        ("Exp(0.1 * x1 + x2)", "increasing", "proved"),
        ("Log(x1 + 1) + x2", "increasing", "proved"),
        ("Tanh(Relu(x1 + x2) - Relu(x2 - x1))", "increasing", "proved"),
        ("x1 * x1 + x2", "increasing", "violated"),  # below zero, where the file has no row
        ("x1 * x2", "increasing", "not_found"),  # x2 could be negative
        ("Sin(x1) + x2", "increasing", "violated"),
    ],
)
def test_formulas(formula, direction, status):
    rows = [[0, 1], [3, 2], [7, 1]]
    graph = graphs.formula(formula, 2)
    found = check(explainer_of(graph, rows), rows, direction)
    assert found.status == status
    if status == "violated":
        assert_confirmed(found, graph, rows, 1 if direction == "increasing" else -1)


@pytest.mark.parametrize("seed", range(8))
def test_a_network_is_proved_with_positive_weights_and_never_when_sampling_refutes_it(seed):
    random = np.random.default_rng(seed)
    layers = graphs.random_layers(random, [3, 4, 3, 1])
    rows = random.normal(size=(300, 3)) * 5
    activation = ["Relu", "Tanh"][seed % 2]
    positive = [(np.abs(weights), bias) for weights, bias in layers]
    assert check(explainer_of(graphs.network(positive, activation, "Sigmoid"), rows), rows[:2]).status == "proved"
    graph = graphs.network(layers, activation)
    predict = graphs.onnxruntime_function(graph)
    model = explainer_of(graph, rows).model
    for sign in (1, -1):
        if (sign * (predict(rows + np.array([0.5, 0, 0])) - predict(rows))).min() < -1e-5:
            assert obstacle_to_proof(model, None, 0, sign) == "bounds"


@pytest.mark.parametrize(("weight", "status"), [(-0.5, "proved"), (-1.5, "violated")])
def test_a_direct_path_may_outweigh_a_unit_that_falls(weight, status):
    graph = parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 17]>
        skip (float[N, 2] X) => (float[N, 1] y)
        <float[2, 2] first = {{1, 1, 1, -1}}, float[2, 1] last = {{{weight}, 2}}, float[2, 1] direct = {{1, 0}}> {{
            sums = MatMul(X, first)
            units = Relu(sums)
            bent = MatMul(units, last)
            straight = MatMul(X, direct)
            y = Add(bent, straight)
        }}""")
    rows = [[0, 9], [3, 8]]
    assert check(explainer_of(graph.SerializeToString(), rows), rows).status == status


def test_what_is_derived_from_the_feature_follows_it():
    rows = [[1, 2, 2], [3, 1, 3]]
    derived = {"x3": "x1 * x2"}
    explainer = explainer_of(graphs.linear([1, 0.5, -1]), rows, derived=derived)
    found = check(explainer, rows)
    assert found.status == "violated"
    assert [record["x3"] for record in found.example] == [record["x1"] * record["x2"] for record in found.example]
    assert explainer.predict(found.example).outputs == pytest.approx(found.example_outputs)
    found = check(explainer_of(graphs.linear([1, 0.5, 1]), rows, derived=derived), rows)
    assert (found.status, found.obstacle) == ("not_found", "derived")


def applicants(missing):
    random = np.random.default_rng(0)
    rows = random.normal(size=(2000, 4)).astype(np.float32)
    risk = rows[:, 0] + np.sin(4 * rows[:, 0]) - rows[:, 1] + rows[:, 0] * rows[:, 2] + random.normal(size=len(rows))
    rows[random.random(rows.shape) < missing] = np.nan
    return rows, risk


@pytest.mark.parametrize("kind", ["basic", "advanced", "xgboost", "forest"])
def test_a_model_trained_with_constraints_is_proved(kind):
    """With missing values, LightGBM's further methods can break their own constraints."""
    rows, risk = applicants(0.05 if kind in ("basic", "xgboost") else 0)
    types = [("X", FloatTensorType([None, 4]))]
    if kind == "forest":
        fitted = RandomForestRegressor(10, max_depth=7, monotonic_cst=[1, -1, 0, 0], random_state=0).fit(rows, risk)
        graph = to_onnx(fitted, rows[:1])
    elif kind == "xgboost":
        fitted = xgboost.XGBClassifier(
            n_estimators=40, monotone_constraints=(1, -1, 0, 0), tree_method="exact", n_jobs=1
        )
        graph = onnxmltools.convert_xgboost(fitted.fit(rows, risk > 0), initial_types=types)
    else:
        constraints = {"monotone_constraints": [1, -1, 0, 0], "monotone_constraints_method": kind}
        fitted = lightgbm.LGBMClassifier(n_estimators=40, verbose=-1, n_jobs=1, **constraints)
        graph = onnxmltools.convert_lightgbm(fitted.fit(rows, 1 * (risk > 0)), initial_types=types, zipmap=False)
    explainer = explainer_of(graph.SerializeToString(), rows[:100])
    claims = {"x1": "increasing", "x2": "decreasing", "x3": "increasing"}
    found = effects(explainer, frame(rows[:50]), features=[], monotone=claims).monotone
    assert [each.status for each in found] == ["proved", "proved", "violated"]


@pytest.mark.parametrize("encode", ["onehot-dense", "ordinal"])
@pytest.mark.parametrize("last", [LinearRegression(), GradientBoostingRegressor(n_estimators=30, max_depth=1)])
def test_binned_features_are_judged_bin_by_bin(encode, last):
    rows, _ = applicants(0)
    target = rows[:, 0] + (np.abs(rows[:, 1]) if encode != "ordinal" else -rows[:, 1])
    fitted = make_pipeline(KBinsDiscretizer(4, encode=encode, strategy="quantile"), last).fit(rows, target)
    explainer = explainer_of(to_onnx(fitted, rows[:1]).SerializeToString(), rows[:100])
    found = effects(explainer, frame(rows[:5]), features=[], monotone={"x1": "increasing", "x2": "increasing"}).monotone
    assert [each.status for each in found] == ["proved", "violated"]


@pytest.mark.parametrize("method", ["sigmoid", "isotonic"])
def test_a_mean_of_calibrated_folds_is_proved(method):
    rows, risk = applicants(0)
    fitted = CalibratedClassifierCV(LogisticRegression(), method=method, cv=3).fit(rows, 1 * (risk > 0))
    graph = to_onnx(fitted, rows[:1], options={"zipmap": False}).SerializeToString()
    assert check(explainer_of(graph, rows[:100]), rows[:5]).status == "proved"


@pytest.mark.parametrize(("direction", "status"), [("increasing", "violated"), ("decreasing", "proved")])
def test_numbered_categories_go_by_their_names_and_not_their_codes(direction, status):
    records = pl.DataFrame({"x1": ["7", "8", "9"], "x2": [0.0, 1, 2]})
    spec = graphs.spec(2, features={"x1": {"codes": {"7": 2, "8": 1, "9": 0}}})
    explainer = Explainer(graphs.linear([1, 1]), records, spec)
    assert effects(explainer, records, features=[], monotone={"x1": direction}).monotone[0].status == status


def test_a_finding_on_named_codes_says_their_order():
    records = pl.DataFrame({"x1": ["own", "rent", "free"], "x2": [0.0, 1, 2]})
    spec = graphs.spec(2, features={"x1": {"codes": {"own": 2, "rent": 0, "free": 1}}})
    report = effects(Explainer(graphs.linear([1, 1]), records, spec), records, monotone={"x1": "increasing"})
    assert report.monotone[0].status == "proved"
    assert report.monotone[0].alt_text.endswith("in this order: rent; free; own.")


def test_categories_are_ordered_by_their_numbers_and_words_have_no_order():
    random = np.random.default_rng(0)
    data = pl.DataFrame(
        {
            "grade": random.choice([1, 2, 10], 200),
            "home": random.choice(["own", "rent"], 200),
            "debt": random.random(200),
        }
    ).cast({"debt": pl.Float32})
    encode = make_column_transformer(
        (OneHotEncoder(), ["grade"]), (OneHotEncoder(), ["home"]), (StandardScaler(), ["debt"])
    )
    pandas = data.to_pandas()
    fitted = make_pipeline(encode, LinearRegression()).fit(pandas, data["grade"] + data["debt"])
    explainer = Explainer(to_onnx(fitted, pandas[:1]).SerializeToString(), data)
    assert effects(explainer, data, features=[], monotone={"grade": "increasing"}).monotone[0].status == "proved"
    (found,) = effects(explainer, data, features=[], monotone={"grade": "decreasing"}).monotone
    assert [record["grade"] for record in found.example] == ["1", "10"]
    with pytest.raises(NotApplicable, match="no order"):
        effects(explainer, data, monotone={"home": "increasing"})
