"""`onnxplain explain`"""

import json
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from onnxplain.errors import InvalidRequest

_FILE: dict[str, Any] = {"exists": True, "dir_okay": False, "show_default": False}


def explain(
    model: Annotated[Path, Argument(help="The ONNX file.", **_FILE)],
    records: Annotated[Path, Argument(help="CSV, TSV, JSON, JSON Lines, Parquet or xlsx.", **_FILE)],
    background: Annotated[Path | None, Option(help="The rows to compare records with.", **_FILE)] = None,
    spec: Annotated[Path | None, Option(help="The model's spec, as JSON.", **_FILE)] = None,
    task: Annotated[str | None, Option(help="Any task of a job.", show_default="attributions")] = None,
    request: Annotated[str, Option(help='The task\'s options, as JSON: \'{"scale": "probability"}\'.')] = "{}",
    label: Annotated[str | None, Option(help="The column of true classes or values.")] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="A .csv, .tsv, .parquet, .jsonl or .json file.", dir_okay=False)
    ] = None,
) -> None:
    """Explain a file of records with no server. The exit status is 3 if some rows had errors."""
    from onnxplain import Explainer
    from onnxplain.cli.batch import check_output, run_batch
    from onnxplain.jobs.requests import JobRequest

    try:
        fields = {"task": "attributions", **json.loads(request)}
    except (ValueError, TypeError):
        raise InvalidRequest('--request must be a JSON object, such as \'{"scale": "probability"}\'.') from None
    asked = JobRequest.parse(fields | {name: given for name, given in (("task", task), ("label", label)) if given})
    check_output(output, asked, [model, records, background, spec])
    if run_batch(Explainer(model, background, spec), asked, records, output):
        raise typer.Exit(3)
