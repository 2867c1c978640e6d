import numpy as np
import polars as pl
import pytest
from scipy import stats
from sklearn import metrics

from onnxplain import Explainer
from onnxplain.aggregate.importance import importance as measure
from onnxplain.errors import InvalidRequest, InvalidTable, NotApplicable
from onnxplain.reports.importance.shuffling import assign_folds, shuffled_outputs
from onnxplain.summaries.intervals import mean_interval, share_interval
from tests import graphs

WEIGHTS = np.array([2.0, -1.0, 0.0])


@pytest.fixture(scope="module")
def linear():
    return Explainer(graphs.linear(WEIGHTS), spec=graphs.spec(3, groups={"pair": {"features": ["x1", "x2"]}}))


def labelled(rows, labels, **more):
    return pl.DataFrame(rows, graphs.names(rows.shape[1]), orient="row").with_columns(y=labels, **more)


def importance(explainer, frame, **options):
    return measure(explainer, frame, label="y", **options)


def by_name(players):
    return {player.feature: player for player in players}


def test_on_a_linear_model_it_is_twice_the_variance_of_each_term(linear):
    random = np.random.default_rng(0)
    rows = random.normal(size=(8_000, 3)) * [1, 3, 1]
    rows = rows[rows[:, 0].argsort()]  # The file's order must not matter.
    report = importance(linear, labelled(rows, rows @ WEIGHTS), repeats=20)
    truth = 2 * WEIGHTS**2 * rows.var(axis=0)
    assert [player.feature for player in report.features] == ["x2", "x1", "x3"]
    assert [by_name(report.features)[name].importance for name in graphs.names(3)] == pytest.approx(truth, rel=0.01)
    assert report.groups[0].importance == pytest.approx(2 * (rows @ WEIGHTS).var(), rel=0.01)
    assert (report.metric, report.correlated_groups) == ("mse", [])
    assert "different question from mean attribution" in report.question


def test_its_intervals_cover_the_populations_value(linear):
    random, covered = np.random.default_rng(0), []
    for seed in range(100):
        rows = random.normal(size=(400, 3))
        report = importance(linear, labelled(rows, rows @ WEIGHTS + random.normal(size=400)), seed=seed)
        low, high = by_name(report.features)["x1"].interval
        covered.append(low <= 2 * WEIGHTS[0] ** 2 <= high)
    assert 0.89 <= np.mean(covered) < 1


def test_correlated_features_are_grouped_and_conditional_replacement_credits_what_the_other_lacks(linear):
    rows = np.random.default_rng(0).multivariate_normal([0] * 3, [[1, 0, 0.9], [0, 1, 0], [0.9, 0, 1]], 4_000)
    frame = labelled(rows, rows @ WEIGHTS)
    marginal, conditional = importance(linear, frame), importance(linear, frame, replacement="conditional")
    assert [group.features for group in marginal.correlated_groups] == [["x1", "x3"]]
    assert [warning.code for warning in marginal.warnings] == ["outside_data"]
    assert by_name(conditional.features)["x1"].importance == pytest.approx(8 * (1 - 0.9**2), rel=0.15)
    assert conditional.conditional_model


def test_a_slice_shows_where_a_feature_matters():
    rows = np.random.default_rng(0).normal(size=(600, 2))
    rows[:, 1] = rows[:, 1] > 0
    explainer = Explainer(graphs.formula("x1 * x2", 2), spec=graphs.spec(2))
    off, on = importance(explainer, labelled(rows, rows.prod(axis=1)), by="x2").slices
    assert (off.name, on.name, off.rows + on.rows) == ("0", "1", 600)
    assert by_name(off.features)["x1"].importance == 0
    assert by_name(on.features)["x1"].importance == pytest.approx(2, rel=0.2)


