"""Trace a disagreement by experiment: take away one cause at a time, and credit it with the gap that closes."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from onnxplain.contract.methods import Gradient, GradientTimesInput
from onnxplain.engine.arrays import Floats, Rows
from onnxplain.engine.model.model import Model
from onnxplain.reports.audit.distances import gap
from onnxplain.reports.audit.subject import Subject
from onnxplain.reports.importance.report import correlated_groups

_TRACED = 10  # the worst one row in so many
_DONORS = 16
_SEEDS = 4  # all the rows share a seed's draws, so one seed may repeat the noise by chance
_CORRELATED = 0.7  # half of the variance is shared


def trace(
    subject: Subject, block: range, ours: Floats, theirs: Floats, variant: Model | None, changes: Mapping[str, Any]
) -> dict[str, float]:
    """Return the worst rows' summed gap, by cause. `variant` and `changes` are how `theirs` was asked for."""
    worst = np.argsort(-gap(ours, theirs), kind="stable")[: -(-len(block) // _TRACED)]
    rows, ours, theirs = subject.rows[block][worst], ours[worst], theirs[worst]
    left, parts, method = float(np.nansum(gap(ours, theirs))), defaultdict[str, float](float), subject.options.method
    asked: dict[str, Any] = {}  # what has been changed on our side
    changes, merge = dict(changes), np.eye(len(subject.players))

    def merged(values: Floats) -> Floats:
        return np.asarray(np.where(np.isnan(ours + theirs), 0, values) @ merge)

    def credit(cause: str) -> None:
        nonlocal left
        closed = max(0, left - float(gap(merged(ours), merged(theirs)).sum()))
        parts[cause], left = parts[cause] + closed, left - closed

    if between_methods := "method" in changes:
        if isinstance(method, GradientTimesInput):  # its reference is zero
            asked["method"] = Gradient(budget=method.budget)
            ours = subject.explain(rows, **asked).values
            credit("baseline")
        if getattr(method, "replacement", None) == "conditional":
            asked["method"] = method.replace(replacement="marginal")
            ours = subject.explain(rows, **asked).values
            credit("correlation")
        if subject.scale != (plain := subject.model.info.scales[0]):  # the one before the graph's last squashing
            asked["scale"] = changes["scale"] = plain
            ours, theirs = subject.explain(rows, **asked).values, subject.explain(rows, variant, **changes).values
            credit("scale")
        merge = _correlated_players(subject)
        credit("correlation")

    def difference(seed: int) -> Floats:
        one, other = subject.explain(rows, **asked, seed=seed), subject.explain(rows, variant, **changes, seed=seed)
        return merged(one.values - other.values)

    # Noise is the part of the difference that does not come back with other seeds.
    first, again = merged(ours - theirs), [difference(subject.options.seed + 1)]
    if not np.allclose(first, again[0]):
        again += [difference(subject.options.seed + 1 + more) for more in range(1, _SEEDS)]
    recurring = np.nansum(first * np.mean(again, axis=0)) / np.sum(first**2) if first.any() else 1
    parts["numerical_error"] = left * (1 - float(np.clip(recurring, 0, 1)))
    left -= parts["numerical_error"]
    if between_methods:
        parts["interaction"] = min(left, _interplay(subject, rows, subject.donors(block, _DONORS)[worst]))
    parts["unexplained" if between_methods else "baseline"] += left - parts["interaction"]
    return dict(parts)


def _interplay(subject: Subject, rows: Rows, donors: Rows) -> float:
    """Sum the gaps between each player's effect when it is removed first and when it is added first."""
    alone = np.eye(len(subject.players), dtype=bool)
    added = subject.mixed_outputs(rows, donors, ~alone) - subject.predict(donors).mean(axis=1, keepdims=True)
    return float(np.nansum(gap(subject.responses(rows, donors), added)))


def _correlated_players(subject: Subject) -> Floats:
    """Return (players, players): the matrix that gives all the credit of a correlated set to one of its members."""
    model, holder = subject.model, np.arange(len(subject.players))
    for names in correlated_groups(model.features, subject.rows, _CORRELATED):
        members = holder[subject.players.of_feature[[model.features.position[name] for name in names]]]
        holder[np.isin(holder, members)] = members[0]
    return np.eye(len(holder))[holder]
