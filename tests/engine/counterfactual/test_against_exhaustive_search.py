"""Random models with random constraints, against trying every allowed record in onnxruntime."""

import itertools
import math
import os
from decimal import Decimal
from typing import NamedTuple

import numpy as np
import onnxruntime
import polars as pl
import pytest

from onnxplain import Explainer
from onnxplain.contract.spec import Cutoff
from onnxplain.engine.background.support import support_of
from onnxplain.engine.counterfactual import actions, problem, search
from tests import graphs

NAMES = graphs.names(6)  # x1 to x4 are numbers, x5 is a category, and x6 may be derived
SEEDS = range(int(os.environ.get("ONNXPLAIN_SEEDS", "12")))
KINDS = ["trees", "boosting", "linear", "logistic", "network"]
CODES = {"a": 0, "b": 1, "c": 2, "d": 3}
# Each formula (a rule with where it is NULL) and its twin, a function of the changed rows and the record.
DERIVED = [
    ("x1 + x2 / 2", lambda x, own: x[:, 0] + x[:, 1] / 2),
    ("x3 * x4 / 4", lambda x, own: x[:, 2] * x[:, 3] / 4),
    ("original.x6 + 2 * (x1 - original.x1)", lambda x, own: own[5] + 2 * (x[:, 0] - own[0])),
]


def lacks(*columns):
    return lambda x: np.isnan(x[:, columns]).any(axis=1)


RULES = [
    ("x1 + x2 <= 6", lacks(0, 1), lambda x, own: x[:, 0] + x[:, 1] <= 6 + 1e-9),
    ("x3 - original.x3 >= x4 - original.x4", lacks(2, 3), lambda x, own: x[:, 2] - own[2] >= x[:, 3] - own[3] - 1e-9),
    ("x5 != 'b' OR x2 > 1", lacks(1), lambda x, own: (x[:, 4] != 1) | (x[:, 1] > 1)),
    ("x6 < 4", lacks(5), lambda x, own: x[:, 5] < 4 - 1e-9),
]


def random_graph(kind, random):
    if kind in ("trees", "boosting"):
        trees = [graphs.random_tree(random, 6, 4) for _ in range(random.integers(3, 15))]
        return graphs.ensemble(trees, 6, classifier=kind == "boosting")
    if kind == "network":
        return graphs.network(graphs.random_layers(random, [6, 8, 1]))
    return graphs.linear(
        random.normal(size=6).round(random.choice([1, 6])), -1, "Sigmoid" * (kind == "logistic") or None
    )


def random_rows(random, count, derive):
    rows = random.integers(0, 10, (count, 6)) / 2 + (random.random((count, 6)) < 0.2) * 0.13
    rows[:, 4] = random.integers(4, size=count)
    if derive and derive is not DERIVED[2][1]:
        rows[:, 5] = derive(rows, None)
    return rows.round(10)


def random_features(random):
    def pick(*choices):
        return choices[random.integers(len(choices))]

    features = {}
    for name in NAMES[:4]:
        action = {
            "direction": pick("increase", "decrease", "any", "any"),
            "step": pick(0.3, 0.5, 0.5, 1),
            "max_change": pick(None, None, 1, 2.4),
            "cost": pick(0, 1, 1, 0.5, 2, random.uniform(0.1, 3), random.uniform(0.1, 3)),
            "fixed_cost": pick(0, 0, 0.7),
        }
        features[name] = {"min": pick(0, 0, 1), "max": pick(3.9, 5), "action": pick(None, *[action] * 7)}
    switch = {"to": random.choice(list(CODES), 2, replace=False).tolist(), "cost": pick(0.2, 1), "fixed_cost": 0.1}
    return features | {"x5": {"codes": CODES, "action": switch}}


def allowed_values(feature, own):
    """Return each value that a feature may take, with its cost, straight from the manual's words."""
    if not (action := feature["action"]) or math.isnan(own):
        return [(own, 0)]
    if "to" in action:
        return [(own, 0)] + [(CODES[to], action["cost"] + 0.1) for to in action["to"] if CODES[to] != own]
    values = [(own, 0)]
    for value in (float(count * Decimal(str(action["step"]))) for count in range(20)):
        change = round(value - own, 9)
        is_barred = {"increase": change <= 0, "decrease": change >= 0, "any": change == 0}[action["direction"]]
        if feature["min"] <= value <= feature["max"] and not is_barred and abs(change) <= (action["max_change"] or 99):
            values.append((value, action["cost"] * abs(change) + action["fixed_cost"]))
    return values


