"""Jobs as the API and the console use them. Files are read and written by workers, never by this process."""

import asyncio
import hashlib
import tempfile
from asyncio import to_thread
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta
from typing import IO, Any, Literal, NamedTuple

from cachetools import TTLCache
from pydantic_core import to_json

from onnxplain.contract.base import Output
from onnxplain.contract.job_requests import JobRequest
from onnxplain.contract.jobs import Job
from onnxplain.contract.messages import Export, ReadSummary, TakeIn
from onnxplain.contract.models import ModelInfo
from onnxplain.contract.packets import Message, Reply
from onnxplain.contract.raw_json import merge_objects, results_object
from onnxplain.contract.stored_jobs import Contents, Manifest
from onnxplain.errors import Busy, NotFound
from onnxplain.server.pool.pool import job_pool
from onnxplain.server.scheduler.driver import Driver, LocalWorkers
from onnxplain.server.services.job_rows import JobRows
from onnxplain.settings import Settings
from onnxplain.storage.jobs import VERSIONS, JobFolder, gone, job_ids, new_run, purge, queued_runs
from onnxplain.storage.store import Store

# However many dashboards poll a job, the store is asked this often at most.
_STATUS_SECONDS = 0.05
_FILE_WORKERS = 2


class Submission(NamedTuple):
    job: Job
    is_new: bool


