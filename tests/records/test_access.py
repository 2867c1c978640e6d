"""A limited key has the model that its name points at now, and what was made under its name."""

import pytest

from onnxplain.errors import InvalidRequest
from onnxplain.server.keys import Role, add_key
from tests.records.lender import APPROVED, DECLINED, ids, new_files, new_name, ok
from tests.servers import wait_until


def assert_out_of_reach(caller, result):
    model_id = result["provenance"]["model_id"]
    for result_id in (result["retained_id"], result["id"]):
        assert caller.read(result_id).status_code == 403
        assert caller.get(f"/v1/explanations/{result_id}/chart.svg").status_code == 403
        assert caller.erase(result_id).status_code == 403
    assert caller.found(reference=result["reference"]) == []
    assert result["retained_id"] not in caller.found(task="decisions")
    by_model = caller.search(model=model_id)
    assert by_model.status_code == 403 or result["retained_id"] not in ids(ok(by_model)["results"])
    assert caller.delete(f"/v1/models/{model_id}").status_code == 403


def assert_in_reach(caller, result):
    for result_id in (result["retained_id"], result["id"]):
        assert ok(caller.read(result_id))["output"] == result["output"]
        assert caller.get(f"/v1/explanations/{result_id}/chart.svg").status_code == 200
    assert caller.found(reference=result["reference"]) == ids([result])
    assert ok(caller.post("/v1/verifications", json=result))["matches"]


def test_a_mistaken_promotion_opens_none_of_the_other_teams_results(lender):
    loans = lender.key("loans")
    cards = lender.key("cards")
    own = loans.add("loans")
    other = cards.add("cards")
    theirs, erased = cards.retain("cards", [DECLINED, DECLINED | {"x2": 2}], references=["theirs", None])
    assert loans.promote("loans", other).status_code == 403
    ok(lender.admin.promote("loans", other))
    (meanwhile,) = loans.retain("loans", [APPROVED], references=["meanwhile"])
    ok(cards.erase(erased["retained_id"]))
    for target in (other, own):
        ok(lender.admin.promote("loans", target))
        assert_out_of_reach(loans, theirs)
        assert_out_of_reach(cards, meanwhile)
        assert_in_reach(loans, meanwhile)
        assert_in_reach(cards, theirs)
        assert loans.found(model=other) == loans.found(model="loans") == ids([meanwhile])
        assert loans.counted(other) == loans.counted("loans") == cards.counted("cards") == 1
        assert loans.search(model="cards").status_code == 403
        assert loans.get("/v1/models/cards/trends").status_code == 403
        assert loans.get("/v1/names/cards").status_code == 403
        assert loans.delete("/v1/names/cards").status_code == 403
        assert {event["name"] for event in loans.events()} == {"loans"}
    assert loans.ask(other).status_code == 403
    assert loans.post("/v1/verifications", json=theirs).status_code == 403
    borrowed = theirs | {"retained_id": meanwhile["retained_id"]}
    assert loans.post("/v1/verifications", json=borrowed).status_code == 403
    assert [model["id"] for model in ok(loans.get("/v1/models"))["models"]] == [own]


def test_a_key_that_once_uploaded_the_same_files_reaches_nothing_of_their_next_owner(lender):
    early = lender.key("early")
    late = lender.key("late")
    files = new_files()
    model_id = early.add("early", files)
    ok(early.delete("/v1/models/early"))
    assert late.add("late", files) == model_id
    (theirs,) = late.retain("late", references=["of the next owner"])
    assert_out_of_reach(early, theirs)
    assert_in_reach(late, theirs)
    assert early.upload("early", files).status_code == 403
    assert early.ask(model_id).status_code == 403
    assert early.post("/v1/verifications", json=theirs).status_code == 403
    assert early.counted(model_id) == early.counted("early") == 0
    assert {event["name"] for event in early.events()} == {"early"}


def test_a_key_keeps_its_results_after_a_promotion_but_not_its_old_model(lender):
    motor = lender.key("motor")
    files = new_files()
    old = motor.add("motor", files)
    (by_id,) = motor.retain(old, references=["by id"])
    motor.add("motor")
    assert_in_reach(motor, by_id)
    assert motor.found(model="motor") == ids([by_id])
    assert motor.ask(old).status_code == 403
    assert motor.add("motor", files) == old


def test_a_key_for_an_id_has_all_that_the_model_made(lender):
    name = new_name()
    model_id = lender.admin.add(name)
    caller = lender.new_key([model_id])
    (own,) = lender.admin.retain(name, references=[name])
    lender.admin.add(name)
    (later,) = lender.admin.retain(name, references=[f"later {name}"])
    wait_until(lambda: caller.get("/v1/models").is_success)
    assert_in_reach(caller, own)
    assert_out_of_reach(caller, later)
    assert {event["model_id"] for event in caller.events()} == {model_id}


def test_a_key_for_an_empty_name_has_nothing(lender):
    """`--model "$UNSET"` makes one."""
    (result,) = lender.admin.retain(lender.admin.add(), references=["not for the blank key"])
    assert_out_of_reach(lender.key("blank"), result)


@pytest.mark.parametrize("name", ["a\0b", "\udc80"])
def test_a_key_cannot_have_a_name_that_a_database_cannot_hold(tmp_path, name):
    with pytest.raises(InvalidRequest):
        add_key(tmp_path / "keys.json", name, list(Role), None)
