"""A sweep that is read from a model's sums equals onnxruntime's outputs on the changed rows."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

from onnxplain import Explainer
from onnxplain.engine.effects.changes import Records
from onnxplain.engine.effects.sweeps import Sweep
from tests import graphs


def by_loops(predict, rows, grids):
    columns = []
    for feature, values in grids.items():
        for value in values:
            changed = rows.copy()
            changed[:, feature] = value
            columns.append(predict(changed))
    return np.column_stack(columns)


@pytest.mark.parametrize("seed", range(6))
def test_random_trees_with_missing_values_and_more_points_than_a_word_has_bits(seed):
    random = np.random.default_rng(seed)
    graph = graphs.ensemble([graphs.random_tree(random, 3, 6) for _ in range(8)], 3, classifier=seed % 2)
    rows = random.choice([*np.arange(0, 5, 0.5), np.nan], (30, 3))
    model = Explainer(graph, pl.DataFrame(rows, graphs.names(3)), graphs.spec(3)).model
    grids = {2: np.array([4, np.nan, 0.5]), 0: random.permutation(np.arange(0, 5, 1 / 32))}
    sweep = Sweep(model, model.function(model.decision_scale, model.spec.output.class_), grids)
    assert sweep.runs_per_row == 0
    expected = by_loops(graphs.onnxruntime_function(graph), rows, grids)
    assert sweep.outputs(Records(rows)) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("size", [1, 1000])
def test_a_logistic_regression_also_where_terms_too_large_for_exp_cancel(size):
    rows = size * np.array([[1.0, 1], [2, 0], [0, 2]])
    graph = graphs.linear([1, -1], last="Sigmoid")
    model = Explainer(graph, pl.DataFrame(rows, graphs.names(2)), graphs.spec(2)).model
    grids = {1: np.array([0.0, size]), 0: np.array([size + 1.0])}
    sweep = Sweep(model, model.function("probability", model.spec.output.class_), grids)
    expected = by_loops(lambda changed: expit(changed @ [1, -1]), rows, grids)
    assert sweep.outputs(Records(rows)) == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize(
    "name",
    [
        "adult_lgbm_categorical",
        "german_pipe_logreg",
        "hmeq_xgb_nan",
        "lending_multiclass_lgbm",
        "taiwan_calibrated_sigmoid",
        "taiwan_woe_scorecard",
    ],
)
def test_real_exports_with_categories_bins_and_links(zoo, name):
    background = pl.read_csv(zoo / name / "background.csv", infer_schema_length=None).head(40)
    model = Explainer(zoo / name / "model.onnx", background, zoo / name / "spec.json").model
    function = model.function("probability", model.spec.output.class_)
    grids = {feature: np.unique(column)[-5:] for feature, column in enumerate(model.background.T)}
    sweep = Sweep(model, function, grids)
    assert sweep.runs_per_row == 0
    expected = by_loops(function.predict, model.background, grids)
    assert sweep.outputs(Records(model.background)) == pytest.approx(expected, abs=2e-6)
