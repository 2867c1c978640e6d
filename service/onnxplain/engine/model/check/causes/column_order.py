"""Look for an order of the columns in which the graph gives the library's predictions.

An order lists, for each place in the graph's inputs, the feature that belongs there. The likely orders are tried
first, then every single swap or move, and then a descent by swaps and moves from several starts.
"""

from collections.abc import Iterable, Iterator
from itertools import chain, islice

import numpy as np

from onnxplain.engine.arrays import Bools, Floats, Ints
from onnxplain.engine.model.check.causes.comparison import Cause, Comparison, Deadline
from onnxplain.engine.model.evidence.column_order import best_fitting_order
from onnxplain.engine.model.evidence.landmarks import find_landmarks

_SECONDS = 5
_DESCENT_ROWS = 48
_FITTED_ROWS = 2_000
_RANDOM_STARTS = 30
_ROWS_AT_ONCE = 1_024
_SHARE_LEFT_WRONG = 0.02


def wrong_column_order(comparison: Comparison) -> Cause | None:
    features = comparison.model.features
    starts = np.cumsum([0, *(port.width for port in features.ports)])
    # An input of one column carries its own name, and text has no meaning in another column.
    places = [
        place
        for port, start in zip(features.ports, starts.tolist(), strict=False)
        if port.width > 1 and port.dtype.kind != "O"
        for place in range(start, start + port.width)
    ]
    order = _Search(comparison, np.array(places)).run() if places else None
    if order is None:
        return None
    moved = np.flatnonzero(order != np.arange(len(order))).tolist()
    left = _wrong_under(comparison, order).sum()
    rows = f"All rows but {left:,} agree" if left else "Every row agrees"
    return Cause(
        "The columns are not in the training order.",
        f"{rows} once the graph is given {comparison.names(order[moved].tolist())} where it now gets "
        f"{comparison.names(moved)}.{_in_short(comparison, order, moved)} Put the background's columns, or the spec's "
        "`inputs`, in that order.",
    )


def _wrong_under(comparison: Comparison, order: Ints) -> Bools:
    return ~comparison.agrees(comparison.score(comparison.rows[:, order]))


def _in_short(comparison: Comparison, order: Ints, moved: list[int]) -> str:
    """Return a sentence, with a leading space, for an order that is easier to say than to list; or nothing."""
    names = comparison.model.features.names
    if [names[feature] for feature in order] == [name for name in comparison.header if name in names]:
        return " That is the order of the check file's own columns."
    for shift, place in ((1, moved[0]), (-1, moved[-1])):
        if len(moved) > 2 and np.array_equal(order[moved], np.roll(moved, shift)) and np.ptp(moved) < len(moved):
            return f" That is, {names[order[place]]!r} moves to column {place + 1}."
    return ""


