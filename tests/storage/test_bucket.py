"""The store on a real MinIO, behind a proxy that injects S3's faults."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from onnxplain.errors import InvalidRequest, Unavailable
from onnxplain.settings import Settings
from onnxplain.storage import bucket
from onnxplain.storage.opening import open_storage
from onnxplain.storage.store import Store
from tests.proxies import S3Proxy
from tests.servers import free_port, wait_until

CONDITIONAL = "^PUT .*if-none-match"


@pytest.fixture
def proxy(s3, new_s3_url, monkeypatch):
    with S3Proxy(s3.port) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        yield proxy


@pytest.mark.parametrize(("status", "times", "is_stored"), [(500, 1, True), (409, 2, False), (503, 2, False)])
def test_a_conditional_write_knows_whether_it_won(proxy, new_s3_url, status, times, is_stored):
    store = Store(new_s3_url())
    for content, wins in [(b"first", True), (b"first", False), (b"second", False)]:
        with proxy.failing(CONDITIONAL, status, times=times, is_stored=is_stored) as fault:
            assert store.create("file", content) == wins
        assert (store.get("file"), fault.count > 0) == (b"first", True)


def test_one_of_many_creators_wins_among_faults(proxy, new_s3_url):
    store = Store(new_s3_url())
    lost_answers = proxy.failing(CONDITIONAL, 500, times=4, is_stored=True)
    with proxy.failing(CONDITIONAL, 409, times=4), lost_answers, ThreadPoolExecutor(8) as threads:
        won = list(threads.map(lambda index: store.create("lease", bytes([index])), range(8)))
    assert (sum(won), store.get("lease")) == (1, bytes([won.index(True)]))


def test_conflicts_without_end_are_an_outage_and_no_lost_race(proxy, new_s3_url):
    store = Store(new_s3_url())
    with proxy.failing(CONDITIONAL, 409), pytest.raises(Unavailable):
        store.create("file", b"1")


def test_every_call_to_a_silent_store_ends_and_the_store_recovers(proxy, new_s3_url, monkeypatch):
    monkeypatch.setattr(bucket, "_SILENCE_SECONDS", 1)
    monkeypatch.setattr(bucket, "_RETRIES", {"max_retries": 0})
    url = new_s3_url()
    calls = [("get", "a"), ("exists", "a"), ("children", "a"), ("put", "a", b""), ("create", "b", b""), ("delete", "a")]
    stores = [Store(url) for _ in calls]
    with ThreadPoolExecutor(len(calls)) as threads, proxy.silent():
        pending = [
            threads.submit(getattr(store, name), *rest) for store, (name, *rest) in zip(stores, calls, strict=True)
        ]
        assert all(isinstance(call.exception(timeout=20), Unavailable) for call in pending)
    wait_until(lambda: unless_unavailable(stores[0].exists, "store.json"))


def unless_unavailable(call, *arguments):
    with suppress(Unavailable):
        return call(*arguments)


def test_a_large_file_is_given_longer(proxy, new_s3_url, monkeypatch):
    monkeypatch.setattr(bucket, "_SILENCE_SECONDS", 1)
    store = Store(new_s3_url())
    content = bytes(6 * 2**20)
    with proxy.distant(1.2):
        store.put("large", content)
    assert store.get("large") == content


def test_a_file_is_sent_and_read_in_parts_among_faults(proxy, new_s3_url, tmp_path):
    store = Store(new_s3_url())
    content = random.Random(0).randbytes(11 * 2**20)
    (tmp_path / "file").write_bytes(content)
    with proxy.failing("partNumber=2", 500, times=2, is_stored=True) as fault:
        store.put_file("large", tmp_path / "file")
    assert (store.get("large"), fault.count) == (content, 2)
    file = store.open("large")
    file.seek(7)
    assert file.read(len(content)) == content[7:]
    assert store.open("absent") is None


def test_a_scratch_file_does_not_wait_for_the_bucket(proxy, new_s3_url):
    store = Store(new_s3_url())
    with proxy.failing("", 403):
        with pytest.raises(Unavailable):
            store.get("file")
        with store.scratch_file() as file:
            assert file.write(b"1") == 1


@pytest.mark.parametrize(
    ("url", "variables", "message"),
    [
        ("s3://absent/prefix", {}, "The bucket of the store at s3://absent/prefix does not exist"),
        ("s3://bucket/a", {"AWS_SECRET_ACCESS_KEY": "hunter2"}, r"refused the credentials \(SignatureDoesNotMatch"),
        ("s3://bucket/a", {"AWS_ACCESS_KEY_ID": "nobody"}, r"refused the credentials \(InvalidAccessKeyId"),
        ("s3://bucket/a", {"AWS_ENDPOINT_URL": "127.0.0.1:1"}, "Give AWS_ENDPOINT_URL as"),
        ("s3://key:hunter2/x@bucket/a", {}, "takes no password"),
        ("s3://bucket/a?secret=hunter2", {}, "takes no password"),
        ("s3:/bucket", {}, "Give --store-url as"),
        ("s4://bucket/a", {}, "Give --store-url as"),
        ("memory:///", {}, "Give --store-url as"),
    ],
)
def test_a_store_that_cannot_work_is_named_at_start(new_s3_url, monkeypatch, tmp_path, url, variables, message):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises((Unavailable, InvalidRequest), match=message) as refusal:
        open_storage(Settings(data_dir=tmp_path, store_url=url))
    assert "hunter2" not in str(refusal.value)


def test_credentials_that_may_not_write_are_named_at_start(proxy, new_s3_url, tmp_path):
    with proxy.failing("^PUT .*databases", 403), pytest.raises(Unavailable, match=r"credentials \(AccessDenied"):
        open_storage(Settings(data_dir=tmp_path, store_url=new_s3_url()))


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("postgresql://postgres:hunter2@127.0.0.1:{port}/absent", 'database "absent" does not exist'),
        ("postgresql://nobody:hunter2@127.0.0.1:{port}/postgres", 'role "nobody" does not exist'),
        ("postgresql://postgres:hunter2@127.0.0.1:{closed}/postgres", "Connection refused"),
        ("postgresql://postgres:a@hunter2@127.0.0.1:{port}/postgres", "as %40"),
        ("postgresql://postgres:hunter2/postgres", "Give --database-url as"),
        ("mysql://root:hunter2@127.0.0.1:{port}/postgres", "Give --database-url as"),
    ],
)
def test_a_database_that_cannot_work_is_named_at_start(postgres, tmp_path, capsys, url, message):
    settings = Settings(data_dir=tmp_path, database_url=url.format(port=postgres.port, closed=free_port()))
    with pytest.raises((Unavailable, InvalidRequest), match=message) as refusal:
        open_storage(settings)
    assert "hunter2" not in str(refusal.value) + capsys.readouterr().err
