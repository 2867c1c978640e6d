"""A store that 0.1.0 wrote, migrated in a folder and on S3, into SQLite and PostgreSQL."""

import hashlib
import json
import secrets
import signal
from datetime import datetime, timedelta
from itertools import count

import pytest

from onnxplain.errors import Conflict
from onnxplain.settings import Settings
from onnxplain.storage.catalogue import Catalogue
from onnxplain.storage.job_list import JobCatalogue
from onnxplain.storage.retained import Retention
from onnxplain.storage.store import Store
from tests.releases import old_store
from tests.releases.old_store import ANSWERS, ARCHIVED, FILES, IDS, RESULTS, SERVED, opened, paths, served, write
from tests.server.jobs import client as jobs
from tests.servers import serve

NAMES = {IDS["first"]: ["loans"], IDS["second"]: ["Champion", "loans"], IDS["cards"]: ["cards"], IDS["unnamed"]: []}
HISTORIES = {
    "loans": [IDS["first"], IDS["second"]],
    "Champion": [IDS["second"]],
    "cards": [IDS["cards"]],
    "retired": [IDS["deleted"], None],
}
JOB_PATHS = [*(job["path"] for job in ANSWERS["jobs"]), ANSWERS["unfinished"]]
JOB_IDS = [path.rpartition("/")[2] for path in JOB_PATHS]
LONG_LIVED_JOBS = {"ONNXPLAIN_JOB_EXPIRY_SECONDS": 100 * 365 * 86_400}


def result_of(model, reference=None):
    for retained_id, text in SERVED.items():
        result = json.loads(text)
        if result["provenance"]["model_id"] == IDS[model] and reference in (None, result["reference"]):
            return retained_id
    raise LookupError(model)


def result_path(retained_id):
    return f"retained/results/{retained_id}.json"


def name_path(name):
    return f"names/{hashlib.sha256(name.encode()).hexdigest()}.json"


def old_paths(settings):
    return {path for path in paths(settings) if path.startswith(("names/", "retained/", "jobs/", "job-queue/"))}


def keeps_files(settings):
    return settings.store_url and not settings.database_url


def assert_migrated(settings):
    with opened(settings) as storage:
        assert storage.store.secret.hex() == json.loads(FILES["store.json"])["secret"]
        catalogue = Catalogue(storage.database, storage.store)
        assert set(catalogue.names()) == set(NAMES)
        for name, ids in HISTORIES.items():
            assert [(one.id, one.at, one.key) for one in catalogue.history(name).history] == [
                (one, None, None) for one in ids
            ]
            assert catalogue.target(name) == ids[-1]
        assert served(storage) == SERVED
        for retained in Retention(storage.database, storage.store.secret).get(*RESULTS):
            assert retained.retained_at == datetime.fromisoformat(RESULTS[retained.retained_id]["retained_at"])
            assert (retained.origin.names, retained.origin.key) == (NAMES[retained.origin.model_id], None)
        entries = map(JobCatalogue(storage.database, storage.store.secret).get, JOB_IDS)
        assert [(one.names, one.ended_at is None) for one in entries] == [
            (["loans"], False),
            (["retired"], False),
            (["cards"], True),
        ]
    kept = {path for path in FILES if path.startswith(("names/", "retained/results/", "jobs/"))}
    assert old_paths(settings) == (kept if keeps_files(settings) else set())
    assert not paths(settings, "staging")


def server_on(settings, folder, s3, **variables):
    (folder / "keys.json").write_bytes(ARCHIVED["keys.json"])
    chosen = {
        f"ONNXPLAIN_{name.upper()}": getattr(settings, name) or "" for name in ("data_dir", "store_url", "database_url")
    }
    server = serve(
        folder, "--keys-file", folder / "keys.json", **chosen, **s3.client_variables, **LONG_LIVED_JOBS, **variables
    )
    server.client.headers["Authorization"] = f"Bearer {ANSWERS['keys']['admin']}"
    return server


def search(server, **query):
    return server.client.post("/v1/explanations/search", json=query).raise_for_status().json()


def found_ids(server, **query):
    return {result["retained_id"] for result in search(server, **query)["results"]}


