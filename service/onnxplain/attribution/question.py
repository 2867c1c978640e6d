"""What every method is given, and what it returns."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from onnxplain.arrays import Bools, Floats, Ints, Rows
from onnxplain.attribution.players import Players
from onnxplain.model.function import Columns, Function


class Game:
    """A function, the rows that stand in for absent players, and the players: all but the records.

    It is kept between requests, and with it whatever a method has worked out for it.
    """

    def __init__(self, function: Function, baseline: Rows, players: Players) -> None:
        self.function, self.baseline, self.players = function, baseline, players
        self.column_players = players.of_columns(function.owners)
        self.baseline_outputs = function.predict(baseline)
        self.baseline_value = float(self.baseline_outputs.mean())
        self._kept: dict[Hashable, Any] = {}

    @cached_property
    def baseline_columns(self) -> Columns:
        return self.function.prepare(self.baseline)

    @property
    def nbytes(self) -> int:
        return self.baseline.nbytes + sum(getattr(kept, "nbytes", 0) for kept in self._kept.values())

    def remember(self, key: Hashable, build: Callable[[], Any]) -> Any:
        if key not in self._kept:
            self._kept[key] = build()
        return self._kept[key]


@dataclass(frozen=True)
class Question:
    game: Game
    rows: Rows
    outputs: Floats
    seed: int


@dataclass(frozen=True)
class Estimate:
    values: Floats  # (records, players)
    std_errors: Floats  # the same shape; 0 in an exact record
    exact: Bools  # for each record
    algorithms: list[str]
    model_rows: Ints
