"""The cache and the broker on a real Redis, with TLS, a password and failovers."""

import itertools
import json
import shutil
import subprocess
from types import SimpleNamespace
from urllib.parse import quote

import pytest
import redis

from onnxplain.errors import InvalidRequest
from onnxplain.server import redis_url
from onnxplain.server.scheduler.celery import _celery
from tests.server.api.samples import RECORD, linear, result
from tests.server.jobs.client import Worker, lines, poll, start
from tests.servers import ONNXPLAIN, Redis, environment, free_port, serve, wait_until

PASSWORD = "s3cret;/@#+%"
NUMBERS = itertools.count(1)


class TlsRedis(Redis):
    """Its certificate is its own authority, and names 127.0.0.1 alone. Tests manage it on a second, plain port."""

    def __init__(self, folder, tls_port):
        files = ["--tls-cert-file", folder / "cert.pem", "--tls-key-file", folder / "key.pem"]
        files += ["--tls-ca-cert-file", folder / "cert.pem"]
        super().__init__(folder, "--tls-port", tls_port, "--tls-auth-clients", "no", "--requirepass", PASSWORD, *files)
        self.admin = redis.Redis("127.0.0.1", self.port, db=3, password=PASSWORD)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    if not shutil.which("redis-server"):
        pytest.skip("needs redis-server")
    folder, port = tmp_path_factory.mktemp("redis"), free_port()
    certify = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*certify.split(), "-keyout", "key.pem", "-out", "cert.pem"], cwd=folder, check=True)
    options = f"ssl_ca_certs={folder}/cert.pem&ssl_cert_reqs=CERT_REQUIRED&socket_timeout=4&client_name=ours&timeout=3"
    url = f"rediss://:{quote(PASSWORD, safe='')}@127.0.0.1:{port}/3?{options}"
    variables = {"ONNXPLAIN_REDIS_URL": url, "ONNXPLAIN_BROKER_URL": url, "ONNXPLAIN_DATA_DIR": folder / "data"}
    with (
        TlsRedis(folder, port) as server,
        serve(folder, **variables) as api,
        Worker(folder / "worker.log", variables) as worker,
    ):
        api.upload("loans", **linear()).raise_for_status()
        yield SimpleNamespace(folder=folder, port=port, url=url, redis=server, api=api, worker=worker)
    assert "s3cret" not in api.log.read_text() + worker.log.read_text()


def new_job(site):
    return start(site.api, "loans", f"x1,x2\n{next(NUMBERS)},1\n".encode(), task="predictions")


def assert_all_works(site, job=None):
    job = job or new_job(site)
    assert poll(site.api, job, seconds=60)["state"] == "done"
    assert len(lines(site.api, job)) == 1
    record = RECORD | {"x1": 1000 + next(NUMBERS)}
    wait_until(lambda: result(site.api, "loans", "predictions", record)["cached"])
    assert site.worker.process.poll() is None


def faults(process):
    return process.log.read_text().count("broker_out_of_reach")


def test_one_url_with_its_options_serves_the_cache_and_the_broker(site):
    assert_all_works(site)
    clients = [client for client in site.redis.admin.client_list() if client["laddr"].endswith(f":{site.port}")]
    assert {(client["name"], client["db"]) for client in clients} == {("ours", "3")}
    assert len(clients) >= 3


@pytest.mark.parametrize(
    ("host", "trusts", "cause"),
    [("127.0.0.1", False, "self-signed"), ("localhost", True, "mismatch"), ("127.0.0.1", True, "password")],
)
def test_only_a_verified_server_is_sent_the_password(site, host, trusts, cause):
    url = f"rediss://:wr0ng@{host}:{site.port}" + f"?ssl_ca_certs={site.folder}/cert.pem" * trusts
    site.redis.admin.acl_log_reset()
    command = [ONNXPLAIN, "worker", "--broker-url", url]
    refused = subprocess.run(command, capture_output=True, text=True, env=environment(), cwd=site.folder, timeout=60)
    assert (refused.returncode, cause in refused.stderr, "wr0ng" in refused.stderr) == (1, True, False)
    # Celery's own connections verify too, for a server that was away at the start.
    with pytest.raises(Exception, match=r"certificate verify failed|invalid username-password"):
        _celery(url, SimpleNamespace(secret=b"")).connection_for_write().connect()
    assert bool(site.redis.admin.acl_log()) == (cause == "password")


