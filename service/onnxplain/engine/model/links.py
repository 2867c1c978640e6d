"""Links: the functions that turn a body's output into the output on a scale.

A target on the linked scale is a target on the body, so a link that can be inverted keeps the solvers' proofs. It does
not keep exact Shapley values, which do not pass through a curve.
"""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from onnxplain.engine.arrays import Floats


class Link(Protocol):
    """A strictly increasing function of a body's output."""

    @property
    def runtime_error(self) -> float:
        """How far onnxruntime's version of the link may be from the true one."""

    def value(self, inner: Floats) -> Floats:
        """Apply the link."""

    def inverse(self, output: float) -> float | None:
        """Return the body's output that gives `output`, or None if none does."""


@dataclass(frozen=True)
class Identity:
    runtime_error: float = 0.0

    def value(self, inner: Floats) -> Floats:
        return inner

    def inverse(self, output: float) -> float | None:
        return output


@dataclass(frozen=True)
class Sigmoid:
    runtime_error: float = 1e-6

    def value(self, inner: Floats) -> Floats:
        return np.asarray(np.exp(-np.logaddexp(0, -inner)))

    def inverse(self, output: float) -> float | None:
        if not 0 < output < 1:
            return None
        return math.log(output / (1 - output))


IDENTITY = Identity()
SIGMOID = Sigmoid()


def logit(probability: Floats) -> Floats:
    """Return the log-odds of probabilities, which is infinite at 0 and at 1."""
    with np.errstate(all="ignore"):
        return np.asarray(np.log(probability) - np.log1p(-probability))
