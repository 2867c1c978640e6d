"""Jobs in the system of record: who reaches them, what they retain, and what damage does to them."""

import json
import shutil
from datetime import timedelta

import numpy as np
import polars as pl
import pytest

from onnxplain.server.keys import Role, add_key
from onnxplain.storage.jobs import VERSIONS
from tests import graphs
from tests.server.jobs.client import archive_of, lines, poll, send, start
from tests.servers import serve, wait_until

SPEC = json.dumps(graphs.spec(2, decision={"approve_if": "<", "threshold": 0.5})).encode()
BACKGROUND = pl.DataFrame(np.random.default_rng(1).normal(size=(200, 2)), ["x1", "x2"]).write_csv().encode()
LIMITS = {"admin": None, "loans": ["loans"], "cards": ["cards"], "both": ["loans", "cards"]}


@pytest.fixture(scope="module")
def server(tmp_path_factory, new_database_url):
    folder = tmp_path_factory.mktemp("jobs")
    keys_file = folder / "keys.json"
    secrets = {name: add_key(keys_file, name, list(Role), limit) for name, limit in LIMITS.items()}
    with serve(folder, ONNXPLAIN_KEYS_FILE=keys_file, ONNXPLAIN_DATABASE_URL=new_database_url()) as server:
        server.keys = {name: {"Authorization": f"Bearer {secret}"} for name, secret in secrets.items()}
        server.client.headers.update(server.keys["admin"])
        upload(server, "plain", 2)
        server.archive = archive_of(server)
        yield server


def upload(server, name, weight):
    graph = graphs.linear([weight, -1], last="Sigmoid")
    return server.upload(name, model=graph, background=BACKGROUND, spec=SPEC).raise_for_status().json()["id"]


def applicants(tag, count=20):
    rows = np.random.default_rng(0).normal(size=(count, 2)).round(2)
    numbers = [f"{tag}-{row}" for row in range(count)]
    return pl.DataFrame({"number": numbers, "x1": rows[:, 0], "x2": rows[:, 1], "bad": (rows[:, 0] > 0).astype(int)})


def finish(server, model, records, **request):
    path = start(server, model, records, **request)
    assert poll(server, path)["state"] == "done"
    wait_until(lambda: entry_of(server, path).ended_at)
    return path


def entry_of(server, path):
    return server.archive.find(path.rpartition("/")[2])


def folder_of(server, path):
    return server.data_dir / "job-data" / entry_of(server, path).run


def listed(server, key="admin"):
    jobs = server.client.get("/v1/jobs", headers=server.keys[key]).raise_for_status().json()["jobs"]
    return {f"/v1/jobs/{job['id']}": job for job in jobs}


def search(server, key="admin", **wanted):
    found = []
    while True:
        page = server.client.post("/v1/explanations/search", json=wanted, headers=server.keys[key])
        found += page.raise_for_status().json()["results"]
        if (after := page.json()["next"]) is None:
            return found
        wanted["after"] = after


def erasers(server, path):
    events = server.client.get("/v1/events?limit=1000").json()["events"]
    return [event["key"] for event in events if event["action"] == "erase" and path.endswith(event["subject"])]


def test_a_job_stays_with_the_name_that_it_was_made_under(server):
    upload(server, "loans", 3)
    upload(server, "cards", 3)
    loans, cards = (finish(server, name, applicants("names"), task="predictions") for name in ("loans", "cards"))
    assert loans != cards
    upload(server, "loans", 4)
    assert (list(listed(server, "loans")), list(listed(server, "cards"))) == ([loans], [cards])
    assert listed(server)[loans]["key"] == "admin"
    for part in ("", "/results", "/results?format=csv", "/results?format=jsonl", "/summary"):
        codes = [server.client.get(path + part, headers=server.keys["loans"]).status_code for path in (loans, cards)]
        assert codes == [200, 403]
    assert server.client.post(f"{cards}/cancellation", headers=server.keys["loans"]).status_code == 403
    assert server.client.delete(cards, headers=server.keys["loans"]).status_code == 403
    assert server.client.delete(loans, headers=server.keys["loans"]).status_code == 204
    assert (erasers(server, loans), erasers(server, cards)) == (["loans"], [])


