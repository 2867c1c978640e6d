"""Jobs as the API and the console use them. Files are read and written by workers, never by this process."""

import asyncio
import hashlib
import tempfile
from asyncio import to_thread
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import IO, Any, Literal

from cachetools import TTLCache
from pydantic_core import from_json, to_json

from onnxplain.contract.base import Output
from onnxplain.contract.job_requests import STUDIES, JobRequest
from onnxplain.contract.jobs import Job
from onnxplain.contract.messages import Export, ReadLeftOut, ReadLines, ReadSummary, TakeIn
from onnxplain.contract.models import ModelInfo
from onnxplain.contract.packets import Message, Reply
from onnxplain.contract.raw_json import merge_objects, results_object
from onnxplain.contract.stored_jobs import Contents, Manifest
from onnxplain.contract.summaries import Summary
from onnxplain.errors import Busy, Conflict, NotApplicable, NotFound
from onnxplain.server.pool.pool import job_pool
from onnxplain.server.scheduler.driver import Driver, LocalWorkers
from onnxplain.settings import Settings
from onnxplain.storage.jobs import REPORT, VERSIONS, JobFolder, gone, job_ids, new_run, purge, queued_runs
from onnxplain.storage.store import Store

# However many dashboards poll a job, the store is asked this often at most.
_STATUS_SECONDS = 0.05
_FILE_WORKERS = 2
_LINES_AT_ONCE = 1_000


