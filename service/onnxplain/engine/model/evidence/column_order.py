"""Find a wide input's columns that are named in another order than the model was trained on.

A place in the input has landmarks, which lay among its training values. That a column misses its place's landmarks
proves nothing, since a background may be small or hold declined applicants alone. The evidence is a rearrangement: a
cycle of places that each fit the next one's column, far better in all than they fit their own.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from onnxplain.contract.results import Notice
from onnxplain.engine.arrays import Floats, Ints
from onnxplain.engine.model.evidence.landmarks import Landmarks
from onnxplain.engine.model.function import predict_or_nan
from onnxplain.engine.model.model import Model
from onnxplain.errors import Fault, InvalidModel

_MIN_ROWS = 20
_QUANTILES = (np.arange(16) + 0.5) / 16
_KNOTS = np.linspace(0, 1, 17)
_TAIL_SHARE = 0.2
_LISTED_PLACES = 20

# Gains and costs are in log-likelihood for each landmark. benchmarks/evidence.py counts their false alarms.
_MOVE_COST = 1.5  # Among many columns, some other always fits a place a little better.
_BLIND_MOVE_COST = 3.5  # A place with no landmarks would take any column, so it corroborates nothing.
# A column with fewer rows than this off its commonest value may have a range that the background does not show.
_MIN_VARYING_ROWS = 10
_MAX_GAIN_IF_UNVARYING = 3.0
# Savings and arrears may trade ranges among declined applicants, but not by more than this.
_MAX_GAIN_FROM_SELECTION = 7.0
_SCORED_ROWS = 200


class Rearrangement(NamedTuple):
    gain: float
    column_of: dict[int, int]  # by place: the column that fits it better, where its own clearly does not


def misplaced_columns(model: Model, landmarks: list[Landmarks]) -> Iterator[InvalidModel | Notice]:
    """Yield an error for clear evidence, and a warning where the choice of applicants could account for it."""
    if model.background is None or len(model.background) < _MIN_ROWS:
        return
    clear_gain = 0.6 + 14 / len(model.background) ** 0.5  # A small background strays further by chance.
    columns = [column[~np.isnan(column)] for column in model.background.T]
    start = 0
    for port in model.features.ports:
        places = slice(start, start + port.width)
        moves: dict[int, int] = {}
        is_clear = False
        for found in rearrangements(landmarks[places], columns[places]):
            if found.gain > clear_gain:
                own_moves = {start + place: start + column for place, column in found.column_of.items()}
                moves |= own_moves
                is_clear |= found.gain > _MAX_GAIN_FROM_SELECTION or not _push_one_way(model, landmarks, own_moves)
        faults = _faults(model.features.names, landmarks, columns, moves)
        if is_clear:
            yield _refusal(port.name, faults)
        elif moves:
            yield _warning(port.name, faults)
        start += port.width


def _push_one_way(model: Model, landmarks: list[Landmarks], places: Iterable[int]) -> bool:
    """Does each place's column, against its landmarks, move the output the same way, as selection by outcome would?"""
    assert model.background is not None
    rows = model.background[:_SCORED_ROWS]
    outputs = model.engine.table(model.head.tensors.output)
    own = outputs(rows)[:, -1].mean()
    pushes = []
    for place in places:
        if not model.features[place].codes:
            typical = rows.copy()
            typical[:, place] = np.resize(np.quantile(landmarks[place].all, _QUANTILES), len(rows))
            pushes.append(own - np.nanmean(predict_or_nan(lambda some: outputs(some)[:, -1], typical)))
    return len(set(np.sign(pushes))) == 1


def rearrangements(landmarks: list[Landmarks], columns: list[Floats]) -> Iterator[Rearrangement]:
    """Yield each cycle of the best assignment of columns to places."""
    marks = [own.all for own in landmarks]
    if len(marks) < 2 or not any(map(_misses, marks, columns, strict=True)):
        return
    from scipy.optimize import linear_sum_assignment  # slow to import, and few uploads get this far

    gains = _gains(landmarks, columns)
    is_unvarying = np.array([_varying_rows(column) < _MIN_VARYING_ROWS for column in columns])
    gains[is_unvarying] = gains[is_unvarying].clip(max=_MAX_GAIN_IF_UNVARYING)
    gains -= np.array([_MOVE_COST if len(own) else _BLIND_MOVE_COST for own in marks])[:, None]
    np.fill_diagonal(gains, 0)
    assigned = linear_sum_assignment(gains, maximize=True)[1]
    for cycle in _cycles(assigned):
        column_of = {place: int(assigned[place]) for place in cycle if gains[place, assigned[place]] > 0}
        yield Rearrangement(float(gains[cycle, assigned[cycle]].sum()), column_of)


