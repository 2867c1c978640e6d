"""What the API process counts. No label holds a model's name or anything of an applicant's."""

from collections.abc import Iterable
from typing import get_args

import orjson
from prometheus_client import Counter, Gauge, Histogram

from onnxplain.contract.predictions import Outcome

LATENCY = Histogram(
    "onnxplain_request_seconds",
    "Time to answer a request.",
    ["method", "route", "status"],
    buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60),
)
CACHE_HITS = Counter("onnxplain_cache_hits", "Records answered without being computed.")
CACHE_MISSES = Counter("onnxplain_cache_misses", "Records that were computed.")
CACHE_FAULTS = Counter("onnxplain_cache_faults", "Calls to Redis that failed, and entries that were corrupt.")
QUEUE_DEPTH = Gauge("onnxplain_queue_depth", "Requests, or steps of jobs, that wait for a worker.", ["pool"])
UNFINISHED_JOBS = Gauge("onnxplain_unfinished_jobs", "Jobs in the store that are queued or running.")
REACHABLE = Gauge("onnxplain_reachable", "1 while the store, or the database, answers.", ["part"])
WORKER_RESTARTS = Counter("onnxplain_worker_restarts", "Workers that ended and were replaced.", ["pool"])
RESIDUALS = Histogram(
    "onnxplain_completeness_residual",
    "The magnitude of each computed attribution's completeness residual.",
    buckets=(1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1),
)
DECISIONS = Counter("onnxplain_decisions", "Decisions that were sent to callers.", ["model", "outcome"])
REASONS = Counter("onnxplain_decision_reasons", "Those of them that gave a reason code.", ["model", "code"])

_MAX_MODELS = 100
_MAX_CODES = 200  # for each model
_MAX_CODE_LENGTH = 100
_OTHER_CODES = "(other)"


class _ModelCounters:
    """One model's series. Finding one here is several times as quick as asking for it by its labels."""

    def __init__(self, model_id: str) -> None:
        self.model_id = model_id
        self.outcomes = {outcome: DECISIONS.labels(model_id, outcome) for outcome in get_args(Outcome)}
        self.reasons: dict[str, Counter] = {}

    def count(self, outcome: str, codes: Iterable[str]) -> None:
        self.outcomes[outcome].inc()
        for code in codes:
            (self.reasons.get(code) or self._new_reason(code)).inc()

    def remove(self) -> None:
        for outcome in self.outcomes:
            DECISIONS.remove(self.model_id, outcome)
        for code in self.reasons:
            REASONS.remove(self.model_id, code)

    def _new_reason(self, code: str) -> Counter:
        label = code if len(self.reasons) < _MAX_CODES and len(code) <= _MAX_CODE_LENGTH else _OTHER_CODES
        self.reasons[label] = REASONS.labels(self.model_id, label)
        return self.reasons[label]


_models: dict[str, _ModelCounters] = {}  # the one that decided least recently first


def count_decisions(model_id: str, decisions: Iterable[bytes]) -> None:
    """Count the outcomes and reasons of results, given as JSON. Past a limit, the idlest model's series are dropped."""
    counters = _models.pop(model_id, None) or _ModelCounters(model_id)
    _models[model_id] = counters
    if len(_models) > _MAX_MODELS:
        _models.pop(next(iter(_models))).remove()
    for decision in decisions:
        counters.count(*_outcome_and_codes(decision))


def _outcome_and_codes(decision: bytes) -> tuple[str, set[str]]:
    """Parse only the fields from `outcome` to `reasons`, which are a small part of a decision.

    No text can hold these marks, as its quotes are escaped. Nor can a record, since none of its values is a list.
    """
    reasons = decision.index(b',"reasons":[')
    start = decision.rindex(b'"outcome":"', 0, reasons)
    end = decision.index(b',"needs_review":', reasons)
    fields = orjson.loads(b"{%b}" % decision[start:end])
    return fields["outcome"], {reason["code"] for reason in fields["reasons"]}
