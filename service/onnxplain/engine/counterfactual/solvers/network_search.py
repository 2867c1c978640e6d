"""The cheapest choices that bring a piecewise-linear network to a required score, by branching on its inputs.

Each chain of choices (see choices.py) is a track. A *pattern* takes a track from each of a few blocks, and leaves the
others unchanged, so its solutions form a box. Patterns are tried in order of size, under a cost limit that falls as
solutions are found. Within one, the box that may hold the cheapest solution is taken next:

1. Draw its far corner in to what the cost limit affords, and cut away what breaks a limit.
2. Bound the score by a linear function, and keep only the part where that can reach the required score.
3. If a single point is left, it is a *finding*. Otherwise part what is left.

Where options must hold if exceeded, the points beyond each would-be finding are searched for one that fails. That is a
*witness*: a solution must still pass when moved out as far as the witness is. So step 2 also bounds the box moved out
to each witness, and the search goes on.

Invariant: every solution within the cost limit is a finding, or in a box that waits, or in a later pattern. Whether
a finding passes can depend on float32's rounding, so the caller runs them. Only one that is likely to pass lowers the
cost limit. If a pattern has too many doubtful findings, the proof ends at their cost, and from that cost on only likely
ones are looked for.
"""

import heapq
from typing import NamedTuple

import numpy as np

from onnxplain.engine.arrays import Ints
from onnxplain.engine.counterfactual.problem import SAME_COST
from onnxplain.engine.counterfactual.solvers.choices import Choices
from onnxplain.engine.counterfactual.solvers.dead_ends import DeadEnds, is_dead_end
from onnxplain.engine.jit import kernel, lean_kernel
from onnxplain.engine.networks.bounds import Bound, Scene, upper_bound
from onnxplain.engine.networks.boxes import halves, has_halved, last_within, loosest_run, narrow
from onnxplain.engine.networks.low_points import deep_point
from onnxplain.engine.networks.tracks import FAR, NEAR, TRACK, Tracks, is_point

# onnxruntime's rounding is seldom more than this share of what the bounds allow for it.
_USUAL_ROUNDING = 1 / 16
_LATEST_WITNESSES = 4
_PATTERNS_PER_BOUND = 32  # that are passed over in the time of one bound
_NONE = -1


class Question(NamedTuple):
    choices: Choices
    choice_of_row: Ints
    block_of_track: Ints
    dead_ends: DeadEnds
    sign: int
    required_score: float  # no point under it meets the target in onnxruntime
    doubt: float  # the link's error: so much over a threshold's score, a point surely meets that threshold
    max_doubtful: int  # findings in one pattern
    further_score: float  # none under it passes the threshold itself; -inf if options need not hold if exceeded


class Progress(NamedTuple):
    """Unless the work ran out, the findings hold every solution within the cost limit and under the proof limit."""

    cost_limit: float
    proof_limit: float
    work_left: int  # in bounds


class _Verdict(NamedTuple):
    """What the bounds say of a box."""

    least_cost: float  # of any solution in it; infinite if there is none
    run: int  # the one to part
    is_likely: bool  # for a point: it most likely meets the target
    bounds: int  # how many were worked out


class _Beyond(NamedTuple):
    """What lies beyond a point."""

    witness: Ints  # a low point there, with the row 0 in each run where it goes no further
    may_hold: bool
    is_likely_to_hold: bool
    work_left: int


@kernel
def search_network(scene: Scene, question: Question, cost_limit: float, work: int) -> tuple[list[Ints], Progress]:
    """Return the findings, each as the rows that it changes to."""
    tracks = scene.tracks
    points: list[Ints] = [np.empty(0, np.int64) for _ in range(0)]
    room = _room(question.choices)
    proof_limit = np.inf
    for size in range(1, len(scene.space.gains) + 1):
        pattern = np.full(size, _NONE)
        whole = np.empty((3, size), np.int64)
        while work >= 0:
            passed_over = _next_pattern(tracks, question, room, pattern, cost_limit, work * _PATTERNS_PER_BOUND)
            work -= passed_over // _PATTERNS_PER_BOUND
            if pattern[0] == _NONE:
                break
            if is_dead_end(question.dead_ends, pattern):
                work -= 1
                continue
            for run in range(size):
                whole[TRACK, run] = pattern[run]
                whole[NEAR, run] = tracks.first[pattern[run]]
                whole[FAR, run] = tracks.last[pattern[run]]
            progress = Progress(cost_limit, proof_limit, work)
            cost_limit, proof_limit, work = _search_pattern(scene, question, room, whole, progress, points)
    return points, Progress(cost_limit, proof_limit, work)


@kernel
def _room(choices: Choices) -> Ints:
    """Return what is left of each limit when nothing changes."""
    room = choices.limits.copy()
    for limit in range(len(room)):
        for own in choices.starts[:-1]:
            room[limit] -= choices.uses[limit, own]
    return room


@lean_kernel
def _extra_use(question: Question, limit: int, track: int, row: int) -> int:
    """Return how much more of a limit a row uses than no change does."""
    choices = question.choices
    own = choices.starts[question.block_of_track[track]]
    return int(choices.uses[limit, question.choice_of_row[row]] - choices.uses[limit, own])