class Jobs:
    def __init__(self, settings: Settings, store: Store) -> None:
        self._settings, self._store = settings, store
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

    async def submit(
        self, model: ModelInfo, name: str | None, file: IO[bytes], request: JobRequest, others: Sequence[str]
    ) -> tuple[Job, bool]:
        """Return the job for this file and request, and whether it is new. `others` are the ids of further models."""
        resolved = replace(request, options=request.options.resolve(model))
        asked = to_json(resolved.dump())
        digest = hashlib.blake2b(to_json([model.id, VERSIONS]) + asked, key=self._store.secret, digest_size=20)
        with self._files.admitted(), self._scratch_file() as copy:
            await to_thread(_copy, file, copy, digest)
            job_id, earlier = digest.hexdigest(), None
            with suppress(NotFound):
                earlier = await self._open(job_id)
                if (job := await self._describe(earlier)).state not in ("failed", "cancelled"):
                    return await self._start(earlier) if not job.ended else job, False
            if len(await to_thread(queued_runs, self._store)) >= self._settings.queued_jobs:
                raise Busy(f"{self._settings.queued_jobs:,} jobs are unfinished. Wait for some, or cancel them.")
            run = new_run()
            manifest = Manifest(
                id=job_id,
                run=run,
                model_id=model.id,
                model_name=name,
                request=resolved.dump(lists=False),
                versions=VERSIONS,
                created_at=datetime.now(UTC),
                contents=Contents(total=0, columns=[], blocks=[], notation={}, per_record={}),
            )
            created = False
            try:
                taken = await self._files.run(
                    TakeIn(manifest=manifest, request=asked, path=copy.name, other_models=list(others))
                )
                folder = JobFolder(self._store, taken.manifest)
                created = await to_thread(folder.publish, replacing=earlier is not None)
            finally:
                if superseded := run if not created else earlier and earlier.manifest.run:
                    await to_thread(purge, self._store, superseded)
        return await self._start(await self._open(job_id)), created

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
        folder = await self._open_rows(job_id)
        if folder.is_study:
            offset: int | None = 0
            while offset is not None:
                lines, offset = await self._left_out(folder, offset, _LINES_AT_ONCE)
                yield b"".join(line + b"\n" for line in lines)
            return
        for step, rows in (await to_thread(folder.finished_ranges)).items():
            for start in rows[::_LINES_AT_ONCE]:
                yield await self._lines(folder, step, start, min(start + _LINES_AT_ONCE, rows.stop))

    async def page(self, job_id: str, offset: int, limit: int) -> bytes:
        """Return a `Page`. While the job runs, it stops before the first unfinished row, so that none is skipped."""
        folder = await self._open_rows(job_id)
        if folder.is_study:
            return _page(*await self._left_out(folder, offset, limit))
        ended = await to_thread(folder.ending) is not None
        finished, lines = await to_thread(folder.finished_ranges), list[bytes]()
        for step, rows in finished.items():
            if offset < rows.stop and len(lines) < limit and (ended or offset >= rows.start):
                start = max(offset, rows.start)
                offset = min(rows.stop, start + limit - len(lines))
                lines += (await self._lines(folder, step, start, offset)).splitlines()
        last = max((rows.stop for rows in finished.values()), default=0) if ended else folder.manifest.contents.total
        return _page(lines, offset if offset < last else None)

    async def export(self, job_id: str, kind: Literal["csv", "parquet"], *, bom: bool = False) -> IO[bytes]:
        """Return the rows that are finished now as an open file with no name, which goes when it is closed."""
        folder = await self._open_rows(job_id)
        with self._scratch_file() as scratch:
            await self._read(
                Export(job_id=folder.manifest.id, run=folder.manifest.run, path=scratch.name, format=kind, bom=bom)
            )
            return open(scratch.name, "rb")  # noqa: PTH123

    async def summary(self, job_id: str, by: str | None = None, label: str | None = None) -> bytes:
        """Return a `Summary` of the finished rows, or a study's report. Those of a job that is done are kept."""
        folder = await self._open(job_id)
        is_done = (await self._describe(folder)).state == "done"
        if folder.is_study and not is_done:
            raise Conflict("This task has a report only once its job is done.", code="job_not_done")
        if folder.is_study and by in (None, folder.manifest.request["by"]):
            return await to_thread(folder.read, "results", REPORT, 0)
        path = folder.path("summaries", hashlib.sha256(to_json([by, label])).hexdigest())
        if (summary := await to_thread(self._store.get, path)) is None:
            summary = (
                await self._read(ReadSummary(job_id=folder.manifest.id, run=folder.manifest.run, by=by, label=label))
            ).data
            if is_done:
                await to_thread(self._store.put, path, summary)
                await to_thread(folder.purge_if_deleted)
        return summary

    async def report(self, job_id: str, by: str | None = None, label: str | None = None) -> Output:
        """Return what `summary` does, parsed."""
        task = (await self.get(job_id)).task
        kind = STUDIES[task].report if task in STUDIES else Summary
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

    async def _open_rows(self, job_id: str) -> JobFolder:
        if (folder := await self._open(job_id)).is_study and folder.manifest.contents.left_out is None:
            raise NotApplicable("This task has no result for each row. Its report is the job's `summary`.")
        return folder

    async def _left_out(self, folder: JobFolder, offset: int, limit: int) -> tuple[list[bytes], int | None]:
        """Return the JSON of some rows that a study left out, and the next such row if there is one."""
        lines = (
            await self._read(
                ReadLeftOut(job_id=folder.manifest.id, run=folder.manifest.run, offset=offset, limit=limit + 1)
            )
        ).data.splitlines()
        return lines[:limit], from_json(lines[limit])["row"] if len(lines) > limit else None

    async def _lines(self, folder: JobFolder, step: str, start: int, stop: int) -> bytes:
        return (
            await self._read(
                ReadLines(job_id=folder.manifest.id, run=folder.manifest.run, step=step, start=start, stop=stop)
            )
        ).data

    async def _read(self, message: Message[Reply]) -> Reply:
        with self._files.admitted():
            # Shielded, or a client that hangs up would cost a worker and its warm models.
            return await asyncio.shield(self._files.run(message))

    def _scratch_file(self) -> IO[bytes]:
        """Return a private file for a worker to open: in the store's own scratch folder, if it is on this machine."""
        return tempfile.NamedTemporaryFile(dir=self._store.folder and self._store.folder / "staging")


def _page(lines: list[bytes], next_row: int | None) -> bytes:
    return merge_objects(results_object(lines), to_json({"next": next_row}))


def _copy(source: IO[bytes], target: IO[bytes], digest: hashlib.blake2b) -> None:
    while data := source.read(2**20):
        digest.update(data)
        target.write(data)
    target.flush()
