"""What every report shares. A report is a task whose result describes a whole file.

To add one, declare its options and result in a file beside this, write its `Report` in a folder under reports/, and
list it in contract/tasks.py and reports/catalogue.py. Jobs, the command line and the console then have it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from pydantic import Field

from onnxplain.contract import limits
from onnxplain.contract.base import Text
from onnxplain.contract.displayed import Displayed
from onnxplain.contract.options import Options
from onnxplain.contract.results import Notice, Provenance
from onnxplain.contract.retained_sources import RetainedSource
from onnxplain.contract.summaries import Interval
from onnxplain.errors import Fault


class ReportOptions(Options):
    """The base of a report's options."""

    title: ClassVar[Text]  # the report's name in the console
    about: ClassVar[Text]  # one sentence on the question that it answers

    label: str | None = Field(None, description="The column that holds each row's true class or value.")
    rows: int = Field(10_000, ge=2, le=limits.BACKGROUND_ROWS, description="A longer file is sampled down to this.")
    by: str | None = Field(None, description="A column, `predicted_class`, `confidence` or `error_type`.")
    seed: int = Field(0, ge=0, lt=2**32)

    @property
    def numeric_columns(self) -> list[str]:
        """The columns besides the features that may be read as numbers."""
        return [self.label] if self.label else []


@dataclass(frozen=True)
class TableRow:
    label: str
    cells: Sequence[str | int | float | Interval]


@dataclass(frozen=True)
class Bars:
    """Which of each row's cells to draw, by their index."""

    value: int
    interval: int | None = None


@dataclass(frozen=True)
class Lines:
    """A line for each of `series`, through the rows, with a band for its interval. Its column's heading names it."""

    series: Sequence[Bars]
    axis: Text  # the values' unit
    # Where each row lies across the page. One at None is written under the chart. By default they are evenly spaced.
    places: Sequence[float | None] | None = None


@dataclass(frozen=True, kw_only=True)
class ResultTable:
    """Some of a report's figures, for people to read."""

    name: str  # the `part` that names its chart
    title: Text
    columns: Sequence[Text]  # the heading of the rows' labels, and then of each cell
    sections: Sequence[Sequence[TableRow]]
    bars: Bars | None = None  # With these, the table is also a chart.
    lines: Lines | None = None  # Or with these.


class ReportResult(Displayed):
    """The base of a report's result."""

    failed: int = Field(0, description="The file's rows that have a fault, and were left out.")
    errors: list[Fault] = Field([], description="Their first 10,000 faults, by row from 0. A job's `results` has all.")
    retained_id: str | None = Field(
        None, exclude_if=lambda value: value is None, description="Present if its job retained it."
    )
    other_models: dict[str, list[str]] | None = Field(
        None,
        exclude_if=lambda value: value is None,
        description="Present if a retained report names further models: the name that each was asked under, by its id.",
    )
    retained_sources: list[RetainedSource] = Field(
        [], exclude_if=lambda value: not value, description="Present if its job's input was retained results."
    )

    if TYPE_CHECKING:  # Each result declares these itself, so that they come last in its JSON.
        by: str | None
        warnings: list[Notice]
        provenance: Provenance

    def tables(self) -> list[ResultTable]:
        """Return what the console and the command line show."""
        return []

    def notes(self) -> list[Text]:
        """Return what a reader must know to understand the tables."""
        return []
