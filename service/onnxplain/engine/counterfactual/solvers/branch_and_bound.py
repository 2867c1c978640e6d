"""The cheapest choices that bring trees to a target, by branch and bound.

A set of a block's choices is a run of 64-bit words. Choices ascend in cost, so a set's lowest bit is its cheapest.
"""

from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from onnxplain.engine.arrays import Floats, Ints
from onnxplain.engine.counterfactual.problem import SAME_COST
from onnxplain.engine.counterfactual.solvers.choices import Blocks, Choices
from onnxplain.engine.jit import inline_kernel, kernel
from onnxplain.engine.model.function import Ensemble
from onnxplain.engine.trees.ensemble import Trees, goes_left

_DEEPENING = 1.5


class Leaves(NamedTuple):
    """The leaves that some point reaches, tree by tree. Each has a test for every block that decides it."""

    tree: Ints
    value: Floats
    tests_from: Ints  # (leaves + 1)
    block: Ints  # for each test
    passing: Ints  # for each test, where in `words` its set of choices starts
    words: Ints


class TreeSolver:
    FULL_WORK = 100_000_000  # in leaves looked at: about two seconds

    def __init__(self, blocks: Blocks, ensemble: Ensemble) -> None:
        form, trees = blocks.form, ensemble.trees
        self.blocks, self._need, self.work = blocks, form.need - form.sign * ensemble.offset, self.FULL_WORK
        own = form.own[0].astype(np.float64)
        block_of, values_from = np.full(len(own), -1), np.zeros(len(own), int)
        values, filled = [], 0
        for index, block in enumerate(blocks.blocks):
            block_of[block.columns] = index
            values_from[block.columns] = filled + len(block.choices) * np.arange(len(block.columns))
            values.append(block.prepared.ravel())
            filled += block.prepared.size
        sizes, changes = np.diff(blocks.starts), blocks.problem.max_changes
        leaves = _list_leaves(trees, own, block_of, values_from, np.concatenate(values), sizes, changes)
        self._leaves = leaves._replace(value=form.sign * leaves.value)

    def __call__(self, choices: Choices, floor: float, ceiling: float) -> tuple[Ints | None, float]:
        """Return the best solution found that costs at most `ceiling`, and a cost that none is under.

        A low ceiling puts most leaves out of reach, so it is raised by degrees from `floor`.
        """
        dearest = np.sort(choices.costs[choices.starts[1:] - 1])[-choices.limits[0] :].sum()
        reach = max(floor, np.quantile(choices.costs, 0.02), dearest / 1e4)
        while True:
            reach = min(ceiling, _DEEPENING * reach if reach < dearest else np.inf)
            chosen, self.work = _branch_and_bound(choices, self._leaves, self._need, reach, self.work)
            if self.work < 0:
                return chosen if len(chosen) else None, floor
            if len(chosen):
                return chosen, choices.costs[chosen].sum()
            if reach == ceiling:
                return None, ceiling
            floor = reach


@inline_kernel
def _first_shared(sets: Ints, start: int, words: Ints, other: int, count: int) -> int:
    """Return the cheapest choice that is in both of two sets, or -1."""
    for word in range(count):
        shared = sets[start + word] & words[other + word]
        if shared:
            return int(64 * word + trailing_zeros(shared))
    return -1


