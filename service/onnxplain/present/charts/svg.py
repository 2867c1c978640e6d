"""Draw a chart."""

from itertools import pairwise

from onnxplain.present.charts.axis import Axis
from onnxplain.present.charts.canvas import LINE, Canvas, text_width
from onnxplain.present.charts.chart import Chart, Row
from onnxplain.present.language import Language

WIDTH = 720
_MARGIN, _GAP, _CURVES_HEIGHT = 12, 10, 220
_HALF = 8  # of a mark's height


def draw(chart: Chart, words: Language, width: int = WIDTH, low: float | None = None, high: float | None = None) -> str:
    """Return SVG. `low` and `high` fix the ends of the values' scale."""
    canvas, room = Canvas(chart.title, chart.description, words.locale, width), width - 2 * _MARGIN
    top = canvas.text(chart.title, _MARGIN, _MARGIN, room * 0.9, "title") + _GAP
    axis, bottom = (_curves if chart.curves else _rows)(canvas, chart, words, top, low, high)
    clipped = "" if all(map(axis.holds, chart.extent)) else words.say("chart.clipped")
    bottom = canvas.text(words.sentences([chart.key, clipped]), _MARGIN, bottom + _GAP, room, "soft", lines=12)
    return canvas.finish(bottom + _MARGIN)


def _rows(
    canvas: Canvas, chart: Chart, words: Language, top: float, low: float | None, high: float | None
) -> tuple[Axis, float]:
    """Labels on the left, figures on the right and marks between them, so that no text meets a mark."""
    rows, right = chart.rows, canvas.width - _MARGIN
    texts = [text for row in rows if row.shape != "heading" for text in (row.label, *row.notes)]
    room = min(max([60, *map(text_width, texts)]), canvas.width * 0.36)
    figures = max([0, *(text_width(row.figure) for row in rows)]) * 1.1
    left = _MARGIN + room + _GAP
    axis = Axis.around(chart.extent, low, high, left, max(right - figures - _GAP, left + 60))
    ticks = _ticks(axis, words)

    bands = []
    for row in rows:
        if row.shape == "heading":
            top = canvas.text(row.label, _MARGIN, top + 6, (right - _MARGIN) * 0.9, "strong", lines=2)
            continue
        bottom = canvas.text(row.label, _MARGIN, top + 5, room, lines=4)
        for note in row.notes:
            bottom = canvas.text(note, _MARGIN, bottom, room, "soft", lines=4)
        bottom = max(bottom, top + LINE) + 5
        canvas.path("grid", *(step for tick in ticks for step in ("M", axis.at(tick), top, "V", bottom)))
        if chart.rule is not None and axis.holds(chart.rule):
            canvas.path("rule", "M", axis.at(chart.rule), top, "V", bottom)
        bands.append((row, (top + bottom) / 2))
        top = bottom
    for (row, middle), (_, following) in pairwise(bands if chart.is_waterfall else []):
        if row.end is not None and axis.holds(row.end):
            canvas.path("link", "M", axis.at(row.end), middle, "V", following)
    for row, middle in bands:
        _mark(canvas, axis, row, middle)
        canvas.add("text", row.figure, kind="end strong" if row.shape == "dot" else "end", x=right, y=middle + 4.5)

    canvas.path("link", "M", axis.first, top, "H", axis.last)
    for tick, label in ticks.items():
        canvas.add("text", label, kind="soft middle", x=axis.at(tick), y=top + LINE)
    centre = (axis.first + axis.last) / 2
    return axis, canvas.text(chart.axis, centre, top + LINE + 5, 2 * (right - centre), "soft middle")


def _ticks(axis: Axis, words: Language) -> dict[float, str]:
    widest = max(text_width(words.exact(tick)) for tick in axis.ticks(20))
    return {tick: words.exact(tick) for tick in axis.ticks(widest + 30)}


def _mark(canvas: Canvas, axis: Axis, row: Row, y: float) -> None:
    if row.end is None:
        return
    start, end = axis.at(row.start), axis.at(row.end)
    if row.shape == "arrow" and row.end != row.start:
        sign = 1 if row.end > row.start else -1
        start = end - sign * max(abs(end - start), 1.5)  # The smallest still shows.
        neck = end - sign * min(abs(end - start), _HALF)
        outline = ("M", start, y - _HALF, "H", neck, "L", end, y, neck, y + _HALF, "H", start, "Z")
        canvas.path("up" if sign > 0 else "down", *outline)
    if row.shape == "bar":
        canvas.path("box", "M", start, y - _HALF, "H", end, "V", y + _HALF, "H", start, "Z")
    if row.whisker:
        first, last = map(axis.at, row.whisker)
        canvas.path("whisker", "M", first, y - 4, "v8 m0 -4 H", last, "m0 -4 v8")
    if row.box:
        first, last = map(axis.at, row.box)
        canvas.path("box", "M", first, y - _HALF, "H", last, "V", y + _HALF, "H", first, "Z")
    if row.shape == "dot" and axis.holds(row.end):
        canvas.add("circle", kind="dot", cx=end, cy=y, r=4.5 if row.box else 6)
    for edge, sign in {
        (axis.at(value), 1 if value > axis.high else -1) for value in row.extent if not axis.holds(value)
    }:
        canvas.path(
            "whisker",
            "M",
            edge,
            y - 5,
            "l",
            4 * sign,
            5,
            -4 * sign,
            5,
            "m",
            4 * sign,
            "-10 l",
            4 * sign,
            5,
            -4 * sign,
            5,
        )


def _curves(
    canvas: Canvas, chart: Chart, words: Language, top: float, low: float | None, high: float | None
) -> tuple[Axis, float]:
    room = canvas.width - 2 * _MARGIN
    top = canvas.text(chart.axis, _MARGIN, top - 6, room, "soft") + _GAP
    bottom = top + _CURVES_HEIGHT
    axis = Axis.around(chart.extent, low, high, bottom, top)
    ticks = {tick: words.exact(tick) for tick in axis.ticks(40)}
    shares = Axis(0, 1, _MARGIN + max([0, *map(text_width, ticks.values())]) + _GAP, canvas.width - 2 * _MARGIN)
    for tick, label in ticks.items():
        canvas.path("grid", "M", shares.first, axis.at(tick), "H", shares.last)
        canvas.add("text", label, kind="soft end", x=shares.first - 6, y=axis.at(tick) + 4)
    canvas.path("link", "M", shares.first, bottom, "H", shares.last)
    for share in (0, 0.25, 0.5, 0.75, 1):
        canvas.add("text", words.percent(share), kind="soft middle", x=shares.at(share), y=bottom + LINE)
    bottom = canvas.text(chart.columns[0], shares.at(0.5), bottom + LINE + 5, room * 0.8, "soft middle") + 6
    for index, curve in enumerate(chart.curves):
        points = (place for share, value in curve.points for place in (shares.at(share), axis.at(value)))
        canvas.path(f"curve-{index}", "M", *points, "M", _MARGIN, bottom + LINE / 2, "h28")
        bottom = canvas.text(curve.label, _MARGIN + 36, bottom, room - 36)
    return axis, bottom
