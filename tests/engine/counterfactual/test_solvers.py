"""The solvers, and the bound behind the trees' proofs, against slow and obvious twins."""

import itertools
from typing import NamedTuple

import numpy as np
import pytest

from onnxplain import Explainer
from onnxplain.engine.counterfactual.solvers import branch_and_bound as kernel
from onnxplain.engine.counterfactual.solvers.choices import Choices
from onnxplain.engine.counterfactual.solvers.leaves import ColumnValues, list_leaves
from onnxplain.engine.counterfactual.solvers.milp import MilpSolver
from onnxplain.engine.counterfactual.solvers.sums import Goal
from onnxplain.engine.model.form.link import IDENTITY
from onnxplain.engine.model.form.link_program import compile_link
from tests import graphs

BLOCKS = 4
WORK = 10**9
SEEDS = range(20)


def random_choices(random):
    """One block has more choices than a word has bits. Beside `max_changes`, there is one random limit."""
    sizes = random.permutation([70, *random.integers(1, 5, BLOCKS - 1)])
    costs = np.concatenate([[0, *np.sort(random.uniform(0, 3, size - 1).round(1))] for size in sizes])
    changes = np.concatenate([np.arange(size) > 0 for size in sizes])
    uses = np.array([changes, random.random(len(costs)) < 0.4], np.int8)
    limits = np.array([random.integers(1, BLOCKS + 1), random.integers(1, BLOCKS)])
    return Choices(starts=np.cumsum([0, *sizes]), costs=costs, uses=uses, limits=limits)


def every_solution(choices):
    return np.array(list(itertools.product(*(range(*ends) for ends in itertools.pairwise(choices.starts)))))


def assert_solves_as_brute_force_does(solver, choices, passes, cost_limit):
    solutions = every_solution(choices)
    costs = choices.costs[solutions].sum(axis=1)
    keeps_limits = (choices.limits >= choices.uses[:, solutions].sum(axis=2).T).all(axis=1)
    is_valid = passes & keeps_limits & (costs <= cost_limit)
    solution = solver.solve(choices, 0.0, cost_limit, WORK)
    if not is_valid.any():
        assert solution.chosen is None
        assert solution.lower_bound == cost_limit
        return
    assert solution.chosen.tolist() in solutions[is_valid].tolist()
    assert choices.costs[solution.chosen].sum() == solution.lower_bound == pytest.approx(costs[is_valid].min())


def random_trees(random, choices):
    """Return the leaves of trees with a column for each block, and each solution's score by walking the trees."""
    graph = graphs.ensemble([graphs.random_tree(random, BLOCKS, 4) for _ in range(12)], BLOCKS)
    model = Explainer(graph, spec=graphs.spec(BLOCKS)).model
    body = model.function(model.decision_scale, None).body
    values = random.integers(-2, 10, len(choices.costs)) / 2
    columns = ColumnValues(
        own=values[choices.starts[:-1]],
        block=np.arange(BLOCKS),
        values_from=choices.starts[:-1].copy(),
        values=values,
        block_sizes=np.diff(choices.starts),
    )
    scores = body.predict(values[every_solution(choices)]) - body.offset
    return list_leaves(body.trees, columns, int(choices.limits[0])), scores


def at_least(level, link=IDENTITY, sums=1):
    program = compile_link(link, sums, 1)
    no_corners = np.zeros((0, sums))
    variables = np.zeros(sums + len(program.curves))
    return Goal(program, np.ones(sums), np.zeros(sums), 1, level, no_corners, no_corners, variables)


