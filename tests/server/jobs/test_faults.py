"""Jobs under real faults: on one machine, and on Celery workers with the store in S3."""

import os
import signal
import subprocess
import time
from contextlib import suppress
from datetime import timedelta
from types import SimpleNamespace

import numpy as np
import polars as pl
import psutil
import pytest
import redis

from onnxplain import Explainer
from tests import graphs
from tests.server.jobs.client import Worker, archive_of, chunk_workers, lines, poll, send, start
from tests.servers import ONNXPLAIN, S3, free_port, redis_server, serve, wait_until

RANDOM = np.random.default_rng(0)
GRAPH = graphs.network(graphs.random_layers(RANDOM, [16, 64, 1]))
BACKGROUND = pl.DataFrame(RANDOM.normal(size=(20, 16)), graphs.names(16))
RECORDS = pl.DataFrame(RANDOM.normal(size=(7, 16)), graphs.names(16))
OPTIONS = {"method": {"name": "shapley", "budget": 20_000}}


@pytest.fixture(scope="module")
def work():
    """The truth for RECORDS, and how many such rows take a second here."""
    explainer = Explainer(GRAPH, BACKGROUND)
    explainer.attribute(RECORDS, **OPTIONS)
    started = time.process_time()
    values = explainer.attribute(RECORDS, **OPTIONS).values
    return SimpleNamespace(values=values, rate=len(RECORDS) / (time.process_time() - started))


def upload(server):
    assert server.upload("net", model=GRAPH, background=BACKGROUND.write_csv().encode()).is_success


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    with serve(tmp_path_factory.mktemp("alone")) as server:
        upload(server)
        yield server


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, postgres):
    folder = tmp_path_factory.mktemp("cluster")
    with redis_server(folder) as broker, S3(folder) as s3:
        variables = {
            "ONNXPLAIN_BROKER_URL": broker.url,
            "CELERY_BROKER_URL": broker.url.removesuffix("0") + "5",  # another program's, to be ignored
            "ONNXPLAIN_STORE_URL": "s3://bucket/onnxplain",
            **s3.client_variables,
        }
        with_database = variables | {"ONNXPLAIN_DATABASE_URL": postgres.new_database()}  # Workers need none.
        with serve(folder, **with_database) as api, Worker(folder / "worker.log", variables) as worker:
            upload(api)
            yield SimpleNamespace(api=api, worker=worker, broker=broker, variables=with_database)
            assert not api.data_dir.exists()


def records(work, seconds, tag):
    return RECORDS[np.arange(int(work.rate * seconds)) % len(RECORDS)].with_columns(tag=pl.lit(tag))


def start_and_catch_midway(server, work, tag, seconds=3):
    path = start(server, "net", records(work, seconds, tag), task="attributions", **OPTIONS)
    job = poll(server, path, lambda job: job["done"])
    assert (job["state"], job["seconds_left"] > 0) == ("running", True)
    return path


def assert_each_row_once(server, path, work):
    job = poll(server, path)
    assert (job["state"], job["done"], job["failed"]) == ("done", job["total"], 0)
    table = pl.read_parquet(server.client.get(f"{path}/results?format=parquet").content)
    assert table["row"].to_list() == [line["row"] for line in lines(server, path)] == list(range(job["total"]))
    np.testing.assert_allclose(table.select("^attribution.*$"), work.values[table["row"] % len(RECORDS)], atol=1e-12)


def test_a_job_survives_its_worker_being_killed(alone, work):
    path = start_and_catch_midway(alone, work, "worker")
    os.kill(chunk_workers(alone)[-1], signal.SIGKILL)
    assert_each_row_once(alone, path, work)


def test_a_job_survives_the_service_being_killed(alone, work):
    path = start_and_catch_midway(alone, work, "service")
    alone.kill()
    assert_each_row_once(alone.start(), path, work)


