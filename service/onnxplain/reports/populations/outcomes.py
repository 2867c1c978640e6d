"""Count the outcomes and the reasons that `decide` gives, and compare two populations' counts."""

import json
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from onnxplain.contract.base import in_locale
from onnxplain.contract.decisions import DecisionOptions
from onnxplain.contract.drift import ShareChange
from onnxplain.engine.decision.policy import Verdicts
from onnxplain.engine.decision.reasons import NO_REASON, Ground
from onnxplain.engine.decision.task import reasons_alone
from onnxplain.engine.model.model import Model
from onnxplain.engine.table_run import row_of
from onnxplain.errors import InvalidRecords
from onnxplain.present.language import Language
from onnxplain.present.values import label_of
from onnxplain.reports.every_row import Piece, Sums, UnusableRows
from onnxplain.reports.rates import Rate, difference_interval

OUTCOMES = ("approve", "refer", "decline")
_OUTCOME_SUMS = "outcomes"
_REASON_SUMS = "reason "  # followed by its code and its label, as JSON


class Counts(NamedTuple):
    """One population's."""

    outcomes: dict[str, int]
    reasons: Counter[str]  # by code

    @property
    def rows(self) -> int:
        return sum(self.outcomes.values())

    @property
    def not_approved(self) -> int:
        return self.rows - self.outcomes["approve"]


def outcome_sums(piece: Piece, verdicts: Verdicts) -> Sums:
    marks = np.column_stack([verdicts.approved, verdicts.referred, ~verdicts.approved & ~verdicts.referred])
    return {_OUTCOME_SUMS: np.array([marks[rows].sum(axis=0) for rows in piece.slices])}


def reason_sums(model: Model, options: DecisionOptions, piece: Piece, verdicts: Verdicts, words: Language) -> Sums:
    """Approved rows have no reasons, so only the others are explained."""
    refused = np.flatnonzero(~verdicts.approved)
    if not len(refused):
        return {}
    try:
        choice = reasons_alone(
            model,
            options,
            piece.rows[refused],
            piece.known_context[refused],
            piece.outputs[refused],
            verdicts.knocked_out[refused],
        )
    except InvalidRecords as error:
        raise UnusableRows([replace(fault, record=int(refused[row_of(fault)])) for fault in error.faults]) from None
    chosen = np.full((len(piece.rows), choice.chosen.shape[1]), NO_REASON)
    chosen[refused] = choice.chosen
    counts = np.array(
        [np.bincount(chosen[rows].ravel() - NO_REASON, minlength=len(choice.grounds) + 1)[1:] for rows in piece.slices]
    )
    sums: Sums = {}
    for ground, own in zip(choice.grounds, counts.T, strict=True):
        if own.any():
            name = _REASON_SUMS + json.dumps([ground.wording.code, _label(model, ground, words)])
            sums[name] = sums.get(name, 0) + own
    return sums


def read_counts(sums: Sums, place: int) -> Counts | None:
    """Return the counts of one slice, or None if the file's outcomes cannot be known."""
    if _OUTCOME_SUMS not in sums:
        return None
    reasons = Counter[str]()
    for code, _, name in _reason_names(sums):
        reasons[code] += int(sums[name][place])
    return Counts(dict(zip(OUTCOMES, sums[_OUTCOME_SUMS][place].tolist(), strict=True)), +reasons)


def reason_labels(*files: Sums) -> dict[str, str]:
    """A code that was given with several texts goes by the code itself."""
    labels: dict[str, str] = {}
    for code, label, _ in (names for sums in files for names in _reason_names(sums)):
        labels[code] = label if labels.get(code, label) == label else code
    return labels


def share_change(label: str, counts: list[int | None], sizes: list[int]) -> ShareChange:
    """`counts` and `sizes` have the reference's, and then the current rows'."""
    before, now = (
        None if count is None or not size else Rate(count / size, size)
        for count, size in zip(counts, sizes, strict=True)
    )
    return ShareChange(
        label=label,
        count=counts,
        share=(before.share if before else None, now.share if now else None),
        change=now.share - before.share if before and now else None,
        interval=difference_interval(now, before) if before and now else None,
    )


def _reason_names(sums: Sums) -> list[tuple[str, str, str]]:
    parsed = {name: json.loads(name.removeprefix(_REASON_SUMS)) for name in sums if name.startswith(_REASON_SUMS)}
    return [(code, label, name) for name, (code, label) in parsed.items()]


def _label(model: Model, ground: Ground, words: Language) -> str:
    """A reason that the spec has no words for goes by its feature, since its plain sentence holds a record's value."""
    if ground.wording.text:
        return in_locale(ground.wording.text, words.locale)
    if ground.cause is None:
        return ground.wording.code
    name = model.features.names[ground.cause.feature]
    label = label_of(name, model.spec.features[name].label, words)
    return label if ground.wording.code == name else f"{label} ({ground.wording.code})"
