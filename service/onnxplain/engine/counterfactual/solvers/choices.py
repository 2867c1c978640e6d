"""Restate a problem for the solvers: take one choice in each block.

A block is a group of levers that a derived feature or a rule ties together, so no preprocessed column depends on two
blocks. A block's actions that the model cannot tell apart are one choice, at the cost of the cheapest. Support, and
rules too large to fold into a block, are left out. That only adds solutions, so no real answer is cheaper than a
solver's, which `Problem.evaluate` then tests.

Where options must hold if exceeded, a block's choices also form chains. Along a chain one number goes further the same
way, and the block's other levers stay where they are. Only neighbours on a chain are then merged.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from onnxplain.engine.arrays import Bools, Columns, Floats, Ints
from onnxplain.engine.counterfactual.actions import Actions, Lever, Region, combinations_within
from onnxplain.engine.counterfactual.problem import Problem
from onnxplain.engine.counterfactual.solvers.relaxation import Relaxation

_MAX_ACTIONS = 250_000
_CHUNK = 16_384
# A block's choices times the splits on it: the bits that the trees' solver holds for it.
_MAX_BITS = 2**28

# By feature, the steps at the near and the far end of a run of steps that are not listed.
Gaps = dict[int, tuple[int, int]]


class Choices(NamedTuple):
    """Every block's choices, end to end. A block's first is no change, and its costs ascend."""

    starts: Ints  # (blocks + 1)
    costs: Floats
    uses: Ints  # (limits, choices): the chosen ones' sum in each row is at most its limit. Row 0 counts changes.
    limits: Ints
    cuts: int = 0  # how many of the limits rule out solutions that have been tried


class _Listed(NamedTuple):
    levers: list[int]
    actions: Actions  # for those levers alone, cheapest first
    proof_limit: float  # an action that was left out for want of room costs at least this
    may_stay: bool = True


class _Chained(NamedTuple):
    order: Ints  # a block's actions, chain by chain and each from near to far. No change is first
    chain: Ints  # for each action
    run: Ints  # for each action: neighbours on a chain that look the same to the body share one


@dataclass(frozen=True, eq=False)
class Block:
    levers: list[int]
    actions: Actions  # for its own levers, cheapest first
    costs: Floats
    cheapest_alike: Ints  # for each action, the cheapest that the model cannot tell from it
    choices: Ints  # the actions that are their own `cheapest_alike`
    columns: Ints  # the preprocessed columns that it moves
    column_values: Floats  # (columns, choices)
    across_gap: Ints  # for each choice, the next one if a bridged gap lies between them, and otherwise itself
    proof_limit: float
    outward: Ints  # its choices, chain by chain and each from near to far. Empty unless chains are needed
    chain_starts: Ints  # in `outward`
    may_stay: bool  # whether no change keeps its conditions. It is the first choice even if not


@dataclass(frozen=True, eq=False)
class Blocks:
    """Every action that costs at most `cost_limit`, block by block."""

    problem: Problem
    relaxation: Relaxation
    cost_limit: float
    blocks: list[Block]

    @cached_property
    def starts(self) -> Ints:
        return np.cumsum([0, *(len(block.choices) for block in self.blocks)])

    @cached_property
    def costs(self) -> Floats:
        return np.concatenate([block.costs[block.choices] for block in self.blocks])

    @property
    def proof_limit(self) -> float:
        """An action that the solver does not know costs at least this, so no proof goes beyond it."""
        return min(self.problem.action_set.solver_proof_limit, *(block.proof_limit for block in self.blocks))

    def choices(self, cuts: list[Bools]) -> Choices:
        """State the problem's limits on the choices. A cut marks choices, and rules out the solutions made of them."""
        limited = self.problem.limited_levers
        uses = np.hstack([limited[:, block.levers] @ (block.actions[block.choices] != 0).T for block in self.blocks])
        is_barred = np.zeros(len(self.costs), bool)
        is_barred[self.starts[:-1]] = [not block.may_stay for block in self.blocks]
        return Choices(
            starts=self.starts,
            costs=self.costs,
            uses=np.ascontiguousarray(np.vstack([uses.astype(np.int8), is_barred, *cuts])),
            limits=np.append(self.problem.limits, [0] + [len(self.blocks) - 1] * len(cuts)),
            cuts=len(cuts),
        )

    def no_good(self, chosen: Ints) -> Bools:
        """Return the cut that rules out one solution."""
        return np.isin(np.arange(len(self.costs)), chosen)

    def within(self, region: Region) -> Bools:
        """Return the cut that rules out a region: the choices whose every action keeps to it."""
        cut = []
        for block in self.blocks:
            is_outside = np.zeros(len(block.actions), bool)
            for at, offsets in zip(block.levers, block.actions.T, strict=True):
                lever = self.problem.action_set.levers[at]
                steps = lever.steps[lever.own + offsets]
                is_outside |= (steps < region.least[at]) | (steps > region.most[at])
            is_inside = ~np.isin(block.choices, block.cheapest_alike[is_outside])
            cut.append(is_inside & is_inside[block.across_gap])
        return np.concatenate(cut)

    def cheapest_action(self, chosen: Ints) -> Actions:
        return self._join([block.choices[[choice]] for block, choice in self._by_block(chosen)])

    def actions(self, chosen: Ints, cost_limit: float, max_count: int) -> Actions | None:
        """List the actions that a solution stands for, up to a cost and cheapest first; or None if too many."""
        members = [np.flatnonzero(block.cheapest_alike == block.choices[at]) for block, at in self._by_block(chosen)]
        extras = [block.costs[at] - block.costs[at[0]] for block, at in zip(self.blocks, members, strict=True)]
        picks = combinations_within(extras, cost_limit - self.costs[chosen].sum(), len(extras), max_count)
        if picks is None:
            return None
        return self._join([at[picked] for at, picked in zip(members, picks, strict=True)])

    def gaps_after(self, chosen: Ints) -> Gaps:
        """Return the gaps that a solution stands for too."""
        gaps = {}
        for block, choice in self._by_block(chosen):
            if block.across_gap[choice] != choice:
                lever = self.problem.action_set.levers[block.levers[0]]
                ends = block.choices[[choice, block.across_gap[choice]]]
                near, far = lever.steps[lever.own + block.actions[ends, 0]]
                gaps[lever.feature] = (int(near), int(far))
        return gaps

    def _by_block(self, chosen: Ints) -> list[tuple[Block, int]]:
        return list(zip(self.blocks, (chosen - self.starts[:-1]).tolist(), strict=True))

    def _join(self, picks: list[Ints]) -> Actions:
        actions = self.problem.action_set.no_change(len(picks[0]))
        for block, picked in zip(self.blocks, picks, strict=True):
            actions[:, block.levers] = block.actions[picked]
        return actions


