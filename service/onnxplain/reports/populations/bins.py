"""Put a column's values into bins: bands of numbers or categories, and then the values that have no order."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from onnxplain.engine.arrays import Bools, Floats, Ints
from onnxplain.engine.model.features.features import Feature


class BinName(NamedTuple):
    kind: Literal["band", "category", "unseen", "special", "missing"]
    name: str | None


def quantities(feature: Feature, column: Floats) -> Floats:
    """Return the values that fall into bands. A category has none."""
    return column[:0] if feature.codes else column[~np.isnan(column) & ~np.isin(column, feature.special)]


def quantile_edges(numbers: Floats, bands: int) -> list[float]:
    """Return the edges between bands of equal size, with ties merged."""
    if not len(numbers):
        return []
    return list(map(float, np.unique(np.quantile(numbers, np.arange(1, bands) / bands))))


@dataclass(frozen=True, eq=False)
class Bins:
    """A band includes its upper edge. Missing values have the last bin."""

    edges: Floats
    feature: Feature | None = None  # None for the output

    @property
    def bands(self) -> int:
        return 0 if self.feature and self.feature.codes else len(self.edges) + 1

    @property
    def names(self) -> list[BinName]:
        names = [BinName("band", str(band + 1)) for band in range(self.bands)]
        if self.feature and self.feature.codes:
            names += [*(BinName("category", name) for name in self.feature.codes), BinName("unseen", None)]
        elif self.feature:
            names += [BinName("special", f"{value:.15g}") for value in self.feature.special]
        return [*names, BinName("missing", None)]

    def __len__(self) -> int:
        if self.feature is None:
            return self.bands + 1
        return len(self.feature.codes) + 2 if self.feature.codes else self.bands + len(self.feature.special) + 1

    def place(self, column: Floats, is_unseen: Bools | None = None) -> Ints:
        """Return each value's bin."""
        if self.feature and self.feature.codes:
            codes = np.array([*self.feature.codes.values()])
            order = np.argsort(codes)
            places = order[np.searchsorted(codes[order], column).clip(max=len(codes) - 1)]
        else:
            places = np.searchsorted(self.edges, column)
            for at, value in enumerate(self.feature.special if self.feature else ()):
                places[column == value] = self.bands + at
        places[np.isnan(column)] = len(self) - 1
        if is_unseen is not None:
            places[is_unseen] = len(self) - 2
        return np.asarray(places)

    def coarser(self, bands: int) -> Bins:
        """Merge neighbouring bands, to leave about this many at most."""
        step = -(-len(self.edges) // bands) or 1
        return Bins(self.edges[step - 1 :: step], self.feature)


def count_bins(places: list[Ints], bins: list[Bins], rows: Ints, weights: Floats | None = None) -> Floats:
    """Return the counts of some rows in every column's bins, end to end."""
    counts = [np.bincount(column[rows], weights, len(own)) for column, own in zip(places, bins, strict=True)]
    return np.concatenate(counts, dtype=np.float64)


def split_counts(counts: Floats, bins: list[Bins]) -> list[Floats]:
    """Undo the joining in `count_bins`."""
    return np.split(counts, np.cumsum([len(own) for own in bins[:-1]], dtype=int))
