"""What is audited: a model, a method and rows, with the means to ask again under changed conditions."""

from collections.abc import Callable, Hashable
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from cachetools import LRUCache

from onnxplain.contract.audit import AuditOptions
from onnxplain.engine.arrays import Bools, Floats, Rows
from onnxplain.engine.attribution.game import Players
from onnxplain.engine.attribution.task import attribute
from onnxplain.engine.background.baselines import choose_baseline
from onnxplain.engine.explainer import Explainer
from onnxplain.engine.model.features.context import Context
from onnxplain.engine.model.model import Model

_CHUNK_CELLS = 1 << 20


class Explained(NamedTuple):
    """Each has a first axis of records."""

    values: Floats  # in the output's unit, whatever the method's own
    outputs: Floats
    baseline_values: Floats
    residuals: Floats
    fits: Floats | None


class AuditContext:
    def __init__(
        self,
        explainer: Explainer,
        options: AuditOptions,
        rows: Rows,
        shuffled_label_model: Model | None,
        record_context: Context | None = None,
    ) -> None:
        """`record_context` holds the rows' context fields, where their file has them."""
        self.record_context = record_context
        self.explainer = explainer
        self.model = explainer.model
        self.options = options
        self.rows = rows
        self.shuffled_label_model = shuffled_label_model
        self.request = options.attribution
        self.scale = options.scale or self.model.info.scales[0]
        self._own: dict[range, Explained] = {}
        self._variants: LRUCache[Hashable, Model] = LRUCache(1)  # one can take hundreds of megabytes

    @cached_property
    def players(self) -> Players:
        return Players.of(self.model.features.names, self.model.spec.groups if self.options.grouped else {})

    @cached_property
    def baseline(self) -> Rows:
        """A gradient needs no baseline, but the checks need rows to take replacements from."""
        if not self.options.method.needs_baseline and self.model.background is None:
            return self.rows
        return choose_baseline(self.model, self.options.baseline).rows

    def own(self, block: range) -> Explained:
        """Return the answers that users get."""
        if block not in self._own:
            self._own[block] = self.explain(self.rows[block])
        return self._own[block]

    def explain(self, rows: Rows, variant: Model | None = None, **changes: Any) -> Explained:
        """Ask with some options changed. A variant of the model is explained from its own background."""
        if variant:
            changes["baseline"] = "background"
        request = self.request.replace(**changes)
        batch = attribute(
            variant or self.model, request, rows, Context.missing(len(rows), len(self.model.spec.context))
        )
        values = batch.values
        if not request.method.in_output_units:
            # A gradient times the distance from the baseline's mean is in the output's unit.
            values = self.players.totals(values * (rows - np.ma.masked_invalid(self.baseline).mean(0).filled(np.nan)))
        fits = batch.estimate.diagnostics.get("fit_r2")
        return Explained(
            values=values,
            outputs=batch.outputs,
            baseline_values=batch.baseline_values,
            residuals=batch.residuals,
            fits=fits,
        )

    def variant(self, key: Hashable, build: Callable[[], Model]) -> Model:
        if key not in self._variants:
            self._variants.clear()
            self._variants[key] = build()
        return self._variants[key]

    def on_baseline(self) -> Model:
        """Return the model with the audited baseline as its background, for a variant to be made from."""
        return self.model.with_background(
            self.baseline if self.options.method.needs_baseline else self.model.background
        )

    def predict(self, rows: Rows, variant: Model | None = None) -> Floats:
        """Run the whole graph in onnxruntime, on rows that are laid out along several axes."""
        model = variant or self.model
        if self.scale == "raw":  # No tensor holds it.
            predict = model.function("raw", self.options.class_).predict
        else:
            predict = model.engine.predictor(model.head.reading(self.scale, self.options.class_))
        return predict(rows.reshape(-1, rows.shape[-1])).reshape(rows.shape[:-1])

    def mixed_outputs(self, rows: Rows, donors: Rows, replaced: Bools, variant: Model | None = None) -> Floats:
        """Return (records, sets): the mean output with each set of players taken from each of a record's donors.

        `donors` is (records, donors, features), and `replaced` broadcasts to (records, donors, sets, players).
        """
        replaced = np.broadcast_to(replaced, (*donors.shape[:2], *replaced.shape[-2:]))
        chunk_size = max(1, _CHUNK_CELLS // (replaced.shape[2] * rows.shape[1]))
        outputs = np.empty(replaced.shape[:3])
        for at, start in product(range(len(rows)), range(0, donors.shape[1], chunk_size)):
            some = at, slice(start, start + chunk_size)
            mixed = np.where(replaced[some][..., self.players.of_feature], donors[some][:, None], rows[at])
            outputs[some] = self.predict(mixed, variant)
        return np.asarray(outputs.mean(axis=1))

    def responses(self, rows: Rows, donors: Rows, variant: Model | None = None) -> Floats:
        """Return the drop in output when each player alone is replaced. No attribution code takes part in it."""
        alone = np.eye(len(self.players), dtype=bool)
        return np.asarray(self.predict(rows, variant)[:, None] - self.mixed_outputs(rows, donors, alone, variant))

    def random(self, *purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.options.seed, *purpose])

    def donors(self, block: range, count: int) -> Rows:
        """Return (records, count, features): baseline rows, drawn afresh for each record."""
        picks = [np.resize(self.random(1, row).permutation(len(self.baseline)), count) for row in block]
        return self.baseline[np.array(picks)]

    @cached_property
    def spread(self) -> float:
        """The output's standard deviation over the audited rows."""
        outputs = self.predict(self.rows)
        return float(np.ma.masked_invalid(outputs).std() or 0)
