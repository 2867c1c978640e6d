"""Attributions and counterfactuals for ONNX models."""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onnxplain.client import Client
    from onnxplain.engine.explainer import Explainer

__all__ = ["Client", "Explainer"]

# onnxruntime reads this once, when it is first imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def __getattr__(name: str) -> object:
    # Deferred, so that the API process and clients never load onnxruntime or numba.
    if name == "Explainer":
        from onnxplain.engine.explainer import Explainer

        return Explainer
    if name == "Client":
        from onnxplain.client import Client

        return Client
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
