"""Permutation importance, of features, the spec's groups and the groups that the data shows."""

import io
from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from pydantic import JsonValue

from onnxplain.contract.base import Label, Scale, in_locale, parse
from onnxplain.contract.importance import (
    ImportanceOptions,
    ImportanceReport,
    Importances,
    ImportanceSlice,
    Metric,
    PlayerImportance,
)
from onnxplain.contract.results import Notice
from onnxplain.engine.arrays import Bools, Floats, Ints
from onnxplain.engine.background.conditional import Conditional
from onnxplain.engine.explainer import Explainer
from onnxplain.engine.labels import classes_of, positive_class, read_labels
from onnxplain.engine.provenance import build_provenance
from onnxplain.errors import NotApplicable, OverLimit
from onnxplain.reports.base import Report, run_report
from onnxplain.reports.importance.metrics import loss_of
from onnxplain.reports.importance.shuffling import Folds, assign_folds, shuffled_outputs
from onnxplain.reports.statistics import correlated_groups
from onnxplain.summaries.intervals import mean_interval
from onnxplain.tables import DecimalMark, Source

QUESTION = (
    "How much worse does the model perform on these labelled rows when a feature is shuffled? That is a different "
    "question from mean attribution, which says how far a feature moves the output, rightly or wrongly."
)
_FOLDS = 50
_CHUNK_OUTPUTS = 250_000
_MAX_OUTPUTS = 100_000_000


class _Player(NamedTuple):
    kind: str  # the list of the report that it goes in
    name: str
    label: str
    features: list[str]


def importance(
    explainer: Explainer, records: Source, *, decimal_mark: DecimalMark | None = None, **options: Any
) -> ImportanceReport:
    """Measure in this process, with the options of the job task."""
    return run_report(Importance, explainer, parse(ImportanceOptions, options), records, decimal_mark=decimal_mark)


