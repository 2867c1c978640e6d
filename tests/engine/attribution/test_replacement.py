"""Occlusion, surrogates and conditional Shapley values."""

import numpy as np
import pytest
from pytest import approx

from onnxplain import Explainer
from onnxplain.errors import NotApplicable
from tests import graphs

CONDITIONAL = {"replacement": "conditional"}


def explainer_for(formula, background, **spec):
    width = background.shape[1]
    return Explainer(graphs.formula(formula, width), graphs.records(background), graphs.spec(width, **spec))


def related(width, rows=2_000):
    """Standard normal features, of which only the first two are related: by 0.8."""
    sample = np.random.default_rng(0).normal(size=(rows, width))
    sample[:, 1] = 0.8 * sample[:, 0] + 0.6 * sample[:, 1]
    return sample


@pytest.mark.parametrize("players", [[[0], [1], [2]], [[0, 2], [1]]])
def test_occlusion_is_the_mean_drop_over_the_whole_baseline(players):
    formula, background, row = "x1 * x2 + Sin(x3 * x1)", related(3, 200).round(1), np.array([1.0, -2, 0.5])
    explainer = explainer_for(formula, background, groups={"g": {"features": ["x1", "x3"]}})
    predict = graphs.onnxruntime_function(graphs.formula(formula, 3))
    truth = [predict([row])[0] - predict(np.where(np.isin(range(3), own), background, row)).mean() for own in players]
    batch = explainer.attribute(row, method={"name": "occlusion"}, grouped=len(players) == 2)
    assert (batch.values[0], batch[0].exact) == (approx(truth, abs=1e-6), True)


def test_occlusion_of_a_wide_model_takes_it_in_parts_and_gives_an_unread_feature_zero():
    background, row = np.random.default_rng(0).normal(size=(60, 100)), np.ones(100)
    graph = graphs.network(graphs.random_layers(np.random.default_rng(0), [100, 8, 1]))
    explainer, predict = (
        Explainer(graph, graphs.records(background), graphs.spec(100)),
        graphs.onnxruntime_function(graph),
    )
    values = explainer.attribute(np.array([row, row]), method={"name": "occlusion"}).values
    truth = [predict([row])[0] - predict(np.where(replaced, background, row)).mean() for replaced in np.eye(100)]
    np.testing.assert_allclose(values, [truth, truth], atol=1e-6)
    assert explainer_for("x1 * x3", related(3, 50)).attribute(row[:3], method={"name": "occlusion"}).values[0, 1] == 0


@pytest.mark.parametrize("algorithm", ["tree", "additive"])
def test_occlusion_of_trees_and_sums_is_exact_whatever_the_budget(algorithm):
    random = np.random.default_rng(0)
    forest, rows = [graphs.random_tree(random, 4, 5) for _ in range(6)], random.integers(10, size=(301, 4)) / 2
    graph = graphs.ensemble(forest, 4) if algorithm == "tree" else graphs.linear([1, -2, 0, 3])
    explainer, predict = Explainer(graph, graphs.records(rows[1:]), graphs.spec(4)), graphs.onnxruntime_function(graph)
    truth = [predict(rows[:1])[0] - predict(np.where(replaced, rows[1:], rows[0])).mean() for replaced in np.eye(4)]
    explainer.attribute(rows[0])  # Shapley values' payouts must not be taken for these
    batch = explainer.attribute(rows[0], method={"name": "occlusion", "budget": 1})
    assert (batch.values[0], batch[0].exact, batch[0].provenance.algorithm) == (
        approx(truth, abs=1e-5),
        True,
        algorithm,
    )
    assert explainer.attribute([], method={"name": "occlusion"}).columns().keys() == batch.columns().keys()


