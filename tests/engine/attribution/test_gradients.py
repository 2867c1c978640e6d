"""Gradients, SmoothGrad and integrated gradients by finite differences, against closed forms."""

import numpy as np
import pytest
from pytest import approx

from onnxplain import Explainer
from onnxplain.errors import InvalidRequest, NotApplicable
from tests import graphs

SIZES = np.array([1, 1e6, 1e-3, 40, 1e4, 1])  # of the features
DIFFERENCES = {"differentiation": "finite_differences"}
ACTIVATIONS = {"Tanh": (np.tanh, lambda z: 1 - np.tanh(z) ** 2), "Relu": (lambda z: z.clip(min=0), lambda z: z > 0)}


def network_case(activation, seed, background_rows=200):
    """Return an explainer, some records, and the true gradient in float64."""
    random, (function, slope) = np.random.default_rng(seed), ACTIVATIONS[activation]
    layers = graphs.random_layers(random, [6, 16, 8, 1])
    layers[0] = layers[0][0] / SIZES[:, None], layers[0][1]

    def gradient(rows):
        jacobian = np.eye(6)
        for weights, bias in layers[:-1]:
            sums = rows @ weights + bias
            rows, jacobian = function(sums), jacobian @ weights * slope(sums)[..., None, :]
        return (jacobian @ layers[-1][0])[..., 0]

    background, rows = np.split(random.normal(size=(background_rows + 30, 6)) * SIZES, [background_rows])
    return Explainer(graphs.network(layers, activation), graphs.records(background), graphs.spec(6)), rows, gradient


def path_integral(gradient, row, starts, steps=4_000):
    along = (np.arange(steps)[:, None, None] + 0.5) / steps
    return (gradient(starts + (row - starts) * along) * (row - starts)).mean(axis=(0, 1))


def ask(formula, record, baseline=None, background=None, /, scale=None, **method):
    background = None if background is None else graphs.records(background)
    explainer = Explainer(graphs.formula(formula, len(record)), background, graphs.spec(len(record)))
    options = {} if baseline is None else {"baseline": {"records": graphs.records(baseline)}}
    return explainer.attribute(np.array(record, float), method=DIFFERENCES | method, scale=scale, **options)


def integrate(formula, record, baseline, **options):
    return ask(formula, record, baseline, name="integrated_gradients", **options)


def warned(batch):
    return {(warning.code, warning.feature) for warning in batch[0].warnings}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_gradients_equal_the_closed_form_whatever_the_features_sizes(activation, seed):
    explainer, rows, gradient = network_case(activation, seed)
    batch = explainer.attribute(rows, method=DIFFERENCES | {"name": "gradient"})
    misses = np.abs(batch.values - gradient(rows))
    assert np.median(misses * SIZES) < 5e-5
    assert np.quantile(misses * SIZES, 0.98) < 2e-3
    assert np.mean(misses <= batch.estimate.details["numerical_error"]) >= 0.98
    assert np.median(batch.estimate.details["numerical_error"] * SIZES) < 1e-3
    times_input = explainer.attribute(rows, method=DIFFERENCES | {"name": "gradient_x_input"})
    np.testing.assert_allclose(times_input.values, batch.values * rows)


@pytest.mark.parametrize(
    ("formula", "record", "expected"),
    [
        ("x1 ** 2 + 0.000003 * x2", [1, 1e6], [2, 3e-6]),
        ("Log(x1) + Log(x2)", [1, 1e6], [1, 1e-6]),
        ("x1 * x2", [1, 1e6], [1e6, 1]),
        ("Sin(x1) + (x2 / 1000000) ** 2", [1, 1e6], [np.cos(1), 2e-6]),
        ("Log(x1) + Exp(x2)", [1e-6, 1e-17], [1e6, 1]),
        ("Exp(x1) + 0 * x2", [0, 1e6], [1, 0]),
        ("x1 + x2", [1e-6, 1e3], [1, 1]),
    ],
)
def test_gradients_hold_without_a_background_to_give_a_step(formula, record, expected):
    batch = ask(formula, record, name="gradient")
    assert batch.values[0] == approx(expected, rel=1e-2)
    assert (np.abs(batch.values[0] - expected) <= batch.estimate.details["numerical_error"][0]).all()
    assert warned(batch) == set()


