"""Prove that a sum of trees does not fall as one feature steps from a cell to the next, whatever the others are.

Only the splits that answer differently in the two cells matter. If at each of them no leaf on the new side is below a
leaf on the old side, nothing can fall: a booster that was trained with the constraint passes this test as a rule.
Otherwise one tree's fall may be made up for by another's rise, and a branch and bound over the other features decides.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from onnxplain.engine.arrays import Floats, Ints
from onnxplain.engine.effects.spans import NoProof
from onnxplain.engine.effects.tree_sweep import Splits
from onnxplain.engine.trees.ensemble import Trees

# Some records. For each feature that is limited, the bits are the classes of its values that are allowed.
type Box = Mapping[int, int]

_ARRAY_CELLS_PER_STEP = 200  # numpy gets through about this many while Python takes one step


@dataclass
class Work:
    """What a proof may still spend. It counts steps and not time, so a verdict is the same on any machine."""

    steps: int

    def spend(self, steps: int) -> None:
        self.steps -= steps
        if self.steps < 0:
            raise NoProof("work_limit")


class _Case(NamedTuple):
    """What one tree's leaf gains in some records. A tree's cases hold every record once."""

    gain: float
    box: Box


class _Test(NamedTuple):
    """The classes of one feature's values that go each way at a split."""

    feature: int
    left: int
    right: int


@dataclass(eq=False)
class TreeProof:
    trees: Trees  # with values that should not fall
    feature_of_column: Ints
    feature: int
    classes_of: Callable[[int], Floats]  # for a feature: its own columns at one value of each class
    work: Work

    def __post_init__(self) -> None:
        self._tests: dict[int, _Test] = {}

    def can_fall(self, before: Floats, after: Floats, allowance: float) -> bool:
        """Do the trees fall by more than `allowance` in any record, as the feature's columns go from one to another?"""
        nodes = self._splits.nodes
        self.work.spend(1 + len(nodes) // _ARRAY_CELLS_PER_STEP)
        was_left, is_left = self._splits.sides(self.trees, np.array([before, after]))
        changed = was_left != is_left
        old = np.where(was_left, nodes + 1, self.trees.right[nodes])
        new = np.where(is_left, nodes + 1, self.trees.right[nodes])
        least, greatest = self._leaf_ranges
        if np.minimum(least[new] - greatest[old], 0)[changed].sum() >= -allowance and allowance >= 0:
            return False
        self.work.spend(len(nodes) // 20)
        ways = dict(zip(nodes.tolist(), zip(old.tolist(), new.tolist(), strict=True), strict=True))
        changes = nodes[changed].tolist()
        cases = []
        for tree in np.unique(self._bounds.searchsorted(changes, "right")) - 1:
            root, end = self._bounds[tree : tree + 2].tolist()
            cases.append(sorted(self._cases(root, end, ways, changes), key=_gain))
        return self._has_record_below(cases, -allowance)

    @cached_property
    def _splits(self) -> Splits:
        return Splits.on(self.trees, self.feature_of_column, self.feature)

    @cached_property
    def _bounds(self) -> Ints:
        """Where each tree starts, and where the last ends."""
        return np.append(self.trees.roots, len(self.trees.right))

    @cached_property
    def _leaf_ranges(self) -> tuple[Floats, Floats]:
        """The least and the greatest leaf under each node."""
        trees = self.trees
        least = trees.value.copy()
        greatest = trees.value.copy()
        inner = np.flatnonzero(trees.right >= 0)
        for depth in np.unique(trees.depth[inner])[::-1]:
            nodes = inner[trees.depth[inner] == depth]
            least[nodes] = np.minimum(least[nodes + 1], least[trees.right[nodes]])
            greatest[nodes] = np.maximum(greatest[nodes + 1], greatest[trees.right[nodes]])
        return least, greatest

    def _cases(self, root: int, end: int, ways: Mapping[int, tuple[int, int]], changes: list[int]) -> Iterator[_Case]:
        """Walk one tree for the record before and after, together until they part.

        `ways` holds the old and the new child of each split on the feature, and `changes` those where they differ.
        """
        right = self.trees.right
        waiting: list[tuple[int, int, Box]] = [(root, end, {})]
        while waiting:
            self.work.spend(1)
            node, end, box = waiting.pop()
            if bisect_left(changes, node) == bisect_left(changes, end):
                yield _Case(0.0, box)
            elif node in ways and ways[node][0] != ways[node][1]:
                for old_leaf, old_box in self._leaves(ways[node][0], box, ways, 0):
                    for new_leaf, new_box in self._leaves(ways[node][1], old_box, ways, 1):
                        yield _Case(new_leaf - old_leaf, new_box)
            else:
                for child, narrowed in self._children(node, box, ways, 0):
                    waiting.append((child, int(right[node]) if child == node + 1 else end, narrowed))

    def _leaves(
        self, top: int, box: Box, ways: Mapping[int, tuple[int, int]], when: int
    ) -> Iterator[tuple[float, Box]]:
        waiting = [(top, box)]
        while waiting:
            self.work.spend(1)
            node, box = waiting.pop()
            if self.trees.right[node] < 0:
                yield float(self.trees.value[node]), box
            else:
                waiting += self._children(node, box, ways, when)

    def _children(self, node: int, box: Box, ways: Mapping[int, tuple[int, int]], when: int) -> list[tuple[int, Box]]:
        """Return the children that some of the records reach, each with those records."""
        if node in ways:
            return [(ways[node][when], box)]
        test = self._test(node)
        allowed = box.get(test.feature, -1)
        sides = (node + 1, allowed & test.left), (int(self.trees.right[node]), allowed & test.right)
        return [(child, {**box, test.feature: classes}) for child, classes in sides if classes]

    def _test(self, node: int) -> _Test:
        if node not in self._tests:
            feature = int(self.feature_of_column[self.trees.column[node]])
            splits = Splits.on(self.trees, self.feature_of_column, feature)
            classes = self.classes_of(feature)
            self.work.spend(len(classes) * len(splits.nodes) // _ARRAY_CELLS_PER_STEP + len(splits.nodes))
            packed = np.packbits(splits.sides(self.trees, classes), axis=0, bitorder="little")
            for each, bits in zip(splits.nodes.tolist(), packed.T, strict=True):
                left = int.from_bytes(bits.tobytes(), "little")
                self._tests[each] = _Test(feature, left, (1 << len(classes)) - 1 - left)
        return self._tests[node]

    def _has_record_below(self, trees: list[list[_Case]], limit: float) -> bool:
        """Search depth first, fixing one tree's case at a time. Each tree's cases are in order of gain."""
        waiting: list[tuple[float, Box, list[list[_Case]]]] = [(0.0, {}, trees)]
        while waiting:
            gained, box, trees = waiting.pop()
            self.work.spend(1 + sum(map(len, trees)))
            trees = [[case for case in cases if _meet(box, case.box)] for cases in trees]
            if gained + sum(cases[0].gain for cases in trees) >= limit:
                continue
            if gained + sum(cases[-1].gain for cases in trees) < limit:
                return True
            *rest, widest = sorted(trees, key=lambda cases: cases[-1].gain - cases[0].gain)
            for case in reversed(widest):
                both = {**box, **{feature: classes & box.get(feature, -1) for feature, classes in case.box.items()}}
                waiting.append((gained + case.gain, both, rest))
        return False


def _gain(case: _Case) -> float:
    return case.gain


def _meet(one: Box, other: Box) -> bool:
    return all(classes & one.get(feature, -1) for feature, classes in other.items())
