"""The cheapest choices that bring sums of trees and terms to a goal, by depth-first branch and bound.

A solution takes one choice in each block. Its cost is the sum of its choices' costs. It has a score for each of the
model's sums: the leaves that it reaches, one in each tree, plus its choices' terms. It must keep the limits, cost at
most the cost limit, and reach the goal (see sums.py).

A node allows a set of choices in each block (leaves.py describes the sets), and stands for every solution made of
those. Its *cheapest solution* takes the cheapest allowed choice of each block. A node is handled in four steps:

1. Cost. If its cheapest solution is over the cost limit, so are all the others: drop the node.
2. Limits. If its cheapest solution breaks a limit, branch on a block that could use less of that limit. If no block
   could, every solution in the node breaks it too: drop the node.
3. Score. If its cheapest solution reaches the goal, nothing in the node is better. Keep it as the best so far, and
   lower the cost limit to just under its cost.
4. Bound. Bound each score as below. If those bounds together miss the goal, drop the node, since no lower scores could
   reach it. Otherwise branch.

The bound
---------
Call a block *unchanged* if the node's cheapest solution leaves it so. Let k be `max_changes` less the number of other
blocks, which every solution in the node changes. For a leaf l, let N(l) be the unchanged blocks that must change to
reach it. A leaf is *reachable* if the node allows a way to it that is within the cost limit, and |N(l)| <= k. Over the
reachable leaves of tree t:

    best(t)    = the greatest value
    base(t)    = the greatest value among those with N(l) empty
    gain(t, b) = the greatest (value(l) - base(t)) / |N(l)| among those with b in N(l), or 0 if that is more

    bound = min(sum of best(t),  sum of base(t) + the k greatest of gain_bound(b) = sum over t of gain(t, b))

Why it is valid: take any solution in the node that is within the cost limit and `max_changes`, and let S be the
unchanged blocks that it changes, so |S| <= k. In tree t it reaches a reachable leaf l, and N(l) is part of S. So
value(l) <= best(t), which gives the first term. Also, value(l) - base(t) is at most 0, or is the sum of |N(l)| equal
shares, each at most gain(t, b) for its block b. Gains are never negative, so value(l) <= base(t) + the sum of
gain(t, b) over S. Summing over the trees, and taking the k greatest blocks for S, gives the second term.

A block's terms count as one more tree, with a leaf for each choice. In the first term they are also held to what the
spare cost can buy: no choice gains more over its block's cheapest than its extra cost times the best such ratio.

Invariants
----------
- Every solution that would improve on the best so far lies in exactly one waiting node. A branch parts one block's
  set in two, and a node is dropped only as above. So when no node waits, the best so far is the cheapest.
- Both parts of a branch hold a choice. So no set is ever empty, and the search ends.
- A node's `leaves` hold every reachable leaf of the trees that are not settled. A tree is *settled* once it has a
  single reachable leaf, whose value is then in its sum's `settled`. Sets only shrink and the cost limit only falls, so
  a leaf that is out of a node's reach is out of its children's.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from onnxplain.engine.arrays import Floats, Ints
from onnxplain.engine.counterfactual.problem import SAME_COST
from onnxplain.engine.counterfactual.solvers.choices import Blocks, Choices
from onnxplain.engine.counterfactual.solvers.leaves import ALL_BITS, ColumnValues, Leaves, existing_bits
from onnxplain.engine.counterfactual.solvers.protocol import Solution
from onnxplain.engine.counterfactual.solvers.sums import Goal, reaches
from onnxplain.engine.jit import inline_kernel, kernel, lean_kernel
from onnxplain.engine.model.form.bodies import Body, Linked

_DEEPENING = 1.5
# A leaf's cost is summed in another order than a solution's, so it may pass the cost limit by this share.
_ROUNDING = 1e-12
_NONE = -1
_TERMS_A_LEAF = 4  # in work
# The first cost limit lets in at least this share of the choices, and is at least this share of the dearest solution's
# cost. Both only save rounds that would find nothing.
_FIRST_CHOICES = 0.02
_FIRST_COST = 1e-4

# From a cost limit and the work allowed, to the cheapest solution (empty if there is none) and the work left.
type Search = Callable[[float, int], tuple[Ints, int]]


@dataclass(frozen=True, eq=False)
class TreeSolver:
    """Its work is counted in leaves and terms looked at."""

    leaves: Leaves
    goal: Goal

    def solve(self, choices: Choices, lower_bound: float, cost_limit: float, work: int) -> Solution:
        return deepen(
            partial(branch_and_bound, choices, self.leaves, self.goal), choices, lower_bound, cost_limit, work
        )


def deepen(search: Search, choices: Choices, lower_bound: float, cost_limit: float, work: int) -> Solution:
    """Deepen iteratively: a low cost limit puts most choices out of reach, so it is raised by degrees."""
    max_changes = choices.limits[0]
    dearest = np.sort(choices.costs[choices.starts[1:] - 1])[-max_changes:].sum()
    limit = max(lower_bound, np.quantile(choices.costs, _FIRST_CHOICES), _FIRST_COST * dearest)
    while True:
        limit = min(cost_limit, _DEEPENING * limit if limit < dearest else np.inf)
        solution = search_once(search, choices, lower_bound, limit, work)
        if solution.chosen is not None or solution.work_left < 0 or limit == cost_limit:
            return solution
        lower_bound = limit
        work = solution.work_left


def search_once(search: Search, choices: Choices, lower_bound: float, cost_limit: float, work: int) -> Solution:
    chosen, work = search(cost_limit, work)
    if not len(chosen):
        return Solution(None, lower_bound if work < 0 else cost_limit, work)
    return Solution(chosen, lower_bound if work < 0 else choices.costs[chosen].sum(), work)


def tree_solver(blocks: Blocks, body: Body | Linked) -> TreeSolver:
    relaxation = blocks.relaxation
    sums = relaxation.traits.sums
    assert sums
    own = relaxation.own_columns[0].astype(np.float64)
    columns = ColumnValues.of(
        own=own,
        columns=[block.columns for block in blocks.blocks],
        values=[block.column_values for block in blocks.blocks],
    )
    error = relaxation.traits.float_tolerance
    terms = [
        sums.terms(block.columns, block.column_values, own, relaxation.sign, error, block.across_gap)
        for block in blocks.blocks
    ]
    return TreeSolver(
        leaves=sums.leaves(columns, blocks.problem.max_changes, relaxation.sign, terms),
        goal=relaxation.goal(relaxation.required_score, blocks.problem.aim, 1, own),
    )


class _Node(NamedTuple):
    allowed: Ints  # each block's set of choices, end to end
    leaves: Ints
    settled: Floats  # for each sum


class _Cheapest(NamedTuple):
    """A node's cheapest solution."""

    choice: Ints  # for each block, counted from the block's first
    cost: float
    changes_left: int  # k


