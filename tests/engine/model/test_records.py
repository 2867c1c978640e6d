import itertools
import json
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import polars as pl
import pytest

from onnxplain import Explainer, demo
from onnxplain.errors import InvalidRecords, InvalidSpec
from tests import graphs

FEATURES = ["income", "debt", "ratio", "children", "region"]
DEMO = demo.build()
RECORD = {"income": 4, "debt": 6, "children": 2, "region": "north"}


def explainer_with(**spec):
    features = {"children": {"type": "integer"}, "region": {"codes": {"north": 0, "south": 3}}}
    spec = graphs.spec(FEATURES, features=features, **({"derived": {"ratio": "debt / income"}} | spec))
    return Explainer(graphs.linear([1, 10, 100, 1_000, 10_000]), spec=spec)


@pytest.fixture(scope="module")
def explainer():
    return explainer_with()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"incme": 4}, "no feature 'incme'"),
        ({"debt": "6"}, "takes a number, not '6'"),
        ({"debt": True}, "takes a number, not True"),
        ({"debt": [6]}, "takes a number, not [6]"),
        ({"debt": None}, "cannot take a missing value"),
        ({"debt": float("inf")}, "float32 cannot hold"),
        ({"debt": -1e39}, "float32 cannot hold"),
        ({"debt": 10**400}, "float32 cannot hold"),
        ({"children": 1.5}, "whole number"),
        ({"region": "North"}, "Did you mean 'north'? The allowed values are 'north', 'south'"),
        ({"region": 1}, "no category 1"),
        ({"ratio": 2}, "debt / income gives 1.5"),
    ],
)
def test_a_bad_value_is_named_with_its_record(explainer, change, cause):
    with pytest.raises(InvalidRecords) as caught:
        explainer.predict([RECORD, RECORD | change])
    (fault,) = [fault for fault in caught.value.faults if fault.feature in change]
    assert fault.record == 1
    assert cause in fault.message


def test_every_fault_is_listed_at_once(explainer):
    misspelt = {"incme" if name == "income" else name: value for name, value in RECORD.items()}
    faults = explainer.encode([misspelt, RECORD, RECORD | {"children": "two", "region": "east"}])[1]
    assert "Did you mean 'income'?" in faults[0].message
    assert {(0, "incme"), (0, "income"), (2, "children"), (2, "region")} <= {(f.record, f.feature) for f in faults}
    assert 1 not in {fault.record for fault in faults}


def test_a_category_may_be_named_or_coded_and_a_derived_feature_left_out(explainer):
    records = [RECORD | {"region": "south"}, RECORD | {"region": 3, "ratio": 1.5}]
    table = b"id;REGION;Debt;income;children\n007; South;6,0;4;2\n008;3;6;4;2\n"
    for batch in (explainer.predict(records), explainer.predict(table)):
        assert batch.outputs.tolist() == [32_214] * 2
        assert batch[1].provenance.request["records"] == [RECORD | {"region": "south", "ratio": 1.5}]


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize(
    "change", [{}, {"region": 3}, {"region": " Ｓouth"}, {"id": "007"}, {"debt": "6,5"}, {"debt": None}]
)
def test_a_short_frame_reads_as_a_long_one(explainer, frame, change):
    (row, faults), (rows, their_faults) = (explainer.encode(frame([RECORD | change] * count)) for count in (1, 100))
    np.testing.assert_array_equal(row[0], rows[0])
    assert faults == [fault for fault in their_faults if fault.record == 0]


def test_a_files_category_may_differ_in_case_and_width(explainer):
    assert explainer.encode(pl.DataFrame([RECORD | {"region": " Ｓouth"}]))[0][0, -1] == 3


def test_the_order_of_a_specs_keys_does_not_change_the_id():
    groups = {"one": {"features": ["debt"]}, "other": {"features": ["income"]}}
    assert explainer_with(groups=groups).info.id == explainer_with(groups=dict(reversed(groups.items()))).info.id


def test_a_name_that_is_another_categorys_code_means_the_name():
    explainer = Explainer(graphs.linear([1]), spec=graphs.spec(1, features={"x1": {"codes": {"1": 0, "2": 1}}}))
    assert explainer.predict([{"x1": 1}, {"x1": "1"}, {"x1": 2.0}]).outputs.tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    ("expression", "income", "ratio", "cause"),
    [
        ("debt / income", 18, 0.333333, None),
        ("debt / income", 18, 0.33, "ROUND(..., 2)"),
        ("debt / income", 18, 0.34, "gives 0.3333333333. Correct it"),
        ("ROUND(debt / income, 2)", 18, float(np.float32(0.33)), None),
        ("ROUND(debt / income, 2)", 48, 0.13, None),
        ("ROUND(debt / income, 2)", 48, 0.12, "gives 0.13"),
        ("ROUND_EVEN(debt / income, 2)", 48, 0.12, None),
        ("debt / income", 0, None, "divides by zero"),
        ("COALESCE(debt / NULLIF(income, 0), 9)", 0, 9, None),
    ],
)
def test_a_derived_value_must_be_what_its_expression_gives(expression, income, ratio, cause):
    faults = explainer_with(derived={"ratio": expression}).encode(RECORD | {"income": income, "ratio": ratio})[1]
    assert [cause in fault.message for fault in faults] == ([True] if cause else [])


