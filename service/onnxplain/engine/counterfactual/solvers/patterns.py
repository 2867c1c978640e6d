"""The cheapest choices that bring sums of trees and terms to a goal, and hold if exceeded.

A *chain* is a run of one block's choices, each further the same way than the last (see choices.py). A *pattern* takes a
chain from each of a few blocks, and leaves the others unchanged. Its solutions form a box, in which costs rise towards
the far corner. A point that misses the goal `further` rules out every solution of the box that it lies beyond.

Patterns are tried in order of size. Most are ruled out by the score at one corner. In the others, a failing point is
sought beyond the box's cheapest solution. If there is none, that solution is the box's best; otherwise what the point
rules out is cut away, and the remaining boxes are searched alike.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from onnxplain.engine.arrays import Floats, Ints
from onnxplain.engine.counterfactual.problem import SAME_COST
from onnxplain.engine.counterfactual.solvers.branch_and_bound import TreeSolver, deepen, search_once, tree_solver
from onnxplain.engine.counterfactual.solvers.choices import Blocks, Choices
from onnxplain.engine.counterfactual.solvers.protocol import Solution, Solver
from onnxplain.engine.counterfactual.solvers.sums import Goal, reaches
from onnxplain.engine.counterfactual.solvers.worst_point import (
    Box,
    LeafSets,
    halves,
    leaf_sets,
    low_points,
    range_in,
    score_at,
)
from onnxplain.engine.jit import kernel, lean_kernel
from onnxplain.engine.model.form.bodies import Body, Linked

# With more patterns than this, the plain solver goes first: its bound holds for robust options too.
_FEW_PATTERNS = 50_000
_MAX_BITS = 2**30
_WORK_OF_A_BOX = 64  # however few its leaves


class Chains(NamedTuple):
    """Every choice has a row, and a chain's rows are consecutive. No change is in no chain."""

    first: Ints  # for each chain, its nearest row
    last: Ints
    block: Ints
    next_block: Ints  # for each chain, the first chain of a later block
    own: Ints  # for each block, the row of no change


class _Question(NamedTuple):
    sets: LeafSets
    costs: Floats  # for each row
    uses: Ints  # (limits, rows): how much more of a limit a row uses than no change does
    room: Ints  # what is left of each limit when nothing changes
    required: Goal  # for the solution itself, with the margin
    further: Goal  # for all that lies beyond it
    scores: Floats  # working space


@dataclass(frozen=True, eq=False)
class PatternSolver:
    plain: TreeSolver
    sets: LeafSets
    chains: Chains
    choice_of_row: Ints
    further: Goal
    is_plain_first: bool

    def solve(self, choices: Choices, lower_bound: float, cost_limit: float, work: int) -> Solution:
        if self.is_plain_first and not choices.cuts:
            return self.plain.solve(choices, lower_bound, cost_limit, work)
        own_uses = choices.uses[:, choices.starts[:-1]]
        extra_uses = choices.uses - np.repeat(own_uses, np.diff(choices.starts), axis=1)
        question = _Question(
            sets=self.sets,
            costs=choices.costs[self.choice_of_row],
            uses=np.ascontiguousarray(extra_uses[:, self.choice_of_row]),
            room=choices.limits - own_uses.sum(axis=1),
            required=self.plain.goal,
            further=self.further,
            scores=np.empty(len(self.sets.terms)),
        )
        # With terms, every step is a choice of its own, and a box that no cost limit draws in is too large.
        run = deepen if self.sets.terms.size else search_once
        return run(partial(self._search, question, choices), choices, lower_bound, cost_limit, work)

    def _search(self, question: _Question, choices: Choices, cost_limit: float, work: int) -> tuple[Ints, int]:
        rows, work = search_patterns(question, self.chains, cost_limit, work)
        if not len(rows):
            return rows, work
        changed = self.choice_of_row[rows]
        chosen = choices.starts[:-1].copy()
        chosen[choices.starts.searchsorted(changed, "right") - 1] = changed
        return chosen, work