class _Bound(NamedTuple):
    """What a node's bound leaves beside its scores, which are in the workspace."""

    leaf_count: int  # how many leaves the node's children need
    terms_read: int


class _TermsBound(NamedTuple):
    cheapest_value: float
    base_value: float
    best_value: float
    read: int


class _TreeBound(NamedTuple):
    cheapest_value: float  # of the leaf that the cheapest solution reaches
    base_value: float
    best_value: float
    best_leaf: int


class _Workspace(NamedTuple):
    """Arrays that every node uses afresh. Most have an entry for each block."""

    words_from: Ints  # (blocks + 1): where each block's set starts in a node's `allowed`. This one never changes.
    new_changes: Ints  # |N(l)| for each reachable leaf
    cheapest_scores: Floats  # for each sum
    upper_bounds: Floats  # for each sum
    gain_bound: Floats
    tree_gain: Floats  # gain(t, b), for the tree t in `gain_tree`
    gain_tree: Ints
    branch_score: Floats  # the shortfall from best(t), summed over the trees in which this block is in the way
    largest_shortfall: Floats
    branch_passing: Ints  # the set that leads to the best leaf of the tree with the largest shortfall
    branch_sum: Ints  # if the largest shortfall is in the block's terms, then in which sum's
    branch_term: Floats  # and a term between the cheapest choice's and the best
    branch_set: Ints  # the words of the set by which the node is parted


