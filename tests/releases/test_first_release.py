"""The store and the answers of 0.1.0, as record.py saved them, on today's code."""

import copy
import io
import json
import tarfile
from functools import cache, reduce
from operator import getitem
from pathlib import Path

import polars as pl
import pytest

from onnxplain import Explainer, demo
from onnxplain.contract.verification import Claim
from onnxplain.engine.verification.task import verify
from onnxplain.errors import OnnxplainError
from onnxplain.storage.models import ModelFiles
from tests.server.jobs import client as jobs
from tests.servers import serve

ARCHIVE = Path(__file__).with_name("0.1.0.tar.xz")


def archived(name):
    with tarfile.open(ARCHIVE) as archive:
        return archive.extractfile(name).read()


ANSWERS = json.loads(archived("answers.json"))
RESULTS = ANSWERS["results"]
NAMES = {model["id"]: model["names"][0] for model in ANSWERS["models"]}


def name_of(result):
    return f"{NAMES[result['provenance']['model_id']]}-{result['provenance']['task']}"


def first(name):
    return copy.deepcopy(next(result for result in RESULTS if name_of(result) == name))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(folder, filter="data")
    with serve(folder, "--demo", ONNXPLAIN_JOB_EXPIRY_SECONDS=100 * 365 * 86_400) as running:
        yield running


@cache
def explainer_of(model_id):
    files = ModelFiles.unpack(archived(f"data/models/{model_id}/files.zip"))
    explainer = Explainer(files.model, files.background, files.spec)
    explainer.info.id = model_id
    return explainer


def matches(claim, explainer=None):
    """An edited request that the model refuses is no match either."""
    try:
        return verify(explainer or explainer_of(claim["provenance"]["model_id"]), Claim(**claim)).matches
    except OnnxplainError:
        return False


def leaves(value, path=()):
    if isinstance(value, dict | list):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(part, (*path, key))
    else:
        yield path, value


def edited(result, path, value):
    claim = copy.deepcopy(result)
    reduce(getitem, path[:-1], claim)[path[-1]] = value
    return claim


def tamperings(result):
    """Yield a changed value for each number and code that states something of the applicant."""
    for path, value in leaves(result):
        if {"provenance", "warnings"} & set(path):
            continue
        if type(value) in (int, float):
            yield path, value + (1 if type(value) is int else 1 + abs(value))
        elif path[-1] in ("code", "feature", "from", "to") or path[-2:-1] == ("features",):
            yield path, "other"
        elif path[-1] in ("outcome", "decision") and value:
            yield path, "approve" if value == "decline" else "decline"
        elif path[-1] == "status":
            yield from ((path, status) for status in {"optimal", "feasible", "infeasible", "already_met"} - {value})
        elif path[-1] in ("needs_review", "protected", "derived", "exact", "in_support"):
            yield path, not value


def test_models_keep_their_ids_and_names_and_the_old_demo_stays(server):
    models = server.client.get("/v1/models").json()["models"]
    assert {model["id"]: model["names"][0] for model in models} == NAMES


@pytest.mark.parametrize("result", RESULTS, ids=name_of)
def test_the_console_shows_and_verifies_a_retained_result(server, result):
    page = server.client.post(f"/console/decisions/{result['retained_id']}").raise_for_status().text
    assert "What could be checked again agrees" in page
    assert "Versions that have changed" in page


@pytest.mark.parametrize("name", NAMES.values())
def test_the_console_shows_a_name_and_the_forms_for_its_spec(server, name):
    assert "The time was not recorded" in server.client.get(f"/console/models/{name}/names").text
    for part in ("policy", "features"):
        server.client.get(f"/console/models/{name}/spec/{part}").raise_for_status()


@pytest.mark.parametrize("result", RESULTS, ids=name_of)
def test_a_retained_result_is_whole_and_verifies(server, result):
    assert result["provenance"]["version"] == "0.1.0"
    assert server.client.get(f"/v1/explanations/{result['retained_id']}").json() == result
    server.client.get(f"/v1/explanations/{result['retained_id']}/chart.svg").raise_for_status()
    verdict = server.client.post("/v1/verifications", json=result).raise_for_status().json()
    assert (verdict["matches"], verdict["differences"]) == (True, [])
    assert any("Wording" in sentence for sentence in verdict["not_checked"])


@pytest.mark.parametrize("result", RESULTS, ids=name_of)
def test_each_changed_number_or_code_fails(result):
    assert matches(result)
    changes = list(tamperings(result))
    if result["provenance"]["model_id"] == first("demo-decisions")["provenance"]["model_id"]:
        changes = changes[::5]  # Its searches are slower, and the small models have every kind of field.
    passed = [path for path, value in changes if matches(edited(result, path, value))]
    if NAMES[result["provenance"]["model_id"]] == "unread" and result.get("exact") is False:
        passed = [path for path in passed if not {"diagnostics", "std_error"} & set(path)]  # Its sample differs.
    assert passed == []


