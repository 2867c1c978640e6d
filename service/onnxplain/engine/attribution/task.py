"""Attributions for a batch of records, as arrays and as results."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxplain.contract.attributions import (
    Attribution,
    AttributionOptions,
    BaselineInfo,
    Comparison,
    Interaction,
    Probe,
    Shift,
)
from onnxplain.contract.base import Locale, Scale, in_locale
from onnxplain.contract.results import Notice, Quantity
from onnxplain.engine.arrays import Bools, Floats, Rows
from onnxplain.engine.attribution.estimate import Estimate
from onnxplain.engine.attribution.from_baseline import FromBaseline, attribute_from_baseline
from onnxplain.engine.attribution.ranks import leaders_kept, ranks
from onnxplain.engine.background.baselines import Baseline
from onnxplain.engine.background.support import support_of
from onnxplain.engine.model.features.context import Context
from onnxplain.engine.model.model import Model, hash_rows
from onnxplain.engine.task import Batch, merge_codes
from onnxplain.present.units import slope_unit
from onnxplain.python import batches
from onnxplain.python.batches.attributions import MethodColumns

# Real rows are outside the data now and then, by the measure's design. This is well above how often.
_OFTEN_OUTSIDE = 0.25


@dataclass(eq=False, repr=False, kw_only=True)
class Attributions(Batch[AttributionOptions, Attribution], batches.Attributions):
    """`estimate` holds whatever else the method found, such as `interactions`."""

    main: FromBaseline
    comparisons: list[FromBaseline]  # from each of `compare_baselines`

    @property
    def scale(self) -> Scale:
        return self.main.scale

    @property
    def players(self) -> list[str]:
        return self.main.players

    @property
    def baseline(self) -> Baseline | None:
        return self.main.baseline

    @property
    def outputs(self) -> Floats:
        return self.main.outputs

    @property
    def baseline_values(self) -> Floats:
        return self.main.baseline_values

    @property
    def residuals(self) -> Floats:
        return self.main.residuals

    @property
    def estimate(self) -> Estimate:
        return self.main.estimate

    @property
    def values(self) -> Floats:
        return self.main.estimate.values

    @property
    def exact(self) -> Bools:
        return self.main.estimate.exact

    @cached_property
    def std_errors(self) -> Floats:
        errors = self.estimate.std_errors
        return np.zeros(self.values.shape) if errors is None else errors

    def result(self, index: int) -> Attribution:
        estimate = self.estimate
        unit = self.unit(self.scale, self.options.class_)
        residual = self.residuals[index]
        provenance = self.provenance(
            index,
            model_rows=estimate.model_rows[index] + sum(other.estimate.model_rows[index] for other in self.comparisons),
            method=self._request["method"],
            algorithm=estimate.algorithms[index],
            seed=self.options.seed,
        )
        outside = self._outside_shares(index)
        diagnostics = {name: column[index].item() for name, column in estimate.diagnostics.items()}
        if outside is not None:
            diagnostics["outside_share"] = outside.mean()
        return Attribution(
            output=Quantity(value=self.outputs[index], scale=self.scale, unit=unit),
            baseline=self._baseline_info(self.main, index),
            attributions=self._players(index, provenance.request["records"][0], unit, outside),
            exact=bool(self.exact[index]),
            completeness_residual=None if math.isnan(residual) else residual,
            diagnostics=diagnostics or None,
            interactions=self._interactions(index),
            comparisons=[self._comparison(other, index) for other in self.comparisons] or None,
            warnings=self.warnings(index) + self._notices(index, outside),
            provenance=provenance,
        )

    def warning_column(self) -> list[str]:
        codes = super().warning_column()
        for index, shares in enumerate(self._outside or []):
            codes[index] = merge_codes(codes[index], self._notices(index, shares))
        return codes

    def _method_columns(self) -> MethodColumns:
        estimate = self.estimate
        diagnostics = {name: column for name, column in estimate.diagnostics.items() if column.dtype.kind != "U"}
        if self._outside is not None:
            means = [np.nan if shares is None else shares.mean() for shares in self._outside]
            diagnostics["outside_share"] = np.array(means)
        return MethodColumns(
            diagnostics=diagnostics,
            std_errors=estimate.std_errors,
            details=estimate.details,
            comparisons=[other.estimate.values for other in self.comparisons],
            interactions=estimate.interactions,
        )

    def _feature_values(self) -> dict[str, NDArray[Any]]:
        values: dict[str, NDArray[Any]] = {}
        for feature, column in zip(self.model.features, self.rows.T, strict=True):
            values[feature.name] = column
            if feature.codes:
                codes, places = np.unique(column, return_inverse=True)
                values[feature.name] = np.array(list(map(feature.value, codes.tolist())), object)[places]
            if (written := self.context.written.get(feature.name)) is not None:
                values[feature.name] = np.where(np.equal(written, np.array(None)), values[feature.name], written)
        return values

    @cached_property
    def _outside(self) -> list[Floats | None] | None:
        """Each record's `_outside_shares`, or None for a method that says nothing of single records."""
        if not (self.estimate.diagnostics or self.estimate.flags):
            return None
        return [self._outside_shares(index) for index in range(len(self))]

    def _players(self, index: int, record: dict[str, Any], unit: str, outside: Floats | None) -> list[dict[str, Any]]:
        estimate = self.estimate
        values = _listed(self.values[index])
        is_sampled = estimate.std_errors is not None and not self.exact[index]
        errors = _listed(self.std_errors[index]) if is_sampled else [None] * len(values)
        players: list[dict[str, Any]] = [
            dict(about, value=record.get(feature), attribution=value, std_error=error, unit=unit)
            for (feature, about), value, error in zip(self._about_players(), values, errors, strict=True)
        ]
        details = {name: _listed(table[index]) for name, table in estimate.details.items()}
        if outside is not None and outside.ndim:
            details["outside_share"] = outside.tolist()
        if details:
            for at, player in enumerate(players):
                own: dict[str, Any] = {name: column[at] for name, column in details.items()}
                player["details"] = own
                if own.get("change") is not None:
                    own["probe"] = {name: own[name] for name in Probe.model_fields}
                if not self.options.method.in_output_units:
                    player["unit"] = slope_unit(unit, player["value_unit"], self.options.locale)
        return [players[at] for at in (-np.abs(self.values[index])).argsort(kind="stable").tolist()]

    def _interactions(self, index: int) -> list[Interaction] | None:
        if self.estimate.interactions is None:
            return None
        values = self.estimate.interactions[index]
        pairs = list(map(Interaction, combinations(self.players, 2), values.tolist(), strict=True))
        return [pairs[at] for at in (-np.abs(values)).argsort(kind="stable").tolist()]

    def _comparison(self, other: FromBaseline, index: int) -> Comparison:
        ours = self.values[index]
        theirs = other.estimate.values[index]
        places = ranks(theirs)
        changes = theirs - ours
        moves = places - ranks(ours)
        return Comparison(
            baseline=self._baseline_info(other, index),
            attributions=[
                Shift(
                    feature=self.players[at],
                    attribution=theirs[at],
                    change=changes[at],
                    rank=places[at],
                    rank_change=moves[at],
                )
                for at in np.argsort(places).tolist()
            ],
            exact=bool(other.estimate.exact[index]),
            completeness_residual=other.residuals[index],
            largest_change=np.abs(changes).max(),
            largest_rank_change=np.abs(moves).max(),
            leaders_kept=leaders_kept(ours, theirs).item(),
        )

    def _outside_shares(self, index: int) -> Floats | None:
        """Return how much of what the method made for a record is outside the data: one share, or one a player."""
        if self.estimate.perturbed is None or (support := support_of(self.model)) is None:
            return None
        rows = self.estimate.perturbed(index)
        outside = support.outside(rows.reshape(-1, rows.shape[-1]))
        return np.asarray(outside.reshape(rows.shape[:-1]).mean(axis=-1))

    def _baseline_info(self, found: FromBaseline, index: int) -> BaselineInfo | None:
        value = found.baseline_values[index]
        baseline = found.baseline
        if baseline is not None:
            source = self.model.spec.background.source
            wording = None if source is None or baseline.kind == "records" else in_locale(source, self.options.locale)
            return BaselineInfo(
                value=value, kind=baseline.kind, rows=len(baseline.rows), hash=baseline.hash, source=wording
            )
        if found.estimate.references is None or np.isnan(value):
            return None
        return BaselineInfo(value=value, kind="zero", rows=1, hash=hash_rows(found.estimate.references[index]))

    def _flag_notices(self, estimate: Estimate, index: int, prefix: str) -> list[Notice]:
        notices = []
        for code, message, raised in estimate.flags:
            if raised.ndim > 1:
                names = [self.model.features.names[at] for at in np.flatnonzero(raised[index])]
                notices += [Notice(code=code, message=f"{name} {message}", feature=name) for name in names]
            elif raised[index]:
                notices.append(Notice(code=code, message=prefix + message))
        return notices

    def _notices(self, index: int, outside: Floats | None) -> list[Notice]:
        notices = self._flag_notices(self.estimate, index, prefix="")
        for other in self.comparisons:
            notices += self._flag_notices(other.estimate, index, prefix="In a comparison: ")
        if outside is not None:
            for at in np.flatnonzero(outside > _OFTEN_OUTSIDE):
                name = self.players[at] if outside.ndim else None
                rows = f"the rows made by replacing {name}" if name else "the rows that the method made"
                message = f"{outside.flat[at]:.0%} of {rows} are outside the data, where the model may be unreliable."
                notices.append(Notice(code="outside_data", message=message, feature=name))
        if not self.options.method.needs_baseline and self.options.baseline != "background":
            notices.append(Notice(code="baseline_unused", message="This method takes no baseline, so none was used."))
        return notices

    def _about_players(self) -> list[tuple[Any, dict[str, Any]]]:
        """Return each player's feature, or None for a group, and the fields that no record changes."""
        return self.model.cached(_describe_players, tuple(self.players), self.options.grouped, self.options.locale)


def _describe_players(
    model: Model, names: tuple[str, ...], grouped: bool, locale: Locale
) -> list[tuple[str | None, dict[str, Any]]]:
    described: list[tuple[str | None, dict[str, Any]]] = []
    for name in names:
        if grouped and (group := model.spec.groups.get(name)):
            label = in_locale(group.label or name, locale)
            described.append((None, {"feature": name, "label": label, "features": group.features}))
        else:
            spec = model.spec.features[name]
            label = in_locale(spec.label or name, locale)
            unit = spec.unit and in_locale(spec.unit, locale)
            described.append((name, {"feature": name, "label": label, "value_unit": unit}))
    return described


def attribute(model: Model, options: AttributionOptions, rows: Rows, context: Context) -> Attributions:
    main = attribute_from_baseline(model, options, rows, options.baseline)
    comparisons = [attribute_from_baseline(model, options, rows, choice) for choice in options.compare_baselines]
    return Attributions(model=model, options=options, rows=rows, context=context, main=main, comparisons=comparisons)


def _listed(numbers: Floats) -> list[float | None]:
    return [number if math.isfinite(number) else None for number in numbers.tolist()]
