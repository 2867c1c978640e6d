"""Choose the differences that are both large and unlikely to be chance. Bonferroni's rule divides the level."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from onnxplain.contract.drift import DriftFigures, ShareChange
from onnxplain.contract.populations import Alert
from onnxplain.present.language import Language
from onnxplain.reports.every_row import FileTotals
from onnxplain.reports.populations.stability import BinnedPair, shares_differ

_LEAST_CHANGE = 0.02
_LEAST_REASON_CHANGE = 0.05

type _Pair = tuple[int, int]  # the reference's, and then the current rows'


class Evidence(NamedTuple):
    inputs: dict[str, BinnedPair]  # by feature
    output: BinnedPair
    refused: _Pair | None  # the declined and referred rows, if both are known
    files: tuple[FileTotals, FileTotals] | None  # None for a slice, since a row with a fault is in none


class _Shares(NamedTuple):
    """A pair of shares to test, and the alert that it would raise."""

    code: str
    label: str
    counts: _Pair
    sizes: _Pair
    least_change: float = _LEAST_CHANGE
    feature: str | None = None


def drift_alerts(figures: DriftFigures, evidence: Evidence, level: float, words: Language) -> list[Alert]:
    shares = list(_shares(figures, evidence))
    each_level = level / (len(evidence.inputs) + 1 + len(shares))
    alerts = []
    for feature in figures.features:
        if evidence.inputs[feature.feature].has_drifted(each_level):
            message = words.say("drift.feature_drift", label=feature.label, psi=words.beside(feature.psi, 0.1))
            alerts.append(Alert(code="feature_drift", message=message, feature=feature.feature))
    if evidence.output.has_drifted(each_level):
        message = words.say("drift.output_drift", psi=words.beside(figures.output.psi, 0.1))
        alerts.append(Alert(code="output_drift", message=message))
    for test in shares:
        if shares_differ(test.counts, test.sizes, test.least_change, each_level):
            before, now = (words.percent(count / size) for count, size in zip(test.counts, test.sizes, strict=True))
            message = words.say(f"drift.{test.code}", label=test.label, before=before, now=now)
            alerts.append(Alert(code=test.code, message=message, feature=test.feature))
    return alerts


def _shares(figures: DriftFigures, evidence: Evidence) -> Iterator[_Shares]:
    rows = (figures.reference_rows, figures.rows)
    for feature in figures.features:
        before, now = map(int, evidence.inputs[feature.feature].counts[:, -1])
        if before or now:
            yield _Shares("missing_share", feature.label, (before, now), rows, feature=feature.feature)
    for outcome in (figures.outcomes or {}).values():
        if counts := _both(outcome):
            yield _Shares("outcome_shift", outcome.label, counts, rows)
    for reason in figures.reasons or []:
        if evidence.refused and (counts := _both(reason)):
            yield _Shares("reason_shift", reason.label, counts, evidence.refused, _LEAST_REASON_CHANGE)
    if evidence.files:
        # An input that the model cannot take blank shows only here.
        reference, current = evidence.files
        if current.left_out / current.total > reference.left_out / reference.total:
            ((commonest, _),) = Counter(fault.feature for fault in current.faults).most_common(1)
            counts = (reference.left_out, current.left_out)
            yield _Shares("rows_left_out", "", counts, (reference.total, current.total), feature=commonest)


def _both(change: ShareChange) -> _Pair | None:
    before, now = change.count
    return None if before is None or now is None else (before, now)
