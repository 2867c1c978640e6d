"""Frames with the caller's index, charts, and short reprs."""

import base64
import io
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import polars as pl
import pytest

from onnxplain import Explainer, demo
from onnxplain.aggregate.importance import importance
from tests import graphs

FILES = demo.build()
LOANS = Explainer(*FILES)
FRAME = pd.read_csv(io.BytesIO(FILES.background)).head(12)
CALLS = {
    "predict": {},
    "attribute": {},
    "counterfactuals": {"count": 1},
    "decide": {"count": 1},
    "offers": {"maximise": "loan_amount"},
}
INDEXES = {
    "shuffled": pd.Index([7, 3, 3, *range(20, 29)]),
    "text": pd.Index([None, *"abcdefghijk"], name="case"),
    "times": pd.date_range("2026-01-01", periods=12, unit="s", name="day"),
    "zoned": pd.date_range("2026-01-01", periods=12, tz="Europe/Madrid"),
    "categories": pd.CategoricalIndex(list("xyz" * 4)),
    "levels": pd.MultiIndex.from_product([["n", "s"], range(6)], names=["output", None]),
}


@pytest.mark.parametrize("kind", INDEXES)
def test_frames_have_the_callers_index(kind):
    index = INDEXES[kind]
    batch = LOANS.predict(FRAME.set_axis(index))
    pd.testing.assert_index_equal(batch.to_pandas().index, index)
    assert batch.to_pandas()["output"].tolist() == [result.output.value for result in batch]
    table = batch.to_polars()
    assert table.columns[index.nlevels :] == list(batch.columns())
    for level in range(index.nlevels):
        expected = [None if pd.isna(label) else label for label in index.get_level_values(level)]
        assert table.to_series(level).to_list() == expected


def test_an_index_never_hides_a_column():
    table = LOANS.predict(FRAME.set_axis(INDEXES["levels"])).to_polars()
    assert table.columns[:3] == ["input.output", "level_1", "output"]


def test_records_without_an_index_get_none():
    batch = LOANS.predict(pl.from_pandas(FRAME))
    assert batch.to_polars().columns == list(batch.columns())
    assert batch.to_pandas().index.tolist() == list(range(12))
    assert LOANS.predict(FRAME.iloc[5]).to_pandas().index.tolist() == [5]


def test_a_decisions_parts_keep_the_index_and_its_frame_says_what_its_results_do():
    frame = pd.concat([FRAME, pd.DataFrame([demo.APPLICANT], index=[99])])
    batch = LOANS.decide(frame, count=1)
    table = batch.to_pandas()
    assert batch.attributions.to_pandas().index.equals(frame.index)
    assert batch.counterfactuals.to_pandas().index.equals(table.index[table["outcome"] != "approve"])
    assert table.loc[99, "reason.1.text"] == batch[-1].reasons[0].text
    assert table.loc[99, "option.1.cost"] == batch[-1].counterfactual.options[0].cost
    assert table.loc[batch.approved, ["reason.1.code", "reason.1.near_tie", "cost"]].isna().all(axis=None)
    assert (table["reason.1.code"].dtype, table["reason.1.near_tie"].dtype) == ("str", "boolean")


class Shown(HTMLParser):
    """What a notebook would make of something."""

    def __init__(self, thing):
        super().__init__()
        self.tags = set()
        self.text = ""
        self.charts = []
        self.feed(thing._repr_html_())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "img":
            assert dict(attributes).keys() == {"src", "alt"}
            svg = base64.b64decode(dict(attributes)["src"].removeprefix("data:image/svg+xml;base64,"))
            self.charts.append(" ".join(ElementTree.fromstring(svg).itertext()))

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("call", CALLS)
def test_a_batch_and_its_results_are_drawn_and_their_reprs_hold_no_value(call):
    records = [demo.APPLICANT | {"income": 43_217, "debt_ratio": None}, *FRAME[list(demo.APPLICANT)].to_dict("records")]
    batch = getattr(LOANS, call)(records, **CALLS[call])
    assert Shown(batch).charts and repr(batch) in Shown(batch).text
    assert Shown(batch[0]).charts and batch[0].alt_text in Shown(batch[0]).text
    assert Shown(getattr(LOANS, call)(records[0], **CALLS[call])).charts == Shown(batch[0]).charts
    assert getattr(LOANS, call)([], **CALLS[call])._repr_html_() is None
    for text in (repr(batch), repr(batch[0]), str(batch[0])):
        assert len(text) < 200 and "43217" not in text


def test_reprs_say_what_the_answer_is():
    batch = LOANS.decide(demo.APPLICANT)
    assert repr(batch) == "<Decisions: 1 record, 1 decline>"
    assert repr(batch[0]).startswith(f"Decision(outcome='decline', output={batch.outputs[0]:.6g}, reasons=['R04', ")
    assert repr(batch.attributions) == "<Attributions: 1 record, 9 players, shapley on logit, exact>"
    assert repr(LOANS) == f"<Explainer {LOANS.info.id[:12]}: trees, 11 features>"
    assert Shown(batch[0].counterfactual).charts == Shown(batch[0]).charts[1:]


def test_users_text_stays_text():
    label = '<script>"x"</script><b>$1 & $2'
    rows = np.random.default_rng(0).normal(size=(200, 2))
    frame = pd.DataFrame(rows, columns=["x1", "x2"])
    explainer = Explainer(graphs.linear([1, 1]), frame, {"features": {"x1": {"label": label}}})
    batch = explainer.attribute(frame)
    report = importance(explainer, frame.assign(y=rows.sum(axis=1)), label="y")
    for thing in (batch, batch[0], report):
        shown = Shown(thing)
        assert shown.tags <= {"div", "p", "img", "table", "caption", "tr", "th", "td"}
        assert any(label in chart for chart in shown.charts)
        assert "mathjax_ignore" in thing._repr_html_()
    assert label in Shown(batch[0]).text
    assert len(repr(report)) < 200


def test_ipython_shows_the_chart():
    formatters = pytest.importorskip("IPython.core.formatters")
    batch = LOANS.decide(FRAME, count=0)
    for thing in (batch, batch[0]):
        bundle, _ = formatters.DisplayFormatter().format(thing)
        assert bundle == {"text/plain": repr(thing), "text/html": thing._repr_html_()}
