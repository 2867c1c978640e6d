"""Context fields: records carry them and formulas read them, but the model never sees them."""

import sqlite3

import numpy as np
import polars as pl
import pytest

from onnxplain import Explainer
from onnxplain.audit import audit
from onnxplain.errors import InvalidRecords, InvalidSpec, InvalidTable
from tests import graphs

GRAPH = graphs.linear([1, 1])
CUTOFF = {"approve_if": "<", "threshold": 12}
CONTEXT = {
    "cap": {},
    "years": {"type": "integer"},
    "channel": {"type": "category", "categories": ["web", "branch"]},
    "state": {"type": "category"},
}
RECORD = {"x1": 4, "x2": 2, "cap": 8.0, "years": 3, "channel": "web", "state": "NY"}
BACKGROUND = pl.DataFrame(np.random.default_rng(0).uniform(0, 10, (200, 2)), schema=["x1", "x2"])


def lender(*conditions, background=BACKGROUND, **parts):
    knockouts = [{"when": when, "code": f"K{at}", "reason": when} for at, when in enumerate(conditions)]
    spec = graphs.spec(2, decision=CUTOFF, context=CONTEXT, policy={"knockouts": knockouts}) | parts
    return Explainer(GRAPH, background, spec)


def test_knockouts_on_context_agree_with_sqlite_for_records_and_files():
    conditions = [
        "x1 > cap",
        "years < 2 AND channel = 'web'",
        "state IN ('NY', 'VT') OR x2 > 8",
        "state != 'TX' AND COALESCE(cap, 0) < 1",
        "channel IS NULL",
    ]
    random = np.random.default_rng(0)
    choices = {"x1": range(10), "x2": range(10), "cap": [None, 0.5, 5.0], "years": [None, 1, 3]}
    choices |= {"channel": [None, "web", "branch"], "state": [None, "NY", "TX", "Québec"]}
    records = [{name: each[random.integers(len(each))] for name, each in choices.items()} for _ in range(300)]
    database = sqlite3.connect(":memory:")
    columns = ", ".join(f":{name} AS {name}" for name in choices)
    query = f"SELECT {', '.join(conditions)} FROM (SELECT {columns})"
    truths = [database.execute(query, record).fetchone() for record in records]
    database.close()
    explainer = lender(*conditions)
    for sent in (records, pl.DataFrame(records), pl.DataFrame(records).write_csv().encode()):
        for result, record, truth in zip(explainer.predict(sent), records, truths, strict=True):
            assert [each.code for each in result.knockouts] == [f"K{at}" for at, value in enumerate(truth) if value]
            assert (result.decision == "approve") == (record["x1"] + record["x2"] < 12 and not any(truth))
            assert result.review == (["knockout_undecided"] if None in truth else [])
            assert result.provenance.request["records"] == [record]


def test_free_text_matches_in_any_letter_case_and_a_flag_may_be_true():
    explainer = lender("state = 'NY'", "years = 1")
    result = explainer.predict(RECORD | {"state": " ny", "years": True})[0]
    assert [each.code for each in result.knockouts] == ["K0", "K1"]


@pytest.mark.parametrize("task", ["predict", "attribute", "counterfactuals", "decide"])
def test_every_task_needs_the_context_and_repeats_it_in_provenance(task):
    run = getattr(lender("x1 > cap", features={"x1": {"action": {"step": 1}}}), task)
    assert run(RECORD)[0].provenance.request["records"] == [RECORD]
    with pytest.raises(InvalidRecords, match=r"lacks 'cap'\. Give its value, or null"):
        run({name: value for name, value in RECORD.items() if name != "cap"})
    with pytest.raises(InvalidTable, match="lacks 'cap'"):
        run(pl.DataFrame([RECORD]).drop("cap"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"cap": "high"}, "cap takes a number"),
        ({"years": 1.5}, "years takes a whole number"),
        ({"channel": "wb"}, "channel has no category 'wb'"),
        ({"state": [1]}, "state takes text"),
    ],
)
def test_a_context_value_of_the_wrong_kind_is_refused(change, message):
    with pytest.raises(InvalidRecords, match=message):
        lender().predict(RECORD | change)


def test_an_array_holds_the_context_after_the_features():
    explainer = lender("x1 > cap", context={"cap": {}})
    assert explainer.predict(np.array([[4, 2, 8], [4, 2, 3]])).approved.tolist() == [True, False]


def test_a_feature_derived_from_context_is_given_or_worked_out_in_a_background():
    caps = BACKGROUND["x1"] / BACKGROUND["x2"]
    derived = {"x2": "x1 / COALESCE(cap, 1)"}
    given = lender(derived=derived)
    worked_out = lender(derived=derived, background=BACKGROUND.drop("x2").with_columns(cap=caps))
    np.testing.assert_allclose(worked_out.model.background, given.model.background)
    record = {name: value for name, value in RECORD.items() if name != "x2"}
    assert given.predict(record).outputs == [4.5]
    medians = BACKGROUND.median()
    for baseline in ("median", medians):
        assert given.attribute(record, baseline=baseline).baseline_values == pytest.approx(sum(medians.row(0)))
    with pytest.raises(InvalidTable, match="lacks 'cap'"):
        lender(derived=derived, background=BACKGROUND.drop("x2"))


def test_an_audit_runs_without_context_and_checks_advice_only_with_it():
    explainer = lender(features={"x1": {"min": 0, "action": {"step": 1}}}, rules=["x1 <= cap"])
    context = {name: pl.lit(RECORD[name]) for name in CONTEXT} | {"cap": 20.0}
    without, full = (
        {check.name: check.status for check in audit(explainer, rows, rows=20).checks}
        for rows in (BACKGROUND, BACKGROUND.with_columns(**context))
    )
    assert full["counterfactual_validity"] == "pass" != without["counterfactual_validity"]
    assert without["completeness"] == "pass"


@pytest.mark.parametrize(
    ("conditions", "parts", "message"),
    [
        (["x1 > limit_"], {}, "no feature 'limit_'.*`context`"),
        (["x1 - cap"], {}, "must be a condition"),
        (["channel = 'phone'"], {}, "no category 'phone'"),
        (["state > 3"], {}, "state is text"),
        (["state = ''"], {}, "state IS NULL"),
        ([], {"context": {"x1": {}}}, "Take it out of `context`"),
        ([], {"context": {"state": {"categories": ["NY"]}}}, '"type": "category"'),
    ],
)
def test_a_spec_that_misuses_context_is_refused_with_the_fix(conditions, parts, message):
    with pytest.raises(InvalidSpec, match=message):
        lender(*conditions, **parts)
