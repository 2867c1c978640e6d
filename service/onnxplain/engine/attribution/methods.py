"""The methods, by the name in their options."""

from collections.abc import Callable
from typing import Any

from onnxplain.engine.attribution.estimate import Estimate
from onnxplain.engine.attribution.game import AttributionInput
from onnxplain.engine.attribution.gradients.gradient import gradient, gradient_x_input
from onnxplain.engine.attribution.gradients.integrated_gradients import integrated_gradients
from onnxplain.engine.attribution.gradients.smoothgrad import smoothgrad
from onnxplain.engine.attribution.occlusion import occlusion
from onnxplain.engine.attribution.shapley import shapley
from onnxplain.engine.attribution.surrogate import surrogate

METHODS: dict[str, Callable[[AttributionInput, Any], Estimate]] = {
    "shapley": shapley,
    "integrated_gradients": integrated_gradients,
    "gradient": gradient,
    "gradient_x_input": gradient_x_input,
    "smoothgrad": smoothgrad,
    "occlusion": occlusion,
    "surrogate": surrogate,
}
