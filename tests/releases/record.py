"""Record what a release stored and answered, for later versions to be tested against.

    git worktree add ../released cd12933
    python -m tests.releases.record ../released

This serves that checkout's own code, and writes VERSION.tar.xz beside this file: its store, and its answers.
"""

import json
import sys
import tarfile
import tempfile
import tomllib
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
import polars as pl

from tests import graphs
from tests.server.jobs import client as jobs
from tests.servers import serve

APPLICANT = {
    "income": 42000,
    "debt": 21000,
    "loan_amount": 15000,
    "card_use": 70,
    "late_payments": 1,
    "years_employed": 2,
    "savings": 1500,
    "age": 34,
    "housing": "rent",
    "guarantor": "no",
}
RECORD = {"x1": 4, "x2": 3, "x3": 2}
SAMPLING = {"name": "shapley", "algorithm": "sampling", "budget": 2000}
METHODS = ["shapley", "integrated_gradients", "gradient", "gradient_x_input", "smoothgrad", "occlusion", "surrogate"]


def lender(graph, threshold, **parts):
    """x1 and x2 may fall, and share a reason's code. x3 cannot change."""
    action = {"direction": "decrease", "step": 0.5, "cost": 1}
    features = {
        "x1": {"action": action, "code": "A", "reason": {"en": "Too much", "zh": "过多"}},
        "x2": {"action": action | {"cost": 1.5}, "code": "A"},
        "x3": {"protected": True},
    }
    spec = {"decision": {"approve_if": "<", "threshold": threshold}, "features": features, **parts}
    return {"model": graph, "background": applicants(200).write_csv().encode(), "spec": json.dumps(spec).encode()}


def applicants(count):
    return pl.DataFrame(np.random.default_rng(0).integers(0, 10, (count, 3)) / 2, graphs.names(3))


def with_unread_input():
    model = onnx.load_from_string(graphs.linear([1, 0.5, 0.25]))
    model.graph.input.append(onnx.helper.make_tensor_value_info("id", onnx.TensorProto.FLOAT, [None, 1]))
    files = lender(model.SerializeToString(), 4, inputs={"X": graphs.names(3), "id": ["id"]})
    return files | {"background": applicants(200).with_row_index("id").write_csv().encode()}


def models():
    # The score passes only in a dip of x1, so advice on x1 fails if it is exceeded.
    dip = [(0, "LEQ", 2.0, 3.0, (0, "LEQ", 3.0, 0.0, 3.0)), (1, "LEQ", 1.0, 0.0, 2.0), (2, "LEQ", 1.0, 0.0, 0.02)]
    return {
        "dip": lender(graphs.ensemble(dip, 3), 3.5),
        "ruled": lender(graphs.linear([1, 0.5, 0.25]), 4, rules=["x3 < 2", "x2 >= 1"]),
        "smooth": lender(graphs.formula("Sigmoid(x1 * x2 / 8 + Tanh(x3) - 2)", 3), 0.4),
        "unread": with_unread_input(),
    }


