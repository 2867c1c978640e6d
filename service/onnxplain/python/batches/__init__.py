"""The answers for several records, as arrays, as a flat table and as results.

Each class here lays out one task's table. The engine's subclasses fill it from their arrays, and those in `received`
from results that came as JSON.
"""

from onnxplain.python.batches.attributions import Attributions
from onnxplain.python.batches.base import Batch
from onnxplain.python.batches.counterfactuals import Counterfactuals
from onnxplain.python.batches.decisions import Decisions
from onnxplain.python.batches.offers import Offers
from onnxplain.python.batches.predictions import Predictions

__all__ = ["Attributions", "Batch", "Counterfactuals", "Decisions", "Offers", "Predictions"]
