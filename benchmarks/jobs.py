"""Jobs beside woodelf, and permutation importance beside scikit-learn's.

Needs woodelf, xgboost, scikit-learn, psutil and redis-server. Arguments name the parts to run; by default all.
"""

import http.client
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import polars as pl
import xgboost
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.inspection import permutation_importance
from woodelf import WoodelfExplainer

from benchmarks import harness
from benchmarks.harness import Page, duration, peak_memory, timed, verdict
from onnxplain.aggregate.importance import importance as by_us
from tests.server.jobs.client import Worker, poll, start
from tests.servers import ONNXPLAIN, redis_server, serve

MODEL = "taiwan_xgb"
ROWS, MANY_ROWS, LABELLED_ROWS, REPEATS = 100_000, 1_000_000, 10_000, 5


def booster():
    model = xgboost.XGBClassifier(n_jobs=1)
    model.load_model(harness.zoo() / MODEL / "native.ubj")
    return model


def files(name):
    folder = harness.zoo() / name
    return {"model": folder / "model.onnx", "background": folder / "background.csv", "spec": folder / "spec.json"}


def applicants(count, seed):
    return harness.taiwan_records(count, seed).with_row_index("id").write_csv().encode()


@contextmanager
def service(folder, **variables):
    with serve(folder, **variables) as server:
        server.upload(MODEL, **files(MODEL)).raise_for_status()
        yield server


def predict_preprocessed(server, path):
    job = poll(server, path, lambda job: job["finished_at"] or time.sleep(0.03), 600)
    assert (job["state"], job["failed"]) == ("done", 0), job
    return path


def there_and_back(server, file):
    path = predict_preprocessed(server, start(server, MODEL, file, task="attributions"))
    return server.client.get(f"{path}/results?format=parquet").content


def throughput(page, folder):
    records = harness.taiwan_records(ROWS, 1)
    frames = [pd.DataFrame(table.to_numpy(), columns=records.columns) for table in (harness.background(MODEL), records)]
    runs = [("first job after a start", ROWS), ("next job", ROWS), ("next job", MANY_ROWS)]
    inputs, rows, rates, peaks = [applicants(count, seed) for seed, (_, count) in enumerate(runs, 1)], [], [], []
    (folder / "records.csv").write_bytes(inputs[0])
    model = files(MODEL)
    command = [ONNXPLAIN, "explain", model["model"], folder / "records.csv", "-o", folder / "results.parquet"]
    command += ["--background", model["background"], "--spec", model["spec"]]
    with harness.one_core(), service(folder) as server:
        peer_seconds, truth = timed(WoodelfExplainer(booster(), frames[0]).shap_values, frames[1], verbose=False)

        def note(name, count, seconds, memory=""):
            rates.append(count / seconds)
            ratio = rates[-1] * peer_seconds / ROWS
            against = f"{ratio:.1f}×, {verdict(ratio >= 2)}"
            rows.append([name, f"{count:,}", duration(seconds), f"{rates[-1]:,.0f}", against, memory])

        for (name, count), file in zip(runs, inputs, strict=True):
            with peak_memory(server) as sizes:
                seconds, parquet = timed(there_and_back, server, file)
            table = pl.read_parquet(parquet, columns=[f"attribution.{name}" for name in records.columns])
            assert len(table) == count
            if not rows:
                gap = np.abs(table.to_numpy() - np.asarray(truth)).max()
            peaks.append(max(sizes))
            note(f"HTTP, {name}", count, seconds, f"{peaks[-1] >> 20} MiB" if rows else "")
        note("`onnxplain explain`", ROWS, timed(subprocess.run, command, check=True, capture_output=True)[0])
    page.text("## From CSV to Parquet")
    page.text(
        f"Exact Shapley values for {MODEL} against all 2,000 background rows. Ours runs from the start of the upload "
        "to the end of the download, with the client, the API and its workers sharing one core. The first job also "
        f"starts those workers. woodelf's call on a data frame of {ROWS:,} rows, on that core, took "
        f"{duration(peer_seconds)}, and its values differ from ours by {gap:.0e} at most. The target is 2× its rate. "
        "Memory is the peak of the private resident memory of all the service's processes."
    )
    page.table(["Run", "Rows", "Time", "Rows a second", "Against woodelf", "Memory"], rows)
    rate, growth = rates[2] / rates[1], peaks[2] / peaks[1]
    page.text(
        f"Ten times the rows run at {rate:.2f}× the rate (target 0.9× or more: {verdict(rate >= 0.9)}), "
        f"in {growth:.2f}× the memory (target 1.2× or less: {verdict(growth <= 1.2)})."
    )


