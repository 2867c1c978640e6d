"""Drift: a file against the background, or against another file."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from pydantic import JsonValue

from onnxplain.contract import limits
from onnxplain.contract.base import parse
from onnxplain.contract.decisions import DecisionOptions
from onnxplain.contract.drift import (
    DriftFigures,
    DriftOptions,
    DriftReport,
    DriftSlice,
    FeatureDrift,
    OutputDrift,
    ReasonShareChange,
    ShareChange,
)
from onnxplain.contract.results import Notice
from onnxplain.engine.arrays import Floats, Rows
from onnxplain.engine.background.baselines import choose_baseline
from onnxplain.engine.explainer import Explainer
from onnxplain.errors import NotApplicable
from onnxplain.python.inputs import plain
from onnxplain.reports.base import Track, run_report
from onnxplain.reports.every_row import FileTotals, Piece, Role, Sums, Totals
from onnxplain.reports.files import PiecedFile, about_reference
from onnxplain.reports.moments import Population, moments_by_population
from onnxplain.reports.populations.background import background_file
from onnxplain.reports.populations.base import ALERT_LEVEL, PopulationComparison
from onnxplain.reports.populations.bins import Bins, count_bins, quantile_edges, quantities, split_counts
from onnxplain.reports.populations.drift_alerts import Evidence, drift_alerts
from onnxplain.reports.populations.outcomes import (
    OUTCOMES,
    Counts,
    outcome_sums,
    read_counts,
    reason_labels,
    reason_sums,
    share_change,
)
from onnxplain.reports.populations.stability import BinnedPair
from onnxplain.reports.sampling import draw_sample
from onnxplain.tables import DecimalMark, Source

_DECILES = 10
_MAX_DECILE_CELLS = 5_000_000


def drift(
    explainer: Explainer,
    records: Source,
    reference: Source | None = None,
    *,
    decimal_mark: DecimalMark | None = None,
    track: Track = iter,
    **options: Any,
) -> DriftReport:
    """Compare records with earlier ones, and split the shift in mean output by feature.

    Parameters
    ----------
    explainer : Explainer
    records : table
        A data frame, a list of records, or a file's path or bytes. A file is read in pieces.
    reference : table, optional
        The records to compare with. By default the model's background.
    decimal_mark : {".", ","}, optional
        Needed only where a file's numbers, such as 1.234, can be read both ways.
    track : callable, optional
        Wraps the list of chunks to show progress, as `tqdm` does.
    **options
        Those of the job task, such as `by`, `scale` and `locale`: see docs/monitoring.md.

    Examples
    --------
    >>> from onnxplain import Explainer, demo
    >>> from onnxplain.reports import drift
    >>> drift(Explainer(*demo.build()), demo.sample_files()["applicants.csv"]).alerts
    []
    """
    parsed = parse(DriftOptions, plain(options))
    return run_report(Drift, explainer, parsed, records, reference=reference, decimal_mark=decimal_mark, track=track)


@dataclass(frozen=True)
class _Side:
    """One slice of one file."""

    file: FileTotals
    place: int

    @cached_property
    def population(self) -> Population:
        return Population(self.file.sums["moments"][self.place])

    @property
    def rows(self) -> int:
        return round(self.population.size)

    @property
    def bin_counts(self) -> Floats:
        return np.asarray(self.file.sums["bins"][self.place])

    @cached_property
    def counts(self) -> Counts | None:
        return read_counts(self.file.sums, self.place)


class Drift(PopulationComparison[DriftOptions, DriftReport]):
    def check(self) -> None:
        if self.files.reference is None and self.model.background is None:
            raise NotApplicable(
                "This model has no background to compare with. Send a second file as `reference`.", code="no_background"
            )
        super().check()

    @cached_property
    def files_by_role(self) -> dict[Role, PiecedFile]:
        reference = self.files.reference
        if reference is None:
            assert self.model.background is not None
            reference = background_file(self.model.features, self.model.background)
        return {"records": self.files.records, "reference": reference}

    def settle(self) -> JsonValue:
        rows = self._decile_rows()
        outputs = self.outputs(rows)
        columns = zip(self.model.features, rows.T, strict=True)
        edges: list[Any] = [quantile_edges(quantities(feature, column), _DECILES) for feature, column in columns]
        output_edges: list[Any] = quantile_edges(outputs, _DECILES)
        return {"centre": float(np.median(outputs)), "edges": edges, "output_edges": output_edges}

    def tally(self, piece: Piece) -> Sums:
        observed = self.observe(piece)
        places = [*self.place(piece, self.feature_bins), self._bins[-1].place(observed.outputs)]
        sums = observed.sums | {
            "bins": np.array([count_bins(places, self._bins, rows) for rows in piece.slices]),
            "moments": np.concatenate(
                [
                    moments_by_population(observed.values[rows], np.ones((len(rows), 1)), np.zeros(len(rows)))
                    for rows in piece.slices
                ]
            ),
        }
        if observed.verdicts:
            sums |= outcome_sums(piece, observed.verdicts)
            if self._why_no_reasons is None:
                asked = DecisionOptions(count=0, seed=self.options.seed).resolve(self.model.info)
                sums |= reason_sums(self.model, asked, piece, observed.verdicts, self.words)
        return sums

    def conclude(self, totals: Totals) -> DriftReport:
        totals.records.require_rows(self.options.min_rows)
        totals.reference.require_rows(self.options.min_rows, "reference")
        whole = self._compare(_Side(totals.reference, 0), _Side(totals.records, 0), ALERT_LEVEL)
        places = range(1, len(totals.slices) + 1)
        is_sliced = any(_Side(totals.reference, place).rows for place in places)
        slices = []
        small_slices = 0
        for place, name in zip(places, totals.slices, strict=True):
            before = _Side(totals.reference, place if is_sliced else 0)
            now = _Side(totals.records, place)
            if min(before.rows, now.rows) >= self.options.min_rows:
                figures = self._compare(before, now, ALERT_LEVEL / len(places))
                slices.append(DriftSlice(**dict(figures), name=name, against="slice" if is_sliced else "all"))
            elif now.rows:
                small_slices += 1
        is_file = self.files.reference is not None
        warnings = self._warnings(totals)
        if slices and not is_sliced:
            message = f"The reference has no rows in these slices of {totals.by!r}, so each is set against all of it."
            warnings.append(Notice(code="reference_not_sliced", message=message))
        return DriftReport(
            **dict(whole),
            **self.shared_fields(totals, warnings, small_slices),
            reference="file" if is_file else "background",
            reference_failed=totals.reference.left_out,
            reference_errors=totals.reference.faults if is_file else [],
            slices=slices,
            alt_text=self._alt_text(whole, slices, totals),
        )

    @cached_property
    def _bins(self) -> list[Bins]:
        """Each feature's, and then the output's."""
        return [*self.feature_bins, Bins(np.array(self.settled["output_edges"]))]

    @cached_property
    def _why_no_reasons(self) -> str | None:
        try:
            choose_baseline(self.model, DecisionOptions().baseline)
        except NotApplicable as error:
            return error.code
        return None

    def _decile_rows(self) -> Rows:
        if self.files.reference is None:
            assert self.model.background is not None
            return self.model.background
        size = min(limits.BACKGROUND_ROWS, _MAX_DECILE_CELLS // len(self.model.features))
        options = self.options.replace(rows=max(size, self.options.rows))
        with about_reference():
            tables = self.files.reference.tables()
            sample = draw_sample(self.model, options, tables, lambda table: self.faults(table, "reference"))
        return sample.rows

    def _compare(self, before: _Side, now: _Side, level: float) -> DriftFigures:
        is_whole = now.place == 0
        split = self.split(now.population, before.population)
        counts = (split_counts(side.bin_counts, self._bins) for side in (before, now))
        *inputs, output = (BinnedPair(*parts) for parts in zip(self._bins, *counts, strict=True))
        features = [
            FeatureDrift(**dict(part), **dict(pair.describe(with_bins=is_whole)))
            for part, pair in zip(split.features, inputs, strict=True)
        ]
        features.sort(key=lambda each: (not each.drifted, -abs(each.contribution or 0), -each.psi))
        means = (self.mean_output(before.population), self.mean_output(now.population))
        figures = DriftFigures(
            rows=now.rows,
            reference_rows=before.rows,
            shift=split.gap.value,
            shift_interval=split.gap.interval,
            completeness_residual=split.residual,
            output=OutputDrift(**dict(output.describe(with_bins=is_whole)), mean=means),
            features=features,
            outcomes=self._outcomes(before, now),
            reasons=self._reasons(before, now),
            alerts=[],
        )
        evidence = Evidence(
            inputs=dict(zip(self.labels, inputs, strict=True)),
            output=output,
            refused=(before.counts.not_approved, now.counts.not_approved) if before.counts and now.counts else None,
            files=(before.file, now.file) if is_whole else None,
        )
        figures.alerts = drift_alerts(figures, evidence, level, self.words)
        return figures

    def _outcomes(self, *sides: _Side) -> dict[str, ShareChange] | None:
        if not any(side.counts for side in sides):
            return None
        can_refer = self.model.spec.policy.refer_threshold is not None
        return {
            name: share_change(
                self.words.term("outcome", name),
                [side.counts.outcomes[name] if side.counts else None for side in sides],
                [side.rows for side in sides],
            )
            for name in OUTCOMES
            if can_refer or name != "refer"
        }

    def _reasons(self, *sides: _Side) -> list[ReasonShareChange] | None:
        known = [side.counts for side in sides if side.counts]
        if not known or self._why_no_reasons:
            return None
        labels = reason_labels(*(side.file.sums for side in sides))
        sizes = [side.counts.not_approved if side.counts else 0 for side in sides]
        # The reasons of a population with one refusal would be those of one applicant.
        shown = [
            side.counts if size >= self.options.min_rows or not size else None
            for side, size in zip(sides, sizes, strict=True)
        ]
        reasons = []
        for code in sum((counts.reasons for counts in shown if counts), Counter()):
            change = share_change(labels[code], [counts.reasons[code] if counts else None for counts in shown], sizes)
            reasons.append(ReasonShareChange(**dict(change), code=code))
        return sorted(reasons, key=lambda each: (-abs(each.change or 0), -(each.share[1] or 0), each.code))

    def _warnings(self, totals: Totals) -> list[Notice]:
        notices = {}
        reference = totals.reference
        if reference.left_out:
            notices["reference_rows_left_out"] = (
                f"{reference.left_out:,} of the reference's {reference.total:,} rows have a fault."
            )
        if self.model.spec.decision:
            names = {"file": totals.records, "reference" if self.files.reference else "background": reference}
            if lacking := [name for name, file in names.items() if read_counts(file.sums, 0) is None]:
                notices["no_context"] = (
                    f"Knock-outs read context fields, so the outcomes and reasons of the {' and the '.join(lacking)} "
                    "are unknown. To compare them, send `records` and `reference` with every context field."
                )
            if self._why_no_reasons == "too_few_approved":
                notices["too_few_approved"] = "Too few background rows are approved to give reasons. Upload more."
        return [Notice(code=code, message=message) for code, message in notices.items()]

    def _alt_text(self, whole: DriftFigures, slices: list[DriftSlice], totals: Totals) -> str:
        words = self.words
        before, now = words.apart(*whole.output.mean)
        shift = words.say(
            "drift.shift",
            rows=words.exact(whole.rows),
            reference_rows=words.exact(whole.reference_rows),
            before=before,
            now=now,
            shift=words.number(whole.shift, signed=True),
            unit=self.unit,
        )
        alerts = self.alert_counts(whole.alerts, [each.alerts for each in slices])
        return words.sentences([shift, self.leading_parts(whole.features), self.exactness(totals), alerts])
