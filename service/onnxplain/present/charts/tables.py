"""The tables that a report declares, put into words and drawn as bars or lines."""

from collections.abc import Mapping

from onnxplain.contract.base import in_locale
from onnxplain.contract.reports import Bars, Lines, ResultTable, TableRow
from onnxplain.contract.summaries import Interval
from onnxplain.present.charts.chart import Chart, Curve, Point, Row
from onnxplain.present.language import Language

_DESCRIBED_ROWS = 8


def cell_text(cell: str | int | float | Interval, words: Language) -> str:
    match cell:
        case None:
            return "–"
        case str():
            return cell
        case int():
            return words.exact(cell)
        case (low, high):
            return words.say("text.range", low=words.number(low), high=words.number(high))
    return words.number(cell)


def table_chart(table: ResultTable, words: Language, top: int | None = None) -> Chart | None:
    """Return a table's chart, if it declares one. `top` limits the bars."""
    if table.lines:
        return _line_chart(table, table.lines, words)
    return _bar_chart(table, table.bars, words, top) if table.bars else None


def _bar_chart(table: ResultTable, bars: Bars, words: Language, top: int | None) -> Chart:
    """Draw the first `top` rows of a table."""
    title = in_locale(table.title, words.locale)
    columns = [in_locale(column, words.locale) for column in table.columns]
    rows = [_bar(row, bars, words) for section in table.sections for row in section]
    shown = rows[:top]
    rest = len(shown) - _DESCRIBED_ROWS
    axis = columns[1 + bars.value]
    findings = words.clauses(f"{row.label} {row.figure}" for row in shown[:_DESCRIBED_ROWS])
    opening = words.say("chart.bars", title=title, unit=axis, findings=findings)
    return Chart(
        title=title,
        description=words.sentences([opening, words.say("chart.more", count=rest) if rest > 0 else None]),
        axis=axis,
        columns=columns,
        rows=shown,
        key=words.say("key.top", shown=len(shown), count=len(rows)) if len(shown) < len(rows) else "",
        rule=0,
    )


def _bar(row: TableRow, bars: Bars, words: Language) -> Row:
    _, value, interval = _point(0, row, bars)
    return Row(
        label=row.label,
        shape="bar",
        end=value,
        figure=cell_text(row.cells[bars.value], words),
        whisker=interval,
        cells=[cell_text(cell, words) for cell in row.cells],
    )


def _point(place: float, row: TableRow, cells: Bars) -> Point:
    value = row.cells[cells.value]
    interval = None if cells.interval is None else row.cells[cells.interval]
    return Point(
        place, value if isinstance(value, int | float) else None, interval if isinstance(interval, tuple) else None
    )


def _line_chart(table: ResultTable, lines: Lines, words: Language) -> Chart:
    title = in_locale(table.title, words.locale)
    axis = in_locale(lines.axis, words.locale)
    columns = [in_locale(column, words.locale) for column in table.columns]
    rows = [row for section in table.sections for row in section]
    places = range(len(rows)) if lines.places is None else lines.places
    drawn = [(place, row) for place, row in zip(places, rows, strict=True) if place is not None]
    aside = [row for place, row in zip(places, rows, strict=True) if place is None]
    curves = [Curve(columns[1 + cells.value], [_point(*each, cells) for each in drawn]) for cells in lines.series]

    def written(row: TableRow) -> str:
        figures = [cell_text(row.cells[cells.value], words) for cells in lines.series]
        if len(curves) > 1:
            figures = [f"{curve.label} {figure}" for curve, figure in zip(curves, figures, strict=True)]
        return words.say("chart.aside", name=row.label, figures=words.clauses(figures))

    labels = {place: row.label for place, row in drawn}
    notes = [written(row) for row in aside]
    courses = [_course(curve, labels, words) for curve in curves]
    has_band = any(point.interval for curve in curves for point in curve.points)
    return Chart(
        title=title,
        description=words.sentences([words.say("chart.lines", title=title, unit=axis), *courses, *notes]),
        axis=axis,
        columns=columns,
        rows=[Row(row.label, cells=[cell_text(cell, words) for cell in row.cells]) for row in rows],
        key=words.sentences([words.say("key.band") if has_band else None, *notes]),
        curves=curves,
        places=labels if lines.places is None else None,
    )


def _course(curve: Curve, labels: Mapping[float, str], words: Language) -> str | None:
    """Describe a line by its ends and its extremes."""
    points = [(point.value, labels[point.place]) for point in curve.points if point.value is not None]
    if not points:
        return None
    landmarks = {"first": points[0], "last": points[-1], "lowest": min(points), "highest": max(points)}
    written = {
        name: words.say("chart.at", value=words.number(value), place=label)
        for name, (value, label) in landmarks.items()
    }
    if len(points) == 1:
        return words.say("chart.only", name=curve.label, point=written["first"])
    return words.say("chart.course", name=curve.label, **written)
