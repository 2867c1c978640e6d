"""The options of each attribution method."""

from typing import Literal

from pydantic import Field

from onnxplain import limits
from onnxplain.contract.base import Input


class Shapley(Input):
    name: Literal["shapley"] = "shapley"
    # The default gives each of 2,000 background rows a pair of orders of 25 players.
    budget: int = Field(100_000, ge=1, le=limits.BUDGET, description="The most model rows for one record.")
    algorithm: Literal["auto", "sampling"] = "auto"


Method = Shapley
METHOD_NAMES = ["shapley"]
# The methods that need a slope, and so do not apply where the output is a step function.
SMOOTH_METHODS = {"gradient", "gradient_x_input", "smoothgrad", "integrated_gradients"}