def test_a_migrated_store_answers_as_it_did(new_settings, tmp_path, s3):
    settings = write(new_settings(), FILES)
    with server_on(settings, tmp_path, s3) as server:
        client = server.client
        models = {model["id"]: model["names"] for model in client.get("/v1/models").json()["models"]}
        assert models == NAMES | {IDS["first"]: []}
        assert {one: client.get(f"/v1/explanations/{one}").content for one in SERVED} == SERVED
        page = search(server, model="loans")
        assert page["retained_at"] == [RESULTS[one["retained_id"]]["retained_at"] for one in page["results"]]
        assert len(page["results"]) == 3
        assert found_ids(server, reference="申请-2") == {result_of("first", "申请-2")}
        assert len(found_ids(server, reference="application-1", model="loans")) == 2
        for job in ANSWERS["jobs"]:
            now = client.get(job["path"]).json()
            assert all(now[field] == job["job"][field] for field in ("state", "done", "created_at", "finished_at"))
            assert client.get(f"{job['path']}/results?format=csv").text == job["csv"]
        cut_short = jobs.poll(server, ANSWERS["unfinished"])
        assert (cut_short["state"], "0.1.0" in cut_short["error"]["detail"]) == ("failed", True)

        limited = {"Authorization": f"Bearer {ANSWERS['keys']['loans']}"}
        reads = [
            f"/v1/explanations/{result_of('first')}",
            JOB_PATHS[0],
            f"/v1/explanations/{result_of('cards')}",
            JOB_PATHS[1],
        ]
        assert [client.get(path, headers=limited).status_code for path in reads] == [200, 200, 403, 403]

        erased = result_of("cards")
        client.delete(f"/v1/explanations/{erased}").raise_for_status()
        assert not [path for path in paths(settings) if erased in path or b"card-1" in old_store.read(settings, path)]


def test_a_kill_at_any_step_loses_nothing(new_settings):
    for step in count(0, 3 if new_settings().store_url else 1):  # A bucket is slow to fill.
        settings = write(new_settings(), FILES)
        code = old_store.exit_code(old_store.start_in_child(settings, killed_at=step))
        if json.loads(old_store.read(settings, "store.json"))["format"] == 1:  # 0.1.0 would still open it.
            assert paths(settings) >= set(FILES)
        assert_migrated(settings)
        if code != -signal.SIGKILL:
            break
    assert (code, step > 15) == (0, True)


def many_results(number):
    """Copies of a real file, under new ids. They all have the same microsecond."""
    original = result_of("cards")
    copies = (f"r-{secrets.token_hex(16)}" for _ in range(number))
    return {one: FILES[result_path(original)].replace(original.encode(), one.encode()) for one in copies}


def test_replicas_that_start_at_once_migrate_each_thing_once(new_settings):
    copies = many_results(150)
    settings = write(new_settings(), FILES | {result_path(one): content for one, content in copies.items()})
    barrier = old_store.PROCESSES.Barrier(3)
    replicas = [old_store.start_in_child(settings, barrier=barrier) for _ in range(3)]
    assert list(map(old_store.exit_code, replicas)) == [0, 0, 0]
    rows = old_store.start(settings)
    assert (len(rows["results"]), len(rows["name_history"]), len(rows["jobs"])) == (len(RESULTS) + 150, 6, 3)
    assert sum(total.results for total in rows["daily_totals"]) == len(rows["postings"])
    original = result_of("cards")
    with opened(settings) as storage:
        assert served(storage, copies) == {
            one: SERVED[original].replace(original.encode(), one.encode()) for one in copies
        }
        times = sorted(
            one.retained_at for one in Retention(storage.database, storage.store.secret).get(original, *copies)
        )
    then = datetime.fromisoformat(RESULTS[original]["retained_at"])
    assert times == [then + timedelta(microseconds=index) for index in range(151)]


