"""What a notebook holds gives the results of plain records, or one of our errors."""

import codecs
import io
import json
from decimal import Decimal

import numpy as np
import onnx
import pandas as pd
import polars as pl
import pytest
from sklearn.linear_model import LogisticRegression

from onnxplain import Explainer, demo
from onnxplain.aggregate.importance import importance
from onnxplain.errors import InvalidModel, InvalidRecords, InvalidRequest, InvalidSpec, InvalidTable
from tests import graphs

MODEL, BACKGROUND, SPEC = demo.build()
LOANS = Explainer(MODEL, BACKGROUND, SPEC)
WHOLE = pd.read_csv(io.BytesIO(BACKGROUND))[LOANS.model.features.names]
FRAME = WHOLE.head(3)
RECORDS = [{name: None if value != value else value for name, value in row.items()} for row in FRAME.to_dict("records")]
ROWS = [list(record.values()) for record in RECORDS]

TABLES = {
    "frame": FRAME,
    "nullable frame": FRAME.convert_dtypes(),
    "values": FRAME.values,
    "nullable values": FRAME.convert_dtypes().values,
    "text array": FRAME.values.astype(str),
    "structured array": FRAME.to_records(index=False),
    "lists": ROWS,
    "tuples": list(map(tuple, ROWS)),
    "named tuples": FRAME.itertuples(index=False),
    "series": [row for _, row in FRAME.iterrows()],
    "columns": FRAME.to_dict("list"),
    "polars": pl.DataFrame(RECORDS),
    "lazy": pl.LazyFrame(RECORDS),
    "open file": io.StringIO(FRAME.to_csv(index=False)),
}
ONE_ROW = {
    "row": FRAME.iloc[0],
    "row with an id": FRAME.assign(id="A1").iloc[0],
    "values": FRAME.values[0],
    "tuple": tuple(ROWS[0]),
    "polars row": pl.DataFrame(RECORDS).row(0),
    "numpy scalars": {name: np.array([value])[0] for name, value in RECORDS[0].items()},
    "decimals": RECORDS[0] | {"income": Decimal(str(RECORDS[0]["income"]))},
}


@pytest.mark.parametrize("kind", TABLES)
def test_a_table_gives_its_records_outputs(kind):
    assert LOANS.predict(TABLES[kind]).outputs.tolist() == LOANS.predict(RECORDS).outputs.tolist()


@pytest.mark.parametrize("kind", ONE_ROW)
def test_a_row_gives_its_records_output_and_serves_as_a_baseline(kind):
    assert LOANS.predict(ONE_ROW[kind]).outputs.tolist() == LOANS.predict(RECORDS[0]).outputs.tolist()
    expected = LOANS.attribute(RECORDS[1], baseline={"records": RECORDS[:1]})[0]
    assert LOANS.attribute(RECORDS[1], baseline=ONE_ROW[kind])[0] == expected


@pytest.mark.parametrize("kind", ["frame", "values", "lists", "lazy"])
def test_a_table_serves_as_a_baseline_and_as_a_background(kind):
    table, plain = TABLES[kind], {"records": RECORDS}
    expected = LOANS.attribute(demo.APPLICANT, baseline=plain, compare_baselines=[plain])[0]
    assert LOANS.attribute(demo.APPLICANT, baseline=table, compare_baselines=[{"records": table}])[0] == expected
    assert Explainer(MODEL, table).info == Explainer(MODEL, RECORDS).info


def test_an_array_of_numbers_as_the_background():
    background = np.array([[1, 2], [3, 8]])
    for spec in (None, graphs.spec(2)):
        assert Explainer(graphs.linear([2, 1]), background, spec).attribute([5, 5]).values.tolist() == [[6, 0]]
    with pytest.raises(InvalidSpec, match="`inputs`"):
        Explainer(graphs.linear([2, 1]), background, {"features": {"debt": {"min": 0}}})


