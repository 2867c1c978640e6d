from dataclasses import replace

import numpy as np
import pytest

from onnxplain import Explainer
from onnxplain.contract.verification import Claim
from onnxplain.engine.attribution.shapley.linked.look_ups import look_up
from onnxplain.engine.model.form.operators import Polyline, Staircase
from onnxplain.engine.trees import mixtures
from onnxplain.engine.verification.task import verify
from onnxplain.errors import InvalidRecords
from tests import graphs, linked_models

WIDTH = 9
TOO_SMALL_TO_ENUMERATE = 100


def case(link, rows, sums=1, **spec):
    """Return an explainer of a link of ensembles, a record, and a function that gives its true values."""
    random = np.random.default_rng(0)
    graph = linked_models.after_trees(link, sums, width=WIDTH, trees_each=12)()
    background = random.uniform(0, 5, (rows, WIDTH))
    record = random.uniform(0, 5, WIDTH)
    explainer = Explainer(graph, graphs.records(background), graphs.spec(WIDTH, **spec))

    def truth(players=None):
        return graphs.brute_force_shapley(graphs.onnxruntime_function(graph), record, background, players)

    return explainer, record, truth


def estimate(explainer, rows, budget=TOO_SMALL_TO_ENUMERATE, **options):
    return explainer.attribute(rows, scale=explainer.model.decision_scale, method={"budget": budget}, **options)


@pytest.mark.parametrize("most_leaves", [8_200, 5], ids=["one pass", "many passes"])
def test_the_kernel_equals_its_definition(most_leaves, monkeypatch):
    monkeypatch.setattr(mixtures, "_MAX_LEAVES", most_leaves)
    random = np.random.default_rng(0)
    graph = graphs.ensemble([graphs.random_tree(random, 6, 6) for _ in range(10)], 6)
    predict = graphs.onnxruntime_function(graph)
    rows = np.where(random.random((65, 6)) < 0.1, np.nan, random.integers(0, 10, (65, 6)) / 2)
    firsts = np.array([0, 3, 4, 6, *range(10, 64)])
    record, baseline = rows[0], rows[1:][firsts].repeat(np.diff(firsts, append=64), axis=0)
    body = Explainer(graph, graphs.records(baseline), graphs.spec(6)).model.function("score", None).body
    column_players = np.array([0, 1, 2, 3, 1, 0])
    is_present = random.random((64, 4, 64)) < 0.5
    found = mixtures.Mixtures(np.zeros((64, 4)), np.zeros((64, 5, 64), np.float32))
    mixtures.add_mixtures(
        mixtures.lay_out_paths(body.trees, column_players, 4),
        mixtures.find_strays(body.trees, record[None]),
        mixtures.find_strays(body.trees, baseline[firsts]),
        firsts,
        np.packbits(is_present, axis=2, bitorder="little").view(np.uint64)[..., 0],
        found,
    )

    def outputs(present):
        mixed = np.where(present.mT[..., column_players], record, baseline[:, None])
        return predict(mixed.reshape(-1, 6)).reshape(64, 64)

    np.testing.assert_allclose(body.offset + found.samples[:, -1], outputs(is_present), atol=1e-5)
    for player, alone in enumerate(np.eye(4, dtype=bool)[..., None]):
        marginals = outputs(is_present | alone) - outputs(is_present & ~alone)
        np.testing.assert_allclose(found.samples[:, player], marginals, atol=1e-5)
    values = [graphs.brute_force_shapley(predict, record, [row], [[0, 5], [1, 4], [2], [3]]) for row in baseline]
    np.testing.assert_allclose(found.shapley, values, atol=1e-5)