@kernel
def branch_and_bound(choices: Choices, leaves: Leaves, goal: Goal, cost_limit: float, work: int) -> tuple[Ints, int]:
    """Return the cheapest solution (empty if there is none) and the work left. If that is negative, it is unproved."""
    space = _workspace(choices, leaves)
    blocks = len(choices.starts) - 1
    cheapest_choice = np.empty(blocks, np.int64)
    best = np.empty(0, np.int64)
    waiting = [_Node(_every_choice(choices, space), np.arange(len(leaves.tree)), np.zeros(len(leaves.terms)))]
    while waiting and work >= 0:
        node = waiting.pop()
        work -= len(node.leaves) + blocks + len(node.allowed) // _TERMS_A_LEAF + len(goal.variables)
        cost, changes_left = _find_cheapest(choices, node.allowed, space.words_from, cheapest_choice)
        if cost > cost_limit:
            continue
        violated = _violated_limit(choices, cheapest_choice)
        if violated != _NONE:
            block = _branch_on_limit(choices, node.allowed, cheapest_choice, violated, space)
            if block == _NONE:
                continue
        else:
            reachable = np.empty(len(node.leaves), np.int64)
            cheapest = _Cheapest(cheapest_choice, cost, changes_left)
            node = _Node(node.allowed, node.leaves, node.settled.copy())
            bound = _bound(choices, leaves, node, cheapest, cost_limit, space, reachable)
            work -= bound.terms_read // _TERMS_A_LEAF
            if reaches(goal, space.cheapest_scores):
                best = choices.starts[:-1] + cheapest_choice
                cost_limit = cost * (1 - SAME_COST) if cost else -1.0
                continue
            if not reaches(goal, space.upper_bounds) or not space.branch_score.max() > 0:
                continue
            node = _Node(node.allowed, reachable[: bound.leaf_count], node.settled)
            block = _branch_on_score(choices, leaves, cheapest_choice, space)
        inside = _split_off(node.allowed, block, space)
        outside = node.allowed  # The split took the inside out of it.
        waiting.append(_Node(outside, node.leaves, node.settled))
        waiting.append(_Node(inside, node.leaves, node.settled))
    return best, work


@inline_kernel
def _workspace(choices: Choices, leaves: Leaves) -> _Workspace:
    blocks = len(choices.starts) - 1
    word_counts = (choices.starts[1:] - choices.starts[:-1] + 63) // 64
    words_from = np.zeros(blocks + 1, np.int64)
    for block in range(blocks):
        words_from[block + 1] = words_from[block] + word_counts[block]
    return _Workspace(
        words_from=words_from,
        new_changes=np.empty(len(leaves.tree), np.int64),
        cheapest_scores=np.empty(len(leaves.terms)),
        upper_bounds=np.empty(len(leaves.terms)),
        gain_bound=np.empty(blocks),
        tree_gain=np.empty(blocks),
        gain_tree=np.empty(blocks, np.int64),
        branch_score=np.empty(blocks),
        largest_shortfall=np.empty(blocks),
        branch_passing=np.empty(blocks, np.int64),
        branch_sum=np.empty(blocks, np.int64),
        branch_term=np.empty(blocks),
        branch_set=np.empty(word_counts.max(), np.int64),
    )


