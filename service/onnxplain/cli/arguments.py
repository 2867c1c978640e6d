"""What the commands that work on a file of records share."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from onnxplain.errors import InvalidRequest, listing

if TYPE_CHECKING:
    from onnxplain.contract.job_requests import JobRequest

FILE: dict[str, Any] = {"exists": True, "dir_okay": False, "show_default": False}

ModelFile = Annotated[Path, Argument(help="The ONNX file.", **FILE)]
RecordsFile = Annotated[Path, Argument(help="CSV, TSV, JSON, JSON Lines, Parquet or xlsx.", **FILE)]
BackgroundFile = Annotated[Path | None, Option(help="The rows to compare records with.", **FILE)]
SpecFile = Annotated[Path | None, Option(help="The model's spec, as JSON.", **FILE)]
DictionaryFile = Annotated[Path | None, Option(help="A table of the features, laid over the spec.", **FILE)]
CheckFile = Annotated[Path | None, Option(help="Rows with the training library's output as `prediction`.", **FILE)]
LabelColumn = Annotated[str | None, Option(help="The column of true classes or values.")]
DecimalMark = Annotated[str | None, Option(help="'.' or ',': how to read a number such as 1.234 in the records.")]
Request = Annotated[str, Option(help='The task\'s options, as JSON: \'{"method": {"name": "occlusion"}}\'.')]


def parse_request(request: str, **options: Any) -> JobRequest:
    """Read `--request`. The command's other options, where they are given, take precedence."""
    from onnxplain.contract.job_requests import JobRequest

    try:
        fields = {"task": "attributions", **json.loads(request)}
    except ValueError, TypeError:
        raise InvalidRequest('--request must be a JSON object, such as \'{"scale": "probability"}\'.') from None
    if fields.get("retain"):
        raise InvalidRequest("Only the service can retain results. Send the file to it as a job.")
    return JobRequest.model_validate(fields | {name: given for name, given in options.items() if given})


def check_output(output: Path | None, asked: JobRequest, inputs: Iterable[Path | None]) -> None:
    from onnxplain.contract.tasks import REPORTS

    if output is None:
        return
    endings = [".json"] if asked.options.task in REPORTS else [".csv", ".tsv", ".parquet", ".jsonl", ".json"]
    if output.suffix.lower() not in endings:
        raise InvalidRequest(f"For this task, --output must end in {listing(endings)}.")
    if not output.parent.is_dir():
        raise InvalidRequest(f"There is no folder {str(output.parent)!r} to write in.")
    if output.exists() and any(path and output.samefile(path) for path in inputs):
        raise InvalidRequest("--output is one of the input files. Choose another name.")
