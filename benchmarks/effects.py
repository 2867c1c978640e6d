"""Partial dependence for every feature beside scikit-learn's, proofs of monotonicity, and a comparison of two models.

Needs scikit-learn, skl2onnx, onnxmltools and lightgbm. An argument sets the number of rows, for a trial.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import lightgbm
import numpy as np
import onnxmltools
import polars as pl
from onnxmltools.convert.common.data_types import FloatTensorType
from skl2onnx import to_onnx
from sklearn.ensemble import GradientBoostingClassifier, HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.inspection import partial_dependence
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from benchmarks import harness
from benchmarks.harness import Page, duration, timed, verdict
from onnxplain import Explainer
from onnxplain.reports import comparison, effects
from tests.server.jobs.client import poll, start
from tests.servers import serve

ROWS = 20_000
BACKGROUND_ROWS = 1_000
TARGET = 10
CURVES = {"scale": "probability", "attributions": False}
MODELS = {
    "LightGBM, 100 trees": lightgbm.LGBMClassifier(verbose=-1, n_jobs=1),
    "Histogram boosting, 100 trees": HistGradientBoostingClassifier(early_stopping=False, random_state=0),
    "Gradient boosting, 100 trees of depth 3": GradientBoostingClassifier(random_state=0),
    "Random forest, 100 trees of depth 10": RandomForestClassifier(max_depth=10, random_state=0),
    "Logistic regression": make_pipeline(StandardScaler(), LogisticRegression()),
    "Network, 32 and 16 units": make_pipeline(StandardScaler(), MLPClassifier((32, 16), max_iter=20, random_state=0)),
}


def training_data():
    frame = pl.read_csv(harness.zoo().parent / "data" / "taiwan_numeric.csv", infer_schema_length=None).head(10_000)
    return frame[:, :-1].to_numpy().astype(np.float32), frame[:, -1].to_numpy()


def exported(fitted, names):
    """Return the files of an upload."""
    if isinstance(fitted, lightgbm.LGBMClassifier):
        types = [("X", FloatTensorType([None, len(names)]))]
        graph = onnxmltools.convert_lightgbm(fitted, initial_types=types, zipmap=False)
    else:
        graph = to_onnx(fitted, np.zeros((1, len(names)), np.float32), options={"zipmap": False})
    return {
        "model": graph.SerializeToString(),
        "background": harness.taiwan_records(BACKGROUND_ROWS, 2).write_csv().encode(),
        "spec": json.dumps({"inputs": {"X": names}}).encode(),
    }


def loaded(files):
    return Explainer(files["model"], harness.taiwan_records(BACKGROUND_ROWS, 2), json.loads(files["spec"]))


def by_scikit_learn(fitted, rows, report, method):
    return [
        partial_dependence(fitted, rows, [at], custom_values={at: effect.grid}, method=method)["average"][0]
        for at, effect in enumerate(report.features)
    ]


def as_job(server, file):
    path = start(server, "model", file, task="effects", **CURVES)
    job = poll(server, path, lambda job: job["finished_at"] or time.sleep(0.01), 600)
    assert job["state"] == "done", job
    return server.client.get(f"{path}/summary").json()


def dependence(page, records, server):
    rows = records.to_numpy().astype(np.float32)
    table = []
    for name, estimator in MODELS.items():
        fitted = estimator.fit(*training_data())
        files = exported(fitted, records.columns)
        explainer = loaded(files)
        server.upload("model", **files).raise_for_status()
        effects(explainer, records.head(9), **CURVES)  # Kernels and the model are loaded now, on both paths.
        as_job(server, records.head(9).write_csv().encode())
        ours, report = timed(effects, explainer, records, **CURVES)
        job, _ = timed(as_job, server, records.write_csv().encode())
        brute, truth = timed(by_scikit_learn, fitted, rows, report, "brute")
        error = max(
            np.abs(each.partial_dependence - own).max() for each, own in zip(report.features, truth, strict=True)
        )
        recursion = "–"
        if isinstance(fitted, HistGradientBoostingClassifier | GradientBoostingClassifier):
            recursion = duration(timed(by_scikit_learn, fitted, rows, report, "recursion")[0])
        attributed = duration(timed(effects, explainer, records)[0]) if explainer.info.exact_scales else "–"
        against = [f"{duration(own)}, {brute / own:.1f}×, {verdict(brute / own >= TARGET)}" for own in (ours, job)]
        table.append([name, duration(brute), *against, f"{error:.0e}", recursion, attributed])
        print(table[-1], flush=True)
    points = sum(len(effect.grid) for effect in report.features)
    page.text(
        f"Partial dependence of the probability on all {records.width} features of {len(records):,} applicants, at the "
        f"same {points} grid values, on one core. The target is {TARGET}× scikit-learn's `brute`. Our times include "
        "checking the rows, the grids and the intervals, and a job's include sending the file and fetching the report."
    )
    header = [
        "Model",
        "`brute`",
        "Python",
        "As a job",
        "Largest difference",
        "`recursion`",
        "Python, with attributions",
    ]
    page.table(header, table)
    page.text(
        "`recursion` answers another question. It reads no rows, weighs each branch by the training rows that took it, "
        "and gives log-odds only. So it says nothing of this file or its slices, and differs from `brute` where "
        "features are correlated. The last column is the default report: log-odds where they are exact, with Shapley "
        f"values for every row against {BACKGROUND_ROWS:,} background rows."
    )


def monotonicity(page, records):
    claims = {
        name: "increasing" if name.startswith("PAY_") and "AMT" not in name else "decreasing"
        for name in records.columns
    }
    signs = [1 if way == "increasing" else -1 for way in claims.values()]
    table = []
    for name, constraints in {"with the constraints": signs, "without": None}.items():
        fitted = lightgbm.LGBMClassifier(n_estimators=500, monotone_constraints=constraints, verbose=-1, n_jobs=1)
        explainer = loaded(exported(fitted.fit(*training_data()), records.columns))
        seconds, report = timed(effects, explainer, records, features=[], monotone=claims)
        statuses = [check.status for check in report.monotone]
        table.append([name, duration(seconds), *map(statuses.count, ("proved", "violated", "not_found"))])
    page.text(f"Monotonicity in all {len(claims)} features of LightGBM with 500 trees, on the same rows.")
    page.table(["Trained", "Time", "Proved", "Violated", "Not found"], table)


def compared(page, records):
    this = harness.explainer("taiwan_lgbm")
    other = harness.explainer("taiwan_xgb")
    comparison(this, records.head(50), against=other)
    table = []
    for name, own, advice in [
        ("without advice", records, False),
        ("with advice", records.head(len(records) // 20), True),
    ]:
        seconds, report = timed(comparison, this, own, against=other, advice=advice)
        table.append([name, f"{len(own):,}", report.advised or "–", duration(seconds), f"{len(own) / seconds:,.0f}"])
    page.text("A comparison of the zoo's LightGBM and XGBoost models, in Python.")
    page.table(["Comparison", "Rows", "Rows advised", "Time", "Rows a second"], table)


def main(count):
    page = Page("effects", "Effects and comparisons", ["scikit-learn", "lightgbm"])
    records = harness.taiwan_records(count, 1)
    with tempfile.TemporaryDirectory() as folder, harness.one_core(), threadpool_limits(1):
        with serve(Path(folder)) as server:
            dependence(page, records, server)
        monotonicity(page, records)
        compared(page, records)
    if count == ROWS:
        page.save()


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else ROWS)
