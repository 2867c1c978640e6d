import os
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from onnxplain.errors import Conflict
from onnxplain.storage.models import ModelFiles
from onnxplain.storage.store import Store


@pytest.fixture
def store(tmp_path):
    return Store(str(tmp_path / "data"))


def test_what_is_put_is_found_by_the_next_process(store):
    store.put("a/b/one", b"1")
    store.put("a/b/one", b"2")
    store.put("a/c/two", b"")
    again = Store(f"file://{store.folder}")
    assert again.secret == store.secret
    assert (again.get("a/b/one"), again.get("a/c/two"), again.get("a/absent")) == (b"2", b"", None)
    assert (sorted(again.paths("a")), again.children("a")) == (["a/b/one", "a/c/two"], ["b", "c"])
    again.delete("a/absent", "a/b/one")
    assert (store.exists("a/b/one"), store.exists("a/c/two")) == (False, True)
    assert (list(store.paths("absent")), store.children("absent"), list(store.paths("staging"))) == ([], [], [])


def test_one_of_many_creators_wins(store):
    with ThreadPoolExecutor(8) as threads:
        won = list(threads.map(lambda index: store.create("lease", bytes([index])), range(16)))
    assert sum(won) == 1
    assert store.get("lease") == bytes([won.index(True)])


def test_a_file_is_synced_before_it_has_its_name_and_its_folders_after(store, monkeypatch):
    target, synced = store.folder / "a" / "file", []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append((os.fstat(descriptor).st_ino, target.exists())))
    store.put("a/file", b"1")
    assert synced == [(path.stat().st_ino, path != target) for path in (target, target.parent, store.folder)]


def test_the_folder_is_private_to_its_owner(tmp_path):
    tmp_path.chmod(0o755)
    Store(str(tmp_path)).put("file", b"1")
    assert [stat.S_IMODE(path.stat().st_mode) for path in (tmp_path, tmp_path / "file")] == [0o700, 0o600]


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ('{"format": 3}', "not of format 1 or 2"),
        (f'{{"format": 1, "secret": "{"0" * 64}"}}', "Start the service first, which migrates it"),
        ('{"format": 2, "secret": "00"}', "is damaged"),
        ("[]", "is damaged"),
        ("", "is damaged"),
    ],
)
def test_a_header_that_cannot_be_used_is_refused_untouched(tmp_path, header, message):
    (tmp_path / "store.json").write_text(header)
    before = tmp_path.stat()
    with pytest.raises(Conflict, match=message):
        Store(str(tmp_path))
    assert (tmp_path.stat().st_ctime_ns, (tmp_path / "store.json").read_text()) == (before.st_ctime_ns, header)


@pytest.mark.parametrize("path", ["models/a/files.zip", "retained/results/a.json", "job-data/a/end.json"])
def test_a_store_with_data_gets_no_new_secret(store, path):
    store.put(path, b"1")
    store.delete("store.json")
    with pytest.raises(Conflict, match="is missing"):
        Store(store.location)
    assert not store.exists("store.json")


WRITER = """
import sys
from onnxplain.storage.store import Store
with Store(sys.argv[1]).scratch_file() as file:
    print(file.name, flush=True)
    input()
"""


def test_a_sweep_removes_a_killed_writers_file_and_spares_a_live_ones(store):
    command = [sys.executable, "-c", WRITER, store.location]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as writer:
        path = Path(writer.stdout.readline().strip())
        store.sweep_staging()
        assert path.exists()
        writer.kill()
    assert path.exists()
    store.sweep_staging()
    assert not path.exists()


def test_sweeps_never_fail_a_write(store):
    with ThreadPoolExecutor(4) as threads:
        writes = [threads.submit(store.put, f"a/{index}", bytes([index])) for index in range(200)]
        while not all(write.done() for write in writes):
            store.sweep_staging()
    assert [store.get(f"a/{index}") for index in range(200)] == [bytes([index]) for index in range(200)]


def test_an_archive_keeps_the_names_and_order_of_weights():
    files = ModelFiles(b"graph", spec=b"", weights={"z.data": b"1", "../model": b"2", "权重": b"3"})
    unpacked = ModelFiles.unpack(files.pack())
    assert unpacked == files
    assert list(unpacked.weights) == list(files.weights)