class Jobs:
    def __init__(self, settings: Settings, store: Store) -> None:
        self._settings = settings
        self._store = store
        self._lifetime = timedelta(seconds=settings.job_expiry_seconds)
        self._files = job_pool(settings, "job_files", _FILE_WORKERS)
        self._statuses: TTLCache[str, Job] = TTLCache(1_000, _STATUS_SECONDS)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with self._files, AsyncExitStack() as stack:
            workers: Any
            if url := self._settings.broker_url:
                from onnxplain.server.scheduler.celery import RemoteWorkers

                workers = RemoteWorkers(url, self._store)
            else:
                workers = LocalWorkers(await stack.enter_async_context(job_pool(self._settings)))
            stack.push_async_callback(workers.aclose)
            self._driver = Driver(self._store, workers.send, self._lifetime)
            stack.push_async_callback(self._driver.aclose)
            yield

    async def submit(self, model: ModelInfo, name: str | None, file: IO[bytes], request: JobRequest) -> Submission:
        """Return the job for this file and request. Any further models that it names are given by their ids."""
        request = request.resolve(model)
        identity = to_json([model.id, VERSIONS]) + to_json(request.model_dump())
        digest = hashlib.blake2b(identity, key=self._store.secret, digest_size=20)
        with self._files.admitted(), self._scratch_file() as copy:
            await to_thread(_copy, file, copy, digest)
            job_id = digest.hexdigest()
            earlier = None
            with suppress(NotFound):  # A job that has expired is replaced, like one that failed.
                earlier = await self._open(job_id)
                job = await self._describe(earlier)
                if job.state not in ("failed", "cancelled"):
                    return Submission(job if job.ended else await self._start(earlier), is_new=False)
            if len(await to_thread(queued_runs, self._store)) >= self._settings.queued_jobs:
                raise Busy(f"{self._settings.queued_jobs:,} jobs are unfinished. Wait for some, or cancel them.")
            manifest = Manifest(
                id=job_id,
                run=new_run(),
                model_id=model.id,
                model_name=name,
                request=request.without_lists().model_dump(),
                versions=VERSIONS,
                created_at=datetime.now(UTC),
                contents=Contents(total=0, columns=[], blocks=[], notation={}, per_record={}),
            )
            is_new = await self._take_in(TakeIn(manifest=manifest, request=request, path=copy.name), earlier)
        return Submission(await self._start(await self._open(job_id)), is_new)

    async def _take_in(self, message: TakeIn, earlier: JobFolder | None) -> bool:
        """Store a new run in place of any earlier one, and say whether it became the job's run."""
        is_published = False
        try:
            taken = await self._files.run(message)
            folder = JobFolder.of(self._store, taken.manifest)
            is_published = await to_thread(folder.publish, replacing=earlier is not None)
        finally:
            if not is_published:
                # The file was refused, or an equal request came first. Nothing points at the new run's data.
                await to_thread(purge, self._store, message.manifest.run)
        if earlier is not None:
            # The manifest now names the new run, so nothing points at the earlier one's data.
            await to_thread(purge, self._store, earlier.manifest.run)
        return is_published

    async def get(self, job_id: str) -> Job:
        return self._statuses.get(job_id) or await self._describe(await self._open(job_id))

    async def manifests(self) -> list[Manifest]:
        """Return every job's manifest, the newest first."""

        def read() -> list[Manifest]:
            found = []
            for job_id in job_ids(self._store):
                with suppress(NotFound):
                    found.append(JobFolder.open(self._store, job_id).manifest)
            return sorted(found, key=lambda manifest: manifest.created_at, reverse=True)

        return await to_thread(read)

    async def cancel(self, job_id: str) -> Job:
        """Stop a job, unless it has ended. Its finished rows stay."""
        folder = await self._open(job_id)
        await to_thread(folder.end, "cancelled")
        await to_thread(folder.purge_if_deleted)
        return await self._describe(folder)

    async def delete(self, job_id: str) -> None:
        await to_thread((await self._open(job_id)).delete)
        self._statuses.pop(job_id, None)

    async def lines(self, job_id: str) -> AsyncIterator[bytes]:
        """Yield the rows that are finished now, in order, as JSON Lines."""
        async for lines in JobRows(await self._open(job_id), self._read).stream():
            yield lines

    async def page(self, job_id: str, offset: int, limit: int) -> bytes:
        """Return a `Page`, as JSON."""
        lines, next_row = await JobRows(await self._open(job_id), self._read).page(offset, limit)
        return merge_objects(results_object(lines), to_json({"next": next_row}))

    async def export(self, job_id: str, kind: Literal["csv", "parquet"], *, bom: bool = False) -> IO[bytes]:
        """Return the rows that are finished now as an open file with no name, which goes when it is closed."""
        folder = await self._open(job_id)
        with self._scratch_file() as scratch:
            await self._read(Export(**folder.address, path=scratch.name, format=kind, bom=bom))
            return open(scratch.name, "rb")  # noqa: PTH123

    async def summary(self, job_id: str, by: str | None = None, label: str | None = None) -> bytes:
        """Return a `Summary` of the finished rows, or a report, as JSON. Those of a job that is done are kept."""
        folder = await self._open(job_id)
        is_done = (await self._describe(folder)).state == "done"
        if ready := await to_thread(folder.ready_summary, by, is_done=is_done):
            return ready
        path = folder.path("summaries", hashlib.sha256(to_json([by, label])).hexdigest())
        if kept := await to_thread(self._store.get, path):
            return kept
        summary = await self._read(ReadSummary(**folder.address, by=by, label=label))
        if is_done:
            await to_thread(self._store.put, path, summary.data)
            await to_thread(folder.purge_if_deleted)
        return summary.data

    async def report(self, job_id: str, by: str | None = None, label: str | None = None) -> Output:
        """Return what `summary` does, parsed."""
        kind = (await self._open(job_id)).summary_type()
        return kind.model_validate_json(await self.summary(job_id, by, label))

    async def _start(self, folder: JobFolder) -> Job:
        await to_thread(folder.enqueue)
        self._driver.wake()
        return await self._describe(folder)

    async def _describe(self, folder: JobFolder) -> Job:
        job = await to_thread(folder.describe, self._lifetime)
        if job.expires_at and job.expires_at < datetime.now(UTC):
            raise gone(job.id)
        self._statuses[job.id] = job
        return job

    async def _open(self, job_id: str) -> JobFolder:
        return await to_thread(JobFolder.open, self._store, job_id)

    async def _read(self, message: Message[Reply]) -> Reply:
        with self._files.admitted():
            # Shielded, or a client that hangs up would cost a worker and its warm models.
            return await asyncio.shield(self._files.run(message))

    def _scratch_file(self) -> IO[bytes]:
        """Return a private file for a worker to open: in the store's own scratch folder, if it is on this machine."""
        return tempfile.NamedTemporaryFile(dir=self._store.folder and self._store.folder / "staging")


def _copy(source: IO[bytes], target: IO[bytes], digest: hashlib.blake2b) -> None:
    while data := source.read(2**20):
        digest.update(data)
        target.write(data)
    target.flush()
