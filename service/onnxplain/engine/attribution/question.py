"""What every method is given, and what it returns."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from onnxplain.contract.base import Scale
from onnxplain.engine.arrays import Bools, Columns, Floats, Ints, Rows
from onnxplain.engine.attribution.axes import Axes
from onnxplain.engine.attribution.players import Players
from onnxplain.engine.background.conditional import Conditional
from onnxplain.engine.model.function import Function
from onnxplain.errors import Fault, InvalidRecords, InvalidRequest

Kept = TypeVar("Kept")


class Game:
    """A function, the rows that stand in for absent players, and the players: all but the records.

    It is kept between requests, and with it whatever a method has worked out for it.
    """

    def __init__(self, function: Function, baseline: Rows, players: Players, axes: Axes | None = None) -> None:
        """`baseline` has no rows for a method that needs none."""
        self.function, self.baseline, self.players = function, baseline, players
        self.axes = axes or Axes.plain(len(players.of_feature))
        self.column_players = players.of_columns(function.feature_of_column)
        self.baseline_outputs = function.predict(baseline) if len(baseline) else np.array([np.nan])
        self.baseline_value = float(self.baseline_outputs.mean())
        self.kept: dict[Hashable, Any] = {}

    @cached_property
    def baseline_columns(self) -> Columns:
        return self.function.preprocess(self.baseline)

    @cached_property
    def slope_columns(self) -> Bools:
        """(features with a slope, prepared columns): which columns are each one's."""
        return np.asarray(np.flatnonzero(self.axes.has_slope)[:, None] == self.function.feature_of_column)

    @cached_property
    def conditional(self) -> Conditional:
        return Conditional(self.baseline, self.axes.is_category)

    @property
    def nbytes(self) -> int:
        return self.baseline.nbytes + sum(getattr(kept, "nbytes", 0) for kept in self.kept.values())

    def cached(self, key: Hashable, build: Callable[[], Kept]) -> Kept:
        if key not in self.kept:
            self.kept[key] = build()
        return cast(Kept, self.kept[key])


@dataclass(frozen=True)
class Question:
    game: Game
    rows: Rows
    outputs: Floats
    seed: int
    scale: Scale = "score"

    def random(self) -> np.random.Generator:
        """Start afresh from the seed. Each record does, so that its draws do not depend on its neighbours."""
        return np.random.default_rng(self.seed)


class Flag(NamedTuple):
    """A warning, and where it is raised: by record, or by record and feature, whose name then opens the message."""

    code: str
    message: str
    raised: Bools


@dataclass(frozen=True)
class Estimate:
    """Every array has a first axis of records. NaN is a figure that does not exist."""

    values: Floats  # (records, players)
    std_errors: Floats | None  # the same shape, 0 in an exact record; None if the options rule out any sampling
    exact: Bools
    algorithms: Sequence[str]
    model_rows: Ints
    details: Mapping[str, Floats] = field(default_factory=dict)  # (records, players), by PlayerDetails' or Probe's name
    diagnostics: Mapping[str, NDArray[Any]] = field(default_factory=dict)  # by Diagnostics' name
    flags: Sequence[Flag] = ()
    interactions: Floats | None = None  # (records, pairs), in the order of `itertools.combinations`
    references: Rows | None = None  # each record's own baseline, where the method brings one
    # A record's index to a sample of the rows made for it: (rows, features), or (players, rows, features).
    perturbed: Callable[[int], Rows] | None = None


def require_budget(budget: int, least: int, purpose: str) -> None:
    if budget < least:
        raise InvalidRequest(f"The budget is too small for {purpose}. Set method.budget to {least} or more.")


def require_finite(values: Floats) -> None:
    """Refuse the records whose values, (records, players), are not all numbers."""
    if not (finite := np.isfinite(values).all(axis=1)).all():
        message = "The model gives no finite output on this scale for some mixtures or neighbours of this record."
        raise InvalidRecords([Fault(message, row) for row in np.flatnonzero(~finite).tolist()])


def conditional_estimate(question: Question, values: Floats, errors: Floats, model_rows: int) -> Estimate:
    """Return values from conditional replacement, with the caveat that goes with them."""
    require_finite(values)
    conditional, count = question.game.conditional, len(values)
    message = (
        f"Replacements come from a conditional model: {conditional.name}. A feature that the model never reads can "
        "get credit, if it is related to one that the model does read."
    )
    if conditional.rows_per_term < 10:
        message += " So few rows overstate how far features are related: use a larger baseline."
    return Estimate(
        values,
        errors,
        np.zeros(count, bool),
        ["conditional_sampling"] * count,
        np.full(count, model_rows),
        diagnostics={"conditional_model": np.full(count, conditional.name)},
        flags=[Flag("conditional_replacement", message, np.ones(count, bool))],
    )
