"""Numbers that read both ways, such as 82.200. The model's output is amount + 1000·other, so it shows the reading."""

import json

import numpy as np
import pandas as pd
import pytest

from onnxplain import Explainer
from onnxplain.contract import limits
from onnxplain.contract.spec import Spec
from onnxplain.engine.model.load import load_model
from onnxplain.engine.table_run import settled_pieces
from onnxplain.errors import InvalidTable
from tests import graphs
from tests.tables.test_reading import workbook

THOUSANDS = [{"x1": amount, "x2": 0} for amount in (0, 900, 2_500, 4_000, 12_000, 45_000, 80_000, 150_000)]
UNITS = [{"x1": amount, "x2": 0} for amount in (0.5, 2.5, 4, 12, 45, 80)]
BOTH = THOUSANDS + UNITS


def explainer(background=None, check=None, **spec):
    return Explainer(graphs.linear([1, 1000]), background, graphs.spec(2, **spec), check=check)


def amounts(model, source, **options):
    rows, faults = model.encode(source.encode() if isinstance(source, str) else source, **options)
    assert not faults
    return rows[:, 0].tolist()


@pytest.mark.parametrize(
    "text",
    [
        'x1,x2\n"82,200",1\n950,2\n',
        "x1;x2\n82.200;1\n950;2\n",
        "x1\tx2\n82,200\t1\n950\t2\n",
        "x1,x2\n82.200,1\n950,2\n",
    ],
)
def test_the_backgrounds_range_settles_a_mark(text):
    assert amounts(explainer(THOUSANDS), text) == [82_200, 950]
    assert amounts(explainer(UNITS), text) == [82.2, 950]


@pytest.mark.parametrize("text", ['x1,x2\n"82,200",1\n', "x1;x2\n82.200;1\n"])
def test_a_feature_of_whole_numbers_settles_a_mark(text):
    assert amounts(explainer(features={"x1": {"type": "integer"}}), text) == [82_200]


def test_one_column_settles_the_mark_for_the_others():
    assert explainer(THOUSANDS).encode(b"x1;x2\n82.200;1,250\n")[0].tolist() == [[82_200, 1.25]]
    assert amounts(explainer(), "x1;x2\n82.200;0,5\n") == [82_200]
    assert amounts(explainer(), "x1;x2;rate\n82.200;1;0,5\n") == [82_200]
    assert amounts(explainer(), "x1,x2\n" + '82.200,"0,5"\n' * 3) == [82_200] * 3


@pytest.mark.parametrize(
    ("background", "text"),
    [
        (None, "x1;x2\n1;1\n82.200;1\n"),
        (BOTH, "x1;x2\n1;1\n82.200;1\n"),
        (THOUSANDS, "x1;x2\n1;0.5\n82.200;0.5\n"),
        (UNITS, "x1;x2\n1;0,5\n82.200;0,5\n"),
    ],
)
def test_silent_or_opposed_evidence_refuses_the_file_until_the_mark_is_stated(background, text):
    model = explainer(background)
    with pytest.raises(InvalidTable, match=r"x1: '82.200' in row 1 .* 82200 or 82.200.*`decimal_mark`"):
        model.predict(text.encode())
    assert amounts(model, text, decimal_mark=".") == [1, 82.2]
    assert amounts(model, text, decimal_mark=",") == [1, 82_200]
    assert model.predict(b"x1;x2\n82.200;0\n", decimal_mark=",")[0].output.value == 82_200


def test_an_outlier_in_a_plainly_written_file_stays_as_it_is():
    assert amounts(explainer(THOUSANDS), "x1,x2\n45000,1\n3.959,1\n") == [45_000, 3.959]
    faults = explainer(features={"x1": {"type": "integer"}}).encode(b"x1,x2\n2,1\n2.125,1\n")[1]
    assert "takes a whole number" in faults[0].message