def test_a_large_job_holds_up_no_other_and_can_be_read_cancelled_deleted_and_sent_again(alone, work):
    large = start_and_catch_midway(alone, work, "large", seconds=60)
    assert poll(alone, start(alone, "net", RECORDS, task="predictions"))["state"] == "done"
    page = alone.client.get(f"{large}/results?limit=5").json()
    assert ([result["row"] for result in page["results"]], page["next"]) == ([0, 1, 2, 3, 4], 5)
    assert alone.client.get(f"{large}/summary").json()["complete"] is False

    cancelled = alone.client.delete(large).json()
    assert cancelled["state"] == "cancelled"
    assert cancelled["done"] <= len(lines(alone, large)) < cancelled["total"]
    kept = lines(alone, large)
    resumed = send(alone, "net", records(work, 60, "large"), task="attributions", **OPTIONS)
    assert (resumed.status_code, resumed.headers["location"]) == (202, large)
    assert (resumed.json()["state"], resumed.json()["done"] >= len(kept)) == ("running", True)
    assert lines(alone, large)[: len(kept)] == kept

    run = archive_of(alone).find(cancelled["id"]).run
    wait_until(lambda: list(alone.data_dir.glob(f"job-data/{run}/attempts/*/*")))
    assert not list(alone.data_dir.glob(f"job-data/{run}/attempts/0"))
    assert [alone.client.delete(large).status_code for _ in range(3)] == [200, 204, 404]
    # The one worker takes this job only once it is through with the deleted one's chunk.
    poll(alone, start(alone, "net", RECORDS.head(1), task="predictions"))
    assert not (alone.data_dir / "job-data" / run).exists()


def test_a_chunk_that_keeps_crashing_fails_with_a_reason_and_can_be_sent_again(alone, work):
    path = start_and_catch_midway(alone, work, "crash", seconds=20)
    crashed = set(chunk_workers(alone)[:-1])

    def crash(job):
        for pid in set(chunk_workers(alone)) - crashed:
            crashed.add(pid)
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGSEGV)
        return job["finished_at"]

    job = poll(alone, path, crash)
    assert (job["state"], job["error"]["code"]) == ("failed", "worker_crashed")
    assert "could not be computed. The worker ended 5 times" in job["error"]["detail"]
    again = send(alone, "net", records(work, 20, "crash"), task="attributions", **OPTIONS)
    assert (again.status_code, again.json()["error"]) == (202, None)
    assert alone.client.post(f"{path}/cancellation").json()["state"] == "cancelled"


def test_jobs_expire_and_what_a_crash_left_is_swept(alone):
    path = start(alone, "net", RECORDS.head(2), task="predictions")
    store = archive_of(alone).store
    job = poll(alone, path)
    assert np.datetime64(job["expires_at"][:-1]) - np.datetime64(job["finished_at"][:-1]) == np.timedelta64(7, "D")
    store.put("job-data/1-abandoned/records/0", b"applicants")
    archive_of(alone).sweep()
    assert (len(lines(alone, path)), store.get("job-data/1-abandoned/records/0")) == (2, None)
    wait_until(lambda: not archive_of(alone).entries.unfinished())
    archive_of(alone, timedelta(0)).sweep()
    assert alone.client.get(f"{path}/results").status_code == 404
    assert not list(store.paths("job-data"))


def test_a_chunk_is_retried_after_an_earlier_attempt_gave_its_lease_back(alone):
    job = poll(alone, path := start(alone, "net", RECORDS.head(3), task="predictions"))
    archive = archive_of(alone)
    wait_until(lambda: archive.find(job["id"]).ended_at)
    entry = archive.find(job["id"])
    folder = archive.open(entry)
    folder.store.put(folder.path("attempts/0/1"), b"0")
    folder.store.delete(folder.path("results/0/0"), folder.path("end.json"))
    assert archive.entries.resume(entry, entry.run)
    wait_until(folder.ending)
    assert len(lines(alone, path)) == 3


def test_a_worker_refuses_a_folder_that_holds_no_store(tmp_path):
    command = [ONNXPLAIN, "worker", "--data-dir", tmp_path, "--broker-url", f"redis://127.0.0.1:{free_port()}"]
    assert "There is no store" in subprocess.run(command, capture_output=True, text=True, timeout=30).stderr


def test_a_job_survives_its_celery_worker_being_killed(cluster, work):
    path = start_and_catch_midway(cluster.api, work, "worker")
    children = psutil.Process(cluster.worker.process.pid).children()
    cluster.worker.kill()
    cluster.worker.start()
    assert_each_row_once(cluster.api, path, work)
    assert all(not child.is_running() or child.status() == psutil.STATUS_ZOMBIE for child in children)


@pytest.mark.parametrize("fault", ["flushed", "killed"])
def test_a_job_survives_redis_being(cluster, work, fault):
    path = start_and_catch_midway(cluster.api, work, fault)
    if fault == "flushed":
        assert redis.Redis.from_url(cluster.broker.url).flushall()
    else:
        cluster.broker.kill()
        cluster.broker.start()
    assert_each_row_once(cluster.api, path, work)


def test_a_second_replica_serves_and_finishes_the_job_of_one_that_is_killed(cluster, work, tmp_path):
    with serve(tmp_path, **cluster.variables) as replica:
        path = start_and_catch_midway(replica, work, "replica")
        assert cluster.api.client.get(path).json()["state"] == "running"
    assert_each_row_once(cluster.api, path, work)
