"""What the store holds about a job."""

from datetime import datetime
from typing import Any, Literal

from pydantic import JsonValue

from onnxplain.contract.base import Output
from onnxplain.contract.jobs import State
from onnxplain.contract.problems import ProblemDetails


class Contents(Output):
    """What reading the file found."""

    total: int
    columns: list[str]
    blocks: list[int]  # the first row of each file under records/
    notation: dict[str, Any]
    per_record: dict[str, str]  # the column that stands for each list beside the records
    # For a study, the count of rows in each file under left-out/. Version 0.1.0 kept none.
    left_out: dict[int, int] | None = None


class Manifest(Output):
    format: Literal[1] = 1
    id: str
    run: str
    model_id: str
    model_name: str | None
    request: dict[str, Any]
    versions: dict[str, str]
    created_at: datetime
    contents: Contents


class Plan(Output):
    pieces: list[JsonValue]  # ranges of rows, or a study's own
    keeps_json: bool = False
    started_at: datetime


class End(Output):
    state: State
    error: ProblemDetails | None
    finished_at: datetime
