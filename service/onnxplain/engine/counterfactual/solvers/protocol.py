"""What the search asks of a solver."""

from typing import NamedTuple, Protocol

from onnxplain.engine.arrays import Ints
from onnxplain.engine.counterfactual.solvers.choices import Choices


class Solution(NamedTuple):
    chosen: Ints | None  # the best that was found, as one index into `Choices` for each block
    lower_bound: float  # no solution costs less
    work_left: int  # negative if the solver was cut short
    error: str | None = None


class Solver(Protocol):
    def solve(self, choices: Choices, lower_bound: float, cost_limit: float, work: int) -> Solution:
        """Find the cheapest choices that keep the limits, reach the required score and cost at most `cost_limit`.

        `lower_bound` is proved already. A solver that runs out of `work`, or fails, returns only a bound that holds.
        """
