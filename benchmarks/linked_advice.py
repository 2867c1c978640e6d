"""Advice for models of several sums, or of trees and terms, beside the first release."""

import json
import os
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl
from skl2onnx import to_onnx
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import GradientBoostingClassifier, VotingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks import harness
from benchmarks.grid import models as grid
from benchmarks.harness import Page, duration, median_seconds, timed
from onnxplain import Explainer
from tests.linked_models import with_knots_on_margins
from tests.servers import serve

FIRST_RELEASE = "cd12933"
APPLICANTS = int(os.environ.get("APPLICANTS", "12"))
EARLIER_APPLICANTS = min(APPLICANTS, 3)
TRAINING_ROWS = 4_000
FRESH_SEED = 613
# It prints the seconds and the status for each applicant.
IN_FIRST_RELEASE = """
import json, sys, time
from tests.linked_models import with_knots_on_margins
from onnxplain import Explainer
explainer = Explainer("model.onnx", "background.csv", "spec.json")
for record in json.load(sys.stdin):
    start = time.perf_counter()
    status = explainer.counterfactuals([record])[0].status
    print(time.perf_counter() - start, status)
"""


def movable(frame, names, steps):
    """Let each feature move either way within its range, in about so many steps."""
    features = {}
    for name in names:
        low, high = float(frame[name].min()), float(frame[name].max())
        step = max(1, 10 ** round(np.log10((high - low) / steps)))
        features[name] = {"min": low, "max": high, "action": {"direction": "any", "step": step}}
    return features


def from_folder(folder, decision=None, **more_features):
    """Return the graph, the applicants and the spec of a stored model, with more actions."""
    spec = json.loads((folder / "spec.json").read_text())
    spec["features"] = spec.get("features", {}) | more_features
    spec["decision"] = decision or spec["decision"]
    return (folder / "model.onnx").read_bytes(), pl.read_csv(folder / "background.csv", infer_schema_length=None), spec


def taiwan(folder, *, is_wide):
    if not is_wide:
        return from_folder(folder)
    wide = json.loads((harness.zoo() / "taiwan_xgb" / "spec-wide.json").read_text())["features"]
    names = pl.read_csv(folder / "background.csv", n_rows=1).columns
    actions = {name: feature for name, feature in wide.items() if name in names and "action" in feature}
    return from_folder(folder, {"approve_if": "<", "threshold": 0.4}, **actions)


def lending():
    names = ["funded_amnt", "annual_inc", "inq_last_6mths", "revol_util", "total_bal_il", "all_util", "inq_last_12m"]
    features = movable(harness.background("lending_multiclass_lgbm"), names, 300)
    return from_folder(harness.zoo() / "lending_multiclass_lgbm", {"approve_if": ">=", "threshold": 0.3}, **features)


def synthetic(graph, frame, actions, step=5):
    action = {"min": 0, "max": 1_000, "action": {"direction": "any", "step": step, "max_change": 150}}
    spec = {
        "output": {"class": 1},
        "decision": {"approve_if": "<", "threshold": 0.5},
        "features": dict.fromkeys(frame.columns[:actions], action),
    }
    return graph.SerializeToString(), pl.DataFrame(frame[-500:].to_numpy(), list(frame), orient="row"), spec


def of_the_grid():
    frame, risk = grid.applicants(grid.TRAINING_ROWS + grid.RECORDS, 20)
    return synthetic(grid.multiclass(frame[: grid.TRAINING_ROWS], risk[: grid.TRAINING_ROWS])[1], frame, 6)


def fresh(estimator, classes, step=5):
    frame, risk = grid.applicants(TRAINING_ROWS + FRESH_SEED, 16)
    rows = frame.to_numpy()[:-500]
    with_knots_on_margins(estimator.fit(rows, grid.classes(risk[:-500], classes)))
    return synthetic(to_onnx(estimator, rows[:1], options={"zipmap": False}), frame, 12, step)


