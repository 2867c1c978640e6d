"""`onnxplain audit`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from onnxplain.cli import arguments

if TYPE_CHECKING:
    from onnxplain.contract.audit import AuditReport, Check

_EXIT_STATUSES = {"pass": 0, "fail": 3, "incomplete": 4}
_COLOURS = {"pass": "green", "fail": "bold red", "not_run": "yellow", "incomplete": "yellow"}


def audit(
    model: arguments.ModelFile,
    records: arguments.RecordsFile,
    background: arguments.BackgroundFile = None,
    spec: arguments.SpecFile = None,
    dictionary: arguments.DictionaryFile = None,
    check: arguments.CheckFile = None,
    shuffled_label_model: Annotated[
        Path | None, Option(help="A twin trained on shuffled labels.", **arguments.FILE)
    ] = None,
    label: arguments.LabelColumn = None,
    decimal_mark: arguments.DecimalMark = None,
    by: Annotated[str | None, Option(help="The column to slice by.")] = None,
    skip: Annotated[list[str] | None, Option(help="A check to waive. Repeat it for several.")] = None,
    request: arguments.Request = "{}",
    output: Annotated[
        Path | None, Option("--output", "-o", help="A .json file for the report.", dir_okay=False)
    ] = None,
) -> None:
    """Audit a model's explanations with no server. The exit status is 0 for pass, 3 for fail and 4 for incomplete."""
    from rich.console import Console
    from rich.progress import Progress

    from onnxplain import Explainer
    from onnxplain.contract.audit import AuditOptions
    from onnxplain.reports.audit.report import Audit
    from onnxplain.reports.base import run_report

    asked = arguments.parse_request(request, task="audit", label=label, decimal_mark=decimal_mark, by=by, skip=skip)
    assert isinstance(asked.options, AuditOptions)
    arguments.check_output(output, asked, [model, records, background, spec, dictionary, check, shuffled_label_model])
    explainer = Explainer(model, background, spec, dictionary=dictionary, check=check)
    options = asked.options
    other_models = {}
    if shuffled_label_model:
        twin = Explainer(shuffled_label_model, background, spec, dictionary=dictionary)
        options = options.replace(shuffled_label_model=twin.info.id)
        other_models["shuffled_label_model"] = twin
    notes = Console(stderr=True)
    with Progress(console=notes, transient=True, disable=not notes.is_terminal) as progress:
        report = run_report(
            Audit,
            explainer,
            options,
            records,
            decimal_mark=asked.decimal_mark,
            other_models=other_models,
            track=progress.track,
        )
    if output:
        output.write_text(report.model_dump_json(indent=2), "utf-8")
    _show(report)
    raise typer.Exit(_EXIT_STATUSES[report.verdict])


def _show(report: AuditReport) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    grid = Table("Check", "Status", "Figure", "Limit", "Worst rows", box=box.SIMPLE_HEAD)
    remarks = []
    for check in report.checks:
        figure = "" if check.figure is None else f"{check.figure:.3g}"
        worst = " ".join(str(record.row) for record in check.worst[:3])
        if check.waived or not check.applies:
            grid.add_row(check.name, Text("waived" if check.waived else "does not apply", "dim"), figure, "", worst)
            continue
        status = Text(check.status, _COLOURS[check.status])
        grid.add_row(check.name, status, figure, f"{check.passes_if} {check.limit:g}", worst)
        if check.status != "pass":
            remarks.append(_remark(check))
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    console.print(grid, soft_wrap=False)
    for line in (*remarks, *(warning.message for warning in report.warnings), report.caveat):
        console.print(line)
    console.print(f"Verdict: {report.verdict}, on {report.rows:,} rows.", style=_COLOURS[report.verdict])


def _remark(check: Check) -> str:
    """Say why a check did not pass."""
    parts = [f"{check.name}:"]
    if check.status == "fail":
        parts.append(check.measure)
    if check.note:
        parts.append(check.note)
    if check.evidence:
        causes = ", ".join(f"{cause} {share:.0%}" for cause, share in check.evidence.items())
        parts.append(f"Traced to: {causes}.")
    return " ".join(parts)
