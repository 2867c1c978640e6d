"""Expressions against SQLite, and rounding against decimal arithmetic and numpy."""

import itertools
import random
import sqlite3
from contextlib import closing
from decimal import ROUND_HALF_UP, Decimal

import numpy as np
import pytest

from onnxplain import Explainer
from onnxplain.contract.spec import Spec
from onnxplain.engine.model.features.sql import Parser
from onnxplain.engine.model.load import load_model
from onnxplain.errors import InvalidSpec, InvalidTable
from tests import graphs

SPEC = graphs.spec(["a", "b", "region"], features={"region": {"codes": {"north": 0, "south": 1, "east": 2}}})
FEATURES = Explainer(graphs.linear([1, 1, 1]), spec=SPEC).model.features
CASES = list(itertools.product([None, 0.0, 1.0, -2.5, 4.0], repeat=2))
# Each ? is an operand, written without brackets, so that the two parsers must agree on precedence too.
# SQLite divides integers, and takes remainders, without fractions; these forms keep the two apart.
FORMS = [
    *(f"? {operator} ?" for operator in ["+", "-", "*", "=", "!=", "<", "<=", ">", ">=", "AND", "OR"]),
    *(f"{function}(?)" for function in ["ABS", "FLOOR", "CEIL", "ROUND", ""]),
    *(f"{function}(?, ?)" for function in ["COALESCE", "NULLIF", "LEAST", "GREATEST"]),
    *["- ?", "NOT ?", "? IS NULL", "? IS NOT NULL", "? / 4.0", "(1.0 * (?) / (2 * ((?) > 0)))", "POWER(?, 2)"],
    *["(? + 7 % 4)", "(2 * FLOOR(?) % 3 - ?)", "? IN (?, ?)", "? NOT IN (?, ?)", "? IN ()", "IF(?, ?, ?)"],
    *["? BETWEEN (?) AND ?", "? NOT BETWEEN (?) AND ?", "CASE WHEN ? THEN ? END", "CASE ? WHEN ? THEN ? END"],
    *["CASE WHEN ? THEN ? WHEN ? THEN ? ELSE ? END", "CASE ? WHEN ? THEN ? WHEN ? THEN ? ELSE ? END"],
]


def evaluate(text, cases=((0, 0),), region=0):
    rows = np.array([[*case, region] for case in cases], float)
    return Parser(text, FEATURES).formula()(rows, rows)


def in_sqlite(text):
    for ours, theirs in {"LEAST(": "MIN(", "GREATEST(": "MAX(", "NULLIF(": "NULLIF (", "IF(": "IIF("}.items():
        text = text.replace(ours, theirs)
    with closing(sqlite3.connect(":memory:")) as database:
        rows = [database.execute(f"SELECT {text} FROM (SELECT ? AS a, ? AS b)", case).fetchone() for case in CASES]
    return np.array(rows, float).ravel()


def random_expression(chance, depth):
    if depth == 0 or chance.random() < 0.2:
        return chance.choice(["a", "a", "b", "b", "NULL", "0", "1", "2.5", "TRUE"])
    first, *rest = chance.choice(FORMS).split("?")
    return first + "".join(random_expression(chance, depth - 1) + text for text in rest)


@pytest.mark.parametrize("seed", range(4))
def test_random_expressions_give_what_sqlite_gives_or_are_refused(seed):
    chance = random.Random(seed)
    compared = 0
    for _ in range(500):
        text = random_expression(chance, chance.randint(1, 3))
        try:
            ours = evaluate(text, CASES)
        except InvalidSpec:
            continue
        np.testing.assert_array_equal(ours, in_sqlite(text), text)
        compared += 1
    assert compared > 350


@pytest.mark.parametrize("form", FORMS)
def test_no_form_is_refused(form):
    for operands in (["a", "b", "1", "NULL", "a", "2"], ["a", "NULL", "b", "1", "0", "b"]):
        text = form.replace("?", "{}").format(*operands)
        np.testing.assert_array_equal(evaluate(text, CASES), in_sqlite(text), text)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("10 + 7 % 4", 13),
        ("ROUND(0.285, 2)", 0.29),
        ("ROUND(57 / 200, 2)", 0.29),
        ("ROUND(0.28499999999, 2)", 0.28),
        ("ROUND(700049, -5)", 700_000),
        ("ROUND(1250, -2)", 1300),
        ("ROUND(0.1, 400)", 0.1),
        ("ROUND(4503599627370497)", 4503599627370497),
        ("1 IN (1, NULL)", 1),
        ("5 BETWEEN NULL AND 3", 0),
        ("7 / 2 + 5.5 % 2", 5),
        ("FLOOR(0.3 / 0.1)", 2),
        ("1 = 3 > 2", 1),
    ],
)
def test_a_value(text, value):
    assert evaluate(text).tolist() == [value]


@pytest.mark.parametrize("decimals", [-2, 0, 1, 2, 4])
def test_rounding_follows_the_decimal_digits(decimals):
    written = [Decimal(int(digits)).scaleb(-decimals - 1) for digits in np.arange(-(10**7), 10**7, 4997)]
    cases = [(float(number), 0) for number in written]
    halves_away = [float(number.quantize(Decimal(1).scaleb(-decimals), ROUND_HALF_UP)) for number in written]
    assert evaluate(f"ROUND(a, {decimals})", cases).tolist() == halves_away
    assert evaluate(f"ROUND_EVEN(a, {decimals})", cases).tolist() == np.round(cases, decimals)[:, 0].tolist()


def test_a_case_may_go_by_a_category():
    text = "CASE region WHEN 'south' THEN 5 WHEN 'north' THEN 7 END"
    np.testing.assert_array_equal([evaluate(text, region=code)[0] for code in range(3)], [7, 5, np.nan])
    with pytest.raises(InvalidSpec, match="Did you mean 'south'"):
        evaluate("CASE region WHEN 'suoth' THEN 5 END")
    with pytest.raises(InvalidSpec, match="Text may only be compared"):
        evaluate("CASE region WHEN 'south' THEN 'north' END")


@pytest.mark.parametrize("text", ["a < b IS NULL", "a = b IN (1)", "a NOT BETWEEN 1 AND 2 < 3"])
def test_a_chain_that_could_be_grouped_two_ways_needs_brackets(text):
    with pytest.raises(InvalidSpec, match="brackets"):
        evaluate(text)


@pytest.mark.parametrize(
    ("parts", "error"),
    [({"rules": ["x1 = x2 IS NULL"]}, InvalidSpec), ({"derived": {"x2": "ROUND(x1, 2)"}}, InvalidTable)],
)
def test_a_stored_model_loads_though_an_upload_of_it_is_now_refused(parts, error):
    files = (graphs.linear([1, 1]), {}, Spec(**graphs.spec(2, **parts)), graphs.records([[0.285, 0.28]]), None)
    with pytest.raises(error):
        load_model(*files)
    assert load_model(*files, vetting="warn").background.tolist() == [[0.285, 0.28]]
