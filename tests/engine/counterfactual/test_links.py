"""Advice for every kind of sums and a link, against trying every allowed record in onnxruntime."""

import json
import os
from functools import cache

import numpy as np
import pytest

from onnxplain import Explainer
from onnxplain.contract.spec import Cutoff
from onnxplain.engine.counterfactual import actions, overshoot, search, suspects
from onnxplain.engine.counterfactual.solvers import patterns
from tests import graphs, linked_models
from tests.engine.counterfactual.test_against_exhaustive_search import allowed_values, on_one_thread, random_features
from tests.engine.counterfactual.test_holding import holding
from tests.linked_models import WIDTH

NAMES = graphs.names(WIDTH)
KINDS = [name for name, kind in linked_models.KINDS.items() if kind.structure != "network"]
STEPPED = [name for name in KINDS if any(word in name for word in ("isotonic", "knot", "points"))]
SEEDS = range(int(os.environ.get("ONNXPLAIN_SEEDS", "1")))
# Arithmetic follows these steps, so only onnxruntime can say which side of a threshold a level is on.
SCALED_STEPS = {
    "scaled points": linked_models.after_trees("0.3 * Round(1.7 * s1) + 0.1"),
    "scaled linear points": lambda: graphs.formula("0.3 * Round(0.7131 * x1 - 0.5377 * x2 + 0.1173 * x3) + 0.1", WIDTH),
}
COMPARISONS = ["<", "<=", ">", ">="]


class Grid:
    """Every record that the actions reach from one, with its cost and its output."""

    def __init__(self, predict, values, costs):
        """`values` and `costs` have an array for each feature, which starts with the record's own."""
        self.values = values
        self.record = np.array([own[0] for own in values])
        rows = np.stack(np.meshgrid(*values, indexing="ij"), axis=-1)
        self.outputs = predict(rows.reshape(-1, WIDTH)).reshape(rows.shape[:-1])
        self.costs = sum(np.meshgrid(*costs, indexing="ij", sparse=True))
        self.changes = (rows != self.record).sum(axis=-1)

    def assert_proved(self, explainer, target, robust, max_changes=3):
        """Return the status."""
        options = {"target": target, "robust": robust, "max_changes": max_changes, "count": 1}
        result = explainer.counterfactuals(self.record[None], **options)[0]
        passes = target.approves(self.outputs)
        if passes.flat[0]:
            assert result.status == "already_met"
            return result.status
        holds = holding(passes, [own - own[0] for own in self.values])
        is_option = target.meets(self.outputs, target.aim) & (self.changes <= max_changes) & (holds | (not robust))
        assert result.status == ("optimal" if is_option.any() else "infeasible"), options
        for option in result.options:
            row = dict(zip(NAMES, self.record, strict=True)) | {change.feature: change.to for change in option.changes}
            place = tuple(own.tolist().index(value) for own, value in zip(self.values, row.values(), strict=True))
            assert is_option[place]
            assert option.cost == pytest.approx(self.costs[is_option].min())
            assert option.holds_if_exceeded == holds[place]
        return result.status


@cache
def coarse_model(kind, seed):
    features = random_features(np.random.default_rng([seed, KINDS.index(kind)]))
    features = {name: features[name] for name in NAMES}
    features["x1"]["action"] = {"direction": "any", "step": 0.3, "max_change": None, "cost": 1, "fixed_cost": 0}
    return features, linked_models.explainer(kind, features=features), on_one_thread(linked_models.graph(kind))


def threshold_among(outputs, approve_if, share):
    """Some record lands on it exactly, and behind a step link very many do."""
    sign = 1 if approve_if[0] == ">" else -1
    better = np.unique(sign * outputs[sign * outputs >= sign * outputs.flat[0]])
    return sign * np.quantile(better, share, method="nearest")


