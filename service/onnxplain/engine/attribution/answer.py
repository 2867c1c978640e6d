"""Put a request's question to its method, from one baseline."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from onnxplain.contract.attributions import AttributionOptions, BaselineChoice, BaselineInfo
from onnxplain.contract.base import Scale, in_locale
from onnxplain.engine.arrays import Floats, Ints, Rows
from onnxplain.engine.attribution.axes import Axes
from onnxplain.engine.attribution.loss import loss_function, match_labels
from onnxplain.engine.attribution.methods import METHODS
from onnxplain.engine.attribution.players import Players
from onnxplain.engine.attribution.question import Estimate, Game, Question
from onnxplain.engine.background.baselines import Baseline, choose_baseline
from onnxplain.engine.model.function import Function, predict_or_nan
from onnxplain.engine.model.model import Model, hash_rows
from onnxplain.errors import InvalidRecords, NotApplicable


class Answer:
    """`outputs`, `baseline_values` and `residuals` have an entry for each record; the last two may be NaN."""

    def __init__(self, model: Model, options: AttributionOptions, rows: Rows, choice: BaselineChoice) -> None:
        self._model, self._options = model, options
        self.scale: Scale = options.scale or model.info.scales[0]
        self.baseline = choose_baseline(model, choice) if options.method.needs_baseline else None
        if self.scale == "loss":
            self._ask_by_label(rows)
        else:
            key = ("game", self.scale, options.class_, self.baseline and self.baseline.hash, options.grouped)
            self.game = model.cached(key, lambda: self._new_game(model.function(self.scale, options.class_)))
            kept = len(self.game.kept)
            self.outputs, self.baseline_values, self.estimate = self._ask(rows)
            if len(self.game.kept) > kept:
                model.update_size(key)
        values = self.estimate.values
        self.residuals = values.sum(axis=1, where=values == values) - (self.outputs - self.baseline_values)

    def baseline_info(self, index: int) -> BaselineInfo | None:
        value, baseline, source = self.baseline_values[index], self.baseline, self._model.spec.background.source
        if baseline is not None:
            wording = None if source is None or baseline.kind == "records" else in_locale(source, self._options.locale)
            return BaselineInfo(
                value=value, kind=baseline.kind, rows=len(baseline.rows), hash=baseline.hash, source=wording
            )
        if self.estimate.references is None or np.isnan(value):
            return None
        return BaselineInfo(value=value, kind="zero", rows=1, hash=hash_rows(self.estimate.references[index]))

    def _new_game(self, function: Function) -> Game:
        model, baseline = self._model, self.baseline or Baseline.of("zero", self._model.probes[:0])
        players = Players.of(model.features.names, model.spec.groups if self._options.grouped else {})
        game = Game(function, baseline.rows, players, model.cached("axes", lambda: Axes.of(model)))
        if self.baseline and not np.isfinite(game.baseline_value):
            raise NotApplicable(
                f"The model's {self.scale} is not finite on the baseline. Use another scale or baseline."
            )
        return game

    def _ask(self, rows: Rows) -> tuple[Floats, Floats, Estimate]:
        game, method = self.game, self._options.method
        outputs = game.function.outputs(rows)
        estimate = METHODS[method.name](Question(game, rows, outputs, self._options.seed, self.scale), method)
        if estimate.references is None:
            return outputs, np.full(len(rows), game.baseline_value), estimate
        at_references = predict_or_nan(game.function.predict, estimate.references)
        return outputs, np.where(np.isfinite(at_references), at_references, np.nan), estimate

    def _ask_by_label(self, rows: Rows) -> None:
        """Each label has a loss function, and so a game, of its own."""
        labels, parts, places = match_labels(self._model, self._options.labels or []), [], []
        for label in dict.fromkeys(labels) or [0]:
            self.game = self._new_game(loss_function(self._model, label))
            places.append(np.flatnonzero([other == label for other in labels]))
            try:
                parts.append(self._ask(rows[places[-1]]))
            except InvalidRecords as error:
                faults = [replace(fault, record=int(places[-1][fault.record or 0])) for fault in error.faults]
                raise InvalidRecords(faults) from None
        outputs, baseline_values, estimates = zip(*parts, strict=True)
        order = np.argsort(np.concatenate(places))
        self.outputs, self.baseline_values = np.concatenate(outputs)[order], np.concatenate(baseline_values)[order]
        self.estimate = _join(estimates, order)


def _join(estimates: Sequence[Estimate], order: Ints) -> Estimate:
    """Put the same method's estimates end to end, and then in `order`."""
    located = [(estimate, at) for estimate in estimates for at in range(len(estimate.values))]

    def joined(parts: Sequence[Any]) -> Any:
        first = parts[0]
        if isinstance(first, dict):
            return {name: joined([part[name] for part in parts]) for name in first}
        return None if first is None else np.concatenate(parts)[order]

    def perturbed(index: int) -> Any:
        estimate, at = located[order[index]]
        return estimate.perturbed and estimate.perturbed(at)

    arrays = vars(estimates[0]).keys() - {"flags", "perturbed"}
    flags = zip(*(estimate.flags for estimate in estimates), strict=True)
    return Estimate(
        **{name: joined([getattr(estimate, name) for estimate in estimates]) for name in arrays},
        flags=[alike[0]._replace(raised=joined([flag.raised for flag in alike])) for alike in flags],
        perturbed=estimates[0].perturbed and perturbed,
    )