def best_fitting_order(landmarks: list[Landmarks], columns: list[Floats]) -> Ints:
    """Return the column that fits each place, however slight the gain: a guess for a check file to confirm."""
    from scipy.optimize import linear_sum_assignment  # slow to import

    return np.asarray(linear_sum_assignment(_gains(landmarks, columns), maximize=True)[1])


def _varying_rows(column: Floats) -> int:
    return len(column) - int(np.unique(column, return_counts=True)[1].max(initial=0))


def _misses(marks: Floats, column: Floats) -> bool:
    """Do many landmarks lie outside the column's range, or crowd into one gap between its values?"""
    if not (len(marks) and len(column)):
        return False
    values = np.unique(column)
    slack = 1e-6 * np.abs(marks) + 1e-30
    is_outside = (marks + slack < values[0]) | (marks - slack > values[-1])
    distinct = np.unique(marks)
    fullest_gap = np.bincount(np.searchsorted(values, distinct)).max()
    return bool(is_outside.mean() > 0.25 or fullest_gap >= max(4, 0.4 * len(distinct)))


def _gains(landmarks: list[Landmarks], columns: list[Floats]) -> Floats:
    """Return how much likelier each place's landmarks are under each column than under its own: (places, columns)."""
    marks = [own.all for own in landmarks]
    typical = np.array([np.quantile(own if len(own) else [0], _QUANTILES, method="inverted_cdf") for own in marks])
    fits = np.column_stack([_log_density(column, typical).mean(axis=1) for column in columns])
    counts = np.array([len(np.unique(own)) for own in marks])
    # One split point says less than many. A scaler's constants sum up all the training rows.
    weights = np.where([len(own.scaling) for own in landmarks], 1, counts / (counts + 1))
    return np.asarray(np.nan_to_num(fits - fits.diagonal()[:, None]) * weights[:, None])


def _log_density(column: Floats, points: Floats) -> Floats:
    """A histogram of the column between its quantiles, over a Cauchy curve that stands for the values not seen."""
    if not len(column):
        return np.full(points.shape, np.nan)
    values = np.unique(column)
    knots = np.unique([np.quantile(some, _KNOTS, method="inverted_cdf") for some in (column, values)])
    width = (values[-1] - values[0] or max(abs(values[0]), 1)) / 2
    centre = (values[0] + values[-1]) / 2
    density = _TAIL_SHARE / (np.pi * width * (1 + ((points - centre) / width) ** 2))
    if len(knots) > 1:
        heights = (1 - _TAIL_SHARE) / (len(knots) - 1) / np.diff(knots)
        gaps = (np.searchsorted(knots, points) - 1).clip(0, len(heights) - 1)
        slack = 1e-6 * width
        density += np.where((points >= knots[0] - slack) & (points <= knots[-1] + slack), heights[gaps], 0)
    return np.asarray(np.log(density))


def _cycles(assigned: Ints) -> Iterator[list[int]]:
    waiting = {place for place, column in enumerate(assigned.tolist()) if place != column}
    while waiting:
        cycle = [min(waiting)]
        while assigned[cycle[-1]] != cycle[0]:
            cycle.append(int(assigned[cycle[-1]]))
        waiting.difference_update(cycle)
        yield cycle


def _faults(names: list[str], landmarks: list[Landmarks], columns: list[Floats], moves: dict[int, int]) -> list[Fault]:
    return [
        Fault(
            f"The column named {names[place]!r} runs over {_span(columns[place])}, but its place was trained on "
            f"values around {_span(landmarks[place].all)}. Those values fit {names[column]!r}.",
            feature=names[place],
        )
        for place, column in sorted(moves.items())[:_LISTED_PLACES]
    ]


def _refusal(tensor: str, faults: list[Fault]) -> InvalidModel:
    return InvalidModel(
        f"The columns of the input {tensor!r} are not named in the training order: the graph's split points or scaling "
        "fit other columns than their own. Put the background's columns, or the spec's `inputs`, in the training "
        "order. If they are in it, show that with a `check` file.",
        faults,
        code="wrong_column_order",
    )


def _warning(tensor: str, faults: list[Fault]) -> Notice:
    finding = " ".join(fault.message for fault in faults)
    return Notice(
        code="column_order_unconfirmed",
        message=f"Either the columns of the input {tensor!r} are not in the training order, and every answer is wrong, "
        f"or the background holds one kind of applicant. {finding} A `check` file settles it.",
    )


def _span(numbers: Floats) -> str:
    low, high = np.quantile(numbers, [0.05, 0.95], method="inverted_cdf").round(9) + 0
    return f"{low:,.6g}" if low == high else f"{low:,.6g} to {high:,.6g}"