def passing_sets(choices, leaves, leaf):
    """Return a leaf's tests as a set of choices for each block."""
    sets = [set(range(size)) for size in np.diff(choices.starts)]
    for test in range(leaves.tests_from[leaf], leaves.tests_from[leaf + 1]):
        words = leaves.words[leaves.passing[test] :]
        block = leaves.block[test]
        sets[block] = {choice for choice in sets[block] if int(words[choice // 64]) >> choice % 64 & 1}
    return sets


class Reachable(NamedTuple):
    value: float
    new_changes: set


def slow_bound(choices, leaves, allowed, cost_limit):
    """The formula in the module's docstring, for a node that allows a set of choices in each block."""
    unchanged = {block for block in range(BLOCKS) if 0 in allowed[block]}
    changes_left = choices.limits[0] - (BLOCKS - len(unchanged))
    trees = {}
    for leaf, tree in enumerate(leaves.tree):
        ways = [own & passing for own, passing in zip(allowed, passing_sets(choices, leaves, leaf), strict=True)]
        if all(ways):
            cost = choices.costs[choices.starts[:-1] + [min(way) for way in ways]].sum()
            new_changes = {block for block in unchanged if 0 not in ways[block]}
            if cost <= cost_limit and len(new_changes) <= changes_left:
                trees.setdefault(tree, []).append(Reachable(leaves.value[leaf], new_changes))
    sum_of_best = sum_of_base = 0
    gain_bound = np.zeros(BLOCKS)
    for reachable in trees.values():
        base = max(leaf.value for leaf in reachable if not leaf.new_changes)
        sum_of_base += base
        sum_of_best += max(leaf.value for leaf in reachable)
        for block in unchanged:
            gains = [(leaf.value - base) / len(leaf.new_changes) for leaf in reachable if block in leaf.new_changes]
            gain_bound[block] += max([0, *gains])
    return min(sum_of_best, sum_of_base + sum(sorted(gain_bound, reverse=True)[:changes_left]))


def kernel_bound(choices, leaves, allowed, cost_limit):
    space = kernel._workspace.py_func(choices, leaves)
    words = np.zeros(space.words_from[-1], np.int64)
    for block, own in enumerate(allowed):
        for choice in own:
            words[space.words_from[block] + choice // 64] |= np.int64(1) << choice % 64
    choice = np.empty(BLOCKS, np.int64)
    cheapest = kernel._Cheapest(choice, *kernel._find_cheapest(choices, words, space.words_from, choice))
    node = kernel._Node(words, np.arange(len(leaves.tree)), np.zeros(1))
    kernel._bound(choices, leaves, node, cheapest, cost_limit, space, np.empty_like(node.leaves))
    return space.upper_bounds[0]


@pytest.mark.parametrize("seed", SEEDS)
def test_the_bound_is_its_formula_and_no_solution_in_the_node_beats_it(seed):
    random = np.random.default_rng(seed)
    choices = random_choices(random)
    leaves, scores = random_trees(random, choices)
    solutions = every_solution(choices) - choices.starts[:-1]
    costs = choices.costs[every_solution(choices)].sum(axis=1)
    keeps_max_changes = np.count_nonzero(solutions, axis=1) <= choices.limits[0]
    for member in random.choice(np.flatnonzero(keeps_max_changes), 10):
        allowed = [
            {int(choice), *np.flatnonzero(random.random(size) < 0.7).tolist()}
            for choice, size in zip(solutions[member], np.diff(choices.starts), strict=True)
        ]
        cost_limit = costs[member] + random.choice([0.05, 1.05, np.inf])
        is_inside = np.all([np.isin(solutions[:, block], list(own)) for block, own in enumerate(allowed)], axis=0)
        bound = kernel_bound(choices, leaves, allowed, cost_limit)
        assert bound == pytest.approx(slow_bound(choices, leaves, allowed, cost_limit))
        assert bound >= scores[is_inside & keeps_max_changes & (costs <= cost_limit)].max() - 1e-9


@pytest.mark.parametrize("seed", SEEDS)
def test_branch_and_bound_finds_what_brute_force_does(seed):
    random = np.random.default_rng(seed)
    choices = random_choices(random)
    leaves, scores = random_trees(random, choices)
    for share, cost_limit in itertools.product([0.3, 0.7, 0.9, 0.99, 1], [2.05, np.inf]):
        required = np.quantile(scores, share) - 1e-9
        solver = kernel.TreeSolver(leaves, at_least(required))
        assert_solves_as_brute_force_does(solver, choices, scores >= required, cost_limit)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_milp_finds_what_brute_force_does(seed):
    random = np.random.default_rng(seed)
    choices = random_choices(random)
    block = np.repeat(np.arange(BLOCKS), np.diff(choices.starts))
    for spread, cost_limit in itertools.product([0.2, 0.4, 1], [2.05, np.inf]):
        gains = random.normal(0, spread, len(block)) * choices.uses[0]
        passes = gains[every_solution(choices)].sum(axis=1) >= 1
        assert_solves_as_brute_force_does(MilpSolver(gains, block, 1), choices, passes, cost_limit)
