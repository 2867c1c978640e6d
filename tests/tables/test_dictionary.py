"""The dictionary: a spec's features and groups as a table, out and in."""

import csv
import io
import json
import random
import re

import pandas as pd
import pytest
import xlsxwriter

from onnxplain import Explainer, demo
from onnxplain.contract.spec import FeatureSpec, Group, Spec
from onnxplain.errors import InvalidSpec, InvalidTable
from onnxplain.tables.dictionary import dictionary_of, read_dictionary, with_dictionary
from tests import graphs

TEXTS = [
    *("", " ", " padded ", "two\nlines", "a\r\nb", "\ttab", "\ufeffmark", 'say "so"', '"quoted"', '" x"', '""', "a\\b"),
    *("=1+1", "+1", "-x", "@SUM(A1)", " =1", "＝1", "'", "'=1", "''007", "'s-Gravenhage", "#1", "Total", "feature"),
    *("007", "7", "1.10", "1E3", "1-2", "5%", "TRUE", "NA", "null", "-9.5", "123456789012345678", "{}", "[]", '["a"]'),
    *("a; b", "a = 1", "a, b", "a|b", "St. Ives", "en", "A", "a", "收入", "100\u00a0€"),
]
NUMBERS = [1, 0.5, 1.125, 1000, 1234.567, 1e-7, 1 / 3, 1e22, 0.10000000149011612]


def random_spec(seed):
    """Every field of a feature and of a group, each present half of the time, in words that are hard to keep."""
    rng = random.Random(seed)

    def some(**makers):
        return {name: make() for name, make in makers.items() if rng.random() < 0.5}

    def word():
        return rng.choice(TEXTS)

    def words():
        return rng.sample(TEXTS, rng.randrange(4))

    def number():
        return rng.choice(NUMBERS)

    def text():
        tags = rng.sample(["en", "zh", "pt-BR", "zh-Hant"], rng.randrange(3))
        return {tag: word() for tag in tags} or word()

    def reasons():
        return some(**dict.fromkeys(["high", "low", "missing", "category"], lambda: {"text": text()} | some(code=word)))

    def action():
        return some(
            **dict.fromkeys(["step", "max_change", "cost", "fixed_cost"], number),
            direction=lambda: rng.choice(["increase", "decrease", "any"]),
            to=words,
            takes=text,
        )

    def special():
        keys = rng.sample(["-999", "-9.5", "1e3", "0.5", "98"], rng.randrange(3))
        return {key: some(label=text, code=word, reason=text) for key in keys}

    shared = {"label": text, "code": word, "reason": text, "reasons": reasons}
    fields = shared | {
        "unit": text,
        "type": lambda: rng.choice(["number", "integer", "category"]),
        "categories": words,
        "codes": lambda: dict(zip(words(), rng.sample([0, -1, 2.5, 1000], 4), strict=False)),
        "labels": lambda: {name: text() for name in words()},
        "unknown": lambda: "missing",
        "special": special,
        "min": lambda: -number(),
        "max": number,
        "protected": lambda: True,
        "action": action,
    }
    assert (fields.keys(), {*shared, "features"}) == (FeatureSpec.model_fields.keys(), set(Group.model_fields))
    names = rng.sample(TEXTS, 6)
    members = rng.sample(names, 5)
    groups = zip(rng.sample(TEXTS, 2), (members[:3], members[3:]), strict=True)
    return Spec(
        features={name: some(**fields) for name in names},
        groups={name: {"features": features} | some(**shared) for name, features in groups},
    )


def rows_of(spec):
    return list(csv.reader(io.StringIO(dictionary_of(spec).write_csv(), newline="")))


def delimited(rows, separator=","):
    file = io.StringIO()
    csv.writer(file, delimiter=separator).writerows(rows)
    return file.getvalue().encode()


def workbook(rows):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file) as book:
        sheet = book.add_worksheet()
        for place, row in enumerate(rows):
            for column, cell in enumerate(row):
                (sheet.write_string if cell and isinstance(cell, str) else sheet.write)(place, column, cell)
    return file.getvalue()


