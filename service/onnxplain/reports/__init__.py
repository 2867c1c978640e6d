"""Tasks whose result is one report on a whole file. These functions run them in this process."""

from onnxplain.reports.comparison.report import comparison
from onnxplain.reports.effects.report import effects
from onnxplain.reports.populations.drift import drift
from onnxplain.reports.populations.fairness import fairness

__all__ = ["comparison", "drift", "effects", "fairness"]