def cases():
    """By title, a function that gives the graph, the applicants and the spec."""
    zoo = harness.zoo()
    booster = GradientBoostingClassifier(n_estimators=80, max_depth=4, max_features=4, random_state=FRESH_SEED)
    linear = make_pipeline(StandardScaler(), LogisticRegression())
    vote = VotingClassifier([("trees", booster), ("linear", linear)], voting="soft", flatten_transform=False)
    return {
        "taiwan_calibrated_sigmoid": lambda: taiwan(zoo / "taiwan_calibrated_sigmoid", is_wide=False),
        "taiwan_calibrated_sigmoid, wide": lambda: taiwan(zoo / "taiwan_calibrated_sigmoid", is_wide=True),
        "lending_multiclass_lgbm": lending,
        "ebm_pairs, wide": lambda: taiwan(zoo.parent / "cases" / "ebm_pairs", is_wide=True),
        "stacking, wide": lambda: taiwan(zoo.parent / "cases" / "stacking", is_wide=True),
        "The grid's multiclass": of_the_grid,
        "Fresh: isotonic folds": lambda: fresh(CalibratedClassifierCV(booster, method="isotonic", cv=3), 2),
        "Fresh: linear softmax, 3,000 steps": lambda: fresh(linear, 3, step=0.1),
        "Fresh: soft vote, 3,000 steps": lambda: fresh(vote, 2, step=0.1),
    }


def saved(folder, graph, applicants, spec):
    folder.mkdir()
    (folder / "model.onnx").write_bytes(graph)
    (folder / "spec.json").write_text(json.dumps(spec))
    applicants.head(100).write_csv(folder / "background.csv")
    return {"model": folder / "model.onnx", "background": folder / "background.csv", "spec": folder / "spec.json"}


def summary(seconds, statuses):
    counts = Counter(statuses)
    proved = counts["optimal"] + counts["infeasible"]
    return [f"{proved} of {len(statuses)}", f"{duration(np.median(seconds))} / {duration(max(seconds))}"]


def in_python(explainer, records, robust):
    def status(record):
        return explainer.counterfactuals([record], robust=robust)[0].status

    status(records[-1])
    return summary(*zip(*(timed(status, record) for record in records), strict=True))


def over_http(server, files, records):
    path = f"/v1/models/{server.upload(**files).json()['id']}/counterfactuals"

    def post(record):
        server.client.post(path, json={"records": [record], "robust": True}).raise_for_status()

    return duration(median_seconds(post, records))


def in_first_release(source, folder, records):
    """The first applicant is run twice, and timed the second time."""
    ended = subprocess.run(
        [sys.executable, "-c", IN_FIRST_RELEASE],
        input=json.dumps([records[0], *records]),
        env=os.environ | {"PYTHONPATH": str(source / "service")},
        cwd=folder,
        capture_output=True,
        text=True,
        check=True,
    )
    seconds, statuses = zip(*map(str.split, ended.stdout.splitlines()[1:]), strict=True)
    return summary(list(map(float, seconds)), statuses)


def measure(server, source, folder, case):
    graph, applicants, spec = case()
    files = saved(folder, graph, applicants, spec)
    explainer = Explainer(**files)
    records = applicants.filter(~explainer.predict(applicants).approved).head(APPLICANTS).to_dicts()
    return [
        sum("action" in feature for feature in spec["features"].values()),
        *in_first_release(source, folder, records[:EARLIER_APPLICANTS]),
        *in_python(explainer, records, robust=False),
        *in_python(explainer, records, robust=True),
        over_http(server, files, records),
    ]


def main():
    warnings.simplefilter("ignore")
    page = Page("linked_advice", "Advice through a link")
    page.text(
        f"Three options for each of up to {APPLICANTS} declined applicants, one at a time, on one core. Times are the "
        f"median and the slowest. Proved means `optimal` or `infeasible`. Version 0.1.0 has no `robust`, and gets the "
        f"first {EARLIER_APPLICANTS} applicants. A wide spec takes its actions from taiwan_xgb's `spec-wide.json`."
    )
    with harness.one_core(), tempfile.TemporaryDirectory() as temporary:
        root = Path(temporary)
        archive = subprocess.run(["git", "archive", FIRST_RELEASE, "service"], capture_output=True, check=True)
        subprocess.run(["tar", "-x", "-C", root], input=archive.stdout, check=True)
        with serve(root) as server:
            rows = [
                [title, *measure(server, root, root / f"case{place}", case)]
                for place, (title, case) in enumerate(cases().items())
            ]
    header = ["Model", "Features that may change", "0.1.0, proved", "Time", "Plain, proved", "Time"]
    page.table([*header, "Robust, proved", "Time", "Robust over HTTP, median"], rows)
    page.save()


if __name__ == "__main__":
    main()