def robust_tree_solver(blocks: Blocks, body: Body | Linked) -> Solver:
    plain = tree_solver(blocks, body)
    if len(plain.leaves.tree) * len(blocks.costs) > _MAX_BITS:
        return plain
    chains = _chains(blocks)
    choice_of_row = np.concatenate(
        [at + block.outward for at, block in zip(blocks.starts, blocks.blocks, strict=False)]
    )
    relaxation = blocks.relaxation
    own = relaxation.own_columns[0].astype(np.float64)
    return PatternSolver(
        plain=plain,
        sets=leaf_sets(plain.leaves, blocks.starts, np.argsort(choice_of_row)),
        chains=chains,
        choice_of_row=choice_of_row,
        further=relaxation.goal(relaxation.further_score, blocks.problem.target, 1, own),
        is_plain_first=_count_patterns(chains, blocks.problem.max_changes) > _FEW_PATTERNS,
    )


def _chains(blocks: Blocks) -> Chains:
    firsts = [at + block.chain_starts for at, block in zip(blocks.starts, blocks.blocks, strict=False)]
    first = np.concatenate(firsts)
    last = np.append(first[1:], blocks.starts[-1]) - 1
    own = blocks.starts[:-1]
    changes = ~np.isin(first, own)
    block = own.searchsorted(first[changes], "right") - 1
    return Chains(first[changes], last[changes], block, block.searchsorted(block, "right"), own)


def _count_patterns(chains: Chains, max_changes: int) -> float:
    by_size = np.zeros(max_changes + 1)
    by_size[0] = 1
    for count in np.bincount(chains.block):
        by_size[1:] += count * by_size[:-1]
    return float(by_size.sum())