@pytest.mark.parametrize(
    "expression",
    [
        "CASE WHEN children = 1 THEN income + debt ELSE income END",
        "CASE WHEN debt > 1 THEN 5 WHEN income IS NOT NULL THEN 6 ELSE NULL END",
        "(debt > 0 AND income > 0) + 2 * (debt > 0 OR income > 0)",
        "NOT (debt > 0 AND children = 1)",
        "COALESCE(debt, income, 7) / NULLIF(children, 0) + (debt IS NULL)",
        "debt IN (0, 2) OR income BETWEEN 1 AND 3",
    ],
)
def test_missing_values_follow_sqlite(expression):
    cases = list(itertools.product([None, 0.0, 2.0], [None, 0.0, 2.0], [0.0, 1.0]))
    query = f"SELECT {expression} FROM (SELECT ? AS income, ? AS debt, ? AS children)"
    with closing(sqlite3.connect(":memory:")) as database:
        truth = [database.execute(query, case).fetchone()[0] for case in cases]
    rows = np.array([[income, debt, 0, children, 0] for income, debt, children in cases], float)
    (formula,) = explainer_with(derived={"ratio": expression}).model.formulas.derived.values()
    np.testing.assert_array_equal(formula(rows, rows), np.array(truth, float))


def test_a_feature_derived_from_a_protected_one_is_protected():
    spec = graphs.spec(3, features={"x1": {"protected": True}}, derived={"x3": "x2 + 1", "x2": "x1 > 60"})
    assert Explainer(graphs.linear([1, 1, 1]), spec=spec).info.spec.features["x3"].protected


@pytest.mark.parametrize(
    ("rule", "holds"),
    [
        ("debt <= 1.5 * income", True),
        ("debt < 1.5 * income", False),
        ("0.1 * 3 <= 0.3 and not debt == 7", True),
        ("region = 'south' OR children BETWEEN 3 AND 4", False),
        ("region IN ('north', 'south') AND region != 'south'", True),
        ("(CASE WHEN debt > 9 THEN 1 WHEN debt > 5 THEN 2 ELSE 3 END) = 2", True),
        ("ROUND(ratio) + FLOOR(ratio) + LEAST(debt, income, 5) + ABS(-1) + POWER(2, 3) + debt % 4 = 18", True),
        ("children / income = 0.5 AND LN(EXP(2)) = SQRT(income) AND IF(debt > 0, 1, 0) = 1", True),
        ("income - original.income = 3", True),
    ],
)
def test_rules(rule, holds):
    explainer = explainer_with(rules=[rule])
    rows, original = explainer.encode(RECORD)[0], explainer.encode(RECORD | {"income": 1})[0]
    assert explainer.model.formulas.rules[0](rows, original).tolist() == [holds]


@pytest.mark.parametrize("rule", ["housing = guarantor", "housing > 1", "housing = 1", "housing + 1 > 0"])
def test_a_text_category_is_never_taken_for_its_number(rule):
    model, background, spec = DEMO
    with pytest.raises(InvalidSpec, match=r"different categories|is text"):
        Explainer(model, background, json.loads(spec) | {"rules": ["housing = original.housing", rule]})


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"rules": ["dept < 4"]}, "Did you mean 'debt'?"),
        ({"rules": ["region = 'nort'"]}, "Did you mean 'north'?"),
        ({"rules": ["debt + 1"]}, "must be a condition"),
        ({"rules": ["1 < debt < 4"]}, "Join comparisons"),
        ({"rules": ["debt > 1--income"]}, "comment"),
        ({"rules": ["debt < SUM(income)"]}, "cannot be used"),
        ({"rules": ["debt IN (SELECT 1)"]}, "cannot be used"),
        ({"rules": ["debt < 4; income > 2"]}, "cannot be used"),
        ({"rules": ["print('text') > 1"]}, "cannot be used"),
        ({"rules": [""]}, "cannot be used"),
        ({"rules": ["(" * 450 + "debt > 1" + ")" * 450]}, "cannot be used"),
        ({"rules": ["debt + " * 200 + "1 > 1"]}, "longer than 1,000"),
        ({"derived": {"debt": "ratio * income", "ratio": "debt / income"}}, "from itself"),
    ],
)
def test_an_expression_that_cannot_be_used(spec, cause):
    with pytest.raises(InvalidSpec) as caught:
        explainer_with(**spec)
    assert cause in str(caught.value)


def test_a_record_that_the_graph_gives_no_number_for_is_named():
    explainer = Explainer(graphs.formula("Log(x1)", 1), spec=graphs.spec(1))
    with pytest.raises(InvalidRecords, match="Record 1: The model gives no finite output"):
        explainer.predict(graphs.records([[1], [-1]]))