def calls():
    """Yield a model, a task, a record and options."""
    for task in ("predictions", "attributions", "counterfactuals", "decisions"):
        yield "demo", task, APPLICANT, {}
        yield "demo", task, APPLICANT | {"card_use": 5, "debt": 1000}, {"locale": "zh"}
        yield "unread", task, RECORD | {"id": 7}, {}
    for model in ("dip", "ruled", "smooth"):
        yield model, "decisions", RECORD, {}
        yield model, "decisions", RECORD, {"locale": "zh", "count": 0, "baseline": "background"}
        yield model, "counterfactuals", RECORD, {"frozen": ["x1"]}
    for method in METHODS:
        yield "smooth", "attributions", RECORD, {"method": {"name": method}}
    yield "demo", "decisions", APPLICANT, {"locale": "zh", "max_changes": 1}
    yield "demo", "attributions", APPLICANT, {"method": SAMPLING | {"budget": 50_000}, "scale": "probability"}
    yield "demo", "attributions", APPLICANT, {"scale": "loss", "labels": [1], "grouped": True}
    yield "smooth", "attributions", RECORD, {"method": SAMPLING, "compare_baselines": ["approved"]}
    yield "smooth", "attributions", RECORD, {"method": {"name": "occlusion", "replacement": "conditional"}}
    yield (
        "dip",
        "attributions",
        RECORD,
        {"method": {"interactions": True}, "baseline": {"records": [RECORD | {"x1": 3}]}},
    )
    yield "unread", "attributions", RECORD | {"id": 7}, {"method": SAMPLING}
    yield (
        "unread",
        "attributions",
        RECORD | {"id": 7},
        {"method": {"interactions": True}, "compare_baselines": ["median"]},
    )
    yield "unread", "counterfactuals", RECORD | {"id": 7}, {"frozen": ["id"]}


def job_requests():
    """Yield a model, a table and a request. Most rows are approved, so that advice too is quick and keeps no JSON."""
    approved = pl.DataFrame([{"x1": 2.5, "x2": 0.5, "x3": 0.5}] * 150)
    table = pl.concat([applicants(8), pl.DataFrame([RECORD]).cast(pl.Float64), approved])
    table = table.with_columns(bad=pl.col("x1") * 2)
    for task in ("predictions", "attributions", "counterfactuals", "decisions"):
        yield "dip", table, {"task": task}
    yield "ruled", table, {"task": "decisions"}
    yield "dip", table, {"task": "decisions", "count": 0, "locale": "zh"}
    yield "unread", table.with_row_index("id"), {"task": "decisions", "count": 0}
    yield "demo", pl.DataFrame([APPLICANT | {"card_use": use} for use in range(0, 100, 20)]), {"task": "decisions"}
    yield "dip", table, {"task": "importance", "label": "bad"}
    yield "dip", applicants(20), {"task": "audit"}


def record_answers(server):
    for name, files in models().items():
        assert (response := server.upload(name, **files)).is_success, response.text
    results = []
    for model, task, record, options in calls():
        response = server.client.post(
            f"/v1/models/{model}/{task}", json={"records": [record], "retain": True} | options
        )
        assert response.is_success, response.text
        results += response.json()["results"]
    finished = []
    for model, table, request in job_requests():
        path = jobs.start(server, model, table, **request)
        assert jobs.poll(server, path)["state"] == "done"
        job = {"path": path, "task": request["task"], "summary": server.client.get(f"{path}/summary").json()}
        if request["task"] not in ("importance", "audit"):
            job["csv"] = server.client.get(f"{path}/results?format=csv").text
            job["rows"] = jobs.lines(server, path)[:10]
        finished.append(job)
    return {"models": server.client.get("/v1/models").json()["models"], "results": results, "jobs": finished}


@contextmanager
def recording(checkout, suffix=""):
    """Yield a folder, and the variables that run the checkout's code. Then archive the store and the JSON files."""
    version = tomllib.loads((checkout / "pyproject.toml").read_text())["project"]["version"]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        # The package reads its version from its metadata, and must not find the installed one's.
        metadata = folder / f"onnxplain-{version}.dist-info"
        metadata.mkdir()
        (metadata / "METADATA").write_text(f"Name: onnxplain\nVersion: {version}\n")
        yield folder, {"PYTHONPATH": f"{folder}:{checkout / 'service'}"}
        with tarfile.open(Path(__file__).with_name(f"{version}{suffix}.tar.xz"), "w:xz") as archive:
            for path in [folder / "data", *folder.glob("*.json")]:
                archive.add(path, path.name, filter=lambda file: file.replace(uname="", gname="", deep=False))


def main(checkout):
    with recording(checkout) as (folder, variables), serve(folder, "--demo", **variables) as server:
        (folder / "answers.json").write_text(json.dumps(record_answers(server)))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
