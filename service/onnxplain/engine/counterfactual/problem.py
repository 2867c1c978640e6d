"""One record's question, and the one test of every answer to it."""

from typing import NamedTuple, Protocol

import numpy as np

from onnxplain.contract.counterfactuals import CounterfactualOptions
from onnxplain.contract.spec import Cutoff
from onnxplain.engine.arrays import Bools, Floats, Rows
from onnxplain.engine.background.support import support_of
from onnxplain.engine.counterfactual.actions import Actions, Listing, Region, Steps, list_actions
from onnxplain.engine.counterfactual.constraints import constraints_on
from onnxplain.engine.model.form.link import Bounds
from onnxplain.engine.model.function import predict_or_nan
from onnxplain.engine.model.model import Model

# Costs that differ by less than this share are equal but for rounding.
SAME_COST = 1e-9
_TIED = 1e-5
_MAX_TIES = 8


class Candidate(NamedTuple):
    action: Actions  # one
    cost: float
    output: float


class Tie(NamedTuple):
    """A record whose output is a threshold, but for rounding."""

    row: Floats
    output: float


class Plateau(NamedTuple):
    """A box of sums in which every record has one output (see plateaus.py)."""

    sums: Bounds
    output: float


class _Answers(NamedTuple):
    actions: Actions
    costs: Floats
    outputs: Floats


class Screen(Protocol):
    """Tells which actions hold if exceeded (see overshoot.py)."""

    ruled_out: list[Region]
    unsettled_cost: float

    def first_holding(self, candidates: Steps) -> int | None: ...


