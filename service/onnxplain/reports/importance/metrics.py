"""Measures of performance, each as a loss for every row, so that one kind of interval serves them all."""

from collections.abc import Callable

import numpy as np

from onnxplain.contract.importance import Metric
from onnxplain.contract.models import ModelInfo
from onnxplain.engine.arrays import Floats
from onnxplain.engine.labels import predicts_positive

# From the true values (1 for the positive class) and outputs (its probability), with the rows on the last axis.
Loss = Callable[[Floats, Floats], Floats]

# Float32 graphs round a probability to 1 beyond this, so a loss past it would be an accident of rounding.
_MIN_PROBABILITY = float(np.finfo(np.float32).eps)


def loss_of(metric: Metric, info: ModelInfo) -> Loss:
    losses: dict[Metric, Loss] = {
        "log_loss": lambda truth, p: -np.log(np.where(truth, p, 1 - p).clip(_MIN_PROBABILITY)),
        "brier": lambda truth, p: (p - truth) ** 2,
        "auc": lambda truth, p: np.apply_along_axis(_misranking, -1, p, truth),
        "error_rate": lambda truth, p: np.abs(predicts_positive(info, p) - truth),
        "mse": lambda truth, output: (output - truth) ** 2,
        "mae": lambda truth, output: np.abs(output - truth),
    }
    return losses[metric]


def _misranking(scores: Floats, truth: Floats) -> Floats:
    """Return values whose mean is 1 − AUC, and whose spread is its sampling error, as in DeLong's method."""

    def share_below(points: Floats, others: Floats) -> Floats:
        others = np.sort(others)
        return np.asarray((others.searchsorted(points) + others.searchsorted(points, "right")) / (2 * len(others)))

    positive = truth == 1
    wrong = np.empty(len(scores))
    wrong[positive] = 1 - share_below(scores[positive], scores[~positive])
    wrong[~positive] = share_below(scores[~positive], scores[positive])
    mean = wrong[positive].mean()
    return np.asarray(mean + (wrong - mean) / np.where(positive, positive.mean(), 1 - positive.mean()))
