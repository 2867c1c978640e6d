"""Numbers that are codes: those that the spec declares, and those that the background suggests."""

import numpy as np
import polars as pl
import pytest

from onnxplain import Explainer
from onnxplain.engine.model.features.special import suspected_values
from onnxplain.errors import InvalidSpec
from tests import graphs

ORDINARY = {
    "zero-inflated": lambda random, n: random.integers(50_000, 80_000, n) * (random.random(n) < 0.3),
    "zero-inflated losses": lambda random, n: -random.integers(50_000, 80_000, n) * (random.random(n) < 0.3),
    "rare amounts": lambda random, n: random.lognormal(8, 2, n).round(-2) * (random.random(n) < 0.02),
    "skewed": lambda random, n: random.lognormal(9, 1.5, n).round(-3),
    "heavy tail": lambda random, n: random.pareto(1, n).round(),
    "count": lambda random, n: random.poisson(0.3, n),
    "capped": lambda random, n: random.lognormal(9, 1, n).round().clip(max=40_000),
    "percent": lambda random, n: random.integers(0, 100, n),
    "signed": lambda random, n: random.normal(3, 1.5, n).round(),
    "scale": lambda random, n: random.integers(-2, 9, n),
    "terms": lambda random, n: random.choice([12, 24, 36, 48, 60, 120], n),
    "flag": lambda random, n: random.choice([-1, 1], n),
}


@pytest.mark.parametrize("kind", ORDINARY)
def test_ordinary_columns_raise_no_alarm(kind):
    for seed in range(20):
        for rows in (200, 2_000):
            assert suspected_values(ORDINARY[kind](np.random.default_rng(seed), rows).astype(float)) == []


@pytest.mark.parametrize("share", [0.02, 0.6])
@pytest.mark.parametrize(
    ("kind", "codes"),
    [
        ("count", [-1]),
        ("count", [96, 98]),
        ("percent", [-1]),
        ("percent", [-9, -8, -7]),
        ("percent", [-999, -1, 9999]),
        ("percent", [777]),
        ("capped", [-999]),
        ("capped", [99_999]),
        ("signed", [-999]),
        ("flag", [99]),
    ],
)
def test_a_far_repeated_value_is_suspected(kind, codes, share):
    random = np.random.default_rng(0)
    column = ORDINARY[kind](random, 2_000).astype(float)
    column = np.where(random.random(len(column)) < share, random.choice(codes, len(column)), column)
    assert suspected_values(column) == codes


def lender(**fields):
    background = pl.DataFrame({"x1": [*range(101), *[-999] * 150], "x2": [0, 1] * 125 + [0]})
    features = {"x1": {"action": {"step": 1}, **fields}, "x2": {"codes": {"no": 0, "yes": 1}}}
    return Explainer(graphs.linear([1, 0]), background, graphs.spec(2, features=features))


def questions(explainer):
    return [notice for notice in explainer.info.warnings if notice.code == "special_value_suspected"]


def test_a_declared_value_is_left_out_of_bounds_costs_the_description_and_the_median():
    explainer = lender(special={"-999": {"label": "no file"}})
    filled = explainer.info.spec.features["x1"]
    assert (filled.min, filled.max, filled.action.cost) == (0, 100, 1 / 25)
    assert (explainer.info.features[0].low, explainer.info.features[0].high) == (0, 100)
    assert explainer.attribute({"x1": 1, "x2": 0}, baseline="median").baseline_values == [50]
    assert not questions(explainer)


def test_an_undeclared_value_is_asked_about_and_kept_out_of_bounds_until_the_spec_answers():
    explainer = lender()
    (question,) = questions(explainer)
    assert question.feature == "x1"
    assert '"special": {"-999"' in question.message
    assert explainer.info.spec.features["x1"].min == 0
    assert questions(lender(special={"-1": {}}))
    answered = lender(special={})
    assert not questions(answered)
    assert answered.info.spec.features["x1"].min == -999


@pytest.mark.parametrize(
    ("feature", "message"),
    [
        ({"special": {"none": {}}}, "numbers written as text"),
        ({"special": {"nan": {}}}, "numbers written as text"),
        ({"special": {"-1": {}, "-1.0": {}}}, "the same number"),
        ({"special": {"0.5": {}}, "type": "integer"}, "takes a whole number"),
        ({"special": {"1": {}}, "codes": {"a": 0, "b": 1}}, "`special` is for numbers"),
        ({"labels": {"c": "C"}, "codes": {"a": 0, "b": 1}}, "`labels` names 'c'"),
        ({"labels": {"1": "One"}}, "are for categories"),
        ({"unknown": "missing"}, "are for categories"),
    ],
)
def test_words_for_values_that_a_feature_cannot_hold_are_refused(feature, message):
    with pytest.raises(InvalidSpec, match=message):
        Explainer(graphs.linear([1]), spec=graphs.spec(1, features={"x1": feature}))


def test_a_suspected_value_is_not_given_the_words_for_a_low_one():
    background = pl.DataFrame({"x1": [*range(101), *[-999] * 10]})
    features = {"x1": {"reason": "History is too short", "action": {"direction": "increase", "step": 1}}}
    spec = graphs.spec(1, features=features, decision={"approve_if": ">", "threshold": 20})
    low, coded = Explainer(graphs.linear([1]), background, spec).decide([{"x1": 5}, {"x1": -999}], count=0)
    assert (low.reasons[0].text, low.needs_review) == ("History is too short", False)
    assert coded.reasons[0].text != low.reasons[0].text
    assert coded.needs_review
