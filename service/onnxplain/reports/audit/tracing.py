"""Trace a disagreement by experiment: take away one cause at a time, and credit it with the distance that closes."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from onnxplain.contract.methods import Gradient, GradientTimesInput
from onnxplain.engine.arrays import Floats, Rows
from onnxplain.engine.model.model import Model
from onnxplain.reports.audit.context import AuditContext
from onnxplain.reports.audit.distances import normalised_l1
from onnxplain.reports.statistics import correlated_groups

_TRACED = 10  # one row in this many is traced, the worst first
_DONORS = 16
_SEEDS = 4  # all the rows share a seed's draws, so one seed may repeat the noise by chance
_CORRELATED = 0.7  # half of the variance is shared


def trace(
    context: AuditContext, block: range, ours: Floats, theirs: Floats, variant: Model | None, changes: Mapping[str, Any]
) -> dict[str, float]:
    """Return the worst rows' summed distance, by cause. `variant` and `changes` are how `theirs` was asked for."""
    worst = np.argsort(-normalised_l1(ours, theirs), kind="stable")[: -(-len(block) // _TRACED)]
    donors = context.donors(block, _DONORS)[worst] if "method" in changes else None
    return _trace_rows(context, context.rows[block][worst], ours[worst], theirs[worst], variant, changes, donors)


def _trace_rows(
    context: AuditContext,
    rows: Rows,
    ours: Floats,
    theirs: Floats,
    variant: Model | None,
    changes: Mapping[str, Any],
    donors: Rows | None,
) -> dict[str, float]:
    """`donors` are given where two methods are compared, to measure the interactions that they divide differently."""
    left = float(np.nansum(normalised_l1(ours, theirs)))  # what no cause accounts for yet
    parts = defaultdict[str, float](float)
    method = context.options.method
    asked: dict[str, Any] = {}  # what has been changed on our side
    changes = dict(changes)
    merge = np.eye(len(context.players))

    def merged(values: Floats) -> Floats:
        return np.asarray(np.where(np.isnan(ours + theirs), 0, values) @ merge)

    def credit(cause: str) -> None:
        nonlocal left
        closed = max(0, left - float(normalised_l1(merged(ours), merged(theirs)).sum()))
        parts[cause] += closed
        left -= closed

    if donors is not None:
        if isinstance(method, GradientTimesInput):  # its reference is zero
            asked["method"] = Gradient(budget=method.budget, differentiation=method.differentiation)
            ours = context.explain(rows, **asked).values
            credit("baseline")
        if getattr(method, "replacement", None) == "conditional":
            asked["method"] = method.replace(replacement="marginal")
            ours = context.explain(rows, **asked).values
            credit("correlation")
        info = context.model.info
        plain = next(iter(info.exact_scales), info.scales[0])  # the scale before the graph's link
        if context.scale not in (plain, "raw"):
            asked["scale"] = plain
            changes["scale"] = plain
            ours = context.explain(rows, **asked).values
            theirs = context.explain(rows, variant, **changes).values
            credit("scale")
        merge = _correlated_players(context)
        credit("correlation")

    def difference(seed: int) -> Floats:
        one = context.explain(rows, **asked, seed=seed)
        other = context.explain(rows, variant, **changes, seed=seed)
        return merged(one.values - other.values)

    parts["numerical_error"] = left * _noise_share(merged(ours - theirs), difference, context.options.seed)
    left -= parts["numerical_error"]
    if donors is not None:
        parts["interaction"] = min(left, _interplay(context, rows, donors))
    parts["baseline" if donors is None else "unexplained"] += left - parts["interaction"]
    return dict(parts)


def _noise_share(first: Floats, difference: Callable[[int], Floats], seed: int) -> float:
    """Return the share of the first difference that does not come back with other seeds."""
    again = [difference(seed + 1)]
    if not np.allclose(first, again[0]):
        again += [difference(seed + 1 + more) for more in range(1, _SEEDS)]
    recurring = np.nansum(first * np.mean(again, axis=0)) / np.sum(first**2) if first.any() else 1
    return 1 - float(np.clip(recurring, 0, 1))


def _interplay(context: AuditContext, rows: Rows, donors: Rows) -> float:
    """Sum the distances between each player's effect when it is removed first and when it is added first."""
    alone = np.eye(len(context.players), dtype=bool)
    added = context.mixed_outputs(rows, donors, ~alone) - context.predict(donors).mean(axis=1, keepdims=True)
    return float(np.nansum(normalised_l1(context.responses(rows, donors), added)))


def _correlated_players(context: AuditContext) -> Floats:
    """Return (players, players): the matrix that gives all the credit of a correlated set to one of its members."""
    model = context.model
    holder = np.arange(len(context.players))
    for names in correlated_groups(model.features, context.rows, _CORRELATED):
        members = holder[context.players.of_feature[[model.features.position[name] for name in names]]]
        holder[np.isin(holder, members)] = members[0]
    return np.eye(len(holder))[holder]