@pytest.mark.parametrize(
    ("metric", "truth"),
    [
        ("log_loss", metrics.log_loss),
        ("brier", metrics.brier_score_loss),
        ("auc", metrics.roc_auc_score),
        ("error_rate", lambda labels, p: metrics.zero_one_loss(labels, p >= 0.3)),
    ],
)
def test_each_metric_equals_scikit_learns_on_the_same_shuffles(metric, truth):
    random, graph = np.random.default_rng(0), graphs.linear(WEIGHTS, last="Sigmoid")
    rows, predict = random.normal(size=(300, 3)).round(), graphs.onnxruntime_function(graph)
    labels = (random.random(300) < predict(rows)).astype(int)
    explainer = Explainer(graph, spec=graphs.spec(3, decision={"approve_if": "<", "threshold": 0.3}))
    report = importance(explainer, labelled(rows, labels), metric=metric, repeats=2)
    donors = assign_folds(300, 50, 2, 0)[1].T
    shuffled = np.mean([truth(labels, predict(np.column_stack([rows[each, 0], rows[:, 1:]]))) for each in donors])
    assert report.performance == pytest.approx(truth(labels, predict(rows)), abs=1e-5)
    assert by_name(report.features)["x1"].importance == pytest.approx(abs(shuffled - report.performance), abs=1e-3)


def test_with_three_classes_the_loss_is_that_of_each_rows_own():
    random = np.random.default_rng(0)
    graph = graphs.network(graphs.random_layers(random, [3, 4, 3]), last="Softmax")
    rows, labels = random.normal(size=(90, 3)), random.integers(3, size=90)
    table = np.column_stack([graphs.onnxruntime_function(graph, column)(rows) for column in range(3)])
    table /= table.sum(axis=1, keepdims=True)
    explainer = Explainer(graph, spec=graphs.spec(3))
    assert importance(explainer, labelled(rows, labels)).performance == pytest.approx(metrics.log_loss(labels, table))
    with pytest.raises(NotApplicable, match="log_loss"):
        importance(explainer, labelled(rows, labels), metric="auc")


def full_tree(random, depth):
    if not depth:
        return random.normal()
    return (
        int(random.integers(4)),
        "LEQ",
        random.integers(8) / 2,
        *(full_tree(random, depth - 1) for _ in "ab"),
        depth % 2,
    )


@pytest.mark.parametrize("seed", range(4))
def test_the_walk_down_trees_equals_onnxruntime_on_the_mixed_rows(seed):
    random = np.random.default_rng(seed)
    # Trees of up to 64 leaves and larger ones take different kernels.
    forest = [full_tree(random, 6), full_tree(random, 7), *(graphs.random_tree(random, 4, 5) for _ in range(6))]
    graph = graphs.ensemble(forest, 4)
    function = Explainer(graph, spec=graphs.spec(4)).model.function("score", None)
    rows = np.where(random.random((80, 4)) < 0.1, np.nan, random.integers(5, size=(80, 4)))
    donors = rows[assign_folds(80, 2, 3, seed)[1]]
    players = np.vstack([np.eye(4, dtype=bool), random.random((4, 4)) < 0.5])
    mixed = [np.where(player, donors, rows[:, None]).transpose(1, 0, 2) for player in [np.zeros(4, bool), *players]]
    truth = graphs.onnxruntime_function(graph)(np.reshape(mixed, (-1, 4)))
    assert function.body is not None
    np.testing.assert_allclose(shuffled_outputs(function, rows, donors, players).ravel(), truth, atol=1e-5)


def test_bad_rows_and_sampling_are_reported_and_an_unusable_file_is_refused(linear):
    rows = np.random.default_rng(0).normal(size=(30, 3))
    report = importance(linear, labelled(rows, pl.Series(["high", *["1"] * 29])), rows=20)
    assert (report.rows, [warning.code for warning in report.warnings]) == (20, ["rows_left_out", "sampled"])
    with pytest.raises(InvalidTable, match="'high' is not a number"):
        importance(linear, labelled(rows, pl.lit("high")))
    with pytest.raises(InvalidRequest, match="Did you mean 'region'"):
        importance(linear, labelled(rows, 1, region=1), by="regoin")


@pytest.mark.parametrize("count", [5, 30, 1_000])
def test_intervals_equal_scipys(count):
    values = np.random.default_rng(0).normal(size=count)
    assert mean_interval(values) == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval(), rel=5e-3)
    assert share_interval(2, count) == pytest.approx(stats.binomtest(2, count).proportion_ci(method="wilson"))
