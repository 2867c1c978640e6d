"""Frames through the Python client, beside raw HTTP and the same calls in this process."""

import itertools
import statistics
import tempfile
import time
from pathlib import Path

import httpx
import orjson

from benchmarks.harness import Page, duration
from onnxplain import Client, Explainer, demo
from onnxplain.contract import limits
from onnxplain.demo.applicants import draw_applicants
from tests.servers import serve

CALLS = {
    "predict": ("predictions", {}),
    "attribute": ("attributions", {}),
    "decide": ("decisions", {"count": 0}),
}
REPEATS = {1: 100, 100: 10, 10_000: 1}  # by the number of records
_shifts = itertools.count(1)


def fresh(frame):
    """Return records that the service has neither cached nor had as a job."""
    return frame.assign(savings=frame["savings"] + next(_shifts) / 1024)


def measure(function, frame, repeats):
    """Return the median seconds on the clock, and of this process's CPU."""
    function(fresh(frame.head(2)))
    clock, cpu = [], []
    for records in [fresh(frame) for _ in range(repeats)]:
        started, spent = time.perf_counter(), time.process_time()
        function(records)
        clock.append(time.perf_counter() - started)
        cpu.append(time.process_time() - spent)
    return statistics.median(clock), statistics.median(cpu)


def ways(explainer, http, model, call):
    task, options = CALLS[call]

    def raw(frame):
        records = frame.to_dict("records")
        for start in range(0, len(records), limits.RECORDS):
            body = orjson.dumps({"records": records[start : start + limits.RECORDS], **options})
            orjson.loads(http.post(f"/v1/models/demo/{task}", content=body).raise_for_status().content)

    return {
        "In process": lambda frame: getattr(explainer, call)(frame, **options).to_pandas(),
        "Raw HTTP": raw,
        "Client": lambda frame: getattr(model, call)(frame, **options).to_pandas(),
        "Client, as a job": lambda frame: model.submit(task, frame, **options).to_pandas(),
    }


def main():
    page = Page("client", "The Python client", ["httpx", "pandas"])
    page.text(
        "The demo model, on a service with two workers on the same machine. Each time is from a pandas frame to "
        "`to_pandas()`, but raw HTTP ends with parsed JSON and builds no table. No record is cached. Decisions have "
        "reasons and no advice. In brackets is the CPU time of the calling process."
    )
    explainer = Explainer(*demo.build())
    applicants = draw_applicants(max(REPEATS))[0].to_pandas()
    rows = []
    with tempfile.TemporaryDirectory() as folder, serve(Path(folder), "--demo", "--workers", 2) as server:
        http = httpx.Client(base_url=server.url, timeout=600, trust_env=False)
        model = Client(server.url, progress=False, trust_env=False).model("demo")
        for call, (count, repeats) in itertools.product(CALLS, REPEATS.items()):
            timed = ways(explainer, http, model, call)
            cells = dict.fromkeys(timed, "–")
            for name, function in timed.items():
                if count == max(REPEATS) or "job" not in name:
                    clock, cpu = measure(function, applicants.head(count), repeats)
                    cells[name] = f"{duration(clock)} ({duration(cpu)})"
            rows.append([f"`{call}`", f"{count:,}", *cells.values()])
    page.table(["Call", "Records", *cells], rows)
    page.save()


if __name__ == "__main__":
    main()
