"""A job, on one machine or on Celery, the console and the command line give what Python does."""

import json
from contextlib import ExitStack

import polars as pl
import pytest
from typer.testing import CliRunner

from onnxplain import demo
from onnxplain.cli import app
from onnxplain.demo.applicants import draw_applicants
from onnxplain.reports import drift, fairness
from tests.reports.populations.cases import lender
from tests.server.jobs.client import Worker, lines, poll, send, start
from tests.servers import redis_server, serve

APPLICANTS = draw_applicants(500)[0].with_columns(old=pl.col("age") > 50)
BEFORE = APPLICANTS[:300]
NOW = APPLICANTS[300:].with_columns((pl.col("card_use") + 30).clip(0, 100))
GROUPS = {"group": "housing", "reference": "own"}


@pytest.fixture(scope="module")
def server(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    with ExitStack() as stack:
        variables = {}
        if getattr(request, "param", None) == "celery":
            variables = {
                "ONNXPLAIN_BROKER_URL": stack.enter_context(redis_server(folder)).url,
                "ONNXPLAIN_STORE_URL": (folder / "store").as_uri(),
            }
        server = stack.enter_context(serve(folder, "--demo", **variables))
        if variables:
            stack.enter_context(Worker(folder / "worker.log", variables))
        yield server


def figures(report):
    """Flatten a report, but for what differs by interface."""
    whole = report if isinstance(report, dict) else report.model_dump(mode="json")

    def leaves(part, path):
        if not isinstance(part, dict | list):
            return {path: part}
        items = part.items() if isinstance(part, dict) else enumerate(part)
        return {name: leaf for key, item in items for name, leaf in leaves(item, f"{path}.{key}").items()}

    return leaves({name: part for name, part in whole.items() if name not in ("provenance", "retained_id")}, "")


def assert_same(found, expected):
    assert figures(found) == pytest.approx(figures(expected), abs=1e-9)


def send_both(server, records, reference, **request):
    files = {"records": records.write_csv().encode(), "reference": reference.write_csv().encode()}
    return server.client.post("/v1/models/demo/jobs", files=files, data={"request": json.dumps(request)})


def summary(server, path, **query):
    assert poll(server, path)["state"] == "done"
    return server.client.get(f"{path}/summary", params=query).raise_for_status().json()


def test_drift_against_a_file_is_sliced_charted_and_retained(server):
    path = send_both(server, NOW, BEFORE, task="drift", retain=True).headers["location"]
    report = summary(server, path)
    assert_same(report, drift(lender(), NOW, BEFORE))
    assert report["alerts"][0]["feature"] == "card_use"
    assert_same(summary(server, path, by="old"), drift(lender(), NOW, BEFORE, by="old"))
    assert "Credit card limit in use" in server.client.get(f"{path}/chart.svg?part=psi").text
    assert report["alt_text"] in server.client.get(f"/v1/explanations/{report['retained_id']}").text
    assert send_both(server, NOW, BEFORE, task="drift", retain=True).status_code == 200
    assert send_both(server, NOW, BEFORE[1:], task="drift", retain=True).headers["location"] != path


def test_json_holds_both_files(server):
    body = {"task": "drift", "reference": BEFORE.to_dicts(), "records": NOW.to_dicts()}
    path = server.client.post("/v1/models/demo/jobs", json=body).headers["location"]
    assert_same(summary(server, path), drift(lender(), NOW, BEFORE))


def test_what_cannot_work_is_refused_at_once(server):
    refusals = {
        "cannot be 'sex'": send(server, "demo", NOW, task="fairness", group="sex", reference="m"),
        "no row has": send(server, "demo", NOW, task="fairness", group="housing", reference="boat"),
        "In `reference`": send_both(server, NOW, BEFORE.drop("age"), task="drift"),
        "no second file": send_both(server, NOW, BEFORE, task="predictions"),
    }
    for words, response in refusals.items():
        assert response.status_code == 422 and words in response.json()["detail"]


def test_the_console_sends_and_shows_both(server):
    files = {"records": ("now.csv", NOW.write_csv()), "reference_file": ("before.csv", BEFORE.write_csv())}
    for task, words in {"drift": "over the reference&#39;s 300", "fairness": "no legal finding"}.items():
        page = server.client.post("/console/models/demo/jobs", files=files, data={"task": task, **GROUPS})
        address = page.headers["location"]
        poll(server, address.replace("console", "v1"))
        assert words in server.client.get(address).text


def test_fairness_is_a_job_that_lists_its_faulty_rows(server):
    records = NOW.with_columns(NOW["guarantor"].scatter(3, "perhaps"))
    path = start(server, "demo", records, task="fairness", by="old", **GROUPS)
    assert_same(summary(server, path), fairness(lender(), records, by="old", **GROUPS))
    assert [line["row"] for line in lines(server, path)] == [3]


@pytest.mark.parametrize("server", ["celery"], indirect=True)
def test_celery_workers_run_both(server):
    path = send_both(server, NOW, BEFORE, task="drift", by="old").headers["location"]
    assert_same(summary(server, path), drift(lender(), NOW, BEFORE, by="old"))
    path = start(server, "demo", NOW, task="fairness", **GROUPS)
    assert_same(summary(server, path), fairness(lender(), NOW, **GROUPS))


def test_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, content in zip(("model.onnx", "background.csv", "spec.json"), demo.build(), strict=True):
        (tmp_path / name).write_bytes(content)
    NOW.write_csv("now.csv")
    BEFORE.write_parquet("before.parquet")
    command = ["explain", "model.onnx", "now.csv", "--background", "background.csv", "--spec", "spec.json"]

    def run(*options):
        return CliRunner().invoke(app, [*command, *options], env={"COLUMNS": "300"})

    assert run("--task", "drift", "--reference", "before.parquet", "-o", "drift.json").exit_code == 0
    assert_same(json.loads((tmp_path / "drift.json").read_text()), drift(lender(), NOW, BEFORE))
    shown = run("--task", "fairness", "--request", json.dumps(GROUPS)).output
    assert "Gap between rent and own, by feature" in shown and "no legal finding" in shown