def test_every_kind_of_missing_value_is_missing():
    explainer = Explainer(graphs.ensemble([(0, "LEQ", 0, 1.0, 2.0, 1)], 1))
    nullable = pd.DataFrame({"X": [None, 5]}, dtype="Int64")
    masked = np.ma.array([[5], [5]], mask=[[True], [False]])
    for rows in (masked, nullable, [[None], [5]], [[pd.NA], [5]], [{"X": pd.NA}, {"X": 5}]):
        assert explainer.predict(rows).outputs.tolist() == [1, 2]
    assert explainer.predict(nullable.iloc[0]).outputs.tolist() == [1]


@pytest.mark.parametrize("column", [np.array, pd.Series, pl.Series, tuple])
def test_options_may_be_numpys_or_a_frames(column):
    losses = LOANS.attribute(RECORDS, scale="loss", labels=column([0, 1, 0]), seed=np.int64(3), grouped=np.False_)
    assert losses.values.tolist() == LOANS.attribute(RECORDS, scale="loss", labels=[0, 1, 0], seed=3).values.tolist()
    scores = LOANS.predict(RECORDS).outputs.tolist()
    assert list(LOANS.decide(RECORDS, scores=column(scores), count=0)) == list(
        LOANS.decide(RECORDS, scores=scores, count=0)
    )


@pytest.mark.parametrize("model", [onnx.load_from_string(MODEL), bytearray(MODEL), io.BytesIO(MODEL)], ids=type)
def test_a_model_may_be_loaded_already(model):
    assert Explainer(model, BACKGROUND, SPEC).info.id == LOANS.info.id


def test_a_spec_with_a_byte_order_mark_loads_by_every_door(tmp_path, demo_server):
    marked = codecs.BOM_UTF8 + SPEC
    (tmp_path / "spec.json").write_bytes(marked)
    for spec in (marked, marked.decode(), tmp_path / "spec.json", io.StringIO(marked.decode()), json.loads(SPEC)):
        assert Explainer(MODEL, BACKGROUND, spec).info.id == LOANS.info.id
    for part in (("spec.json", marked), (None, marked)):
        answer = demo_server.client.post("/v1/models", files={"model": MODEL, "background": BACKGROUND, "spec": part})
        assert answer.json()["id"] == LOANS.info.id


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: Explainer("absent.onnx"), InvalidModel, "'absent.onnx'"),
        (lambda: Explainer(LogisticRegression()), InvalidModel, "Explainer.from_model"),
        (lambda: Explainer(None), InvalidModel, "not an ONNX model"),
        (lambda: Explainer(MODEL, "absent.csv"), InvalidTable, "background.*'absent.csv'"),
        (lambda: Explainer(MODEL, spec="absent.json"), InvalidSpec, "'absent.json'"),
        (lambda: Explainer(MODEL, check=FRAME.values), InvalidTable, "named columns"),
        (lambda: LOANS.predict("absent.csv"), InvalidTable, "'absent.csv'"),
        (lambda: LOANS.predict(None), InvalidTable, "no table"),
        (lambda: LOANS.predict(FRAME.values[:, 1:]), InvalidTable, "one column for each"),
        (lambda: LOANS.predict([ROWS[0], ROWS[1][1:]]), InvalidTable, "differ in length"),
        (lambda: LOANS.predict(FRAME["income"]), InvalidTable, "lacks"),
        (lambda: LOANS.predict(RECORDS[0] | {"income": np.ones(2)}), InvalidRecords, "takes a number"),
        (lambda: LOANS.attribute(RECORDS, baseline=FRAME.assign(housing="hut")), InvalidRequest, "baseline.records.0"),
        (lambda: LOANS.attribute(RECORDS, baseline=FRAME.head(0)), InvalidRequest, "at least 1"),
        (lambda: importance(LOANS, "absent.csv", label="y"), InvalidTable, "'absent.csv'"),
    ],
)
def test_a_mistake_gets_one_of_our_errors(call, error, words):
    with pytest.raises(error, match=words):
        call()
