"""Offers from Python, over HTTP and as a job, beside a plain onnxruntime scan of every step."""

import json
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime

from benchmarks import harness
from benchmarks.harness import Page, duration, median_seconds, timed
from onnxplain import Explainer
from tests.server.jobs import client as jobs
from tests.servers import serve

MODEL = "taiwan_xgb"
FEATURE = "LIMIT_BAL"
LOWEST = 10_000
HIGHEST = 1_000_000
RECORDS = 40
JOB_ROWS = 500
SCANNED_RECORDS = {10_000: RECORDS, 1: 1}  # by step


def files_with(step):
    folder = harness.zoo() / MODEL
    spec = json.loads((folder / "spec.json").read_text())
    spec["features"].setdefault(FEATURE, {}).update(min=LOWEST, max=HIGHEST, action={"step": step})
    spec |= {"derived": {}, "rules": []}  # The plain scan knows neither.
    return {"model": folder / "model.onnx", "background": folder / "background.csv", "spec": json.dumps(spec).encode()}


def plain_scan(explainer, graph, step):
    """Return a function from a record to its largest approved value, found by running every step on one thread."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(graph, options)
    names = explainer.model.features.names
    values = np.arange(LOWEST, HIGHEST + 1, step)

    def scan(record):
        rows = np.tile(np.array([record[name] for name in names], np.float32), (len(values), 1))
        rows[:, names.index(FEATURE)] = values
        outputs = session.run(None, {session.get_inputs()[0].name: rows})[-1][:, 1]
        approved = values[explainer.info.spec.decision.approves(outputs.astype(float))]
        return approved[-1] if len(approved) else None

    return scan


def over_http(server, model, record):
    response = server.client.post(f"/v1/models/{model}/offers", json={"records": [record], "maximise": FEATURE})
    assert not response.json()["results"][0]["cached"]


def as_a_job(server, model, table):
    path = jobs.start(server, model, table, task="offers", maximise=FEATURE)
    jobs.poll(server, path)
    assert len(server.client.get(f"{path}/results?format=csv").text.splitlines()) == len(table) + 1


def measure(server, step, table):
    files = files_with(step)
    explainer = Explainer(**files)
    model = server.upload(**files).json()["id"]
    records = table.head(RECORDS).to_dicts()

    def in_python(record):
        return explainer.offers(record, maximise=FEATURE)[0].offers[0].value

    scan = plain_scan(explainer, files["model"], step)
    scanned = records[: SCANNED_RECORDS[step]]
    scan_seconds, scan_values = zip(*(timed(scan, record) for record in scanned), strict=True)
    assert list(scan_values) == list(map(in_python, scanned))
    seconds = [
        median_seconds(in_python, records),
        median_seconds(partial(over_http, server, model), records),
        timed(as_a_job, server, model, table)[0] / len(table),
        np.median(scan_seconds),
    ]
    return [f"{(HIGHEST - LOWEST) // step + 1:,}", *map(duration, seconds)]


def main():
    page = Page("offers", "Offers")
    page.text(
        f"The largest approved {FEATURE} on {MODEL}, with `holds_below`. Python and HTTP are medians for {RECORDS} "
        f"applicants, one at a time and new to the cache. The job has {JOB_ROWS} rows, and is timed from its upload to "
        "its CSV. The scan runs every step in one onnxruntime call, for one applicant alone where the steps are many, "
        "and must give the same values. The client, the API and its worker share one core."
    )
    table = harness.taiwan_records(JOB_ROWS)
    with harness.one_core(), tempfile.TemporaryDirectory() as folder, serve(Path(folder)) as server:
        rows = [measure(server, step, table) for step in SCANNED_RECORDS]
    page.table(["Steps", "Python", "HTTP", "A job, per row", "Plain scan"], rows)
    page.save()


if __name__ == "__main__":
    main()
