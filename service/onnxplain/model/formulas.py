"""The spec's `derived` features and `rules`, worked out on rows."""

from collections.abc import Callable
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np

from onnxplain.arrays import Floats, Rows
from onnxplain.contract.spec import Spec
from onnxplain.errors import Fault, InvalidSpec, listing
from onnxplain.model.features import Features

Compute = Callable[[Rows, Rows], Any]


def equal(left: Any, right: Any) -> Any:
    """Equal but for binary rounding, so that 3 · 0.1 <= 0.3 holds as its author meant."""
    return (left == right) | (np.abs(left - right) <= 1e-12 * np.minimum(np.abs(left), np.abs(right)))


def round_half_away(value: Any, decimals: Any = 0) -> Any:
    """Halves go away from zero, as in SQL."""
    return np.trunc(value * 10.0**decimals + np.copysign(0.5, value)) / 10.0**decimals


@dataclass(frozen=True)
class Formula:
    text: str
    reads: list[int]  # features of the row itself
    reads_original: list[int]
    is_condition: bool
    _compute: Compute

    def __call__(self, rows: Rows, original: Rows) -> Floats:
        """Return a number for each row: 1 or 0 for a condition, and NaN where it reads a missing value or has none.

        `original` holds the unchanged record: one row, or one for each of `rows`.
        """
        with np.errstate(all="ignore"):
            values = np.broadcast_to(self._compute(rows, original), len(rows))
        missing = np.isnan(rows[:, self.reads]).any(axis=1) | np.isnan(original[:, self.reads_original]).any(axis=1)
        return np.where(missing | ~np.isfinite(values), np.nan, values)


class Formulas:
    def __init__(self, spec: Spec, features: Features) -> None:
        self.rules = [_parse(text, features) for text in spec.rules]
        if vague := [rule.text for rule in self.rules if not rule.is_condition]:
            raise InvalidSpec(f"A rule must be a condition, such as 'debt <= 10 * income': see {listing(vague)}.")
        derived = {features.position[name]: _parse(text, features) for name, text in spec.derived.items()}
        try:
            order = TopologicalSorter({index: formula.reads for index, formula in derived.items()}).static_order()
            # By feature, each after the ones that it reads.
            self.derived = {index: derived[index] for index in order if index in derived}
        except CycleError as error:
            names = listing(dict.fromkeys(features.names[index] for index in error.args[1]))
            raise InvalidSpec(
                f"{names} cannot be derived from itself. Write original.NAME for its old value."
            ) from None
        self._names = features.names

    def derive(self, rows: Rows, original: Rows) -> None:
        """Recompute, in place, the derived features of rows that were changed from `original`."""
        for index, formula in self.derived.items():
            rows[:, index] = formula(rows, original)

    def complete(self, rows: Rows) -> list[Fault]:
        """Fill in, in place, the derived features that records left out, and report those that they contradict."""
        faults = []
        for index, formula in self.derived.items():
            name, given, computed = self._names[index], rows[:, index], formula(rows, rows)
            agrees = np.isnan(given) | np.isnan(computed) | np.isclose(given, computed, rtol=1e-5, atol=0)
            for decimals in range(2, 7):  # ratios are often stored rounded
                agrees |= equal(given, round_half_away(computed, decimals))
            for row in np.flatnonzero(~agrees).tolist():
                cause = f"{name} is {given[row]:.10g}, but {formula.text} gives {computed[row]:.10g}."
                faults.append(Fault(f"{cause} Correct it, or leave it out.", row, name))
            rows[:, index] = np.where(np.isnan(given), computed, given)
        return faults


def _parse(text: str, features: Features) -> Formula:
    from onnxplain.model.expressions import Parser  # sqlglot is slow to import, and many specs have no expression

    return Parser(text, features).formula()
