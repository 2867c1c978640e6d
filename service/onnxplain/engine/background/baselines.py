"""The rows that an attribution is measured from."""

import math
from dataclasses import dataclass, field

import numpy as np

from onnxplain.contract.attributions import BaselineChoice, BaselineKind, BaselineRecords
from onnxplain.engine.arrays import Floats, Rows
from onnxplain.engine.model.features.encoder import Encoded
from onnxplain.engine.model.features.features import Feature
from onnxplain.engine.model.model import Model, hash_rows
from onnxplain.errors import Fault, InvalidRequest, NotApplicable

_MIN_NEAR_CUTOFF = 50


@dataclass(frozen=True)
class Baseline:
    kind: BaselineKind
    rows: Rows = field(compare=False)  # the hash stands for them
    hash: str

    @classmethod
    def of(cls, kind: BaselineKind, rows: Rows) -> Baseline:
        return cls(kind, rows, hash_rows(rows))


def choose_baseline(model: Model, choice: BaselineChoice) -> Baseline:
    if isinstance(choice, BaselineRecords):
        return Baseline.of("records", sound_baseline_rows(model.encoder.without_context.from_records(choice.records)))
    return model.cached(_named_baseline, choice)


def _named_baseline(model: Model, kind: BaselineKind) -> Baseline:
    return Baseline.of(kind, _from_background(model, kind))


def sound_baseline_rows(encoded: Encoded) -> Rows:
    """Return a baseline's encoded records, or refuse them if they had faults."""
    if encoded.faults:
        faults = [Fault(f"baseline.records.{f.record}: {f.message}", feature=f.feature) for f in encoded.faults]
        raise InvalidRequest("The baseline's records do not fit the model.", faults, code="invalid_baseline")
    return encoded.rows


def _from_background(model: Model, kind: BaselineKind) -> Rows:
    background = model.background
    if background is None:
        raise NotApplicable(
            'This model has no background. Upload it with one, or send "baseline": {"records": [...]}.',
            code="no_background",
        )
    if kind == "background":
        return background
    if kind == "median":
        return _median(model, background)
    return _approved_rows(model, background, kind)


def _approved_rows(model: Model, background: Rows, kind: BaselineKind) -> Rows:
    """Return all the approved rows or, for "near_cutoff", the tenth of them that is nearest to the threshold."""
    cutoff = model.spec.decision
    if cutoff is None:
        raise NotApplicable(
            f"The baseline {kind!r} needs a threshold. "
            'Add one to the spec, such as "decision": {"approve_if": "<", "threshold": 0.5}.',
            code="no_threshold",
        )
    outputs = model.decision_outputs(background)
    approved = np.flatnonzero(cutoff.approves(outputs))
    min_rows = _MIN_NEAR_CUTOFF if kind == "near_cutoff" else 1
    if len(approved) < min_rows:
        raise NotApplicable(
            f"The baseline {kind!r} needs at least {min_rows} approved background rows, and there are {len(approved)}. "
            'Upload a larger background, or send "baseline": "background".',
            code="too_few_approved",
        )
    if kind == "near_cutoff":
        nearest = np.argsort(np.abs(outputs[approved] - cutoff.threshold), kind="stable")
        approved = np.sort(approved[nearest[: max(min_rows, math.ceil(len(approved) / 10))]])
    return background[approved]


def _median(model: Model, background: Rows) -> Rows:
    """One record of typical values, all of which the model can take. Derived features follow from the others."""

    def typical(column: Floats, feature: Feature) -> float:
        seen = column[~np.isnan(column)]
        if not len(seen):
            return np.nan
        quantities = seen[~np.isin(seen, feature.special)]
        if feature.type == "category" or not len(quantities):
            values, counts = np.unique(seen, return_counts=True)
            return float(values[counts.argmax()])
        return float(
            np.median(quantities) if feature.type == "number" else np.quantile(quantities, 0.5, method="lower")
        )

    columns = zip(background.T, model.features, strict=True)
    row = np.array([[typical(column, feature) for column, feature in columns]])
    derived = row.copy()
    model.formulas.without_context().derive(derived, row)
    return np.where(model.features.invalid(derived), row, derived)
