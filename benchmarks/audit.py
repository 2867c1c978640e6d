"""An audit of 500 rows on taiwan_xgb through each interface, and the audit's figures for the zoo's models.

It needs the zoo, and xgboost and onnxmltools to train the twin. No peer audits an ONNX graph, so none is timed.
"""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.harness import Page, duration, explainer, timed, verdict, zoo
from onnxplain import Explainer
from onnxplain.audit import audit
from tests.server.jobs import client
from tests.servers import ONNXPLAIN, serve

TARGET_SECONDS = 60
MODELS = {
    "german_pipe_logreg": 500,
    "taiwan_woe_scorecard": 500,
    "hmeq_xgb_nan": 500,
    "hmeq_rf_nan": 500,
    "lending_regressor_rf": 500,
    "taiwan_rf_deep": 100,
    "taiwan_mlp": 100,
}


def train_twin():
    """Boost trees on the Taiwan data with its labels shuffled."""
    from onnxmltools import convert_xgboost
    from onnxmltools.convert.common.data_types import FloatTensorType
    from xgboost import XGBClassifier

    data = pl.read_csv(zoo().parent / "data" / "taiwan_numeric.csv", infer_schema_length=None)
    rows, labels = data.select(data.columns[:-1]).to_numpy(), data[data.columns[-1]].to_numpy()
    twin = XGBClassifier(n_estimators=300, max_depth=6, learning_rate=0.05)
    twin.fit(rows, np.random.default_rng(0).permutation(labels))
    return convert_xgboost(twin, initial_types=[("input", FloatTensorType([None, rows.shape[1]]))]).SerializeToString()


def in_python(files, records, twin):
    loaded = Explainer(twin, files["background"], files["spec"])
    return audit(Explainer(**files), records, label="default", shuffled_label_model=loaded)


def on_the_command_line(files, records, twin):
    options = ["--background", files["background"], "--spec", files["spec"], "--shuffled-label-model", twin]
    done = subprocess.run([ONNXPLAIN, "audit", files["model"], records, *options], capture_output=True, check=False)
    return {0: "pass", 3: "fail", 4: "incomplete"}[done.returncode]


def as_a_job(server, records):
    path = client.start(server, "model", records.read_bytes(), task="audit", shuffled_label_model="twin")
    client.poll(server, path, seconds=600)
    return server.client.get(f"{path}/summary").json()["verdict"]


def figure(check):
    return "" if check.figure is None else f"{check.figure:.2g}" + " **fail**" * (check.status == "fail")


def main():
    page, source = Page("audit", "The audit"), zoo() / "taiwan_xgb"
    files = {"model": source / "model.onnx", "background": source / "background.csv", "spec": source / "spec.json"}
    records = source / "labelled.csv"
    audit(explainer("taiwan_xgb"), records, rows=20)  # compiles the kernels, if this machine has not yet
    with tempfile.TemporaryDirectory() as scratch:
        (twin := Path(scratch, "twin.onnx")).write_bytes(train_twin())
        seconds, report = timed(in_python, files, records, twin)
        runs = {"Python, with loading": (seconds, report.verdict)}
        runs["Command line, with start-up"] = timed(on_the_command_line, files, records, twin)
        with serve(Path(scratch), "--workers", 2) as server:
            server.upload("model", **files).raise_for_status()
            server.upload("twin", **files | {"model": twin}).raise_for_status()
            runs["Job, from sending to the report"] = timed(as_a_job, server, records)
    page.text(f"## taiwan_xgb: {report.rows} rows, every check, a background of 2,000 rows, one run each")
    page.table(
        ["Interface", "Time", "Verdict", f"Under {TARGET_SECONDS} s"],
        [[name, duration(took), found, verdict(took < TARGET_SECONDS)] for name, (took, found) in runs.items()],
    )
    reports, times = {"taiwan_xgb": report}, [seconds]
    for name, rows in MODELS.items():
        loaded = explainer(name)
        took, reports[name] = timed(
            audit, loaded, zoo() / name / "labelled.csv", rows=rows, skip=["label_randomisation"]
        )
        times.append(took)
    page.text("## Shapley values, with the default limits\n\nOnly taiwan_xgb has a twin.")
    by_check = zip(*(each.checks for each in reports.values()), strict=True)
    page.table(
        ["Check", "Limit", *reports],
        [[row[0].name, f"{row[0].passes_if} {row[0].limit:g}", *map(figure, row)] for row in by_check]
        + [["Rows", "", *(each.rows for each in reports.values())], ["Time", "", *map(duration, times)]],
    )
    page.save()


if __name__ == "__main__":
    main()
