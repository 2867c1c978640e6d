"""Permutation importance, of features, the spec's groups and the groups that the data shows."""

import io
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from pydantic import JsonValue

from onnxplain.contract import versions
from onnxplain.contract.base import Label, Scale, in_locale, parse
from onnxplain.contract.importance import (
    ImportanceOptions,
    ImportanceReport,
    Importances,
    ImportanceSlice,
    PlayerImportance,
)
from onnxplain.contract.results import Notice, Provenance
from onnxplain.engine.arrays import Floats, Ints, Rows
from onnxplain.engine.background.conditional import Conditional
from onnxplain.engine.explainer import Explainer
from onnxplain.engine.labels import classes_of, positive_class, read_labels
from onnxplain.engine.model.features.features import Features
from onnxplain.errors import NotApplicable, OverLimit
from onnxplain.reports.base import Sample, conduct
from onnxplain.reports.importance.metrics import loss_of
from onnxplain.reports.importance.shuffling import assign_folds, shuffled_outputs
from onnxplain.reports.slices import slice_rows
from onnxplain.reports.statistics import mean_interval
from onnxplain.tables import DecimalMark, Source

QUESTION = (
    "How much worse does the model perform on these labelled rows when a feature is shuffled? That is a different "
    "question from mean attribution, which says how far a feature moves the output, rightly or wrongly."
)
_FOLDS = 50
_PIECE_OUTPUTS = 250_000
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
    report: ImportanceReport = conduct(Importance, explainer, parse(ImportanceOptions, options), records, decimal_mark)
    return report


