"""The tasks that answer record by record."""

from typing import NamedTuple

from onnxplain.contract.attributions import Attribution, AttributionOptions
from onnxplain.contract.counterfactuals import Counterfactual, CounterfactualOptions
from onnxplain.contract.decisions import Decision, DecisionOptions
from onnxplain.contract.options import Options
from onnxplain.contract.predictions import Prediction, PredictionOptions
from onnxplain.contract.results import Result


class Task(NamedTuple):
    options: type[Options]
    result: type[Result]


TASKS = {
    task.options.task: task
    for task in (
        Task(PredictionOptions, Prediction),
        Task(AttributionOptions, Attribution),
        Task(CounterfactualOptions, Counterfactual),
        Task(DecisionOptions, Decision),
    )
}
