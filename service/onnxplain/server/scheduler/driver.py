"""The one loop that starts, retries and recovers jobs: send the missing steps, as fast as workers take them.

Every replica of the API drives every job. A step that is sent twice meets a lease or a result, and is skipped.
"""

import asyncio
import time
from asyncio import to_thread
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from onnxplain.errors import InvalidTable, NotFound
from onnxplain.logs import log, trace
from onnxplain.server import metrics
from onnxplain.server.pool.pool import Pool
from onnxplain.server.scheduler.leases import attempt, leased
from onnxplain.storage.jobs import JobFolder, job_ids, purge, queue_path, queued_runs
from onnxplain.storage.store import Store

# Hands a step to a worker, waiting first come first served until there is room. So jobs take turns, step by step.
Send = Callable[[JobFolder, str], Awaitable[None]]

_ROUND_STEPS = 32
# A round's pause grows with the job's age, so that a short job ends promptly and a long one asks little of the store.
_MIN_PAUSE_SECONDS = 0.01
_MAX_PAUSE_SECONDS = 0.1
_PAUSE_SHARE = 0.02
_WATCH_SECONDS = 1
_SWEEP_SECONDS = 600
_ABANDONED_SECONDS = 6 * 60 * 60


class LocalWorkers:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._room = asyncio.Semaphore(pool.size)
        self._running: set[asyncio.Task[None]] = set()

    async def send(self, folder: JobFolder, step: str) -> None:
        await self._room.acquire()
        task = asyncio.create_task(attempt(self._pool, folder, step))
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        task.add_done_callback(lambda _: self._room.release())

    async def aclose(self) -> None:
        await stop(*self._running)


class Driver:
    def __init__(self, store: Store, send: Send, lifetime: timedelta) -> None:
        self._store = store
        self._send = send
        self._lifetime = lifetime
        self._driven: dict[str, asyncio.Task[None]] = {}
        self._news = asyncio.Event()
        self._chores = [asyncio.create_task(self._watch()), asyncio.create_task(self._sweep())]

    def wake(self) -> None:
        self._news.set()

    async def aclose(self) -> None:
        await stop(*self._chores, *self._driven.values())

    async def _watch(self) -> None:
        while True:
            self._news.clear()
            await _logging_faults(self._follow_queue())
            with suppress(TimeoutError):
                await asyncio.wait_for(self._news.wait(), _WATCH_SECONDS)

    async def _follow_queue(self) -> None:
        queued = await to_thread(queued_runs, self._store)
        metrics.UNFINISHED_JOBS.set(len(queued))
        for run in [run for run, task in self._driven.items() if run not in queued or task.done()]:
            self._driven.pop(run).cancel()
        for run in sorted(queued.keys() - self._driven.keys()):
            self._driven[run] = asyncio.create_task(_logging_faults(self._drive(queued[run], run)))

    async def _drive(self, job_id: str, run: str) -> None:
        try:
            folder = await to_thread(JobFolder.open, self._store, job_id, run)
        except NotFound:
            await to_thread(self._store.delete, queue_path(job_id, run))
            return
        started = time.monotonic()
        while (steps := await to_thread(_next_steps, folder)) is not None:
            for step in steps:
                await self._send(folder, step)
            age = time.monotonic() - started
            await asyncio.sleep(min(_MIN_PAUSE_SECONDS + _PAUSE_SHARE * age, _MAX_PAUSE_SECONDS))

    async def _sweep(self) -> None:
        while True:
            await _logging_faults(to_thread(sweep, self._store, self._lifetime))
            await asyncio.sleep(min(_SWEEP_SECONDS, self._lifetime.total_seconds()))


def _next_steps(folder: JobFolder) -> list[str] | None:
    """Return some steps to send, or None if the job is over."""
    if not folder.ending() and (missing := folder.missing()):
        running = leased(folder)
        return [step for step in missing if step not in running][:_ROUND_STEPS]
    if 0 < folder.manifest.contents.total == folder.failed(folder.finished()):
        folder.end("failed", InvalidTable("No row could be answered. The job's `results` give each one's error."))
    else:
        folder.end("done")
    folder.purge_if_deleted()
    return None


def sweep(store: Store, lifetime: timedelta) -> None:
    """Delete the jobs that have expired, and put right what a crash left half done."""
    runs = set(store.children("job-data"))
    for job_id in job_ids(store):
        with suppress(NotFound):
            folder = JobFolder.open(store, job_id)
            runs.discard(folder.manifest.run)
            if (ending := folder.ending()) is None:
                folder.enqueue()
            elif ending.finished_at + lifetime < datetime.now(UTC):
                folder.delete()
    for run in runs:
        if int(run.partition("-")[0]) < time.time() - _ABANDONED_SECONDS:
            purge(store, run)


async def _logging_faults(work: Awaitable[None]) -> None:
    """Nothing may end the loops: the store or the broker will be back, and they go on from what is stored."""
    try:
        await work
    except Exception as failure:
        log("job_driver_fault", "warning", **trace(failure))


async def stop(*tasks: asyncio.Task[None]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
