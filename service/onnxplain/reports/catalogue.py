"""The code of each report that contract/tasks.py lists."""

from typing import Any

from onnxplain.reports.audit.report import Audit
from onnxplain.reports.base import Report
from onnxplain.reports.comparison.report import Comparison
from onnxplain.reports.effects.report import Effects
from onnxplain.reports.importance.report import Importance
from onnxplain.reports.populations.drift import Drift
from onnxplain.reports.populations.fairness import Fairness

IMPLEMENTATIONS: dict[str, type[Report[Any, Any]]] = {
    "importance": Importance,
    "audit": Audit,
    "drift": Drift,
    "fairness": Fairness,
    "comparison": Comparison,
    "effects": Effects,
}