@pytest.mark.parametrize(
    "kind", [name for name, kind in linked_models.KINDS.items() if kind.structure in ("trees", "additive")]
)
def test_each_kind_agrees_with_brute_force(kind):
    explainer = linked_models.explainer(kind)
    records = linked_models.ROWS[200:203]
    predict = graphs.onnxruntime_function(linked_models.graph(kind))
    truth = [graphs.brute_force_shapley(predict, record, linked_models.ROWS[:100]) for record in records]
    batch = estimate(explainer, records)
    is_one_sum = explainer.model.decision_scale in explainer.info.exact_scales
    estimated_by = "link_series" if kind == "poisson" else "link_sampling"
    assert set(batch.estimate.algorithms) == {"tree" if is_one_sum else estimated_by}
    assert (np.abs(batch.values - truth) <= 4.5 * batch.std_errors + 1e-6).all()
    assert np.abs(batch.residuals).max() < 1e-6
    if not is_one_sum:
        assert np.linalg.norm(batch.std_errors) < 0.03 * np.linalg.norm(truth)
        enumerated = estimate(explainer, records, 100_000)
        assert enumerated.exact.all()
        np.testing.assert_allclose(enumerated.values, truth, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize(
    ("kind", "label", "loss"),
    [
        ("ebm", 1, lambda probability: -np.log(probability)),
        ("platt folds", 0, lambda probability: -np.log(1 - probability)),
        ("softmax trees", 2, lambda probability: -np.log(probability)),
        ("points", 600, lambda score: (score - 600) ** 2),
        ("an operator a tree", 0.5, lambda score: (score - 0.5) ** 2),
    ],
)
def test_a_loss_is_a_link_too(kind, label, loss):
    predict = graphs.onnxruntime_function(linked_models.graph(kind))
    record = linked_models.ROWS[200]
    truth = graphs.brute_force_shapley(lambda rows: loss(predict(rows)), record, linked_models.ROWS[:100])
    batch = linked_models.explainer(kind).attribute(record, scale="loss", labels=[label], method={"budget": 100})
    assert batch[0].provenance.algorithm == "link_sampling"
    assert (np.abs(batch.values[0] - truth) <= 4.5 * batch.std_errors[0] + 1e-5).all()
    assert np.linalg.norm(batch.std_errors) < 0.05 * np.linalg.norm(truth)


@pytest.mark.parametrize(
    ("rows", "budget"), [(1, 100), (60, 20_000), (300, 15_000), (500, 100)], ids=["one", "few", "many", "sampled"]
)
@pytest.mark.parametrize(
    ("link", "sums"),
    [
        ("Sigmoid(s1)", 1),
        ("Sigmoid(20 * s1)", 1),
        ("Exp(s1)", 1),
        ("Floor(s1 / 4 + 0.013)", 1),
        ("Round(2.7 * s1 + 0.013)", 1),
        ("Sigmoid(s1 + 0.4 * x1 - 0.01 * x4) * Exp(s2 / 3)", 2),
    ],
)
def test_intervals_cover_the_truth_without_being_idle(link, sums, rows, budget):
    explainer, record, truth = case(link, rows, sums)
    runs = [estimate(explainer, record, budget, seed=seed) for seed in range(40)]
    errors = np.array([run.values[0] for run in runs]) - truth()
    reported = np.array([run.std_errors[0] for run in runs])
    assert runs[0][0].provenance.algorithm == "link_sampling"
    assert not runs[0][0].exact
    assert np.mean(np.abs(errors) <= 1.96 * reported) >= 0.9
    assert np.linalg.norm(reported) < 1.5 * np.linalg.norm(errors)
    assert (np.abs(errors.mean(axis=0)) <= 4.5 * reported.mean(axis=0) / np.sqrt(len(runs))).all()
    assert max(abs(run.residuals[0]) for run in runs) < 1e-9


def test_a_step_that_is_seldom_crossed_is_not_reported_as_certainly_nothing():
    weights = [0.31, 0.23, 0.0002, 0.17, 0.11, 0.13, 0.07, 0.29, 0.19]
    graph = graphs.formula(f"Floor({' + '.join(f'{w} * x{at}' for at, w in enumerate(weights, 1))})", WIDTH)
    rows = np.random.default_rng(0).uniform(0, 5, (101, WIDTH))
    explainer = Explainer(graph, graphs.records(rows[1:]), graphs.spec(WIDTH))
    truth = graphs.brute_force_shapley(graphs.onnxruntime_function(graph), rows[0], rows[1:])[2]
    runs = [estimate(explainer, rows[0], seed=seed) for seed in range(60)]
    assert truth != 0
    assert np.mean([abs(run.values[0, 2] - truth) <= 1.96 * run.std_errors[0, 2] for run in runs]) >= 0.9


@pytest.mark.parametrize("count", [0, 1, 7, 8, 100])
def test_the_quick_look_up_equals_the_staircase(count):
    staircase = Staircase(np.arange(count) / 2, np.arange(count + 1.0))
    values = np.arange(-4, 204, dtype=np.float32).reshape(2, -1) / 4
    assert np.array_equal(look_up(staircase, values), staircase(values))


@pytest.mark.parametrize("count", [2, 3, 500])
def test_the_quick_look_up_equals_the_polyline_although_its_knots_crowd(count):
    random = np.random.default_rng(count)
    knots = np.unique(random.lognormal(0, 5, count).astype(np.float32))
    polyline = Polyline(knots.astype(float), np.sort(random.random(len(knots))), is_single=True)
    values = np.concatenate([knots, np.nextafter(knots, 0), random.lognormal(0, 6, 999), [-np.inf, np.inf]], dtype="f")
    np.testing.assert_allclose(look_up(polyline, values), polyline(values), rtol=2e-7)


def test_a_group_is_one_player():
    explainer, record, truth = case("Sigmoid(s1 + 0.4 * x1)", 50, groups={"three": {"features": ["x1", "x2", "x3"]}})
    batch = estimate(explainer, record, grouped=True)
    expected = truth([[0, 1, 2], *([column] for column in range(3, WIDTH))])
    assert (np.abs(batch.values[0] - expected) < 4 * batch.std_errors[0]).all()


def test_a_feature_that_no_mixture_depends_on_gets_exactly_nothing():
    explainer, record, _ = case("Sigmoid(s1)", 1)
    record[4] = explainer.model.background[0, 4]
    batch = estimate(explainer, record)
    assert (batch.values[0, 4], batch.std_errors[0, 4]) == (0, 0)


@pytest.mark.parametrize("rows", [30, 500])
def test_an_estimate_depends_on_its_seed_and_not_on_its_neighbours(rows):
    explainer, record, _ = case("Exp(s1 + 0.1 * x2)", rows)
    alone = estimate(explainer, record, seed=1).values[0]
    assert not np.array_equal(estimate(explainer, record, seed=2).values[0], alone)
    assert np.array_equal(estimate(explainer, np.array([*[5 - record] * 6, record]), seed=1).values[-1], alone)


def test_a_larger_budget_buys_a_smaller_error_and_no_model_rows():
    explainer, record, _ = case("Sigmoid(s1)", 2_000)
    small, large = (estimate(explainer, record, budget) for budget in (100_000, 1_000_000))
    assert np.linalg.norm(large.std_errors) < np.linalg.norm(small.std_errors) / 2
    assert large[0].provenance.model_rows == 1


def test_baseline_errors_are_the_spread_of_the_rows_own_values():
    explainer, record, _ = case("Sigmoid(s1)", 100)
    predict = explainer.model.function("probability", 1).predict
    by_row = [graphs.brute_force_shapley(predict, record, [row]) for row in explainer.model.background]
    errors = estimate(explainer, record, 50_000).estimate.baseline_errors[0]
    np.testing.assert_allclose(errors, np.std(by_row, axis=0, ddof=1) / 10, rtol=0.1)


def test_sums_that_disagree_with_onnxruntime_are_an_error():
    explainer, record, _ = case("Sigmoid(s1)", 20)
    function = explainer.model.function("probability", 1)
    (body,) = function.linked.sums
    wrong = function.linked._replace(sums=(replace(body, offset=body.offset + 0.01),))
    explainer.model._functions["probability", 1] = replace(function, linked=wrong)
    with pytest.raises(InvalidRecords, match="disagree with onnxruntime"):
        estimate(explainer, record)


@pytest.mark.parametrize("scale", ["probability", "logit"])
def test_an_earlier_estimate_from_a_black_box_still_verifies(scale):
    """It ran the graph alone, so its errors are far larger than today's, and it was no exact value."""
    explainer, record, _ = case("Sigmoid(s1)", 400)
    result = explainer.attribute(record, scale=scale, method={"algorithm": "sampling", "budget": 8_000})[0]
    claim = result.model_dump(mode="json")
    claim["provenance"]["version"] = "0.1.0"
    claim["provenance"]["method"]["algorithm"] = claim["provenance"]["request"]["method"]["algorithm"] = "auto"
    assert verify(explainer, Claim(**claim)).differences == []
    claim["attributions"][0]["attribution"] *= 2
    assert not verify(explainer, Claim(**claim)).matches
