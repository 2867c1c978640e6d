"""Turn a trial's measurements into checks, and checks into a verdict."""

from collections.abc import Mapping, Sequence
from typing import Any, get_args

import numpy as np

from onnxplain.contract.audit import AuditOptions, Cause, Check, CheckName, Finding, Status, Verdict, WorstRecord
from onnxplain.engine.arrays import Floats, Ints
from onnxplain.reports.audit.checks import RULES
from onnxplain.reports.audit.trial import Measured, Setup, Trial

_WORST = 5
_MAX_LEFT_OUT = 0.05  # of the file's rows, for their faults; with more, the rest may not stand for it
_ROUNDING = 1e-5  # a smaller gap is no disagreement
_TRACE = 0.005  # a cause with a smaller share is not listed


class Evidence:
    """All of one trial's pieces. A row's figure is its mean over the variants."""

    def __init__(self, trial: Trial, setup: Setup, pieces: Sequence[tuple[range, Measured]], numbers: Ints) -> None:
        """`numbers` holds each audited row's place in the file."""
        self._trial, self._setup, self._pieces, self._numbers = trial, setup, pieces, numbers
        self._obstacle = next((measured.obstacle for _, measured in pieces if measured.obstacle), None)
        self.totals: dict[str, Any] = {}
        for _, measured in pieces:
            for name, total in measured.totals.items():
                self.totals[name] = self.totals.get(name, 0) + np.array(total, float)

    def check(self, name: CheckName, options: AuditOptions, slices: Mapping[str, Ints]) -> Check:
        rule, waived = RULES[name], name in options.skip
        limit, figures = options.limits.get(name, rule.limit), self._figures(name, waived)

        def finding(title: str, rows: Ints) -> Finding:
            return self._finding(title, figures[rows], self._numbers[rows], name, limit)

        overall = finding(name, np.arange(len(figures)))
        evidence = self._evidence() if (overall.figure or 0) > _ROUNDING else {}
        return Check(
            **dict(overall),
            measure=rule.measure,
            passes_if=rule.passes_if,
            limit=limit,
            default_limit=rule.limit,
            applies=self._setup.applies,
            waived=waived,
            note="Waived in `skip`." if waived else self._note(overall),
            cause=max(evidence, key=evidence.__getitem__, default=None),
            evidence=evidence,
            slices=[finding(title, rows) for title, rows in slices.items() if overall.rows],
        )

    def _figures(self, name: CheckName, waived: bool) -> Floats:
        sums, counts = np.zeros((2, len(self._numbers)))
        for block, measured in self._pieces:
            if name in measured.figures and not waived:
                sums[block] += np.array(measured.figures[name], float)
                counts[block] += 1
        return np.asarray(sums / np.where(counts > 0, counts, np.nan))

    def _finding(self, title: str, figures: Floats, numbers: Ints, name: CheckName, limit: float) -> Finding:
        judged, rule = np.flatnonzero(~np.isnan(figures)), RULES[name]
        if not len(judged):
            return Finding(name=title, status="not_run", rows=0, figure=None, worst=[])
        sign = 1 if rule.passes_if == ">=" else -1
        worst = judged[np.argsort(sign * figures[judged], kind="stable")[:_WORST]]
        figure = figures[worst[0]] if rule.by_worst_row else figures[judged].mean()
        # Rows that could not be measured might have been the ones to fail.
        status: Status = "fail" if sign * figure < sign * limit else "not_run" if self._obstacle else "pass"
        records = [WorstRecord(row=numbers[at], figure=figures[at]) for at in worst]
        return Finding(name=title, status=status, rows=len(judged), figure=figure, worst=records)

    def _evidence(self) -> dict[Cause, float]:
        parts = {cause: float(self.totals[cause]) for cause in get_args(Cause) if self.totals.get(cause, 0) > 0}
        whole = sum(parts.values())
        return {cause: part / whole for cause, part in parts.items() if part > whole * _TRACE}

    def _note(self, overall: Finding) -> str | None:
        parts = [self._setup.note, self._obstacle]
        if self._pieces and not self._obstacle:
            parts.append(self._trial.remark and self._trial.remark(self.totals))
            parts.append(None if overall.rows else "No row gave this check anything to judge.")
        return " ".join(filter(None, parts)) or None


def verdict_of(checks: Sequence[Check], share_left_out: float) -> Verdict:
    statuses = {check.status for check in checks if check.applies and not check.waived}
    if share_left_out > _MAX_LEFT_OUT:
        statuses.add("not_run")
    return "fail" if "fail" in statuses else "pass" if statuses == {"pass"} else "incomplete"
