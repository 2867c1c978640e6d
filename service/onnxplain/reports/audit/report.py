"""The audit as a report. A chunk is one variant of one experiment, on a block of rows."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from pydantic import JsonValue

from onnxplain.contract.audit import AuditOptions, AuditReport, Check, Curves
from onnxplain.contract.base import parse
from onnxplain.contract.results import Notice
from onnxplain.engine.attribution.task import Attributions, attribute
from onnxplain.engine.explainer import Explainer
from onnxplain.engine.model.features.context import Context
from onnxplain.engine.model.model import hash_rows
from onnxplain.engine.provenance import build_provenance
from onnxplain.errors import InvalidRequest, OnnxplainError, listing
from onnxplain.present.units import output_unit
from onnxplain.reports.audit.checks import EXPERIMENTS, curves, randomisation
from onnxplain.reports.audit.context import AuditContext
from onnxplain.reports.audit.experiment import Applicability, Experiment, Measurement
from onnxplain.reports.audit.findings import checks_of, sum_totals, verdict_of
from onnxplain.reports.base import Report, Track, run_report
from onnxplain.tables import DecimalMark, Source

CAVEAT = (
    "This audit tests whether explanations follow this model on these rows. It does not show that the model is right "
    "or fair, and it does not replace checks of performance and calibration, or human review."
)
_CHUNK_MODEL_ROWS = 2_000_000
_CHECK_MODEL_ROWS = 256  # the most that a check itself runs for one player of one record
_FEW_ROWS = 100


class _Chunk(NamedTuple):
    experiment: int  # its index in EXPERIMENTS
    variant: str | int
    start: int
    stop: int

    @property
    def block(self) -> range:
        return range(self.start, self.stop)


def audit(
    explainer: Explainer,
    records: Source,
    *,
    shuffled_label_model: Explainer | None = None,
    decimal_mark: DecimalMark | None = None,
    track: Track = iter,
    **options: Any,
) -> AuditReport:
    """Audit in this process. The options are those of the job task, but `shuffled_label_model` is a loaded model."""
    other_models = {"shuffled_label_model": shuffled_label_model} if shuffled_label_model else {}
    parsed = parse(AuditOptions, options | {name: other.info.id for name, other in other_models.items()})
    return run_report(
        Audit, explainer, parsed, records, decimal_mark=decimal_mark, other_models=other_models, track=track
    )


class Audit(Report[AuditOptions, AuditReport]):
    def check(self) -> None:
        if self._context.shuffled_label_model is not None:
            randomisation.check_comparable(self._context, self._context.shuffled_label_model)
        elif self.options.shuffled_label_model is not None:
            raise InvalidRequest("Without a server, give the twin's file: `onnxplain audit --shuffled-label-model`.")
        super().check()

    def plan(self) -> list[JsonValue]:
        return [[chunk.experiment, chunk.variant, chunk.start, chunk.stop] for chunk in self._chunks]

    def run(self, chunk: Any) -> bytes:
        own = _Chunk(*chunk)
        try:
            with np.errstate(invalid="ignore"):
                measurement = EXPERIMENTS[own.experiment].measure(self._context, own.variant, own.block)
        except OnnxplainError as error:
            cause = error.faults[0].message if error.faults else error
            measurement = Measurement(error=f"It could not be run. {cause}")
        return measurement.to_json()

    def combine(self, results: Iterable[bytes], by: str | None) -> AuditReport:
        slices = self.slices(by)
        measurements: dict[Experiment, list[tuple[range, Measurement]]] = {each: [] for each in EXPERIMENTS}
        for chunk, result in zip(self._chunks, results, strict=True):
            measurements[EXPERIMENTS[chunk.experiment]].append((chunk.block, Measurement.from_json(result)))
        checks = []
        for experiment, own in measurements.items():
            applicability = self._applicability[experiment]
            checks += checks_of(
                experiment, applicability, own, options=self.options, numbers=self.sample.numbers, slices=slices
            )
        shuffled = self._context.shuffled_label_model
        return AuditReport(
            verdict=verdict_of(checks, self.sample.left_out / self.sample.total),
            checks=checks,
            curves=self._curves(sum_totals(measurements[curves.CURVES])),
            rows=len(self.sample.rows),
            rows_hash=hash_rows(self.sample.rows),
            baseline_hash=hash_rows(self._context.baseline),
            shuffled_label_model_hash=shuffled.info.model_hash if shuffled else None,
            by=by,
            caveat=CAVEAT,
            failed=self.sample.left_out,
            errors=self.sample.faults,
            warnings=self.sample.warnings() + self._warnings(checks),
            provenance=build_provenance(
                self.model.info,
                self.options,
                method=self.options.method.model_dump(mode="json"),
                algorithm=self._first.estimate.algorithms[0],
                seed=self.options.seed,
                model_rows=self._first.estimate.model_rows[0],
            ),
        )

    @cached_property
    def _context(self) -> AuditContext:
        shuffled = self.other_models.get("shuffled_label_model")
        twin = shuffled.model if shuffled else None
        return AuditContext(self.explainer, self.options, self.sample.rows, twin, self.sample.context(self.model))

    @cached_property
    def _applicability(self) -> dict[Experiment, Applicability]:
        found = {}
        for experiment in EXPERIMENTS:
            is_waived = all(criterion.name in self.options.skip for criterion in experiment.criteria)
            found[experiment] = Applicability(variants=()) if is_waived else experiment.applicability(self._context)
        return found

    @cached_property
    def _first(self) -> Attributions:
        """One record's answer. It shows what the method costs, and a request that cannot work fails here."""
        context = Context.missing(1, len(self.model.spec.context))
        return attribute(self.model, self._context.request, self.sample.rows[:1], context)

    @cached_property
    def _chunks(self) -> list[_Chunk]:
        """Chunks are sized by work and not by the clock, so the same request always gives the same report."""
        rows = len(self.sample.rows)
        cost = max(int(self._first.estimate.model_rows[0]), _CHECK_MODEL_ROWS * len(self._context.players))
        affordable = max(1, _CHUNK_MODEL_ROWS // cost)
        chunks = []
        for index, experiment in enumerate(EXPERIMENTS):
            size = min(experiment.max_rows, affordable)
            for variant in self._applicability[experiment].variants:
                chunks += [_Chunk(index, variant, start, min(start + size, rows)) for start in range(0, rows, size)]
        return chunks

    def _curves(self, totals: Mapping[str, Any]) -> list[Curves]:
        players = len(self._context.players)
        options = self.options
        return [
            Curves(
                name=name,
                unit=output_unit(self.model.spec.output, self._context.scale, options.class_, options.locale),
                shares=(curves.steps(players) / players).tolist(),
                by_attribution=(totals[name][0] / totals["rows"]).tolist(),
                at_random=(totals[name][1] / totals["rows"]).tolist(),
            )
            for name in ("deletion", "insertion")
            if name in totals and name not in options.skip
        ]

    def _warnings(self, checks: list[Check]) -> list[Notice]:
        notices = []
        for check in checks:
            failing = [part.name for part in check.slices if part.status == "fail"]
            if check.status == "pass" and failing:
                notices.append(("slice_failed", f"{check.name} passes overall, but fails for {listing(failing)}."))
        if changed := [check.name for check in checks if check.limit != check.default_limit]:
            notices.append(("limits_changed", f"The request changed the limit of {listing(changed)}."))
        if len(self.sample.rows) < _FEW_ROWS:
            notices.append(("few_rows", f"With fewer than {_FEW_ROWS} rows, the figures move with the sample."))
        return [Notice(code=code, message=message) for code, message in notices]