def test_all_goes_on_after_redis_was_a_read_only_replica(site):
    before = faults(site.api)
    site.redis.admin.replicaof("127.0.0.1", site.redis.port)  # of itself, so it never syncs
    job = new_job(site)
    wait_until(lambda: faults(site.api) > before + 1)
    assert result(site.api, "loans", "predictions", RECORD)["output"]
    site.redis.admin.replicaof("NO", "ONE")
    assert_all_works(site, job)


def test_all_goes_on_after_redis_is_restarted_and_flushed(site):
    site.redis.kill()
    job = new_job(site)
    site.redis.start()
    assert_all_works(site, job)
    site.redis.admin.flushall()
    assert_all_works(site)


def test_a_worker_exits_with_0_only_when_it_is_told_to_stop(site):
    assert_all_works(site)
    site.worker.process.terminate()
    assert site.worker.process.wait(30) == 0
    site.worker.start()
    listening = next(line for line in site.worker.log.read_text().splitlines() if "worker_listening" in line)
    site.redis.admin.lpush(json.loads(listening)["queue"], "Celery dies of a message that is not JSON")
    assert site.worker.process.wait(60) == 1
    site.worker.start()


def test_clients_leave_an_old_primary_that_keeps_their_connections(site):
    assert_all_works(site)
    site.redis.admin.config_set("tls-port", free_port())
    with TlsRedis(site.folder, site.port) as promoted:
        site.redis.admin.replicaof("127.0.0.1", site.redis.port)
        assert_all_works(site)
        assert promoted.admin.keys("onnxplain:result:*")


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("cache:6379", "Write redis://"),
        ("amqp://user:s3cret@broker", "Write redis://"),
        ("redis://:s3cret@cache:port", "Write redis://"),
        ("redis://:s3cret@cache/one", "Write redis://"),
        ("redis://:s3cret/x@cache/0", "Percent-encode"),
        ("redis://user:12#s3cret@cache/0", "Percent-encode"),
        ("redis://:[s3cret@cache/0", "Percent-encode"),
        ("redis://user:12?s3cret=@x@cache/0", "none of these"),
        ("redis://:s3cret@cache?decode_responses=1", "none of these"),
        ("redis://:s3cret@cache?socket_timeout=soon", "socket_timeout"),
        ("redis://:s3cret@cache?protocol=9", "value"),
        ("redis://:s3cret@cache?ssl_cert_reqs=required", "rediss://"),
        ("rediss://:s3cret@cache?ssl_cert_reqs=maybe", "value"),
        ("rediss://:s3cret@cache?ssl_ca_certs=/no/such/file", "No such file"),
        ("rediss://:s3cret@cache?ssl_certfile=/no/such/file", "No such file"),
    ],
)
def test_a_url_that_cannot_work_is_refused_without_its_password(url, cause):
    with pytest.raises(InvalidRequest, match=cause) as refusal:
        redis_url.check(url, "--redis-url")
    assert "s3cret" not in str(refusal.value)


@pytest.mark.parametrize("option", ["--redis-url", "--broker-url"])
def test_the_service_checks_its_urls_before_it_makes_anything(tmp_path, option):
    command = [ONNXPLAIN, "serve", "--port", "0", option, "redis://:s3cret@127.0.0.1:port"]
    refused = subprocess.run(command, capture_output=True, text=True, env=environment(), cwd=tmp_path, timeout=60)
    assert (refused.returncode, refused.stderr.split()[0], list(tmp_path.iterdir())) == (1, option, [])


def test_a_unix_socket_serves_the_cache_and_the_broker(site, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unix")
    url = f"unix://{folder}/socket?db=1"
    variables = {"ONNXPLAIN_REDIS_URL": url, "ONNXPLAIN_BROKER_URL": url, "ONNXPLAIN_DATA_DIR": folder / "data"}
    with (
        Redis(folder, "--unixsocket", folder / "socket"),
        serve(folder, **variables) as api,
        Worker(folder / "worker.log", variables) as worker,
    ):
        api.upload("loans", **linear()).raise_for_status()
        assert_all_works(SimpleNamespace(api=api, worker=worker))
