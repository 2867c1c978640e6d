"""Advice that holds if exceeded, under a policy, against trying every allowed record in onnxruntime."""

import itertools
from typing import NamedTuple

import numpy as np
import polars as pl
import pytest

from onnxplain import Explainer
from onnxplain.contract.spec import Cutoff
from onnxplain.engine.counterfactual import actions, overshoot, search, suspects
from onnxplain.engine.counterfactual.solvers import patterns
from tests import graphs
from tests.engine.counterfactual.test_against_exhaustive_search import (
    DERIVED,
    KINDS,
    NAMES,
    RULES,
    SEEDS,
    allowed_values,
    fine_tree,
    on_one_thread,
    place_of,
    random_features,
    random_graph,
    random_rows,
    random_target,
)

# Each knock-out, and where it is true. A comparison with NaN is false, as one with NULL is not true.
KNOCKOUTS = [
    ("x1 > 3.6", lambda x: x[:, 0] > 3.6),
    ("x2 > 1.9 AND x2 < 2.6", lambda x: (x[:, 1] > 1.9) & (x[:, 1] < 2.6)),
    ("x3 + x4 < 2.05 OR x3 > 4.2", lambda x: (x[:, 2] + x[:, 3] < 2.05) | (x[:, 2] > 4.2)),
    ("x5 = 'c' AND x4 > 2.05", lambda x: (x[:, 4] == 2) & (x[:, 3] > 2.05)),
    ("x6 > 4.444", lambda x: x[:, 5] > 4.444),
]


class Truth(NamedTuple):
    """An entry for each record that the actions reach."""

    rows: np.ndarray
    costs: np.ndarray
    changed: np.ndarray
    holds: np.ndarray
    is_option: np.ndarray


def holding(passes, moves):
    """Mark the points of a grid from which every further one passes. `moves` has each number's changes, by axis."""
    holds = passes
    for axis, move in enumerate(moves):
        beyond = [(np.sign(move) == np.sign(own)) & (np.abs(move) >= abs(own)) for own in move]
        holds = np.stack([holds.compress(further, axis).all(axis) for further in beyond], axis)
    return holds


def reachable(features, derive, record):
    lists = []
    for name, own in zip(NAMES[:5], record, strict=False):
        special = [float(value) for value in features[name].get("special", {})]
        first, *others = allowed_values(features[name], own)
        lists.append([first, *(each for each in others if each[0] not in special and own not in special)])
    grid = np.array(list(itertools.product(*lists)))
    rows = np.column_stack([grid[..., 0], np.full(len(grid), record[5])])
    if derive:
        rows[:, 5] = derive(rows, record).round(10)
    moves = [np.nan_to_num(np.array(values)[:, 0] - own) for values, own in zip(lists[:4], record, strict=False)]
    return rows, grid[..., 1].sum(axis=1), moves


def cases(kind, seed, robust=True):
    """Yield the result, the record and the truth for those of ten records that are not approved as they are."""
    random = np.random.default_rng([seed, len(kind), ord(kind[1]), 1])
    graph = random_graph(kind, random)
    features = random_features(random)
    features[NAMES[random.integers(4)]]["special"] = {"3": {"label": "Not reported"}, "1.5": {"label": "Withheld"}}
    formula, derive = DERIVED[random.integers(3)] if random.random() < 0.5 else (None, None)
    rules = [rule for rule in RULES if random.random() < 0.2]
    knockouts = [knockout for knockout in KNOCKOUTS if random.random() < 0.25]
    policy = [{"when": when, "code": f"K{at}", "reason": when} for at, (when, _) in enumerate(knockouts)]
    spec = graphs.spec(
        6,
        features=features,
        derived={"x6": formula} if derive else {},
        rules=[rule[0] for rule in rules],
        decision={"approve_if": "<", "threshold": 0.5},
        policy={"knockouts": policy},
    )
    explainer = Explainer(graph, pl.DataFrame(random_rows(random, 60, derive), NAMES), spec)
    predict = on_one_thread(graph)
    for record in random_rows(random, 10, derive):
        if kind in ("trees", "boosting") and not derive and random.random() < 0.3:
            record[random.integers(4)] = np.nan
        rows, costs, moves = reachable(features, derive, record)
        outputs = predict(np.vstack([rows, record]))[:-1]
        target = random_target(random, outputs)
        target = target.replace(threshold=float(random.choice([target.threshold, np.median(outputs)])))
        passes = target.approves(outputs)
        for _, is_true in knockouts:
            passes &= ~is_true(rows)
        max_changes = int(random.integers(1, 6))
        result = explainer.counterfactuals(record[None], target=target, max_changes=max_changes, robust=robust)[0]
        assert (result.status == "already_met") == passes[0]
        if passes[0]:
            continue
        changed = (rows[:, :5] != record[:5]) & ~np.isnan(record[:5])
        holds = holding(passes.reshape(*map(len, moves), -1), moves).ravel()
        is_option = (holds if robust else passes) & (changed.sum(axis=1) <= max_changes)
        is_option &= target.replace(threshold=target.aim, margin=0).approves(outputs)
        for _, is_null, is_kept in rules:
            is_option &= is_kept(rows, record) | is_null(rows)
        yield result, record, Truth(rows, costs, changed, holds, is_option)


