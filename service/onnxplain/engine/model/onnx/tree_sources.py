"""The operators whose outputs are sums of leaves: tree ensembles, and tables with a cell for each pair of bins."""

import itertools
from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array

from onnxplain.engine.arrays import Bools, Columns, Floats
from onnxplain.engine.model.form.bodies import TOLERANCE
from onnxplain.engine.model.form.circuit import TreeSource
from onnxplain.engine.trees.ensemble import Trees, matching_range, reach_leaves

_EDGE_ROWS = 600


def measure_source(tensor: str, trees: Trees, columns: Columns, outputs: Floats) -> TreeSource | None:
    """Find which target each of the tensor's columns follows, with what sign and offset. Exporters differ in that."""
    leaves = reach_leaves(trees, trees.roots, columns.astype(np.float64))
    starts = np.arange(len(leaves) + 1) * leaves.shape[1]
    reached = csr_array((np.ones(leaves.size), leaves.ravel(), starts), (len(leaves), len(trees.value)))
    sums = (reached @ csr_array(trees.value)).toarray()
    sizes = np.maximum.reduceat(np.abs(trees.value), trees.roots).sum(axis=0)
    layout = np.zeros((outputs.shape[1], len(sizes)))
    offsets = np.zeros(len(layout))
    for column, output in enumerate(outputs.T):
        for weights in _candidates(column, len(sizes)):
            rest = output - sums @ weights
            offset = rest.mean()
            if np.abs(rest - offset).max() <= TOLERANCE / 4 * (np.abs(weights) @ sizes + abs(offset)) + 1e-7:
                layout[column] = weights
                offsets[column] = offset
                break
        else:
            return None
    return TreeSource(tensor, trees, layout, offsets)


def _candidates(column: int, targets: int) -> Iterator[Floats]:
    """Yield weights for the targets: the column's own first, and none last."""
    for target, sign in itertools.product([column % targets, *reversed(range(targets))], (1.0, -1.0)):
        yield sign * (np.arange(targets) == target)
    if targets == 2:
        yield np.array([-1.0, 1.0])
        yield np.array([1.0, -1.0])
    yield np.zeros(targets)


def tree_of_table(table: Floats) -> Trees:
    """Return one balanced tree that looks up (first index, second index, targets). Equal neighbours share a leaf."""
    nodes: list[tuple[int, int, int, int]] = []  # Each node's depth, column, bin, and place in the table if a leaf.
    rights: list[int] = []

    def grow(starts: list[int], depth: int, row: int | None) -> None:
        if len(starts) == 1 and row is None:
            grow(_run_starts(table[starts[0]]), depth, starts[0])
            return
        node = len(nodes)
        rights.append(-1)
        if len(starts) == 1 and row is not None:
            nodes.append((depth, 0, 0, row * table.shape[1] + starts[0]))
            return
        half = len(starts) // 2
        nodes.append((depth, row is not None, starts[half], 0))
        grow(starts[:half], depth + 1, row)
        rights[node] = len(nodes)
        grow(starts[half:], depth + 1, row)

    grow(_run_starts(table), 0, None)
    depth, column, first_right, cell = np.array(nodes).T.copy()
    right = np.array(rights)
    nowhere = np.zeros(len(nodes), np.int64)
    return Trees(
        depth=depth,
        right=right,
        column=column,
        threshold=np.nextafter(first_right.astype(np.float64), -np.inf),
        missing_left=nowhere.astype(bool),
        members_from=nowhere,
        members_to=nowhere,
        truncates=nowhere.astype(bool),
        value=np.where(right[:, None] < 0, table.reshape(-1, table.shape[2])[cell], 0.0),
        members=np.empty(0),
    )


def _run_starts(entries: Floats) -> list[int]:
    differs = (entries[1:] != entries[:-1]).any(axis=tuple(range(1, entries.ndim)))
    return [0, *(np.flatnonzero(differs) + 1).tolist()]


def edge_rows(trees: Trees, columns: Columns, is_real: Bools) -> Columns:
    """Return rows that reach chosen leaves by a hair at every split, and copies of them with values missing."""
    random = np.random.default_rng(0)
    leaves = np.flatnonzero(trees.right < 0)
    extremes = leaves[np.concatenate([trees.value[leaves].argmin(axis=0), trees.value[leaves].argmax(axis=0)])]
    aims = np.concatenate([extremes, random.choice(leaves, _EDGE_ROWS)])
    rows = columns[random.integers(len(columns), size=len(aims))]
    is_set = trees.members_to > trees.members_from
    member = np.append(trees.members, 0)[random.integers(trees.members_from, trees.members_to + ~is_set)]
    _, greatest_match = matching_range(member, trees.truncates)
    bound = np.nan_to_num(np.where(is_set, greatest_match, trees.threshold)).clip(-1e38, 1e38)
    if rows.dtype.kind == "f":
        low = bound.astype(rows.dtype)
        low = np.where(low > bound, np.nextafter(low, -np.inf), low)
        high = np.nextafter(low, np.inf)
    else:
        low = np.floor(bound)
        high = low + 1
    nodes = trees.roots[np.searchsorted(trees.roots, aims, side="right") - 1]
    while len(moving := np.flatnonzero(nodes != aims)):
        at = nodes[moving]
        left = aims[moving] < trees.right[at]
        rows[moving, trees.column[at]] = np.where(left, low[at], high[at])
        nodes[moving] = np.where(left, at + 1, trees.right[at])
    if rows.dtype.kind != "f":
        return rows
    return np.concatenate([rows, np.where(is_real & (random.random(rows.shape) < 0.2), np.nan, rows)[::2]])