@pytest.fixture
def solver_alone(monkeypatch):
    """With no beam or exhaustive search to cover for it, a solver's wrong proof or missed answer shows."""
    whole_plan = search._plan
    monkeypatch.setattr(
        search, "_plan", lambda problem: [one for one in whole_plan(problem) if one.algorithm in ("tree", "additive")]
    )
    monkeypatch.setattr(search, "_find_closest", lambda problem, plan: None)
    monkeypatch.setattr(overshoot, "_SAMPLED_POINTS", 0.25)
    monkeypatch.setattr(overshoot, "_MAX_RUN", 0)


def assert_random_cases_are_proved(kind, seed, robust):
    features, explainer, predict = coarse_model(kind, seed)
    random = np.random.default_rng([seed, KINDS.index(kind), robust])
    statuses = set()
    for approve_if in COMPARISONS * 2:
        record = random.integers(0, 10, WIDTH) / 2 + 0.13 * (random.random(WIDTH) < 0.2)
        allowed = [np.array(allowed_values(features[name], own)).T for name, own in zip(NAMES, record, strict=True)]
        grid = Grid(predict, *zip(*allowed, strict=True))
        threshold = threshold_among(grid.outputs, approve_if, random.choice([0.1, 0.3, 0.6, 1]))
        margin = random.choice([0, 0, 0.05]) * np.ptp(grid.outputs)
        target = Cutoff(approve_if=approve_if, threshold=threshold, margin=margin)
        statuses.add(grid.assert_proved(explainer, target, robust, int(random.integers(1, 5))))
    assert statuses - {"already_met"}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("robust", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_the_solvers_alone_find_what_exhaustive_search_does(kind, robust, seed, solver_alone, monkeypatch):
    monkeypatch.setattr(patterns, "_FEW_PATTERNS", 10**9)
    assert_random_cases_are_proved(kind, seed, robust)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("robust", [False, True])
@pytest.mark.parametrize("kind", ["isotonic folds", "softmax linear", "vote", "trees and terms", "ebm"])
def test_proofs_hold_across_gaps(kind, robust, seed, monkeypatch):
    """As if every lever were long: only its first two steps and its last are listed at first."""
    monkeypatch.setattr(actions, "_LISTED_STEPS", 1)
    monkeypatch.setattr(actions, "_SAMPLED_STEPS", 2)
    monkeypatch.setattr(suspects, "_NEAR_STEPS", 2)
    monkeypatch.setattr(overshoot, "_SAMPLED_POINTS", 0.25)
    assert_random_cases_are_proved(kind, seed, robust)


@cache
def fine_model(kind, count):
    """Each feature has `count` steps from 0 to 5."""
    rates = [1, 0.7, 1.3, 0.9]
    features = {
        name: {"min": 0, "max": 5, "action": {"step": 5 / count, "cost": rate}}
        for name, rate in zip(NAMES, rates, strict=True)
    }
    if kind not in SCALED_STEPS:
        return linked_models.explainer(kind, features=features), linked_models.graph(kind), rates
    graph = SCALED_STEPS[kind]()
    return Explainer(graph, graphs.records(linked_models.ROWS), graphs.spec(WIDTH, features=features)), graph, rates


def fine_grid(kind, count, seed):
    explainer, graph, rates = fine_model(kind, count)
    axis = (np.arange(count + 1) * 5 / count).round(9)
    values = [np.roll(axis, -own) for own in np.random.default_rng(seed).integers(count // 4, count * 3 // 4, WIDTH)]
    costs = [rate * np.abs(own - own[0]) for rate, own in zip(rates, values, strict=True)]
    return explainer, Grid(on_one_thread(graph), values, costs)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", [*STEPPED, *SCALED_STEPS])
def test_a_threshold_on_a_level_or_out_of_range_takes_few_solves(kind, seed, solver_alone, monkeypatch):
    """A solver that could not tell which side a level is on would offer every choice on it in turn."""
    monkeypatch.setattr(search, "_FULL_EFFORT", search._FULL_EFFORT._replace(solves=5, further_solves=30))
    monkeypatch.setattr(suspects, "_MAX_SUSPECTS", 5)
    explainer, grid = fine_grid(kind, 10, seed)
    for approve_if in COMPARISONS:
        levels = [threshold_among(grid.outputs, approve_if, share) for share in (0, 0.4, 1)]
        for threshold in [*levels, *([-1000, 1000] if "points" in kind else [0, 1])]:
            for robust in (False, True):
                grid.assert_proved(explainer, Cutoff(approve_if=approve_if, threshold=threshold), robust)


@pytest.mark.parametrize("kind", KINDS)
def test_advice_is_proved_among_far_too_many_records_to_search(kind):
    """There are 10¹² records. Those of a coarser grid are among them, so none of its options may beat the proof."""
    explainer, *_ = fine_model(kind, 1000)
    _, grid = fine_grid(kind, 10, 0)
    for approve_if, robust in zip(COMPARISONS, [False, True, True, False], strict=True):
        target = Cutoff(approve_if=approve_if, threshold=threshold_among(grid.outputs, approve_if, 0.4))
        result = explainer.counterfactuals(grid.record[None], target=target, robust=robust, count=1)[0]
        assert result.status in ("optimal", "infeasible", "already_met"), (target, robust)
        if not robust:
            cheapest = grid.costs[target.approves(grid.outputs) & (grid.changes <= 3)].min(initial=np.inf)
            assert (np.inf if result.status == "infeasible" else result.lower_bound) <= cheapest + 1e-9


@pytest.mark.parametrize(
    ("path", "names"),
    [
        ("zoo/taiwan_calibrated_sigmoid", ["LIMIT_BAL", "BILL_AMT1", "PAY_AMT1"]),
        ("zoo/lending_multiclass_lgbm", ["funded_amnt", "annual_inc", "total_bal_il"]),
        ("cases/ebm_pairs", ["LIMIT_BAL", "BILL_AMT1", "PAY_AMT1"]),
    ],
)
def test_real_models_get_what_exhaustive_search_does(zoo, path, names, solver_alone):
    folder = zoo.parent / path
    if not folder.is_dir():
        pytest.skip(f"There is no {path} beside the zoo.")
    spec = json.loads((folder / "spec.json").read_text()) | {"derived": {}, "rules": []}
    spec["features"] = {name: own | {"action": None} for name, own in spec.get("features", {}).items()}
    spec["features"] |= {name: {"min": 0, "max": 60_000, "action": {"step": 6_000, "cost": 1}} for name in names}
    explainer = Explainer(folder / "model.onnx", folder / "background.csv", spec)
    places = [explainer.model.features.position[name] for name in names]
    axis = np.arange(0.0, 60_001, 6_000)
    for record, approve_if in zip(explainer.model.background, COMPARISONS, strict=False):
        values = [np.append(own, axis[axis != own]) for own in record[places]]
        rows = np.tile(record, (*map(len, values), 1))
        rows[..., places] = np.stack(np.meshgrid(*values, indexing="ij"), axis=-1)
        outputs = explainer.model.decision_outputs(rows.reshape(-1, len(record))).reshape(rows.shape[:-1])
        costs = np.abs(rows[..., places] - record[places]).sum(axis=-1)
        target = Cutoff(approve_if=approve_if, threshold=threshold_among(outputs, approve_if, 0.3))
        passes = target.approves(outputs)
        for robust, is_option in enumerate([passes, holding(passes, [own - own[0] for own in values])]):
            result = explainer.counterfactuals(record[None], target=target, robust=bool(robust), count=1)[0]
            cheapest = np.inf if result.status == "infeasible" else result.lower_bound
            assert result.status in ("optimal", "infeasible", "already_met")
            assert cheapest == pytest.approx(costs[is_option].min(initial=np.inf))
