import json

import numpy as np
import polars as pl
import pytest

from onnxplain import demo
from tests import graphs
from tests.server.jobs.client import lines, poll, send, start

SPEC = graphs.spec(2, decision={"approve_if": "<", "threshold": 0.5})
ROWS = np.random.default_rng(0).normal(size=(200, 2)).round(2)
FILE = pl.DataFrame(
    {
        "id": ["=cmd()", *(f"{number:04}" for number in range(1, 200))],
        "X2": ROWS[:, 1],
        "x1": [*map(str, ROWS[:3, 0]), "high", *map(str, ROWS[4:, 0])],
        "status": ["new", "old"] * 100,
        "output": "theirs",
        "bad": (ROWS[:, 0] > 0).astype(int),
    }
)
GOOD = np.arange(200) != 3


@pytest.fixture(scope="module")
def server(demo_server):
    return demo_server


@pytest.fixture(scope="module")
def model(server):
    """The logit is 2·x1 − x2, and the background is zero."""
    files = {"background": b"x1,x2\n0,0\n", "spec": json.dumps(SPEC).encode()}
    return server.upload(model=graphs.linear([2, -1], last="Sigmoid"), **files).json()["id"]


@pytest.fixture(scope="module")
def job(server, model):
    path = start(server, model, FILE, task="attributions", label="bad")
    poll(server, path)
    return path


def shared(result):
    return {name: value for name, value in result.items() if name not in ("id", "cached", "row", "columns")}


def test_a_bad_row_gets_its_own_error_and_the_rest_equal_direct_requests(server, model, job):
    status, results = server.client.get(job).json(), lines(server, job)
    assert [status[name] for name in ("state", "total", "done", "failed", "progress")] == ["done", 200, 200, 1, 1]
    assert [result["row"] for result in results] == list(range(200))
    (fault,) = results.pop(3)["error"]["errors"]
    assert (fault["record"], fault["feature"], "'high' is not a number" in fault["message"]) == (3, "x1", True)
    direct = server.client.post(f"/v1/models/{model}/attributions", json={"records": graphs.records(ROWS[GOOD])})
    assert list(map(shared, results)) == list(map(shared, direct.json()["results"]))
    assert results[1]["columns"]["id"] == "0001"


def test_pages_hold_the_same_rows(server, job):
    pages, offset = [], 0
    while offset is not None:
        page = server.client.get(f"{job}/results", params={"offset": offset, "limit": 80}).json()
        pages, offset = [*pages, page["results"]], page["next"]
    assert list(map(len, pages)) == [80, 80, 40]
    assert [result for page in pages for result in page] == lines(server, job)


def test_flat_files_pass_columns_through_and_hold_no_formula(server, job):
    table = pl.read_parquet(server.client.get(f"{job}/results?format=parquet").content)
    assert table.columns[:7] == ["row", "id", "status", "input.output", "bad", "error", "output"]
    assert table["id"].equals(FILE["id"])
    assert table["error"].is_null().to_list() == table["output"].is_not_null().to_list() == GOOD.tolist()
    np.testing.assert_allclose(table.filter(GOOD)["attribution.x1", "attribution.x2"], ROWS[GOOD] * [2, -1], atol=1e-5)
    text = pl.read_csv(server.client.get(f"{job}/results?format=csv").content, schema=table.schema)
    assert text["id"][0] == "'=cmd()"
    assert text.drop("warnings")[1:].equals(table.drop("warnings")[1:])


def test_the_summary_describes_the_attributions_overall_and_by_slice(server, job):
    summary = server.client.get(f"{job}/summary?by=status").json()
    assert (summary["rows"], summary["complete"], summary["recourse"]) == (199, True, None)
    assert [part["name"] for part in summary["slices"]] == ["new", "old"]
    for figures, rows in ((summary, GOOD), (summary["slices"][1], GOOD & (np.arange(200) % 2 == 1))):
        first, values = figures["features"][0], 2 * ROWS[rows, 0]
        assert (first["feature"], figures["rows"]) == ("x1", rows.sum())
        found = [first["mean"], first["mean_absolute"], first["quantiles"]["p95"]]
        assert found == pytest.approx([values.mean(), abs(values).mean(), np.percentile(values, 95)], abs=1e-5)
        assert first["interval"][0] < first["mean"] < first["interval"][1]
    errors = {part["name"]: part["rows"] for part in server.client.get(f"{job}/summary?by=error_type").json()["slices"]}
    assert errors["false_positive"] == (GOOD & (ROWS @ [2, -1] >= 0) & (ROWS[:, 0] <= 0)).sum()
    assert "Did you mean 'status'" in server.client.get(f"{job}/summary?by=stats").json()["detail"]


def test_the_same_file_and_request_give_the_same_job_and_polling_it_is_cheap(server, model, job):
    again = send(server, model, FILE, task="attributions", label="bad", seed=0)
    assert (again.status_code, again.headers["location"]) == (200, job)
    assert job in [f"/v1/jobs/{listed['id']}" for listed in server.client.get("/v1/jobs").json()["jobs"]]
    assert server.client.get(job, headers={"If-None-Match": server.client.get(job).headers["etag"]}).status_code == 304


def test_a_list_of_records_with_lists_beside_it(server, model):
    call = {"records": graphs.records(ROWS[:2]), "references": ["a", "b"], "scale": "loss", "labels": [1, 0]}
    sent = server.client.post(f"/v1/models/{model}/jobs", json={"task": "attributions", **call})
    assert sent.status_code == 202, sent.text
    poll(server, path := sent.headers["location"])
    direct = server.client.post(f"/v1/models/{model}/attributions", json=call).json()["results"]
    assert list(map(shared, lines(server, path))) == list(map(shared, direct))