def assert_proved(result, record, truth):
    assert result.status == ("optimal" if truth.is_option.any() else "infeasible")
    cheapest = np.sort(truth.costs[truth.is_option])[:1]
    assert [option.cost for option in result.options[:1]] == pytest.approx(cheapest)
    for option in result.options:
        place = place_of(option, record, truth.rows)
        assert truth.is_option[place]
        assert option.holds_if_exceeded == truth.holds[place]


@pytest.fixture(params=["small", "large"])
def size(request, monkeypatch):
    """Few further records are all run. Here they are also checked as many would be."""
    if request.param == "large":
        monkeypatch.setattr(overshoot, "_SAMPLED_POINTS", 0.25)
        monkeypatch.setattr(suspects, "_NEAR_STEPS", 2)
        monkeypatch.setattr(suspects, "_SPREAD_STEPS", 2)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", KINDS)
def test_robust_status_and_costs_equal_those_of_exhaustive_search(kind, seed, size):
    for result, record, truth in cases(kind, seed):
        assert_proved(result, record, truth)
        assert result.closest is None
        left = truth.is_option.copy()
        for option in result.options:
            assert option.cost == pytest.approx(truth.costs[left].min())
            left &= ~truth.changed[:, truth.changed[place_of(option, record, truth.rows)]].all(axis=1)
        assert len(result.options) == 3 or not left.any()


@pytest.mark.parametrize("seed", SEEDS[::2])
@pytest.mark.parametrize("kind", KINDS)
def test_plain_options_clear_the_policy_and_say_whether_they_hold(kind, seed, size):
    for case in cases(kind, seed, robust=False):
        assert_proved(*case)


@pytest.mark.parametrize("seed", SEEDS[::2])
@pytest.mark.parametrize("kind", KINDS)
def test_robust_proofs_hold_across_gaps(kind, seed, monkeypatch):
    monkeypatch.setattr(actions, "_LISTED_STEPS", 1)
    monkeypatch.setattr(actions, "_SAMPLED_STEPS", 2)
    for case in cases(kind, seed):
        assert_proved(*case)


@pytest.mark.parametrize("seed", SEEDS[::2])
@pytest.mark.parametrize(
    ("kind", "few_patterns"), [("trees", 0), ("trees", 10**9), ("boosting", 10**9), ("linear", 0), ("network", 0)]
)
def test_the_solvers_alone_prove_robust_advice(kind, few_patterns, seed, monkeypatch):
    whole_plan = search._plan

    def solver_alone(problem):
        plan = whole_plan(problem)
        return [step for step in plan if step.algorithm in ("tree", "additive", "network")] or plan

    monkeypatch.setattr(search, "_plan", solver_alone)
    monkeypatch.setattr(search, "_FULL_EFFORT", search._FULL_EFFORT._replace(solves=400))
    monkeypatch.setattr(patterns, "_FEW_PATTERNS", few_patterns)
    for case in cases(kind, seed):
        assert_proved(*case)


@pytest.mark.parametrize("seed", SEEDS[::4])
def test_trees_prove_robust_advice_among_too_many_records_to_search(seed):
    random = np.random.default_rng(seed)
    graph = graphs.ensemble([fine_tree(random, 4) for _ in range(40)], 3)
    steps = [1, 1, 40]
    rates = random.uniform(0.5, 2, 3)
    features = {
        name: {"min": 0, "max": 200, "action": {"step": step, "cost": rate}}
        for name, step, rate in zip(NAMES, steps, rates, strict=False)
    }
    explainer = Explainer(graph, spec=graphs.spec(3, features=features))
    axes = [np.arange(0.0, 201, step) for step in steps]
    grid = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
    rows = grid.reshape(-1, 3)
    outputs = on_one_thread(graph)(rows)
    records = random.permutation(rows[outputs < np.quantile(outputs, 0.2)])
    for record, share, margin in zip(records, [0.3, 0.5, 0.5, 0.7, 0.9], [0, 0, 2, 0.5, 0], strict=False):
        target = Cutoff(approve_if=">=", threshold=np.quantile(outputs, share, method="nearest"), margin=margin)
        moves = [axis - own for axis, own in zip(axes, record, strict=True)]
        holds = holding(target.approves(outputs).reshape(grid.shape[:-1]), moves).ravel()
        costs = np.abs(rows - record)[holds & (outputs >= target.aim)] @ rates
        result = explainer.counterfactuals(record[None], target=target, count=1, robust=True)[0]
        assert (result.status, result.provenance.algorithm) == ("optimal" if len(costs) else "infeasible", "tree")
        assert [option.cost for option in result.options] == pytest.approx(np.sort(costs)[:1])


@pytest.mark.parametrize("seed", SEEDS[::3])
@pytest.mark.parametrize("robust", [False, True])
def test_a_check_that_cannot_be_completed_claims_nothing(seed, robust, monkeypatch):
    monkeypatch.setattr(overshoot, "_SAMPLED_POINTS", 0.25)
    monkeypatch.setattr(overshoot, "_MAX_RUN", 3)
    monkeypatch.setattr(suspects, "_NETWORK_WORK", 2_000)
    for result, record, truth in cases("network", seed, robust):
        if result.status in ("optimal", "infeasible") and robust:
            assert_proved(result, record, truth)
        assert (result.lower_bound or 0) <= truth.costs[truth.is_option].min(initial=np.inf) + 1e-9
        for option in result.options:
            assert robust <= option.holds_if_exceeded <= truth.holds[place_of(option, record, truth.rows)]
