"""Jobs whose rows are retained decisions."""

import csv
import io
import json

import pytest
from sqlalchemy import text

from tests.records.lender import APPROVED, DECLINED, ids, new_files, new_name, ok, problem
from tests.servers import wait_until

RECORDS = [{"x1": row % 10, "x2": row % 7} for row in range(120)]  # more than two pages


def send(caller, model, task="predictions", **fields):
    return caller.post(f"/v1/models/{model}/jobs", json={"task": task, **fields})


def finished(caller, response):
    path = f"/v1/jobs/{ok(response)['id']}"
    wait_until(lambda: ok(caller.get(path))["finished_at"], 120)
    assert ok(caller.get(path))["state"] == "done"
    return path


def rows(caller, path):
    return list(csv.DictReader(io.StringIO(caller.get(f"{path}/results?format=csv").text)))


def test_a_job_has_each_decisions_record_and_what_was_answered(lender):
    admin = lender.admin
    name = new_name()
    files = new_files()
    spec = json.loads(files["spec"]) | {"context": {"branch": {"type": "category"}}}
    model = admin.add(name, files | {"spec": json.dumps(spec).encode()})
    records = [record | {"branch": f"00{row % 3}"} for row, record in enumerate(RECORDS)]
    made = admin.retain(name, records, references=[f"app-{row}" for row in range(len(records))], count=0)
    admin.retain(name, records[:1], task="predictions")
    times = ok(admin.search(model=name, task="decisions"))["retained_at"]

    response = send(admin, name, retained={"limit": 5})
    path = finished(admin, response)
    for row, record, given, time in zip(rows(admin, path), records, made, times, strict=True):
        codes = [reason["code"] for reason in given["reasons"]]
        assert (row["branch"], row["retained_reference"]) == (record["branch"], given["reference"])
        assert (row["retained_id"], row["retained_model"]) == (given["retained_id"], model)
        assert (row["retained_at"][:19], row["retained_month"]) == (time[:19], time[:7])
        assert (row["retained_outcome"], row["retained_reasons"]) == (given["outcome"], "; ".join(codes))
        assert float(row["output"]) == float(row["retained_output"]) == given["output"]["value"]
    (source,) = ok(response)["retained_sources"]
    assert (source["rows"], source["made_by"]) == (120, [{"model_id": model, "names": [name]}])
    assert len(ok(admin.get(f"{path}/summary?by=retained_outcome"))["slices"]) == 2

    declines = sum(given["outcome"] == "decline" for given in made)
    assert ok(send(admin, name, retained={"outcome": "decline"}))["total"] == declines
    assert ok(send(admin, name, retained={"from": times[100]}))["total"] == 20
    assert ok(send(admin, name, retained={"task": "predictions"}))["total"] == 1
    assert ok(send(lender.far, name, retained={}))["id"] == ok(response)["id"]


def test_drift_between_two_periods_equals_drift_between_their_records(lender):
    admin = lender.admin
    name = new_name()
    admin.add(name)
    later = [record | {"x1": record["x1"] + 3} for record in RECORDS]
    admin.retain(name, RECORDS + later, count=0)
    middle = ok(admin.search(model=name))["retained_at"][len(RECORDS)]
    inputs = [
        {"records": later, "reference": RECORDS},
        {"retained": {"from": middle}, "retained_reference": {"to": middle}},
        {"records": later, "retained_reference": {"to": middle}},
    ]
    sent, *found = (ok(admin.get(f"{finished(admin, send(admin, name, 'drift', **one))}/summary")) for one in inputs)
    assert sent["shift"] == pytest.approx(6, rel=0.1)
    for report in found:
        assert report.pop("retained_sources")[-1]["field"] == "retained_reference"
        assert report == sent


def test_the_other_reports_take_retained_decisions_too(lender):
    admin = lender.admin
    name = new_name()
    admin.add(name)
    admin.retain(name, RECORDS, count=0)
    challenger = admin.add()
    options = {
        "fairness": {"group": "retained_outcome", "reference": "approve"},
        "comparison": {"against": name, "by": "retained_month"},
        "effects": {},
    }
    jobs = [send(admin, challenger, task, retained={"model": name}, **more) for task, more in options.items()]
    for job in jobs:
        report = ok(admin.get(f"{finished(admin, job)}/summary"))
        assert (report["retained_sources"][0]["rows"], report["failed"]) == (len(RECORDS), 0)


