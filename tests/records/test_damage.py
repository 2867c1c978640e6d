"""One damaged item affects that item alone, is named, and is never served."""

import zlib

import pytest
from sqlalchemy import select, text

from onnxplain.storage.database.tables import events, facets, name_history, receipts, results
from tests.records.lender import APPROVED, DECLINED, ids, new_files, new_name, ok, problem
from tests.servers import wait_until

EDITS = [
    "body = :approving",
    "body = :cut_short",
    "body = :next_body, seal = :next_seal",
    "at = at - 86400000000",
    "at = -1",
    "key = 'auditor'",
    "key = NULL",
    "model_id = :other_model",
    "names = '[\"cards\"]'",
    "names = '7'",
    "seal = :cut_short",
]
# SQLite takes a value of any type in any column.
RETYPINGS = [
    "body = CAST(body AS TEXT)",
    "body = 7",
    "seal = 'text'",
    "names = '[broken'",
    "names = x'ff00'",
    "key = x'ff'",
    "key = CAST(x'ff' AS TEXT)",
    "posted_at = 'yesterday'",
    "reference_hash = 7",
]


def test_an_edited_result_is_named_alone_and_can_be_erased(lender):
    admin = lender.admin
    name = new_name()
    admin.add(name)
    other_model = admin.add()
    whole = admin.retain(name, [APPROVED], references=[name])
    for edit in EDITS + ([] if lender.database_url else RETYPINGS):
        edited, following = ids(made := admin.retain(name, [DECLINED, APPROVED], references=[name] * 2))
        whole.append(made[1])
        with lender.sql() as connection:
            own = results.c.retained_id.in_([edited, following])
            row, next_row = connection.execute(select(results).where(own).order_by(results.c.at))
            values = {
                "id": edited,
                "approving": zlib.compress(zlib.decompress(row.body).replace(b'"decline"', b'"approve"')),
                "cut_short": row.body[:20],
                "next_body": next_row.body,
                "next_seal": next_row.seal,
                "other_model": other_model,
            }
            connection.execute(text(f"UPDATE results SET {edit} WHERE retained_id = :id"), values)
        for answer in (admin.read(edited), admin.get(f"/v1/explanations/{edited}/chart.svg")):
            assert problem(answer) == (500, "damaged"), edit
            assert edited in answer.json()["detail"]
        is_reference_lost = edit.startswith(("reference_hash", "posted_at"))
        for filters in [{"model": name}] + [{"reference": name}] * (not is_reference_lost):
            page = ok(admin.search(**filters))
            assert (page["results"], page["damaged"]) == (whole, [edited]), edit
        ok(admin.erase(edited))
        assert admin.found(model=name) == ids(whole), edit
        assert admin.counted(name) == len(whole), edit
        assert admin.events()[-1]["subject"] == edited


@pytest.mark.parametrize("damage", ["changed", "missing"])
def test_a_damaged_archive_affects_its_model_alone_until_it_is_uploaded_again(lender, damage):
    """The second replica has not loaded the model, so it must read the files."""
    files = new_files()
    model_id = lender.admin.add(files=files)
    neighbour = lender.admin.add()
    (result,) = lender.admin.retain(model_id)
    folder = lender.data_dir / "models" / model_id
    for path in folder.iterdir():
        path.write_bytes(path.read_bytes().replace(b"x1", b"x3"))
        if damage == "missing":
            path.unlink()
    (folder.parent / ".DS_Store").write_bytes(b"\0")
    listed = ok(lender.far.get("/v1/models"))
    assert listed["damaged"] == [model_id]
    assert neighbour in [model["id"] for model in listed["models"]]
    answer = lender.far.ask(model_id)
    assert problem(answer) == (500, "damaged")
    assert model_id in answer.json()["detail"]
    ok(lender.far.ask(neighbour))
    assert ok(lender.far.read(result["retained_id"])) == result
    assert lender.admin.add(files=files) == model_id
    assert ok(lender.far.get("/v1/models"))["damaged"] == []
    assert ok(lender.far.post("/v1/verifications", json=result))["matches"]


def test_an_archive_that_is_lost_behind_a_whole_description_is_named(lender):
    model_id = lender.admin.add()
    (lender.data_dir / "models" / model_id / "files.zip").unlink()
    assert problem(lender.far.ask(model_id)) == (500, "damaged")
    assert ok(lender.far.get("/v1/models"))["damaged"] == [model_id]
    assert model_id[:12] in lender.far.get("/").text.partition("A model is damaged")[2].partition("</ul>")[0]
    assert "1 个模型已损坏" in lender.far.get("/", headers={"Accept-Language": "zh"}).text
    ok(lender.far.delete(f"/v1/models/{model_id}"))


