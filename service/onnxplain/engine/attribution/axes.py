"""What the methods know of each feature, besides the function's answers."""

from dataclasses import dataclass

import numpy as np

from onnxplain.engine.arrays import Bools, Floats, Rows
from onnxplain.engine.model.model import Model


@dataclass(frozen=True, eq=False)
class Axes:
    names: list[str]
    is_category: Bools
    has_slope: Bools
    deviations: Floats  # standard deviations in the background; 0 where it does not tell

    @classmethod
    def plain(cls, count: int) -> "Axes":
        """Describe so many real numbers."""
        return cls([f"x{at + 1}" for at in range(count)], np.zeros(count, bool), np.ones(count, bool), np.zeros(count))

    @classmethod
    def of(cls, model: Model) -> "Axes":
        features = model.features
        seen = np.zeros((1, len(features))) if model.background is None else model.background
        # Taken from the least value, so that rounding gives a constant feature no spread.
        deviations = np.ma.masked_invalid(seen - np.fmin.reduce(seen)).std(axis=0).filled(0)
        has_slope = np.array([feature.has_slope for feature in model.info.features])
        return cls(features.names, features.is_category, has_slope, deviations)

    def spreads(self, rows: Rows) -> Floats:
        """Return a natural size of change for each cell: its feature's deviation, else its own size, else 1."""
        return np.where(self.deviations > 0, self.deviations, np.where(np.abs(rows) > 0, np.abs(rows), 1.0))
