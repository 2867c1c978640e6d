"""Fairness: each group of a file's rows against a reference group."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from pydantic import JsonValue
from scipy.special import ndtri

from onnxplain.contract.base import parse
from onnxplain.contract.fairness import (
    FairnessFigures,
    FairnessOptions,
    FairnessReport,
    FairnessSlice,
    FeatureGap,
    GroupAlert,
    GroupFigures,
)
from onnxplain.contract.results import Notice
from onnxplain.engine.arrays import Floats, Ints
from onnxplain.engine.explainer import Explainer
from onnxplain.engine.model.features.encoder import Encoder
from onnxplain.errors import Fault, OverLimit
from onnxplain.python.inputs import plain
from onnxplain.reports.base import Track, run_report
from onnxplain.reports.every_row import Piece, Role, Sums, Totals
from onnxplain.reports.moments import Population, moments_by_population
from onnxplain.reports.populations.base import ALERT_LEVEL, APPROVED, OUTPUT, PopulationComparison
from onnxplain.reports.populations.bins import Bins, count_bins, quantile_edges, quantities, split_counts
from onnxplain.reports.populations.groups import find_groups, memberships, weight_faults
from onnxplain.reports.populations.proxies import measure_proxy
from onnxplain.reports.rates import ratio_interval
from onnxplain.tables import DecimalMark, Source, Table

# An AUC is exact while each distinct value has a band. Beyond that, it is within about 1 / bands.
_BAND_CELLS = 500_000
_MIN_BANDS = 256
_SLICE_BANDS = 128
_MAX_SLICE_CELLS = 20_000_000
_DESCRIBED_GROUPS = 8


def fairness(
    explainer: Explainer,
    records: Source,
    *,
    reference: str | float,
    group: str | None = None,
    weights: list[str] | None = None,
    decimal_mark: DecimalMark | None = None,
    track: Track = iter,
    **options: Any,
) -> FairnessReport:
    """Compare groups' approval rates and outputs, and split each gap by feature. This is no legal finding.

    Parameters
    ----------
    explainer : Explainer
    records : table
        A data frame, a list of records, or a file's path or bytes. A file is read in pieces.
    reference : str or number
        The group to compare the others with: a value of `group`, or one of `weights`.
    group : str, optional
        The column that names each row's group. The model need not see it.
    weights : list of str, optional
        In place of `group`: a column of membership probabilities for each group.
    decimal_mark : {".", ","}, optional
        Needed only where a file's numbers, such as 1.234, can be read both ways.
    track : callable, optional
        Wraps the list of chunks to show progress, as `tqdm` does.
    **options
        Those of the job task, such as `by`, `scale` and `locale`: see docs/monitoring.md.

    Examples
    --------
    >>> from onnxplain import Explainer, demo
    >>> from onnxplain.reports import fairness
    >>> applicants = demo.sample_files()["applicants.csv"]
    >>> report = fairness(Explainer(*demo.build()), applicants, group="housing", reference="own")
    >>> [group.name for group in report.groups]
    ['own', 'mortgage', 'rent']
    """
    parsed = parse(FairnessOptions, plain(options | {"reference": reference, "group": group, "weights": weights}))
    return run_report(Fairness, explainer, parsed, records, decimal_mark=decimal_mark, track=track)


class _Group(NamedTuple):
    """One group's rows in one slice."""

    name: str
    population: Population
    bins: list[Bins]
    counts: list[Floats]  # by feature and bin


class _Finding(NamedTuple):
    figures: GroupFigures
    alerts: list[GroupAlert]


