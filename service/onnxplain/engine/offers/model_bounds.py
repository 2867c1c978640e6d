"""What a model's structure proves of its output while the features move between two rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from onnxplain.engine.arrays import Bools, Floats, Ints
from onnxplain.engine.counterfactual.solvers.relaxation import additive_traits
from onnxplain.engine.jit import kernel
from onnxplain.engine.model.form.bodies import TOLERANCE, Additive, Ensemble
from onnxplain.engine.model.function import Function
from onnxplain.engine.model.model import Model
from onnxplain.engine.offers.formula_bounds import Bounds
from onnxplain.engine.trees.ensemble import Trees, child


class Proof(NamedTuple):
    """What holds for every row of each box. False is no claim."""

    meets: Bools  # the threshold
    misses: Bools
    is_constant: Bools

    @classmethod
    def of_nothing(cls, boxes: int) -> Proof:
        return cls(*np.zeros((3, boxes), bool))


class _BodyBounds(NamedTuple):
    low: Floats
    high: Floats
    is_constant: Bools


@dataclass(frozen=True, eq=False)
class Prover:
    function: Function  # the model before its link
    bound_body: Callable[[Floats, Floats], _BodyBounds]  # from the least and the greatest of each column
    sign: int
    # Beyond these, the body's output is on that side of the threshold whatever the error of onnxruntime's link.
    surely_below: float
    surely_above: float

    def prove(self, box: Bounds) -> Proof:
        is_monotone = np.isin(np.arange(box.low.shape[1]), list(self.function.monotone))
        is_sound = np.asarray((box.is_constant | (is_monotone & ~box.is_unknown)).all(axis=1))
        proof = Proof.of_nothing(len(is_sound))
        if not is_sound.any():
            return proof
        one_end, other_end = (self.function.preprocess(rows[is_sound]).astype(np.float64) for rows in box)
        with np.errstate(all="ignore"):
            body = self.bound_body(np.minimum(one_end, other_end), np.maximum(one_end, other_end))
        overflows = (np.isinf(one_end) | np.isinf(other_end) | (np.isnan(one_end) != np.isnan(other_end))).any(axis=1)
        is_below = (body.high < self.surely_below) & ~overflows
        is_above = (body.low > self.surely_above) & ~overflows
        proof.meets[is_sound] = is_above if self.sign > 0 else is_below
        proof.misses[is_sound] = is_below if self.sign > 0 else is_above
        proof.is_constant[is_sound] = body.is_constant & ~overflows
        return proof


def prover_of(model: Model) -> Prover | None:
    """Return None for a model that is neither a sum of trees nor one of weighted columns."""
    cutoff = model.spec.decision
    assert cutoff
    function, link = model.body_and_link(model.spec.output.class_)
    bound_body: Callable[[Floats, Floats], _BodyBounds]
    match function.body:
        case Ensemble() as body if len(body.trees.depth):
            bound_body = partial(_bound_trees, body, body.trees.roots)
        case Additive() as body:
            bound_body = partial(_bound_sum, body, additive_traits(model, function, body).float_tolerance)
        case _:
            return None
    return Prover(
        function=function,
        bound_body=bound_body,
        sign=cutoff.sign,
        surely_below=link.surely_below(cutoff.threshold),
        surely_above=link.surely_above(cutoff.threshold),
    )


def _bound_sum(body: Additive, tolerance: float, least: Floats, greatest: Floats) -> _BodyBounds:
    slack = tolerance * body.size(np.maximum(np.abs(least), np.abs(greatest))) + 1e-7
    rises = body.weights > 0
    return _BodyBounds(
        low=body.predict(np.where(rises, least, greatest)) - slack,
        high=body.predict(np.where(rises, greatest, least)) + slack,
        is_constant=(least == greatest).all(axis=1),
    )


def _bound_trees(body: Ensemble, roots: Ints, least: Floats, greatest: Floats) -> _BodyBounds:
    slack = TOLERANCE * body.size(least) + 1e-7
    low, width = _sum_reachable_leaves(body.trees, roots, np.ascontiguousarray(least), np.ascontiguousarray(greatest))
    return _BodyBounds(low=body.offset + low - slack, high=body.offset + low + width + slack, is_constant=width == 0)


@kernel
def _sum_reachable_leaves(trees: Trees, roots: Ints, least: Floats, greatest: Floats) -> tuple[Floats, Floats]:
    """For each box, sum over the trees the least leaf that it reaches, and the distance from there to the greatest."""
    lows = np.zeros(len(least))
    widths = np.zeros(len(least))
    waiting = np.empty(trees.depth.max() + 2, np.int64)
    for root in roots:
        for box in range(len(least)):
            low = np.inf
            high = -np.inf
            waiting[0] = root
            count = 1
            while count:
                count -= 1
                node = waiting[count]
                while trees.right[node] >= 0:
                    start = least[box, trees.column[node]]
                    end = greatest[box, trees.column[node]]
                    is_set = trees.members_from[node] < trees.members_to[node]
                    if start < end and (is_set or start <= trees.threshold[node] < end):
                        waiting[count] = trees.right[node]
                        count += 1
                        node += 1
                    else:
                        node = child(trees, node, start)
                low = min(low, trees.value[node])
                high = max(high, trees.value[node])
            lows[box] += low
            widths[box] += high - low
    return lows, widths