def build_blocks(problem: Problem, relaxation: Relaxation, cost_limit: float) -> Blocks:
    lists = [_keeping_rules(problem, _list_actions(problem, levers, cost_limit)) for levers in relaxation.blocks]
    columns = _preprocess(problem, relaxation, lists)
    return Blocks(problem, relaxation, cost_limit, [_block(problem, relaxation, listed, columns) for listed in lists])


def first_alike(keys: list[Floats | Ints]) -> Ints:
    """Return, for each position, the first one at which every key is the same."""
    order = np.lexsort(keys)
    is_new = np.concatenate([[True], np.any([key[order[1:]] != key[order[:-1]] for key in keys], axis=0)])
    firsts = np.empty_like(order)
    firsts[order] = order[is_new][np.cumsum(is_new) - 1]
    return firsts


def _list_actions(problem: Problem, levers: list[int], cost_limit: float) -> _Listed:
    """List a block's actions up to a cost; if they are too many, the cheapest."""
    action_set = problem.action_set
    if len(levers) == 1:
        offsets, costs = action_set.levers[levers[0]].by_cost
        # A bridged lever is listed whole, since a gap that starts within the limit is known by its far end.
        if not _bridged_lever(problem, levers):
            offsets = offsets[: costs.searchsorted(cost_limit, "right")]
        return _Listed(levers, offsets[:, None], np.inf)
    proof_limit = np.inf
    limit = min(cost_limit, sum(action_set.levers[lever].costs.max() for lever in levers) * 1.01)
    while (actions := action_set.within_cost(levers, limit, problem.max_changes, _MAX_ACTIONS)) is None:
        limit = 0.8 * limit if limit > 1e-12 else -1  # even the free actions may be too many
        proof_limit = max(limit, 0)
    return _Listed(levers, actions if len(actions) else np.zeros((1, len(levers)), int), proof_limit)


def _keeping_rules(problem: Problem, listed: _Listed) -> _Listed:
    """Drop the actions that break a condition which depends on their block alone."""
    own = set(listed.levers)
    conditions = [each for each in problem.constraints.conditions if each.levers and each.levers <= own]
    if not conditions:
        return listed
    actions = problem.action_set.no_change(len(listed.actions))
    actions[:, listed.levers] = listed.actions
    rows = problem.rows(actions)
    kept = np.all([condition.holds(rows) for condition in conditions], axis=0)
    if bridged := _bridged_lever(problem, listed.levers):
        # The values in a gap may keep a rule that its ends break.
        kept |= _borders_a_gap(bridged)[bridged.own + listed.actions[:, 0]]
    may_stay = bool(kept[0])
    kept[0] = True
    return listed._replace(actions=listed.actions[kept], may_stay=may_stay)


