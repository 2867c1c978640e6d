"""An experiment measures one or two checks. It is repeated for each of its variants, on blocks of rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self

import orjson

from onnxplain.contract.audit import CheckName
from onnxplain.engine.arrays import Floats
from onnxplain.reports.audit.context import AuditContext


@dataclass(frozen=True, kw_only=True)
class Criterion:
    """What a check's figure is, and its default limit."""

    name: CheckName
    measure: str
    passes_if: Literal["<=", ">="]
    limit: float
    by_worst_row: bool = False  # the figure is the worst row's, and not the mean


class Applicability(NamedTuple):
    """With no variants the experiment is not run, and `note` says why."""

    variants: Sequence[str | int] = (0,)
    note: str | None = None
    applies: bool = True


def not_applicable(note: str) -> Applicability:
    return Applicability((), note, applies=False)


@dataclass
class Measurement:
    """The result of one variant on one block of rows."""

    figures: Mapping[CheckName, Floats] = field(default_factory=dict)  # one a row; NaN where there is nothing to test
    totals: Mapping[str, Any] = field(default_factory=dict)  # numbers or arrays, to be summed over the blocks
    error: str | None = None  # why these rows could not be measured; store format 1 calls it the obstacle

    def to_json(self) -> bytes:
        stored = {"figures": self.figures, "totals": self.totals, "obstacle": self.error}
        return orjson.dumps(stored, default=lambda array: array.tolist())

    @classmethod
    def from_json(cls, data: bytes) -> Self:
        """Arrays come back as lists, with None for NaN."""
        stored = orjson.loads(data)
        return cls(stored["figures"], stored["totals"], stored["obstacle"])


@dataclass(frozen=True, kw_only=True, eq=False)
class Experiment:
    criteria: Sequence[Criterion]
    applicability: Callable[[AuditContext], Applicability]
    measure: Callable[[AuditContext, Any, range], Measurement]  # takes a variant and a block of rows
    remark: Callable[[Mapping[str, Any]], str] | None = None  # describes the totals, for the note
    max_rows: int = 125  # in one block
