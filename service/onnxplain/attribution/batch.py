"""Run a method on a batch of records, and word what it returns."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from onnxplain.arrays import Rows
from onnxplain.attribution.players import Players
from onnxplain.attribution.question import Estimate, Game, Question
from onnxplain.attribution.shapley import shapley
from onnxplain.batch import Batch
from onnxplain.contract.attributions import Attribution, AttributionOptions, BaselineInfo
from onnxplain.contract.base import Locale, in_locale
from onnxplain.contract.results import Quantity
from onnxplain.distribution.baselines import choose_baseline
from onnxplain.errors import NotApplicable
from onnxplain.model.model import Model

METHODS: dict[str, Callable[[Question, Any], Estimate]] = {"shapley": shapley}


class Attributions(Batch[AttributionOptions, Attribution]):
    """`values` and `std_errors` are (records, players), in the order of `players`.

    `outputs`, `residuals` and `exact` have an entry for each record, and `baseline_value` serves them all.
    """

    def __init__(self, model: Model, options: AttributionOptions, rows: Rows) -> None:
        super().__init__(model, options, rows)
        self.scale = model.info.scale_for(options.scale)
        self.baseline = choose_baseline(model, options.baseline)
        self._groups = model.spec.groups if options.grouped else {}
        key = ("game", self.scale, options.class_, self.baseline.hash, bool(self._groups))
        game = model.remember(key, self._new_game)
        self.players, self.baseline_value = game.players.names, game.baseline_value
        self.outputs = game.function.outputs(rows)
        self._estimate = METHODS[options.method.name](Question(game, rows, self.outputs, options.seed), options.method)
        self.values, self.std_errors = self._estimate.values, self._estimate.std_errors
        self.exact = self._estimate.exact
        self.residuals = self.values.sum(axis=1) - (self.outputs - self.baseline_value)

    def result(self, index: int) -> Attribution:
        unit, source = self.unit(self.scale, self.options.class_), self.model.spec.background.source
        provenance = self.provenance(
            index,
            model_rows=self._estimate.model_rows[index],
            method=self._request["method"],
            algorithm=self._estimate.algorithms[index],
            seed=self.options.seed,
        )
        record, values = provenance.request["records"][0], self.values[index].tolist()
        errors = [None] * len(values) if self.exact[index] else self.std_errors[index].tolist()
        players = [
            about
            | {"attribution": value, "std_error": error, "unit": unit}
            | {"value": None if about["features"] else record[about["feature"]]}
            for about, value, error in zip(self._about_players, values, errors, strict=True)
        ]
        return Attribution(
            output=Quantity(value=self.outputs[index], scale=self.scale, unit=unit),
            baseline=BaselineInfo(
                value=self.baseline_value,
                kind=self.baseline.kind,
                rows=len(self.baseline.rows),
                hash=self.baseline.hash,
                source=None
                if source is None or self.baseline.kind == "records"
                else in_locale(source, self.options.locale),
            ),
            attributions=sorted(players, key=lambda player: -abs(player["attribution"])),
            exact=bool(self.exact[index]),
            completeness_residual=self.residuals[index],
            warnings=self.warnings(index),
            provenance=provenance,
        )

    def columns(self) -> dict[str, Any]:
        columns = {
            "output": self.outputs,
            "baseline": np.full(len(self), self.baseline_value),
            "completeness_residual": self.residuals,
            "exact": self.exact,
            "warnings": self.ranges.codes(self.rows),
        }
        columns |= {f"attribution.{name}": self.values[:, at] for at, name in enumerate(self.players)}
        if self.scale not in self.model.info.exact_scales or self.options.method.algorithm == "sampling":
            columns |= {f"std_error.{name}": self.std_errors[:, at] for at, name in enumerate(self.players)}
        return columns

    def _new_game(self) -> Game:
        function = self.model.function(self.scale, self.options.class_)
        game = Game(function, self.baseline.rows, Players.of(self.model.features.names, self._groups))
        if not np.isfinite(game.baseline_value):
            raise NotApplicable(
                f"The model's {self.scale} is not finite on the baseline. Use another scale or baseline."
            )
        return game

    @cached_property
    def _about_players(self) -> list[dict[str, Any]]:
        locale = self.options.locale
        key = ("players", bool(self._groups), locale)
        return self.model.remember(key, lambda: [self._about(name, locale) for name in self.players])

    def _about(self, name: str, locale: Locale) -> dict[str, Any]:
        if group := self._groups.get(name):
            return {"feature": name, "label": in_locale(group.label or name, locale), "features": group.features}
        spec = self.model.spec.features[name]
        unit = spec.unit and in_locale(spec.unit, locale)
        return {"feature": name, "label": in_locale(spec.label or name, locale), "features": None, "value_unit": unit}
