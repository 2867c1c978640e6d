"""Effects and comparisons are the same as a job, on Celery, as a command and in Python."""

import json
import subprocess

import numpy as np
import polars as pl
import pytest

from onnxplain import Explainer
from onnxplain.reports import comparison, effects
from onnxplain.server.keys import Role, add_key
from tests import graphs
from tests.server.jobs.client import Worker, poll, send, start
from tests.servers import ONNXPLAIN, environment, redis_server, serve

ROWS = np.random.default_rng(0).normal(size=(120, 3)).round(2)
RECORDS = pl.DataFrame(ROWS, ["x1", "x2", "x3"]).with_columns(bad=1 * (ROWS[:, 0] > 0), region=1 * (ROWS[:, 2] > 0))
MODELS = {
    name: {
        "model": graphs.linear(weights, last="Sigmoid"),
        "background": RECORDS.write_csv().encode(),
        "spec": json.dumps(graphs.spec(features, decision={"approve_if": "<", "threshold": 0.5})).encode(),
    }
    for name, weights, features in [("old", [2, -1], ["x1", "x2"]), ("new", [1, 1], ["x1", "x3"])]
}
EFFECTS = {"monotone": {"x1": "increasing", "x2": "increasing"}}


def figures(report):
    own = ("provenance", "against", "retained_id", "other_models")
    return {name: value for name, value in report.items() if name not in own}


@pytest.fixture(scope="module")
def expected():
    old, new = (Explainer(files["model"], RECORDS, json.loads(files["spec"])) for files in MODELS.values())
    reports = {
        "effects": effects(old, RECORDS, by="region", **EFFECTS),
        "comparison": comparison(old, RECORDS, against=new, label="bad", by="region"),
    }
    return {task: figures(report.model_dump(mode="json")) for task, report in reports.items()}


def assert_jobs_give(server, expected):
    for name, files in MODELS.items():
        server.upload(name, **files).raise_for_status()
    for task, options in {"effects": EFFECTS, "comparison": {"against": "new", "label": "bad"}}.items():
        path = start(server, "old", RECORDS, task=task, retain=True, **options)
        job = poll(server, path)
        assert job["state"] == "done", job
        assert figures(server.client.get(f"{path}/summary", params={"by": "region"}).json()) == expected[task]
        report = server.client.get(f"{path}/summary").json()
        assert server.client.get(f"/v1/explanations/{report['retained_id']}").json() == report
        chart = server.client.get(f"{path}/chart.svg").text
        assert "<svg" in chart
        assert server.client.get(f"/v1/explanations/{report['retained_id']}/chart.svg").text == chart
        assert "<svg" in server.client.get(f"/console/jobs/{job['id']}").text


def test_as_jobs_for_a_key_that_is_allowed_both_models(tmp_path, expected):
    limits = {"admin": None, "old": ["old"]}
    keys = {name: add_key(tmp_path / "keys.json", name, list(Role), limit) for name, limit in limits.items()}
    with serve(tmp_path, ONNXPLAIN_KEYS_FILE=tmp_path / "keys.json") as server:
        server.client.headers["Authorization"] = f"Bearer {keys['admin']}"
        assert_jobs_give(server, expected)
        refused = send(server, "old", RECORDS.drop("x3"), task="comparison", against="new")
        assert (refused.status_code, "other model" in refused.text) == (422, True)
        server.client.headers["Authorization"] = f"Bearer {keys['old']}"
        assert send(server, "old", RECORDS, task="comparison", against="new").status_code == 403


def test_on_celery(tmp_path, expected):
    with redis_server(tmp_path) as redis:
        variables = {"ONNXPLAIN_BROKER_URL": redis.url, "ONNXPLAIN_DATA_DIR": tmp_path / "data"}
        with serve(tmp_path, **variables) as server, Worker(tmp_path / "worker.log", variables):
            assert_jobs_give(server, expected)


@pytest.mark.parametrize("task", ["effects", "comparison"])
def test_as_a_command(tmp_path, expected, task):
    for name, files in MODELS.items():
        (tmp_path / f"{name}.onnx").write_bytes(files["model"])
        (tmp_path / f"{name}.json").write_bytes(files["spec"])
    RECORDS.write_csv(tmp_path / "rows.csv")
    command = f"explain old.onnx rows.csv --spec old.json --background rows.csv -o report.json --task {task}"
    if task == "comparison":
        command += " --against new.onnx --against-spec new.json --label bad"
    request = json.dumps({"by": "region"} | (EFFECTS if task == "effects" else {}))
    subprocess.run([ONNXPLAIN, *command.split(), "--request", request], cwd=tmp_path, env=environment(), check=True)
    assert figures(json.loads((tmp_path / "report.json").read_text())) == expected[task]
