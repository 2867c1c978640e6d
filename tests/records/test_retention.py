"""Retaining, finding, counting and erasing results, and the audit trail."""

import zlib
from datetime import UTC, datetime, timedelta, timezone

import pytest
from sqlalchemy import select

from onnxplain.storage.database.tables import results
from tests.records.lender import APPROVED, DECLINED, Caller, ids, new_files, new_name, ok, problem
from tests.servers import serve, wait_until


@pytest.mark.parametrize("task", ["predictions", "attributions", "counterfactuals", "decisions", "offers"])
def test_a_result_of_any_task_is_kept_as_it_was_returned(lender, task):
    name = new_name()
    lender.admin.add(name)
    options = {"maximise": "x1"} if task == "offers" else {}
    answer = lender.admin.ask(name, task=task, references=[name], **options)
    (result,) = ok(answer)["results"]
    stored = lender.far.read(result["retained_id"])
    assert b'{"results":[%s]}' % stored.content == answer.content
    assert lender.far.found(model=name, task=task) == lender.far.found(reference=name) == ids([result])
    assert ok(lender.far.post("/v1/verifications", json=result))["matches"]
    assert lender.far.counted(name) == (task == "decisions")


def test_a_name_finds_its_results_after_a_promotion_and_after_it_is_removed(lender):
    admin = lender.admin
    name = new_name()
    old = admin.add(name)
    before = admin.retain(name, references=[name])
    by_id = admin.retain(old, references=[name])
    new = admin.add(name)
    after = lender.far.retain(name, references=[name])
    assert after[0]["provenance"]["model_id"] == new
    assert admin.found(model=name) == admin.found(model=name, reference=name) == ids(before + after)
    assert admin.found(model=old) == ids(before + by_id)
    ok(admin.delete(f"/v1/names/{name}"))
    assert problem(lender.far.ask(name)) == (404, "model_not_found")
    assert problem(admin.delete(f"/v1/names/{name}")) == (404, "name_not_found")
    assert admin.found(model=name) == admin.found(model=name, reference=name) == ids(before + after)
    assert admin.counted(name) == 2
    named = ok(lender.far.get(f"/v1/names/{name}"))
    assert named["id"] is None
    assert [(entry["id"], entry["key"]) for entry in named["history"]] == [
        (old, "admin"),
        (new, "admin"),
        (None, "admin"),
    ]
    assert problem(admin.search(model=new_name())) == (404, "model_not_found")


def test_a_search_filters_and_pages_and_says_when_and_by_whom(lender):
    admin = lender.admin
    name = new_name()
    admin.add(name)
    started = datetime.now(UTC)
    made = ids(admin.retain(name, [DECLINED, APPROVED]) + lender.key("auditor").retain(name, [DECLINED]))
    page = ok(admin.search(model=name))
    times = list(map(datetime.fromisoformat, page["retained_at"]))
    assert started < times[0] < times[1] < times[2] < datetime.now(UTC)
    assert (page["retained_by"], page["names"]) == (["admin", "admin", "auditor"], [[name]] * 3)
    assert admin.found(model=name, outcome="approve") == [made[1]]
    assert admin.found(model=name, reason_code="R1") == [made[0], made[2]]
    in_nepal = times[1].astimezone(timezone(timedelta(minutes=345))).isoformat()
    without_zone = times[2].replace(tzinfo=None).isoformat()
    assert admin.found(model=name, **{"from": in_nepal, "to": without_zone}) == [made[1]]
    first = ok(admin.search(model=name, limit=2))
    assert ids(first["results"]) + admin.found(model=name, limit=2, after=first["next"]) == made


def test_trends_count_decisions_and_keep_their_etag_until_one_changes(lender):
    admin = lender.admin
    name = new_name()
    admin.add(name)
    made = admin.retain(name, [DECLINED, DECLINED, APPROVED])
    path = f"/v1/models/{name}/trends?every=month&from=2020-01-01"
    answer = admin.get(path)
    (period,) = ok(answer)["periods"]
    assert (period["count"], period["outcomes"], period["reasons"]["R1"]) == (3, {"decline": 2, "approve": 1}, 2)
    assert period["mean_output"] == pytest.approx(sum(result["output"]["value"] for result in made) / 3)
    unchanged = {"If-None-Match": answer.headers["ETag"]}
    assert lender.far.get(path, headers=unchanged).status_code == 304
    ok(admin.erase(made[2]["retained_id"]))
    assert ok(lender.far.get(path, headers=unchanged))["periods"][0]["outcomes"] == {"decline": 2}


def test_every_upload_naming_deletion_and_erasure_is_an_event(lender):
    admin = lender.admin
    name = new_name()
    earlier = len(admin.events())
    first = admin.add(name)
    second = lender.key("auditor").add()
    ok(lender.far.promote(name, second))
    ok(lender.far.promote(name, second))  # changes nothing
    retained, cached = admin.retain(name, [DECLINED, APPROVED], references=["Ada Applicant"] * 2)
    assert problem(admin.delete(f"/v1/models/{second}")) == (409, "model_in_use")
    for result_id in (retained["retained_id"], cached["id"], cached["retained_id"]):
        ok(admin.erase(result_id))
    ok(admin.delete(f"/v1/models/{second}"))
    events = lender.far.events(limit=7)[earlier:]
    assert [(event["key"], event["action"], event["subject"], event["model_id"]) for event in events] == [
        ("admin", "upload", first, first),
        ("admin", "name", name, first),
        ("auditor", "upload", second, second),
        ("admin", "name", name, second),
        ("admin", "erase", retained["retained_id"], second),
        ("admin", "erase", cached["id"], second),
        ("admin", "erase", cached["retained_id"], second),
        ("admin", "delete", name, second),
        ("admin", "delete", second, second),
    ]
    times = [datetime.fromisoformat(event["at"]) for event in events]
    assert times == sorted(times)
    assert "Ada" not in str(events)
    assert lender.key("reader").get("/v1/events").status_code == 403