def _preprocess(problem: Problem, relaxation: Relaxation, lists: list[_Listed]) -> dict[int, Columns]:
    """Return each column that some lever moves, with its value under each action of its block."""
    function = relaxation.function
    moved = np.flatnonzero(np.isin(function.feature_of_column, list(problem.constraints.levers_by_feature)))
    longest = max(len(listed.actions) for listed in lists)
    chunks = []
    for start in range(0, longest, _CHUNK):
        # No column depends on two blocks, so one row can carry an action of each.
        actions = problem.action_set.no_change(min(_CHUNK, longest - start))
        for listed in lists:
            own = listed.actions[start : start + _CHUNK]
            actions[: len(own), listed.levers] = own
        chunks.append(function.preprocess(problem.rows(actions))[:, moved])
    return dict(zip(moved.tolist(), np.concatenate(chunks).T, strict=True))


def _block(problem: Problem, relaxation: Relaxation, listed: _Listed, moved: dict[int, Columns]) -> Block:
    """Merge a block's actions into choices: those that change the same levers, and look the same to the body."""
    levers, actions, proof_limit, may_stay = listed
    cuts = relaxation.traits.cuts
    features = relaxation.function.feature_of_column
    columns = [column for column in moved if problem.constraints.levers_by_feature[features[column]].issubset(levers)]
    values = np.array([moved[column][: len(actions)] for column in columns], float).reshape(-1, len(actions))
    seen = relaxation.traits.seen(columns, values)
    own_levers = [problem.action_set.levers[lever] for lever in levers]
    chained = _chain(own_levers, actions, seen) if problem.screen or relaxation.traits.needs_chains else None
    cheapest_alike = first_alike([chained.run] if chained else [*(actions != 0).T, *seen])
    choices = np.flatnonzero(cheapest_alike == np.arange(len(actions)))
    costs = np.sum([lever.costs[lever.own + at] for lever, at in zip(own_levers, actions.T, strict=True)], axis=0)
    if cuts:
        max_choices = _MAX_BITS // (cuts.split_counts[columns].sum() + 1)
        if len(choices) > max_choices:
            proof_limit = min(proof_limit, costs[choices[max_choices]])
            choices = choices[:max_choices]
    across_gap: Ints = np.arange(len(choices))
    bridged = _bridged_lever(problem, levers)
    if bridged and relaxation.traits.credits_gaps and not all(map(relaxation.traits.is_stepped, columns)):
        across_gap = _across_gaps(bridged, actions[choices, 0])
    outward = chain_starts = np.zeros(0, int)
    if chained:
        place = np.full(len(actions), -1)
        place[choices] = np.arange(len(choices))
        outward = place[chained.order[place[chained.order] >= 0]]
        chain_starts = np.flatnonzero(np.diff(chained.chain[choices[outward]], prepend=-1))
    return Block(
        levers=levers,
        actions=actions,
        costs=costs,
        cheapest_alike=cheapest_alike,
        choices=choices,
        columns=np.array(columns, int),
        column_values=values[:, choices],
        across_gap=across_gap,
        proof_limit=proof_limit,
        outward=outward,
        chain_starts=chain_starts,
        may_stay=may_stay,
    )


def _chain(levers: list[Lever], actions: Actions, seen: list[Floats | Ints]) -> _Chained:
    """An action's chain runs along the longest of the numbers that it changes."""
    lengths = np.array([0 if lever.is_category else len(lever.values) for lever in levers])
    changed_lengths = (actions != 0) * lengths
    is_along = (changed_lengths.argmax(axis=1)[:, None] == np.arange(len(levers))) & (changed_lengths > 0)
    distance = np.abs(actions * is_along).sum(axis=1)
    names = np.where(is_along, np.sign(actions), actions)
    order = np.lexsort([distance, *names.T, actions.any(axis=1)])
    starts_chain = (names[order[1:]] != names[order[:-1]]).any(axis=1)
    starts_run = starts_chain | (np.diff(distance[order]) != 1)
    for key in seen:
        starts_run |= key[order[1:]] != key[order[:-1]]
    chain = np.zeros(len(actions), int)
    chain[order[1:]] = np.cumsum(starts_chain)
    run = np.zeros(len(actions), int)
    run[order[1:]] = np.cumsum(starts_run)
    return _Chained(order, chain, run)


def _bridged_lever(problem: Problem, levers: list[int]) -> Lever | None:
    """Return a block's lever if it is bridged. Such a lever is alone in its block."""
    lever = problem.action_set.levers[levers[0]]
    return lever if lever.feature in problem.action_set.listing.bridged else None


def _borders_a_gap(lever: Lever) -> Bools:
    is_gap = np.diff(lever.steps) > 1
    return np.asarray(np.append(is_gap, False) | np.append(False, is_gap))


def _across_gaps(lever: Lever, offsets: Ints) -> Ints:
    """Return, for each of some offsets, the next one outward if unlisted steps lie between, and otherwise itself."""
    unlisted = lever.steps[lever.own + offsets] - offsets
    across = np.arange(len(offsets))
    for side in (np.flatnonzero(offsets > 0), np.flatnonzero(offsets < 0)):
        outward = side[np.argsort(np.abs(offsets[side]))]
        is_gap = np.diff(unlisted[outward]) != 0
        across[outward[:-1][is_gap]] = outward[1:][is_gap]
    return across
