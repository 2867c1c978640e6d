"""The client beside broken connections, refusals, promotions and keys."""

import json
import logging
import traceback
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from types import SimpleNamespace

import httpx
import numpy as np
import pandas as pd
import pytest

from onnxplain import Client, Explainer
from onnxplain.client import connection
from onnxplain.errors import (
    Busy,
    Forbidden,
    InvalidRecords,
    InvalidRequest,
    NotFound,
    OnnxplainError,
    Unauthorized,
    Unavailable,
)
from onnxplain.server.keys import Role, add_key
from tests import graphs
from tests.client.models import GRID, new_name, numbered, scorer
from tests.client.proxy import ServiceProxy, before, cut_answer, lose_answer, refuse
from tests.servers import serve

RECORD = {"x1": 9, "x2": 1}
OLD = scorer(2.0)
NEW = scorer(3.0)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A service with keys and a small limit on JSON, behind the proxy. `direct` goes around the proxy."""
    folder = tmp_path_factory.mktemp("client")
    keys = folder / "keys.json"
    key = add_key(keys, "admin", list(Role), None)
    limited_key = add_key(keys, "team", list(Role), ["team"])
    with serve(folder, ONNXPLAIN_KEYS_FILE=keys, ONNXPLAIN_JSON_MB=1) as server, ServiceProxy(server) as proxy:
        server.client.headers["Authorization"] = f"Bearer {key}"
        direct = Client(server.url, key, trust_env=False)
        yield SimpleNamespace(
            server=server, proxy=proxy, key=key, limited_key=limited_key, client=proxy.client(key), direct=direct
        )


@pytest.fixture
def waits(monkeypatch):
    """The seconds that the client would have slept."""
    waits = []
    monkeypatch.setattr(connection, "time", SimpleNamespace(sleep=waits.append))
    return waits


@pytest.fixture
def model(site):
    return site.client.upload(OLD, name=new_name())


def retained(site, name):
    """The `retained_id` of everything that was made under a name."""
    found = []
    after = ""
    while after is not None:
        page = site.server.client.post("/v1/explanations/search", json={"model": name, "after": after}).json()
        found += [result["retained_id"] for result in page["results"]]
        after = page["next"]
    return sorted(found)


def ids(batch):
    return sorted(result.retained_id for result in batch)


def test_it_waits_as_long_as_it_is_asked_to_and_longer_each_time(site, model, waits):
    date = format_datetime(datetime.now(UTC) + timedelta(seconds=100), usegmt=True)
    acts = [refuse(429, "Retry-After: 7"), refuse(503, f"Retry-After: {date}"), refuse(502), lose_answer(), cut_answer]
    with site.proxy.acting("^POST", *acts):
        assert model.predict(RECORD).outputs.tolist() == [17]
    assert 7 <= waits[0] < 8 and 60 < waits[1] < 101
    assert 0 < waits[2] <= waits[3] <= waits[4] and len(waits) == 5


def test_it_gives_up_with_the_last_error(site, model, waits):
    problem = {"title": "", "status": 429, "code": "rate_limited", "detail": "Slow down.", "errors": []}
    impatient = site.proxy.client(site.key, retries=2).model(model.name)
    busy = refuse(429, body=json.dumps(problem).encode())
    with site.proxy.acting("^POST", busy, busy, busy) as heads, pytest.raises(Busy, match="Slow down"):
        impatient.predict(RECORD)
    assert len(heads) == 3
    with site.proxy.down(), pytest.raises(Unavailable, match="gave no answer"):
        impatient.predict(RECORD)


@pytest.mark.parametrize(
    "act",
    [
        refuse(500),
        refuse(302, "Location: /elsewhere"),
        refuse(503, "Retry-After: 3600"),
        refuse(200, "Content-Type: text/html"),
    ],
)
def test_what_another_try_would_not_mend_is_raised_at_once(site, model, waits, act):
    with site.proxy.acting("", act) as heads, pytest.raises(OnnxplainError, match="not as the service does"):
        model.predict(RECORD)
    assert (len(heads), waits) == (1, [])


def test_a_lost_answer_retains_nothing_twice(site, model, waits):
    with site.proxy.acting("Idempotency-Key", lose_answer(), None, cut_answer):
        batch = model.predict(numbered(1_050), retain=True)
    assert retained(site, model.name) == ids(batch)
    assert len(set(ids(batch))) == 1_050


def test_a_bad_record_in_a_later_call_leaves_nothing_retained(site, model):
    frame = numbered(1_050)
    frame.loc[1_049, "x1"] = np.inf
    with pytest.raises(InvalidRecords):
        model.predict(frame, retain=True)
    assert retained(site, model.name) == []


def test_the_callers_own_key_gives_the_first_answer_even_after_a_promotion(site, model):
    first = model.decide(RECORD, retain=True, idempotency_key="case 7")
    site.direct.upload(NEW, name=model.name)
    again = site.client.model(model.name).decide(RECORD, retain=True, idempotency_key="case 7")
    assert (again[0], again.info.id) == (first[0], OLD.info.id)
    assert retained(site, model.name) == ids(first)
    with pytest.raises(OnnxplainError) as caught:
        model.decide(RECORD | {"x2": 2}, retain=True, idempotency_key="case 7")
    assert caught.value.code == "idempotency_conflict"
    assert ids(model.decide(RECORD, retain=True)) != ids(model.decide(RECORD, retain=True))


@pytest.mark.parametrize("retain", [False, True])
def test_one_model_answers_a_frame_though_its_name_moves_meanwhile(site, model, retain):
    frame = numbered(1_050).assign(x1=1.0)
    promote = before(lambda: site.direct.upload(NEW, name=model.name))
    with site.proxy.acting("Idempotency-Key" if retain else "^POST", None, promote):
        batch = model.predict(frame, retain=retain)
    assert batch.outputs.tolist() == (2 - frame["x2"]).tolist()
    assert retained(site, model.name) == (ids(batch) if retain else [])
    assert model.predict(RECORD).outputs.tolist() == [26]
    assert model.info.id == NEW.info.id


def test_a_name_is_followed_to_a_model_with_other_features(site, model):
    renamed = Explainer(graphs.linear([1, 1]), GRID.set_axis(["a", "b"], axis=1))
    site.direct.upload(renamed, name=model.name)
    assert model.predict(pd.DataFrame({"A": [1], "B": [2]})).outputs.tolist() == [3]
    site.direct.promote(model.name, OLD.info.id)
    assert model.predict(iter([RECORD])).outputs.tolist() == [17]


def test_a_limited_key_starts_again_on_the_model_that_its_name_has_moved_to(site):
    team = site.proxy.client(site.limited_key).upload(scorer(4.0), name="team")
    left = team.info.id
    frame = numbered(1_050).assign(x1=1.0)
    with site.proxy.acting("^POST", None, before(lambda: site.direct.upload(NEW, name="team"))):
        assert team.predict(frame).outputs.tolist() == (3 - frame["x2"]).tolist()
    headers = {"X-Model-Id": left, "Authorization": f"Bearer {site.limited_key}"}
    answer = site.server.client.post("/v1/models/team/predictions", json={"records": [RECORD]}, headers=headers)
    assert answer.status_code == Forbidden.status


def test_nothing_is_made_under_a_name_by_a_model_that_it_never_had(site, model):
    headers = {"X-Model-Id": site.direct.upload(NEW).info.id}
    for call, body in [("predictions", {}), ("jobs", {"task": "predictions"})]:
        path = f"/v1/models/{model.name}/{call}"
        answer = site.server.client.post(path, json={"records": [RECORD], "retain": True, **body}, headers=headers)
        assert (answer.status_code, answer.json()["code"]) == (409, "model_changed")


def test_a_lost_answer_starts_no_second_job_though_the_name_moves(site, model, waits, tmp_path):
    numbered(30).to_csv(tmp_path / "records.csv", index=False)
    with site.proxy.acting("^POST .*/jobs", lose_answer(lambda: site.direct.upload(NEW, name=model.name))):
        job = model.submit("predictions", tmp_path / "records.csv", retain=True)
    with site.proxy.acting("^GET /v1/jobs", refuse(503), cut_answer):
        table = job.to_polars()
    jobs = site.server.client.get("/v1/jobs").json()["jobs"]
    assert [one["id"] for one in jobs if one["model_name"] == model.name] == [job.id]
    assert retained(site, model.name) == sorted(table["retained_id"])
    with site.proxy.acting("^DELETE", lose_answer()):
        job.delete()
    with pytest.raises(NotFound):
        job.refresh()


def test_calls_shrink_to_the_services_limit_on_a_body(site):
    names = [f"a_long_name_of_a_feature_number_{number}" for number in range(12)]
    names = [name * 8 for name in names]
    frame = pd.DataFrame(np.arange(400 * 12.0).reshape(400, 12), columns=names)
    wide = site.client.upload(Explainer(graphs.linear([1] * 12), spec=graphs.spec(names)), name=new_name())
    with site.proxy.acting("^POST") as heads:
        batch = wide.predict(frame, retain=True)
    assert batch.outputs.tolist() == frame.sum(axis=1).tolist()
    assert len(heads) > 2
    assert retained(site, wide.name) == ids(batch)


def test_calls_shrink_further_if_they_are_refused_for_their_size(site, model):
    problem = {"title": "", "status": 422, "code": "over_limit", "detail": "The answer is large.", "errors": []}
    with site.proxy.acting("^POST", refuse(413), refuse(422, body=json.dumps(problem).encode())) as heads:
        assert model.predict(numbered(8)).outputs.tolist() == [-number for number in range(8)]
    assert len(heads) == 2 + 4


def test_neither_the_key_nor_a_value_is_in_a_url_a_log_or_a_repr(site, model, caplog, capsys):
    caplog.set_level(logging.DEBUG)
    record = {"x1": 9, "x2": 76_543.25}
    with site.proxy.acting("") as heads:
        batch = model.decide(record, references=["Ada-Lovelace"], retain=True)
        job = model.submit("predictions", [record]).wait()
    shown = [site.client, vars(site.client), model, vars(model), job, batch, batch[0], caplog.text, capsys.readouterr()]
    text = str([shown, [head.splitlines()[0] for head in heads], site.server.log.read_text()])
    assert "/decisions" in caplog.text
    assert [secret for secret in (site.key, "76543.25", "Ada-Lovelace") if secret in text] == []


def test_a_bad_key_or_url_is_refused_without_being_repeated(site):
    secret = "open" + "sesame"
    cases = [
        (site.server.url, secret, Unauthorized),
        (site.server.url, f"{secret}\n{secret}", InvalidRequest),
        (site.server.url.replace("//", f"//me:{secret}@"), None, InvalidRequest),
        (f"{site.server.url}?key={secret}", None, InvalidRequest),
        (secret, site.server.url, InvalidRequest),
    ]
    for url, key, error in cases:
        with pytest.raises(error) as caught:
            Client(url, key, trust_env=False).models()
        assert secret not in "".join(traceback.format_exception(caught.value))
    assert Client(f"{site.server.url}/", f"{site.key}\n", trust_env=False, limits=httpx.Limits()).models()
