"""The methods, by the name in their options."""

from collections.abc import Callable
from typing import Any

from onnxplain.attribution.gradient import gradient, gradient_x_input
from onnxplain.attribution.integrated_gradients import integrated_gradients
from onnxplain.attribution.occlusion import occlusion
from onnxplain.attribution.question import Estimate, Question
from onnxplain.attribution.shapley import shapley
from onnxplain.attribution.smoothgrad import smoothgrad
from onnxplain.attribution.surrogate import surrogate

METHODS: dict[str, Callable[[Question, Any], Estimate]] = {
    "shapley": shapley,
    "integrated_gradients": integrated_gradients,
    "gradient": gradient,
    "gradient_x_input": gradient_x_input,
    "smoothgrad": smoothgrad,
    "occlusion": occlusion,
    "surrogate": surrogate,
}