def test_a_report_is_retained_and_its_further_model_is_kept_from_a_key_that_lacks_it(server):
    upload(server, "loans", 5)
    upload(server, "cards", 0.1)
    request = {"task": "audit", "label": "bad", "shuffled_label_model": "cards", "retain": True}
    path = finish(server, "loans", applicants("twin", 40), **request)
    report = server.client.get(f"{path}/summary").json()
    retained = f"/v1/explanations/{report['retained_id']}"
    for key, reaches in {"loans": False, "both": True, "admin": True}.items():
        for place in (path, f"{path}/summary", retained):
            assert server.client.get(place, headers=server.keys[key]).status_code == (200 if reaches else 403)
        assert (path in listed(server, key)) == reaches
        assert search(server, key, model="loans", task="audit") == ([report] if reaches else [])


def test_the_list_is_paged_newest_first(server):
    paths = [finish(server, "plain", applicants(f"page{number}", 2), task="predictions") for number in range(3)]
    pages = [server.client.get("/v1/jobs", params={"offset": offset, "limit": 1}).json() for offset in range(2)]
    assert [f"/v1/jobs/{job['id']}" for page in pages for job in page["jobs"]] == paths[:0:-1]
    assert [page["next"] for page in pages] == [1, 2]
    assert server.client.get("/v1/jobs", params={"offset": 10**30}).json() == {"jobs": [], "next": None}


def test_retained_rows_can_be_read_found_and_verified_and_outlast_their_job(server):
    records = applicants("kept", 4).with_columns(x1=pl.Series(["1", "high", "2", "-3"]), retained_id=pl.lit("private"))
    request = {"task": "decisions", "references": "number", "retain": True}
    path = finish(server, "plain", records, **request)
    rows = lines(server, path)
    table = pl.read_parquet(server.client.get(f"{path}/results?format=parquet").content)
    assert table["retained_id"].to_list() == [row.get("retained_id") for row in rows]
    assert table["input.retained_id"].to_list() == ["private"] * 4
    assert "error" in rows.pop(1)
    assert search(server, reference="kept-1") == []

    erased = f"/v1/explanations/{rows.pop()['retained_id']}"
    assert server.client.delete(erased).status_code == 204
    shutil.rmtree(folder_of(server, path) / "results")
    assert finish(server, "plain", records, **request) == path
    assert (server.client.get(erased).status_code, search(server, reference="kept-3")) == (404, [])

    assert server.client.delete(path).status_code == 204
    for row in rows:
        result = server.client.get(f"/v1/explanations/{row['retained_id']}").json()
        assert result == {name: value for name, value in row.items() if name not in ("row", "columns")}
        assert search(server, model="plain", reference=f"kept-{row['row']}") == [result]
        assert server.client.post("/v1/verifications", json=result).json()["matches"]


def test_each_row_is_retained_once_through_a_cancellation_a_kill_and_two_replicas(server, tmp_path):
    upload(server, "once", 6)
    records = applicants("once", 6_000)
    request = {"task": "predictions", "references": "number", "retain": True}
    path = start(server, "once", records, **request)
    wait_until(lambda: entry_of(server, path).retained_rows, 120)
    assert server.client.post(f"{path}/cancellation").json()["state"] == "cancelled"
    first = [result["retained_id"] for result in search(server, model="once")]
    assert 0 < len(first) < len(records)
    assert [row["retained_id"] for row in lines(server, path)] == first + [None] * (len(records) - len(first))

    assert start(server, "once", records, **request) == path
    wait_until(lambda: entry_of(server, path).retained_rows > len(first), 120)
    server.kill()
    assert entry_of(server, path).retained_rows < len(records)
    with serve(tmp_path, **server.variables):
        assert poll(server.start(), path)["state"] == "done"
    found = search(server, model="once")
    assert [result["reference"] for result in found] == records["number"].to_list()
    assert [result["retained_id"] for result in found] == [row["retained_id"] for row in lines(server, path)]
    assert not list((server.data_dir / "staging").iterdir())