@pytest.mark.parametrize(
    "save",
    [
        lambda cells: workbook([["x1", "x2"], *([cell, 0] for cell in cells)]),
        lambda cells: json.dumps([{"x1": cell, "x2": 0} for cell in cells]),
        lambda cells: pd.DataFrame({"x1": cells, "x2": 0}),
    ],
    ids=["xlsx", "json", "pandas"],
)
def test_a_text_cell_is_settled_and_a_stored_number_is_never_changed(save):
    assert amounts(explainer(THOUSANDS), save(["3.959", 3.959, 5000])) == [3959, 3.959, 5000]
    assert amounts(explainer(UNITS), save(["3.959", 3.959])) == [3.959, 3.959]
    assert amounts(explainer(), save(["3.959", 2500, 7100])) == [3959, 2500, 7100]
    assert amounts(explainer(), save(["3.959", 1.234]), decimal_mark=",") == [3959, 1.234]


def test_a_workbooks_text_cell_with_nothing_to_go_by_is_refused():
    with pytest.raises(InvalidTable, match=r"may be 3959 or 3\.959"):
        explainer().predict(workbook([["x1", "x2"], ["3.959", 0.5]]))


def test_a_file_is_read_one_way_whatever_its_pieces(monkeypatch):
    text = ("x1;x2\n" + "82.200;1\n" * 20 + "1;0,5\n" * 5).encode()
    monkeypatch.setattr(limits, "PIECE_CELLS", 4)
    pieces = list(settled_pieces(explainer().model, text, None, [])())
    assert len(pieces) > 10
    assert np.concatenate([piece.numbers("x1")[0] for piece in pieces]).tolist() == [82_200] * 20 + [1] * 5


def test_a_background_and_a_check_file_state_their_mark_in_the_spec():
    background = b"x1;x2\n82.200;1\n4.100;2\n"
    check = b"x1;x2;prediction\n82.200;1;83.200\n"
    with pytest.raises(InvalidTable, match="in the spec for a background"):
        explainer(background)
    assert explainer(background, check, decimal_mark=",").model.background[:, 0].tolist() == [82_200, 4_100]
    assert explainer(THOUSANDS, check).info.export_check == "passed"


def test_a_stored_model_still_opens_though_its_background_would_now_be_refused():
    background = workbook([["x1", "x2"], ["3.959", 1]])
    with pytest.raises(InvalidTable, match="may be 3959"):
        explainer(background)
    stored = load_model(graphs.linear([1, 1]), {}, Spec(), background, None, "warn")
    assert stored.background.tolist() == [[3.959, 1]]


def test_a_column_of_text_gives_one_message_that_mentions_codes():
    background = "x1,x2\n" + "rent,1\nown,2\n,3\n" * 500
    for attempt in (explainer, explainer().predict):
        with pytest.raises(InvalidTable, match="`codes`") as refusal:
            attempt(background.encode())
        assert [fault.message for fault in refusal.value.faults] == [
            "x1 is a number to the model, but its column holds 'rent', 'own'."
        ]


@pytest.mark.parametrize("seed", range(20))
def test_amounts_of_any_size_are_never_misread_and_only_a_wide_spread_is_refused(seed):
    random = np.random.default_rng(seed)
    middle, spread, digits = random.uniform(0, 11), random.uniform(0.2, 2), random.choice([0, 3])
    drawn = random.lognormal(middle, spread, 130).round(digits)
    model = explainer([{"x1": amount, "x2": 0} for amount in drawn[30:].tolist()])
    for marks in (",.", ".,"):
        cells = (f"{amount:,.{digits}f}".translate(str.maketrans(",.", marks)) for amount in drawn[:30])
        try:
            found = amounts(model, "x1;x2\n" + "".join(f"{cell};0\n" for cell in cells))
        except InvalidTable:
            assert spread > 1.2
        else:
            assert found == drawn[:30].tolist()


def test_a_rare_large_count_is_not_taken_for_a_fraction():
    counts = [{"x1": count, "x2": 0} for count in [*range(1, 6)] * 20 + [1_100]]
    with pytest.raises(InvalidTable, match="may be 1200"):
        explainer(counts).predict(b"x1;x2\n3;0\n1.200;0\n")
    assert amounts(explainer(counts, features={"x1": {"type": "integer"}}), "x1;x2\n3;0\n1.200;0\n") == [3, 1_200]


def test_one_cell_does_not_overturn_a_comma_separated_files_point():
    background = graphs.records([[amount + 0.25, 1] for amount in range(9_000, 19_000, 100)])
    with pytest.raises(InvalidTable, match=r"may be 12375 or 12\.375"):
        Explainer(graphs.linear([1, 1]), background).predict(b"x1,x2\n12.375,1\n")
