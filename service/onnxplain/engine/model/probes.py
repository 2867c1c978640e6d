"""Try a graph on sample rows: to learn which values it can lack, and that it scores each record on its own."""

from dataclasses import replace

import numpy as np

from onnxplain.engine.arrays import Bools, Predict, Rows
from onnxplain.engine.model.features.features import Features
from onnxplain.engine.model.function import predict_or_nan
from onnxplain.engine.model.subgraphs import SubgraphRunner
from onnxplain.errors import Fault, InvalidModel, InvalidSpec, ModelFailed

_SAMPLE_ROWS = 128
_UNSTEADY_FIXES = {
    "DynamicQuantizeLinear": "Dynamic quantisation takes its scale from the whole batch. "
    "Send the model as it was before it was quantised, or quantise it statically.",
}


def sample_rows(features: Features, background: Rows | None, predict: Predict) -> Rows:
    """Return rows that the graph gives numbers for: background rows and mixtures of them, or else invented ones."""
    random = np.random.default_rng(0)
    if background is None:
        sizes = 10.0 ** random.integers(-1, 4, size=(2 * _SAMPLE_ROWS, 1))
        rows = random.uniform(-0.2, 1, (len(sizes), len(features))) * sizes
        for index, feature in enumerate(features):
            column = rows[:, index].round() if feature.type == "integer" else rows[:, index]
            codes = list(feature.codes.values())
            rows[:, index] = random.choice(codes, len(rows)) if codes else column.clip(*feature.range)
    else:
        picks = random.integers(len(background), size=(2 * _SAMPLE_ROWS, len(features)))
        picks[:_SAMPLE_ROWS] = picks[:_SAMPLE_ROWS, :1]
        rows = np.take_along_axis(background, picks, axis=0)
    usable = np.isfinite(predict_or_nan(predict, rows))
    if not usable.any():
        predict(rows)  # where onnxruntime has a reason, let it give that
        raise ModelFailed("The model gives no finite output for any sample row. Send a background of real records.")
    return rows[usable]


def check_rows_are_independent(engine: SubgraphRunner, predict: Predict, rows: Rows) -> None:
    together = predict(rows)
    alone = [predict(row[None])[0] for row in rows[:8]]
    tolerance = max(1e-5, 4 * engine.lineage.rounding) * np.abs(together).max()
    if np.allclose(alone, together[:8], rtol=0, atol=tolerance):
        return
    operator = _first_unsteady_operator(engine, rows)
    where = f" from the operator {operator} on" if operator else ""
    fix = _UNSTEADY_FIXES.get(operator, "Export it in evaluation mode, without dropout, noise or batch statistics.")
    raise InvalidModel(
        f"The model's output for a record is random, or depends on the other records in the batch{where}. {fix}"
    )


def _first_unsteady_operator(engine: SubgraphRunner, rows: Rows) -> str:
    """Run one record among copies of itself and among others, and name the first operator that tells them apart."""
    lineage = engine.lineage
    copies = lineage.run(engine.features.feed(np.repeat(rows[:1], lineage.rows, axis=0)))
    others = lineage.run(engine.features.feed(rows.take(range(lineage.rows), axis=0, mode="wrap")))
    for node in lineage.nodes:
        for name in filter(None, node.output):
            one = np.asarray(copies[name])
            other = np.asarray(others[name])
            if lineage.is_separable(name) or one.dtype.kind not in "fiub" or one.shape != other.shape:
                continue
            if one.shape[:1] == (lineage.rows,):
                one = one[0]
                other = other[0]
            elif lineage.rows in one.shape:  # transposed, so there is no telling which part is the record's
                continue
            if not np.allclose(one, other, rtol=1e-4, equal_nan=True):
                return str(node.op_type)
    return ""


def with_missing_values(engine: SubgraphRunner, predict: Predict, row: Rows, seen_missing: Bools) -> Features:
    """Mark the features that may be missing: the graph must deal with it on purpose, and still give a number.

    Where the background lacks a value too, the lender evidently does send such records, and a number is enough.
    """
    features = []
    for index, feature in enumerate(engine.features):
        takes_missing = feature.takes_missing or bool(seen_missing[index])
        if feature.dtype.kind == "f" or (feature.is_text and takes_missing):
            lacking = np.repeat(row, engine.lineage.rows, axis=0)
            lacking[:, index] = np.nan
            gives_number = bool(np.isfinite(predict_or_nan(predict, lacking[:1])).all())
            takes_missing = gives_number and (
                takes_missing or not engine.lineage.swallows_nan(engine.features.feed(lacking))
            )
        features.append(replace(feature, takes_missing=takes_missing and feature.dtype.kind in "fO"))
    return Features(features, engine.features.ports)


def check_unseen_categories(features: Features, predict: Predict, row: Rows) -> None:
    """Refuse `unknown` where the graph has no answer for a category that it never saw."""
    faults = []
    for index, feature in enumerate(features):
        if feature.unseen_code is None:
            continue
        unseen = row.copy()
        unseen[:, index] = feature.unseen_code
        if features.invalid(unseen)[:, index].any() or not np.isfinite(predict_or_nan(predict, unseen)).all():
            faults.append(Fault(f"{feature.name}: the graph cannot score an unseen category.", feature=feature.name))
    if faults:
        raise InvalidSpec(
            'Set `unknown` to "refuse" for these features, or train the model to take unseen categories, as with '
            'handle_unknown="ignore".',
            faults,
        )


def add_missing_values(features: Features, rows: Rows) -> Rows:
    """Return the rows, and copies of them that lack some of the values that may be missing."""
    may_lack = np.array([feature.takes_missing for feature in features])
    lacks = may_lack & (np.random.default_rng(0).random(rows.shape) < 0.2)
    return np.concatenate([rows, np.where(lacks, np.nan, rows)[lacks.any(axis=1)]])