def every_allowed_record(features, derive, rules, record, frozen, max_changes):
    lists = [
        allowed_values(features[name], own)[: 1 if name in frozen else None]
        for name, own in zip(NAMES[:5], record, strict=False)
    ]
    grid = np.array(list(itertools.product(*lists)))
    rows, costs = np.column_stack([grid[..., 0], np.full(len(grid), record[5])]), grid[..., 1].sum(axis=1)
    changed = (rows[:, :5] != record[:5]) & ~np.isnan(record[:5])
    if derive:
        rows[:, 5] = derive(rows, record).round(10)
    kept = changed.sum(axis=1) <= max_changes
    for _, is_null, holds in rules:
        kept &= holds(rows, record) | is_null(rows)
    return rows[kept], costs[kept], changed[kept]


def on_one_thread(graph):
    """More threads add the trees in another order, which moves the last digit."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(graph, options)
    return lambda rows: session.run(None, {"X": rows.astype(np.float32)})[-1][:, -1].astype(float)


def place_of(option, record, rows):
    row = record.copy()
    for change in option.changes:
        row[NAMES.index(change.feature)] = CODES.get(change.to, change.to)
    (place,) = np.flatnonzero(np.isclose(rows, row, rtol=0, atol=1e-9, equal_nan=True).all(axis=1))
    return place


class Ball:
    """A support whose distance is known in closed form, so that the truth owes nothing to the engine's measure."""

    def relative_distance(self, rows):
        return np.maximum(1, np.sqrt(np.nansum((rows - 2) ** 2, axis=1)) / 3)


class Case(NamedTuple):
    """A result, and every allowed record."""

    result: object
    record: np.ndarray
    own_output: float
    target: Cutoff
    within_support: bool
    rows: np.ndarray
    costs: np.ndarray
    changed: np.ndarray
    outputs: np.ndarray
    passes: np.ndarray


def random_target(random, outputs):
    """The threshold is one that some record lands on exactly, so that < and <= differ; often the best there is."""
    approve_if = str(random.choice(["<", "<=", ">", ">="]))
    margin = random.choice([0, 0, 0, 0.05])
    sign = 1 if approve_if[0] == ">" else -1
    threshold = sign * np.quantile(sign * outputs, random.choice([0.6, 0.9, 0.99, 1]), method="nearest")
    return Cutoff(approve_if=approve_if, threshold=threshold, margin=margin)


def declined_cases(kind, seed, monkeypatch):
    """Ask about twelve records of one random model, and yield the cases that do not meet their target already."""
    random = np.random.default_rng([seed, len(kind), ord(kind[1])])
    graph = random_graph(kind, random)
    features = random_features(random)
    formula, derive = DERIVED[random.integers(3)] if random.random() < 0.5 else (None, None)
    rules = [rule for rule in RULES if random.random() < 0.3]
    spec = graphs.spec(6, features=features, derived={"x6": formula} if derive else {}, rules=[r[0] for r in rules])
    explainer = Explainer(graph, pl.DataFrame(random_rows(random, 60, derive), NAMES), spec)
    predict = on_one_thread(graph)
    supports = itertools.cycle([Ball(), support_of(explainer.model)])

    for record in random_rows(random, 12, derive):
        if kind in ("trees", "boosting") and not derive and random.random() < 0.3:
            record[random.integers(4)] = np.nan
        frozen = [name for name in NAMES[:5] if random.random() < 0.1]
        max_changes = int(random.integers(1, 6))
        rows, costs, changed = every_allowed_record(features, derive, rules, record, frozen, max_changes)
        outputs = predict(np.vstack([rows, record]))
        target = random_target(random, outputs)
        own_output = outputs[-1]
        outputs = outputs[:-1]
        within_support = bool(random.random() < 0.3)
        near = np.ones(len(rows), bool)
        if within_support:
            support = next(supports)
            monkeypatch.setattr(problem, "support_of", lambda model, support=support: support)
            near = support.relative_distance(rows) <= support.relative_distance(record[None])
        options = {"frozen": frozen, "max_changes": max_changes, "within_support": within_support}
        result = explainer.counterfactuals(record[None], target=target, **options)[0]
        if target.approves(own_output):
            assert (result.status, result.options) == ("already_met", [])
            continue
        yield Case(
            result=result,
            record=record,
            own_output=own_output,
            target=target,
            within_support=within_support,
            rows=rows[near],
            costs=costs[near],
            changed=changed[near],
            outputs=outputs[near],
            passes=target.replace(threshold=target.threshold + target.sign * target.margin).approves(outputs[near]),
        )


def assert_the_first_option_is_proved(case):
    assert case.result.status == ("optimal" if case.passes.any() else "infeasible")
    assert [option.cost for option in case.result.options[:1]] == pytest.approx(np.sort(case.costs[case.passes])[:1])


