"""Collect the ways in which a claimed result differs from the truth."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any

from onnxplain.contract.history import came_later, kind_of
from onnxplain.contract.verification import Difference, Tolerance

# A result, or a part of one, as parsed JSON.
Json = dict[str, Any]

TOLERANCE = Tolerance()

_WORDING = {"alt_text", "text", "with_text", "value_text", "label", "unit", "value_unit", "takes", "source", "warnings"}
# The names in these are features', which may be anything, such as "label".
_BY_FEATURE = {"records", "with", "over"}
_WORK_DONE = {"algorithm", "model_rows"}


def join(path: str, name: str) -> str:
    return f"{path}.{name}".removeprefix(".")


def agree(claimed: Any, recomputed: Any, absolute: float = TOLERANCE.absolute) -> bool:
    if type(claimed) in (int, float) and type(recomputed) is float:
        allowed = absolute + TOLERANCE.relative * abs(recomputed)
        return bool(recomputed - allowed <= claimed <= recomputed + allowed)
    return bool(claimed == recomputed) and isinstance(claimed, bool) == isinstance(recomputed, bool)


def attribution_tolerance(player: Json) -> float:
    """A gradient per dollar may be smaller than the absolute tolerance, so it is held to its own error or size."""
    details = player.get("details") or {}
    if all(details.get(name) is None for name in ("step", "probe", "noise")):
        return TOLERANCE.absolute
    if details["step"] is None:  # It is from the graph.
        return float(min(TOLERANCE.absolute, abs(player["attribution"]) / 100 + 2 * (player["std_error"] or 0)))
    return float(min(TOLERANCE.absolute, 2 * (details["numerical_error"] or player["std_error"] or 0)))


def differences(
    claimed: Any, recomputed: Any, path: str = "", absolute: float = TOLERANCE.absolute
) -> Iterator[Difference]:
    """Compare two JSON values in full. An absent field is a null one."""
    if isinstance(claimed, dict) and isinstance(recomputed, dict):
        for name in recomputed | claimed:
            tolerance = attribution_tolerance(recomputed) if name == "attribution" else absolute
            yield from differences(claimed.get(name), recomputed.get(name), join(path, name), tolerance)
    elif isinstance(claimed, list) and isinstance(recomputed, list):
        for index, (one, other) in enumerate(zip_longest(claimed, recomputed)):
            yield from differences(one, other, f"{path}[{index}]")
    elif not agree(claimed, recomputed, absolute):
        yield Difference(path=path, claimed=claimed, recomputed=recomputed)


@dataclass
class Findings:
    """What was found of a result. `checked` and `not_checked` hold sentences, in order."""

    task: str
    differences: list[Difference] = field(default_factory=list)
    checked: list[str] = field(default_factory=list)
    not_checked: list[str] = field(default_factory=list)

    def differ(self, path: str, claimed: Any, recomputed: Any) -> None:
        self.differences.append(Difference(path=path, claimed=claimed, recomputed=recomputed))

    def expect(self, path: str, claimed: Any, recomputed: Any, absolute: float = TOLERANCE.absolute) -> None:
        self.differences += differences(claimed, recomputed, path, absolute)

    def compare(self, path: str, claimed: Any, recomputed: Any, apart: Collection[str] = ()) -> None:
        """Compare two values, but for their wording and the fields that came later.

        The fields in `apart` must be present, and their values are the caller's to check.
        """
        if isinstance(claimed, dict) and isinstance(recomputed, dict):
            self._compare_fields(path, claimed, recomputed, apart)
        elif isinstance(claimed, list) and isinstance(recomputed, list):
            for index, (one, other) in enumerate(zip_longest(claimed, recomputed)):
                self.compare(f"{path}[{index}]", one, other)
        else:
            self.expect(path, claimed, recomputed)

    def _compare_fields(self, path: str, claimed: Json, recomputed: Json, apart: Collection[str]) -> None:
        holder = path.rpartition(".")[2].partition("[")[0] or kind_of(self.task)
        for name in recomputed | claimed:
            place = join(path, name)
            truth = recomputed.get(name)
            if name not in claimed:
                if truth is not None and not came_later(holder, name):
                    self.differ(place, None, truth)
            elif name in _BY_FEATURE or name not in recomputed:
                self.expect(place, claimed[name], truth)
            elif name not in {*_WORDING, *_WORK_DONE, *apart}:
                self.compare(place, claimed[name], truth)
