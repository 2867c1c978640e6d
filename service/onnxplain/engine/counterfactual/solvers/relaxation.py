"""The target in terms of a model's trees or sum, for the solvers."""

import math
from dataclasses import dataclass

import numpy as np

from onnxplain.engine.arrays import Columns
from onnxplain.engine.counterfactual.problem import Problem
from onnxplain.engine.model.function import Additive, Ensemble, Function
from onnxplain.engine.model.model import Model
from onnxplain.engine.model.structure import TOLERANCE

_MAX_POINTS_FOR_A_RULE = 50_000
# How far onnxruntime's sigmoid may be from the true one.
_SIGMOID_ERROR = 1e-6


@dataclass(frozen=True, eq=False)
class Form:
    function: Function
    structure: Ensemble | Additive
    own: Columns  # the record's
    sign: int
    need: float  # no record passes unless the structure's output, times `sign`, reaches this
    drift: float  # how far onnxruntime may be from the structure, as a share of what it sums
    ties: list[list[int]]  # each block's levers: those that a derived feature or a rule ties together
    largest_block: int  # in points

    @classmethod
    def of(cls, problem: Problem) -> "Form | None":
        """Return None unless the decision's output is trees or a sum, or the sigmoid of one."""
        model, aim, sign = problem.model, problem.aim.threshold, problem.aim.sign
        scale = model.decision_scale
        if scale == "probability" and model.head.link:
            eased = aim - sign * _SIGMOID_ERROR
            if not 0 < eased < 1:
                return None
            scale, aim = "logit", math.log(eased / (1 - eased))
        function, record = model.function(scale, problem.label), problem.record[None]
        if (structure := function.body) is None:
            return None
        own, drift = function.preprocess(record), model.cached(("drift", function), lambda: _drift(model, function))
        slack = drift * float(np.max(structure.size(own))) + 1e-7
        if not abs(structure.predict(own)[0] - function.predict(record)[0]) <= slack < np.inf:
            return None
        ties = _tied_levers(problem)
        largest = max(_points(problem, set(levers)) for levers in ties)
        return cls(function, structure, own, sign, sign * aim - slack, drift, ties, largest)


def _drift(model: Model, function: Function) -> float:
    """A sum has many near-solutions, each of which must be tested, so it gets a closer limit than trees do.

    It is twice the most that float32 can lose in a dot product, and far more than the graph was seen to lose.
    """
    if not isinstance(structure := function.body, Additive):
        return TOLERANCE
    columns = function.preprocess(model.probes)
    seen = np.abs(structure.predict(columns) - function.predict(model.probes)) / (structure.size(columns) + 1e-7)
    return float(2.0**-23 * (len(structure.weights) + 4) + 8 * seen.max())


def _tied_levers(problem: Problem) -> list[list[int]]:
    groups = [{lever} for lever in range(len(problem.lattice.levers))]
    ties = [(tied, np.inf) for tied in problem.movers.values() if len(tied) > 1]
    for tied, most in ties + [(condition.levers, _MAX_POINTS_FOR_A_RULE) for condition in problem.conditions]:
        merged = set().union(*(group for group in groups if group & tied))
        if _points(problem, merged) <= most:
            groups = [group for group in groups if not group & tied] + [merged]
    return [sorted(group) for group in groups]


def _points(problem: Problem, levers: set[int]) -> int:
    return math.prod(len(problem.lattice.levers[lever].values) for lever in levers)