class Importance:
    """A piece is a range of the sample's rows. Its result is their outputs, so any metric or slice can follow."""

    def __init__(self, explainer: Explainer, options: ImportanceOptions, sample: Sample) -> None:
        self.model, self.options, self.sample = explainer.model, options, sample
        self.info, self.metric = explainer.info, options.metric or "mse"
        self.labels = read_labels(self.info, sample.table, options.label)[0]
        self.fold, self.donors = assign_folds(len(sample.rows), _FOLDS, options.repeats, options.seed)
        self.players = self._players()
        names = self.model.features.names
        self.members = np.array([np.isin(names, player.features) for player in self.players])
        self.outputs_per_row = (1 + len(self.players)) * options.repeats
        if len(sample.rows) * self.outputs_per_row > _MAX_OUTPUTS:
            raise OverLimit(f"Rows × repeats × features is over {_MAX_OUTPUTS:,}. Lower `rows` or `repeats`.")
        is_conditional = options.replacement == "conditional"
        self.conditional = Conditional(sample.rows, self.model.features.is_category) if is_conditional else None
        if options.by:
            slice_rows(self.model, [sample.table.take(slice(1))], options.by, options.label)

    def plan(self) -> list[JsonValue]:
        size = max(1, _PIECE_OUTPUTS // self.outputs_per_row)
        return [[start, start + size] for start in range(0, len(self.sample.rows), size)]

    def run(self, piece: Any) -> bytes:
        chosen = np.arange(len(self.sample.rows))[slice(*piece)]
        classes = classes_of(self.info)
        outputs = np.empty((1 + len(self.players), self.options.repeats, len(chosen)))
        if not classes:
            outputs[:] = self._outputs("score", self.info.class_for(None), chosen)
        elif len(classes) > 2:  # The probability of each row's own class.
            for place in np.unique(self.labels[chosen]).astype(int):
                own = self.labels[chosen] == place
                outputs[:, :, own] = self._outputs("probability", classes[place], chosen[own])
        elif self.info.scales[0] == "logit":  # On this scale the graph's structure can be used.
            outputs[:] = np.exp(-np.logaddexp(0, -self._outputs("logit", classes[positive_class(self.info)], chosen)))
        else:
            outputs[:] = self._outputs("probability", classes[positive_class(self.info)], chosen)
        if not np.isfinite(outputs).all():
            raise NotApplicable("The model gives no finite output for some shuffled rows, so their loss is unknown.")
        np.save(saved := io.BytesIO(), outputs)
        return saved.getvalue()

    def combine(self, results: list[bytes], by: str | None) -> ImportanceReport:
        outputs = np.concatenate([np.load(io.BytesIO(result)) for result in results], axis=2)
        slices = slice_rows(self.model, [self.sample.table], by, self.options.label) if by else {}
        return ImportanceReport(
            **dict(self._measure(outputs, np.arange(len(self.sample.rows)))),
            question=QUESTION,
            metric=self.metric,
            replacement=self.options.replacement,
            conditional_model=self.conditional.name if self.conditional else None,
            by=by,
            slices=[ImportanceSlice(name=name, **dict(self._measure(outputs, rows))) for name, rows in slices.items()],
            failed=self.sample.left_out,
            errors=self.sample.faults,
            warnings=self.sample.warnings() + self._warnings(),
            provenance=Provenance(
                task=self.options.task,
                model_id=self.info.id,
                model_hash=self.info.model_hash,
                seed=self.options.seed,
                model_rows=outputs.size,
                version=versions.ENGINE,
                libraries=versions.LIBRARIES,
                request=self.options.model_dump(mode="json"),
            ),
        )

    def _outputs(self, scale: Scale, label: Label | None, chosen: Ints) -> Floats:
        function, rows = self.model.function(scale, label), self.sample.rows
        if self.conditional is None:
            return shuffled_outputs(function, rows[chosen], rows[self.donors[chosen]], self.members)
        random, outputs = np.random.default_rng([self.options.seed, 2, chosen[0]]), []
        for members in self.members:
            drawn = self.conditional.draw(rows[chosen], members, self.options.repeats, random)
            own, replaced = shuffled_outputs(function, rows[chosen], drawn, members[None])
            outputs.append(replaced)
        return np.array([own, *outputs])

    def _measure(self, outputs: Floats, rows: Ints) -> Importances:
        lists: dict[str, Any] = {"features": [], "groups": [], "correlated_groups": []}
        truth, loss = self.labels[rows], loss_of(self.metric, self.info)
        if classes := classes_of(self.info):
            truth = (truth == positive_class(self.info)) | (len(classes) > 2)
        if self.metric == "auc" and len(np.unique(truth)) < 2:
            return Importances(rows=len(rows), performance=None, **lists)
        own = loss(truth, outputs[0, 0, rows])
        for player, shuffled in zip(self.players, outputs[1:], strict=True):
            rises = (loss(truth, shuffled[:, rows]) - own).mean(axis=0)
            lists[player.kind].append(
                PlayerImportance(
                    feature=player.name,
                    label=player.label,
                    features=None if player.kind == "features" else player.features,
                    importance=rises.mean(),
                    interval=mean_interval(rises, self.fold[rows]),
                )
            )
        ranked = {kind: sorted(found, key=lambda player: -player.importance) for kind, found in lists.items()}
        return Importances(rows=len(rows), performance=1 - own.mean() if self.metric == "auc" else own.mean(), **ranked)

    def _players(self) -> list[_Player]:
        spec, locale = self.model.spec, self.options.locale
        labels = {name: in_locale(spec.features[name].label or name, locale) for name in self.model.features.names}
        players = [_Player("features", name, label, [name]) for name, label in labels.items()]
        for name, group in spec.groups.items():
            players.append(_Player("groups", name, in_locale(group.label or name, locale), group.features))
        for names in correlated_groups(self.model.features, self.sample.rows, self.options.correlation):
            players.append(
                _Player("correlated_groups", " + ".join(names), " + ".join(map(labels.__getitem__, names)), names)
            )
        return players

    def _warnings(self) -> list[Notice]:
        if self.options.replacement != "marginal" or self.players[-1].kind != "correlated_groups":
            return []
        message = (
            "Some features are correlated, so shuffling one alone makes rows that lie outside the data. "
            "See `correlated_groups`, or set `replacement` to `conditional`."
        )
        return [Notice(code="outside_data", message=message)]


def correlated_groups(features: Features, rows: Rows, least: float) -> list[list[str]]:
    """Return the sets of features that are linked by rank correlations of at least this size."""
    # The order of three or more categories means nothing.
    ordered = [place for place, feature in enumerate(features) if len(feature.codes) <= 2]
    if len(ordered) < 2:
        return []
    ranks = pl.DataFrame(rows[:, ordered], orient="row").fill_nan(None).select(pl.all().rank())
    centred = ranks.select((pl.all() - pl.all().mean()).fill_null(0)).to_numpy()
    unit = centred / np.linalg.norm(centred, axis=0).clip(1e-300)
    group = np.arange(len(ordered))
    for first, second in np.argwhere(np.triu(np.abs(unit.T @ unit) >= least - 1e-12, 1)):
        group[group == group[second]] = group[first]
    found = ([features.names[ordered[at]] for at in np.flatnonzero(group == each)] for each in np.unique(group))
    return [names for names in found if len(names) > 1]
