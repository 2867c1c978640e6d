"""Ask again from another baseline, sample, seed or method, and trace any disagreement to its causes."""

from contextlib import suppress
from typing import Any, get_args

import numpy as np

from onnxplain.contract.attributions import BaselineChoice
from onnxplain.contract.audit import CheckName
from onnxplain.contract.methods import Occlusion, Shapley
from onnxplain.engine.arrays import Rows
from onnxplain.engine.background.baselines import choose_baseline
from onnxplain.engine.model.model import Model
from onnxplain.errors import NotApplicable, listing
from onnxplain.reports.audit.distances import gap
from onnxplain.reports.audit.subject import Subject
from onnxplain.reports.audit.tracing import trace
from onnxplain.reports.audit.trial import Measured, Setup, Trial, not_applicable

_NAMED_BASELINES = get_args(get_args(BaselineChoice)[0])
_RESAMPLES = 4
_OCCLUSION_ROWS = 256  # for each player: about 0.04 of gap, against a limit of 0.33
_NO_BASELINE = "The method takes no baseline."


def _compare(subject: Subject, check: CheckName, block: range, variant: Model | None, **changes: Any) -> Measured:
    ours, theirs = subject.own(block).values, subject.explain(subject.rows[block], variant, **changes).values
    return Measured({check: gap(ours, theirs)}, trace(subject, block, ours, theirs, variant, changes))


def _set_up_baselines(subject: Subject) -> Setup:
    if not subject.options.method.needs_baseline:
        return not_applicable(_NO_BASELINE)
    # Nothing conditional can be fitted to one row.
    others, is_conditional = [], getattr(subject.options.method, "replacement", None) == "conditional"
    for kind in (kind for kind in _NAMED_BASELINES if not (is_conditional and kind == "median")):
        with suppress(NotApplicable):
            if not np.array_equal(choose_baseline(subject.model, kind).rows, subject.baseline, equal_nan=True):
                others.append(kind)
    if not others:
        return Setup((), "The model's background gives no other baseline. Upload it with a background of real rows.")
    return Setup(others, f"Compared with {listing(others)}.")


def _measure_baselines(subject: Subject, kind: BaselineChoice, block: range) -> Measured:
    other = subject.variant(kind, lambda: subject.changed(background=choose_baseline(subject.model, kind).rows))
    return _compare(subject, "baseline_agreement", block, other)


def _population(subject: Subject) -> Rows:
    """Return the sample that the baseline is, or is the median of."""
    return (
        choose_baseline(subject.model, "background").rows if subject.options.baseline == "median" else subject.baseline
    )


def _is_one_row(rows: Rows) -> bool:
    return np.array_equal(rows[1:], rows[:-1], equal_nan=True)


def _set_up_resamples(subject: Subject) -> Setup:
    if not subject.options.method.needs_baseline:
        return not_applicable(_NO_BASELINE)
    if not _is_one_row(rows := _population(subject)):
        return Setup(range(_RESAMPLES), f"Compared with {_RESAMPLES} random halves of its {len(rows):,} rows.")
    if not isinstance(subject.options.baseline, str):
        return not_applicable("The baseline is one stated record, not a sample.")
    return Setup(range(_RESAMPLES), "The baseline is one row, so it is compared with single audited rows.")


def _resample(subject: Subject, number: int) -> Model:
    """A random half differs from its whole by as much as the whole differs from the population."""
    rows, random = _population(subject), subject.random(5, number)
    half = random.permutation(subject.rows)[:1] if _is_one_row(rows) else random.permutation(rows)[: len(rows) // 2]
    if subject.options.baseline == "median":
        half = choose_baseline(subject.changed(background=half), "median").rows
    return subject.changed(background=half)


def _measure_resamples(subject: Subject, number: int, block: range) -> Measured:
    other = subject.variant(("resample", number), lambda: _resample(subject, number))
    return _compare(subject, "background_agreement", block, other)


def _measure_seeds(subject: Subject, _: int, block: range) -> Measured:
    gaps = gap(subject.own(block).values, subject.explain(subject.rows[block], seed=subject.options.seed + 1).values)
    return Measured({"seed_agreement": gaps}, {"numerical_error": np.nansum(gaps)})


def _peer(subject: Subject) -> Occlusion | Shapley:
    """Return a method that divides the output by another rule. It may run on the audited method's own kernels."""
    if isinstance(subject.options.method, Shapley):
        return Occlusion().replace(budget=1 + _OCCLUSION_ROWS * len(subject.players))
    return Shapley()


def _set_up_methods(subject: Subject) -> Setup:
    return Setup(note=f"Compared with {_peer(subject).name!r}, on the same scale.")


def _measure_methods(subject: Subject, _: int, block: range) -> Measured:
    same = subject.variant("peer", lambda: subject.changed(background=subject.baseline))
    return _compare(subject, "method_agreement", block, same, method=_peer(subject))


BASELINES = Trial(("baseline_agreement",), _set_up_baselines, _measure_baselines)
RESAMPLES = Trial(("background_agreement",), _set_up_resamples, _measure_resamples)
SEEDS = Trial(("seed_agreement",), lambda subject: Setup(), _measure_seeds)
METHODS = Trial(("method_agreement",), _set_up_methods, _measure_methods)