@inline_kernel
def _every_choice(choices: Choices, space: _Workspace) -> Ints:
    allowed = np.empty(space.words_from[-1], np.int64)
    for block in range(len(choices.starts) - 1):
        size = choices.starts[block + 1] - choices.starts[block]
        for word in range((size + 63) // 64):
            allowed[space.words_from[block] + word] = existing_bits(size, word)
    return allowed


@inline_kernel
def _holds(words: Ints, start: int, choice: int) -> bool:
    return bool(words[start + choice // 64] & (1 << (choice % 64)))


@inline_kernel
def _cheapest_shared(allowed: Ints, words_from: Ints, block: int, words: Ints, start: int) -> int:
    """Return a block's cheapest allowed choice that is also in the set at `start` of `words`, if it has one."""
    first = words_from[block]
    for word in range(words_from[block + 1] - first):
        shared = allowed[first + word] & words[start + word]
        if shared:
            return int(64 * word + trailing_zeros(shared))
    return _NONE


@lean_kernel
def _find_cheapest(choices: Choices, allowed: Ints, words_from: Ints, cheapest_choice: Ints) -> tuple[float, int]:
    """Fill in a node's cheapest solution. Return its cost, and how many more blocks may change."""
    cost = 0.0
    changes_left = choices.limits[0]
    for block in range(len(cheapest_choice)):
        choice = _cheapest_shared(allowed, words_from, block, allowed, words_from[block])
        cheapest_choice[block] = choice
        cost += choices.costs[choices.starts[block] + choice]
        if choice > 0:
            changes_left -= 1
    return cost, changes_left


@lean_kernel
def _violated_limit(choices: Choices, cheapest_choice: Ints) -> int:
    """Return the first limit that a solution breaks, if it breaks any."""
    for limit in range(len(choices.limits)):
        used = 0
        for block in range(len(cheapest_choice)):
            used += choices.uses[limit, choices.starts[block] + cheapest_choice[block]]
        if used > choices.limits[limit]:
            return limit
    return _NONE


@lean_kernel
def _branch_on_limit(choices: Choices, allowed: Ints, cheapest_choice: Ints, limit: int, space: _Workspace) -> int:
    """Return the first block, if any, with allowed choices that use less of a limit. Those become `branch_set`."""
    space.branch_set.fill(0)
    for block in range(len(cheapest_choice)):
        start = choices.starts[block]
        used = choices.uses[limit, start + cheapest_choice[block]]
        if not used:
            continue
        can_use_less = False
        for choice in range(cheapest_choice[block], choices.starts[block + 1] - start):
            if _holds(allowed, space.words_from[block], choice) and choices.uses[limit, start + choice] < used:
                space.branch_set[choice // 64] |= 1 << (choice % 64)
                can_use_less = True
        if can_use_less:
            return block
    return _NONE


@lean_kernel
def _bound(
    choices: Choices,
    leaves: Leaves,
    node: _Node,
    cheapest: _Cheapest,
    cost_limit: float,
    space: _Workspace,
    reachable: Ints,
) -> _Bound:
    """Compute the module's bound on each score, and the cheapest solution's scores.

    Add newly settled trees to the node's `settled`. Fill in the others' `reachable` leaves, and what to branch by.
    """
    space.gain_tree.fill(_NONE)
    space.branch_score.fill(0)
    space.largest_shortfall.fill(0)
    read = kept = terms_read = 0
    for owner in range(len(node.settled)):
        space.gain_bound.fill(0)
        terms = _bound_terms(choices, leaves, owner, node.allowed, cheapest, cost_limit, space)
        terms_read += terms.read
        cheapest_score = terms.cheapest_value
        sum_of_base = terms.base_value
        sum_of_best = terms.best_value
        while read < len(node.leaves) and leaves.sum[node.leaves[read]] == owner:
            first = kept
            tree, read, kept = _scan_tree(choices, leaves, node, cheapest, cost_limit, space, reachable, read, kept)
            if kept == first + 1:
                node.settled[owner] += tree.cheapest_value
                kept = first
                continue
            cheapest_score += tree.cheapest_value
            sum_of_base += tree.base_value
            sum_of_best += tree.best_value
            for at in range(first, kept):
                if leaves.value[reachable[at]] > tree.base_value:
                    share = (leaves.value[reachable[at]] - tree.base_value) / space.new_changes[at]
                    _credit_gain(leaves, reachable[at], share, cheapest.choice, space)
            if tree.best_value > tree.cheapest_value:
                _score_branches(leaves, tree, cheapest.choice, space)
        with_gains = _add_greatest(sum_of_base, space.gain_bound, cheapest.changes_left)
        space.cheapest_scores[owner] = node.settled[owner] + cheapest_score
        space.upper_bounds[owner] = node.settled[owner] + min(sum_of_best, with_gains)
    return _Bound(kept, terms_read)


@lean_kernel
def _bound_terms(
    choices: Choices,
    leaves: Leaves,
    owner: int,
    allowed: Ints,
    cheapest: _Cheapest,
    cost_limit: float,
    space: _Workspace,
) -> _TermsBound:
    """Bound one sum's terms. Start each unchanged block's `gain_bound`, and charge each block its shortfall."""
    terms = leaves.terms[owner]
    cheapest_value = base_value = best_value = best_ratio = 0.0
    read = 0
    spare = cost_limit * (1 + _ROUNDING) - cheapest.cost
    for block in range(len(cheapest.choice) if len(terms) else 0):
        is_unchanged = cheapest.choice[block] == 0
        if is_unchanged and not cheapest.changes_left:
            continue
        own = choices.starts[block] + cheapest.choice[block]
        best, ratio, count = _scan_terms(choices, terms, allowed, space.words_from[block], block, own, spare)
        read += count
        cheapest_value += terms[own]
        best_value += best
        best_ratio = max(best_ratio, ratio)
        if is_unchanged:  # so its own term is 0
            space.gain_bound[block] = best
        else:
            base_value += best
        shortfall = best - terms[own]
        space.branch_score[block] += shortfall
        if shortfall > space.largest_shortfall[block]:
            middle = terms[own] + shortfall / 2
            space.largest_shortfall[block] = shortfall
            space.branch_sum[block] = owner
            space.branch_term[block] = middle if middle < best else terms[own]
    if best_ratio < np.inf and spare < np.inf:
        best_value = min(best_value, cheapest_value + spare * best_ratio * (1 + _ROUNDING))
    return _TermsBound(cheapest_value, base_value, best_value, read)


@inline_kernel
def _scan_terms(
    choices: Choices, terms: Floats, allowed: Ints, first_word: int, block: int, own: int, spare: float
) -> tuple[float, float, int]:
    """Return a block's best affordable term, the best gain over `own` for a unit of cost, and how many were read."""
    start = choices.starts[block]
    best = terms[own]
    ratio = 0.0
    read = 0
    for word in range((own - start) // 64, (choices.starts[block + 1] - start + 63) // 64):
        bits = allowed[first_word + word]
        while bits:
            choice = start + 64 * word + trailing_zeros(bits)
            bits &= bits - 1
            read += 1
            extra_cost = choices.costs[choice] - choices.costs[own]
            if extra_cost > spare:
                return best, ratio, read
            if terms[choice] > best:  # Any other gains no more than a cheaper one, and so has no better ratio.
                best = terms[choice]
                ratio = max(ratio, (best - terms[own]) / extra_cost)
    return best, ratio, read


@inline_kernel
def _scan_tree(
    choices: Choices,
    leaves: Leaves,
    node: _Node,
    cheapest: _Cheapest,
    cost_limit: float,
    space: _Workspace,
    reachable: Ints,
    read: int,
    kept: int,
) -> tuple[_TreeBound, int, int]:
    """Copy one tree's reachable leaves from `node.leaves[read:]` to `reachable[kept:]`, and advance both positions."""
    tree = leaves.tree[node.leaves[read]]
    cheapest_value = 0.0
    base_value = best_value = -np.inf
    best_leaf = 0
    while read < len(node.leaves) and leaves.tree[node.leaves[read]] == tree:
        leaf = node.leaves[read]
        read += 1
        moves, new_changes = _way_to_leaf(choices, leaves, leaf, node.allowed, cheapest, cost_limit, space.words_from)
        if moves == _NONE:
            continue
        reachable[kept] = leaf
        space.new_changes[kept] = new_changes
        kept += 1
        value = leaves.value[leaf]
        if moves == 0:
            cheapest_value = value
        if new_changes == 0:
            base_value = max(base_value, value)
        if value > best_value:
            best_value = value
            best_leaf = leaf
    return _TreeBound(cheapest_value, base_value, best_value, best_leaf), read, kept


@inline_kernel
def _way_to_leaf(
    choices: Choices, leaves: Leaves, leaf: int, allowed: Ints, cheapest: _Cheapest, cost_limit: float, words_from: Ints
) -> tuple[int, int]:
    """Count the blocks that must leave their cheapest choice to reach a leaf, and the unchanged ones among them.

    Both counts are `_NONE` if the leaf is not reachable.
    """
    cost = cheapest.cost
    moves = new_changes = 0
    for test in range(leaves.tests_from[leaf], leaves.tests_from[leaf + 1]):
        block = leaves.block[test]
        choice = _cheapest_shared(allowed, words_from, block, leaves.words, leaves.passing[test])
        if choice == cheapest.choice[block]:
            continue
        if choice == _NONE:
            return _NONE, _NONE
        start = choices.starts[block]
        cost += choices.costs[start + choice] - choices.costs[start + cheapest.choice[block]]
        moves += 1
        new_changes += cheapest.choice[block] == 0
        if cost > cost_limit * (1 + _ROUNDING) or new_changes > cheapest.changes_left:
            return _NONE, _NONE
    return moves, new_changes


@inline_kernel
def _credit_gain(leaves: Leaves, leaf: int, share: float, cheapest_choice: Ints, space: _Workspace) -> None:
    """Raise gain(t, b) to a leaf's `share` for each block b in N(l), and keep `gain_bound` their sum."""
    tree = leaves.tree[leaf]
    for test in range(leaves.tests_from[leaf], leaves.tests_from[leaf + 1]):
        block = leaves.block[test]
        if cheapest_choice[block] == 0 and not _holds(leaves.words, leaves.passing[test], 0):
            before = space.tree_gain[block] if space.gain_tree[block] == tree else 0.0
            if share > before:
                space.gain_bound[block] += share - before
                space.tree_gain[block] = share
                space.gain_tree[block] = tree


@inline_kernel
def _add_greatest(total: float, gains: Floats, count: int) -> float:
    """Add the `count` greatest gains to a total. This uses them up."""
    for _ in range(min(count, len(gains))):
        block = gains.argmax()
        total += gains[block]
        gains[block] = 0
    return total


@inline_kernel
def _score_branches(leaves: Leaves, tree: _TreeBound, cheapest_choice: Ints, space: _Workspace) -> None:
    """Charge a tree's shortfall to each block that keeps the cheapest solution from the tree's best leaf."""
    shortfall = tree.best_value - tree.cheapest_value
    for test in range(leaves.tests_from[tree.best_leaf], leaves.tests_from[tree.best_leaf + 1]):
        block = leaves.block[test]
        if not _holds(leaves.words, leaves.passing[test], cheapest_choice[block]):
            space.branch_score[block] += shortfall
            if shortfall > space.largest_shortfall[block]:
                space.largest_shortfall[block] = shortfall
                space.branch_passing[block] = leaves.passing[test]
                space.branch_sum[block] = _NONE


@lean_kernel
def _branch_on_score(choices: Choices, leaves: Leaves, cheapest_choice: Ints, space: _Workspace) -> int:
    """Return the block that is most in the way, and set `branch_set`. This choice affects only the speed.

    An unchanged block is parted into "changes" and "does not", which tightens k. Another is parted by a leaf's test,
    or by the size of its terms.
    """
    block = int(space.branch_score.argmax())
    if cheapest_choice[block] == 0:
        space.branch_set.fill(ALL_BITS)
        space.branch_set[0] = ALL_BITS & ~1
    elif space.branch_sum[block] != _NONE:
        space.branch_set.fill(0)
        terms = leaves.terms[space.branch_sum[block], choices.starts[block] : choices.starts[block + 1]]
        for choice in range(len(terms)):
            space.branch_set[choice // 64] |= np.int64(terms[choice] > space.branch_term[block]) << (choice % 64)
    else:
        for word in range(space.words_from[block + 1] - space.words_from[block]):
            space.branch_set[word] = leaves.words[space.branch_passing[block] + word]
    return block


@inline_kernel
def _split_off(allowed: Ints, block: int, space: _Workspace) -> Ints:
    """Take a block's choices in `branch_set` out of `allowed`, and return a copy in which it has only those."""
    inside = allowed.copy()
    first = space.words_from[block]
    for word in range(space.words_from[block + 1] - first):
        inside[first + word] &= space.branch_set[word]
        allowed[first + word] &= ~space.branch_set[word]
    return inside
