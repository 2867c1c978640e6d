"""Lines and bands are read back from the SVG, against the ticks that are printed beside them."""

import re
from itertools import pairwise
from xml.etree import ElementTree

import numpy as np
import pytest

from onnxplain.contract.reports import Bars, Lines, ResultTable, TableRow
from onnxplain.present.charts import draw, table_chart
from onnxplain.present.charts.canvas import text_width
from onnxplain.present.language import language

WORDS = language("en")


def drawn(rows, places=None, width=720):
    lines = Lines([Bars(0, 1)], "points", places)
    sections = [[TableRow(label, cells) for label, *cells in rows]]
    table = ResultTable(name="a", title="Score", columns=["Debt", "Mean", "95%"], sections=sections, lines=lines)
    return ElementTree.fromstring(draw(table_chart(table, WORDS), WORDS, width))


def scale(root, kind, coordinate, shift=0):
    ticks = [tick for tick in root.findall(f"*[@class='{kind}']") if re.fullmatch(r"[\d.]+", tick.text)]
    pixels = [float(tick.get(coordinate)) + shift for tick in ticks]
    return np.polynomial.Polynomial.fit(pixels, [float(tick.text) for tick in ticks], 1)


def strokes(root, kind):
    across, up = scale(root, "soft middle", "x"), scale(root, "soft end", "y", -4)
    paths = " ".join(path.get("d") for path in root.findall(f"*[@class='{kind}']"))
    pixels = [np.array(part.strip("Z ").split(), float) for part in paths.split("M") if part and "h" not in part]
    return [np.column_stack([across(each[::2]), up(each[1::2])]) for each in pixels]


def test_figures_that_are_not_drawn_name_their_lines():
    lines = Lines([Bars(0), Bars(1)], "points", [1, None])
    sections = [[TableRow("1", [4.0, 5.0]), TableRow("missing", [8.0, 9.0])]]
    table = ResultTable(name="a", title="Score", columns=["Debt", "North", "South"], sections=sections, lines=lines)
    assert table_chart(table, WORDS).key == "Not drawn, missing: North 8; South 9."


def test_a_line_and_its_band_pass_through_the_tables_figures():
    rows = [("1", 4.0, (3.0, 5.0)), ("2", 6.0, (5.5, 7.0)), ("10", 2.0, (1.0, 2.5)), ("missing", 9.0, None)]
    root = drawn(rows, [1, 2, 10, None])
    (line,), (band,) = strokes(root, "curve-0"), strokes(root, "band band-0")
    assert line == pytest.approx(np.array([(1, 4), (2, 6), (10, 2)]), abs=0.01)
    assert band == pytest.approx(np.array([(1, 3), (2, 5.5), (10, 1), (10, 2.5), (2, 7), (1, 5)]), abs=0.01)
    assert root.findtext("{*}desc") == (
        "Score (points). Mean: from 4 at 1 to 2 at 10; lowest 2 at 10, highest 6 at 2. Not drawn, missing: 9."
    )


def test_a_row_with_no_value_breaks_the_line_and_a_lone_point_still_shows():
    root = drawn([("1", 4.0, None), ("2", None, None), ("3", 2.0, None), ("4", 3.0, None)], [1, 2, 3, 4])
    lone, rest = strokes(root, "curve-0")
    assert lone.mean(axis=0) == pytest.approx([1, 4], abs=0.01)
    assert lone[0, 0] < lone[1, 0]
    assert rest == pytest.approx(np.array([(3, 2), (4, 3)]), abs=0.01)


@pytest.mark.parametrize("width", [320, 720])
def test_the_labels_of_many_periods_neither_meet_nor_leave_the_page(width):
    root = drawn([(f"2026-03-{day:02}", float(day % 7), None) for day in range(1, 32)], width=width)
    labels = [each for each in root.findall("*[@class='soft middle']") if each.text.startswith("2026")]
    edges = [float(each.get("x")) + side * text_width(each.text) / 2 for each in labels for side in (-1, 1)]
    assert len(labels) >= 3
    assert all(left <= right + 0.1 for left, right in pairwise([0, *edges, width]))
