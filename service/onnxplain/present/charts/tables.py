"""The tables that a report declares, put into words and drawn as bars."""

from onnxplain.contract.base import in_locale
from onnxplain.contract.reports import Bars, ResultTable, TableRow
from onnxplain.contract.summaries import Interval
from onnxplain.present.charts.chart import Chart, Row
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


def bar_chart(table: ResultTable, bars: Bars, words: Language, top: int | None) -> Chart:
    """Draw the first `top` rows of a table."""
    title = in_locale(table.title, words.locale)
    columns = [in_locale(column, words.locale) for column in table.columns]
    rows = [_bar(row, bars, words) for section in table.sections for row in section]
    shown = rows[:top]
    rest = len(shown) - _DESCRIBED_ROWS
    findings = words.clauses([title, *(f"{row.label} {row.figure}" for row in shown[:_DESCRIBED_ROWS])])
    return Chart(
        title=title,
        description=words.clauses([findings, words.say("chart.more", count=rest)]) if rest > 0 else findings,
        axis=columns[1 + bars.value],
        columns=columns,
        rows=shown,
        key=words.say("key.top", shown=len(shown), count=len(rows)) if len(shown) < len(rows) else "",
        rule=0,
    )


def _bar(row: TableRow, bars: Bars, words: Language) -> Row:
    value = row.cells[bars.value]
    interval = None if bars.interval is None else row.cells[bars.interval]
    return Row(
        label=row.label,
        shape="bar",
        end=value if isinstance(value, int | float) else None,
        figure=cell_text(value, words),
        whisker=interval if isinstance(interval, tuple) else None,
        cells=[cell_text(cell, words) for cell in row.cells],
    )