def test_a_damaged_decision_is_named_and_an_erased_one_goes_with_the_job(lender):
    admin = lender.admin
    name = new_name()
    admin.add(name)
    damaged, erased, *_ = ids(admin.retain(name, RECORDS[:9], references=[f"{name}-{row}" for row in range(9)]))
    with lender.sql() as connection:
        connection.execute(text("UPDATE results SET key = 'auditor' WHERE retained_id = :id"), {"id": damaged})
    refused = send(admin, name, retained={"reference": f"{name}-0"})
    assert (problem(refused), damaged in refused.text) == ((500, "damaged"), True)

    path = finished(admin, send(admin, name, "attributions", retained={}))
    report = ok(admin.get(f"{finished(admin, send(admin, name, 'drift', retained={}))}/summary"))
    for told in (ok(admin.get(path)), report):
        assert [(source["rows"], source["damaged"]) for source in told["retained_sources"]] == [(8, [damaged])]
    assert [damaged in notice["message"] for notice in report["warnings"] if notice["code"] == "retained_damaged"] == [
        True
    ]
    assert f"{name}-1" not in send(admin, name, retained={"reference": f"{name}-1"}).text

    for result in (damaged, erased):
        ok(admin.erase(result))
    assert erased in [row["retained_id"] for row in rows(admin, path)]
    again = finished(admin, send(admin, name, "attributions", retained={}))
    assert erased not in [row["retained_id"] for row in rows(admin, again)]
    ok(admin.delete(path))
    assert admin.get(f"{path}/results").status_code == 404


def test_a_key_reads_through_a_job_only_what_it_could_search(lender):
    admin = lender.admin
    own, other = new_name(), new_name()
    admin.promote(other, admin.add(own))
    admin.retain(own, [APPROVED, DECLINED])
    admin.retain(other, RECORDS[:9])
    limited, both = lender.new_key([own]), lender.new_key([own, other])
    wait_until(lambda: both.get(f"/v1/models/{own}").is_success)
    model = ok(limited.get(f"/v1/models/{own}"))["id"]

    assert ok(send(limited, model, retained={}))["total"] == 2
    assert problem(send(limited, own, retained={"model": other})) == (403, "forbidden")
    assert problem(send(limited, own, "drift", retained={}, retained_reference={"model": other})) == (403, "forbidden")
    assert problem(send(lender.key("reader"), own, retained={})) == (403, "forbidden")
    explainer = lender.key("explainer")
    assert problem(send(explainer, own, retained={})) == (403, "forbidden")

    path = finished(both, send(both, own, "drift", retained={"model": other}, retain=True))
    kept = ok(both.get(f"{path}/summary"))["retained_id"]
    assert ok(both.read(kept))["retained_sources"][0]["rows"] == 9
    for answer in (limited.get(path), limited.get(f"{path}/summary"), limited.read(kept)):
        assert problem(answer) == (403, "forbidden")
    assert kept not in limited.found(model=own)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"retained": {"to": "2020-01-01"}}, "finds no retained decisions"),
        ({"retained": "last month"}, "must be a search"),
        ({"retained": {"form": "2026-01-01"}}, "Did you mean 'from'"),
        ({"retained": {"task": "audit"}}, "holds no records"),
        ({"retained": {}, "records": [APPROVED]}, "one of the two"),
        ({"retained": {}, "retained_reference": {}}, "takes no second file"),
        ({"retained": {}, "reference": [APPROVED], "retained_reference": {}}, "one of the two"),
        ({"retained": {}, "retain": True}, "cannot retain its rows"),
        ({"retained": None}, "needs `records`"),
    ],
)
def test_a_bad_request_names_its_cause(lender, fields, words):
    model = lender.admin.add()
    response = send(lender.admin, model, **fields)
    assert (response.status_code, words in response.text) == (422, True), response.text
