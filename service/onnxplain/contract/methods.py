"""The options of each attribution method."""

from typing import Annotated, Any, ClassVar, Literal, Self, get_args

from pydantic import BeforeValidator, Field, model_validator

from onnxplain.contract import limits
from onnxplain.contract.base import Input

Budget = Annotated[int, Field(ge=1, le=limits.BUDGET, description="The most model rows for one record.")]
Replacement = Literal["marginal", "conditional"]


class MethodOptions(Input):
    needs_gradient: ClassVar[bool] = False  # so it does not apply where the output is a step function
    needs_baseline: ClassVar[bool] = True
    in_output_units: ClassVar[bool] = True  # its values are in the output's unit, and not per unit of a feature
    sums_to_output: ClassVar[bool] = False  # its values lead from the baseline to the output, as in a waterfall

    # The default gives each of 2,000 background rows a pair of orders of 25 players.
    budget: Budget = 100_000


class Shapley(MethodOptions):
    sums_to_output = True

    name: Literal["shapley"] = "shapley"
    algorithm: Literal["auto", "sampling"] = "auto"
    replacement: Replacement = "marginal"
    interactions: bool = Field(False, description="Add each pair's interaction. It is always exact.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.interactions and (self.algorithm, self.replacement) != ("auto", "marginal"):
            raise ValueError("Interactions are exact, so they need the algorithm 'auto' and marginal replacement.")
        return self


class GradientOptions(MethodOptions):
    needs_gradient = True

    differentiation: Literal["auto", "finite_differences"] = Field(
        "auto", description="By default gradients come from the graph, and by finite differences where it is not read."
    )


class IntegratedGradients(GradientOptions):
    sums_to_output = True

    name: Literal["integrated_gradients"] = "integrated_gradients"
    # The default lets the paths from 2,000 background rows of 25 features be refined once.
    budget: Budget = 2_000_000
    steps: int | None = Field(None, ge=1, le=10_000, description="Steps on each path, before any refinement.")
    tolerance: float | None = Field(
        None,
        gt=0,
        description="For the residual and each value's error, in the output's unit. By default 2% of the values' norm.",
    )


class Gradient(GradientOptions):
    needs_baseline = False
    in_output_units = False

    name: Literal["gradient"] = "gradient"
    probe: float | dict[str, float] | None = Field(
        None, description="A change to try in every feature, or by feature. By default about a tenth of its spread."
    )


class GradientTimesInput(Gradient):
    in_output_units = True

    name: Literal["gradient_x_input"] = "gradient_x_input"  # type: ignore[assignment]


class SmoothGrad(GradientOptions):
    needs_baseline = False
    in_output_units = False

    name: Literal["smoothgrad"] = "smoothgrad"
    noise: float = Field(0.1, ge=0.001, le=10, description="Its standard deviation, as a share of a feature's spread.")
    samples: int = Field(100, ge=8, le=100_000)


class Occlusion(MethodOptions):
    name: Literal["occlusion"] = "occlusion"
    replacement: Replacement = "marginal"


class Surrogate(MethodOptions):
    name: Literal["surrogate"] = "surrogate"
    budget: int = Field(5_000, ge=1, le=100_000, description="The model rows for one record, all held for the fit.")
    width: float = Field(0.25, ge=0.05, le=1, description="Of the kernel, as a share of the players replaced.")


def _named(method: Any) -> Any:
    return {"name": "shapley"} | method if isinstance(method, dict) else method


_Methods = Shapley | IntegratedGradients | Gradient | GradientTimesInput | SmoothGrad | Occlusion | Surrogate
Method = Annotated[_Methods, Field(discriminator="name"), BeforeValidator(_named)]
METHOD_OPTIONS: dict[str, type[MethodOptions]] = {kind().name: kind for kind in get_args(_Methods)}
METHOD_NAMES = list(METHOD_OPTIONS)
SMOOTH_METHODS = {name for name, kind in METHOD_OPTIONS.items() if kind.needs_gradient}
