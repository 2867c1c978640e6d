"""Shapley values through a link, beside version 0.1.0, and decisions on a multiclass model, beside the peers."""

import contextlib
import io
import json
import os
import statistics
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks import harness
from benchmarks.harness import Page, duration, median_seconds, timed
from onnxplain import Explainer

FIRST_RELEASE = "cd12933"
RECORDS, TIMED_RECORDS, APPLICANTS = 3, 9, 20
SIZES = (100, 2_000)
REFERENCE_SEEDS = 12
DEFAULT_BUDGET, SMALL_BUDGET, ENUMERATING_BUDGET = 100_000, 40_000, 10_000_000
ZOO = {"taiwan_xgb": "probability", "taiwan_calibrated_sigmoid": "probability", "lending_multiclass_lgbm": "logit"}


def load(folder, rows):
    background, records = (
        pl.read_csv(folder / f"{name}.csv", infer_schema_length=None) for name in ("background", "records")
    )
    return Explainer(folder / "model.onnx", background.head(rows), folder / "spec.json"), records.to_dicts()


def explain(explainer, records, scale, budget=DEFAULT_BUDGET):
    """Return the median time of a record and each one's values, after a record that pays for the set-up."""
    explainer.attribute(records[-1:], scale=scale, method={"budget": 5_000})
    runs = [timed(explainer.attribute, [record], scale=scale, method={"budget": budget}) for record in records[:-1]]
    return statistics.median(seconds for seconds, _ in runs), [batch.values[0].tolist() for _, batch in runs]


def as_first_release(cases):
    """Run in a process that imports 0.1.0."""
    found = []
    for folder, scale, rows in cases:
        explainer, records = load(Path(folder), rows)
        found.append(explain(explainer, records[: RECORDS + 1], scale))
    print(json.dumps(found))


def first_release(root, cases):
    archive = subprocess.run(["git", "archive", FIRST_RELEASE, "service"], capture_output=True, check=True)
    subprocess.run(["tar", "-x", "-C", root], input=archive.stdout, check=True)
    words = [sys.executable, "-m", "benchmarks.links", json.dumps(cases, default=str)]
    return json.loads(subprocess.check_output(words, env=os.environ | {"PYTHONPATH": str(root / "service")}))


def fresh_models(root):
    """Train models on data from a seed of their own, and return each one's folder and scale."""
    from skl2onnx import to_onnx
    from sklearn.calibration import CalibratedClassifierCV
    from sklearn.ensemble import GradientBoostingClassifier
    from sklearn.linear_model import LogisticRegression

    from tests.linked_models import with_knots_on_margins

    random = np.random.default_rng(8_128)
    rows = (random.normal(size=(3_000, 4)) @ random.normal(size=(4, 16)) / 2 + random.normal(size=(3_000, 16))).round(2)
    rows = rows.astype(np.float32)
    risk = rows @ random.normal(size=16) / 3 + rows[:, 0] * rows[:, 1] / 2 + random.logistic(size=len(rows))
    size = {"n_estimators": 150, "max_depth": 4, "max_features": 4, "subsample": 0.5, "random_state": 0}
    trees = GradientBoostingClassifier(**size)
    trained = {
        "boosting": (trees, risk > 1, "probability"),
        "isotonic folds": (CalibratedClassifierCV(trees, method="isotonic", cv=3), risk > 1, "probability"),
        "three classes": (GradientBoostingClassifier(**size), np.digitize(risk, [-1, 1]), "probability"),
        "logistic regression": (LogisticRegression(), risk > 1, "probability"),
    }
    frame = pl.DataFrame(rows)
    for name, (estimator, target, scale) in trained.items():
        folder = root / name
        folder.mkdir()
        fitted = with_knots_on_margins(estimator.fit(rows, target.astype(int)))
        graph = to_onnx(fitted, rows[:1], options={"zipmap": False})
        (folder / "model.onnx").write_bytes(graph.SerializeToString())
        (folder / "spec.json").write_text(json.dumps({"output": {"class": 1}}))
        frame.head(2_000).write_csv(folder / "background.csv")
        frame.tail(50).write_csv(folder / "records.csv")
        yield folder, scale


def over_http(server, files, task, records, **options):
    url = f"/v1/models/{server.upload(**files).raise_for_status().json()['id']}/{task}"

    def post(record):
        server.client.post(url, json={"records": [record], **options}).raise_for_status()

    post(records[-1])
    return median_seconds(post, records[:-1])


