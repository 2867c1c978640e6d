"""What the store holds about a job."""

from datetime import datetime
from itertools import pairwise
from typing import Any, Literal, Self

from pydantic import Field, JsonValue

from onnxplain.contract.base import Output
from onnxplain.contract.jobs import State
from onnxplain.contract.problems import ProblemDetails
from onnxplain.contract.retained_sources import RetainedSource


class Contents(Output):
    """What reading the file found."""

    total: int
    columns: list[str]
    blocks: list[int]  # the first row of each file under records/
    notation: dict[str, Any]
    per_record: dict[str, str]  # the column that stands for each per-record option
    # For a report, the count of rows in each file under left-out/. Version 0.1.0 kept none.
    left_out: dict[int, int] | None = None
    reference: Contents | None = None  # of a report's second file, whose blocks are under reference/
    is_prepared: bool = False  # whether a report has stored what it works out once for all its chunks

    @classmethod
    def empty(cls) -> Self:
        return cls(total=0, columns=[], blocks=[], notation={}, per_record={})

    def block_rows(self) -> dict[int, range]:
        """Return the rows of each block, by its first row."""
        return {start: range(start, stop) for start, stop in pairwise([*self.blocks, self.total])}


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
    file_name: str | None = None
    other_models: dict[str, list[str]] = {}  # the names that each further model was asked under, by its id
    retained_sources: list[RetainedSource] = []
    former_seals: dict[str, str] = {}  # of the files that store format 1 wrote


class Plan(Output):
    # Ranges of rows, or a report's own. Store format 1 calls them pieces.
    chunks: list[JsonValue] = Field(validation_alias="pieces", serialization_alias="pieces")
    keeps_json: bool = False
    started_at: datetime

    @property
    def steps(self) -> list[str]:
        """The name of each chunk's step, which is its index."""
        return [str(index) for index in range(len(self.chunks))]


class End(Output):
    state: State
    error: ProblemDetails | None
    finished_at: datetime
