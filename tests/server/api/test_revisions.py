"""Dictionaries and revisions over HTTP."""

import csv
import io
import json

import pytest

from onnxplain.server.keys import Role, add_key
from tests.server.api.samples import RECORD, linear, problem
from tests.servers import serve

TEAMS = {"admin": (list(Role), None), "loans": (list(Role), ["loans", "loans-next"]), "reader": ([Role("read")], None)}
DECISION = {"approve_if": "<", "threshold": 5}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("revisions")
    secrets = {team: add_key(folder / "keys.json", team, *rights) for team, rights in TEAMS.items()}
    with serve(folder, "--demo", "--keys-file", folder / "keys.json") as server:
        server.keys = {team: {"Authorization": f"Bearer {secret}"} for team, secret in secrets.items()}
        server.client.headers.update(server.keys["admin"])
        yield server


def revise(server, model, name=None, key="admin", /, **parts):
    files = {part: json.dumps(file).encode() if isinstance(file, dict) else file for part, file in parts.items()}
    data = {"name": name} if name else None
    return server.client.post(f"/v1/models/{model}/revisions", files=files, data=data, headers=server.keys[key])


def made(response):
    assert response.is_success, response.text
    return response.json()


def check(first, wrong_by=0):
    rows = (f"{x1},{x2},{first * x1 - x2 + wrong_by}" for x1, x2 in [(1, 1), (1, 2), (5, 3)])
    return "\n".join(["x1,x2,prediction", *rows]).encode()


def dictionary(server, model):
    return server.client.get(f"/v1/models/{model}/dictionary").content


def test_the_dictionary_sent_back_unchanged_gives_the_same_model(server):
    before = server.client.get("/v1/models/demo").json()
    table = server.client.get("/v1/models/demo/dictionary?bom=true")
    assert table.headers["content-type"] == "text/csv; charset=utf-8"
    assert table.content.startswith(b"\xef\xbb\xbffeature,group,")
    again = revise(server, "demo", dictionary=table.content)
    assert (again.status_code, again.json()) == (200, before)


def test_a_number_that_a_spreadsheet_shortened_is_no_change(server):
    model = made(server.upload(**linear(20, features={"x1": {"action": {"step": 1, "cost": 1 / 3000}}})))["id"]
    table = dictionary(server, model)
    assert (
        made(revise(server, model, dictionary=table.replace(b"0.0003333333333333333", b"0.000333333")))["id"] == model
    )
    edited = made(revise(server, model, dictionary=table.replace(b"0.0003333333333333333", b"0.0003")))
    assert edited["spec"]["features"]["x1"]["action"]["cost"] == 0.0003


def test_a_revision_is_the_upload_of_its_parts_and_moves_no_name_unasked(server):
    files = linear(21, decision=DECISION, features={"x2": {"action": {"step": 1}}}) | {"check": check(21)}
    first = made(server.upload("revised", **files))
    for part, file in {
        "dictionary": b"feature,label\nx1,Income\n",
        "background": b"x1,x2\n0,0\n9,9\n",
        "spec": json.dumps({"decision": DECISION | {"threshold": 6}}).encode(),
    }.items():
        response = revise(server, "revised", **{part: file})
        assert (response.status_code, made(response)["names"], made(response)["export_check"]) == (201, [], "passed")
        event = server.client.get("/v1/events").json()["events"][-1]
        assert (event["action"], event["subject"], event["key"]) == ("upload", made(response)["id"], "admin")
        assert made(server.upload(**files | {part: file})) == made(response)
    assert server.client.get("/v1/names/revised").json()["id"] == first["id"]

    made(revise(server, "revised", "revised", dictionary=b"feature,label\nx1,Pay\n"))
    assert server.client.delete(f"/v1/models/{first['id']}").status_code == 204
    answer = server.client.post("/v1/models/revised/attributions", json={"records": [RECORD]}).json()
    assert answer["results"][0]["attributions"][0]["label"] == "Pay"


def test_what_dictionaries_changed_outlives_a_new_spec_unless_that_changes_it_too(server):
    spec = {"decision": DECISION, "features": {"x1": {"unit": "USD", "code": "R1"}}}
    made(server.upload("kept", **linear(22, **spec), dictionary=b"feature,unit,code,group\nx1,EUR,,g\n"))
    made(revise(server, "kept", "kept", dictionary=b"feature,label\nx2,Debt\n"))
    after = made(revise(server, "kept", "kept", spec=spec | {"decision": DECISION | {"threshold": 7}}))["spec"]
    x1, x2 = after["features"].values()
    assert (after["decision"]["threshold"], x1["unit"], x1["code"], x2["label"]) == (7, "EUR", None, "Debt")
    assert after["groups"]["g"]["features"] == ["x1"]

    x1["unit"] = "GBP"
    assert made(revise(server, "kept", spec=after))["spec"] == after