@pytest.mark.parametrize("formula", ["Sin(x1) + x2", "Sin(x1) + x2 - 1000000", "Sin(x1) + (x2 - 999999) ** 2"])
def test_a_slope_that_may_be_lost_in_rounding_is_flagged_and_within_its_error(formula):
    batch = ask(formula, [1, 1e6], name="gradient")
    assert abs(batch.values[0, 0] - np.cos(1)) <= batch.estimate.details["numerical_error"][0, 0]
    assert warned(batch) - {("saturated", None)} == {("imprecise", "x1")}


def test_a_kink_saturation_and_the_edge_of_the_domain_are_named():
    kinked = ask("Relu(x1 - 1) + x2 ** 2", [1, 0], name="gradient")
    assert (kinked.values[0], warned(kinked)) == (approx([0.5, 0], abs=1e-3), {("kink", "x1")})
    assert ("saturated", None) in warned(ask("Sigmoid(x1 + x2)", [9, 9], scale="probability", name="gradient"))
    assert warned(ask("Sigmoid(x1 + x2)", [9, 9], scale="logit", name="gradient")) == set()
    assert warned(ask("1 - Relu(1 - x1)", [2], name="gradient")) == {("saturated", None)}
    assert warned(ask("Sqrt(x1) + x2", [0, 1], name="gradient")) == {("no_gradient", "x1")}


def test_a_binned_feature_has_no_gradient_and_its_jump_is_credited_on_a_path():
    assert [player.attribution for player in ask("Floor(x1) + x2", [2.5, 1], name="gradient")[0].attributions] == [
        1,
        None,
    ]
    batch = integrate("Floor(x1) + x2", [2.5, 1], [0, 0])
    assert (batch.values[0], warned(batch)) == (approx([2, 1]), set())


def test_smoothgrad_is_the_mean_slope_within_its_standard_error():
    explainer = Explainer(graphs.formula("x1 ** 3 + Relu(x2)", 2), graphs.records([[-2, -1], [2, 1]]), graphs.spec(2))
    method = DIFFERENCES | {"name": "smoothgrad", "noise": 0.5}
    runs = [explainer.attribute(np.array([1.0, 0]), method=method, seed=seed) for seed in range(60)]
    misses = np.array([run.values[0] - [3 * (1 + 1), 0.5] for run in runs])
    errors = np.array([run.std_errors[0] for run in runs])
    assert np.mean(np.abs(misses) <= 1.96 * errors) >= 0.9
    assert errors.mean(axis=0) == approx(misses.std(axis=0), rel=0.3)
    assert [player.details.noise for player in runs[0][0].attributions] == [1, 0.5]


@pytest.mark.parametrize("starts", [1, 5])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_integrated_gradients_equal_the_path_integral_within_the_tolerance(activation, starts):
    explainer, rows, gradient = network_case(activation, starts, starts)
    truth = np.array([path_integral(gradient, row, explainer.model.background) for row in rows[:8]])
    for tolerance in (None, 1e-3):
        batch = explainer.attribute(
            rows[:8], method=DIFFERENCES | {"name": "integrated_gradients", "tolerance": tolerance}
        )
        found = batch.estimate.diagnostics
        assert found["converged"].all()
        assert (np.abs(batch.values - truth).max(axis=1) <= found["tolerance"]).all()
        assert (np.abs(batch.residuals) <= found["tolerance"]).all()
        assert batch.residuals.any()


