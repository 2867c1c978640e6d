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
from onnxplain.reports.audit.context import AuditContext
from onnxplain.reports.audit.distances import normalised_l1
from onnxplain.reports.audit.experiment import Applicability, Criterion, Experiment, Measurement, not_applicable
from onnxplain.reports.audit.tracing import trace

_NAMED_BASELINES = get_args(get_args(BaselineChoice)[0])
_RESAMPLES = 4
_OCCLUSION_ROWS = 256  # for each player: about 0.04 of distance, against a limit of 0.33
_NO_BASELINE = "The method takes no baseline."


def _compare(
    context: AuditContext, check: CheckName, block: range, variant: Model | None, **changes: Any
) -> Measurement:
    ours = context.own(block).values
    theirs = context.explain(context.rows[block], variant, **changes).values
    return Measurement({check: normalised_l1(ours, theirs)}, trace(context, block, ours, theirs, variant, changes))


def _applicability_of_baselines(context: AuditContext) -> Applicability:
    if not context.options.method.needs_baseline:
        return not_applicable(_NO_BASELINE)
    kinds = list(_NAMED_BASELINES)
    if getattr(context.options.method, "replacement", None) == "conditional":
        kinds.remove("median")  # Nothing conditional can be fitted to one row.
    others = []
    for kind in kinds:
        with suppress(NotApplicable):
            if not np.array_equal(choose_baseline(context.model, kind).rows, context.baseline, equal_nan=True):
                others.append(kind)
    if not others:
        return Applicability(
            (), "The model's background gives no other baseline. Upload it with a background of real rows."
        )
    return Applicability(others, f"Compared with {listing(others)}.")


def _measure_baselines(context: AuditContext, kind: BaselineChoice, block: range) -> Measurement:
    other = context.variant(kind, lambda: context.model.with_background(choose_baseline(context.model, kind).rows))
    return _compare(context, "baseline_agreement", block, other)


def _population(context: AuditContext) -> Rows:
    """Return the sample that the baseline is, or is the median of."""
    return (
        choose_baseline(context.model, "background").rows if context.options.baseline == "median" else context.baseline
    )


def _is_one_row(rows: Rows) -> bool:
    return np.array_equal(rows[1:], rows[:-1], equal_nan=True)


def _applicability_of_resamples(context: AuditContext) -> Applicability:
    if not context.options.method.needs_baseline:
        return not_applicable(_NO_BASELINE)
    rows = _population(context)
    if not _is_one_row(rows):
        return Applicability(range(_RESAMPLES), f"Compared with {_RESAMPLES} random halves of its {len(rows):,} rows.")
    if not isinstance(context.options.baseline, str):
        return not_applicable("The baseline is one stated record, not a sample.")
    return Applicability(range(_RESAMPLES), "The baseline is one row, so it is compared with single audited rows.")


def _resample(context: AuditContext, number: int) -> Model:
    """A random half differs from its whole by as much as the whole differs from the population."""
    rows = _population(context)
    random = context.random(5, number)
    half = random.permutation(context.rows)[:1] if _is_one_row(rows) else random.permutation(rows)[: len(rows) // 2]
    if context.options.baseline == "median":
        half = choose_baseline(context.model.with_background(half), "median").rows
    return context.model.with_background(half)


def _measure_resamples(context: AuditContext, number: int, block: range) -> Measurement:
    other = context.variant(("resample", number), lambda: _resample(context, number))
    return _compare(context, "background_agreement", block, other)


def _measure_seeds(context: AuditContext, _: int, block: range) -> Measurement:
    distances = normalised_l1(
        context.own(block).values, context.explain(context.rows[block], seed=context.options.seed + 1).values
    )
    return Measurement({"seed_agreement": distances}, {"numerical_error": np.nansum(distances)})


def _peer(context: AuditContext) -> Occlusion | Shapley:
    """Return a method that divides the output by another rule. It may run on the audited method's own kernels."""
    if isinstance(context.options.method, Shapley):
        return Occlusion().replace(budget=1 + _OCCLUSION_ROWS * len(context.players))
    return Shapley()


def _applicability_of_methods(context: AuditContext) -> Applicability:
    return Applicability(note=f"Compared with {_peer(context).name!r}, on the same scale.")


def _measure_methods(context: AuditContext, _: int, block: range) -> Measurement:
    same = context.variant("peer", lambda: context.model.with_background(context.baseline))
    return _compare(context, "method_agreement", block, same, method=_peer(context))


BASELINES = Experiment(
    criteria=[
        Criterion(
            name="baseline_agreement",
            measure="The share of the credit that differs from another baseline.",
            passes_if="<=",
            limit=0.5,
        )
    ],
    applicability=_applicability_of_baselines,
    measure=_measure_baselines,
)
RESAMPLES = Experiment(
    criteria=[
        Criterion(
            name="background_agreement",
            measure="The share of the credit that differs with another sample of the background.",
            passes_if="<=",
            limit=0.05,
        )
    ],
    applicability=_applicability_of_resamples,
    measure=_measure_resamples,
)
SEEDS = Experiment(
    criteria=[
        Criterion(
            name="seed_agreement",
            measure="The share of the credit that differs with another seed.",
            passes_if="<=",
            limit=0.05,
        )
    ],
    applicability=lambda context: Applicability(),
    measure=_measure_seeds,
)
METHODS = Experiment(
    criteria=[
        Criterion(
            name="method_agreement",
            measure="The share of the credit that differs under another method.",
            passes_if="<=",
            limit=0.33,
        )
    ],
    applicability=_applicability_of_methods,
    measure=_measure_methods,
)