class Fairness(PopulationComparison[FairnessOptions, FairnessReport]):
    def encoder(self, table: Table) -> Encoder:
        """Approval rates need all that the policy reads."""
        return self.model.encoder if self.policy_reads_context else super().encoder(table)

    def further_faults(self, table: Table, role: Role) -> list[Fault]:
        return weight_faults(table, self.options.weights) if self.options.weights else []

    def settle(self) -> JsonValue:
        groups: list[Any] = find_groups(self.model, self.options, self.files.records.tables())
        rows = self.sample.rows
        bands = max(_MIN_BANDS, _BAND_CELLS // (len(groups) * rows.shape[1]))
        edges: list[Any] = []
        for feature, column in zip(self.model.features, rows.T, strict=True):
            numbers = quantities(feature, column)
            distinct = np.unique(numbers)
            edges.append(distinct.tolist() if len(distinct) <= bands else quantile_edges(numbers, bands))
        return {"centre": float(np.median(self.outputs(rows))), "edges": edges, "groups": groups}

    def tally(self, piece: Piece) -> Sums:
        groups = self.settled["groups"]
        if (len(piece.slices) - 1) * len(groups) * sum(map(len, self._slice_bins)) > _MAX_SLICE_CELLS:
            raise OverLimit("There are too many slices for this many groups and features. Use a column with fewer.")
        observed = self.observe(piece)
        weights = memberships(self.model, self.options, piece.table, groups)
        with_everyone = np.column_stack([weights, np.ones(len(weights))])
        moments = [
            moments_by_population(observed.values[rows], with_everyone[rows], weights[rows, 0]) for rows in piece.slices
        ]
        return observed.sums | {
            "moments": np.array(moments),
            "bins": self._count(piece, self.feature_bins, weights, piece.slices[:1]),
            "slice_bins": self._count(piece, self._slice_bins, weights, piece.slices[1:]),
        }

    def conclude(self, totals: Totals) -> FairnessReport:
        sums = totals.records.sums
        totals.records.require_rows(self.options.min_rows)
        whole = self._compare(sums["moments"][0], self.feature_bins, sums["bins"][0], ALERT_LEVEL)
        slices = []
        small_slices = 0
        for name, moments, counts in zip(totals.slices, sums["moments"][1:], sums["slice_bins"], strict=True):
            rows = Population(moments[-1]).size
            if rows >= self.options.min_rows:
                figures = self._compare(moments, self._slice_bins, counts, ALERT_LEVEL / len(totals.slices))
                slices.append(FairnessSlice(**dict(figures), name=name))
            elif rows:
                small_slices += 1
        warnings = list({group.note.message: group.note for group in whole.groups if group.note}.values())
        if len(whole.groups) == 1:
            warnings.append(Notice(code="one_group", message="Every row is in the reference group."))
        return FairnessReport(
            **dict(whole),
            **self.shared_fields(totals, warnings, small_slices),
            reference=whole.groups[0].name,
            weighted=self.options.weights is not None,
            slices=slices,
            alt_text=self._alt_text(whole, slices, totals),
        )

    @cached_property
    def _slice_bins(self) -> list[Bins]:
        return [bins.coarser(_SLICE_BANDS) for bins in self.feature_bins]

    def _count(self, piece: Piece, bins: list[Bins], weights: Floats, slices: list[Ints]) -> Floats:
        """Return (slices, groups, bins)."""
        counts = np.zeros((len(slices), weights.shape[1], sum(map(len, bins))))
        places = self.place(piece, bins) if slices else []
        for at, rows in enumerate(slices):
            for group, own in enumerate(weights.T):
                members = rows[own[rows] > 0]
                counts[at, group] = count_bins(places, bins, members, own[members])
        return counts

    def _compare(self, moments: Floats, bins: list[Bins], counts: Floats, level: float) -> FairnessFigures:
        everyone = Population(moments[-1])
        groups = [
            _Group(name, Population(moments[at]), bins, split_counts(counts[at], bins))
            for at, name in enumerate(self.settled["groups"])
        ]
        each_level = level / max(1, (len(groups) - 1) * (len(bins) + 1))
        findings = [self._measure(group, groups[0], everyone.deviation(OUTPUT), each_level) for group in groups]
        return FairnessFigures(
            rows=round(everyone.size),
            groups=[finding.figures for finding in findings],
            alerts=[alert for finding in findings for alert in finding.alerts],
        )

    def _measure(self, group: _Group, reference: _Group, deviation: float, level: float) -> _Finding:
        own = group.population
        figures = GroupFigures(name=group.name, rows=own.size if self.options.weights else round(own.size))
        figures.note = self._too_small(group)
        if figures.note:
            return _Finding(figures, [])
        figures.mean_output = self.mean_output(own)
        if self.model.spec.decision:
            figures.approval_rate = own.rate(APPROVED).share
            figures.approval_interval = own.rate(APPROVED).interval()
        if self._too_small(reference):
            message = f"The reference group {reference.name!r} has too few rows to compare others with."
            figures.note = Notice(code="small_reference", message=message)
            return _Finding(figures, [])
        alerts = self._add_ratio(figures, group, reference, level) if self.model.spec.decision else []
        if group is reference:
            figures.gap = 0.0
        else:
            alerts += self._add_gap(figures, group, reference, level)
        if deviation and figures.gap is not None:
            figures.smd = figures.gap / deviation
        elif figures.note is None:
            figures.note = Notice(code="constant_output", message="Every row has the same output, so `smd` is null.")
        return _Finding(figures, alerts)

    def _too_small(self, group: _Group) -> Notice | None:
        """The figures of one row would be one applicant's."""
        size = group.population.effective_size
        if not size:
            return Notice(code="empty_group", message=f"The group {group.name!r} has no usable rows.")
        if size < self.options.min_rows:
            message = f"The group {group.name!r} has fewer than {self.options.min_rows:,} rows, so it has no figures."
            return Notice(code="small_group", message=message)
        return None

    def _add_ratio(self, figures: GroupFigures, group: _Group, reference: _Group, level: float) -> list[GroupAlert]:
        rates = (group.population.rate(APPROVED), reference.population.rate(APPROVED))
        if not rates[1].share:
            message = f"Nobody in the reference group {reference.name!r} is approved, so there is no ratio."
            figures.note = Notice(code="no_reference_approvals", message=message)
            return []
        figures.air = rates[0].share / rates[1].share
        if group is reference:
            return []
        correlation = group.population.correlation(reference.population, APPROVED)
        figures.air_interval = ratio_interval(*rates, correlation)
        _, highest = ratio_interval(*rates, correlation, z=-float(ndtri(level / 2)))
        if figures.air >= self.options.air_limit or highest >= 1:
            return []
        words = self.words
        message = words.say(
            "fairness.low_air",
            group=group.name,
            reference=reference.name,
            rate=words.percent(rates[0].share),
            reference_rate=words.percent(rates[1].share),
            air=words.beside(figures.air, self.options.air_limit),
            limit=words.exact(self.options.air_limit),
        )
        return [GroupAlert(code="low_air", message=message, group=group.name)]

    def _add_gap(self, figures: GroupFigures, group: _Group, reference: _Group, level: float) -> list[GroupAlert]:
        split = self.split(group.population, reference.population)
        figures.gap, figures.gap_interval = split.gap
        figures.completeness_residual = split.residual
        proxies = [
            measure_proxy(own, theirs, bins.bands)
            for own, theirs, bins in zip(group.counts, reference.counts, group.bins, strict=True)
        ]
        measured = list(zip(split.features, proxies, strict=True))
        features = [FeatureGap(**dict(part), proxy_auc=proxy.auc) for part, proxy in measured]
        figures.features = sorted(features, key=lambda each: (-abs(each.contribution or 0), -each.proxy_auc))
        variance = group.population.contrast_variance(reference.population)
        alerts: list[GroupAlert] = []
        for part, proxy in sorted(measured, key=lambda each: -each[1].auc):
            if proxy.auc >= self.options.proxy_limit and proxy.chance(variance) < level:
                names = {"label": part.label, "group": group.name, "reference": reference.name}
                message = self.words.say("fairness.proxy", auc=self.words.beside(proxy.auc, 1), **names)
                alerts.append(GroupAlert(code="proxy", message=message, feature=part.feature, group=group.name))
        return alerts

    def _alt_text(self, whole: FairnessFigures, slices: list[FairnessSlice], totals: Totals) -> str:
        words = self.words
        reference, *others = whole.groups
        if reference.mean_output is None:
            return words.say("fairness.small_reference", reference=reference.name)
        sentences: list[str | None] = [words.say("fairness.opening", count=whole.rows, reference=reference.name)]
        for group in others[:_DESCRIBED_GROUPS]:
            if group.gap is None:
                sentences.append(words.say("fairness.unknown", group=group.name))
                continue
            if group.approval_rate is not None and reference.approval_rate is not None:
                rates = {"rate": words.percent(group.approval_rate), "other": words.percent(reference.approval_rate)}
                sentences.append(words.say("fairness.rates", group=group.name, reference=reference.name, **rates))
            if group.air is not None:
                sentences.append(words.say("fairness.ratio", air=words.beside(group.air, self.options.air_limit)))
            gap = words.number(group.gap, signed=True)
            sentences.append(words.say("fairness.gap", group=group.name, gap=gap, unit=self.unit))
            sentences.append(self.leading_parts(group.features))
        if rest := others[_DESCRIBED_GROUPS:]:
            sentences.append(words.say("fairness.more", count=len(rest)))
        sentences += [self.exactness(totals), self.alert_counts(whole.alerts, [each.alerts for each in slices])]
        return words.sentences(sentences)
