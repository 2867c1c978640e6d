"""A store opens with its own database and no other, and can move from SQLite to PostgreSQL."""

import shutil
import signal
from itertools import count

import obstore
import pytest
from sqlalchemy import text

from onnxplain.errors import Conflict
from onnxplain.settings import Settings
from onnxplain.storage import sqlite_file
from onnxplain.storage.catalogue import Catalogue
from onnxplain.storage.database.tables import facets
from onnxplain.storage.retained import Retention
from tests.releases import old_store
from tests.releases.old_store import FILES, IDS, SERVED, changed, opened, paths, served, start, write


def assert_refused(settings, *words):
    with pytest.raises(Conflict) as refusal:
        start(settings)
    assert [word for word in words if word not in refusal.value.detail] == [], refusal.value.detail


def remove(settings, *files):
    obstore.delete(old_store.objects(settings), files)


def without_its_database(settings, new_settings):
    (settings.data_dir / "records.sqlite").unlink(missing_ok=True)
    return changed(settings, database_url=new_settings().database_url)


def test_a_lost_database_is_never_replaced_in_silence(new_settings):
    settings = write(new_settings(), FILES)
    start(settings)
    settings = without_its_database(settings, new_settings)
    assert_refused(settings, "--database-url", "restore")
    assert not (settings.data_dir / "records.sqlite").exists()
    remove(settings, "databases/0.json")
    assert_refused(settings, "--database-url", "ONNXPLAIN_REPLACE_DATABASE=unknown")


def test_an_emptied_sqlite_file_is_refused(tmp_path):
    settings = Settings(data_dir=tmp_path)
    start(settings)
    (tmp_path / "records.sqlite").write_bytes(b"")
    assert_refused(settings, "restore")


def test_a_damaged_binding_is_named_and_its_own_database_mends_it(new_settings):
    settings = write(new_settings(), FILES)
    rows = start(settings)
    write(settings, {"databases/0.json": b"{"})
    assert_refused(settings, "databases/0.json", "remove it")
    remove(settings, "databases/0.json")
    assert start(settings) == rows


def test_the_database_of_another_store_is_refused_and_nothing_is_migrated(new_settings):
    other = new_settings()
    start(other)
    settings = write(changed(new_settings(), database_url=other.database_url), FILES)
    if not other.database_url:
        settings.data_dir.mkdir(exist_ok=True)
        shutil.copy(other.data_dir / "records.sqlite", settings.data_dir)
    assert_refused(settings, "another store", "--data-dir")
    assert old_store.read(settings, "store.json") == FILES["store.json"]


def test_a_missing_header_is_refused_whichever_of_the_two_holds_data(new_settings):
    settings = write(new_settings(), FILES)
    start(settings)
    remove(settings, "store.json")
    assert_refused(settings, "store.json", "is missing")
    remove(settings, *paths(settings) - {"records.sqlite"})
    assert_refused(settings, "there is no store.json", "--store-url")
    assert "store.json" not in paths(settings)


def test_a_restored_store_of_format_1_needs_an_empty_database(new_settings):
    settings = write(new_settings(), FILES)
    start(settings)
    assert_refused(write(settings, FILES), "later copy")


def test_a_store_on_postgresql_refuses_a_server_without_the_url(tmp_path, postgres):
    start(Settings(data_dir=tmp_path, database_url=postgres.new_database()))
    assert_refused(Settings(data_dir=tmp_path), "PostgreSQL", "--database-url")


@pytest.mark.parametrize("files", [{}, FILES], ids=["new", "old"])
def test_of_machines_with_a_sqlite_file_each_only_one_starts(tmp_path, new_s3_url, files):
    url = new_s3_url()
    machines = [Settings(data_dir=tmp_path / str(index), store_url=url) for index in range(3)]
    write(machines[0], files)
    barrier = old_store.PROCESSES.Barrier(3)
    codes = list(map(old_store.exit_code, [old_store.start_in_child(one, barrier=barrier) for one in machines]))
    assert sorted(codes) == [0, 1, 1]
    assert len(start(machines[codes.index(0)])["results"]) == (len(SERVED) if files else 0)
    assert_refused(machines[codes.index(1)], "Several machines", "--database-url")


def test_replicas_can_make_a_new_store_together(new_settings):
    for _ in range(3):
        settings = new_settings()
        barrier = old_store.PROCESSES.Barrier(3)
        replicas = [old_store.start_in_child(settings, barrier=barrier) for _ in range(3)]
        assert list(map(old_store.exit_code, replicas)) == [0, 0, 0]


def test_a_sqlite_file_serves_one_machine_at_a_time(tmp_path, monkeypatch):
    settings = Settings(data_dir=tmp_path / "data")
    (tmp_path / "boot_id").write_text("another machine")
    with opened(settings):
        start(settings)
        monkeypatch.setattr(sqlite_file, "_BOOT_ID", tmp_path / "boot_id")
        assert_refused(settings, "another machine", "--database-url")
    start(settings)


@pytest.fixture(params=["folder", "s3"])
def new_sqlite_store(request, tmp_path):
    """Gives a store that was migrated into SQLite and used, and its rows."""
    new_store_url = request.getfixturevalue("new_s3_url") if request.param == "s3" else lambda: None
    folders = (tmp_path / str(index) for index in count())

    def used():
        settings = write(Settings(data_dir=next(folders), store_url=new_store_url()), FILES)
        with opened(settings) as storage:
            Catalogue(storage.database, storage.store).point("loans", IDS["first"], "admin")
            Retention(storage.database, storage.store.secret).erase(min(SERVED), "admin")
        return settings, start(settings)

    return used


def test_setting_the_url_moves_every_row_to_postgresql(new_sqlite_store, postgres, tmp_path):
    settings, rows = new_sqlite_store()
    moved = changed(settings, database_url=postgres.new_database())
    with opened(settings):
        assert_refused(moved, "still using")
    if settings.store_url:
        assert_refused(changed(moved, data_dir=tmp_path / "elsewhere"), "first start the one that has the file")
    assert start(moved) == rows
    assert not list(settings.data_dir.glob("records.sqlite*"))
    assert not paths(settings, "retained")
    with opened(moved) as storage:  # Each counter goes on from its last row.
        Catalogue(storage.database, storage.store).point("loans", IDS["second"], "admin")
        with storage.database.write() as connection:
            connection.execute(facets.insert().values(name="", model_id="", task="", outcome="", reason_code=""))
    later = start(moved)
    assert all(later[table][:-1] == rows[table] for table in ("events", "name_history", "facets"))
    assert_refused(settings, "PostgreSQL", "--database-url")


def test_a_kill_at_any_step_of_the_move_loses_nothing(new_sqlite_store, new_postgres_url):
    for step in count():
        settings, rows = new_sqlite_store()
        moved = changed(settings, database_url=new_postgres_url())
        code = old_store.exit_code(old_store.start_in_child(moved, killed_at=step))
        assert start(moved) == rows
        assert not list(settings.data_dir.glob("records.sqlite*"))
        if code != -signal.SIGKILL or (settings.store_url and step > 8):  # The rest is an ordinary start.
            break
    assert step > 8


def test_a_damaged_row_moves_as_damaged(tmp_path, postgres):
    settings = write(Settings(data_dir=tmp_path), FILES)
    with opened(settings) as storage, storage.database.write() as connection:
        edit = text("UPDATE results SET names = '[' WHERE at = (SELECT min(at) FROM results) RETURNING retained_id")
        damaged = connection.scalar(edit)
    with opened(changed(settings, database_url=postgres.new_database())) as storage:
        assert served(storage) == SERVED | {damaged: None}
