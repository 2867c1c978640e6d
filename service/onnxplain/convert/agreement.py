"""Hold a converted graph against the fitted model, and refuse it where they differ."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxplain.contract.checks import check_tolerance
from onnxplain.convert.converter import NotConvertible
from onnxplain.convert.frames import Floats, TrainingFrame
from onnxplain.convert.probes import Probe
from onnxplain.errors import listing

_PROBE_ROWS = 500
_ROWS_FOR_ONE_FEATURE = 50


@dataclass(frozen=True)
class Agreement:
    name: str  # of the fitted model's class
    frame: TrainingFrame
    converted: Callable[[Floats], Floats]  # of rows
    fitted: Callable[[Any], Floats]  # of records like the training frame
    rows: Floats  # training rows
    predictions: Floats  # the fitted model's own, for those
    is_score: bool

    def check_training_rows(self) -> None:
        gaps = self._gaps(self.rows, self.predictions)
        if gaps.any():
            lacking = np.isnan(self.rows[gaps > 0])
            names = [feature.name for feature, own in zip(self.frame.features, lacking.T, strict=True) if own.all()]
            hint = f" Each of them lacks {listing(names)}: is a missing value both None and NaN there, or also ''?"
            raise self._refusal(gaps, "training rows.", hint if names else "")

    def check(self, probe: Probe) -> None:
        """Try all the features at once. If the model refuses that, or differs, try each alone."""
        if not probe.values:
            return
        together = self._try(probe.values, _PROBE_ROWS)
        if together is not None and not together.any():
            return
        alone = {at: self._try({at: values}, _ROWS_FOR_ONE_FEATURE) for at, values in probe.values.items()}
        wrong = {self.frame.features[at].name: gaps for at, gaps in alone.items() if gaps is not None and gaps.any()}
        if wrong:
            gaps = np.concatenate(list(wrong.values()))
            raise self._refusal(gaps, f"rows that {probe.rows_that},", f" in {listing(wrong, 10)}.")
        if together is None:
            together = self._try({at: probe.values[at] for at in alone if alone[at] is not None}, _PROBE_ROWS)
        if together is not None and together.any():
            raise self._refusal(together, f"rows that {probe.rows_that}.", "")

    def refused_categories(self, at: int) -> frozenset[int]:
        """Return those of a feature's categories that no training row has, and that the fitted model refuses."""
        unused = np.setdiff1d(np.arange(len(self.frame.features[at].categories or ())), self.rows[:, at])
        if not len(unused) or self._try({at: unused}, len(unused)) is not None:
            return frozenset()
        return frozenset(int(code) for code in unused if self._try({at: np.array([code])}, 1) is None)

    def _try(self, values: Mapping[int, Floats], count: int) -> Floats | None:
        """Return the gaps on training rows that are given these values, or None if the fitted model refuses them."""
        random = np.random.default_rng(0)
        rows = self.rows[random.integers(len(self.rows), size=count)]
        # Some rows change in a feature or two, so that they still reach deep splits, and some in nearly all.
        shares = np.linspace(1 / max(len(values), 1), 1, count) ** 2 if len(values) > 1 else np.ones(count)
        for at, own in values.items():
            changed = np.flatnonzero(random.random(count) < shares)
            rows[changed, at] = np.resize(random.permutation(own), len(changed))
        try:
            theirs = self.fitted(self.frame.restore(rows))
        except Exception:  # Each library has its own error for a value that it does not take.
            return None
        return self._gaps(rows, theirs)

    def _gaps(self, rows: Floats, theirs: Floats) -> Floats:
        """Return how far each row's output is from the fitted model's, or 0 if that is within rounding."""
        ours = self.converted(rows)[:, -theirs.shape[1] :]
        is_scored = np.isfinite(theirs)
        theirs = np.where(is_scored, theirs, 0)
        gaps = np.nan_to_num(np.abs(ours - theirs), nan=np.inf, posinf=np.inf)
        allowed = check_tolerance(theirs, is_score=self.is_score)
        return np.asarray(np.where(is_scored & (gaps > allowed), gaps, 0).max(axis=1))

    def _refusal(self, gaps: Floats, rows: str, hint: str) -> NotConvertible:
        return NotConvertible(
            f"The converted {self.name} is refused, since it differs from the fitted model by up to {gaps.max():.3g} "
            f"on {np.count_nonzero(gaps):,} of {len(gaps):,} {rows}{hint}"
        )
