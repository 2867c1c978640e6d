"""The effects report. A chunk's rows are swept along every grid, attributed, and searched for violations."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import orjson
from pydantic import BaseModel, JsonValue

from onnxplain.contract.attributions import AttributionOptions
from onnxplain.contract.base import in_locale, parse
from onnxplain.contract.effects import Effect, EffectsOptions, EffectsReport, EffectsSlice, Monotonicity
from onnxplain.contract.results import Notice
from onnxplain.engine.arrays import Floats, Ints, Rows
from onnxplain.engine.attribution.from_baseline import attribute_from_baseline
from onnxplain.engine.effects.changes import Records, any_rows_with
from onnxplain.engine.effects.sweeps import Sweep
from onnxplain.engine.explainer import Explainer
from onnxplain.engine.jit import one_thread
from onnxplain.engine.model.function import Function, predict_or_nan
from onnxplain.engine.provenance import build_provenance
from onnxplain.errors import Fault, InvalidRequest, listing
from onnxplain.present.language import Language, language
from onnxplain.present.units import output_unit
from onnxplain.present.values import feature_value, label_of
from onnxplain.python.inputs import plain
from onnxplain.reports.base import Track, run_report
from onnxplain.reports.effects.grids import Grid, quantile_grid
from onnxplain.reports.effects.monotonicity import Claim, Example
from onnxplain.reports.every_row import EveryRowReport, Piece, Role, Sums, Totals
from onnxplain.reports.moments import Means, moments_by_group, moments_by_slice, slice_numbers
from onnxplain.tables import DecimalMark, Source, Table

_DESCRIBED_FEATURES = 3


def effects(
    explainer: Explainer,
    records: Source,
    *,
    decimal_mark: DecimalMark | None = None,
    track: Track = iter,
    **options: Any,
) -> EffectsReport:
    """Give partial dependence, attributions by value and monotonicity.

    Parameters
    ----------
    explainer : Explainer
    records : table
        A data frame, a list of records, or a file's path or bytes. A file is read in pieces.
    decimal_mark : {".", ","}, optional
        Needed only where a file's numbers, such as 1.234, can be read both ways.
    track : callable, optional
        Wraps the list of chunks to show progress, as `tqdm` does.
    **options
        Those of the job task, such as `features`, `monotone` and `by`: see docs/validation.md.

    Examples
    --------
    >>> effects(explainer, "applicants.csv", features=["debt"], monotone={"debt": "increasing"})
    """
    parsed = parse(EffectsOptions, plain(options))
    return run_report(Effects, explainer, parsed, records, decimal_mark=decimal_mark, track=track)


class _Settled(BaseModel):
    quantities: dict[str, list[float]]  # each grid's
    claims: list[Claim]


class Effects(EveryRowReport[EffectsOptions, EffectsReport]):
    def check(self) -> None:
        super().check()
        for name, values in self.options.grid.items():
            index = self.model.features.position[name]
            feature = self.model.features[index]
            is_invalid = self.model.features.invalid(any_rows_with(self.model, index, np.array(values)))[:, index]
            if is_invalid.any():
                raise InvalidRequest(f"In `grid`: {feature.error_message(values[is_invalid.argmax()])}")

    def further_faults(self, table: Table, role: Role) -> list[Fault]:
        """No figure needs a label."""
        return []

    def settle(self) -> JsonValue:
        """Posing a claim refuses one that makes no sense."""
        model = self.model
        columns = dict(zip(model.features.names, self.sample.rows.T, strict=True))
        quantities = {}
        for name in self.options.features or []:
            feature = model.features[model.features.position[name]]
            if name in self.options.grid:
                quantities[name] = np.unique(feature.quantities(np.array(self.options.grid[name]))).tolist()
            else:
                quantities[name] = quantile_grid(feature, columns[name], self.options.grid_points)
        claims = [
            Claim.posed(model, name, direction, self.options.class_, columns[name])
            for name, direction in self.options.monotone.items()
        ]
        return _Settled(quantities=quantities, claims=claims).model_dump()

    def rows_per_chunk(self) -> int:
        """This counts the work and times none, since sums of floats depend a little on where chunks end."""
        if self._is_attributed and self.options.scale not in self.model.info.exact_scales:
            return 50
        is_run = self._function.form is None or self.model.info.structure == "network"
        return 2_000 if is_run or any(claim.values for claim in self._settled.claims) else 10_000

    def further_chunks(self) -> list[JsonValue]:
        return [place for place, claim in enumerate(self._settled.claims) if claim.obstacle == "work_limit"]

    def run_further(self, chunk: Any) -> bytes:
        return orjson.dumps([chunk, self._settled.claims[chunk].prove(self.model)])

    def tally(self, piece: Piece) -> Sums:
        sums = self._tally_curves(piece) if self._grids else {}
        for place, claim in enumerate(self._settled.claims):
            if example := claim.search(self.model, piece):
                sums[f"example {place} {example.row}"] = np.frombuffer(example.model_dump_json().encode(), np.uint8)
        return sums | {"rows": np.array([len(rows) for rows in piece.slices])}

    def conclude(self, totals: Totals) -> EffectsReport:
        file = totals.records
        sums = file.sums
        features = self._effects(sums, 0)
        monotone = list(self._findings(totals))
        assert self.options.scale
        return EffectsReport(
            rows=file.usable,
            scale=self.options.scale,
            unit=self._unit,
            features=features,
            exact_attributions=not sums["estimated"] if self._is_attributed else None,
            monotone=monotone,
            alt_text=self._alt_text(file.usable, features, monotone),
            by=totals.by,
            slices=[
                EffectsSlice(name=name, rows=sums["rows"][at], features=self._effects(sums, at))
                for at, name in enumerate(totals.slices, 1)
                if sums["rows"][at]
            ],
            failed=file.left_out,
            errors=file.faults,
            warnings=file.warnings() + self._warnings(sums),
            provenance=build_provenance(
                self.model.info, self.options, model_rows=int(sums.get("model_rows", 0)), seed=self.options.seed
            ),
        )

    @one_thread
    def _tally_curves(self, piece: Piece) -> Sums:
        records = Records(piece.rows, piece.context)
        slices = slice_numbers(piece.slices)
        count = len(piece.slices)
        dependence = sum(
            moments_by_slice(self._sweep.outputs(records[block]), slices[block], count)
            for block in self._sweep.blocks(len(records))
        )
        values = np.zeros(piece.rows.shape)
        sums: Sums = {
            "dependence": np.asarray(dependence),
            "model_rows": np.array(len(records) * self._sweep.runs_per_row),
        }
        if self._is_attributed:
            values, estimated, model_rows = self._attributions(piece.rows)
            sums |= {"estimated": np.array(estimated), "model_rows": sums["model_rows"] + model_rows}
        for index, grid in self._grids.items():
            places = grid.places(piece.rows[:, index])
            sums[f"by value {index}"] = moments_by_group(values[:, index], places, len(grid.values), slices, count)
        return sums

    def _attributions(self, rows: Rows) -> tuple[Floats, int, int]:
        """Return the Shapley values, and the numbers of rows that were estimated and that the model was run on."""
        options = AttributionOptions(scale=self.options.scale, class_=self.options.class_, seed=self.options.seed)
        has_output = np.isfinite(predict_or_nan(self._function.predict, rows))
        estimate = attribute_from_baseline(self.model, options, rows[has_output], "background").estimate
        values = np.full(rows.shape, np.nan)
        values[has_output] = estimate.values
        return values, int((~estimate.exact).sum()), int(np.sum(estimate.model_rows))

    def _effects(self, sums: Sums, part: int) -> list[Effect]:
        found = []
        for index, grid in self._grids.items():
            by_value = sums[f"by value {index}"]
            shown = grid.shown(by_value[0, 0])
            dependence = Means(sums["dependence"][:, part, self._sweep.owners == index][:, shown])
            attribution = Means(by_value[:, part, shown])
            spec = self.model.spec.features[grid.feature.name]
            label = label_of(grid.feature.name, spec.label, self._words)
            labels = self._grid_labels(grid, shown)
            effect = Effect(
                feature=grid.feature.name,
                label=label,
                value_unit=spec.unit and in_locale(spec.unit, self.options.locale),
                grid=[grid.feature.value(value) for value in grid.values[shown].tolist()],
                grid_labels=labels,
                quantities=int((shown < grid.quantities).sum()),
                partial_dependence=dependence.means,
                partial_dependence_interval=dependence.intervals,
                rows=attribution.counts,
                mean_attribution=attribution.means if self._is_attributed else None,
                mean_attribution_interval=attribution.intervals if self._is_attributed else None,
                alt_text=self._curve_text(label, labels, dependence.means),
            )
            found.append(effect)
        return found

    def _grid_labels(self, grid: Grid, shown: Ints) -> list[str]:
        spec = self.model.spec.features[grid.feature.name]
        return [
            self._words.say("effects.unseen")
            if value == grid.feature.unseen_code
            else feature_value(grid.feature.value(value), spec, self._words)
            for value in grid.values[shown].tolist()
        ]

    def _curve_text(self, name: str, labels: list[str], means: list[float | None]) -> str:
        points = [(mean, label) for mean, label in zip(means, labels, strict=True) if mean is not None]
        if not points:
            return self._words.say("effects.no_output", name=name)
        (least, at_least), (most, at_most) = min(points), max(points)
        low, high = self._words.apart(least, most)
        key = "effects.flat" if np.isclose(least, most, rtol=1e-9, atol=0) else "effects.range"
        shown = self._words.number(least) if key == "effects.flat" else low
        return self._words.say(key, name=name, unit=self._unit, low=shown, high=high, at_low=at_least, at_high=at_most)

    def _alt_text(self, rows: int, features: list[Effect], monotone: list[Monotonicity]) -> str:
        def reach(effect: Effect) -> float:
            return float(np.ptp([mean for mean in effect.partial_dependence if mean is not None] or [0]))

        widest = sorted(features, key=reach, reverse=True)[:_DESCRIBED_FEATURES]
        opening = self._words.say("effects.opening", count=rows) if features else None
        texts = [effect.alt_text for effect in widest] + [check.alt_text for check in monotone]
        return self._words.sentences([opening, *texts])

    def _findings(self, totals: Totals) -> Iterator[Monotonicity]:
        obstacles = dict(map(orjson.loads, totals.further))
        for place, claim in enumerate(self._settled.claims):
            stored = (held for name, held in totals.records.sums.items() if name.startswith(f"example {place} "))
            examples = [Example.model_validate_json(held.tobytes()) for held in stored]
            yield claim.finding(self.model, obstacles.get(place, claim.obstacle), examples, self._words)

    def _warnings(self, sums: Sums) -> list[Notice]:
        notices = []
        if self._grids and self.options.attributions and not self._is_attributed:
            message = "The model has no background, so there are no attributions. Upload it with one."
            notices.append(Notice(code="no_background", message=message))
        lacking = []
        for index, grid in self._grids.items():
            counts = sums["dependence"][0, 0, self._sweep.owners == index][grid.shown(sums[f"by value {index}"][0, 0])]
            if (counts < sums["rows"][0]).any():
                lacking.append(grid.feature.name)
        if lacking:
            message = (
                f"At some values of {listing(lacking)}, some rows get no finite output on this scale. "
                "The means there are of the other rows."
            )
            notices.append(Notice(code="no_output", message=message))
        return notices

    @cached_property
    def _settled(self) -> _Settled:
        return _Settled.model_validate(self.settled)

    @cached_property
    def _grids(self) -> dict[int, Grid]:
        features = self.model.features
        places = {features.position[name]: values for name, values in self._settled.quantities.items()}
        return {index: Grid.of(features[index], values) for index, values in places.items()}

    @cached_property
    def _sweep(self) -> Sweep:
        return Sweep(self.model, self._function, {index: grid.values for index, grid in self._grids.items()})

    @property
    def _function(self) -> Function:
        assert self.options.scale
        return self.model.function(self.options.scale, self.options.class_)

    @property
    def _is_attributed(self) -> bool:
        return self.options.attributions and bool(self.options.features) and self.model.background is not None

    @property
    def _unit(self) -> str:
        assert self.options.scale
        return output_unit(self.model.spec.output, self.options.scale, self.options.class_, self.options.locale)

    @property
    def _words(self) -> Language:
        return language(self.options.locale)