def merged(table, **spec):
    source = table.encode() if isinstance(table, str) else table
    return with_dictionary(Spec(**spec), read_dictionary(source)).model_dump(exclude_defaults=True)


@pytest.mark.parametrize("seed", range(30))
def test_every_field_survives_the_round_trip(seed):
    spec = random_spec(seed)
    rows = rows_of(spec)
    titled = [["Retail loans"], [], *rows]
    for table in (dictionary_of(spec), delimited(rows), delimited(titled, ";\t|"[seed % 3]), workbook(titled)):
        assert with_dictionary(Spec(), read_dictionary(table)) == spec
    assert with_dictionary(spec, read_dictionary(delimited(rows[:1] + rows[:2:-1]))) == spec


def test_a_spreadsheet_would_neither_run_nor_retype_a_text():
    rows = rows_of(Spec(features={text: {"code": text, "categories": [text, "b"]} for text in TEXTS}))
    cells = {cell for row in rows for cell in row}
    assert not [cell for cell in cells if re.match(r"\s*[=+\-@＝]|\t|\r", cell)]
    assert cells.isdisjoint({"007", "1.10", "1E3", "1-2", "5%", "TRUE", "123456789012345678"})
    assert cells >= {"'007", "'=1+1", "7", "'s-Gravenhage", "收入", '"quoted"'}


def test_thousands_of_labels_take_one_column():
    names = [f"zip {number}" for number in range(6_000)]
    spec = Spec(features={"zip": {"categories": names, "labels": {name: {"es": name.upper()} for name in names}}})
    assert dictionary_of(spec).width < 30
    assert with_dictionary(Spec(), read_dictionary(delimited(rows_of(spec)))) == spec


def test_a_table_is_read_as_people_write_it():
    table = (
        "Data dictionary\n\n"
        "Feature;Label;Protected;Action.Direction;Action.Step;Action.Max change;Code;codes;special.-9.5.label;Notes\n"
        "income; Income ;NO;Increase;0,5;1.000,5;007;;no file;ask Risk\n"
        ";;;;;;;;;\n"
        'total;Home;TRUE;;;;NA;"rent=0; own = 1";;\n'
    )
    income = {"label": "Income", "code": "007", "special": {"-9.5": {"label": "no file"}}}
    income["action"] = {"direction": "increase", "step": 0.5, "max_change": 1000.5}
    total = {"label": "Home", "protected": True, "code": "NA", "codes": {"rent": 0, "own": 1}}
    assert merged(table) == {"features": {"income": income, "total": total}}

    typed = [
        ["feature", "protected", "code", "min", "codes.own"],
        ["a", True, 7, 1.125, 1],
        ["b", False, "007", None, 2],
    ]
    features = {"a": {"protected": True, "code": "7", "min": 1.125, "codes": {"own": 1}}}
    features["b"] = {"code": "007", "codes": {"own": 2}}
    for source in (workbook(typed), pd.DataFrame(typed[1:], columns=typed[0])):
        assert merged(source) == {"features": features}


def test_the_table_decides_its_cells_and_the_spec_the_rest():
    action = FeatureSpec(action={"step": 1, "cost": 2}).model_dump()["action"]  # with its nulls, as a description has
    entry = {"label": {"en": "Old", "zh": "旧"}, "unit": "USD", "code": "R1", "action": action}
    features = merged(
        "feature,label,label.es,unit,action.step,action.cost\na,New,,,5,\nb,,Viejo,EUR,,\n",
        features=dict.fromkeys("abc", entry),
    )["features"]
    assert features["a"] == {"label": {"en": "New", "zh": "旧"}, "code": "R1", "action": {"step": 5}}
    assert features["b"] == {"label": {"en": "Old", "zh": "旧", "es": "Viejo"}, "unit": "EUR", "code": "R1"}
    assert features["c"] == entry | {"action": {"step": 1, "cost": 2}}
    translated = merged("feature,label.es\na,Deuda\n", features={"a": {"label": "Debt"}})
    assert translated["features"]["a"] == {"label": {"en": "Debt", "es": "Deuda"}}