def test_errors_that_cancel_in_the_residual_still_refine_the_path():
    batch = integrate("Exp(4 * x1) * x2 - Exp(4 * x3) * x4", [1] * 4, [0] * 4, steps=6, tolerance=1e-3)
    second = (np.exp(4) - 1) / 4
    first = np.exp(4) - second
    assert batch.values[0] == approx([first, second, -first, -second], abs=1e-3)
    coarse = integrate("Exp(4 * x1) * x2 - Exp(4 * x3) * x4", [1] * 4, [0] * 4, steps=6, tolerance=1e-3, budget=100)
    assert coarse.residuals[0] == approx(0, abs=1e-5)
    assert abs(coarse.values[0, 1] - second) > 0.1
    assert warned(coarse) == {("not_converged", None)}


def test_a_path_along_a_kink_stops_at_the_budget_and_keeps_its_residual():
    batch = integrate("Max(x1, x2, x3)", [1, 1, 1], [0, 0, 0], budget=5_000)
    assert (batch.residuals[0], warned(batch)) == (approx(0.5, abs=1e-3), {("not_converged", None)})
    assert 2_000 < batch[0].provenance.model_rows <= 5_000
    assert batch.columns()["warnings"] == ["not_converged"]


def test_refinement_gives_up_on_a_kink_but_not_on_a_steep_ramp():
    assert integrate("Max(x1, x2, x3)", [1, 1, 1], [0, 0, 0])[0].provenance.model_rows < 100_000
    steep = integrate("Tanh(500 * (x1 + 3 * x2 - 1.3))", [1, 1], [0, 0])
    assert (steep.values[0], warned(steep)) == (approx([0.5, 1.5], abs=0.03), set())


@pytest.mark.parametrize("gap", [0, 1e-6])
def test_a_record_at_its_baseline_converges(gap):
    batch = integrate("Exp(x1 * x2)", [1 + gap, 1], [1, 1])
    assert (batch.values[0], warned(batch)) == (approx([0, 0], abs=1e-5), set())


@pytest.mark.parametrize("name", ["gradient", "gradient_x_input", "smoothgrad"])
def test_a_missing_value_has_no_gradient(name):
    batch = ask("Where(IsNaN(x1), 5, x1) * x2", [np.nan, 1], name=name)
    first, second = batch[0].attributions
    assert (first.attribution, second.attribution, second.details.probe) == (approx(5, rel=1e-4), None, None)
    assert warned(batch) == {("no_gradient", "x1")}


def test_a_missing_value_is_switched_halfway():
    formula = "Where(IsNaN(x1), 5, x1) * x2"
    assert integrate(formula, [np.nan, 2], [1, 0]).values[0] == approx([4, 6])
    assert integrate(formula, [1, 2], [[np.nan, 0], [1, 0]]).values[0] == approx([-2, 4])


def test_paths_are_sampled_with_standard_errors_where_the_budget_is_short():
    explainer, rows, gradient = network_case("Tanh", 0, 300)
    truth = path_integral(gradient, rows[0], explainer.model.background, 40)
    method = DIFFERENCES | {"name": "integrated_gradients"}
    runs = [explainer.attribute(rows[0], method=method | {"budget": 6_000}, seed=seed) for seed in range(30)]
    assert np.mean([np.abs(run.values[0] - truth) <= 1.96 * run.std_errors[0] for run in runs]) >= 0.9
    assert runs[0][0].diagnostics.samples < 100
    assert explainer.attribute(rows[0], method=method)[0].diagnostics.samples == 300


def test_what_a_gradient_cannot_do_is_refused_with_the_fix():
    with pytest.raises(InvalidRequest, match="Did you mean 'x1'"):
        ask("x1", [1], name="gradient", probe={"X1": 1})
    with pytest.raises(InvalidRequest, match="or more"):
        ask("x1", [1], name="gradient", budget=3)
    explainer = Explainer(graphs.formula("x1 * x2", 2), spec=graphs.spec(2))
    for options in ({"grouped": True}, {"compare_baselines": ["median"]}):
        with pytest.raises(NotApplicable, match="Use '"):
            explainer.attribute(np.ones(2), method=DIFFERENCES | {"name": "gradient"}, **options)
    with pytest.raises(NotApplicable, match="no background"):
        explainer.attribute(np.ones(2), method=DIFFERENCES | {"name": "integrated_gradients"})