class Problem:
    """Searches propose actions to `evaluate`, which runs the uploaded graph. Nothing else can accept an answer.

    An answer is an action that is allowed and reaches `aim`, the threshold moved by its margin. With a `screen`, it
    must also hold if exceeded, which is checked only for the actions that could become the best. The searches share
    two incumbents, which only `evaluate` and `exclude` change: `best` is the cheapest answer so far, and `closest` is
    the allowed action that came nearest.
    """

    def __init__(
        self,
        model: Model,
        options: CounterfactualOptions,
        target: Cutoff,
        original: Floats,
        output: float,
        listing: Listing,
    ):
        self.model = model
        record = original[: len(model.features)]
        self.record = record
        self.original = original  # the record, and then its context
        self.label = options.class_
        self.max_changes = options.max_changes
        self.target = target
        self.aim = target.replace(threshold=target.aim, margin=0)
        self.action_set = list_actions(model, record, options.may_change, listing)
        self.constraints = constraints_on(model, original, self.action_set.features, options.frozen)
        self._predict = model.function(model.decision_scale, self.label).predict
        self._support = support_of(model) if options.within_support else None
        self._own_distance = self._support.relative_distance(record[None])[0] if self._support else np.inf

        # An answer changes at most limits[i] of the levers in limited_levers[i].
        self.limited_levers = np.ones((1, len(self.action_set.levers)), int)
        self.limits = np.array([self.max_changes])
        self.screen: Screen | None = None
        self.lower_bound = 0.0  # no answer costs less, so the screen is spared such actions
        self.best: Candidate | None = None
        self.closest = Candidate(self.action_set.no_change(1)[0], 0, output)
        self.model_rows = 1  # the record itself
        self.ties: list[Tie] = []  # the latest few that have not been looked at
        self.plateaus: list[Plateau] = []
        self._answers: list[_Answers] = []

    @property
    def cost_limit(self) -> float:
        """The most that an action may cost, to improve on `best`."""
        return self.best.cost * (1 - SAME_COST) if self.best else np.inf

    @property
    def is_hopeless(self) -> bool:
        """Does the record break a condition that no lever can affect?"""
        is_complete = self.action_set.has_every_lever
        return is_complete and any(not condition.levers for condition in self.constraints.broken)

    @property
    def unsettled_cost(self) -> float:
        """An answer that the screen may have turned away costs at least this, so no proof goes beyond it."""
        return self.screen.unsettled_cost if self.screen else np.inf

    def rows(self, actions: Actions) -> Rows:
        """Return the changed records, with the very numbers that are displayed."""
        rows = np.tile(self.record, (len(actions), 1))
        rows[:, self.action_set.features] = self.action_set.values(actions)
        return self.constraints.derive(rows)

    def outputs(self, rows: Rows) -> Floats:
        """Return the outputs of changed records, with NaN where there is none."""
        self.model_rows += len(rows)
        outputs = predict_or_nan(self._predict, rows)
        for threshold in dict.fromkeys([self.aim.threshold, self.target.threshold]):
            for at in np.flatnonzero(np.abs(outputs - threshold) <= _TIED * (1 + abs(threshold)))[: _MAX_TIES // 2]:
                self.ties = [*self.ties, Tie(rows[at].copy(), outputs[at])][-_MAX_TIES:]
        return np.where(np.isfinite(outputs), outputs, np.nan)

    def evaluate(self, actions: Actions) -> tuple[Floats, Bools]:
        """Return each action's output, and whether it is an answer. The actions must be `within_limits`."""
        rows = self.rows(actions)
        outputs = self.outputs(np.where(np.isnan(rows), self.record, rows))
        costs = self.action_set.costs(actions)
        passes = self.aim.approves(outputs)
        gains = self.aim.sign * (outputs - self.closest.output)
        is_closer = (gains > 0) | ((gains == 0) & (costs < self.closest.cost))
        # Support takes long to measure, so it is measured only for the actions that could be kept.
        is_wanted = passes if self._answers else passes | is_closer
        kept = is_wanted & self.constraints.allow(rows)
        if self._support and kept.any():
            kept[kept] = self._support.relative_distance(rows[kept]) <= self._own_distance
        is_answer = kept & passes
        if self.screen:
            is_answer = self._screened(self.screen, actions, costs, is_answer)
        if is_answer.any():
            self._answers.append(_Answers(actions[is_answer], costs[is_answer], outputs[is_answer]))
            self.best = _preferred(self.best, self._answers[-1])
        elif kept.any():
            at = np.lexsort((costs, -gains, ~kept))[0]
            self.closest = Candidate(actions[at], costs[at], outputs[at])
        return outputs, is_answer

    def _screened(self, screen: Screen, actions: Actions, costs: Floats, passes: Bools) -> Bools:
        """Mark the most preferred of the passing actions that holds if exceeded, unless it is dearer than `best`."""
        dearest = self.best.cost * (1 + SAME_COST) if self.best else np.inf
        places = np.flatnonzero(passes & (costs <= dearest) & (costs >= self.lower_bound * (1 - 4 * SAME_COST)))
        by_cost = places[np.argsort(costs[places])]
        ranks = np.cumsum(np.diff(costs[by_cost], prepend=0) > SAME_COST * costs[by_cost])
        sizes = np.abs(actions[by_cost])
        places = by_cost[np.lexsort((sizes.sum(axis=1), np.count_nonzero(sizes, axis=1), ranks))]
        first = screen.first_holding(self.action_set.steps(actions[places]))
        holds = np.zeros(len(actions), bool)
        if first is not None:
            holds[places[first]] = True
        return holds

    def within_limits(self, actions: Actions) -> Bools:
        return np.asarray(((actions != 0) @ self.limited_levers.T <= self.limits).all(axis=1))

    def exclude(self, action: Actions) -> None:
        """From now on, accept no answer that changes all the levers that this one does."""
        self.limited_levers = np.vstack([self.limited_levers, action != 0])
        self.limits = np.append(self.limits, np.count_nonzero(action) - 1)
        self.best = None
        for actions, costs, outputs in self._answers:
            kept = self.within_limits(actions)
            if kept.any():
                self.best = _preferred(self.best, _Answers(actions[kept], costs[kept], outputs[kept]))


def _preferred(best: Candidate | None, answers: _Answers) -> Candidate:
    """Return the cheapest. Of answers that cost the same, prefer fewer changes, and then smaller ones."""
    actions, costs, outputs = answers
    if best:
        actions = np.concatenate([[best.action], actions])
        costs = np.concatenate([[best.cost], costs])
        outputs = np.concatenate([[best.output], outputs])
    tied = np.flatnonzero(costs <= costs.min() * (1 + SAME_COST))
    at = tied[np.lexsort((np.abs(actions[tied]).sum(axis=1), np.count_nonzero(actions[tied], axis=1)))[0]]
    return Candidate(actions[at], costs[at], outputs[at])