def test_erasure_leaves_no_copy(lender):
    admin = lender.admin
    name = new_name()
    admin.add(name)
    marker = f"marker-of-{name}"
    erased, other = admin.retain(name, [DECLINED, APPROVED], references=[marker, None], once=marker)
    with lender.sql() as connection:
        row = connection.execute(select(results).filter_by(retained_id=erased["retained_id"])).one()
    assert marker.encode() in zlib.decompress(row.body)
    body = row.body.rstrip(b"\0")
    traces = [body[start : start + 32] for start in range(len(body) - 400, len(body) - 32, 32)]

    def on_disk():
        return b"".join(path.read_bytes() for path in lender.data_dir.parent.rglob("*") if path.is_file())

    if not lender.database_url:
        assert any(trace in on_disk() for trace in traces)
    ok(admin.erase(erased["retained_id"]))
    files = on_disk()
    assert not [trace for trace in [marker.encode(), *traces] if trace in files]
    for result_id in (erased["retained_id"], erased["id"]):
        assert problem(admin.read(result_id)) == (404, "explanation_not_found")
    assert admin.found(reference=marker) == []
    assert admin.found(model=name) == ids([other])


def test_results_are_erased_once_they_are_older_than_the_retention_period(tmp_path, database_url):
    seconds = 1.5
    with serve(tmp_path, "--retention-days", seconds / 86_400, ONNXPLAIN_DATABASE_URL=database_url) as server:
        caller = Caller(server)
        model_id = caller.add("loans")
        started = datetime.now(UTC)
        made = caller.retain("loans", [DECLINED] * 150)
        wait_until(lambda: not caller.counted("loans"))
        wait_until(lambda: caller.read(made[0]["id"]).status_code == 404)
        erasures = [event for event in caller.events() if event["action"] == "erase"]
        assert [(event["subject"], event["key"]) for event in erasures] == [(one, None) for one in ids(made)]
        assert datetime.fromisoformat(erasures[0]["at"]) > started + timedelta(seconds=seconds)
        ok(caller.delete(f"/v1/models/{model_id}"))


def test_odd_input_is_taken_or_refused_and_never_fails_the_service(lender):
    admin = lender.admin
    name = new_name()
    model_id = admin.add(name, new_files(code="R\0"))
    with_nul = admin.retain(name, references=["a\0b"])
    assert admin.found(model=name, reference="a\0b") == ids(with_nul)
    assert admin.found(model=name, reference="a") == []
    assert admin.retain(name, [], once=name) == admin.retain(name, [], once=name) == []
    all_time = {"from": "0001-01-01T00:00:00+14:00", "to": "9999-12-31T23:59:59.999999-12:00"}
    assert admin.found(model=name, **all_time) == ids(with_nul)
    assert len(ok(admin.get(f"/v1/models/{name}/trends", params=all_time | {"every": "week"}))["periods"]) == 1
    assert admin.found(model=name, to="0001-01-01") == admin.found(model=name, after="9" * 18) == []
    assert ok(admin.get("/v1/events", params={"after": "9" * 18}))["events"] == []
    refused = [
        admin.ask(name, references=["\ud800"]),
        admin.ask(name, once="k" * 256),
        admin.search(),
        admin.search(**{"from": "2025-01-02", "to": "2025-01-01"}),
        admin.search(**{"from": "10000-01-01"}),
        admin.search(reference="\ud800"),
        admin.search(model=name, after="9" * 19),
        admin.upload("a\0b"),
    ]
    for odd in ("a\0b", "\ud800"):
        refused += [admin.search(**{field: odd}) for field in ("model", "task", "outcome", "reason_code", "from", odd)]
        refused.append(admin.search(model=name, after=odd))
    for odd in ("a%00b", "%ED%A0%80"):
        paths = [f"names/{odd}", f"models/{odd}", f"explanations/{odd}"]
        refused += [admin.request(method, f"/v1/{path}") for path in paths for method in ("GET", "DELETE")]
        refused += [admin.get(f"/v1/events?after={odd}"), admin.get(f"/v1/models/{odd}/trends")]
        refused += [admin.promote(odd, model_id), admin.ask(odd)]
    for target in (rb'{"id": "a\u0000b"}', rb'{"id": "\ud800"}'):
        refused.append(admin.put(f"/v1/names/{name}", content=target, headers={"Content-Type": "application/json"}))
    assert [(one.request.url, one.request.read()) for one in refused if one.status_code not in (404, 422)] == []


def test_a_number_is_not_taken_for_a_date(lender):
    name = new_name()
    lender.admin.add(name)
    for end in ("from", "to"):
        for number in ("2026", "20260131", 20260131, "2026.5"):
            trends = lender.admin.get(f"/v1/models/{name}/trends", params={end: number})
            for answer in (trends, lender.admin.search(**{end: number})):
                assert answer.status_code == 422
                assert "such as 2026-01-31" in answer.text
