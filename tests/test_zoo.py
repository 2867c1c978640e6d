"""Real exported credit models, uploaded as their exporters wrote them."""

import os
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from onnxplain import Explainer

MODELS = sorted(path.parent.name for path in Path(os.environ.get("ONNXPLAIN_ZOO", "none")).glob("*/model.onnx"))
REFUSED_ON_SIGHT = {"taiwan_catboost_bias"}
# A forest trained on missing values, and a scaler before trees that sends a few rows down another branch.
REFUSED_BY_CHECK = {"hmeq_rf_nan": "Only rows with missing values", "south_german_pipe_gbm": "behind a scaler"}
ALGORITHMS = {"logreg": "additive", "scorecard": "additive", "calibrated": "link_sampling"}
ALGORITHMS |= dict.fromkeys(["mlp", "svc", "torch"], "sampling")


def files_of(folder):
    files = {"model": "model.onnx", "background": "background.csv", "spec": "spec.json", "weights": "model.onnx.data"}
    return {part: folder / name for part, name in files.items() if (folder / name).exists()}


def check_file(folder):
    native = pl.read_csv(folder / "native_predictions.csv")
    prediction = native.to_series(0 if "multiclass" in folder.name else -1)
    return (
        pl.read_csv(folder / "labelled.csv", infer_schema=False)
        .with_columns(prediction=prediction)
        .write_csv()
        .encode()
    )


@pytest.mark.parametrize("name", MODELS or ["none"])
def test_a_model_is_refused_if_its_export_is_wrong_and_otherwise_explained(zoo, demo_server, name):
    files = files_of(zoo / name)
    held = demo_server.upload(**files) if name in REFUSED_BY_CHECK else None
    upload = demo_server.upload(**files, check=check_file(zoo / name))
    if name in REFUSED_ON_SIGHT:
        assert (upload.status_code, upload.json()["code"]) == (422, "wrong_export")
        assert "boost_from_average=False" in demo_server.upload(**files).json()["detail"]
        return
    if name in REFUSED_BY_CHECK:
        assert (upload.status_code, upload.json()["code"]) == (422, "export_mismatch")
        assert upload.json()["errors"][0]["record"] is not None
        assert REFUSED_BY_CHECK[name] in upload.json()["detail"]
        assert REFUSED_BY_CHECK[name] in demo_server.upload(**files).json()["detail"]
        upload = held
    else:
        assert upload.json()["export_check"] == "passed"
    url = f"/v1/models/{upload.json()['id']}"
    records = pl.read_csv(zoo / name / "records.csv", infer_schema_length=None).head(2).to_dicts()

    def explain(**options):
        return demo_server.client.post(f"{url}/attributions", json={"records": records, **options}).json()["results"]

    expected = next((algorithm for word, algorithm in ALGORITHMS.items() if word in name), "tree")
    for result in explain(method={"budget": 5_000}):
        assert (result["provenance"]["algorithm"], result["exact"]) == (expected, "sampling" not in expected)
        assert abs(result["completeness_residual"]) < 5e-5
        assert {player["feature"] for player in result["attributions"]} == set(records[0])
    if expected != "sampling":  # the estimator shares only onnxruntime with the exact paths
        exact = explain(baseline="median")
        sampled = explain(baseline="median", method={"algorithm": "sampling", "budget": 2_000})
        for ours, theirs in zip(exact, sampled, strict=True):
            ours, theirs = (
                sorted(result["attributions"], key=lambda player: player["feature"]) for result in (ours, theirs)
            )
            gaps = np.array([abs(a["attribution"] - b["attribution"]) for a, b in zip(ours, theirs, strict=True)])
            errors = [np.hypot(a["std_error"] or 0, b["std_error"]) for a, b in zip(ours, theirs, strict=True)]
            assert (gaps < 5 * np.array(errors) + 2e-5).all()
    assert demo_server.client.delete(url).is_success


@pytest.mark.parametrize("name", sorted(set(MODELS) - REFUSED_ON_SIGHT) or ["none"])
def test_a_small_or_one_sided_background_raises_no_false_alarm(zoo, name):
    model, spec = zoo / name / "model.onnx", zoo / name / "spec.json"
    frame = pl.read_csv(zoo / name / "background.csv", infer_schema=False)
    first = Explainer(model, frame.head(50), spec)
    outputs = first.predict(frame, class_=first.info.spec.output.class_ or (first.info.classes or [None])[-1]).outputs
    riskiest = Explainer(model, frame[np.argsort(outputs)[-len(frame) // 5 :]], spec)
    codes = {warning.code for warning in first.info.warnings + riskiest.info.warnings}
    assert not codes & {"wrong_export", "wrong_column_order", "wrong_category_codes", "scores_reversed"}
