"""The console on a service that needs keys."""

import re

import httpx
import pytest
from playwright.sync_api import expect

from onnxplain.server import sessions
from onnxplain.server.keys import LOCAL, Key, add_key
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
    expect(analyst.page.get_by_role("link", name="CSV")).to_be_visible()
    analyst.page.context.set_offline(True)
    expect(analyst.page.get_by_role("alert")).to_contain_text("not answering")
    assert " left" not in analyst.text
    analyst.page.context.set_offline(False)
    expect(analyst.page.get_by_role("status")).to_be_visible()
    analyst.check()
    analyst.follow("Cancel the job")
    assert "This job was cancelled" in analyst.text
    analyst.follow("Jobs", "link")
    assert re.search(r"slow.csv\s+○ Cancelled\s+spinning\s+[\d,]+ of 200,000 rows", analyst.text)


def test_a_wrong_key_is_asked_for_again_and_signing_out_leaves_nothing(server, visit):
    analyst = visit(server, "/console/models/loans/applicant", key="wrong", width=360, color_scheme="dark")
    page = analyst.page
    expect(page.get_by_role("alert")).to_contain_text("does not know this key")
    analyst.check()
    analyst.sign_in(server.keys["admin"])
    assert page.url.endswith("/loans/applicant")
    expect(page.get_by_role("banner")).to_contain_text("Signed in as admin")
    (cookie,) = page.context.cookies()
    assert (cookie["httpOnly"], cookie["sameSite"]) == (True, "Lax")
    assert server.keys["admin"] not in cookie["value"]
    page.locator("[name='value.x1']").fill("4711")
    assert "4711" in page.evaluate("JSON.stringify(sessionStorage)")
    analyst.check()
    analyst.follow("Sign out")
    assert (page.context.cookies(), page.evaluate("sessionStorage.length")) == ([], 0)
    page.go_back()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


@pytest.mark.parametrize("wanted", ["//other.example", "https://other.example", "/\\other.example"])
def test_signing_in_leads_only_to_the_console(server, wanted):
    fields = {"key": server.keys["reader"], "next": wanted}
    assert httpx.post(f"{server.url}/console/sign-in", data=fields, trust_env=False).headers["location"] == "/"


def test_a_session_ends_with_its_time_or_its_key_and_cannot_be_altered(monkeypatch):
    key = Key(name="a", sha256="a" * 64, roles=[])
    token = sessions.new_token(key, b"secret")
    assert sessions.holder_of(token, [LOCAL, key], b"secret") is key
    assert sessions.holder_of(token, [LOCAL], b"secret") is None
    assert sessions.holder_of(token, [key], b"another store's") is None
    assert sessions.holder_of(f"9{token}", [key], b"secret") is None
    monkeypatch.setattr(sessions, "SECONDS", -1)
    assert sessions.holder_of(sessions.new_token(key, b"secret"), [key], b"secret") is None


def test_a_key_that_sends_but_cannot_read_gets_a_receipt(server, visit):
    sender = visit(server, "/console/models/loans/jobs", key=server.keys["sender"])
    assert "not read its results" in sender.text
    sender.attach("Records", "sent.csv", b"x1,x2\n5,6\n")
    sender.follow("Start the job")
    assert (
        server.client.get(f"/v1/jobs/{sender.page.locator('main code').inner_text()}").json()["file_name"] == "sent.csv"
    )
    sender.check()
