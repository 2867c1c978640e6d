"""What every attribution method returns, and the refusals that they share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from onnxplain.engine.arrays import Bools, Floats, Ints, Rows
from onnxplain.engine.background.conditional import Conditional
from onnxplain.errors import Fault, InvalidRecords, InvalidRequest

_MIN_ROWS_PER_TERM = 10


class Flag(NamedTuple):
    """A warning, and where it is raised: by record, or by record and feature, whose name then opens the message."""

    code: str
    message: str
    raised: Bools


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """Every array has a first axis of records. NaN is a figure that does not exist."""

    values: Floats  # (records, players)
    std_errors: Floats | None  # the same shape, 0 in an exact record; None if the options rule out any sampling
    exact: Bools
    algorithms: Sequence[str]
    model_rows: Ints
    # (records, players): standard errors from the baseline's being a sample, where the method saw each row's part.
    baseline_errors: Floats | None = None
    details: Mapping[str, Floats] = field(default_factory=dict)  # (records, players), by PlayerDetails' or Probe's name
    diagnostics: Mapping[str, NDArray[Any]] = field(default_factory=dict)  # by Diagnostics' name
    flags: Sequence[Flag] = ()
    interactions: Floats | None = None  # (records, pairs), in the order of `itertools.combinations`
    references: Rows | None = None  # each record's own baseline, where the method brings one
    # A record's index to a sample of the rows made for it: (rows, features), or (players, rows, features).
    perturbed: Callable[[int], Rows] | None = None


def join_estimates(estimates: Sequence[Estimate], order: Ints) -> Estimate:
    """Put the same method's estimates end to end, and then in `order`."""
    first = estimates[0]
    sources = [(estimate, index) for estimate in estimates for index in range(len(estimate.values))]

    def joined(parts: Sequence[Any]) -> Any:
        if parts[0] is None:
            return None
        if isinstance(parts[0], Mapping):
            return {name: joined([part[name] for part in parts]) for name in parts[0]}
        return np.concatenate(parts)[order]

    def perturbed(index: int) -> Rows:
        estimate, own_index = sources[int(order[index])]
        assert estimate.perturbed is not None
        return estimate.perturbed(own_index)

    by_record = vars(first).keys() - {"flags", "perturbed"}
    flags = zip(*(estimate.flags for estimate in estimates), strict=True)
    return Estimate(
        **{name: joined([getattr(estimate, name) for estimate in estimates]) for name in by_record},
        flags=[alike[0]._replace(raised=joined([flag.raised for flag in alike])) for alike in flags],
        perturbed=None if first.perturbed is None else perturbed,
    )


def require_budget(budget: int, needed: int, purpose: str) -> None:
    if budget < needed:
        raise InvalidRequest(f"The budget is too small for {purpose}. Set method.budget to {needed} or more.")


def require_finite(values: Floats) -> None:
    """Refuse the records whose values, (records, players), are not all numbers."""
    is_finite = np.isfinite(values).all(axis=1)
    if not is_finite.all():
        message = "The model gives no finite output on this scale for some mixtures or neighbours of this record."
        raise InvalidRecords([Fault(message, row) for row in np.flatnonzero(~is_finite).tolist()])


def conditional_estimate(conditional: Conditional, values: Floats, errors: Floats, model_rows: int) -> Estimate:
    """Return values from conditional replacement, with the caveat that goes with them."""
    require_finite(values)
    count = len(values)
    message = (
        f"Replacements come from a conditional model: {conditional.name}. A feature that the model never reads can "
        "get credit, if it is related to one that the model does read."
    )
    if conditional.rows_per_term < _MIN_ROWS_PER_TERM:
        message += " So few rows overstate how far features are related: use a larger baseline."
    return Estimate(
        values=values,
        std_errors=errors,
        exact=np.zeros(count, bool),
        algorithms=["conditional_sampling"] * count,
        model_rows=np.full(count, model_rows),
        diagnostics={"conditional_model": np.full(count, conditional.name)},
        flags=[Flag("conditional_replacement", message, np.ones(count, bool))],
    )
