"""Prove that the output never moves the wrong way as one feature rises, in any record.

A link never falls as a sum rises, so it is enough that no sum moves the wrong way. The feature's values are cut into
cells, and each sum is checked within every cell and from every cell to the next. The proof is of the graph's own
numbers in exact arithmetic: onnxruntime's float32 sums can differ from that in their last digits.
"""

from functools import partial

import numpy as np

from onnxplain.contract.base import Label
from onnxplain.contract.effects import Obstacle
from onnxplain.engine.arrays import Bools, Floats
from onnxplain.engine.effects.cells import Cells, cells_of, sums_behind
from onnxplain.engine.effects.changes import columns_at, followers
from onnxplain.engine.effects.network_proof import least_changes
from onnxplain.engine.effects.spans import NoProof
from onnxplain.engine.effects.tree_proof import TreeProof, Work
from onnxplain.engine.model.form.bodies import Additive, Body, Network, parts_of
from onnxplain.engine.model.function import Function
from onnxplain.engine.model.model import Model

FULL_WORK = 3_000_000  # a few seconds
# Leaves that cancel exactly may not do so in our float64. This share of their size is far below float32's spacing.
_OWN_ROUNDING = 1e-13
_CASES_AT_A_TIME = 256


def obstacle_to_proof(
    model: Model, label: Label | None, feature: int, sign: int, steps: int = FULL_WORK
) -> Obstacle | None:
    """Return None if it is proved that `sign` times the output never falls as the feature rises."""
    function, sums = sums_behind(model, label)
    work = Work(steps)
    try:
        cells = model.cached(cells_of, label, feature)
        for body in sums:
            if isinstance(body, Network):
                _check_network(body, function.feature_of_column == feature, cells, sign)
            else:
                _check_sum(model, label, body, feature, cells, sign, work)
    except NoProof as failure:
        return failure.obstacle
    return "derived" if followers(model.formulas, feature) else None


def _check_sum(
    model: Model, label: Label | None, body: Body, feature: int, cells: Cells, sign: int, work: Work
) -> None:
    function, _ = sums_behind(model, label)
    ensemble, additive = parts_of(body)
    is_own = function.feature_of_column == feature
    weights = sign * additive.weights[is_own] if additive else np.zeros(is_own.sum())
    # A term with no value leaves the record with no output, so such cells are passed over.
    kept = np.flatnonzero(~np.isnan(cells.first[:, weights != 0]).any(axis=1))
    first = cells.first[kept]
    last = cells.last[kept]
    if (np.sign(_changes(first, last)) * weights < 0).any():
        raise NoProof("bounds")

    with np.errstate(invalid="ignore"):
        gains = Additive(weights, 0).predict(_changes(last[:-1], first[1:]))
    if np.isnan(gains).any():
        raise NoProof("bounds")
    allowances = gains + _OWN_ROUNDING * (np.abs(weights).sum() + (ensemble.size(first) if ensemble else 0))
    crosses = np.diff(np.append(0, cells.crosses_a_split.cumsum())[kept]) > 0
    if (allowances[~crosses | (ensemble is None)] < 0).any():
        raise NoProof("elsewhere")
    if ensemble:
        trees = ensemble.trees._replace(value=sign * ensemble.trees.value)
        proof = TreeProof(trees, function.feature_of_column, feature, partial(_classes, model, label, function), work)
        if any(proof.can_fall(last[at], first[at + 1], allowances[at]) for at in np.flatnonzero(crosses)):
            raise NoProof("elsewhere")


def _classes(model: Model, label: Label | None, function: Function, index: int) -> Floats:
    """Return a feature's columns at one value of each class that the trees tell apart, missing and special ones too."""
    if index < 0:  # the columns that follow no feature
        return function.preprocess(model.probes[:1])[:, function.feature_of_column == index].astype(np.float64)
    feature = model.features[index]
    cells = model.cached(cells_of, label, index)
    ordinary = cells.first[np.append(True, cells.crosses_a_split)]
    others = [*feature.special, *[np.nan] * feature.takes_missing]
    if feature.unseen_code is not None:
        others.append(feature.unseen_code)
    return np.vstack([ordinary, columns_at(model, function, index, np.array(others))]) if others else ordinary


def _check_network(network: Network, is_own: Bools, cells: Cells, sign: int) -> None:
    """The bound scales with a change, so each column within a cell, and each step, is tried at a size of 1."""
    has_output = ~np.isnan(cells.first).any(axis=1)
    first = cells.first[has_output]
    last = cells.last[has_output]
    ways = np.sign(_changes(first, last))
    within = [np.diag(way * (ways == way).any(axis=0)) for way in (-1.0, 1.0)]
    steps = _changes(last[:-1], first[1:])
    is_single = np.count_nonzero(steps, axis=1) <= 1
    cases = np.unique(np.vstack([*within, np.sign(steps[is_single]), steps[~is_single]]), axis=0)
    for start in range(0, len(cases), _CASES_AT_A_TIME):
        own = cases[start : start + _CASES_AT_A_TIME]
        changes = np.zeros((len(own), len(is_own)))
        changes[:, is_own] = sign * own  # A fall one way is a rise on the way back.
        if not (least_changes(network, changes) >= 0).all():
            raise NoProof("bounds")


def _changes(before: Floats, after: Floats) -> Floats:
    """A column that has overflowed at both ends, or has no value at either, has not changed."""
    is_same = (before == after) | (np.isnan(before) & np.isnan(after))
    with np.errstate(invalid="ignore", over="ignore"):
        return np.where(is_same, 0, after - before)
