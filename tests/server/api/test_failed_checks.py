"""A failed check is remembered for its graph, for those whom its sender may speak for."""

import json
from dataclasses import replace

import onnx
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression

from onnxplain.server.keys import Role, add_key
from onnxplain.storage.models import ModelFiles
from tests.engine.model.test_check import DEFAULTED, ROWS, export, export_without_missing_branches, with_gaps
from tests.servers import serve

pytestmark = pytest.mark.filterwarnings("ignore")

TEAMS = {"admin": None, "loans": ["loans", "loans-next"], "cards": ["cards"]}


def csv(rows, **columns):
    return rows.assign(**columns).to_csv(index=False).encode()


class Team:
    def __init__(self, server, secret):
        self.client = server.client
        self.headers = {"Authorization": f"Bearer {secret}"}

    def upload(self, name=None, **files):
        return self.client.post("/v1/models", files=files, data={"name": name} if name else None, headers=self.headers)

    def get(self, path):
        return self.client.get(path, headers=self.headers)

    def state(self, model):
        """Return a model's `export_check`, which its description and the list must agree on."""
        described = self.get(f"/v1/models/{model}").json()
        (listed,) = (one for one in self.get("/v1/models").json()["models"] if one["id"] == described["id"])
        assert (listed["export_check"], listed["warnings"]) == (described["export_check"], described["warnings"])
        return described["export_check"]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checks")
    secrets = {team: add_key(folder / "keys.json", team, list(Role), models) for team, models in TEAMS.items()}
    with serve(folder, "--keys-file", folder / "keys.json") as server:
        server.admin, server.loans, server.cards = (Team(server, secret) for secret in secrets.values())
        yield server


def refusal(response):
    assert (response.status_code, response.json()["code"]) == (422, "export_mismatch")
    return response.json()["detail"]


def sound(strength):
    """Return a sound model's files, which differ with `strength`, a right check file, and one for the other class."""
    graph, predictions = export(LogisticRegression(C=strength), ROWS, DEFAULTED)
    files = {"model": graph, "background": csv(ROWS)}
    return files, csv(ROWS, prediction=predictions), csv(ROWS, prediction=1 - predictions)


def test_a_wrong_export_stays_refused_whatever_is_sent_with_it(server):
    rows = with_gaps()
    graph, predictions = export_without_missing_branches(RandomForestClassifier(10, max_depth=5, random_state=0), rows)
    files = {"model": graph, "background": csv(rows)}
    check = rows.assign(prediction=predictions)
    first = refusal(server.admin.upload(**files, check=csv(check)))
    assert "Only rows with missing values differ" in first

    complete = check.dropna()
    server.kill()
    server.start()
    for change in ({}, {"background": csv(rows[:150])}, {"spec": b'{"output": {"class": 0}}'}, {"name": "other"}):
        again = refusal(server.admin.upload(**files | change))
        assert first in again
        assert "10 where 'f2' is missing, 10 where 'f5' is missing" in again
    for weaker in (complete[:1], complete, complete.sample(1000, replace=True)):
        assert "passes, but tries less" in refusal(server.admin.upload(**files, check=csv(weaker)))
    assert first in refusal(server.admin.upload(**files))

    kept = "".join(path.read_text() for path in server.data_dir.glob("failed-checks/**/*.json"))
    assert "f2" in kept
    assert not any(f"{abs(value):.6f}"[:6] in kept for value in check.fillna(9).to_numpy().ravel())


def test_many_rows_without_the_missing_values_that_failed_do_not_clear_it(server):
    rows = with_gaps()
    forest = RandomForestClassifier(10, max_depth=5, random_state=1)
    graph, predictions = export_without_missing_branches(forest, rows)
    files = {"model": graph, "background": csv(rows)}
    refusal(server.admin.upload(**files, check=csv(rows, prediction=predictions)))
    filled = csv(ROWS, prediction=forest.predict_proba(ROWS.to_numpy())[:, 1])
    assert "passes, but tries less" in refusal(server.admin.upload(**files, check=filled))


def test_a_held_model_shows_the_failure_and_serves_until_a_check_passes(server):
    files, right, wrong = sound(1)
    admin = server.admin
    model = admin.upload("held", **files).json()["id"]
    refusal(admin.upload(**files | {"background": csv(ROWS[:200])}, check=wrong))
    assert admin.state("held") == "failed"
    warnings = {warning["code"]: warning["message"] for warning in admin.get("/v1/models/held").json()["warnings"]}
    assert "other class" in warnings["export_check_failed"]
    assert "export_not_checked" not in warnings
    page = admin.get("/console/models/held").text
    assert "Failed: this graph" in page
    assert "other class" in page
    body = {"records": ROWS[:1].to_dict("records")}
    assert server.client.post("/v1/models/held/predictions", json=body, headers=admin.headers).is_success

    refusal(admin.upload(**files))
    assert admin.upload(**files, check=right).json()["export_check"] == "passed"
    assert admin.state(model) == "passed"
    assert admin.upload(**files | {"background": csv(ROWS[:200])}).json()["export_check"] == "not_run"