def test_no_rows_is_no_error(server, model):
    sent = server.client.post(f"/v1/models/{model}/jobs", json={"task": "attributions", "records": []})
    path = sent.headers["location"]
    assert (poll(server, path)["failed"], len(lines(server, path))) == (0, 0)
    assert len(pl.read_parquet(server.client.get(f"{path}/results?format=parquet").content)) == 0
    assert server.client.get(f"{path}/summary?by=x1").json()["rows"] == 0


@pytest.mark.parametrize(
    ("file", "request_", "cause"),
    [
        (FILE.drop("X2"), {"task": "predictions"}, "lacks 'x2'"),
        (b'[{"x1": 1, "x2": "?!"}, 7]', {"task": "predictions"}, "No row of the file's 2 can be answered"),
        (b"x1,x2\n1,2,3\n4,5,6\n", {"task": "predictions"}, "Line 2 has 3 cells"),
        (b"x1,x2\n3e38,-3e38\n", {"task": "attributions", "scale": "loss", "label": "x1"}, "must be one of"),
        (FILE.with_columns(X2="status"), {"task": "predictions"}, "`codes`"),
        (FILE.with_columns(X2="status"), {"task": "importance", "label": "bad"}, "`codes`"),
        (b"x1;x2\n1;2\n82.200;1\n", {"task": "predictions"}, "'82.200' in row 1"),
        (FILE, {"task": "predictions", "decimal_mark": "dot"}, "must be '.' or ','"),
        (FILE, {"task": "prediction"}, "Did you mean 'predictions'"),
        (FILE, {"task": "predictions", "scael": "logit"}, "Did you mean 'scale'"),
        (FILE, {"task": "importance", "label": "badd"}, "Did you mean 'bad'"),
        (FILE, {"task": "attributions", "baseline": "near_cutoff"}, "50"),
        (FILE, {"task": "predictions", "references": ["a"]}, "each of the 200 rows"),
    ],
)
def test_what_would_fail_every_row_is_refused_at_once_and_leaves_nothing(server, model, file, request_, cause):
    before = set(server.data_dir.glob("job-data/*"))
    response = send(server, model, file, **request_)
    assert (response.status_code, cause in response.text) == (422, True), response.text
    assert set(server.data_dir.glob("job-data/*")) == before


def test_importance_is_a_report_that_can_be_sliced(server, model):
    path = start(server, model, FILE, task="importance", label="bad")
    assert poll(server, path)["done"] == 200
    report, sliced = (server.client.get(f"{path}/summary{query}").json() for query in ("", "?by=status"))
    assert (report["rows"], report["features"][0]["feature"]) == (199, "x1")
    assert report["features"][0]["interval"][0] > 0
    assert (sliced["features"], len(sliced["slices"])) == (report["features"], 2)
    assert [result["row"] for result in server.client.get(f"{path}/results").json()["results"]] == [3]


def test_decisions_are_summarised_by_reason_and_way_forward(server):
    records = [demo.APPLICANT | {"income": income} for income in (30_000, 42_000, 200_000)]
    records[2] |= {"late_payments": 0, "card_use": 5, "savings": 50_000}
    path = start(server, "demo", pl.DataFrame(records), task="decisions")
    assert poll(server, path)["state"] == "done"
    direct = server.client.post("/v1/models/demo/decisions", json={"records": records}).json()["results"]
    assert list(map(shared, lines(server, path))) == list(map(shared, direct))
    summary = server.client.get(f"{path}/summary?by=outcome").json()
    assert {name: share["count"] for name, share in summary["outcomes"].items()} == {"approve": 1, "decline": 2}
    given = [reason["text"] for result in direct for reason in result["reasons"]]
    assert {reason["text"]: reason["count"] for reason in summary["reasons"]} == {t: given.count(t) for t in given}
    costs = [option["cost"] for result in direct[:2] for option in result["counterfactual"]["options"][:1]]
    assert (summary["recourse"]["needed"], summary["recourse"]["way_forward"]["count"]) == (2, len(costs))
    assert summary["recourse"]["cost"]["mean"] == pytest.approx(np.mean(costs))
    assert [part["rows"] for part in summary["slices"]] == [1, 2]


def test_a_summary_names_an_unworded_reason_by_its_label(server):
    spec = graphs.spec(1, features={"x1": {"label": "Card debt"}}, decision={"approve_if": ">", "threshold": -1.5})
    model = server.upload(
        model=graphs.linear([-1]), spec=json.dumps(spec).encode(), background=b"x1\n" + b"0\n1\n" * 30
    )
    path = start(server, model.json()["id"], pl.DataFrame({"x1": [3.0, 5]}), task="decisions")
    assert poll(server, path)["state"] == "done"
    (reason,) = server.client.get(f"{path}/summary").json()["reasons"]
    assert (reason["code"], reason["text"], reason["count"]) == ("x1", "Card debt", 2)


def test_a_job_outlives_its_model(server):
    model = server.upload(model=graphs.linear([7, 1]), spec=json.dumps(graphs.spec(2)).encode()).json()["id"]
    path = start(server, model, FILE.head(1), task="predictions")
    assert server.client.delete(f"/v1/models/{model}").status_code == 204
    assert poll(server, path)["state"] == "done"
    assert lines(server, path)[0]["output"]["value"] == pytest.approx(ROWS[0] @ [7, 1])


def test_an_empty_form_is_told_what_to_send(server, model):
    headers = {"Content-Type": "multipart/form-data; boundary=x"}
    response = server.client.post(f"/v1/models/{model}/jobs", content=b"--x--\r\n", headers=headers)
    assert (response.status_code, "Send the file as `records`" in response.text) == (422, True)