def test_emptying_a_cell_removes_a_default_for_every_feature(server):
    features = {"*": {"unit": "USD", "action": {"step": 1, "max_change": 3}}, "x2": {"unit": None}}
    files = linear(23, features=features)
    model = made(server.upload(**files))["id"]
    table = dictionary(server, model)
    assert [row["unit"] for row in csv.DictReader(io.StringIO(table.decode()))] == ["USD", ""]
    assert made(server.upload(**files, dictionary=table))["id"] == model
    assert made(revise(server, model, dictionary=table))["id"] == model
    assert made(revise(server, model, dictionary=table.replace(b"USD", b"")))["spec"]["features"]["x1"]["unit"] is None


def test_a_background_in_another_order_swaps_no_features(server):
    model = made(server.upload(**linear(24)))["id"]
    swapped = made(revise(server, model, background=b"x2,x1\n7,1\n9,2\n"))
    for revised in (swapped, made(revise(server, swapped["id"], spec={"decision": DECISION}))):
        assert [(feature["name"], feature["high"]) for feature in revised["features"]] == [("x1", 2), ("x2", 9)]


def test_a_kept_check_is_run_and_its_failure_spares_the_model_that_passed_it(server):
    files = linear(25)
    model = made(server.upload(**files, check=check(25)))["id"]
    swapped = {"inputs": {"X": ["x2", "x1"]}}
    assert problem(revise(server, model, spec=swapped)) == (422, "export_mismatch")
    assert problem(server.upload(**linear(25, **swapped))) == (422, "export_mismatch")
    assert server.client.get(f"/v1/models/{model}").json()["export_check"] == "passed"
    made(revise(server, model, spec={"decision": DECISION}))


@pytest.mark.parametrize(("key", "first"), [("admin", 26), ("loans", 27)])
def test_a_failed_check_stands_until_a_passing_one_is_sent(server, key, first):
    made(server.upload("loans", **linear(first), check=check(first)))
    assert problem(revise(server, "loans", "loans", key, check=check(first, 50))) == (422, "export_mismatch")
    assert problem(revise(server, "loans", "loans-next", key, spec={})) == (422, "export_mismatch")
    assert problem(revise(server, "loans", spec={})) == (422, "export_mismatch")
    assert made(revise(server, "loans", "loans", key, check=check(first)))["export_check"] == "passed"
    made(revise(server, "loans", spec={"decision": DECISION}))


def test_a_limited_key_revises_only_its_own_models_under_its_own_names(server):
    made(server.upload("loans", **linear(28)))
    spec = {"decision": DECISION}
    for model, name in [("demo", "loans-next"), ("absent", "loans"), ("loans", "demo"), ("loans", None)]:
        assert problem(revise(server, model, name, "loans", spec=spec)) == (403, "forbidden")
    assert problem(revise(server, "loans", None, "reader", spec=spec)) == (403, "forbidden")
    assert problem(server.client.get("/v1/models/demo/dictionary", headers=server.keys["loans"])) == (403, "forbidden")
    assert made(revise(server, "loans", "loans-next", "loans", spec=spec))["names"] == ["loans-next"]


@pytest.mark.parametrize(
    ("parts", "status", "words"),
    [
        ({}, 422, "needs a new"),
        ({"model": b"graph"}, 422, "Unknown part 'model'"),
        ({"dictionary": b""}, 422, "The dictionary cannot be read. The file is empty"),
        ({"dictionary": b"feature,min\nincome,low\n"}, 422, "Row 'income', column 'min'"),
        ({"dictionary": b"feature,action.step\nincome,\n"}, 422, "See the dictionary's row 'income'"),
        ({"dictionary": b"x" * (16 * 2**20 + 1)}, 413, "16 MB"),
    ],
    ids=range(6),
)
def test_a_bad_revision_names_its_cause_and_stores_nothing(server, parts, status, words):
    before = set(server.data_dir.glob("models/*"))
    response = revise(server, "demo", **parts)
    assert (response.status_code, words in response.text) == (status, True), response.text
    assert set(server.data_dir.glob("models/*")) == before


def test_a_damaged_model_is_not_revised(server):
    model = made(server.upload(**linear(29)))["id"]
    archive = server.data_dir / "models" / model / "files.zip"
    archive.write_bytes(archive.read_bytes().replace(b"2,4", b"2,5"))
    assert problem(revise(server, model, spec={})) == (500, "damaged")
