"""Permutation importance, from Python."""

from onnxplain.reports.importance.report import importance

__all__ = ["importance"]
