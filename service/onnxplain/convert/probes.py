"""The values at which a conversion is most likely to be wrong, for each feature."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from onnx import helper, numpy_helper

from onnxplain.convert.assembly import Runner
from onnxplain.convert.builder import Builder, Splits
from onnxplain.convert.frames import Feature, Floats

_SPLITS = 600
_ROWS_TO_TRACE = 200
# Enough to close in on a split from a feature's whole range, to the last digit of a float64.
_HALVINGS = 64
# onnxruntime's and numpy's logarithms and powers may differ in the last digit, so a probe stays this far off a split
# that lies behind arithmetic. It is a share of the feature's size, and far less than float32's rounding.
_LAST_DIGITS = 1e-12


class Probe(NamedTuple):
    rows_that: str  # completes "rows that ..."
    values: dict[int, Floats]  # to put in training rows, by the feature's place


def find_probes(
    graph: Builder, features: Sequence[Feature], rows: Floats, read: Sequence[int], takes_unseen: Collection[str]
) -> list[Probe]:
    """`rows` are training rows, and `read` lists the features that the graph reads."""
    seen = {at: values for at in read if len(values := rows[:, at][np.isfinite(rows[:, at])])}
    numbers = {at: values for at, values in seen.items() if features[at].kind in ("number", "integer")}
    quantities = {at: values for at, values in numbers.items() if features[at].name not in graph.enumerated}
    counts = {at: len(categories) for at in read if (categories := features[at].categories) is not None}
    return [
        Probe("mix the values of several training rows", seen),
        Probe(
            "hold each category", {at: np.setdiff1d(np.arange(counts[at]), [*features[at].refused]) for at in counts}
        ),
        Probe("have a missing value", {at: np.array([np.nan]) for at in read}),
        Probe("have a zero", {at: np.zeros(1) for at in quantities}),
        Probe("lie outside the training range", {at: _beyond(features[at], own) for at, own in quantities.items()}),
        Probe("lie next to a split", _beside_splits(graph, features, rows, quantities)),
        Probe(
            "have an unseen category",
            {at: np.array([float(count)]) for at, count in counts.items() if features[at].name in takes_unseen},
        ),
    ]


def _beyond(feature: Feature, values: Floats) -> Floats:
    reach = np.ptp(values) / 4 + 1
    return _held(feature, np.array([values.min() - reach, values.max() + reach]))


def _held(feature: Feature, values: Floats) -> Floats:
    """Round to what the frame's column can hold."""
    if feature.dtype.kind in "iu":
        limits = np.iinfo(feature.dtype)
        return np.asarray(np.round(values).clip(limits.min, limits.max))
    return np.round(values) if feature.kind == "integer" else values.astype(feature.dtype).astype(np.float64)


def _splits(graph: Builder) -> Iterator[Splits]:
    yield from graph.bin_edges
    for node in graph.nodes:
        if node.op_type == "TreeEnsemble":
            given = {attribute.name: attribute for attribute in node.attribute}
            columns = np.array(helper.get_attribute_value(given["nodes_featureids"]), np.int64)
            yield Splits(node.input[0], columns, numpy_helper.to_array(given["nodes_splits"].t).astype(np.float64))


def _beside_splits(
    graph: Builder, features: Sequence[Feature], rows: Floats, quantities: dict[int, Floats]
) -> dict[int, Floats]:
    """Find the values on both sides of some splits, by bisection, since any preprocessing may come before them."""
    splits = [own for own in _splits(graph) if len(own.thresholds)]
    if not splits or not quantities:
        return {}
    tensors = list(dict.fromkeys(own.tensor for own in splits))
    runner = Runner(graph, tensors)
    rows = rows[:_ROWS_TO_TRACE]
    starts = dict(zip(tensors, np.cumsum([0, *(table.shape[1] for table in runner(rows))]), strict=False))
    columns = np.concatenate([own.columns + starts[own.tensor] for own in splits])
    thresholds = np.concatenate([own.thresholds for own in splits])
    feature_of_column = _feature_of_column(runner, rows, quantities)
    known = np.flatnonzero(feature_of_column[columns] >= 0)
    chosen = np.random.default_rng(0).permutation(known)[:_SPLITS]
    columns = columns[chosen]
    owners = feature_of_column[columns]
    each = np.arange(len(chosen))
    if not len(chosen):
        return {}

    def is_above(values: Floats) -> Floats:
        trial = np.repeat(rows[:1], len(values), axis=0)
        trial[each, owners] = values
        return np.asarray(np.hstack(runner(trial))[each, columns] > thresholds[chosen])

    ranges = {at: (values.min(), values.max()) for at, values in quantities.items()}
    low, high = np.array([ranges[owner] for owner in owners]).T
    side_of_low = is_above(low)
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        is_like_low = is_above(middle) == side_of_low
        low = np.where(is_like_low, middle, low)
        high = np.where(is_like_low, high, middle)
    is_own_value = (low == thresholds[chosen]) | (high == thresholds[chosen])
    found = defaultdict[int, list[float]](list)
    for owner, below, above, is_exact in zip(owners.tolist(), low, high, is_own_value, strict=True):
        gap = 0 if is_exact else _LAST_DIGITS * np.abs(ranges[owner]).max()
        found[owner] += [below - gap, above + gap]
    return {at: _around(features[at], np.array(values)) for at, values in found.items()}


def _feature_of_column(runner: Runner, rows: Floats, quantities: Collection[int]) -> Floats:
    """Return a feature that moves each of the runner's columns, or -1."""
    before = np.nan_to_num(np.hstack(runner(rows)))
    owners = np.full(before.shape[1], -1)
    for at in quantities:
        moved = rows.copy()
        moved[:, at] = np.roll(rows[:, at], 1)
        owners[(np.nan_to_num(np.hstack(runner(moved))) != before).any(axis=0)] = at
    return owners


def _around(feature: Feature, values: Floats) -> Floats:
    """Return the nearest values that the column can hold, from below and from above."""
    if feature.kind == "integer":
        return _held(feature, np.concatenate([np.floor(values), np.ceil(values)]))
    return _held(feature, values)