def test_a_wrong_column_order_is_not_let_in_by_dropping_the_check(server):
    files, right, _ = sound(2)
    swapped = files | {"background": csv(ROWS.iloc[:, [1, 0, 2, 3, 4, 5]])}
    assert "training order" in refusal(server.admin.upload(**swapped, check=right))
    assert "training order" in refusal(server.admin.upload(**swapped))
    assert server.admin.upload(**files, check=right).status_code == 201


def test_a_small_failure_does_not_replace_a_large_one(server):
    files, right, wrong = sound(3)
    for check in (wrong, wrong, b"\n".join(wrong.splitlines()[:2])):
        refusal(server.admin.upload(**files, check=check))
    assert "100 different rows" in refusal(server.admin.upload(**files, check=b"\n".join(right.splitlines()[:2])))
    model = server.admin.upload(**files, check=b"\n".join(right.splitlines()[:101])).json()
    assert not list(server.data_dir.glob(f"failed-checks/{model['model_hash']}/*/*"))


def test_a_limited_key_marks_a_graph_for_its_own_names_only(server):
    files, right, wrong = sound(4)
    theirs = files | {"background": csv(ROWS[:200])}
    server.loans.upload("loans", **files).raise_for_status()
    server.cards.upload("cards", **theirs).raise_for_status()
    refusal(server.loans.upload("loans-next", **files, check=wrong))

    assert (server.loans.state("loans"), server.admin.state("loans")) == ("failed", "failed")
    assert (server.cards.state("cards"), server.admin.state("cards")) == ("not_run", "not_run")
    assert "other class" in refusal(server.loans.upload("loans", **files))
    assert server.cards.upload("cards", **theirs).is_success
    assert server.admin.upload(**files | {"background": csv(ROWS[:300])}).is_success

    assert server.cards.upload("cards", **theirs, check=right).is_success
    assert server.loans.state("loans") == "failed"
    assert server.loans.upload("loans", **files, check=right).is_success
    assert (server.loans.state("loans"), server.admin.state("loans")) == ("passed", "passed")


def test_a_limited_key_neither_reads_nor_clears_anothers_failure(server):
    files, right, _ = sound(5)
    server.admin.upload("loans", **files).raise_for_status()
    private = ROWS.add_prefix("private_")
    header, *lines = right.splitlines()
    check = b"\n".join([header.replace(b"f", b"private_f"), *lines])
    swapped = csv(private.iloc[:, [1, 0, 2, 3, 4, 5]])
    assert "private_f0" in refusal(server.admin.upload("loans", model=files["model"], background=swapped, check=check))
    assert "private_f0" in server.loans.get("/v1/models/loans").text

    theirs = files | {"background": csv(ROWS[:200])}
    told = refusal(server.cards.upload("cards", **theirs))
    assert "training order" in told
    assert "private" not in told
    assert "loans" not in told
    assert server.cards.upload("cards", **theirs, check=right).json()["export_check"] == "passed"
    assert server.cards.upload("cards", **theirs).is_success
    assert server.loans.state("loans") == "failed"
    refusal(server.loans.upload("loans", **files))
    refusal(server.admin.upload(**files))

    assert server.admin.upload(**files, check=right).is_success
    assert server.loans.state("loans") == "passed"


def test_replicas_share_a_failure_and_a_stray_file_does_no_harm(server, tmp_path):
    files, right, wrong = sound(6)
    model = server.admin.upload(**files).json()
    with serve(tmp_path, ONNXPLAIN_DATA_DIR=server.data_dir) as replica:
        refusal(replica.upload(**files, check=wrong))
        folder = server.data_dir / "failed-checks" / model["graph_hash"]
        (folder / ".DS_Store").write_bytes(b"\0")
        assert server.admin.state(model["id"]) == "failed"
        assert replica.upload(**files, check=right).is_success
        assert server.admin.state(model["id"]) == "passed"


def test_a_stored_model_whose_check_no_longer_passes_still_opens(server):
    files, _, wrong = sound(7)
    server.plant("b" * 64, replace(ModelFiles(**files), check=wrong).pack())
    assert server.admin.state("b" * 64) == "failed"
    assert "other class" in json.dumps(server.admin.get(f"/v1/models/{'b' * 64}").json()["warnings"])


def test_exporting_again_does_not_erase_a_failure(server):
    files, _, wrong = sound(0.31)
    refusal(server.admin.upload(**files, check=wrong))
    again = onnx.load_from_string(files["model"])
    again.graph.name = "another export"
    assert "failed an earlier check" in refusal(server.admin.upload(**files | {"model": again.SerializeToString()}))


def test_a_pass_with_the_right_order_does_not_let_the_wrong_one_in(server):
    files, right, _ = sound(0.32)
    swapped = files | {"background": csv(ROWS[[ROWS.columns[1], ROWS.columns[0], *ROWS.columns[2:]]])}
    refusal(server.admin.upload(**swapped, check=right))
    assert server.admin.upload(**files, check=right).is_success
    assert server.admin.upload(**files | {"background": csv(ROWS[:150])}).is_success
    assert "failed an earlier check" in refusal(server.admin.upload(**swapped))