@kernel
def search_patterns(question: _Question, chains: Chains, cost_limit: float, work: int) -> tuple[Ints, int]:
    """Return the rows that the cheapest solution changes to, if any, and the work left. If negative, it is unproved."""
    best: Ints = np.empty(0, np.int64)
    rest = np.empty(question.sets.rows.shape[1], np.int64)
    reached = np.empty_like(rest)
    for size in range(1, min(question.room[0], len(chains.own)) + 1):
        pattern = np.full(size, -1)
        whole = Box(np.empty(size, np.int64), np.empty(size, np.int64))
        affordable = np.empty(size, np.int64)
        while work >= 0 and _next_pattern(question, chains, pattern, cost_limit):
            work -= len(rest) * (4 + len(chains.own) // 8) + 32
            for run in range(size):
                whole.near[run] = chains.first[pattern[run]]
                whole.far[run] = chains.last[pattern[run]]
                affordable[run] = whole.far[run]
            _fill_rest(question.sets, chains, pattern, rest)
            _keep_affordable(question.costs, Box(whole.near, affordable), cost_limit)
            if _fails_at_a_corner(question, rest, affordable, whole.far, reached):
                continue
            point, work = _search_pattern(question, rest, whole, cost_limit, work)
            if len(point):
                best = point
                cost_limit = _limit_under(_cost(question.costs, point))
    return best, work


@lean_kernel
def _next_pattern(question: _Question, chains: Chains, pattern: Ints, cost_limit: float) -> bool:
    """Advance a pattern to the next whose cheapest solution is affordable. It starts as all -1."""
    place = len(pattern) - 1 if pattern[0] >= 0 else 0
    while place >= 0:
        pattern[place] += 1
        if pattern[place] >= len(chains.first):
            place -= 1
            continue
        cost = 0.0
        for chain in pattern[: place + 1]:
            cost += question.costs[chains.first[chain]]
        if cost > cost_limit:
            continue
        if place == len(pattern) - 1:
            return True
        place += 1
        pattern[place] = chains.next_block[pattern[place - 1]] - 1
    return False


@lean_kernel
def _fill_rest(sets: LeafSets, chains: Chains, pattern: Ints, rest: Ints) -> None:
    """Find the leaves that a pattern's unchanged blocks allow."""
    rest.fill(-1)
    place = 0
    for block in range(len(chains.own)):
        if place < len(pattern) and chains.block[pattern[place]] == block:
            place += 1
            continue
        row = chains.own[block]
        for word in range(len(rest)):
            rest[word] &= sets.rows[row, word]


@lean_kernel
def _cost(costs: Floats, point: Ints) -> float:
    cost = 0.0
    for row in point:
        cost += costs[row]
    return cost


@lean_kernel
def _limit_under(cost: float) -> float:
    return cost * (1 - SAME_COST) if cost else -1.0


@lean_kernel
def _keep_affordable(costs: Floats, box: Box, cost_limit: float) -> None:
    """Draw in the far corner of a box whose near corner is affordable."""
    spare = cost_limit * (1 + SAME_COST / 4) - _cost(costs, box.near)
    for run in range(len(box.near)):
        affordable = box.near[run]
        while affordable < box.far[run]:
            middle = (affordable + box.far[run] + 1) // 2
            if costs[middle] - costs[box.near[run]] > spare:
                box.far[run] = middle - 1
            else:
                affordable = middle


@lean_kernel
def _fails_at(question: _Question, rest: Ints, point: Ints, reached: Ints) -> bool:
    """Does a point miss the threshold itself? Its scores are left in the question's working space."""
    score_at(question.sets, rest, point, reached, question.scores)
    return not reaches(question.further, question.scores)


@lean_kernel
def _fails_at_a_corner(question: _Question, rest: Ints, point: Ints, ends: Ints, reached: Ints) -> bool:
    """Try a point, the chains' ends, and the point with one block at its chain's end."""
    if _fails_at(question, rest, point, reached) or _fails_at(question, rest, ends, reached):
        return True
    for run in range(len(point)):
        row = point[run]
        if row < ends[run]:
            point[run] = ends[run]
            fails = _fails_at(question, rest, point, reached)
            point[run] = row
            if fails:
                return True
    return False


@kernel
def _search_pattern(question: _Question, rest: Ints, whole: Box, cost_limit: float, work: int) -> tuple[Ints, int]:
    """Return a pattern's cheapest solution within the cost limit, if it has one, and the work left."""
    best: Ints = np.empty(0, np.int64)
    reached = np.empty_like(rest)
    waiting = [Box(whole.near.copy(), whole.far.copy())]
    while waiting and work >= 0:
        box = waiting.pop()
        work -= 16 * len(rest) + len(question.room) + _WORK_OF_A_BOX
        if _cost(question.costs, box.near) > cost_limit:
            continue
        box = Box(box.near, box.far.copy())
        _keep_affordable(question.costs, box, cost_limit)
        ruled_out = box.near.copy()
        if _extend_broken_limit(question, ruled_out, box.far):
            _cut_away(box, ruled_out, waiting)
            continue
        if _fails_at_a_corner(question, rest, box.far, whole.far, reached):
            continue
        if _fails_at(question, rest, box.near, reached):
            work -= (2 * len(rest) + len(question.further.variables)) * _extend_failure(
                question, rest, ruled_out, box.far, reached
            )
            _cut_away(box, ruled_out, waiting)
            continue
        if not reaches(question.required, question.scores):
            scores = range_in(question.sets, rest, box)  # it misses only the margin, which rules out nothing else
            if reaches(question.required, scores.greatest) and max(scores.leaf, scores.run) >= 0:
                near, far = halves(question.sets, box, scores)
                waiting.append(far)
                waiting.append(near)
            continue
        failing, work = low_points(question.sets, rest, Box(box.near, whole.far), question.further, 1, work)
        if len(failing):
            _cut_away(box, failing[0], waiting)
        elif work >= 0:
            best = box.near
            cost_limit = _limit_under(_cost(question.costs, best))
    return best, work


@lean_kernel
def _extend_failure(question: _Question, rest: Ints, point: Ints, far: Ints, reached: Ints) -> int:
    """Move a failing point outward, a block at a time, to where it still fails. Return how many points were tried."""
    tried = 0
    for run in range(len(point)):
        failing = point[run]
        passing = far[run] + 1  # or out of the box
        while passing - failing > 1:
            point[run] = (failing + passing) // 2 if passing <= far[run] else far[run]
            tried += 1
            if _fails_at(question, rest, point, reached):
                failing = point[run]
            else:
                passing = point[run]
        point[run] = failing
    return tried


@lean_kernel
def _extend_broken_limit(question: _Question, point: Ints, far: Ints) -> bool:
    """Does a point break a limit? If so, move it outward as far as all that it leaves behind breaks that limit too."""
    for limit in range(len(question.room)):
        used = 0
        for row in point:
            used += question.uses[limit, row]
        if used <= question.room[limit]:
            continue
        for run in range(len(point)):
            use = question.uses[limit, point[run]]
            while point[run] < far[run] and question.uses[limit, point[run] + 1] >= use:
                point[run] += 1
        return True
    return False


@kernel
def _cut_away(box: Box, point: Ints, waiting: list[Box]) -> None:
    """Add the boxes that remain of one without the solutions that a point lies beyond."""
    far = box.far.copy()
    for run in range(len(point)):
        if point[run] < box.far[run]:
            near = box.near.copy()
            near[run] = point[run] + 1
            waiting.append(Box(near, far.copy()))
            far[run] = point[run]
