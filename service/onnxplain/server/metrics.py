"""What the API process counts. No label holds a model's name or anything of an applicant's."""

from prometheus_client import Counter, Gauge, Histogram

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
