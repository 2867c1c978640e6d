"""A drift job beside an attributions job on the same rows, with the peak memory of each.

Needs psutil. An argument sets the larger count of rows, in place of a million.
"""

import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks import harness
from benchmarks.harness import Page, duration, peak_memory, timed, verdict
from tests.server.jobs.client import poll, start
from tests.servers import serve

MODEL = "taiwan_xgb"
TARGET = 2.5


def processor_seconds(server):
    api = psutil.Process(server.process.pid)
    return sum(sum(process.cpu_times()[:4]) for process in [api, *api.children()])


def run_job(server, task, file):
    path = start(server, MODEL, file, task=task)
    job = poll(server, path, lambda job: job["finished_at"] or time.sleep(0.1), 3_600)
    assert (job["state"], job["failed"]) == ("done", 0), job
    return path


def measure(task, rows):
    """Each run has a service of its own, warmed by a short job of the same task."""
    warming, file = (harness.taiwan_records(count, count).write_csv().encode() for count in (5_000, rows))
    folder = harness.zoo() / MODEL
    with tempfile.TemporaryDirectory() as scratch, harness.one_core(), serve(Path(scratch)) as server:
        files = {"model": folder / "model.onnx", "background": folder / "background.csv", "spec": folder / "spec.json"}
        server.upload(MODEL, **files).raise_for_status()
        server.client.delete(run_job(server, task, warming)).raise_for_status()
        before = processor_seconds(server)
        with peak_memory(server) as sizes:
            seconds, path = timed(run_job, server, task, file)
        used = processor_seconds(server) - before
        if task == "drift":
            report = server.client.get(f"{path}/summary").json()
            assert report["rows"] == rows and report["reasons"] and abs(report["completeness_residual"]) < 1e-5
    return seconds, used, max(sizes)


def main():
    many = int(sys.argv[1]) if sys.argv[1:] else 1_000_000
    page = Page("drift", "Drift")
    page.text(
        f"Jobs on {MODEL} with all 2,000 background rows, from the start of the CSV's upload until the job is done. "
        "The client, the API and its workers share one core. Drift also gives every row's outcome, and the reasons of "
        "those that are not approved. Memory is the peak of the private resident memory of the service's processes."
    )
    runs = {(task, rows): measure(task, rows) for rows in (many // 10, many) for task in ("attributions", "drift")}
    page.table(
        ["Task", "Rows", "Time", "Processor time", "Memory"],
        [
            [task, f"{rows:,}", duration(seconds), duration(used), f"{peak >> 20} MiB"]
            for (task, rows), (seconds, used, peak) in runs.items()
        ],
    )
    ratio, used_ratio, _ = (a / b for a, b in zip(runs["drift", many], runs["attributions", many], strict=True))
    growth = runs["drift", many][2] / runs["drift", many // 10][2]
    page.text(
        f"On {many:,} rows, drift takes {ratio:.2f}× the time of attributions (target {TARGET}× or less: "
        f"{verdict(ratio <= TARGET)}), and {used_ratio:.2f}× the processor time. Ten times the rows take {growth:.2f}× "
        f"the memory (target 1.2× or less: {verdict(growth <= 1.2)})."
    )
    page.save()


if __name__ == "__main__":
    main()