def test_an_edited_description_is_derived_again(lender):
    model_id = lender.admin.add()
    described = ok(lender.admin.get(f"/v1/models/{model_id}"))
    (path,) = (lender.data_dir / "models" / model_id).glob("described-by-*")
    path.write_bytes(path.read_bytes().replace(b"x1 is high", b"x1 is fine"))
    assert ok(lender.far.get(f"/v1/models/{model_id}"))["spec"] == described["spec"]
    assert b"x1 is high" in path.read_bytes()


def test_an_archive_that_a_call_finds_damaged_is_listed_until_it_is_mended(lender):
    files = new_files()
    model_id = lender.admin.add(files=files)
    (lender.data_dir / "models" / model_id / "files.zip").write_bytes(b"cut short")
    assert problem(lender.far.ask(model_id)) == (500, "damaged")
    assert ok(lender.far.get("/v1/models"))["damaged"] == [model_id]
    lender.admin.add(files=files)
    assert ok(lender.far.get("/v1/models"))["damaged"] == []


@pytest.mark.parametrize("edit", ["key = 'auditor'", "action = 'none'", "at = 9000000000000000000", "subject = ''"])
def test_an_edited_event_is_named_and_the_others_are_served(lender, edit):
    name = new_name()
    lender.admin.add(name)
    with lender.sql() as connection:
        upload = connection.scalar(select(events.c.number).filter_by(name=name, action="upload"))
        connection.execute(text(f"UPDATE events SET {edit} WHERE number = {upload}"))
    page = ok(lender.admin.get("/v1/events", params={"after": upload - 1, "limit": 2}))
    assert page["damaged"] == [upload]
    assert [(event["action"], event["subject"]) for event in page["events"]] == [("name", name)]


@pytest.mark.parametrize(
    "edits",
    [
        ["UPDATE names SET model_id = :other"],
        ["UPDATE names SET model_id = :other", "UPDATE name_history SET model_id = :other"],
        ["DELETE FROM names"],
    ],
)
def test_an_edited_name_decides_nothing_until_it_is_pointed_again(lender, edits):
    admin = lender.admin
    name = new_name()
    model_id = admin.add(name)
    other = admin.add()
    made = admin.retain(name)
    with lender.sql() as connection:
        for edit in edits:
            connection.execute(text(f"{edit} WHERE name = :name"), {"name": name, "other": other})
    wait_until(lambda: admin.get(f"/v1/models/{name}").is_error, seconds=5)
    for answer in (admin.ask(name), admin.get(f"/v1/names/{name}")):
        assert problem(answer) == (500, "damaged")
        assert name in answer.json()["detail"]
    assert admin.found(model=name) == ids(made)
    ok(admin.promote(name, model_id))
    assert admin.retain(name)[0]["provenance"]["model_id"] == model_id


def test_an_edited_entry_of_a_history_is_named_alone(lender):
    name = new_name()
    old = lender.admin.add(name)
    new = lender.admin.add(name)
    with lender.sql() as connection:
        edit = name_history.update().filter_by(name=name, model_id=old).values(key="auditor")
        number = connection.scalar(edit.returning(name_history.c.number))
    named = ok(lender.admin.get(f"/v1/names/{name}"))
    assert (named["id"], [entry["id"] for entry in named["history"]], named["damaged"]) == (new, [new], [number])


def test_an_edited_receipt_does_not_answer_with_another_decision(lender):
    name = new_name()
    model_id = lender.admin.add(name)
    lender.admin.retain(name, [DECLINED], once=name)
    (other,) = ids(lender.admin.retain(name, [APPROVED]))
    with lender.sql() as connection:
        connection.execute(receipts.update().filter_by(model_id=model_id).values(retained_ids=other))
    assert problem(lender.admin.ask(name, [DECLINED], once=name)) == (500, "damaged")


def test_an_edited_index_serves_no_result_that_the_search_did_not_ask_for(lender):
    name = new_name()
    other_name = new_name()
    model_id = lender.admin.add(name)
    lender.admin.add(other_name)
    declined = ids(lender.admin.retain(name))
    with lender.sql() as connection:
        connection.execute(facets.update().filter_by(name=name).values(name=other_name))
        connection.execute(facets.update().filter_by(name="", model_id=model_id).values(outcome="approve"))
    for filters in ({"model": other_name}, {"model": model_id, "outcome": "approve"}):
        page = ok(lender.admin.search(**filters))
        assert (page["results"], page["damaged"]) == ([], declined)
    ok(lender.admin.erase(*declined))
