"""Jobs. A run's files stay where they are. Format 1 listed jobs by files of their own:

jobs/ID.json        the manifest, which names the run
job-queue/ID.RUN    there while the job had work to do
"""

import re

from sqlalchemy import Connection

from onnxplain.contract.stored_jobs import Manifest
from onnxplain.storage.database import Database
from onnxplain.storage.database.tables import jobs, now
from onnxplain.storage.former_jobs import adopt_job
from onnxplain.storage.job_list import JobEntry, insert_job
from onnxplain.storage.migration.files import job_path, never_held, read, remove_empty_folders, report
from onnxplain.storage.migration.names import NamesByModel
from onnxplain.storage.store import Store

_JOB_ID = "[0-9a-f]{32,64}"
_RUN = "[0-9]+-[0-9a-f]+"
_QUEUED = re.compile(rf"job-queue/{_JOB_ID}\.{_RUN}")


def migrate_jobs(store: Store, database: Database, names: NamesByModel, *, keep_files: bool) -> int:
    """Return how many jobs this call listed."""
    count = 0
    for path in list(store.paths("jobs")):
        named = re.fullmatch(rf"jobs/({_JOB_ID})\.json", path)
        if named is None:
            report(path, "It is not a job's manifest.")
            continue
        job_id = named[1]
        stored = read(store, path)
        if stored is None:  # Another replica has migrated it.
            continue
        is_whole = _is_whole(job_id, stored)
        with database.read() as connection:
            is_new = _is_new(connection, job_id)
        if is_new and is_whole:
            count += _insert(database, adopt_job(store, stored, lambda model_id: names.get(model_id, [])))
        elif is_new:
            report(path, "It cannot be read, and the job is listed as damaged.")
            count += _insert(database, _damaged_entry(job_id, stored, names))
        if is_whole and not keep_files:
            store.delete_many([job_path(job_id)])
    store.delete_many([path for path in store.paths("job-queue") if _QUEUED.fullmatch(path)])
    remove_empty_folders(store, "jobs")
    remove_empty_folders(store, "job-queue")
    return count


def _is_whole(job_id: str, stored: bytes) -> bool:
    try:
        manifest = Manifest.model_validate_json(stored)
    except ValueError:
        return False
    return manifest.id == job_id and "task" in manifest.request and bool(re.fullmatch(_RUN, manifest.run))


def _damaged_entry(job_id: str, stored: bytes, names: NamesByModel) -> JobEntry:
    """List the job with what can still be read, so that its run is kept until the job expires."""
    text = stored.decode(errors="replace")
    run = re.search(f'"id":"{job_id}","run":"({_RUN})"', text)
    model = re.search('"model_id":"([0-9a-f]+)"', text)
    model_id = model[1] if model else ""
    return JobEntry(
        id=job_id,
        run=run[1] if run else f"0-{job_id}",
        model_id=model_id,
        names=names.get(model_id, []),
        key=None,
        created_at=now(),
        ended_at=now(),
        is_worded=True,
    )


def _insert(database: Database, entry: JobEntry) -> bool:
    with database.write() as connection:
        is_new = _is_new(connection, entry.id)
        if is_new:
            insert_job(connection, entry)
    return is_new


def _is_new(connection: Connection, job_id: str) -> bool:
    return bool(never_held(connection, jobs.c.id, [job_id]))
