"""Decisions over HTTP, beside the bare Shapley values of shap and shapiq. It needs the peers of benchmarks.shapley."""

import http.client
import json
import tempfile
import warnings
from pathlib import Path

import numpy as np
import polars as pl
import shap
import shapiq

from benchmarks import harness
from benchmarks.harness import Page, duration, median_seconds, timed, verdict
from benchmarks.shapley import native_model
from onnxplain import Explainer
from onnxplain.engine.background.baselines import choose_baseline
from tests.servers import serve

MODEL = "taiwan_xgb"
FRESH_APPLICANTS = 300
MEDIAN_TARGETS = {"spec.json": 0.03, "spec-wide.json": 0.1}  # seconds


def round_trips(server, spec, records, **options):
    """Time uncached requests on one connection, from writing the JSON to having read the answer's."""
    folder = harness.zoo() / MODEL
    upload = server.upload(model=folder / "model.onnx", spec=folder / spec, background=folder / "background.csv")
    path = f"/v1/models/{upload.json()['id']}/decisions"
    connection = http.client.HTTPConnection(server.url.removeprefix("http://"))

    def ask(record):
        body = json.dumps({"records": [record], **options}).encode()
        connection.request("POST", path, body, {"Content-Type": "application/json"})
        (result,) = json.loads(connection.getresponse().read())["results"]
        assert (result["outcome"], result["cached"]) == ("decline", False)

    return np.array([timed(ask, record)[0] for record in records])


def with_options(page, server, records):
    table = []
    for spec in ("spec.json", "spec-wide.json"):
        median, p95, slowest = np.quantile(round_trips(server, spec, records), [0.5, 0.95, 1])
        table.append([spec, *map(duration, (median, p95, slowest)), verdict(p95 < 0.25)])
    page.text("## Reasons and three options")
    page.table(["Spec", "Median", "p95", "Slowest", "Target: p95 under 250 ms"], table)


def proved_advice(page, records):
    folder = harness.zoo() / MODEL
    table = []
    for spec, target in MEDIAN_TARGETS.items():
        explainer = Explainer(folder / "model.onnx", folder / "background.csv", folder / spec)

        def status(record, explainer=explainer):
            return explainer.decide(record)[0].counterfactual.status

        status(records[0])
        seconds, statuses = zip(*(timed(status, record) for record in records), strict=True)
        proved = np.isin(statuses, ["optimal", "infeasible"]).mean()
        median, p95 = np.quantile(seconds, [0.5, 0.95])
        outcome = f"{duration(target)}, {verdict(proved >= 0.95 and median <= target)}"
        table.append([spec, f"{proved:.1%}", statuses.count("infeasible"), duration(median), duration(p95), outcome])
    page.text("## Advice that holds if exceeded")
    page.text(f"Default decisions in Python, for the {len(records)} applicants of `declined.csv`.")
    page.table(["Spec", "Proved", "Infeasible", "Median", "p95", "Target: 95% proved, at this median"], table)


def reasons_alone(page, server, explainer, records):
    native, baseline = native_model(MODEL), choose_baseline(explainer.model, "near_cutoff").rows
    masker, rows = shap.maskers.Independent(baseline, len(baseline)), explainer.encode(records)[0][:100]
    by_shap = shap.TreeExplainer(native, masker, feature_perturbation="interventional")
    by_shapiq = shapiq.TreeExplainer(native, mode="interventional", reference_dataset=baseline, backend="shapiq")
    peers = [
        median_seconds(lambda row: by_shap.shap_values(row, check_additivity=False), rows),
        median_seconds(by_shapiq.explain, rows),
    ]
    ours = {
        "HTTP": np.median(round_trips(server, "spec.json", records, count=0)),
        "Python": median_seconds(lambda record: explainer.decide(record, count=0)[0], records),
    }
    page.text("## Reasons alone")
    page.text(f"Medians with `count` 0. The peers run in process, on the same {len(baseline)} rows near the cut-off.")
    page.table(
        ["Through", "Ours", "shap", "shapiq", "Target: 2× the faster"],
        [
            [name, *map(duration, (time, *peers)), f"{min(peers) / time:.1f}×, {verdict(time <= min(peers) / 2)}"]
            for name, time in ours.items()
        ],
    )


def main():
    warnings.simplefilter("ignore")
    explainer, fresh = harness.explainer(MODEL), harness.taiwan_records(5_000, seed=2)
    fresh = fresh.filter(~explainer.predict(fresh).approved).head(FRESH_APPLICANTS)
    declined = pl.read_csv(harness.zoo() / MODEL / "declined.csv", infer_schema_length=None)
    records = pl.concat([declined, fresh], how="vertical_relaxed").unique(maintain_order=True).to_dicts()
    page = Page("decisions", "Decisions", ["shap", "shapiq"])
    page.text(
        f"{MODEL} with its whole background and the default options, for {len(records)} declined applicants: those of "
        "`declined.csv` and others from the Taiwan data. Each request is new to the cache, from the first after the "
        "upload. The client, the API and its worker share one core."
    )
    with harness.one_core(), tempfile.TemporaryDirectory() as folder, serve(Path(folder)) as server:
        with_options(page, server, records)
        proved_advice(page, declined.to_dicts())
        reasons_alone(page, server, explainer, records)
    page.save()


if __name__ == "__main__":
    main()
