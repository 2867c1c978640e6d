"""Does an option hold if exceeded? A sample can show that it does not, but only a complete check that it does."""

from collections.abc import Iterator

import numpy as np

from onnxplain.engine.arrays import Bools
from onnxplain.engine.counterfactual.actions import Region, Steps
from onnxplain.engine.counterfactual.further import Further
from onnxplain.engine.counterfactual.plateaus import tightened
from onnxplain.engine.counterfactual.problem import Problem
from onnxplain.engine.counterfactual.solvers.catalogue import relaxation_of
from onnxplain.engine.counterfactual.solvers.relaxation import Relaxation
from onnxplain.engine.counterfactual.suspects import UnsettledError, suspects
from onnxplain.errors import ModelFailed

_SAMPLED_POINTS = 64
_SAMPLED_STEPS = 48  # along one lever
_MAX_PUSHES = 8
# One check may run so many records through the graph, or list so many for formulas and preprocessing alone.
_MAX_RUN = 200_000
_MAX_LISTED = 2_000_000
# All of a record's checks together. A record that is run counts as many that are listed.
_RUN_WORK = 25
_CHECK_WORK = 4_000
_MAX_WORK = 20_000_000


class Overshoot:
    """Checks the options of one problem, and remembers what it has learnt."""

    def __init__(self, problem: Problem) -> None:
        self.ruled_out: list[Region] = []  # no action in these is known to hold
        self.unsettled_cost = np.inf  # one that may hold even so costs at least this
        self._problem = problem
        self._relaxation = relaxation_of(problem) if problem.action_set.levers else None
        self._holding: set[bytes] = set()
        self._work = _MAX_WORK

    def first_holding(self, candidates: Steps) -> int | None:
        """Return the place of the first candidate that is shown to hold."""
        places = np.arange(len(candidates))
        known = 0
        while True:
            if len(places) and candidates[places[0]].tobytes() in self._holding:
                return int(places[0])
            for region in self.ruled_out[known:]:
                places = places[~region.holds(candidates[places])]
            known = len(self.ruled_out)
            if not len(places):
                return None
            if self._holds(candidates[places[0]]):
                return int(places[0])

    def _holds(self, start: Steps) -> bool:
        """If it is not shown to, rule out a region that it lies in."""
        action_set = self._problem.action_set
        if self._work < 0:
            self._give_up(action_set.everything(), action_set.least_cost)
            return False
        self._work -= _CHECK_WORK
        try:
            failing = self._failing_point(Further(self._problem, start))
        except UnsettledError, ModelFailed:
            self._give_up(action_set.same_way(start), action_set.least_cost_same_way(start))
            return False
        if failing is None:
            self._holding.add(start.tobytes())
            return True
        self.ruled_out.append(action_set.behind(self._push(failing)))
        return False

    def _give_up(self, region: Region, least_cost: float) -> None:
        self.ruled_out.append(region)
        self.unsettled_cost = min(self.unsettled_cost, least_cost)

    def _failing_point(self, further: Further) -> Steps | None:
        for points in self._points_to_run(further):
            fails = self._fails(further, points)
            if fails.any():
                return np.asarray(points[fails.argmax()])
        return None

    def _points_to_run(self, further: Further) -> Iterator[Steps]:
        """Yield points such that, if any further point fails, one of them does. A sample comes first, to fail fast."""
        movable = further.movable
        if further.size(movable) <= 4 * _SAMPLED_POINTS:
            yield from further.grid(further.every_step(movable))
        else:
            yield from self._sample(further, movable)
            yield from self._knocked_out(further, movable)
            if self._relaxation:
                yield from self._suspects(further, self._relaxation)
            elif further.size(movable) <= _MAX_RUN:
                yield from further.grid(further.every_step(movable))
            else:
                raise UnsettledError
        if further.is_cut_short:
            raise UnsettledError

    def _suspects(self, further: Further, relaxation: Relaxation) -> Iterator[Steps]:
        """Start again whenever a suspect that passes settles a step of the link, since that clears many others."""
        relaxation = tightened(self._problem, relaxation)
        for points in suspects(further, relaxation, self._spend):
            yield points
            if tightened(self._problem, relaxation) is not relaxation:
                yield from self._suspects(further, relaxation)
                return

    def _sample(self, further: Further, movable: list[int]) -> Iterator[Steps]:
        per_lever = int(_SAMPLED_POINTS ** (1 / len(movable)) + 1e-9)
        if per_lever > 2:
            yield from further.grid(further.some_steps(movable, per_lever - 1))
        else:
            yield from further.grid({at: further.at(at, np.array([further.left(at)])) for at in movable})

    def _knocked_out(self, further: Further, movable: list[int]) -> Iterator[Steps]:
        """Try each barrier at every combination of the levers that it reads, and yield the points that it stops."""
        for barrier in self._problem.constraints.barriers:
            if levers := [at for at in movable if at in barrier.levers]:
                self._spend(further.size(levers))
                for points in further.grid(further.every_step(levers)):
                    yield points[~barrier.holds(further.rows(points))][:1]

    def _spend(self, rows: int) -> None:
        if rows > _MAX_LISTED:
            raise UnsettledError
        self._work -= rows

    def _fails(self, further: Further, points: Steps) -> Bools:
        problem = self._problem
        self._work -= _RUN_WORK * len(points)
        rows = further.rows(points)
        passes = problem.constraints.clear(rows)
        passes[passes] = problem.target.approves(problem.outputs(rows[passes]))
        return ~passes

    def _push(self, failing: Steps) -> Steps:
        """Move a failing point outward while it still fails, so that it rules out more."""
        for _ in range(_MAX_PUSHES):
            before = failing
            for lever in Further(self._problem, failing).movable:
                further = Further(self._problem, failing)
                (points,) = further.grid(further.some_steps([lever], _SAMPLED_STEPS))
                fails = self._fails(further, points)
                failing = points[fails.argmax()] if fails.any() else failing
            if np.array_equal(before, failing):
                break
        return failing
