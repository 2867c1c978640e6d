"""The faithfulness audit, from Python."""

from onnxplain.reports.audit.report import audit

__all__ = ["audit"]