@kernel
def _list_leaves(
    trees: Trees, own: Floats, block_of: Ints, values_from: Ints, values: Floats, sizes: Ints, changes: int
) -> Leaves:
    """Walk down each tree with the choices that get that far, and drop branches that need too many changes.

    A column in no block has the record's `own` value. Another has one for each choice, from `values_from` in `values`.
    """
    tree_of, leaf_values, tests_from, blocks, passing = [0][:0], [0.0][:0], [0], [0][:0], [0][:0]
    words = [-1] * (sizes.max() // 64 + 1)  # the set of all choices
    path = np.empty((trees.depth.max() + 2, 2), np.int64)  # the block and the set of each test on the way down
    listed_in = np.full(len(sizes), -1)
    for root in np.flatnonzero(trees.depth == 0):
        waiting = [(int(root), 0, 0, 0, 0)]
        while waiting:
            node, tests, block, reaching, changed = waiting.pop()
            path[tests, 0], path[tests, 1] = block, reaching
            while trees.right[node] >= 0:
                column = trees.column[node]
                block = block_of[column]
                if block < 0:
                    node = node + 1 if goes_left(trees, node, own[column]) else trees.right[node]
                    continue
                reaching = 0
                for test in range(1, tests + 1):
                    reaching = path[test, 1] if path[test, 0] == block else reaching
                count, left, any_left, any_right = (sizes[block] + 63) // 64, len(words), 0, 0
                for word in range(count):
                    bits, first = np.int64(0), values_from[column] + 64 * word
                    for bit in range(min(64, sizes[block] - 64 * word)):
                        bits |= np.int64(goes_left(trees, node, values[first + bit])) << bit
                    words.append(words[reaching + word] & int(bits))
                for word in range(count):
                    spare = max(0, 64 * (word + 1) - sizes[block])
                    exists = -1 if spare == 0 else (1 << (64 - spare)) - 1
                    words.append(words[reaching + word] & ~words[left + word] & exists)
                    any_left, any_right = any_left | words[left + word], any_right | words[-1]
                if not (any_left and any_right):
                    node = node + 1 if any_left else trees.right[node]
                    continue
                for child, side in ((trees.right[node], left + count), (node + 1, left)):
                    needs = changed + (words[reaching] & ~words[side] & 1)
                    if needs <= changes:
                        waiting.append((child, tests + 1, block, side, needs))
                break
            else:
                for test in range(tests, 0, -1):
                    if listed_in[path[test, 0]] != node:
                        listed_in[path[test, 0]] = node
                        blocks.append(path[test, 0])
                        passing.append(path[test, 1])
                tree_of.append(int(root))
                leaf_values.append(trees.value[node])
                tests_from.append(len(blocks))
    return Leaves(
        np.array(tree_of),
        np.array(leaf_values),
        np.array(tests_from),
        np.array(blocks),
        np.array(passing),
        np.array(words),
    )


@kernel
def _branch_and_bound(choices: Choices, leaves: Leaves, need: float, ceiling: float, work: int) -> tuple[Ints, int]:
    """Return the cheapest choices whose leaves sum to `need` (none, if empty), and the work left (negative, if cut).

    A box holds a set of choices for each block, and its corner is the cheapest of each. If the corner falls short,
    the box is dropped unless the best leaves that it can afford are enough, and otherwise split.
    """
    starts, costs, uses, limits = choices
    tree, value, tests_from, test_block, passing, words = leaves
    blocks = len(starts) - 1
    counts = (starts[1:] - starts[:-1] + 63) // 64
    begins = np.cumsum(counts) - counts
    whole = np.full(counts.sum(), -1)
    for block in range(blocks):
        rest = (starts[block + 1] - starts[block]) % 64
        if rest:
            whole[begins[block] + counts[block] - 1] = (1 << rest) - 1
    best, corner = np.empty(0, np.int64), np.empty(blocks, np.int64)
    share, shared_in, promise = np.zeros(blocks), np.empty(blocks, np.int64), np.empty(blocks)
    doubt, widest, split_by = np.empty(blocks), np.empty(blocks), np.empty(blocks, np.int64)
    newly, split = np.empty(len(tree), np.int64), np.empty(counts.max(), np.int64)
    boxes = [(whole, np.arange(len(tree)), 0.0)]
    while boxes and work >= 0:
        box, alive, settled = boxes.pop()
        work -= len(alive) + blocks
        cost, free = 0.0, limits[0]
        for block in range(blocks):
            corner[block] = _first_shared(box, begins[block], box, begins[block], counts[block])
            cost += costs[starts[block] + corner[block]]
            free -= corner[block] > 0
        if cost > ceiling:
            continue
        broken = -1
        for limit in range(len(limits)):
            used = 0
            for block in range(blocks):
                used += uses[limit, starts[block] + corner[block]]
            if used > limits[limit]:
                broken = limit
                break
        chosen = -1
        split[:] = 0
        if broken >= 0:
            for block in range(blocks):
                used = uses[broken, starts[block] + corner[block]]
                if used and chosen < 0:
                    for choice in range(corner[block], starts[block + 1] - starts[block]):
                        bit = box[begins[block] + choice // 64] & (1 << (choice % 64))
                        if bit and uses[broken, starts[block] + choice] < used:
                            chosen = block
                            split[choice // 64] |= bit
            if chosen < 0:
                continue
        else:
            kept, count, at = np.empty(len(alive), np.int64), 0, 0
            here = unaided = highest = 0.0
            promise[:], doubt[:], widest[:], shared_in[:] = 0, 0, 0, -1
            while at < len(alive):
                current, first = tree[alive[at]], count
                own, plain, top, top_leaf = 0.0, -np.inf, -np.inf, 0
                while at < len(alive) and tree[alive[at]] == current:
                    leaf, spent, moved, new = alive[at], cost, 0, 0
                    at += 1
                    for test in range(tests_from[leaf], tests_from[leaf + 1]):
                        block = test_block[test]
                        choice = _first_shared(box, begins[block], words, passing[test], counts[block])
                        if choice != corner[block]:
                            spent += costs[starts[block] + choice] - costs[starts[block] + corner[block]]
                            moved, new = moved + 1, new + (corner[block] == 0)
                            if choice < 0 or spent > ceiling * (1 + 1e-12) or new > free:
                                break
                    else:
                        kept[count], newly[count] = leaf, new
                        count += 1
                        own = value[leaf] if moved == 0 else own
                        plain = max(plain, value[leaf]) if new == 0 else plain
                        if value[leaf] > top:
                            top, top_leaf = value[leaf], leaf
                if count == first + 1:
                    settled, count = settled + own, first
                    continue
                here, unaided, highest = here + own, unaided + plain, highest + top
                for index in range(first, count):
                    leaf = kept[index]
                    if value[leaf] > plain:
                        gain = (value[leaf] - plain) / newly[index]
                        for test in range(tests_from[leaf], tests_from[leaf + 1]):
                            block = test_block[test]
                            if corner[block] == 0 and not words[passing[test]] & 1:
                                before = share[block] if shared_in[block] == current else 0.0
                                if gain > before:
                                    promise[block] += gain - before
                                    share[block], shared_in[block] = gain, current
                if top > own:
                    for test in range(tests_from[top_leaf], tests_from[top_leaf + 1]):
                        block = test_block[test]
                        if not words[passing[test] + corner[block] // 64] & (1 << (corner[block] % 64)):
                            doubt[block] += top - own
                            if top - own > widest[block]:
                                widest[block], split_by[block] = top - own, passing[test]
            if settled + here >= need:
                best, ceiling = starts[:-1] + corner, cost * (1 - SAME_COST) if cost else -1.0
                continue
            for _ in range(min(free, blocks)):
                block = int(promise.argmax())
                unaided, promise[block] = unaided + promise[block], 0
            if settled + min(highest, unaided) < need:
                continue
            alive, chosen = kept[:count], int(doubt.argmax())
            if corner[chosen] == 0:
                split[:] = -1
                split[0] = -2
            else:
                for word in range(counts[chosen]):
                    split[word] = words[split_by[chosen] + word]
        inside = box.copy()
        for word in range(counts[chosen]):
            inside[begins[chosen] + word] &= split[word]
            box[begins[chosen] + word] &= ~split[word]
        boxes.append((box, alive, settled))
        boxes.append((inside, alive, settled))
    return best, work