@lean_kernel
def _next_pattern(tracks: Tracks, question: Question, room: Ints, pattern: Ints, cost_limit: float, tries: int) -> int:
    """Advance a pattern to the next that is affordable and makes few enough changes. Return how many were tried.

    It starts as all `_NONE`, and its first track is `_NONE` again when there is no next one or the tries are used up.
    """
    blocks = question.block_of_track
    place = len(pattern) - 1 if pattern[0] != _NONE else 0
    tried = 0
    while place >= 0 and tried < tries + _PATTERNS_PER_BOUND:
        tried += 1
        pattern[place] += 1
        if pattern[place] == len(blocks):
            place -= 1
            continue
        cost = 0.0
        changes = len(pattern) - 1 - place
        for track in pattern[: place + 1]:
            cost += tracks.costs[tracks.first[track]]
            changes += _extra_use(question, 0, track, tracks.first[track])
        is_a_change = _extra_use(question, 0, pattern[place], tracks.first[pattern[place]]) > 0
        if cost > cost_limit or changes > room[0] or not is_a_change:
            continue
        if place == len(pattern) - 1:
            return tried
        place += 1
        pattern[place] = last_within(blocks, 0, len(blocks) - 1, blocks[pattern[place - 1]])
    pattern[0] = _NONE
    return tried


@kernel
def _search_pattern(
    scene: Scene, question: Question, room: Ints, whole: Ints, progress: Progress, points: list[Ints]
) -> Progress:
    """Add a pattern's findings to `points`."""
    cost_limit, proof_limit, work = progress
    tracks = scene.tracks
    is_robust = question.further_score > -np.inf
    witnesses: list[Ints] = [np.empty(0, np.int64) for _ in range(0)]
    found_before = len(points)
    boxes = [whole.copy()]
    waiting = [(0.0, 0)]  # a heap of each box's least cost, and minus its place in `boxes`
    while waiting and work >= 0 and waiting[0][0] <= cost_limit:
        least_cost, place = heapq.heappop(waiting)
        work -= 1
        box = boxes[-place]
        known = len(boxes)
        if not _keep_affordable(tracks, box, cost_limit) or _cut_away_broken_limit(question, room, box, boxes):
            _enqueue(tracks, boxes, known, least_cost, waiting)
            continue
        kept = box.copy()
        verdict = _judge(scene, question, kept, cost_limit, witnesses, least_cost >= proof_limit)
        work -= verdict.bounds - 1
        if verdict.least_cost == np.inf:
            continue
        if not is_point(box):
            if is_robust and place == 0:
                work -= whole.shape[1] + 1
                if _fails_at_a_corner(scene, question, kept, whole[FAR]):
                    continue
            _part(tracks, box, kept, verdict.run, boxes)
            _enqueue(tracks, boxes, known, max(least_cost, verdict.least_cost), waiting)
            continue
        witness, may_hold, is_likely_to_hold, work = _look_beyond(scene, question, box, whole[FAR], work)
        if not (is_likely_to_hold if least_cost >= proof_limit else may_hold):
            witnesses.append(witness)
            continue
        points.append(box[NEAR].copy())
        if verdict.is_likely and is_likely_to_hold:
            cost = _cost(tracks, box)
            cost_limit = cost * (1 - SAME_COST) if cost else -1.0
        elif len(points) - found_before >= question.max_doubtful:
            proof_limit = min(proof_limit, least_cost)
    return Progress(cost_limit, proof_limit, work)


@kernel
def _part(tracks: Tracks, box: Ints, kept: Ints, run: int, boxes: list[Ints]) -> None:
    """Add what is kept of a box, in two halves unless it has shrunk enough."""
    if is_point(kept) or has_halved(box, kept):
        boxes.append(kept)
    else:
        near, far = halves(tracks, kept, run)
        boxes.append(far)
        boxes.append(near)


@kernel
def _enqueue(tracks: Tracks, boxes: list[Ints], start: int, least_cost: float, heap: list[tuple[float, int]]) -> None:
    for place in range(start, len(boxes)):
        heapq.heappush(heap, (max(least_cost, _cost(tracks, boxes[place])), -place))


@lean_kernel
def _cost(tracks: Tracks, box: Ints) -> float:
    """Return the cost of a box's near corner, which is its least."""
    cost = 0.0
    for row in box[NEAR]:
        cost += tracks.costs[row]
    return cost


@lean_kernel
def _spare(tracks: Tracks, box: Ints, cost_limit: float) -> float:
    return cost_limit * (1 + SAME_COST / 4) - _cost(tracks, box)


@lean_kernel
def _keep_affordable(tracks: Tracks, box: Ints, cost_limit: float) -> bool:
    """Draw in a box's far corner. Return False if even the near one costs too much."""
    if _cost(tracks, box) > cost_limit:
        return False
    spare = _spare(tracks, box, cost_limit)
    for run in range(box.shape[1]):
        near = box[NEAR, run]
        box[FAR, run] = last_within(tracks.costs, near, box[FAR, run], tracks.costs[near] + spare)
    return True


