"""Two replicas at once, kill -9, and a database that is out of reach."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import httpx
import psycopg
import pytest
from sqlalchemy import make_url

from tests.records.lender import at_once, ids, new_name, ok, problem
from tests.servers import wait_until


def after(seconds, call, *arguments):
    """Return the call, put off so that it lands elsewhere in another's course."""
    return lambda: time.sleep(seconds) or call(*arguments)


def unless_killed(call, *arguments, **options):
    with suppress(httpx.TransportError):
        return call(*arguments, **options)


@pytest.mark.parametrize("lead", [-0.01, 0, 0.01])
def test_a_promotion_beside_the_deletion_of_its_target_is_whole_or_changes_nothing(lender, lead):
    name = new_name()
    old = lender.admin.add(name)
    target = lender.admin.add()
    promotion, deletion = at_once(
        after(max(-lead, 0), lender.admin.promote, name, target),
        after(max(lead, 0), lender.far.delete, f"/v1/models/{target}"),
    )
    ok(deletion)
    history = [entry["id"] for entry in ok(lender.admin.get(f"/v1/names/{name}"))["history"]]
    assert (promotion.status_code, history) in [(200, [old, target, None]), (404, [old])]
    assert lender.admin.ask(name).status_code == (404 if promotion.is_success else 200)


def test_promotions_at_once_are_all_in_the_history(lender):
    name = new_name()
    targets = [lender.admin.add() for _ in range(6)]
    callers = [lender.admin, lender.far] * 3
    for answer in at_once(*(partial(one.promote, name, target) for one, target in zip(callers, targets, strict=True))):
        ok(answer)
    history = [entry["id"] for entry in ok(lender.admin.get(f"/v1/names/{name}"))["history"]]
    assert sorted(history) == sorted(targets)
    assert history == [event["model_id"] for event in lender.admin.events() if event["subject"] == name]
    assert {caller.retain(name)[0]["provenance"]["model_id"] for caller in callers[:2]} == {history[-1]}


@pytest.mark.parametrize("delay", [0, 0.005, 0.05])
def test_of_a_deletion_and_a_retention_at_once_one_is_refused(lender, delay):
    model_id = lender.admin.add()
    retention, deletion = at_once(
        partial(lender.admin.ask, model_id), after(delay, lender.far.delete, f"/v1/models/{model_id}")
    )
    outcomes = [((200, None), (409, "model_in_use")), ((404, "model_not_found"), (204, None))]
    assert (problem(retention), problem(deletion)) in outcomes
    if retention.is_success:
        assert ok(lender.far.post("/v1/verifications", json=retention.json()["results"][0]))["matches"]


def test_kill_9_in_a_batch_and_in_deletions_duplicates_nothing_and_orphans_nothing(lender):
    """The second replica dies amid batches of 300, and amid deletions of models that the first is retaining with."""
    admin = lender.admin
    name = new_name()
    admin.add(name)
    records = [{"x1": number % 10, "x2": number / 100} for number in range(300)]
    batches = {f"{name}-{number}": {"references": [f"{name}-{number}"] * 300} for number in range(6)}
    doomed = [admin.add() for _ in range(6)]
    with ThreadPoolExecutor(32) as threads:
        sent = {
            key: threads.submit(unless_killed, lender.far.ask, name, records, "predictions", once=key, **options)
            for key, options in batches.items()
        }
        wait_until(lambda: ok(admin.search(model=name, limit=1))["results"])
        retentions = {}
        for model_id in doomed:
            threads.submit(unless_killed, lender.far.delete, f"/v1/models/{model_id}")
            retentions[model_id] = threads.submit(admin.ask, model_id)
            time.sleep(0.005)
        lender.replicas[1].kill()
    lender.replicas[1].start()
    for key, options in batches.items():
        assert len(admin.found(reference=key)) in (0, 300)
        retried = lender.far.retain(name, records, "predictions", once=key, **options)
        assert admin.found(reference=key) == ids(retried)
        assert len(retried) == 300
        if answer := sent[key].result():
            assert ok(answer)["results"] == retried
    for model_id, retention in retentions.items():
        answer = retention.result()
        if answer.is_success:
            assert ok(lender.far.post("/v1/verifications", json=answer.json()["results"][0]))["matches"]
        else:
            assert problem(answer) == (404, "model_not_found")
            assert not list((lender.data_dir / "models" / model_id).glob("*.zip"))


def test_a_database_that_cannot_be_written_gives_503_and_then_recovers(lender):
    admin = lender.admin
    name = new_name()
    admin.add(name)
    before = admin.retain(name)
    with lender.sql() as connection:  # The last table that a retention writes, so all the rest must be undone.
        connection.exec_driver_sql("ALTER TABLE daily_totals RENAME TO away")
    try:
        assert problem(admin.ask(name, once=name)) == (503, "store_unavailable")
    finally:
        with lender.sql() as connection:
            connection.exec_driver_sql("ALTER TABLE away RENAME TO daily_totals")
    retried = admin.retain(name, once=name)
    assert admin.found(model=name) == ids(before + retried)
    if lender.database_url:
        check_outage(lender, name, ids(before + retried))


def check_outage(lender, name, retained_ids):
    """PostgreSQL drops the service's connections, and takes no new one."""
    admin = lender.admin
    database = make_url(lender.database_url).database
    with psycopg.connect(lender.database_url, dbname="postgres", autocommit=True) as connection:
        connection.execute(f"ALTER DATABASE {database} ALLOW_CONNECTIONS false")
        try:
            connection.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s", [database])
            answers = [admin.ask(name), admin.search(model=name), admin.read(retained_ids[0])]
            assert [answer.status_code for answer in answers] == [503] * 3
        finally:
            connection.execute(f"ALTER DATABASE {database} ALLOW_CONNECTIONS true")
    retained_ids += ids(admin.retain(name))
    assert lender.far.found(model=name) == retained_ids
    ok(admin.get("/readyz"))