def test_occlusion_on_a_short_budget_is_an_estimate_whose_errors_cover_the_truth():
    explainer, row = explainer_for("x1 * x2 + x3", related(3)), np.ones(3)
    truth = explainer.attribute(row, method={"name": "occlusion"}).values
    runs = [explainer.attribute(row, method={"name": "occlusion", "budget": 200}, seed=seed) for seed in range(40)]
    assert np.mean([np.abs(run.values - truth) <= 1.96 * run.std_errors for run in runs]) >= 0.9
    assert (runs[0][0].exact, runs[0][0].provenance.model_rows <= 200) == (False, True)


def test_conditional_occlusion_is_the_distance_from_what_the_others_predict():
    batch = explainer_for("x1 + x3", related(3)).attribute(np.ones(3), method={"name": "occlusion", **CONDITIONAL})
    assert batch.values[0] == approx([1 - 0.8, 0, 1], abs=0.1)


@pytest.mark.parametrize(("width", "algorithm"), [(3, "auto"), (3, "sampling"), (7, "auto")])
def test_conditional_shapley_values_credit_a_feature_that_the_model_never_reads(width, algorithm):
    explainer, row = explainer_for("x1 + x3", related(width)), np.ones(width)
    batch = explainer.attribute(row, method={"algorithm": algorithm, **CONDITIONAL})
    truth = [1 - 0.8 / 2, 0.8 / 2, 1] + [0] * (width - 3)
    assert (np.abs(batch.values[0] - truth) < 0.07 + 3 * batch.std_errors[0]).all()
    assert batch.values[0, 1] > 0.2
    assert explainer.attribute(row).values[0, 1] == 0
    result = batch[0]
    assert (result.exact, result.completeness_residual) == (False, approx(0, abs=1e-6))
    assert [warning.code for warning in result.warnings] == ["conditional_replacement"]
    assert "2,000 rows" in result.diagnostics.conditional_model


def test_conditional_standard_errors_match_the_spread_between_seeds():
    explainer = explainer_for("x1 * x3", related(3, 300))
    for name in ("shapley", "occlusion"):
        method = {"name": name, "budget": 1_000, **CONDITIONAL}
        runs = [explainer.attribute(np.ones(3), method=method, seed=seed) for seed in range(30)]
        spread, errors = (
            np.std([run.values[0] for run in runs], axis=0),
            np.mean([run.std_errors[0] for run in runs], 0),
        )
        assert (spread <= 1.4 * errors).all()


def test_conditional_replacement_needs_rows_to_fit():
    with pytest.raises(NotApplicable, match="larger baseline"):
        explainer_for("x1 + x2", related(2, 2)).attribute(np.ones(2), method=CONDITIONAL)


def test_a_surrogate_of_a_linear_model_is_that_model():
    background, row = related(3, 100), np.array([1.0, 2, 3])
    batch = explainer_for("2 * x1 - x2 + 0 * x3", background).attribute(row, method={"name": "surrogate"})
    assert batch.values[0] == approx((row - background.mean(axis=0)) * [2, -1, 0], abs=1e-5)
    found = batch[0].diagnostics
    assert (found.fit_error, found.fit_r2, batch[0].exact) == (approx(0, abs=1e-5), approx(1), False)


def test_a_surrogate_that_cannot_fit_says_so():
    explainer = explainer_for("Sin(50 * x1 * x2)", related(2, 500))
    result = explainer.attribute(np.ones(2), method={"name": "surrogate"})[0]
    assert "poor_fit" in [warning.code for warning in result.warnings]
    assert result.diagnostics.fit_r2 < 0.2 < result.diagnostics.fit_error


def test_a_surrogates_standard_errors_match_the_spread_between_seeds():
    explainer, method = explainer_for("x1 * x2 + Tanh(x3)", related(3)), {"name": "surrogate", "budget": 800}
    runs = [explainer.attribute(np.ones(3), method=method, seed=seed) for seed in range(40)]
    spread, errors = np.std([run.values[0] for run in runs], axis=0), np.mean([run.std_errors[0] for run in runs], 0)
    assert errors == approx(spread, rel=0.35)
