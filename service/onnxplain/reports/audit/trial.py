"""A trial is the experiment behind one or two checks. It is repeated for each of its variants, on blocks of rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from onnxplain.contract.audit import CheckName
from onnxplain.engine.arrays import Floats
from onnxplain.reports.audit.subject import Subject


class Setup(NamedTuple):
    """With no variants the trial is not run, and `note` says why."""

    variants: Sequence[str | int] = (0,)
    note: str | None = None
    applies: bool = True


def not_applicable(note: str) -> Setup:
    return Setup((), note, applies=False)


@dataclass
class Measured:
    figures: Mapping[CheckName, Floats] = field(default_factory=dict)  # one a row; NaN where there is nothing to judge
    totals: Mapping[str, Any] = field(default_factory=dict)  # numbers or arrays, to be summed over the pieces
    obstacle: str | None = None  # why these rows could not be measured


class Trial(NamedTuple):
    checks: tuple[CheckName, ...]
    setup: Callable[[Subject], Setup]
    measure: Callable[[Subject, Any, range], Measured]
    remark: Callable[[Mapping[str, Any]], str] | None = None  # words the totals, for the note
    most_rows: int = 125  # in one piece
