"""Outcomes, tiers and review codes, as predictions state them."""

import numpy as np
import polars as pl
import pytest

from onnxplain import Explainer
from onnxplain.errors import InvalidRecords, InvalidSpec
from tests import graphs

TIERS = [{"name": "A", "threshold": 2}, {"name": "B", "threshold": 5}]
POLICY = {
    "knockouts": [{"when": "x2 > 0", "code": "K1", "reason": {"en": "In arrears", "es": "En mora"}}],
    "tiers": TIERS,
    "refer_threshold": 7,
}
CUTOFF = {"approve_if": "<", "threshold": 5}
STUMPS = graphs.ensemble([(0, "LEQ", 50, 0, 9), (1, "LEQ", 5, 0, 1)], 2)


@pytest.mark.parametrize("approve_if", ["<", "<=", ">", ">="])
def test_each_band_ends_as_approve_if_says_and_a_knockout_beats_them_all(approve_if):
    sign = 1 if approve_if[0] == "<" else -1
    policy = POLICY | {"tiers": [tier | {"threshold": sign * tier["threshold"]} for tier in TIERS]}
    policy["refer_threshold"] = sign * 7
    spec = graphs.spec(2, decision={"approve_if": approve_if, "threshold": sign * 5}, policy=policy)
    explainer = Explainer(graphs.linear([sign, 0]), spec=spec)
    batch = explainer.predict(np.array([[value, arrears] for arrears in (0, 1) for value in range(1, 9)]))
    bands = "AABBBrrd" if "=" in approve_if else "ABBBrrdd"
    assert "".join(result.tier or result.decision[0] for result in batch) == bands + "d" * 8
    columns = batch.columns()
    assert list(columns["decision"]) == [result.decision for result in batch]
    assert list(columns["tier"]) == [result.tier for result in batch]
    assert list(columns["reason.1.code"]) == [None] * 8 + ["K1"] * 8


def test_a_knocked_out_prediction_says_why_in_the_language_asked_for():
    explainer = Explainer(graphs.linear([1, 0]), spec=graphs.spec(2, decision=CUTOFF, policy=POLICY))
    assert "En mora" in explainer.predict({"x1": 1, "x2": 1}, locale="es")[0].alt_text


@pytest.fixture(scope="module")
def trees():
    background = pl.DataFrame({"x1": [*range(10, 110), -999, -999], "x2": [None, 1] * 51})
    features = {"x1": {"special": {"-999": {}, "-1": {}}}}
    return Explainer(STUMPS, background, graphs.spec(2, decision=CUTOFF, features=features))


@pytest.mark.parametrize(
    ("x1", "x2", "review", "is_outside"),
    [
        (20, None, [], False),
        (-999, 1, [], False),
        (-1, 1, [], False),
        (120, 1, [], True),
        (500, 1, ["far_outside_data"], True),
        (-2, 1, ["far_outside_data"], True),
        (None, 1, ["unexpected_missing"], True),
    ],
)
def test_a_value_unlike_the_backgrounds_asks_for_review(trees, x1, x2, review, is_outside):
    result = trees.predict({"x1": x1, "x2": x2})[0]
    assert result.review == review
    assert result.needs_review == bool(review)
    assert [notice.code for notice in result.warnings] == ["outside_data"] * is_outside


def test_a_blank_record_gets_no_outcome_but_may_be_scored(trees):
    blank = {"x1": None, "x2": None}
    with pytest.raises(InvalidRecords, match="Every feature is missing") as refusal:
        trees.predict([{"x1": 20, "x2": 1}, blank])
    assert [fault.record for fault in refusal.value.faults] == [1]
    assert Explainer(STUMPS, spec=graphs.spec(2)).predict(blank)[0].decision is None


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"policy": {"tiers": TIERS[::-1]}}, "out of order.*best tier first"),
        ({"policy": {"tiers": [TIERS[0], TIERS[1] | {"name": "A"}]}}, "its own name"),
        ({"policy": {"tiers": [{"name": "C", "threshold": 6}]}}, "End the tiers at 5"),
        ({"policy": {"refer_threshold": 5}}, "must be above decision.threshold"),
        ({"policy": {"refer_threshold": 7}, "decision": None}, "so add one"),
        ({"policy": {"tiers": TIERS}, "decision": None}, "so add one"),
        ({"policy": {"always_if_adverse": ["x11"]}}, "always_if_adverse: the model has no feature 'x11'"),
        (
            {"policy": {"refer_threshold": 25}, "decision": CUTOFF | {"threshold": 0.1}},
            "policy's thresholds are compared with a probability",
        ),
    ],
)
def test_a_policy_that_cannot_work_is_refused_with_the_fix(parts, message):
    with pytest.raises(InvalidSpec, match=message):
        Explainer(graphs.linear([1, 1], last="Sigmoid"), spec=graphs.spec(2, decision=CUTOFF) | parts)
