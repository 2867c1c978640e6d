import numpy as np
import pytest

from onnxplain import Explainer
from onnxplain.errors import InvalidRequest, NotApplicable
from tests import graphs

DECISION = {"approve_if": ">=", "threshold": 400}


def explainer_with(count, **spec):
    """The score is x1, which runs from 0; x2 is a category that the model ignores, and is never 'c'."""
    background = np.column_stack([np.arange(count), np.arange(count) % 3 > 0]) if count else None
    features = {"x2": {"codes": {"a": 0, "b": 1, "c": 2}}}
    spec = graphs.spec(2, features=features, background={"source": "Applicants"}, **spec)
    return Explainer(graphs.linear([1, 0]), None if background is None else graphs.records(background), spec)


@pytest.mark.parametrize(
    ("count", "kind", "rows", "value"),
    [
        (1_001, "background", 1_001, 500),
        (1_001, "approved", 601, 700),
        (1_001, "near_cutoff", 61, 430),
        (460, "near_cutoff", 50, 424.5),
        (1_000, "median", 1, 499.5),
    ],
)
def test_each_kind_picks_its_rows(count, kind, rows, value):
    result = explainer_with(count, decision=DECISION).attribute({"x1": 100, "x2": "a"}, baseline=kind)[0]
    assert (result.baseline.kind, result.baseline.rows, result.baseline.value) == (kind, rows, value)
    assert [player.attribution for player in result.attributions] == [100 - value, 0]
    assert result.baseline.source == "Applicants"


@pytest.mark.parametrize(
    ("count", "spec", "kind", "code"),
    [
        (449, {"decision": DECISION}, "near_cutoff", "too_few_approved"),
        (400, {"decision": DECISION}, "approved", "too_few_approved"),
        (500, {}, "approved", "no_threshold"),
        (0, {}, "background", "no_background"),
    ],
)
def test_a_baseline_that_cannot_be_had_is_refused_and_not_replaced(count, spec, kind, code):
    with pytest.raises(NotApplicable) as caught:
        explainer_with(count, **spec).attribute({"x1": 1, "x2": "a"}, baseline=kind)
    assert caught.value.code == code


def test_a_fault_in_a_baselines_record_is_not_blamed_on_the_applicant():
    with pytest.raises(InvalidRequest, match=r"baseline.records.0: x2 has no category 'd'") as caught:
        explainer_with(0).attribute({"x1": 1, "x2": "a"}, baseline={"records": [{"x1": 0, "x2": "d"}]})
    assert caught.value.faults[0].record is None


def test_values_that_the_background_never_holds_are_flagged():
    batch = explainer_with(10).predict([{"x1": 9, "x2": "b"}, {"x1": 9.5, "x2": "a"}, {"x1": 0, "x2": "c"}])
    flagged = [[(warning.code, warning.feature) for warning in result.warnings] for result in batch]
    assert flagged == [[], [("outside_data", "x1")], [("outside_data", "x2")]]
    assert batch.columns()["warnings"] == ["", "outside_data", "outside_data"]
