"""Charts of a job's summary or report. Each thing measured has a row for all records, or one for each slice."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Literal

from onnxplain.contract.audit import AuditReport, Curves
from onnxplain.contract.importance import ImportanceReport, Importances
from onnxplain.contract.reports import ReportResult
from onnxplain.contract.summaries import Distribution, Figures, Interval, Share, Summary
from onnxplain.present.charts.chart import Chart, Curve, Point, Row
from onnxplain.present.charts.tables import table_chart
from onnxplain.present.language import Language
from onnxplain.present.units import for_scale

Report = Summary | ReportResult
# For each thing that is measured, by a name that is the same in every slice. A chart's only thing has no name.
Rows = dict[str, Row]

_DESCRIBED_ROWS = 8


def report_charts(report: Report, words: Language, top: int | None = None) -> dict[str, Chart]:
    """Return the charts that have something to show, by name, the main one first. Each shows `top` things at most."""
    match report:
        case Summary():
            charts = _summary(report, words, top)
        case ImportanceReport():
            charts = _importance(report, words, top)
        case AuditReport():
            charts = ((curves.name, _curves(curves, words)) for curves in report.curves)
        case _:
            charts = ((table.name, chart) for table in report.tables() if (chart := table_chart(table, words, top)))
    return {name: chart for name, chart in charts if chart.rows}


def _summary(summary: Summary, words: Language, top: int | None) -> Iterator[tuple[str, Chart]]:
    def features(part: Figures) -> Rows:
        return {each.feature: _spread(each.label, each, words) for each in part.features or []}

    def sizes(part: Figures) -> Rows:
        return {
            each.feature: _measured(each.label, "bar", each.mean_absolute, each.absolute_interval, words)
            for each in part.features or []
        }

    def reasons(part: Figures) -> Rows:
        found = {each.code: each for each in part.reasons or []}
        base = sum(share.count for name, share in (part.outcomes or {}).items() if name != "approve")
        return {
            f"{each.code} {each.text}": _share(each.text, found.get(each.code), base, words)
            for each in summary.reasons or []
        }

    def outcomes(part: Figures) -> Rows:
        found = part.outcomes or {}
        return {
            name: _share(words.term("outcome", name), found.get(name), part.rows, words)
            for name in summary.outcomes or {}
        }

    def recourse(part: Figures) -> Rows:
        found = part.recourse
        if not (found and summary.recourse and summary.recourse.needed):
            return {}
        return {"": _share(words.say("chart.has_way"), found.way_forward, found.needed, words)}

    def cost(part: Figures) -> Rows:
        found = part.recourse and part.recourse.cost
        return {"": _spread(words.say("column.cost"), found, words)} if found else {}

    def output(part: Figures) -> Rows:
        name = words.say(for_scale("chart.output", summary.scale))
        return {"": _spread(name, part.output, words)} if part.output else {}

    say = words.say
    units = {feature.unit for feature in summary.features or []}
    unit = units.pop() if len(units) == 1 else say("chart.own_units")
    spread = ["mean", "interval", "median", "middle_half", "middle_90"], say("key.spread")
    share = ["share", "interval", "count"], say("key.errors")
    offers, offered = _offer_measures(words)
    kinds = [
        (reasons, say("chart.of_declined"), share),
        (features, unit, spread),
        (sizes, unit, (["mean_absolute", "interval"], say("key.errors"))),
        (outcomes, say("chart.of_rows"), share),
        (recourse, say("chart.of_needing"), share),
        (cost, say("chart.cost"), spread),
        (offers, say("offer.axis"), spread),
        (offered, say("chart.of_rows"), share),
        (output, summary.unit or "", spread),
    ]
    slices: list[tuple[str, Figures]] = [(part.name, part) for part in summary.slices]
    for measure, axis, (columns, key) in kinds:
        title = "raw_prediction" if measure is output and summary.scale == "raw" else measure.__name__
        chart = _sliced(title, measure, summary, slices, summary.by, axis, columns, words, top)
        rule = 0 if measure is features else None
        yield measure.__name__, replace(chart, key=words.sentences([key, chart.key]), rule=rule)


def _offer_measures(words: Language) -> tuple[Callable[[Figures], Rows], Callable[[Figures], Rows]]:
    def offers(part: Figures) -> Rows:
        found = [(each.with_ or "", each.value) for each in part.offers or []]
        return {name: _spread(name or words.say("column.value"), value, words) for name, value in found if value}

    def offered(part: Figures) -> Rows:
        found = [(each.with_ or "", each.offered) for each in part.offers or []]
        return {name: _share(name or words.say("title.offered"), share, part.rows, words) for name, share in found}

    return offers, offered


def _importance(report: ImportanceReport, words: Language, top: int | None) -> Iterator[tuple[str, Chart]]:
    def measure(field: str) -> Callable[[Importances], Rows]:
        return lambda part: {
            each.feature: _measured(each.label, "arrow", each.importance, each.interval, words)
            for each in getattr(part, field)
        }

    slices: list[tuple[str, Importances]] = [(part.name, part) for part in report.slices]
    metric = words.term("metric", report.metric)
    key = [words.say("key.importance")]
    if report.performance is not None:
        key.append(
            words.say("key.performance", metric=metric, value=words.number(report.performance), count=report.rows)
        )
    axis = words.say("chart.worsening", metric=metric)
    columns = ["importance", "interval"]
    for name, field in {"importance": "features", "groups": "groups", "correlated_groups": "correlated_groups"}.items():
        chart = _sliced(name, measure(field), report, slices, report.by, axis, columns, words, top)
        yield name, replace(chart, key=words.sentences([*key, chart.key]), rule=0)


def _sliced[Part: (Figures, Importances)](
    name: str,
    measure: Callable[[Part], Rows],
    whole: Part,
    slices: Sequence[tuple[str, Part]],
    by: str | None,
    axis: str,
    columns: Sequence[str],
    words: Language,
    top: int | None,
) -> Chart:
    overall = measure(whole)
    title = words.say(f"title.{name}")
    shown = dict(list(overall.items())[:top])
    rows = list(shown.values())
    findings = [f"{row.label} {row.figure}" for row in shown.values()]
    if slices:
        title = words.say("title.sliced", title=title, by=words.term("slice", by or ""))
        parts = [
            (words.say("chart.slice", name=words.term("slice", name), count=part.rows), measure(part))
            for name, part in slices
        ]
        rows = []
        findings = []
        for key, heading in shown.items():
            own: list[Row] = [replace(found[key], label=name) for name, found in parts if key in found]
            rows += [Row(heading.label), *own] if key else own
            findings += [f"{heading.label}, {row.label} {row.figure}" for row in own]
    rest = len(findings) - _DESCRIBED_ROWS
    description = [
        words.say(
            "chart.description",
            title=title,
            unit=axis,
            count=whole.rows,
            findings=words.clauses(findings[:_DESCRIBED_ROWS]),
        ),
        words.say("chart.more", count=rest) if rest > 0 else None,
    ]
    key = words.say("key.top", shown=len(shown), count=len(overall)) if len(shown) < len(overall) else ""
    headings = [words.say(f"column.{column}") for column in ("name", *columns)]
    return Chart(title, words.sentences(description), axis, headings, rows, key)


def _spread(label: str, values: Distribution, words: Language) -> Row:
    at = values.quantiles
    number = words.number
    box = (at.p25, at.p75)
    whisker = (at.p5, at.p95)
    mean = number(values.mean)
    cells = [mean, _range(values.interval, number, words), number(at.p50)]
    cells += [_range(box, number, words), _range(whisker, number, words)]
    return Row(label, "dot", end=values.mean, figure=mean, whisker=whisker, box=box, cells=cells)


def _measured(label: str, shape: Literal["arrow", "bar"], size: float, interval: Interval, words: Language) -> Row:
    figure = words.number(size, signed=shape == "arrow")
    return Row(label, shape, 0, size, figure, whisker=interval, cells=[figure, _range(interval, words.number, words)])


def _share(label: str, share: Share | None, base: int, words: Language) -> Row:
    """A slice has no share for what none of its rows have. That is drawn as zero, or as a dash if there is no base."""
    share = share or Share(count=0, share=0, interval=None)
    count = words.say("chart.out_of", part=words.exact(share.count), count=base)
    if not base:
        return Row(label, "bar", figure="–", notes=[count], cells=["–", "–", count])
    figure = words.percent(share.share)
    whisker = share.interval and (100 * share.interval[0], 100 * share.interval[1])
    cells = [figure, _range(share.interval, words.percent, words), count]
    return Row(label, "bar", 0, 100 * share.share, figure, notes=[count], whisker=whisker, cells=cells)


def _range(ends: Interval, write: Callable[[float], str], words: Language) -> str:
    return words.say("text.range", low=write(ends[0]), high=write(ends[1])) if ends else "–"


def _curves(curves: Curves, words: Language) -> Chart:
    lines = {"by_attribution": curves.by_attribution, "at_random": curves.at_random}
    rows = [
        Row(words.percent(share), cells=[words.number(value) for value in values])
        for share, *values in zip(curves.shares, *lines.values(), strict=True)
    ]
    title = words.say(f"title.{curves.name}")
    point = rows[len(rows) // 3]
    findings = dict(zip(lines, point.cells, strict=True))
    return Chart(
        title,
        words.say("chart.curves", title=title, unit=curves.unit, share=point.label, **findings),
        curves.unit,
        [words.say(f"column.{column}") for column in (curves.name, *lines)],
        rows,
        words.say("key.curves"),
        curves=[
            Curve(words.say(f"column.{name}"), list(map(Point, curves.shares, values, strict=True)))
            for name, values in lines.items()
        ],
        places={share: words.percent(share) for share in (0, 0.25, 0.5, 0.75, 1)},
    )