def reference_values(explainer, records, scale):
    """A series does not depend on the seed, so it is held against enumeration."""
    if explainer.attribute(records, scale=scale).estimate.algorithms[0] == "link_series":
        enumerated = explainer.attribute(records, scale=scale, method={"budget": ENUMERATING_BUDGET})
        assert enumerated.exact.all()
        return enumerated.values
    return np.mean([explainer.attribute(records, scale=scale, seed=1 + at).values for at in range(REFERENCE_SEEDS)], 0)


def attribution_rows(server, folder, scale, rows, earlier):
    explainer, records = load(folder, rows)
    records = records[: TIMED_RECORDS + 1]
    budgets = [DEFAULT_BUDGET] if rows == SIZES[0] else [DEFAULT_BUDGET, SMALL_BUDGET]
    runs = [explain(explainer, records, scale, budget) for budget in budgets]
    truth = reference_values(explainer, records[:RECORDS], scale)

    def error(found):
        return f"{np.mean(np.linalg.norm(found[:RECORDS] - truth, axis=1) / np.linalg.norm(truth, axis=1)):.2g}"

    background = pl.read_csv(folder / "background.csv", infer_schema=False).head(rows).write_csv().encode()
    files = {"model": folder / "model.onnx", "spec": folder / "spec.json", "background": background}
    for budget, (seconds, values) in zip(budgets, runs, strict=True):
        http = over_http(server, files, "attributions", records, scale=scale, method={"budget": budget})
        times = [duration(earlier[0]), duration(seconds), f"{earlier[0] / seconds:.3g}×", duration(http)]
        yield [folder.name, scale, f"{rows:,}", f"{budget:,}", *times, error(earlier[1]), error(values)]


def decision_rows(server, folder):
    import joblib

    from benchmarks.grid import models
    from benchmarks.grid.peers import Case, peers_for

    models.save("multiclass", folder)
    files = {name.partition(".")[0]: folder / name for name in ("model.onnx", "background.csv", "spec.json")}
    explainer, case = Explainer(*files.values()), Case(folder)
    frame = joblib.load(folder / "records.joblib").drop(columns="label")[:1_000]
    declined = frame[case.risk(case.array(frame)) >= 0.5][: APPLICANTS + 1]
    records = declined.to_dict("records")
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        peers = peers_for("multiclass", "decisions")["shapiq and DiCE"](case)
        peers(declined[-1:])
        theirs = median_seconds(peers, [declined[at : at + 1] for at in range(APPLICANTS)])
    for title, count in (("Reasons alone", 0), ("Reasons and advice", 3)):
        explainer.decide(records[-1:], count=count)[0]
        ours = median_seconds(lambda record, count=count: explainer.decide([record], count=count)[0], records[:-1])
        http = over_http(server, files, "decisions", records, count=count)
        yield [
            title,
            duration(ours),
            duration(http),
            *([duration(theirs), f"{theirs / ours:.2g}×"] if count else ["", ""]),
        ]


def main():
    from tests.servers import serve

    page = Page("links", "Shapley values through a link", ["shapiq", "dice-ml"])
    page.text(
        f"One record at a time, on one core. 0.1.0 always has the default budget of {DEFAULT_BUDGET:,}. Times are "
        f"medians, after a first call. The error is the mean relative L2 distance, over {RECORDS} records, from the "
        f"mean of {REFERENCE_SEEDS} estimates through the link with other seeds, whose own error it includes. For the "
        "logistic regression it is from enumeration. The last four models are trained by this script."
    )
    with harness.one_core(), tempfile.TemporaryDirectory() as temporary:
        root = Path(temporary)
        models = [(harness.zoo() / name, scale) for name, scale in ZOO.items()]
        cases = [(folder, scale, rows) for folder, scale in models for rows in SIZES]
        cases += [(folder, scale, SIZES[0]) for folder, scale in fresh_models(root)]
        earlier = first_release(root, cases)
        with serve(root) as server:
            pairs = zip(cases, earlier, strict=True)
            rows = [row for case, before in pairs for row in attribution_rows(server, *case, before)]
            header = ["Model", "Scale", "Background rows", "Budget", "0.1.0", "Python", "Speed-up", "HTTP"]
            page.table([*header, "Error of 0.1.0", "Error"], rows)
            page.text(f"Decisions for {APPLICANTS} declined applicants on [the grid's](grid.md) multiclass model:")
            header = ["Call", "Python", "HTTP", "shapiq and DiCE", "Speed-up in Python"]
            page.table(header, list(decision_rows(server, root / "multiclass")))
    page.save()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    as_first_release(json.loads(sys.argv[1])) if sys.argv[1:] else main()
