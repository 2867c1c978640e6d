"""How first reasons change from one model to the other."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import orjson

from onnxplain.contract.base import Locale, in_locale
from onnxplain.contract.comparison import FirstReason, ReasonChange
from onnxplain.contract.decisions import DecisionOptions
from onnxplain.contract.summaries import Share
from onnxplain.engine.arrays import Ints
from onnxplain.engine.decision.reasons import NO_REASON
from onnxplain.engine.decision.task import reasons_alone
from onnxplain.reports.comparison.scoring import Scored
from onnxplain.reports.every_row import Sums
from onnxplain.summaries.intervals import share_interval

_PREFIX = "reasons "


class First(NamedTuple):
    """What one model tells an applicant first."""

    is_approved: bool = False
    code: str | None = None
    text: str | None = None  # the spec's


def first_reasons(scored: Scored, locale: Locale, seed: int) -> list[First]:
    found = [First(is_approved=True)] * len(scored.rows)
    declined = np.flatnonzero(~scored.verdicts.approved)
    if len(declined):
        options = DecisionOptions(count=0, locale=locale, seed=seed).resolve(scored.model.info)
        choice = reasons_alone(
            scored.model,
            options,
            scored.rows[declined],
            scored.context[declined],
            scored.outputs[declined],
            scored.verdicts.knocked_out[declined],
        )
        wordings = (ground.wording for ground in choice.grounds)
        firsts = [First(code=each.code, text=in_locale(each.text, locale) if each.text else None) for each in wordings]
        for row, chosen in zip(declined.tolist(), choice.chosen[:, 0].tolist(), strict=True):
            found[row] = First() if chosen == NO_REASON else firsts[chosen]
    return found


def count_pairs(this: list[First], other: list[First], slices: Ints, count: int) -> Sums:
    """Count each pair of first reasons, in all rows and in each slice. A sum's name spells its pair."""
    sums: Sums = {}
    for (ours, theirs, number), rows in Counter(zip(this, other, slices.tolist(), strict=True)).items():
        name = _PREFIX + orjson.dumps([tuple(ours), tuple(theirs)]).hex()
        sums.setdefault(name, np.zeros(count, np.int64))[list({0, number})] += rows
    return sums


class ReasonPairs:
    """The counts of one slice."""

    def __init__(self, sums: Sums, part: int) -> None:
        self._pairs = list(_pairs_in(sums, part))
        self._shared = Counter[tuple[str | None, str | None]]()
        for ours, theirs, rows in self._pairs:
            if not (ours.is_approved or theirs.is_approved):
                self._shared[ours.code, theirs.code] += rows

    def same(self) -> Share | None:
        same = sum(rows for (ours, theirs), rows in self._shared.items() if ours == theirs)
        return share_of(same, self._shared.total())

    def changes(self) -> list[ReasonChange]:
        total = self._shared.total()
        return [
            ReasonChange(this=ours, other=theirs, count=rows, share=rows / total, interval=share_interval(rows, total))
            for (ours, theirs), rows in self._shared.most_common()
            if ours != theirs
        ]

    def firsts(self) -> list[FirstReason]:
        this = Counter[str | None]()
        other = Counter[str | None]()
        texts: dict[str | None, str | None] = {}
        for ours, theirs, rows in self._pairs:
            for first, counts in ((ours, this), (theirs, other)):
                if not first.is_approved:
                    counts[first.code] += rows
                    texts[first.code] = texts.get(first.code) or first.text
        return [
            FirstReason(
                code=code,
                text=texts[code],
                this=share_of(this[code], this.total()),
                other=share_of(other[code], other.total()),
            )
            for code, _ in (this + other).most_common()
            if code is not None
        ]


def _pairs_in(sums: Sums, part: int) -> Iterator[tuple[First, First, int]]:
    for name in sorted(sums):
        if name.startswith(_PREFIX) and sums[name][part]:
            ours, theirs = orjson.loads(bytes.fromhex(name.removeprefix(_PREFIX)))
            yield First(*ours), First(*theirs), int(sums[name][part])


def share_of(count: int, rows: int) -> Share | None:
    return Share(count=count, share=count / rows, interval=share_interval(count, rows)) if rows else None