def test_groups_follow_their_column():
    groups = {"g": {"features": ["c", "a", "b"], "label": "G", "code": "R1"}, "gone": {"features": ["d"]}}
    assert merged("feature,group,group.label\na,g,\nb,new,New\nd,g,Other\n", groups=groups)["groups"] == {
        "g": {"features": ["c", "a", "d"], "label": "Other", "code": "R1"},
        "new": {"features": ["b"], "label": "New"},
    }
    assert merged("feature,group.code\nb,R2\n", groups=groups)["groups"] == groups | {"g": groups["g"] | {"code": "R2"}}


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ("name,label\na,A", "no column 'feature'"),
        ("feature,action.stpe\na,1", "Column 'action.stpe': There is no such field. Did you mean 'action.step'?"),
        ("feature,label.english\na,1", "Column 'label.english': 'english' is no language tag"),
        ("feature,min.x\na,1", "Column 'min.x': 'min' has no parts"),
        ("feature,unit,Unit\na,1,2", "Column 'Unit': it is the same field as 'unit'"),
        ("feature,unit\na,x\n,y", "The row after 'a', column 'feature'"),
        ("feature,unit\na,x\na,y", "Row 'a', column 'feature': An earlier row"),
        ("feature,unit,min\na,x", "Line 2 has 2 cells"),
        ("feature,min\na,5 USD", "Row 'a', column 'min': '5 USD' is not a number"),
        ("feature,min\na,inf", "Row 'a', column 'min'"),
        ("feature;min\na;1.500", "Row 'a', column 'min': '1.500' may be 1500 or 1.500"),
        ("feature,action.step\na,-1", "Row 'a', column 'action.step': Input should be greater than 0"),
        ("feature,action.direction\na,up", "Row 'a', column 'action.direction': Input should be 'increase'"),
        ("feature,protected\na,maybe", "Row 'a', column 'protected': 'maybe' is neither"),
        ("feature,codes\na,x: 1", "Row 'a', column 'codes': 'x: 1' is not a name and its code"),
        ("feature,codes\na,x = 1; x = 2", "Row 'a', column 'codes': It has 'x' twice"),
        ("feature,special\na,-999", "Row 'a', column 'special'"),
        ("feature,min,max\na,2,1", "Row 'a': min is above max"),
        ("feature,reasons.high.code\na,R1", "Row 'a', column 'reasons.high.text': It is needed"),
        ("feature,label,label.en\na,One,Two", "Row 'a', column 'label': It differs from 'label.en'"),
        ("feature,group,group.code\na,,R1", "Row 'a', column 'group.code': The row has no `group`"),
        ("feature,group,group.code\na,g,R1\nb,g,R2", "Row 'b', column 'group.code': The row 'a' says otherwise"),
        ("feature,group,group.reasons.low.code\na,g,R1", "Row 'a', column 'group.reasons.low.text'"),
    ],
)
def test_an_error_names_its_row_and_column(table, words):
    with pytest.raises((InvalidSpec, InvalidTable), match=re.escape(words)):
        merged(table)


def test_an_explainer_gives_its_dictionary_and_takes_it_back(tmp_path):
    model, background, spec = demo.build()
    explainer = Explainer(model, background, spec)
    explainer.dictionary().write_csv(tmp_path / "dictionary.csv")
    rest = {name: part for name, part in json.loads(spec).items() if name not in ("features", "groups")}
    assert Explainer(model, background, rest, dictionary=tmp_path / "dictionary.csv").info == explainer.info


def test_a_row_named_star_gives_defaults_and_the_model_points_to_a_row():
    files = graphs.linear([1, -1]), b"x1,x2\n0,0\n2,4\n"
    features = Explainer(*files, dictionary=b"feature,unit\n*,USD\nx1,\nx2,EUR\n").info.spec.features
    assert [feature.unit for feature in features.values()] == ["USD", "EUR"]
    with pytest.raises(InvalidSpec, match=r"no feature 'x11'. Did you mean 'x1'\? See the dictionary's row 'x11'"):
        Explainer(*files, dictionary=b"feature,unit\nx11,\n")
