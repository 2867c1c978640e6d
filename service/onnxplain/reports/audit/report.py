"""The audit as a study: a piece is one variant of one trial, on a block of rows."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

import numpy as np
import orjson
from pydantic import JsonValue

from onnxplain.contract import versions
from onnxplain.contract.audit import AuditOptions, AuditReport, Check, Curves
from onnxplain.contract.base import parse
from onnxplain.contract.results import Notice, Provenance
from onnxplain.engine.attribution.task import Attributions, attribute
from onnxplain.engine.explainer import Explainer
from onnxplain.engine.model.model import hash_rows
from onnxplain.errors import InvalidRequest, OnnxplainError, listing
from onnxplain.present.units import output_unit
from onnxplain.reports.audit import agreement, completeness, curves, randomisation, recourse, stability
from onnxplain.reports.audit.findings import Evidence, verdict_of
from onnxplain.reports.audit.subject import Subject
from onnxplain.reports.audit.trial import Measured, Setup
from onnxplain.reports.base import Sample, conduct
from onnxplain.reports.slices import slice_rows
from onnxplain.tables import DecimalMark, Source

CAVEAT = (
    "This audit tests whether explanations follow this model on these rows. It does not show that the model is right "
    "or fair, and it does not replace checks of performance and calibration, or human review."
)
_TRIALS = (
    randomisation.PARAMETERS,
    randomisation.LABELS,
    curves.CURVES,
    completeness.SUM,
    completeness.FIT,
    stability.STABILITY,
    agreement.BASELINES,
    agreement.RESAMPLES,
    agreement.SEEDS,
    agreement.METHODS,
    recourse.RECOURSE,
)
_PIECE_MODEL_ROWS = 2_000_000
_CHECKS_MODEL_ROWS = 256  # the most that a check itself runs for one player of one record
_FEW_ROWS = 100


def audit(
    explainer: Explainer,
    records: Source,
    *,
    shuffled_label_model: Explainer | None = None,
    decimal_mark: DecimalMark | None = None,
    track: Callable[[list[Any]], Iterable[Any]] = iter,
    **options: Any,
) -> AuditReport:
    """Audit in this process. The options are those of the job task, but the twin is a loaded model."""
    twin = shuffled_label_model
    asked = parse(AuditOptions, options | {"shuffled_label_model": twin and twin.info.id})
    report: AuditReport = conduct(
        Audit, explainer, asked, records, decimal_mark, track=track, shuffled_label_model=twin
    )
    return report


class Audit:
    def __init__(
        self, explainer: Explainer, options: AuditOptions, sample: Sample, shuffled_label_model: Explainer | None = None
    ) -> None:
        twin = shuffled_label_model.model if shuffled_label_model else None
        self.model, self.options, self.sample = explainer.model, options, sample
        self.subject = Subject(explainer, options, sample.rows, twin)
        if twin is not None:
            randomisation.check_twin(self.subject, twin)
        elif options.shuffled_label_model is not None:
            raise InvalidRequest("Without a server, give the twin's file: `onnxplain audit --shuffled-label-model`.")
        if options.by:
            slice_rows(self.model, [sample.table.take(slice(1))], options.by, options.label)
        self._setups = [
            Setup(()) if set(trial.checks) <= set(options.skip) else trial.setup(self.subject) for trial in _TRIALS
        ]

    def plan(self) -> list[JsonValue]:
        return [[number, variant, block.start, block.stop] for number, variant, block in self._pieces]

    def run(self, piece: Any) -> bytes:
        number, variant, start, stop = piece
        try:
            with np.errstate(invalid="ignore"):
                measured = _TRIALS[number].measure(self.subject, variant, range(start, stop))
        except OnnxplainError as error:
            measured = Measured(obstacle=f"It could not be run. {error.faults[0].message if error.faults else error}")
        return orjson.dumps(measured, default=lambda array: array.tolist())

    def combine(self, results: list[bytes], by: str | None) -> AuditReport:
        options, info, twin = self.options, self.model.info, self.subject.twin
        slices = slice_rows(self.model, [self.sample.table], by, options.label) if by else {}
        pieces: list[list[tuple[range, Measured]]] = [[] for _ in _TRIALS]
        for (number, _, block), result in zip(self._pieces, results, strict=True):
            pieces[number].append((block, Measured(**orjson.loads(result))))
        outcomes = {
            trial: Evidence(trial, setup, own, self.sample.numbers)
            for trial, setup, own in zip(_TRIALS, self._setups, pieces, strict=True)
        }
        checks = [outcome.check(name, options, slices) for trial, outcome in outcomes.items() for name in trial.checks]
        return AuditReport(
            verdict=verdict_of(checks, self.sample.left_out / self.sample.total),
            checks=checks,
            curves=self._curves(outcomes[curves.CURVES].totals),
            rows=len(self.sample.rows),
            rows_hash=hash_rows(self.sample.rows),
            baseline_hash=hash_rows(self.subject.baseline),
            shuffled_label_model_hash=twin.info.model_hash if twin else None,
            by=by,
            caveat=CAVEAT,
            failed=self.sample.left_out,
            errors=self.sample.faults,
            warnings=self.sample.warnings() + self._warnings(checks),
            provenance=Provenance(
                task=options.task,
                model_id=info.id,
                model_hash=info.model_hash,
                method=options.method.model_dump(mode="json"),
                algorithm=self._first.estimate.algorithms[0],
                seed=options.seed,
                model_rows=self._first.estimate.model_rows[0],
                version=versions.ENGINE,
                libraries=versions.LIBRARIES,
                request=options.model_dump(mode="json"),
            ),
        )

    @cached_property
    def _first(self) -> Attributions:
        """One record's answer. It shows what the method costs, and a request that cannot work fails here."""
        return attribute(self.model, self.subject.request, self.sample.rows[:1])

    @cached_property
    def _pieces(self) -> list[tuple[int, str | int, range]]:
        """Pieces are sized by work and not by the clock, so the same request always gives the same report."""
        rows, pieces = range(len(self.sample.rows)), []
        cost = max(int(self._first.estimate.model_rows[0]), _CHECKS_MODEL_ROWS * len(self.subject.players))
        affordable = max(1, _PIECE_MODEL_ROWS // cost)
        for number, (trial, setup) in enumerate(zip(_TRIALS, self._setups, strict=True)):
            size = min(trial.most_rows, affordable)
            pieces += [(number, variant, rows[at : at + size]) for variant in setup.variants for at in rows[::size]]
        return pieces

    def _curves(self, totals: dict[str, Any]) -> list[Curves]:
        players, options = len(self.subject.players), self.options
        return [
            Curves(
                name=name,
                unit=output_unit(self.model.spec.output, self.subject.scale, options.class_, options.locale),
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
            if check.status == "pass" and (names := [part.name for part in check.slices if part.status == "fail"]):
                notices.append(("slice_failed", f"{check.name} passes overall, but fails for {listing(names)}."))
        if changed := [check.name for check in checks if check.limit != check.default_limit]:
            notices.append(("limits_changed", f"The request changed the limit of {listing(changed)}."))
        if len(self.sample.rows) < _FEW_ROWS:
            notices.append(("few_rows", f"With fewer than {_FEW_ROWS} rows, the figures move with the sample."))
        return [Notice(code=code, message=message) for code, message in notices]
