"""What a notebook shows for a result, a batch or a report. Charts are images, so users' text stays text."""

import base64
from collections.abc import Iterable, Iterator
from functools import partial
from html import escape

from onnxplain.contract.base import Locale, in_locale
from onnxplain.contract.displayed import Displayed
from onnxplain.contract.models import ModelInfo
from onnxplain.contract.reports import ReportResult, ResultTable
from onnxplain.contract.results import Result
from onnxplain.contract.spec import Spec
from onnxplain.present.charts import Chart, Report, cell_text, draw, report_charts, result_charts
from onnxplain.present.language import Language, language

_TOP = 20  # the most features in a chart
_MAX_CHARTS = 12
_MAX_ROWS = 100
# Without these, a notebook sets what lies between two dollar signs as mathematics.
_NO_MATHEMATICS = "tex2jax_ignore mathjax_ignore"


def model_summary(info: ModelInfo) -> str:
    return f"{info.id[:12]}: {info.structure}, {len(info.features):,} features"


def drawable_result[AnyResult: Result](result: AnyResult, spec: Spec, locale: Locale) -> AnyResult:
    """Have a notebook draw a result, and each result within it."""
    result.display_with(partial(result_html, spec=spec, locale=locale))
    for part in vars(result).values():
        if isinstance(part, Result):
            drawable_result(part, spec, locale)
    return result


def drawable_report[AnyReport: Displayed](report: AnyReport, locale: Locale) -> AnyReport:
    """Have a notebook draw a report or a job's summary."""
    report.display_with(partial(report_html, locale=locale))
    return report


def result_html(result: Result, spec: Spec, locale: Locale) -> str:
    words = language(locale)
    charts = result_charts(result, spec, words, _TOP)
    warnings = [_paragraph(notice.message) for notice in result.warnings]
    return _block([_paragraph(result.alt_text), *_images(charts.values(), words), *warnings])


def report_html(report: Report, locale: Locale, heading: str | None = None) -> str:
    words = language(locale)
    parts = [_paragraph(heading or repr(report)), *_images(report_charts(report, words, _TOP).values(), words)]
    if isinstance(report, ReportResult):
        parts += [_table(table, words) for table in report.tables()]
        parts += [_paragraph(in_locale(note, locale)) for note in report.notes()]
        parts += [_paragraph(notice.message) for notice in report.warnings]
    return _block(parts)


def _block(parts: Iterable[str]) -> str:
    return f'<div class="{_NO_MATHEMATICS}">{"".join(parts)}</div>'


def _paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def _images(charts: Iterable[Chart], words: Language) -> Iterator[str]:
    for chart in list(charts)[:_MAX_CHARTS]:
        source = base64.b64encode(draw(chart, words).encode()).decode()
        yield f'<p><img src="data:image/svg+xml;base64,{source}" alt="{escape(chart.description)}"></p>'


def _table(table: ResultTable, words: Language) -> str:
    def line(tag: str, cells: Iterable[str]) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"

    rows = [row for section in table.sections for row in section]
    lines = [line("th", (in_locale(column, words.locale) for column in table.columns))]
    lines += [line("td", [row.label, *(cell_text(cell, words) for cell in row.cells)]) for row in rows[:_MAX_ROWS]]
    if len(rows) > _MAX_ROWS:
        lines.append(line("td", [words.say("key.top", shown=_MAX_ROWS, count=len(rows))]))
    return f"<table><caption>{escape(in_locale(table.title, words.locale))}</caption>{''.join(lines)}</table>"
