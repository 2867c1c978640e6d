import numpy as np
import pytest

from onnxplain import Explainer
from onnxplain.errors import InvalidRecords, InvalidRequest
from tests import graphs

WIDTH = 10


def network_case(background_rows, seed=0):
    random = np.random.default_rng(seed)
    graph = graphs.network(graphs.random_layers(random, [WIDTH, 16, 1]), last="Sigmoid")
    background, row = random.normal(size=(background_rows, WIDTH)) * 2, random.normal(size=WIDTH) * 2
    background[::2, :2] = row[:2]  # players that a row shares with the record drop out of its game
    truth = graphs.brute_force_shapley(graphs.onnxruntime_function(graph), row, background)
    return Explainer(graph, graphs.records(background), graphs.spec(WIDTH)), row, truth


def estimate(explainer, rows, budget, seed=0, algorithm="sampling"):
    return explainer.attribute(rows, scale="probability", seed=seed, method={"budget": budget, "algorithm": algorithm})


def test_enumeration_equals_brute_force():
    explainer, row, truth = network_case(7)
    batch = explainer.attribute(row, scale="probability")
    assert (batch[0].exact, batch[0].provenance.algorithm) == (True, "enumeration")
    assert {player.std_error for player in batch[0].attributions} == {None}
    np.testing.assert_allclose(batch.values[0], truth, atol=1e-7)


@pytest.mark.parametrize(
    ("background_rows", "budget"),
    [(1, 600), (1, 40_000), (20, 600), (20, 1_000), (20, 4_000), (400, 8_000), (400, 1_000)],
    ids=["one fit", "repeated fits", "one pair a row", "orders", "fits", "many rows", "sampled rows"],
)
def test_intervals_cover_the_truth_without_being_idle(background_rows, budget):
    explainer, row, truth = network_case(background_rows)
    runs = [estimate(explainer, row, budget, seed) for seed in range(40)]
    errors = np.array([run.values[0] - truth for run in runs])
    reported = np.array([run.std_errors[0] for run in runs])
    assert np.mean(np.abs(errors) <= 1.96 * reported + 1e-7) >= 0.9
    if (background_rows, budget) not in [(20, 600), (400, 8_000)]:  # there the rows' own spread is counted too
        assert np.sqrt(np.mean(reported**2)) < 1.3 * np.sqrt(np.mean(errors**2))
    for run in runs:
        assert not run[0].exact
        assert run[0].provenance.model_rows <= budget
        assert abs(run.residuals[0]) < 1e-6


def test_the_regression_has_no_bias_to_survive_averaging():
    graph = graphs.formula("x1 * x2 * x3 + " + " + ".join(graphs.names(12)[3:]), 12)
    explainer = Explainer(graph, graphs.records(np.zeros((4_000, 12))), graphs.spec(12))
    batch = explainer.attribute(np.ones(12), method={"budget": 4_000 * 80, "algorithm": "sampling"})
    truth = np.array([1 / 3] * 3 + [1] * 9)
    assert np.abs(batch.values[0] - truth).max() < 4 * batch.std_errors[0].max() < 0.005


def test_an_estimate_depends_on_its_seed_and_not_on_its_neighbours():
    explainer, row, _ = network_case(20)
    alone = estimate(explainer, row, 4_000, seed=1).values[0]
    assert np.array_equal(estimate(explainer, np.array([-row, row]), 4_000, seed=1).values[1], alone)
    assert not np.array_equal(estimate(explainer, row, 4_000, seed=2).values[0], alone)


def test_sampling_can_be_forced_on_trees_and_agrees_with_the_exact_values():
    random = np.random.default_rng(0)
    graph = graphs.ensemble([graphs.random_tree(random, 8, 5) for _ in range(20)], 8)
    explainer = Explainer(graph, graphs.records(random.uniform(0, 5, (30, 8))), graphs.spec(8))
    row = random.uniform(0, 5, 8)
    sampled = explainer.attribute(row, method={"algorithm": "sampling", "budget": 5_000})
    assert sampled[0].provenance.algorithm == "sampling"
    assert (np.abs(sampled.values - explainer.attribute(row).values) < 4 * sampled.std_errors).all()


def test_a_budget_too_small_for_an_error_names_one_that_will_do():
    explainer, row, _ = network_case(20)
    with pytest.raises(InvalidRequest, match="577 or more"):
        estimate(explainer, row, 576, algorithm="auto")
    assert estimate(explainer, row, 577)[0].provenance.model_rows <= 577


def test_a_mixture_with_no_output_is_an_error_and_not_a_nan():
    explainer = Explainer(graphs.formula("Sqrt(x1 - x2)", 2), graphs.records([[1, 0]]), graphs.spec(2))
    with pytest.raises(InvalidRecords, match="mixtures"):
        explainer.attribute(np.array([9.0, 5.0]))


def test_enumeration_gives_exactly_zero_to_a_player_that_never_matters():
    random = np.random.default_rng(0)
    graph = graphs.formula("x1 * x2 * x3 + x4 * Relu(x5 - 100)", 5)
    explainer = Explainer(graph, graphs.records(random.normal(size=(20, 5))), graphs.spec(5))
    batch = explainer.attribute(random.normal(size=(10, 5)))
    assert batch[0].provenance.algorithm == "enumeration"
    assert batch.values[:, :3].all()
    assert not batch.values[:, 3:].any()
    assert "The other 2 add nothing." in batch[0].alt_text
