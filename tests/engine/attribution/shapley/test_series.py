import math
import re
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import hypergeom

from onnxplain import Explainer
from onnxplain.engine.attribution.shapley.linked.waves import add_wave_values, rule_for
from onnxplain.errors import InvalidRecords
from tests import graphs, linked_models

WIDTH = 10
WEIGHTS = [0.31, -0.23, 0.0002, 0.17, -0.41, 0.13, 0.07, -0.29, 0.19, 0.05]
SUM = " + ".join(f"{weight} * x{at}" for at, weight in enumerate(WEIGHTS, 1))
TOO_SMALL_TO_ENUMERATE = {"budget": 4_000}


def case(link, rows=25, **spec):
    """Return an explainer of a link of `s`, some records, and the graph as a function."""
    graph = graphs.formula(re.sub(r"\bs\b", f"({SUM})", link), WIDTH)
    background, records = np.split(np.random.default_rng(0).uniform(0, 5, (rows + 3, WIDTH)), [rows])
    explainer = Explainer(graph, graphs.records(background), graphs.spec(WIDTH, **spec))
    return explainer, records, graphs.onnxruntime_function(graph)


def estimate(explainer, records, **options):
    return explainer.attribute(records, scale=explainer.model.decision_scale, method=TOO_SMALL_TO_ENUMERATE, **options)


@pytest.mark.parametrize("players", [1, 2, 7])
def test_the_kernel_equals_brute_force(players):
    random = np.random.default_rng(0)
    amplitudes = random.normal(size=3) + 1j * random.normal(size=3)
    record, baseline = random.normal(size=players), random.normal(size=(23, players))

    def waves(rows):
        return (np.exp(1j * np.outer(rows.sum(axis=1), [1, 2, 3])) @ amplitudes).real

    values = np.zeros((players, len(baseline)))
    turns = np.exp(0.5j * (record - baseline)).T.copy()
    add_wave_values(amplitudes, turns, np.exp(0.5j * (record + baseline).sum(axis=1)), rule_for(players), values)
    truth = [graphs.brute_force_shapley(waves, record, [row]) for row in baseline]
    np.testing.assert_allclose(values.T, truth, atol=1e-6)


@pytest.mark.parametrize(
    "link", ["Sigmoid(s)", "Sigmoid(5 * s)", "Sigmoid(s - 6)", "Exp(s)", "Softplus(2 * s)", "600 + 90 * Tanh(s)"]
)
@pytest.mark.parametrize("rows", [5, 25])
def test_the_stated_error_bounds_the_real_one(link, rows):
    explainer, records, predict = case(link, rows)
    batch = estimate(explainer, records)
    truth = [graphs.brute_force_shapley(predict, record, explainer.model.background) for record in records]
    assert set(batch.estimate.algorithms) == {"link_series"}
    assert not batch.exact.any()
    assert (np.abs(batch.values - truth) <= batch.std_errors).all()
    assert np.linalg.norm(batch.std_errors) < 2e-3 * np.linalg.norm(truth)
    assert np.abs(batch.residuals).max() < 1e-9


def test_many_players_agree_with_a_closed_form():
    """Of 80 players, 50 add 0.25 and 30 take 0.5 away, so a coalition's make-up is hypergeometric."""
    weights = np.repeat([0.25, -0.5], [50, 30])
    graph = graphs.formula(f"Sigmoid({' + '.join(f'{w} * x{at}' for at, w in enumerate(weights, 1))})", 80)
    explainer = Explainer(graph, graphs.records(np.zeros((1, 80))), graphs.spec(80))
    batch = explainer.attribute(np.ones(80), scale="probability")
    sizes, risers = np.ogrid[:80, :50]
    sums = 0.25 * risers - 0.5 * (sizes - risers)
    truth = math.fsum((hypergeom.pmf(risers, 79, 49, sizes) * (expit(sums + 0.25) - expit(sums))).ravel()) / 80
    assert batch[0].provenance.algorithm == "link_series"
    assert abs(batch.values[0, 0] - truth) <= batch.std_errors[0, 0] < 2e-3 * truth


def test_a_loss_of_a_weighted_sum_has_a_series():
    explainer, records, predict = case("Sigmoid(s)")
    batch = explainer.attribute(records[0], scale="loss", labels=[1], method=TOO_SMALL_TO_ENUMERATE)
    truth = graphs.brute_force_shapley(lambda rows: -np.log(predict(rows)), records[0], explainer.model.background)
    assert batch[0].provenance.algorithm == "link_series"
    assert (np.abs(batch.values[0] - truth) <= batch.std_errors[0]).all()


@pytest.mark.parametrize("link", ["Sigmoid(300 * s)", "Floor(1000 * s)", "Exp(12 * s)"])
def test_a_link_that_no_short_series_fits_is_sampled(link):
    explainer, records, _ = case(link)
    assert set(estimate(explainer, records).estimate.algorithms) == {"link_sampling"}


def test_work_past_the_budget_is_sampled():
    batch = linked_models.explainer("poisson").attribute(linked_models.ROWS[200], scale="score", method={"budget": 1})
    assert batch[0].provenance.algorithm == "link_sampling"


def test_a_group_is_one_player_and_an_idle_player_gets_exactly_nothing():
    explainer, records, predict = case("Sigmoid(s)", 1, groups={"pair": {"features": ["x1", "x2"]}})
    record = records[0]
    record[4] = explainer.model.background[0, 4]
    batch = explainer.attribute(record, scale="probability", grouped=True, method={"budget": 200})
    truth = graphs.brute_force_shapley(predict, record, explainer.model.background, [[0, 1], *np.c_[2:WIDTH]])
    assert batch[0].provenance.algorithm == "link_series"
    assert (np.abs(batch.values[0] - truth) <= batch.std_errors[0] + 1e-15).all()
    assert (batch.values[0, 3], batch.std_errors[0, 3]) == (0, 0)


def test_a_record_does_not_depend_on_those_before_it():
    explainer, records, _ = case("Sigmoid(s)")
    after_others = estimate(explainer, np.array([*3 * records, records[0]])).values[-1]
    assert np.array_equal(estimate(case("Sigmoid(s)")[0], records[0]).values[0], after_others)


def test_baseline_errors_are_the_spread_of_the_rows_own_values():
    explainer, records, predict = case("Sigmoid(s)")
    by_row = [graphs.brute_force_shapley(predict, records[0], [row]) for row in explainer.model.background]
    errors = estimate(explainer, records[0]).estimate.baseline_errors[0]
    np.testing.assert_allclose(errors, np.std(by_row, axis=0, ddof=1) / 5, rtol=1e-3)


def test_a_sum_that_disagrees_with_onnxruntime_is_an_error():
    explainer, records, _ = case("Sigmoid(s)")
    function = explainer.model.function("probability", 1)
    (body,) = function.linked.sums
    wrong = function.linked._replace(sums=(body._replace(offset=body.offset + 0.01),))
    explainer.model._functions["probability", 1] = replace(function, linked=wrong)
    with pytest.raises(InvalidRecords, match="disagree with onnxruntime"):
        estimate(explainer, records)
