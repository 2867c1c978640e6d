"""What a chart says, apart from how it is drawn. The same rows make its picture and its table."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Span = tuple[float, float]


@dataclass(frozen=True)
class Row:
    """An arrow points from `start` to `end`; a bar has no direction; a dot marks `end`; a heading has no mark."""

    label: str
    shape: Literal["arrow", "bar", "dot", "heading"] = "heading"
    start: float = 0
    end: float | None = None
    figure: str = ""  # written beside the mark
    notes: Sequence[str] = ()  # written beside the label, or under it
    whisker: Span | None = None
    box: Span | None = None
    cells: Sequence[str] = ()  # in the table, after the label

    @property
    def extent(self) -> list[float]:
        if self.end is None:
            return []
        return [self.end, *([] if self.shape == "dot" else [self.start]), *(self.whisker or ()), *(self.box or ())]


@dataclass(frozen=True)
class Curve:
    label: str
    points: Sequence[tuple[float, float]]  # a share from 0 to 1, and a value


@dataclass(frozen=True)
class Chart:
    """With `curves`, those are drawn, and the rows are only the table."""

    title: str
    description: str
    axis: str  # the values' unit
    columns: Sequence[str]  # the table's
    rows: Sequence[Row]
    key: str = ""  # how to read the marks
    rule: float | None = None  # a line across the chart, at zero or a threshold
    is_waterfall: bool = False
    curves: Sequence[Curve] = ()

    @property
    def extent(self) -> list[float]:
        values = [value for row in self.rows for value in row.extent]
        values += [value for curve in self.curves for _, value in curve.points]
        return values + ([] if self.rule is None else [self.rule])
