import itertools
import math

import numpy as np
import pytest

from onnxplain import Explainer
from onnxplain.engine.trees import cache, interactions, shap
from onnxplain.errors import InvalidRecords, InvalidRequest, NotApplicable
from tests import graphs

WITH_PAIRS = {"interactions": True}


def brute_force(predict, record, baseline, players):
    """The Shapley interaction index, by its definition."""
    count, worth = len(players), {}
    for size in range(count + 1):
        for coalition in itertools.combinations(range(count), size):
            taken = np.isin(range(len(record)), [column for player in coalition for column in players[player]])
            worth[frozenset(coalition)] = predict(np.where(taken, record, baseline)).mean()
    return [
        sum(
            (worth[rest | {i, j}] - worth[rest | {i}] - worth[rest | {j}] + worth[rest])
            / ((count - 1) * math.comb(count - 2, len(rest)))
            for rest in worth
            if not rest & {i, j}
        )
        for i, j in itertools.combinations(range(count), 2)
    ]


def check(graph, random, algorithm, *, missing=0.15):
    rows = np.where(random.random((26, 6)) < missing, np.nan, random.integers(10, size=(26, 6)) / 2)
    background, rows, predict = rows[:20], rows[20:], graphs.onnxruntime_function(graph)
    explainer = Explainer(graph, graphs.records(background), graphs.spec(6, groups={"g": {"features": ["x2", "x5"]}}))
    for grouped, players in [(False, [[at] for at in range(6)]), (True, [[0], [1, 4], [2], [3], [5]])]:
        batch = explainer.attribute(rows, method=WITH_PAIRS, grouped=grouped)
        truth = [brute_force(predict, row, background, players) for row in rows]
        assert (batch[0].exact, batch[0].provenance.algorithm) == (True, algorithm)
        assert np.abs(truth).max() > 0.01
        np.testing.assert_allclose(batch.estimate.interactions, truth, atol=1e-5)
        np.testing.assert_array_equal(batch.values, explainer.attribute(rows, grouped=grouped).values)
        assert explainer.attribute(rows[4], method=WITH_PAIRS, grouped=grouped)[0] == batch[4]


@pytest.mark.parametrize("seed", range(6))
def test_trees_equal_brute_force(seed):
    random = np.random.default_rng(seed)
    check(graphs.ensemble([graphs.random_tree(random, 6, depth=3 + seed) for _ in range(8)], 6), random, "tree")


@pytest.mark.parametrize(
    ("module", "limit", "room"),
    [
        (shap, "_MAX_BACKGROUND_MASKS", 0),
        (shap, "_MAX_BACKGROUND_MASKS", 900),
        (interactions, "_MAX_NUMBERS", 50),
        (cache, "_MAX_PLACES", 40),
    ],
)
def test_trees_whose_masks_do_not_fit_in_memory_equal_brute_force(monkeypatch, module, limit, room):
    monkeypatch.setattr(module, limit, room)
    random = np.random.default_rng(0)
    check(graphs.ensemble([graphs.random_tree(random, 6, depth=7) for _ in range(8)], 6), random, "tree")


@pytest.mark.parametrize("features", [32, 33])
def test_a_long_conjunction_gives_every_pair_the_same(features):
    tree = 1.0
    for feature in range(features):
        tree = (feature, "GT", 0.5, tree, 0.0)
    explainer = Explainer(graphs.ensemble([tree], features), graphs.records(np.zeros(features)), graphs.spec(features))
    batch = explainer.attribute(np.ones((300, features)), method=WITH_PAIRS)
    np.testing.assert_allclose(batch.estimate.interactions, 1 / (features - 1))


@pytest.mark.parametrize("seed", range(2))
def test_enumeration_equals_brute_force(seed):
    random = np.random.default_rng(seed)
    check(graphs.network(graphs.random_layers(random, [6, 12, 1]), "Tanh"), random, "enumeration", missing=0)


def test_a_sum_has_no_interactions():
    explainer = Explainer(graphs.linear([1, 2, 3]), graphs.records([0, 0, 0]), graphs.spec(3))
    batch = explainer.attribute(np.ones(3), method=WITH_PAIRS)
    assert [pair.value for pair in batch[0].interactions] == [0, 0, 0]
    assert batch.columns()["interaction.x1.x3"].tolist() == [0]


def test_interactions_are_never_estimated():
    graph = graphs.formula(" * ".join(graphs.names(12)), 12)
    explainer = Explainer(graph, graphs.records(np.zeros(12)), graphs.spec(12))
    with pytest.raises(InvalidRecords, match="4095 or more"):
        explainer.attribute(np.ones(12), method=WITH_PAIRS | {"budget": 4094})
    result = explainer.attribute(np.ones(12), method=WITH_PAIRS | {"budget": 4095})[0]
    assert (result.provenance.model_rows, result.interactions[-1].value) == (4095, pytest.approx(1 / 11))
    for other in [{"algorithm": "sampling"}, {"replacement": "conditional"}]:
        with pytest.raises(InvalidRequest, match="Interactions are exact"):
            explainer.attribute(np.ones(12), method=WITH_PAIRS | other)


def test_too_many_players_are_refused_until_grouped():
    spec = graphs.spec(201, groups={"g": {"features": ["x1", "x2"]}})
    explainer = Explainer(graphs.linear(np.ones(201)), graphs.records(np.zeros(201)), spec)
    with pytest.raises(NotApplicable, match="at most 200 players"):
        explainer.attribute(np.ones(201), method=WITH_PAIRS)
    assert explainer.attribute(np.ones(201), method=WITH_PAIRS, grouped=True).estimate.interactions.shape == (1, 19_900)
