"""A batch of counterfactuals."""

from abc import abstractmethod
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import polars as pl

from onnxplain.contract.columns import COST, OUTPUT, STATUS
from onnxplain.contract.counterfactuals import Counterfactual, CounterfactualOptions, Option, Status
from onnxplain.python.batches.base import Batch, Floats, counted


class WaysForward(NamedTuple):
    """What the search found for one record."""

    lower_bound: float | None
    options: list[Option]
    closest: Option | None


class Counterfactuals(Batch[CounterfactualOptions, Counterfactual]):
    """`outputs`, `statuses` and `costs` have an entry for each record. A cost is the first option's, or NaN."""

    if TYPE_CHECKING:  # A subclass has each of these as a field or a property.

        @property
        def statuses(self) -> list[Status]: ...
        @property
        def costs(self) -> Floats: ...

    @abstractmethod
    def _ways_forward(self) -> Iterable[WaysForward]: ...

    def columns(self) -> dict[str, Any]:
        return {OUTPUT: self.outputs, **self.advice_columns(), "warnings": self.warning_column()}

    def _headline(self) -> list[str]:
        return counted(self.statuses)

    def advice_columns(self) -> dict[str, pl.Series]:
        """Return the columns that a decision's table has too."""
        found = list(self._ways_forward())
        columns = {
            STATUS: pl.Series(self.statuses, dtype=pl.String),
            COST: pl.Series(self.costs, nan_to_null=True),
            "lower_bound": pl.Series([ways.lower_bound for ways in found], dtype=pl.Float64),
        }
        for place in range(self.options.count):
            options = [ways.options[place] if place < len(ways.options) else None for ways in found]
            columns |= _option_columns(f"option.{place + 1}", options)
        return columns | _option_columns("closest", [ways.closest for ways in found])


def _option_columns(name: str, options: list[Option | None]) -> dict[str, pl.Series]:
    """`options` has an entry for each record."""
    columns = {
        "changes": pl.Series([each and _shorthand(each) for each in options], dtype=pl.String),
        "cost": pl.Series([each and each.cost for each in options], dtype=pl.Float64),
        "output": pl.Series([each and each.output.value for each in options], dtype=pl.Float64),
        "in_support": pl.Series([each and each.in_support for each in options], dtype=pl.Boolean),
        "holds_if_exceeded": pl.Series([each and each.holds_if_exceeded for each in options], dtype=pl.Boolean),
    }
    return {f"{name}.{part}": cells for part, cells in columns.items()}


def _shorthand(option: Option) -> str:
    return "; ".join(
        f"{change.feature}: {change.from_} -> {change.to}" + (" (derived)" if change.derived else "")
        for change in option.changes
    )
