"""Jobs as the API and the console use them. Files are read and written by workers, never by this process.

A job belongs to whoever may use its model.
"""

import asyncio
import hashlib
import tempfile
from asyncio import to_thread
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta
from typing import IO, Any, Literal, NamedTuple

from cachetools import TTLCache
from pydantic_core import to_json

from onnxplain.contract.base import Output
from onnxplain.contract.job_requests import JobRequest
from onnxplain.contract.jobs import Job, JobList
from onnxplain.contract.messages import Export, ReadSummary, TakeIn
from onnxplain.contract.models import ModelInfo
from onnxplain.contract.packets import Message, Reply
from onnxplain.contract.raw_json import merge_objects, results_object
from onnxplain.contract.stored_jobs import Contents, Manifest
from onnxplain.errors import Busy, NotFound
from onnxplain.server.auth import Principal
from onnxplain.server.pool.pool import job_pool
from onnxplain.server.scheduler.driver import Driver, LocalWorkers
from onnxplain.server.services.job_rows import JobRows
from onnxplain.server.services.models import ModelRegistry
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
    def __init__(self, settings: Settings, store: Store, models: ModelRegistry) -> None:
        self._settings = settings
        self._models = models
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

    async def submit(self, principal: Principal, model: str, file: IO[bytes], fields: Mapping[str, Any]) -> Submission:
        """Return the job for a file and a request. The principal must have every model that the request names."""
        info = await self._models.get(principal, model)
        request = JobRequest.model_validate(fields)
        other_ids = {}
        for option, other in request.options.named_models().items():
            other_ids[option] = (await self._models.get(principal, other)).id
        request = request.with_options(request.options.replace(**other_ids))
        name = None if model == info.id else model
        return await self._find_or_create(info, name, file, request)

    async def _find_or_create(
        self, model: ModelInfo, name: str | None, file: IO[bytes], request: JobRequest
    ) -> Submission:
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

    async def get(self, principal: Principal, job_id: str) -> Job:
        job = await self._status(job_id)
        await principal.require_model(job.model_id)
        return job

    async def describe_all(self, principal: Principal, offset: int = 0, limit: int = 100) -> JobList:
        """Return a page of the principal's jobs, the newest first."""
        manifests = await to_thread(_read_manifests, self._store)
        ids = [manifest.id for manifest in manifests if await principal.may_use(manifest.model_id)]
        end = offset + limit
        jobs = []
        for job_id in ids[offset:end]:
            with suppress(NotFound):
                jobs.append(await self._status(job_id))
        return JobList(jobs=jobs, next=end if end < len(ids) else None)

    async def cancel(self, principal: Principal, job_id: str) -> Job:
        """Stop a job, unless it has ended. Its finished rows stay."""
        folder = await self._open_for(principal, job_id)
        await to_thread(folder.end, "cancelled")
        await to_thread(folder.purge_if_deleted)
        return await self._describe(folder)

    async def delete(self, principal: Principal, job_id: str) -> None:
        folder = await self._open_for(principal, job_id)
        await to_thread(folder.delete)
        self._statuses.pop(job_id, None)

    async def cancel_or_delete(self, principal: Principal, job_id: str) -> Job | None:
        """Cancel a job that is queued or running, and return it. Delete one that has ended."""
        job = await self.get(principal, job_id)
        if not job.ended:
            job = await self.cancel(principal, job_id)
            if job.state == "cancelled":
                return job
        await self.delete(principal, job_id)
        return None

    async def lines(self, principal: Principal, job_id: str) -> AsyncIterator[bytes]:
        """Yield the rows that are finished now, in order, as JSON Lines."""
        folder = await self._open_for(principal, job_id)
        async for lines in JobRows(folder, self._read).stream():
            yield lines

    async def page(self, principal: Principal, job_id: str, offset: int, limit: int) -> bytes:
        """Return a `Page`, as JSON."""
        folder = await self._open_for(principal, job_id)
        lines, next_row = await JobRows(folder, self._read).page(offset, limit)
        return merge_objects(results_object(lines), to_json({"next": next_row}))

    async def export(
        self, principal: Principal, job_id: str, kind: Literal["csv", "parquet"], *, bom: bool = False
    ) -> IO[bytes]:
        """Return the rows that are finished now as an open file with no name, which goes when it is closed."""
        folder = await self._open_for(principal, job_id)
        with self._scratch_file() as scratch:
            await self._read(Export(**folder.address, path=scratch.name, format=kind, bom=bom))
            return open(scratch.name, "rb")  # noqa: PTH123

    async def summary(
        self, principal: Principal, job_id: str, by: str | None = None, label: str | None = None
    ) -> bytes:
        """Return a `Summary` of the finished rows, or a report, as JSON. Those of a job that is done are kept."""
        folder = await self._open_for(principal, job_id)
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

    async def report(
        self, principal: Principal, job_id: str, by: str | None = None, label: str | None = None
    ) -> Output:
        """Return what `summary` does, parsed."""
        folder = await self._open_for(principal, job_id)
        return folder.summary_type().model_validate_json(await self.summary(principal, job_id, by, label))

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

    async def _status(self, job_id: str) -> Job:
        return self._statuses.get(job_id) or await self._describe(await self._open(job_id))

    async def _open_for(self, principal: Principal, job_id: str) -> JobFolder:
        """Open a job, unless it has expired or the principal may not use its model."""
        await self.get(principal, job_id)
        return await self._open(job_id)

    async def _open(self, job_id: str) -> JobFolder:
        return await to_thread(JobFolder.open, self._store, job_id)

    async def _read(self, message: Message[Reply]) -> Reply:
        with self._files.admitted():
            # Shielded, or a client that hangs up would cost a worker and its warm models.
            return await asyncio.shield(self._files.run(message))

    def _scratch_file(self) -> IO[bytes]:
        """Return a private file for a worker to open: in the store's own scratch folder, if it is on this machine."""
        return tempfile.NamedTemporaryFile(dir=self._store.folder and self._store.folder / "staging")


def _read_manifests(store: Store) -> list[Manifest]:
    """Return every job's manifest, the newest first."""
    manifests = []
    for job_id in job_ids(store):
        with suppress(NotFound):
            manifests.append(JobFolder.open(store, job_id).manifest)
    return sorted(manifests, key=lambda manifest: manifest.created_at, reverse=True)


def _copy(source: IO[bytes], target: IO[bytes], digest: hashlib.blake2b) -> None:
    while data := source.read(2**20):
        digest.update(data)
        target.write(data)
    target.flush()
