"""A check file beside the graph's outputs, and the means to try a guess on it."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from onnxplain.contract.checks import Trait
from onnxplain.engine.arrays import Bools, Floats, Ints, Predict, Rows
from onnxplain.engine.model.model import Model
from onnxplain.errors import ModelFailed, listing

MANUAL = 'The table "Wrong exports" in the manual (docs/exporting.md) lists the known ones, with their fixes.'
# Past this, float32 cannot hold every whole number.
_LARGE = 2**24


@dataclass(frozen=True)
class Cause:
    finding: str  # in general words, with nothing that the sender chose
    advice: str  # the particulars and the fix, with no value of any row
    trait: Trait | None = None  # the kind of value that fails,
    positions: Sequence[int] = ()  # and in which features


@dataclass(frozen=True, eq=False)
class Comparison:
    model: Model
    header: Sequence[str]  # the check file's
    rows: Rows
    predict: Predict
    ours: Floats
    theirs: Floats
    tolerance: Floats

    @cached_property
    def wrong(self) -> Bools:
        return ~self.agrees(self.ours)

    def gaps(self, outputs: Floats) -> Floats:
        return np.asarray(np.nan_to_num(np.abs(outputs - self.theirs), nan=np.inf, posinf=np.inf))

    def agrees(self, outputs: Floats) -> Bools:
        return self.gaps(outputs) <= self.tolerance

    def confirms(self, outputs: Floats) -> bool:
        """Do a guess's outputs match on every row, and far better than the graph's, so not by a narrow chance?"""
        worst = (self.gaps(outputs) / self.tolerance).max()
        return bool(worst <= 1 and 10 * worst <= (self.gaps(self.ours) / self.tolerance).max())

    def loss(self, outputs: Floats) -> Floats:
        """Sum the rows' gaps along the last axis, in logarithms, so that rows which come right count for most."""
        return np.asarray(np.log1p(np.minimum(self.gaps(outputs) / self.tolerance, 1e30)).sum(axis=-1))

    def score(self, rows: Rows) -> Floats:
        """Run the graph on altered rows, which it may be unable to take."""
        try:
            return self.predict(rows)
        except ModelFailed:
            return np.full(len(rows), np.nan)

    def only(self, chosen: Ints) -> Comparison:
        return replace(
            self,
            rows=self.rows[chosen],
            ours=self.ours[chosen],
            theirs=self.theirs[chosen],
            tolerance=self.tolerance[chosen],
        )

    def sample(self, size: int) -> Comparison:
        """Return some rows at random, the wrong ones first."""
        shuffled = np.random.default_rng(0).permutation(len(self.rows))
        return self.only(shuffled[np.argsort(~self.wrong[shuffled], kind="stable")][:size])

    def names(self, positions: Sequence[int]) -> str:
        return listing(self.model.features.names[position] for position in positions)


class Deadline:
    """Bounds a search, since a graph may be of any width and speed."""

    def __init__(self, seconds: float) -> None:
        self._end = time.monotonic() + seconds

    @property
    def passed(self) -> bool:
        return time.monotonic() > self._end


def cells_with(trait: Trait, rows: Rows) -> Bools:
    if trait == "missing":
        return np.asarray(np.isnan(rows))
    return np.asarray(rows == 0 if trait == "zero" else (rows > _LARGE) | (rows < -_LARGE))
