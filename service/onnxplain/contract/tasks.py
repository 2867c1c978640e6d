"""The catalogue of tasks."""

from typing import NamedTuple

from onnxplain.contract.attributions import Attribution, AttributionOptions
from onnxplain.contract.audit import AuditOptions, AuditReport
from onnxplain.contract.comparison import ComparisonOptions, ComparisonReport
from onnxplain.contract.counterfactuals import Counterfactual, CounterfactualOptions
from onnxplain.contract.decisions import Decision, DecisionOptions
from onnxplain.contract.drift import DriftOptions, DriftReport
from onnxplain.contract.effects import EffectsOptions, EffectsReport
from onnxplain.contract.fairness import FairnessOptions, FairnessReport
from onnxplain.contract.importance import ImportanceOptions, ImportanceReport
from onnxplain.contract.offers import OfferOptions, OfferSet
from onnxplain.contract.options import Options
from onnxplain.contract.predictions import Prediction, PredictionOptions
from onnxplain.contract.reports import ReportOptions, ReportResult
from onnxplain.contract.results import Result


class Task[AnyOptions: Options, AnyResult](NamedTuple):
    options: type[AnyOptions]
    result: type[AnyResult]


def _by_name[AnyOptions: Options, AnyResult](
    *tasks: Task[AnyOptions, AnyResult],
) -> dict[str, Task[AnyOptions, AnyResult]]:
    return {task.options.task: task for task in tasks}


# These give a result for each record, in a direct call or a job.
TASKS: dict[str, Task[Options, Result]] = _by_name(
    Task(PredictionOptions, Prediction),
    Task(AttributionOptions, Attribution),
    Task(CounterfactualOptions, Counterfactual),
    Task(DecisionOptions, Decision),
    Task(OfferOptions, OfferSet),
)

# These give one result for a whole file, in a job. reports/catalogue.py lists the code of each.
REPORTS: dict[str, Task[ReportOptions, ReportResult]] = _by_name(
    Task(ImportanceOptions, ImportanceReport),
    Task(AuditOptions, AuditReport),
    Task(DriftOptions, DriftReport),
    Task(FairnessOptions, FairnessReport),
    Task(ComparisonOptions, ComparisonReport),
    Task(EffectsOptions, EffectsReport),
)

# The options of everything that a job can do.
OPTIONS: dict[str, type[Options]] = {name: task.options for name, task in (TASKS | REPORTS).items()}
