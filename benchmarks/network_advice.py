"""Advice for ReLU networks: how much is proved, and how long it takes."""

import json
import os
import tempfile
import warnings
from pathlib import Path

import numpy as np
import polars as pl
from skl2onnx import to_onnx
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks import harness
from benchmarks.grid import models as grid
from benchmarks.harness import Page, duration, timed
from onnxplain import Explainer
from tests.servers import serve

APPLICANTS = int(os.environ.get("APPLICANTS", "100"))
FEWER_APPLICANTS = max(1, APPLICANTS // 5)
TRAINING_ROWS = 4_000
FRESH_SEED = 613


def taiwan(spec):
    folder = harness.zoo() / "taiwan_mlp"
    files = {"model": folder / "model.onnx", "background": folder / "background.csv", "spec": folder / spec}
    return files, pl.read_csv(folder / "declined.csv", infer_schema_length=None)


def fresh(layers, classes):
    """Train a network on synthetic applicants. Sixteen of their twenty features may move either way, in 1,000 steps."""
    frame, risk = grid.applicants(TRAINING_ROWS + FRESH_SEED, 20)
    rows = frame.to_numpy()
    network = make_pipeline(StandardScaler(), MLPClassifier(layers, max_iter=25, random_state=FRESH_SEED))
    network.fit(rows[:TRAINING_ROWS], grid.classes(risk[:TRAINING_ROWS], classes))
    applicants = pl.DataFrame(rows[TRAINING_ROWS:], list(frame), orient="row")
    lever = {"min": 0, "max": 1_000, "action": {"direction": "any", "step": 1}}
    spec = {
        "output": {"class": 1},
        "decision": {"approve_if": "<", "threshold": 0.3},
        "features": dict.fromkeys(applicants.columns[:16], lever),
    }
    files = {
        "model": to_onnx(network, rows[:1], options={"zipmap": False}).SerializeToString(),
        "background": applicants.write_csv().encode(),
        "spec": json.dumps(spec).encode(),
    }
    return files, applicants


def summary(ask, records):
    """`ask` gives a record's status."""
    seconds, statuses = zip(*(timed(ask, record) for record in records), strict=True)
    proved = np.isin(statuses, ["optimal", "infeasible"]).sum()
    return [f"{proved} of {len(records)}", *map(duration, np.quantile(seconds, [0.5, 0.95, 1]))]


def measure(server, files, applicants, count):
    """Yield a row of the table for each kind of call."""
    explainer = Explainer(**files)
    records = applicants.filter(~explainer.predict(applicants).approved).head(count).to_dicts()
    path = f"/v1/models/{server.upload(**files).json()['id']}/decisions"

    def over_http(record):
        return server.client.post(path, json={"records": [record]}).json()["results"][0]["counterfactual"]["status"]

    explainer.decide(records[-1])  # loads the kernels, and fits the support
    yield ["Counterfactuals", *summary(lambda record: explainer.counterfactuals(record)[0].status, records)]
    yield ["Decisions", *summary(lambda record: explainer.decide(record)[0].counterfactual.status, records)]
    yield ["Decisions over HTTP", *summary(over_http, records[:FEWER_APPLICANTS])]


def main():
    warnings.simplefilter("ignore")
    cases = {
        "taiwan_mlp, spec-wide.json": (*taiwan("spec-wide.json"), APPLICANTS),
        "taiwan_mlp, spec.json": (*taiwan("spec.json"), APPLICANTS),
        "Fresh: 20-48-48-24-1": (*fresh((48, 48, 24), 2), FEWER_APPLICANTS),
        "Fresh: 20-128-64-1": (*fresh((128, 64), 2), FEWER_APPLICANTS),
        "Fresh: 20-64-32-3, softmax": (*fresh((64, 32), 3), FEWER_APPLICANTS),
    }
    page = Page("network_advice", "Advice for networks")
    page.text(
        "Declined applicants, one at a time on one core, with the default options: three options of at most three "
        "changes. A decision also gives reasons, and its options must hold if exceeded and keep within the support. "
        "Proved means `optimal` or `infeasible`."
    )
    with harness.one_core(), tempfile.TemporaryDirectory() as folder, serve(Path(folder)) as server:
        rows = [[title, *row] for title, case in cases.items() for row in measure(server, *case)]
    page.table(["Model", "Call", "Proved", "Median", "p95", "Slowest"], rows)
    page.save()


if __name__ == "__main__":
    main()