def test_rows_that_nobody_read_are_stored_and_need_no_model_after_an_upgrade(server):
    records = applicants("fixed", 4_000)
    path = finish(server, "plain", records, task="predictions")
    entry = entry_of(server, path)
    folder = server.archive.open(entry)
    assert not folder.plan().keeps_json
    wait_until(lambda: entry_of(server, path).is_worded, 120)
    shutil.rmtree(folder_of(server, path) / "records")  # Nothing can be computed again without these.
    rows = lines(server, path)
    logits = records.select("x1", "x2").to_numpy() @ [2, -1]
    np.testing.assert_allclose([row["output"]["value"] for row in rows], 1 / (1 + np.exp(-logits)), atol=1e-5)
    assert {row["provenance"]["version"] for row in rows} == {VERSIONS["onnxplain"]}
    assert server.client.get(f"{path}/results?offset=490&limit=20").json()["results"] == rows[490:510]


def flip(file):
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)


def cut(file):
    file.write_bytes(file.read_bytes()[:-40])


def remove(file):
    file.unlink()


def everything(server, path):
    parts = ("/results", "/results?format=jsonl", "/results?format=csv", "/summary", "/summary?by=bad")
    return [server.client.get(path + part) for part in parts]


@pytest.mark.parametrize("harm", [flip, cut, remove])
def test_a_damaged_file_is_named_never_served_and_mended_by_sending_the_job_again(server, harm):
    records = applicants(harm.__name__)
    path = finish(server, "plain", records, task="attributions")
    whole = [response.raise_for_status().content for response in everything(server, path)]
    for file in ("manifest.json", "end.json", "results/plan/0", "results/0/0", "records/0"):
        shutil.rmtree(folder_of(server, path) / "summaries")
        harm(folder_of(server, path) / file)
        responses = everything(server, path)
        assert not all(response.is_success for response in responses), file
        for response, content in zip(responses, whole, strict=True):
            if response.content != content:
                assert (response.status_code, response.json()["code"]) == (500, "damaged"), file
                assert file.removesuffix("/0") in response.json()["detail"]
        assert path in listed(server)
        for page in ("/console/jobs", path.replace("v1", "console")):
            assert server.client.get(page).text.count("<h1>") == 1
        assert finish(server, "plain", records, task="attributions") == path
        assert [response.content for response in everything(server, path)] == whole
    for summary in (folder_of(server, path) / "summaries").iterdir():
        harm(summary)
    assert [response.content for response in everything(server, path)] == whole


def test_strays_are_ignored_and_damage_stops_neither_deletion_nor_expiry(server):
    deleted, expired, sound = (finish(server, "plain", applicants(tag), task="predictions") for tag in "abc")
    whole = [response.content for response in everything(server, sound)]
    jobs = server.data_dir / "job-data"
    (jobs / "@eaDir").mkdir()
    for folder in [jobs, *(place for place in jobs.rglob("*") if place.is_dir())]:
        (folder / ".DS_Store").write_bytes(b"\0")
    assert [response.content for response in everything(server, sound)] == whole
    assert send(server, "plain", applicants("c"), task="predictions").status_code == 200

    for path in (deleted, expired):
        cut(folder_of(server, path) / "manifest.json")
        job = listed(server)[path]
        assert (job["state"], job["error"]["code"]) == ("failed", "damaged")
    assert server.client.delete(deleted).status_code == 204
    archive_of(server, timedelta(0)).sweep()
    assert (listed(server), erasers(server, expired)) == ({}, [None])
    assert sorted(place.name for place in jobs.iterdir()) == [".DS_Store", "@eaDir"]
