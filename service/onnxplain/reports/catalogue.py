"""The code of each report that contract/tasks.py lists."""

from typing import Any

from onnxplain.reports.audit.report import Audit
from onnxplain.reports.base import Report
from onnxplain.reports.importance.report import Importance

IMPLEMENTATIONS: dict[str, type[Report[Any, Any]]] = {
    "importance": Importance,
    "audit": Audit,
}
