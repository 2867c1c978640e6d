"""Causes that strike some rows only: those with a kind of value, or next to a split."""

import numpy as np

from onnxplain.engine.arrays import Bools, Rows
from onnxplain.engine.model.check.causes.comparison import MANUAL, Cause, Comparison, Deadline, cells_with
from onnxplain.engine.model.onnx.tree_operators import TREE_OPERATORS

_SECONDS = 2
_NUDGED_ROWS = 50
_NUDGES = 200
# How rarely the wrong rows may all have a missing value by luck, for that to count as the cause.
_CHANCE = 1e-3
_SCALING = {"Scaler", "Sub", "Div", "Mul", "Add"}


def missing_values(comparison: Comparison) -> Cause | None:
    missing = cells_with("missing", comparison.rows)
    positions = _cover(missing, comparison.wrong)
    affected = np.asarray(missing[:, positions].any(axis=1))
    # The features were picked to fit, so luck had about one try for each that could have been picked.
    tries = missing.any(axis=0).sum()
    if not positions or tries * _chance_of_drawing(affected, int(comparison.wrong.sum())) > _CHANCE:
        return None
    return Cause(
        "Only rows with missing values differ.",
        f"Each lacks one of {comparison.names(positions)}, and the {(~affected).sum():,} rows that have "
        "those all agree. The graph treats a missing value otherwise than the library did, as the export of a "
        "scikit-learn forest does. Put an imputer in the pipeline, train again, and export the two together.",
        trait="missing",
        positions=positions,
    )


def zeros_as_missing(comparison: Comparison) -> Cause | None:
    takes_missing = np.array([feature.takes_missing for feature in comparison.model.features])
    zeros = cells_with("zero", comparison.rows) & takes_missing
    positions = _cover(zeros, comparison.wrong)
    if not positions or not comparison.confirms(comparison.score(np.where(zeros, np.nan, comparison.rows))):
        return None
    return Cause(
        "The library took zeros for missing values, and the graph does not.",
        f"Every row agrees once zeros are sent as missing, as in {comparison.names(positions)}. Train LightGBM without "
        "`zero_as_missing`.",
        trait="zero",
        positions=positions,
    )


def near_splits(comparison: Comparison) -> Cause | None:
    """Look for rows that float32 rounding sent down another branch: they agree once moved by that much."""
    wrong = comparison.sample(min(_NUDGED_ROWS, int(comparison.wrong.sum())))
    nudged = _nudge(wrong, comparison.rows)
    mended = wrong.agrees(wrong.score(nudged))
    if mended.mean() < 0.5 or (moved := _needed_moves(wrong, nudged)) is None:
        return None
    positions = np.flatnonzero(moved.any(axis=0)).tolist()
    evidence = f"Of {len(mended)} wrong rows tried, {mended.sum()} agree after a change as small as that rounding in"

    # Several splits may fall between two large float32 numbers, and then no input reaches the library's leaf.
    large = np.flatnonzero((moved & cells_with("large", wrong.rows)).any(axis=0)).tolist()
    has_large = cells_with("large", comparison.rows[comparison.wrong][:, large]).any(axis=1)
    if large and has_large.all():
        return Cause(
            "Numbers above 2^24 (16,777,216) lose their last digits in float32, and take another branch.",
            f"{evidence} {comparison.names(large)}. Train on smaller numbers, such as days since a date in place of "
            "yyyymmdd, or amounts in thousands.",
            trait="large",
            positions=large,
        )
    if mended.mean() < 0.9:
        return None
    lineage = comparison.model.engine.lineage
    transforms = lineage.transforms()
    has_trees = any(node.op_type in TREE_OPERATORS for node in lineage.nodes)
    if has_trees and all(_SCALING.intersection(transforms[position]) for position in positions):
        return Cause(
            "The rows lie next to a split behind a scaler, and float32 rounding sends them down another branch.",
            f"{evidence} {comparison.names(positions)}. Drop the scaler, which trees do not need, and train again.",
        )
    return Cause(
        "The rows lie next to a split or a bin's edge, and float32 rounding sends them to its other side.",
        f"{evidence} {comparison.names(positions)}. Train and predict on float32 values. {MANUAL}",
    )


def _nudge(wrong: Comparison, all_rows: Rows) -> Rows:
    """Move each row by a few float32 steps until it agrees. A row that never does is returned as it was.

    A row may lie on several splits at once, so all its numbers are moved together, in random directions.
    """
    deadline = Deadline(_SECONDS)
    # A scaler subtracts the mean, so its rounding is that of the column's typical size even for a value near 0.
    typical = np.nan_to_num(np.abs(all_rows)).mean(axis=0)
    own_step = np.spacing(np.abs(wrong.rows).astype(np.float32))
    column_step = 4 * np.spacing(np.fmax(np.abs(wrong.rows), typical).astype(np.float32))
    is_movable = _stepped_numbers(wrong)
    is_whole = np.array([feature.dtype.kind != "f" for feature in wrong.model.features])
    random = np.random.default_rng(0)
    rows = wrong.rows.copy()
    mended = np.zeros(len(rows), bool)
    for step in (own_step, column_step) * _NUDGES:
        if deadline.passed or mended.all() or not is_movable.any():
            break
        trial = wrong.rows + step * is_movable * random.integers(-1, 2, rows.shape)
        trial = np.where(is_whole, trial.round(), trial)
        newly_mended = wrong.agrees(wrong.score(trial)) & ~mended
        rows[newly_mended] = trial[newly_mended]
        mended |= newly_mended
    return rows


def _stepped_numbers(comparison: Comparison) -> Bools:
    """Mark the numeric features that reach the output only through a step, such as a tree or a bin."""
    model = comparison.model
    smooth = model.engine.lineage.features_reaching(model.head.tensors.output, smoothly=True)
    return np.array([not (feature.codes or at in smooth) for at, feature in enumerate(model.features)])


def _needed_moves(wrong: Comparison, nudged: Rows) -> Bools | None:
    """Mark the cells whose nudge a row cannot do without, or return None if there is no time to tell."""
    deadline = Deadline(_SECONDS)
    rows = nudged.copy()
    for position in np.flatnonzero((np.abs(rows - wrong.rows) > 0).any(axis=0)):
        if deadline.passed:
            return None
        trial = rows.copy()
        trial[:, position] = wrong.rows[:, position]
        still_agrees = wrong.agrees(wrong.score(trial))
        rows[still_agrees] = trial[still_agrees]
    return np.asarray(np.abs(rows - wrong.rows) > 0)


def _cover(cells: Bools, wrong: Bools) -> list[int]:
    """Return a few features such that each wrong row has a marked cell in one of them, or none if there are none."""
    if not cells[wrong].any(axis=1).all():
        return []
    positions = []
    wrong_counts = cells[wrong].sum(axis=0)
    right_counts = cells[~wrong].sum(axis=0)
    uncovered = wrong.copy()
    while uncovered.any():
        position = int(np.argmax(wrong_counts / (wrong_counts + right_counts + 1)))
        positions.append(position)
        covered = uncovered & cells[:, position]
        wrong_counts -= cells[covered].sum(axis=0)
        uncovered &= ~covered
    return sorted(positions)


def _chance_of_drawing(marked: Bools, draws: int) -> float:
    """Return the chance that rows drawn at random, without replacement, are all marked."""
    drawn = np.arange(draws)
    return float(np.prod((marked.sum() - drawn) / (len(marked) - drawn)))
