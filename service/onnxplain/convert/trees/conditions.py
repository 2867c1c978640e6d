"""Write trees whose splits are conditions on several columns as trees whose splits test one.

Each column has a few levels: its categories, or the intervals between its thresholds. A set of levels is a bit mask.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from onnxplain.convert.trees.ensemble import Bools, Floats, Tree


class Test(NamedTuple):
    column: int
    levels: int
    inside: Condition
    outside: Condition


type Condition = Test | bool
type Leaf = tuple[float, ...]  # a value for each target


class Branch(NamedTuple):
    condition: Condition
    if_false: Branch | Leaf
    if_true: Branch | Leaf


class Axis(NamedTuple):
    """One axis of a truth table: a column, and the set of its levels that each entry stands for."""

    column: int
    levels: Sequence[int]


class Intervals(NamedTuple):
    """A number's levels. Each ends at a threshold, but for the last."""

    thresholds: Floats
    missing_is_lowest: bool


class Split(NamedTuple):
    column: int
    inside: int  # of the levels that can reach it
    outside: int
    left: Split | Leaf
    right: Split | Leaf


class TooManyNodes(Exception):
    pass


def condition_of(table: Bools, axes: Sequence[Axis]) -> Condition:
    """Return tests that look up a truth table. Levels that the table treats alike stay together."""
    if not axes:
        return bool(table)
    groups: dict[bytes, list[int]] = defaultdict(list)
    for entry, rest in enumerate(table):
        groups[rest.tobytes()].append(entry)
    axis = axes[0]
    cases = [
        (sum(axis.levels[entry] for entry in entries), condition_of(table[entries[0]], axes[1:]))
        for entries in groups.values()
    ]
    return _bisect(axis.column, cases)


def _bisect(column: int, cases: list[tuple[int, Condition]]) -> Condition:
    if len(cases) == 1:
        return cases[0][1]
    first = cases[: len(cases) // 2]
    second = cases[len(cases) // 2 :]
    return Test(column, sum(levels for levels, _ in first), _bisect(column, first), _bisect(column, second))


class Expander:
    """Puts each condition's tests in its place, and leaves out those that the path to them has already decided."""

    def __init__(self, level_counts: Sequence[int], max_splits: int) -> None:
        self._possible = [(1 << count) - 1 for count in level_counts]  # on the current path
        self._splits_left = max_splits

    def expand(self, node: Branch | Leaf) -> Split | Leaf:
        return self._decide(node.condition, node) if isinstance(node, Branch) else node

    def _decide(self, condition: Condition, branch: Branch) -> Split | Leaf:
        if isinstance(condition, bool):
            return self.expand(branch.if_true if condition else branch.if_false)
        column = condition.column
        possible = self._possible[column]
        inside = possible & condition.levels
        outside = possible ^ inside
        if not inside or not outside:
            return self._decide(condition.inside if inside else condition.outside, branch)
        self._possible[column] = inside
        left = self._decide(condition.inside, branch)
        self._possible[column] = outside
        right = self._decide(condition.outside, branch)
        self._possible[column] = possible
        if left == right:
            return left
        self._splits_left -= 1
        if self._splits_left < 0:
            raise TooManyNodes
        return Split(column, inside, outside, left, right)


def trees_of(root: Split | Leaf, numbers: Mapping[int, Intervals]) -> list[Tree]:
    """Return a tree for each target. A column that is not among the `numbers` holds category codes."""
    nodes = [root]
    rows = []  # each split's place, left child, column, threshold and side for missing values
    sets = {}
    for place, node in enumerate(nodes):  # The list grows as it is read.
        if not isinstance(node, Split):
            continue
        if intervals := numbers.get(node.column):
            is_low = node.inside < node.outside
            threshold = intervals.thresholds[min(node.inside, node.outside).bit_length() - 1]
            rows.append((place, len(nodes), node.column, threshold, intervals.missing_is_lowest))
        else:
            is_low = node.inside.bit_count() <= node.outside.bit_count()
            sets[place] = _members(node.inside if is_low else node.outside)
            rows.append((place, len(nodes), node.column, 0.0, False))
        nodes += (node.left, node.right) if is_low else (node.right, node.left)
    of_splits = np.reshape(rows, (-1, 5))
    table = np.full((len(nodes), 4), -1.0)
    table[of_splits[:, 0].astype(np.int64)] = of_splits[:, 1:]
    left = table[:, 0].astype(np.int64)
    leaves = np.array([node for node in nodes if not isinstance(node, Split)])
    values = np.zeros((leaves.shape[1], len(nodes)))
    values[:, left < 0] = leaves.T
    column = table[:, 1].astype(np.int64)
    return [
        Tree(left, left + 1, column, table[:, 2], table[:, 3] > 0, value, sets, target)
        for target, value in enumerate(values)
    ]


def _members(levels: int) -> list[int]:
    members = []
    while levels:
        members.append(levels.bit_length() - 1)
        levels ^= 1 << members[-1]
    return members
