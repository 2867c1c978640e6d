"""A batch of attributions."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from onnxplain.contract.attributions import Attribution, AttributionOptions
from onnxplain.contract.columns import ATTRIBUTION, OUTPUT
from onnxplain.python.batches.base import Batch, Bools, Floats
from onnxplain.python.shap_export import to_shap

if TYPE_CHECKING:
    import shap


@dataclass(frozen=True, kw_only=True)
class MethodColumns:
    """What the table holds beside the values, which depends on the method and its options."""

    diagnostics: Mapping[str, NDArray[Any]]  # each (records,)
    std_errors: Floats | None  # (records, players), like each of the next two
    details: Mapping[str, Floats]
    comparisons: Sequence[Floats]
    interactions: Floats | None  # (records, pairs), in the order of `itertools.combinations`


class Attributions(Batch[AttributionOptions, Attribution]):
    """`values` and `std_errors` are (records, players), in the order of `players`; a value is NaN for no gradient.

    `outputs`, `baseline_values`, `residuals` and `exact` have an entry for each record.
    """

    if TYPE_CHECKING:  # A subclass has each of these as a field or a property.

        @property
        def players(self) -> list[str]: ...
        @property
        def values(self) -> Floats: ...
        @property
        def std_errors(self) -> Floats: ...
        @property
        def baseline_values(self) -> Floats: ...
        @property
        def residuals(self) -> Floats: ...
        @property
        def exact(self) -> Bools: ...

    @abstractmethod
    def _method_columns(self) -> MethodColumns: ...

    @abstractmethod
    def _feature_values(self) -> dict[str, NDArray[Any]]:
        """Return what the records hold: floats with NaN for a number, and names with None for a category."""

    def columns(self) -> dict[str, Any]:
        own = self._method_columns()
        columns: dict[str, Any] = {
            OUTPUT: self.outputs,
            "baseline": self.baseline_values,
            "completeness_residual": self.residuals,
            "exact": self.exact,
            **own.diagnostics,
            "warnings": self.warning_column(),
        }
        tables = {ATTRIBUTION: self.values, "std_error": own.std_errors, **own.details}
        tables |= {f"comparison.{number}": values for number, values in enumerate(own.comparisons, 1)}
        for kind, table in tables.items():
            columns |= {f"{kind}.{name}": table[:, at] for at, name in enumerate(self.players) if table is not None}
        if own.interactions is not None:
            pairs = zip(combinations(self.players, 2), own.interactions.T, strict=True)
            columns |= {f"interaction.{one}.{other}": column for (one, other), column in pairs}
        return columns

    def to_shap(self) -> shap.Explanation:
        """Return the values for shap's plots, with a column for each player. It needs the package shap.

        A category's `data` is its name, and a group's lists its features' values. `base_values` are NaN for a method
        whose values do not lead from the baseline to the output, so that no waterfall states a false output.
        """
        adds_up = self.options.method.sums_to_output
        return to_shap(
            self.info,
            self.players,
            self._feature_values(),
            grouped=self.options.grouped,
            values=self.values,
            base_values=self.baseline_values if adds_up else np.full(len(self), np.nan),
            std_errors=self.std_errors,
        )

    def _headline(self) -> list[str]:
        exact = int(self.exact.sum())
        exactness = "exact" if exact == len(self) else f"{exact:,} exact" if exact else "not exact"
        return [f"{len(self.players):,} players", f"{self.options.method.name} on {self.options.scale}", exactness]