def assert_each_option_is_the_cheapest_left(case):
    passes = case.passes.copy()
    assert case.result.lower_bound == pytest.approx(case.costs[passes].min())
    for option in case.result.options:
        place = place_of(option, case.record, case.rows)
        assert passes[place]
        assert option.output.value == case.outputs[place]
        assert option.cost == pytest.approx(case.costs[place]) == case.costs[passes].min()
        keeps_the_rest = ((case.rows[:, :5] == case.rows[place, :5]) | ~case.changed).all(axis=1)
        assert np.flatnonzero(passes & keeps_the_rest).tolist() == [place], "it holds a needless change"
        passes &= ~case.changed[:, case.changed[place]].all(axis=1)
    assert len(case.result.options) == 3 or not passes.any()


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", KINDS)
def test_status_and_costs_equal_those_of_exhaustive_search(kind, seed, monkeypatch):
    for case in declined_cases(kind, seed, monkeypatch):
        assert_the_first_option_is_proved(case)
        if case.passes.any():
            assert_each_option_is_the_cheapest_left(case)
        else:
            closest = case.result.closest
            own_score = case.target.sign * case.own_output
            scores = case.target.sign * case.outputs
            reached = scores[place_of(closest, case.record, case.rows)] if closest else own_score
            assert reached == pytest.approx(scores.max(initial=own_score), abs=1e-5)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", KINDS)
def test_proofs_hold_across_gaps(kind, seed, monkeypatch):
    """As if every lever were long: only its first two steps and its last are listed at first."""
    monkeypatch.setattr(actions, "_LISTED_STEPS", 1)
    monkeypatch.setattr(actions, "_SAMPLED_STEPS", 2)
    for case in declined_cases(kind, seed, monkeypatch):
        assert_the_first_option_is_proved(case)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", KINDS)
def test_the_solvers_alone_prove_it_under_rules_and_categories(kind, seed, monkeypatch):
    """With no beam or exhaustive search to cover for it, a solver's wrong proof or missed answer shows."""
    whole_plan = search._plan

    def solver_alone(problem):
        plan = whole_plan(problem)
        return [step for step in plan if step.algorithm in ("tree", "additive", "network")] or plan

    monkeypatch.setattr(search, "_plan", solver_alone)
    monkeypatch.setattr(search, "_find_closest", lambda problem, plan: None)
    for case in declined_cases(kind, seed, monkeypatch):
        # A solver may use up its solves outside the support, or on records that miss by less than float32's error.
        near_misses = np.count_nonzero(~case.passes & np.isclose(case.outputs, case.target.aim, rtol=0, atol=2e-6))
        may_run_out = case.within_support or near_misses >= search._FULL_EFFORT.solves
        if may_run_out and case.result.status in ("feasible", "not_found"):
            assert (case.result.lower_bound or 0) <= case.costs[case.passes].min(initial=np.inf) + 1e-9
        else:
            assert_the_first_option_is_proved(case)


def fine_tree(random, depth):
    if depth == 0:
        return random.normal()
    return (int(random.integers(3)), "LEQ", random.uniform(0, 200), *(fine_tree(random, depth - 1) for _ in range(2)))


@pytest.mark.parametrize("seed", SEEDS[:: 6 if len(SEEDS) < 20 else 1])
@pytest.mark.parametrize("kind", ["tree", "additive"])
def test_the_solvers_prove_what_is_too_large_to_search(kind, seed):
    """There are 240,000 allowed records, and a feature has more choices than a machine word has bits."""
    random = np.random.default_rng(seed)
    trees = [fine_tree(random, 4) for _ in range(40)]
    graph = graphs.ensemble(trees, 3) if kind == "tree" else graphs.linear(random.normal(size=3))
    steps, rates = [1, 1, 40], random.uniform(0.5, 2, 3)
    actions = [{"step": step, "cost": rate} for step, rate in zip(steps, rates, strict=True)]
    features = {name: {"min": 0, "max": 200, "action": action} for name, action in zip(NAMES, actions, strict=False)}
    explainer = Explainer(graph, spec=graphs.spec(3, features=features))
    rows = np.stack(np.meshgrid(*(np.arange(0.0, 201, step) for step in steps)), axis=-1).reshape(-1, 3)
    outputs = on_one_thread(graph)(rows)
    for record, share in zip(rows[outputs < np.median(outputs)][::20_000], [0.6, 0.9, 0.99, 0.999, 1, 1], strict=False):
        target = Cutoff(approve_if=">" if share == 1 else ">=", threshold=np.quantile(outputs, share, method="nearest"))
        result = explainer.counterfactuals(record[None], target=target, count=1)[0]
        costs = np.abs(rows - record)[target.approves(outputs)] @ rates
        assert (result.status, result.provenance.algorithm) == ("optimal" if len(costs) else "infeasible", kind)
        assert [option.cost for option in result.options] == pytest.approx(np.sort(costs)[:1])
