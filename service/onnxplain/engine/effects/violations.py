"""Search a file's rows for two records that differ in one feature, and whose outputs are in the wrong order."""

import math
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from onnxplain.contract.base import Label
from onnxplain.engine.arrays import Bools, Floats, Rows
from onnxplain.engine.effects.cells import Cells, cells_of
from onnxplain.engine.effects.changes import Records, any_rows_with
from onnxplain.engine.effects.spans import NoProof, NumberLine, ordered_codes
from onnxplain.engine.effects.sweeps import Sweep, outputs_with
from onnxplain.engine.model.function import predict_or_nan
from onnxplain.engine.model.model import Model

_QUANTILES = 33
_MAX_CELLS = 4096
_ROUND_NUMBERS = [0, *(sign * 10.0**power for sign in (-1, 1) for power in range(-2, 8))]
# A smaller fall may be rounding: ours where the outputs are read from the sums, and float32's where the graph is run.
_READ_NOISE = 1e-10
_RUN_NOISE = 1e-5


class Violation(NamedTuple):
    is_beyond_file: bool  # One of its two values is outside the range of the file's.
    record: int
    rows: Rows  # with the lower value, and then the higher
    outputs: Floats  # from onnxruntime


def values_to_try(model: Model, label: Label | None, index: int, seen: Floats) -> Floats:
    """Return some of the values `seen` in the file, round numbers, and one for each cell that trees or bins make."""
    feature = model.features[index]
    if feature.codes:
        return ordered_codes(feature)
    line = NumberLine(feature)
    values = np.array(_ROUND_NUMBERS)
    if len(seen):
        values = np.append(values, np.quantile(seen, np.linspace(0, 1, _QUANTILES), method="lower"))
        evenly = np.linspace(seen.min(), seen.max(), _QUANTILES)
        values = np.append(values, [_roundest(*ends, line) for ends in pairwise(evenly.tolist())])
    with suppress(NoProof):
        values = np.append(values, _one_in_each(model.cached(cells_of, label, index), np.unique(seen), line))
    values = np.unique(values[~np.isin(values, feature.special)])
    rows = any_rows_with(model, index, values)
    rows = rows[~model.features.invalid(rows)[:, index]]
    outputs = predict_or_nan(model.function(model.decision_scale, label).predict, rows)
    return np.asarray(rows[np.isfinite(outputs), index])


def _one_in_each(cells: Cells, seen: Floats, line: NumberLine) -> list[float]:
    """Prefer a value that the file has."""
    is_stepped = (cells.first == cells.last).all(axis=0)
    is_edge = cells.crosses_a_split | (cells.first[1:] != cells.last[:-1])[:, is_stepped].any(axis=1)
    ranges = np.column_stack([cells.spans.low[np.append(True, is_edge)], cells.spans.high[np.append(is_edge, True)]])
    values = []
    for low, high in ranges[:: math.ceil(len(ranges) / _MAX_CELLS)].tolist():
        inside = seen[seen.searchsorted(low) : seen.searchsorted(high, "right")]
        values.append(float(inside[len(inside) // 2]) if len(inside) else _roundest(low, high, line))
    return values


def _roundest(low: float, high: float, line: NumberLine) -> float:
    """Return a number with few digits in a range, near its end that is closer to zero."""
    if low <= 0 <= high:
        return 0.0
    if high < 0:
        return -_roundest(-high, -low, line)
    for digits in range(17):
        power = math.floor(math.log10(max(low, min(high, 1)))) - digits
        value = float(f"{math.ceil(low / 10.0 ** max(power, -300))}e{power}")
        if low <= value <= high and (value.is_integer() or not line.is_whole):
            return value
    return low


class Search:
    """`values` are in the feature's order, and `sign` times the output should never fall along them."""

    def __init__(
        self, model: Model, label: Label | None, feature: int, sign: int, values: Floats, is_in_range: Bools
    ) -> None:
        self._model = model
        self._function = model.function(model.decision_scale, label)
        self._feature = feature
        self._sign = sign
        self._values = values
        self._inside = np.flatnonzero(is_in_range)
        self._sweep = Sweep(model, self._function, {feature: values})

    def first_violation(self, records: Records) -> Violation | None:
        """Return the first record that shows one within the file's range, or else the first that shows any."""
        found = None
        for block in self._sweep.blocks(len(records)):
            outputs = self._sign * self._sweep.outputs(records[block])
            outputs[~np.isfinite(outputs)] = np.nan
            if inside := self._confirmed(records, block.start, outputs, is_beyond_file=False):
                return inside
            found = found or self._confirmed(records, block.start, outputs, is_beyond_file=True)
        return found

    def _confirmed(self, records: Records, start: int, outputs: Floats, *, is_beyond_file: bool) -> Violation | None:
        """Try each record's greatest fall on the uploaded graph."""
        places = np.arange(len(self._values)) if is_beyond_file else self._inside
        outputs = outputs[:, places]
        peaks = np.fmax.accumulate(outputs, axis=1)
        noise = (_RUN_NOISE if self._sweep.runs_per_row else _READ_NOISE) * np.maximum(np.abs(peaks), 0.1)
        falls = np.where(peaks - outputs > noise, peaks - outputs, 0)
        for row in np.flatnonzero(falls.any(axis=1)).tolist():
            trough = falls[row].argmax()
            peak = np.flatnonzero(outputs[row, :trough] == peaks[row, trough])[-1]
            pair = self._values[places[[peak, trough]]]
            record = records[start + row : start + row + 1]
            (run,) = outputs_with(self._model, self._function, record, self._feature, pair)
            if self._sign * (run[0] - run[1]) > 0:
                return Violation(is_beyond_file, start + row, record.with_values(self._model, self._feature, pair), run)
        return None
