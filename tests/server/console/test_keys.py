"""The console on a service that needs keys."""

import re

import httpx
import pytest
from playwright.sync_api import expect

from onnxplain.server.keys import add_key
from tests.server.api import samples
from tests.servers import serve, wait_until

HOLDERS = {
    "admin": (["manage", "explain", "read"], None),
    "manager": (["manage"], None),
    "sender": (["explain"], None),
    "reader": (["read"], None),
    "outsider": (["manage", "explain", "read"], ["other"]),
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    keys = {name: add_key(folder / "keys.json", name, *rights) for name, rights in HOLDERS.items()}
    with serve(folder, "--keys-file", folder / "keys.json") as server:
        server.keys, server.client.auth = keys, ("", keys["admin"])
        server.upload("loans", **samples.linear()).raise_for_status()
        server.job = server.client.post(
            "/v1/models/loans/jobs", json={"task": "predictions", "records": [samples.RECORD]}
        ).json()["id"]
        wait_until(lambda: server.client.get(f"/v1/jobs/{server.job}").json()["state"] == "done", 120)
        yield server


@pytest.mark.parametrize(
    ("method", "path", "admitted"),
    [
        ("GET", "/console/models/loans", {"manager", "sender", "reader"}),
        ("POST", "/", {"manager", "outsider"}),
        ("GET", "/console/models/loans/applicant", {"sender"}),
        ("POST", "/console/models/loans/applicant", {"sender"}),
        ("GET", "/console/models/loans/jobs", {"sender"}),
        ("POST", "/console/models/loans/jobs", {"sender"}),
        ("GET", "/console/jobs", {"reader", "outsider"}),
        ("GET", "/console/jobs/{job}", {"reader"}),
        ("GET", "/v1/jobs/{job}/chart.svg", {"reader"}),
        ("POST", "/console/jobs/{job}/cancellation", {"sender"}),
    ],
)
def test_each_page_needs_its_role_and_its_model(server, method, path, admitted):
    def status(key):
        return server.client.request(method, path.format(job=server.job), auth=("", key)).status_code

    statuses = {holder: status(key) for holder, key in server.keys.items()}
    assert {holder for holder, status in statuses.items() if status != 403} == admitted | {"admin"}
    assert max(statuses.values()) < 500
    assert status("wrong") == 401


def test_a_key_limited_to_other_models_neither_sees_nor_changes_these(server):
    outsider = httpx.BasicAuth("", server.keys["outsider"])
    for path in ("/", "/console/jobs"):
        assert "loans" in server.client.get(path).text
        assert "loans" not in server.client.get(path, auth=outsider).text
    assert server.client.post(f"/console/jobs/{server.job}/deletion", auth=outsider).status_code == 403
    assert server.client.post("/", files=samples.linear(3), data={"name": "loans"}, auth=outsider).status_code == 403


def test_a_browser_signs_in_with_a_key_and_is_offered_only_what_its_roles_allow(server, visit):
    reader = visit(server, "/", key=server.keys["reader"])
    assert "loans" in reader.text
    assert reader.page.locator("main form, .button").count() == 0
    reader.follow("Jobs", "link")
    reader.follow("Output only", "link")
    assert "Delete" not in reader.text
    with reader.page.expect_download() as download:
        reader.press("CSV", "link")
    assert download.value.path().read_text("utf-8-sig").startswith("row,")


def test_a_running_job_is_watched_and_cancelled(server, visit):
    server.upload("spinning", **samples.spinning()).raise_for_status()
    analyst = visit(server, "/console/models/spinning/jobs", key=server.keys["admin"])
    analyst.attach("Records", "slow.csv", b"x1,x2\n" + b"30000,1\n" * 200_000)
    analyst.type("Question", "Attributions")
    analyst.follow("Start the job")
    analyst.reach(analyst.page.get_by_role("button", name="Cancel the job"))
    expect(analyst.page.get_by_role("status")).to_have_text(re.compile(r"^\s*[1-9][\d,]* of 200,000 rows"))
    expect(analyst.page.get_by_role("button", name="Cancel the job")).to_be_focused()
    assert "Running" in analyst.text
    analyst.check()
    analyst.follow("Cancel the job")
    assert "This job was cancelled" in analyst.text