def test_damaged_files_are_named_and_left_and_stop_nothing(new_settings, tmp_path, s3):
    cut = result_of("first", "申请-2")
    emptied = result_of("second")
    manifest = f"jobs/{JOB_IDS[0]}.json"
    damaged = {
        result_path(cut): FILES[result_path(cut)][:200],
        result_path(emptied): b"",
        name_path("Champion"): b'{"name": "Champion", "ids": [7]}',
        manifest: FILES[manifest][:300],
        **{f"{folder}/.DS_Store": b"\0\1" for folder in ("names", "jobs", "retained/results")},
    }
    strays = {f"{folder}/.DS_Store": b"\0\1" for folder in ("models", "job-queue", "job-data", "retained/by-model")}
    files = FILES | damaged | strays
    del files[f"models/{IDS['cards']}/files.zip"]
    settings = write(new_settings(), files)
    with server_on(settings, tmp_path, s3) as server:
        client = server.client
        assert [path for path in damaged if path not in server.log.read_text()] == []
        assert {path: old_store.read(settings, path) for path in damaged | strays} == damaged | strays
        for retained_id, content in SERVED.items():
            response = client.get(f"/v1/explanations/{retained_id}")
            if retained_id in (cut, emptied):
                assert (response.status_code, response.json()["code"]) == (500, "damaged")
            else:
                assert response.content == content
        assert search(server, reference="申请-2")["damaged"] == [cut]
        assert search(server, model="loans")["damaged"] == [cut, emptied]
        assert found_ids(server, model="cards") == {result_of("cards")}
        assert client.get("/v1/names/cards").json()["id"] is None
        assert len(client.get("/v1/models").json()["models"]) == 3
        listed = {job["id"]: job for job in client.get("/v1/jobs").json()["jobs"]}
        assert (listed[JOB_IDS[0]]["error"]["code"], listed[JOB_IDS[1]]["state"]) == ("damaged", "done")
        assert paths(settings, f"job-data/{json.loads(FILES[manifest])['run']}")

        client.delete(f"/v1/explanations/{cut}").raise_for_status()
        assert result_path(cut) not in paths(settings)
        client.delete(JOB_PATHS[0]).raise_for_status()
    with opened(settings) as storage:
        assert served(storage, [cut, emptied]) == {emptied: None}
        assert JobCatalogue(storage.database, storage.store.secret).get(JOB_IDS[0]) is None
    assert manifest not in paths(settings)


def test_what_an_old_replica_retains_late_is_migrated_at_the_next_start(tmp_path):
    settings = write(Settings(data_dir=tmp_path), FILES)
    erased = result_of("first")
    with opened(settings) as storage:
        Retention(storage.database, storage.store.secret).erase(erased, "admin")
    ((late, content),) = many_results(1).items()
    write(settings, {result_path(late): content, result_path(erased): FILES[result_path(erased)]})
    with opened(settings) as storage:
        assert list(served(storage, [late, erased])) == [late]
    assert not old_paths(settings)


def test_a_worker_never_migrates(tmp_path):
    settings = write(Settings(data_dir=tmp_path), FILES)
    with pytest.raises(Conflict, match="Start the service first"):
        Store(settings.store, create=False)
    assert {path: old_store.read(settings, path) for path in paths(settings)} == FILES


def test_staged_files_that_a_crash_left_are_gone_after_a_start_and_after_an_erasure(tmp_path, s3):
    settings = write(Settings(data_dir=tmp_path / "data"), FILES | {"staging/left": b"applicant"})
    with server_on(settings, tmp_path, s3) as server:
        assert "staging/left" not in paths(settings)
        write(settings, {"staging/left": b"applicant"})
        server.client.delete(f"/v1/explanations/{result_of('cards')}").raise_for_status()
        assert "staging/left" not in paths(settings)


def test_old_results_on_s3_outlive_a_lost_disk_unless_they_were_erased(tmp_path, new_s3_url):
    settings = write(Settings(data_dir=tmp_path / "first", store_url=new_s3_url()), FILES)
    erased = result_of("cards")
    with opened(settings) as storage:
        Retention(storage.database, storage.store.secret).erase(erased, "admin")
        storage.remove_erased_copies()
    replaced = old_store.changed(settings, data_dir=tmp_path / "second")
    with pytest.raises(Conflict, match="ONNXPLAIN_REPLACE_DATABASE=") as refusal:
        old_store.start(replaced)
    lost = refusal.value.detail.partition("ONNXPLAIN_REPLACE_DATABASE=")[2].split()[0]
    with opened(old_store.changed(replaced, replace_database=lost)) as storage:
        assert served(storage) == {one: content for one, content in SERVED.items() if one != erased}
        assert Catalogue(storage.database, storage.store).target("loans") == IDS["second"]
    for other in (settings, old_store.changed(settings, data_dir=tmp_path / "third", replace_database=lost)):
        with pytest.raises(Conflict, match="not in this server's data folder"):
            old_store.start(other)