class _Search:
    def __init__(self, comparison: Comparison, places: Ints) -> None:
        self._comparison = comparison
        self._places = places
        self._as_sent = np.arange(comparison.rows.shape[1])
        self._sample = comparison.sample(_DESCENT_ROWS)
        self._deadline = Deadline(_SECONDS)

    def run(self) -> Ints | None:
        likely = self._likely_orders()
        # Two wrong rows are enough to rule out nearly every order, which lets a wide model try many.
        pair = self._comparison.sample(2)
        screened = (
            order
            for order, outputs in self._scored(pair, chain(likely, self._single_changes()))
            if pair.agrees(outputs).all()
        )
        random = np.random.default_rng(0)
        shuffled = (self._arranged(random.permutation(self._places)) for _ in range(_RANDOM_STARTS))
        descended = map(self._descend, chain(self._starts(), likely, shuffled))
        for order in screened:
            if self._is_confirmed(order):
                return order
            if self._deadline.passed:
                return None
        for order in descended:
            if self._is_confirmed(order):
                return self._without_idle_moves(order)
            if self._deadline.passed:
                break
        return None

    def _likely_orders(self) -> list[Ints]:
        """The check file's own order, which is often the training frame's; by name; and backwards."""
        names = self._comparison.model.features.names
        in_header = {name.strip().casefold(): place for place, name in enumerate(self._comparison.header)}
        places = self._places.tolist()
        return [
            self._arranged(sorted(places, key=lambda place: in_header.get(names[place].casefold(), len(in_header)))),
            self._arranged(sorted(places, key=lambda place: names[place])),
            self._arranged(places[::-1]),
        ]

    def _starts(self) -> Iterator[Ints]:
        """Yield the order that the graph's split points and scaling suggest, if it has any, and the order as sent."""
        model = self._comparison.model
        by_feature = find_landmarks(model.engine, model.probes[0])
        landmarks = [by_feature[place] for place in self._places]
        columns = [column[~np.isnan(column)] for column in self._comparison.rows[:_FITTED_ROWS, self._places].T]
        if any(len(own.all) for own in landmarks):
            yield self._arranged(self._places[best_fitting_order(landmarks, columns)])
        yield self._as_sent

    def _arranged(self, features: Ints | list[int]) -> Ints:
        order = self._as_sent.copy()
        order[self._places] = features
        return order

    def _single_changes(self) -> Iterator[Ints]:
        """Yield every swap and move: those of the first and last columns, and then the nearest first."""
        count = len(self._places)
        for end in (0, count - 1):
            yield from self._changes_of(self._as_sent, end)
        for distance in range(1, count):
            for first in range(1, count - 1 - distance):
                yield from self._changes(self._as_sent, first, first + distance)

    def _changes_of(self, order: Ints, one: int) -> Iterator[Ints]:
        for other in range(len(self._places)):
            if other != one:
                yield from self._changes(order, min(one, other), max(one, other))

    def _changes(self, order: Ints, first: int, last: int) -> Iterator[Ints]:
        """Yield the order with two columns swapped, and with either moved to the other's place."""
        span = self._places[first : last + 1]
        swapped = order.copy()
        swapped[span[[0, -1]]] = order[span[[-1, 0]]]
        yield swapped
        if len(span) > 2:
            for shift in (1, -1):
                moved = order.copy()
                moved[span] = np.roll(order[span], shift)
                yield moved

    def _descend(self, order: Ints) -> Ints:
        """Take each column's best change in turn, until none brings the sample closer."""
        sample = self._sample
        loss = sample.loss(sample.score(sample.rows[:, order]))
        while True:
            before = loss
            for one in range(len(self._places)):
                for trial, outputs in self._scored(sample, self._changes_of(order, one)):
                    if (trial_loss := sample.loss(outputs)) < loss:
                        order = trial
                        loss = trial_loss
            if loss == before:
                return order

    def _scored(self, sample: Comparison, orders: Iterable[Ints]) -> Iterator[tuple[Ints, Floats]]:
        """Yield each order with the sample's outputs under it, while there is time."""
        remaining = iter(orders)
        while not self._deadline.passed and (some := list(islice(remaining, _ROWS_AT_ONCE // len(sample.rows)))):
            outputs = sample.score(np.concatenate([sample.rows[:, order] for order in some]))
            yield from zip(some, outputs.reshape(len(some), -1), strict=True)

    def _is_confirmed(self, order: Ints) -> bool:
        """Does the order put the rows right, but for a few that may have a fault of their own?"""
        if _wrong_under(self._sample, order).mean() > 0.25:
            return False
        whole = self._comparison
        outputs = whole.score(whole.rows[:, order])
        agreeing = np.flatnonzero(whole.agrees(outputs))
        if len(outputs) - len(agreeing) > _SHARE_LEFT_WRONG * whole.wrong.sum():
            return False
        return whole.only(agreeing).confirms(outputs[agreeing])

    def _without_idle_moves(self, order: Ints) -> Ints:
        """Put back each column that can go back, such as one that the graph never reads."""
        deadline = Deadline(_SECONDS / 5)
        wrong = _wrong_under(self._comparison, order)
        for place in self._places.tolist():
            if order[place] != place and not deadline.passed:
                restored = np.where(order == place, order[place], order)
                restored[place] = place
                if np.array_equal(_wrong_under(self._comparison, restored), wrong):
                    order = restored
        return order