class Importance(Report[ImportanceOptions, ImportanceReport]):
    """A chunk is a range of the sample's rows. Its result is their outputs, so any metric or slice can follow."""

    def check(self) -> None:
        if len(self.sample.rows) * self._outputs_per_row > _MAX_OUTPUTS:
            raise OverLimit(f"Rows × repeats × features is over {_MAX_OUTPUTS:,}. Lower `rows` or `repeats`.")
        _ = self._conditional  # Fitting it refuses a sample that it cannot be fitted to.
        super().check()

    def plan(self) -> list[JsonValue]:
        size = max(1, _CHUNK_OUTPUTS // self._outputs_per_row)
        return [[start, start + size] for start in range(0, len(self.sample.rows), size)]

    def run(self, chunk: Any) -> bytes:
        chosen = np.arange(len(self.sample.rows))[slice(*chunk)]
        classes = classes_of(self.model.info)
        outputs = np.empty((1 + len(self._players), self.options.repeats, len(chosen)))
        if not classes:
            outputs[:] = self._outputs("score", self.model.info.class_for(None), chosen)
        elif len(classes) > 2:  # The probability of each row's own class.
            for place in np.unique(self._labels[chosen]).astype(int):
                own = self._labels[chosen] == place
                outputs[:, :, own] = self._outputs("probability", classes[place], chosen[own])
        elif self.model.info.scales[0] == "logit":  # On this scale the graph's structure can be used.
            outputs[:] = np.exp(
                -np.logaddexp(0, -self._outputs("logit", classes[positive_class(self.model.info)], chosen))
            )
        else:
            outputs[:] = self._outputs("probability", classes[positive_class(self.model.info)], chosen)
        if not np.isfinite(outputs).all():
            raise NotApplicable("The model gives no finite output for some shuffled rows, so their loss is unknown.")
        saved = io.BytesIO()
        np.save(saved, outputs)
        return saved.getvalue()

    def combine(self, results: Iterable[bytes], by: str | None) -> ImportanceReport:
        outputs = np.concatenate([np.load(io.BytesIO(result)) for result in results], axis=2)
        slices = self.slices(by)
        return ImportanceReport(
            **dict(self._measure(outputs, np.arange(len(self.sample.rows)))),
            question=QUESTION,
            metric=self._metric,
            replacement=self.options.replacement,
            conditional_model=self._conditional.name if self._conditional else None,
            by=by,
            slices=[ImportanceSlice(name=name, **dict(self._measure(outputs, rows))) for name, rows in slices.items()],
            failed=self.sample.left_out,
            errors=self.sample.faults,
            warnings=self.sample.warnings() + self._warnings(),
            provenance=build_provenance(self.model.info, self.options, seed=self.options.seed, model_rows=outputs.size),
        )

    @property
    def _metric(self) -> Metric:
        assert self.options.metric is not None, "The options are resolved."
        return self.options.metric

    @property
    def _outputs_per_row(self) -> int:
        return (1 + len(self._players)) * self.options.repeats

    @cached_property
    def _labels(self) -> Floats:
        labels, _ = read_labels(self.model.info, self.sample.table, self.options.label)
        return labels

    @cached_property
    def _folds(self) -> Folds:
        return assign_folds(len(self.sample.rows), _FOLDS, self.options.repeats, self.options.seed)

    @cached_property
    def _members(self) -> Bools:
        """(players, features): the features that each player shuffles."""
        return np.array([np.isin(self.model.features.names, player.features) for player in self._players])

    @cached_property
    def _conditional(self) -> Conditional | None:
        if self.options.replacement != "conditional":
            return None
        return Conditional(self.sample.rows, self.model.features.is_category)

    def _outputs(self, scale: Scale, label: Label | None, chosen: Ints) -> Floats:
        function = self.model.function(scale, label)
        rows = self.sample.rows
        if self._conditional is None:
            return shuffled_outputs(function, rows[chosen], rows[self._folds.donors[chosen]], self._members)
        random = np.random.default_rng([self.options.seed, 2, chosen[0]])
        outputs = []
        for members in self._members:
            drawn = self._conditional.draw(rows[chosen], members, self.options.repeats, random)
            own, replaced = shuffled_outputs(function, rows[chosen], drawn, members[None])
            outputs.append(replaced)
        return np.array([own, *outputs])

    def _measure(self, outputs: Floats, rows: Ints) -> Importances:
        lists: dict[str, Any] = {"features": [], "groups": [], "correlated_groups": []}
        truth = self._labels[rows]
        loss = loss_of(self._metric, self.model.info)
        if classes := classes_of(self.model.info):
            truth = (truth == positive_class(self.model.info)) | (len(classes) > 2)
        if self._metric == "auc" and len(np.unique(truth)) < 2:
            return Importances(rows=len(rows), performance=None, **lists)
        own = loss(truth, outputs[0, 0, rows])
        for player, shuffled in zip(self._players, outputs[1:], strict=True):
            rises = (loss(truth, shuffled[:, rows]) - own).mean(axis=0)
            lists[player.kind].append(
                PlayerImportance(
                    feature=player.name,
                    label=player.label,
                    features=None if player.kind == "features" else player.features,
                    importance=rises.mean(),
                    interval=mean_interval(rises, self._folds.of_row[rows]),
                )
            )
        ranked = {kind: sorted(found, key=lambda player: -player.importance) for kind, found in lists.items()}
        return Importances(
            rows=len(rows), performance=1 - own.mean() if self._metric == "auc" else own.mean(), **ranked
        )

    @cached_property
    def _players(self) -> list[_Player]:
        spec = self.model.spec
        locale = self.options.locale
        labels = {name: in_locale(spec.features[name].label or name, locale) for name in self.model.features.names}
        players = [_Player(kind="features", name=name, label=label, features=[name]) for name, label in labels.items()]
        for name, group in spec.groups.items():
            label = in_locale(group.label or name, locale)
            players.append(_Player(kind="groups", name=name, label=label, features=group.features))
        for names in correlated_groups(self.model.features, self.sample.rows, self.options.correlation):
            label = " + ".join(labels[name] for name in names)
            players.append(_Player(kind="correlated_groups", name=" + ".join(names), label=label, features=names))
        return players

    def _warnings(self) -> list[Notice]:
        if self.options.replacement != "marginal" or self._players[-1].kind != "correlated_groups":
            return []
        message = (
            "Some features are correlated, so shuffling one alone makes rows that lie outside the data. "
            "See `correlated_groups`, or set `replacement` to `conditional`."
        )
        return [Notice(code="outside_data", message=message)]
