"""The records that lie beyond an option: each changed number at its advised value, or any further allowed step.

They are written in steps, not offsets, since a long lever does not list them all.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from onnxplain.engine.arrays import Ints, Rows
from onnxplain.engine.counterfactual.actions import Steps, geometric_steps
from onnxplain.engine.counterfactual.problem import Problem

_CHUNK = 16_384
# Steps end at 15 digits. A feature with no bound is taken to end there too, if that is past this.
_BOUNDLESS = 1e12


@dataclass(frozen=True, eq=False)
class Further:
    problem: Problem
    start: Steps  # one

    @property
    def movable(self) -> list[int]:
        """The changed numbers that have a further step."""
        levers = self.problem.action_set.levers
        return [at for at in np.flatnonzero(self.start).tolist() if not levers[at].is_category and self.left(at)]

    @property
    def is_cut_short(self) -> bool:
        """Does a changed number have further steps that matter, but are too fine for a float to tell apart?"""
        changed = [self.problem.action_set.levers[at] for at in np.flatnonzero(self.start)]
        return any(lever.end_cost < np.inf and np.abs(lever.values[[0, -1]]).max() < _BOUNDLESS for lever in changed)

    def left(self, lever: int) -> int:
        """Count a changed number's further steps."""
        end = self.problem.action_set.levers[lever].steps[-1 if self.start[lever] > 0 else 0]
        return int(abs(end - self.start[lever]))

    def size(self, levers: Sequence[int]) -> int:
        return math.prod(self.left(lever) + 1 for lever in levers)

    def every_step(self, levers: Sequence[int]) -> dict[int, Ints]:
        return {lever: self.at(lever, np.arange(self.left(lever) + 1)) for lever in levers}

    def some_steps(self, levers: Sequence[int], count: int) -> dict[int, Ints]:
        """Return each lever's start, and `count` steps at growing distances up to its last."""
        return {lever: self.at(lever, np.append(0, geometric_steps(self.left(lever), count))) for lever in levers}

    def at(self, lever: int, distances: Ints) -> Ints:
        return np.asarray(self.start[lever] + np.sign(self.start[lever]) * distances)

    def grid(self, axes: Mapping[int, Ints]) -> Iterator[Steps]:
        """Yield every combination of some levers' steps, the furthest first."""
        for stop in range(math.prod(map(len, axes.values())), 0, -_CHUNK):
            yield self.points(axes, np.arange(stop - 1, max(stop - _CHUNK, 0) - 1, -1))

    def points(self, axes: Mapping[int, Ints], places: Ints) -> Steps:
        """Return the points at some places in a grid. Place 0 is the nearest."""
        points = np.tile(self.start, (len(places), 1))
        for lever, steps in axes.items():
            places, at = np.divmod(places, len(steps))
            points[:, lever] = steps[at]
        return points

    def rows(self, points: Steps) -> Rows:
        rows = np.tile(self.problem.record, (len(points), 1))
        for at in np.flatnonzero(self.start):
            lever = self.problem.action_set.levers[at]
            rows[:, lever.feature] = lever.value_at(points[:, at])
        return self.problem.constraints.derive(rows)