@kernel
def _cut_away_broken_limit(question: Question, room: Ints, box: Ints, boxes: list[Ints]) -> bool:
    """Does a box's near corner break a limit? If so, add what is left without the rows that break it just as much."""
    for limit in range(len(room)):
        used = 0
        for run in range(box.shape[1]):
            used += _extra_use(question, limit, box[TRACK, run], box[NEAR, run])
        if used <= room[limit]:
            continue
        if limit < len(room) - question.choices.cuts:  # Only a cut tells the rows of a track apart.
            return True
        for run in range(box.shape[1]):
            row = box[NEAR, run]
            use = _extra_use(question, limit, box[TRACK, run], row)
            while row < box[FAR, run] and _extra_use(question, limit, box[TRACK, run], row + 1) >= use:
                row += 1
            if row < box[FAR, run]:
                boxes.append(box.copy())
                boxes[-1][NEAR, run] = row + 1
                box[FAR, run] = row
        return True
    return False


@kernel
def _judge(
    scene: Scene, question: Question, box: Ints, cost_limit: float, witnesses: list[Ints], only_likely: bool
) -> _Verdict:
    """Shrink a box to what may be solutions: first as it is, and then moved out to each of the latest witnesses."""
    tracks = scene.tracks
    moved = box.copy()
    least_cost = 0.0
    least_surplus = np.inf
    loosest = _NONE
    is_likely = False
    bounds = 0
    for age in range(min(len(witnesses), _LATEST_WITNESSES) + 1):
        if age:
            _move_out(box, witnesses[-age], moved)
        near_cost = _cost(tracks, box)
        spare = _spare(tracks, box, cost_limit)
        if spare < 0:
            return _Verdict(np.inf, _NONE, False, bounds)
        bound = upper_bound(scene, moved, spare, question.sign)
        bounds += 1
        excess = bound.constant - (question.further_score if age else question.required_score)
        doubtful = _doubtful_excess(question, bound)
        kept = moved.copy()
        narrowed = narrow(tracks, scene.space.gains, moved, excess - doubtful if only_likely else excess, spare, kept)
        if narrowed.surplus < 0:
            return _Verdict(np.inf, _NONE, False, bounds)
        if not age:
            is_likely = excess > doubtful
        least_cost = max(least_cost, (near_cost + narrowed.extra_cost) * (1 - SAME_COST / 4))
        if not is_point(kept) and not narrowed.surplus >= least_surplus:
            least_surplus = narrowed.surplus
            loosest = loosest_run(scene.space, moved, kept)
        for run in range(box.shape[1]):
            box[FAR, run] = min(box[FAR, run], kept[FAR, run])
            if kept[NEAR, run] > moved[NEAR, run]:
                box[NEAR, run] = kept[NEAR, run]
    if loosest == _NONE or box[NEAR, loosest] == box[FAR, loosest]:
        loosest = int(np.argmax(box[FAR] - box[NEAR]))
    return _Verdict(least_cost, loosest, is_likely, bounds)


@lean_kernel
def _move_out(box: Ints, witness: Ints, moved: Ints) -> None:
    for run in range(box.shape[1]):
        moved[NEAR, run] = max(box[NEAR, run], witness[run])
        moved[FAR, run] = max(box[FAR, run], witness[run])


@kernel
def _fails_at_a_corner(scene: Scene, question: Question, box: Ints, ends: Ints) -> bool:
    """Try the tracks' ends, and a box's far corner with one run at its end. Each lies beyond the whole box."""
    corner = box.copy()
    for at_end in range(-1, len(ends)):
        for run in range(len(ends)):
            corner[NEAR, run] = ends[run] if at_end in (-1, run) else box[FAR, run]
            corner[FAR, run] = corner[NEAR, run]
        if upper_bound(scene, corner, np.inf, question.sign).constant < question.further_score:
            return True
    return False


@kernel
def _look_beyond(scene: Scene, question: Question, point: Ints, ends: Ints, work: int) -> _Beyond:
    if question.further_score == -np.inf:
        return _Beyond(np.empty(0, np.int64), True, True, work)
    beyond = point.copy()
    for run in range(len(ends)):
        beyond[FAR, run] = ends[run]
    low = deep_point(scene, beyond, question.sign, question.further_score, work)
    if not len(low.rows):
        return _Beyond(low.rows, True, True, low.work_left)
    for run in range(len(ends)):
        beyond[NEAR, run] = low.rows[run]
        beyond[FAR, run] = low.rows[run]
    bound = upper_bound(scene, beyond, np.inf, question.sign)
    excess = bound.constant - question.further_score
    witness = low.rows * (low.rows > point[NEAR])
    return _Beyond(witness, not excess < 0, excess > _doubtful_excess(question, bound), low.work_left)


@lean_kernel
def _doubtful_excess(question: Question, bound: Bound) -> float:
    """Return how far over the score that it needs a point's bound must be, for the point to be likely to pass."""
    return question.doubt + (1 + _USUAL_ROUNDING) * bound.rounding