def scaling(page, folder):
    loads, seconds = {"attributions": MANY_ROWS // 2, "decisions": 2_000}, {}
    with redis_server(folder) as broker, ExitStack() as stack:
        variables = {"ONNXPLAIN_BROKER_URL": broker.url, "ONNXPLAIN_DATA_DIR": folder / "data"}
        server = stack.enter_context(service(folder, **variables))
        for workers in (1, 2):
            stack.enter_context(Worker(folder / f"worker-{workers}.log", variables))
            for task, count in loads.items():
                # Enough chunks for each worker to load the model and its kernels.
                predict_preprocessed(server, start(server, MODEL, applicants(count // 5, workers), task=task))
                path = start(server, MODEL, applicants(count, 0), task=task, seed=workers)
                seconds[task, workers] = timed(predict_preprocessed, server, path)[0]
    page.text("## Two Celery workers")
    page.text(
        "From the 202 to `done`, with one process a worker and the store in a shared folder. The client, the API and "
        f"Redis share the machine's {os.cpu_count()} cores with the workers. The target is 1.7×."
    )
    rows = []
    for task, count in loads.items():
        ratio = (one := seconds[task, 1]) / (two := seconds[task, 2])
        rows.append([task, f"{count:,}", duration(one), duration(two), f"{ratio:.2f}×", verdict(ratio >= 1.7)])
    page.table(["Task", "Rows", "One worker", "Two workers", "Gain", "Target"], rows)


def interactive(page, folder):
    records = iter(harness.taiwan_records(30_000, 5).unique(maintain_order=True).to_dicts())
    with service(folder, ONNXPLAIN_WORKERS=os.cpu_count()) as server:
        connection = http.client.HTTPConnection(server.url.removeprefix("http://"))

        def ask():
            body = json.dumps({"records": [next(records)]}).encode()
            connection.request("POST", f"/v1/models/{MODEL}/attributions", body, {"Content-Type": "application/json"})
            assert not json.loads(connection.getresponse().read())["results"][0]["cached"]

        def trips(count):
            connection.close()  # The server may have closed it for being idle.
            return np.quantile([time.sleep(0.005) or timed(ask)[0] for _ in range(count)], [0.5, 0.95, 0.99])

        trips(50)
        idle = trips(400)
        path = start(server, MODEL, applicants(MANY_ROWS, 0), task="attributions")
        poll(server, path, lambda job: job["done"])
        busy = trips(400)
        assert server.client.get(path).json()["state"] == "running"
    page.text("## Interactive requests during a job")
    page.text(
        "Uncached attributions of one record, 5 ms apart, while a job has a worker on every core. "
        f"The job raises the p95 {busy[1] / idle[1]:.1f}× (target 3× or less: {verdict(busy[1] <= 3 * idle[1])})."
    )
    page.table(["", "Median", "p95", "p99"], [["Idle", *map(duration, idle)], ["During a job", *map(duration, busy)]])


class Runtime(ClassifierMixin, BaseEstimator):
    """An ONNX graph for scikit-learn to call: without its ZipMap and on one thread, the fastest that it runs."""

    classes_ = np.array([0, 1])

    def __init__(self, model, path):
        self.model, self.path, options = model, path, onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        (probabilities,) = (node.input[0] for node in onnx.load(path).graph.node if node.op_type == "ZipMap")
        graph = model.engine.graph.part(model.features.ports, [probabilities])
        self.session = onnxruntime.InferenceSession(graph.SerializeToString(), options)

    def fit(self, rows, labels):
        raise NotImplementedError("It is fitted already, but scikit-learn looks for this method.")

    def predict_proba(self, rows):
        return self.session.run(None, {self.session.get_inputs()[0].name: rows})[0]


def importance(page, folder):
    frame = pl.read_csv(harness.zoo().parent / "data" / "taiwan_numeric.csv", infer_schema_length=None)
    frame, label, rows = frame.sample(LABELLED_ROWS, seed=0), frame.columns[-1], []
    table, options = frame.drop(label).to_numpy().astype(np.float32), {"label": label, "repeats": REPEATS}
    request = {"task": "importance", **options}
    with harness.one_core(), serve(folder) as server:
        for name in (MODEL, "taiwan_lgbm", "taiwan_mlp"):
            explainer = harness.explainer(name)
            by_us(explainer, frame.head(50), **options)  # loads the compiled kernels
            seconds, report = timed(by_us, explainer, frame, **options)
            server.upload(name, **files(name)).raise_for_status()
            predict_preprocessed(server, start(server, name, frame.head(50), **request))
            job_seconds = timed(lambda name=name: predict_preprocessed(server, start(server, name, frame, **request)))[
                0
            ]
            model = booster() if name == MODEL else Runtime(explainer.model, files(name)["model"])
            peer_seconds, theirs = timed(
                permutation_importance, model, table, frame[label], scoring="neg_log_loss", n_repeats=REPEATS
            )
            ours = {player.feature: player.importance for player in report.features}
            agreement = np.corrcoef([ours[column] for column in frame.columns[:-1]], theirs.importances_mean)[0, 1]
            ratios = (peer_seconds / seconds, peer_seconds / job_seconds)
            against = (f"{ratio:.1f}×, {verdict(ratio >= 2)}" for ratio in ratios)
            rows.append([name, *map(duration, (seconds, job_seconds, peer_seconds)), *against, f"{agreement:.3f}"])
    page.text("## Permutation importance")
    page.text(
        f"Log loss on {LABELLED_ROWS:,} rows with {REPEATS} shuffles, on one core. scikit-learn shuffles the 23 "
        "features; ours also shuffles the spec's groups and the correlated ones, and gives intervals. scikit-learn "
        f"calls XGBoost's own model for {MODEL}, and onnxruntime for the others. The job is timed from the upload to "
        "`done`. The target is 2×."
    )
    header = ["Model", "Ours, in process", "Ours, as a job", "scikit-learn", "In process", "As a job"]
    page.table([*header, "Correlation of the results"], rows)


def main(*chosen):
    page = Page("jobs", "Jobs", ["polars", "celery", "woodelf_explainer", "xgboost", "scikit-learn"])
    for part in (throughput, scaling, interactive, importance):
        if not chosen or part.__name__ in chosen:
            with tempfile.TemporaryDirectory() as folder:
                part(page, Path(folder))
    if not chosen:
        page.save()


if __name__ == "__main__":
    main(*sys.argv[1:])
