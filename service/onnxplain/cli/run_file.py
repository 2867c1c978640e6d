"""A job's work done in this process, with a progress bar, for a terminal or a file."""

import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import orjson
from rich import box
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from rich.table import Table as Grid
from rich.text import Text

from onnxplain.contract.job_requests import STUDIES, JobRequest
from onnxplain.contract.summaries import StudyOptions
from onnxplain.engine.explainer import Explainer
from onnxplain.engine.labels import column_for
from onnxplain.engine.screening import refuse_if_all_fail
from onnxplain.engine.table_run import TableResults
from onnxplain.reports.base import conduct, settled_pieces
from onnxplain.tables.writing import scan_parts, write_table

_SHOWN_ROWS = 20
_STEP_SECONDS = 0.25


def run_batch(explainer: Explainer, asked: JobRequest, records: Path, output: Path | None) -> int:
    """Return the count of rows that failed. The output file appears whole or not at all."""
    notes, counts = Console(stderr=True, markup=False, highlight=False), {"rows": 0, "failed": 0}
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with tempfile.TemporaryDirectory(dir=output and output.parent) as scratch:
        draft = Path(scratch, f"output{output.suffix.lower() if output else ''}")
        with Progress(*columns, console=notes, transient=True, disable=not notes.is_terminal) as progress:
            if isinstance(asked.options, StudyOptions):
                study = resolve_name(STUDIES[asked.options.task].study)
                report = conduct(study, explainer, asked.options, records, asked.decimal_mark, track=progress.track)
                draft.write_text(report.model_dump_json(indent=2), "utf-8")
                shown = _importance_grid(report.model_dump(mode="json"))
            elif output:
                _write(_answers(explainer, asked, records, progress, counts), draft)
            else:
                shown = _results_grid(_answers(explainer, asked, records, progress, counts))
        if output:
            draft.replace(output)
        else:
            Console(highlight=False).print(shown)
    if counts["rows"]:
        rest = f" --output writes all; the first {_SHOWN_ROWS} are shown." * (
            not output and counts["rows"] > _SHOWN_ROWS
        )
        notes.print(f"Rows: {counts['rows']:,}. With an error: {counts['failed']:,}.{rest}")
    return counts["failed"]


def _answers(
    explainer: Explainer, asked: JobRequest, records: Path, progress: Progress, counts: dict[str, int]
) -> Iterator[TableResults]:
    """Answer the rows in steps that grow for as long as they are quick."""
    pieces = settled_pieces(explainer.model, records, asked.decimal_mark, asked.numeric_columns)
    first = next(pieces())
    per_record = {name: column_for(first, str(given), name) for name, given in asked.per_record.items()}
    refuse_if_all_fail(explainer, pieces(), per_record)
    total = None if progress.disable else sum(map(len, pieces()))
    bar = progress.add_task(asked.options.task.capitalize(), total=total)
    size = 1
    for table in pieces():
        while True:
            started = time.perf_counter()
            part, table = table.take(slice(size)), table.take(slice(size, None))
            yield (answers := TableResults(explainer, asked.options, part, counts["rows"], per_record))
            size *= 4 if time.perf_counter() - started < _STEP_SECONDS and len(part) == size else 1
            counts["rows"] += len(part)
            counts["failed"] += len(answers.errors)
            progress.advance(bar, len(part))
            if not len(table):
                break


def _write(answers: Iterable[TableResults], path: Path) -> None:
    kind: Any = path.suffix[1:]
    if kind in ("json", "jsonl"):
        lines = (line for some in answers for line in some.lines())
        with path.open("wb") as file:
            if kind == "jsonl":
                file.writelines(line + b"\n" for line in lines)
            else:
                file.write(b'{"results":[\n' + next(lines, b""))
                file.writelines(b",\n" + line for line in lines)
                file.write(b"\n]}\n")
        return
    parts = []
    for index, some in enumerate(answers):
        parts.append(path.with_name(f"{index}.part"))
        some.frame().write_parquet(parts[-1], compression="lz4")
    write_table(scan_parts(parts), path, kind)


def _results_grid(answers: Iterable[TableResults]) -> Grid:
    grid = Grid("Row", "Result", box=box.SIMPLE_HEAD, leading=1)
    for some in answers:
        for _, line in zip(range(_SHOWN_ROWS - grid.row_count), some.lines(), strict=False):
            result = orjson.loads(line)
            faults = [fault["message"] for fault in result.get("error", {}).get("errors", [])]
            text = Text(" ".join(["Error:", *faults]), "red") if faults else Text(result["alt_text"])
            grid.add_row(str(result["row"]), text)
    return grid


def _importance_grid(report: dict[str, Any]) -> Grid:
    notes = "\n".join([report["question"], *(warning["message"] for warning in report["warnings"])])
    grid = Grid("Shuffled", f"Worsens {report['metric']} by", "95% interval", box=box.SIMPLE_HEAD, caption=Text(notes))
    for kind in ("features", "groups", "correlated_groups"):
        for player in report[kind]:
            interval = " to ".join(f"{end:.4g}" for end in player["interval"] or ())
            grid.add_row(Text(player["label"]), f"{player['importance']:.4g}", interval)
        grid.add_section()
    return grid