@pytest.mark.parametrize("name", ["demo-decisions", "dip-decisions", "ruled-decisions"])
@pytest.mark.parametrize(
    "tamper",
    [
        lambda claim: claim["reasons"].pop(0),
        lambda claim: claim["reasons"].pop(),
        lambda claim: claim["reasons"].reverse(),
        lambda claim: claim["reasons"].append(claim["reasons"][-1]),
        lambda claim: claim["reasons"][0].pop("code"),
        lambda claim: claim["counterfactual"]["options"].pop(0),
        lambda claim: claim["counterfactual"]["options"].pop(),
        lambda claim: claim["counterfactual"]["options"][0]["changes"].pop(),
        lambda claim: claim["counterfactual"].update(options=[], status="infeasible", lower_bound=None),
        lambda claim: claim["attribution"]["attributions"].pop(),
        lambda claim: claim.update(counterfactual=None),
        lambda claim: claim.pop("cutoff"),
        lambda claim: claim.update(approved=True),
        lambda claim: claim["provenance"].update(model_hash="0"),
        lambda claim: claim["provenance"]["request"].update(max_changes=2),
    ],
)
def test_a_decision_with_parts_removed_or_reordered_fails(name, tamper):
    claim = first(name)
    tamper(claim)
    assert not matches(claim)


def test_a_swapped_record_fails_in_any_part():
    for part in ((), ("attribution",), ("counterfactual",)):
        path = (*part, "provenance", "request", "records", 0, "savings")
        assert not matches(edited(first("demo-decisions"), path, 1501))


def test_other_wording_is_no_mismatch():
    claim = first("demo-decisions") | {"alt_text": "Declined."}
    claim["reasons"][0]["text"] = "Cards"
    assert matches(claim)


def test_an_estimate_from_another_sample_verifies_within_its_errors():
    for result in RESULTS:
        if result.get("exact") is False and result["attributions"][0]["std_error"]:
            claim = edited(result, ("provenance", "request", "seed"), 1)
            claim["provenance"]["seed"] = 1
            assert matches(claim), result["provenance"]["method"]
            claim["attributions"][0].update(attribution=9.0, std_error=9.0)
            assert not matches(claim)


def test_editing_only_the_version_lets_no_change_through():
    explainer = Explainer(*demo.build())
    result = json.loads(explainer.decide(demo.APPLICANT | {"late_payments": 5}, count=1)[0].model_dump_json())
    result["provenance"]["version"] = "0.1.0"
    assert matches(result, explainer)
    changes = [(path, value) for path, value in tamperings(result) if path[:2] != ("attribution", "attributions")]
    assert [path for path, value in changes if matches(edited(result, path, value), explainer)] == []
    assert not matches(result | {"reasons": result["reasons"][1:]}, explainer)
    assert not matches(result | {"reasons": result["reasons"][:-1]}, explainer)


@pytest.mark.parametrize(("task", "options"), [("predict", {}), ("offers", {"maximise": "loan_amount"})])
def test_a_later_kind_of_result_is_checked_under_another_version(task, options):
    explainer = Explainer(*demo.build())
    result = json.loads(getattr(explainer, task)(demo.APPLICANT | {"card_use": 5}, **options)[0].model_dump_json())
    result["provenance"]["version"] = "9.0.0"
    assert matches(result | {"alt_text": "Other words."}, explainer)
    changes = [*tamperings(result), *((path, "Z") for path, _ in leaves(result) if path[-1] == "tier")]
    assert [path for path, value in changes if matches(edited(result, path, value), explainer)] == []


def statements(row):
    """A row's values, but for its wording and the work done."""
    ignored = {"alt_text", "warnings", "model_rows", "algorithm", "in_doubt", "hash", "columns", "provenance"}
    return {path: value for path, value in leaves(row) if not ignored & set(path)}


@pytest.mark.parametrize("job", ANSWERS["jobs"], ids=lambda job: job["task"])
def test_a_finished_job_opens_in_every_form(server, job):
    def read(part):
        return server.client.get(f"{job['path']}{part}").raise_for_status()

    assert read("").json()["state"] == "done"
    assert read("/summary").json() == job["summary"]
    assert read("/chart.svg").text.startswith("<svg")
    if "csv" not in job:
        return
    assert read("/summary?by=output").json()["slices"]
    assert read("/results?format=csv").text == job["csv"]
    rows = jobs.lines(server, job["path"])
    assert len(rows) == len(pl.read_parquet(io.BytesIO(read("/results?format=parquet").content)))
    assert read("/results?limit=10").json()["results"] == rows[:10]
    for row, then in zip(rows, job["rows"], strict=False):
        assert row["provenance"]["version"] == "0.1.0"
        assert server.client.post("/v1/verifications", json=row).json()["differences"] == []
        if NAMES[row["provenance"]["model_id"]] == "unread":  # `id` is no longer listed.
            del row["attribution"], then["attribution"]
        assert statements(row) == pytest.approx(statements(row) | statements(then), abs=1e-6)
        assert len(row.get("reasons", [])) == len(then.get("reasons", []))
