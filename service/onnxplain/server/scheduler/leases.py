"""Running one step of a job: under a lease, so that one worker has it, and a bounded number of times.

A lease holds no time, so no clock can lengthen or shorten it. Its holder keeps rewriting it, and a driver that sees it
stay the same for too long marks it as crashed. Only those marks count toward the bound.
"""

import asyncio
import secrets
import time
from contextlib import suppress
from dataclasses import dataclass, field

from onnxplain.contract.messages import RunStep
from onnxplain.errors import Damaged, NotFound, OnnxplainError, OverLimit, Unavailable
from onnxplain.logs import log
from onnxplain.server.pool.pool import Pool
from onnxplain.server.threads import on_scheduler
from onnxplain.storage.jobs import JobFolder

MAX_ATTEMPTS = 5
# Short enough that a job goes on within 15 s of a crash. One that lapses early only has a step computed twice.
_LEASE_SECONDS = 5
_RENEW_SECONDS = 1
_CRASHED = b"0"
_FIRST_PAUSE_SECONDS = 0.25
_MAX_PAUSE_SECONDS = 4


def back_off(tries: int) -> float:
    """Return how long to wait before something that has been tried so many times is tried again."""
    return min(_FIRST_PAUSE_SECONDS * 2.0 ** min(tries - 1, 10), _MAX_PAUSE_SECONDS)


class LeaseWatch:
    """What one driver has seen of a job's leases. Drop it when the store fails, as nobody could renew meanwhile."""

    def __init__(self, folder: JobFolder) -> None:
        self._folder = folder
        self._first_seen: dict[tuple[str, bytes], float] = {}

    def running(self) -> set[str]:
        """Return the steps that some worker is running, and free those whose worker has gone. This blocks."""
        looked_at = time.monotonic()
        earlier = self._first_seen
        self._first_seen = {}
        for file, content in _leases(self._folder).items():
            if content != _CRASHED:
                first_seen = earlier.get((file, content), time.monotonic())
                if looked_at - first_seen > _LEASE_SECONDS:
                    self._folder.store.put(self._folder.path(file), _CRASHED)
                else:
                    self._first_seen[file, content] = first_seen
        return {file.split("/")[1] for file, _ in self._first_seen}


def _leases(folder: JobFolder, *step: str) -> dict[str, bytes]:
    """Return the content of each lease: on any step, or on the one given."""
    contents = {file: folder.store.get(folder.path(file)) for file in folder.files("attempts", *step)}
    return {file: content for file, content in contents.items() if content is not None}


@dataclass
class _Lease:
    """Every method blocks."""

    folder: JobFolder
    step: str
    holder: bytes = field(default_factory=lambda: secrets.token_hex(8).encode())
    path: str | None = None  # from the moment that it may have been written
    is_held: bool = False

    def take(self) -> bool:
        """Take the step if it is free, and say whether it was."""
        folder = self.folder
        earlier = _leases(folder, self.step)
        is_running = any(content != _CRASHED for content in earlier.values())
        if is_running or folder.finished(self.step) or not folder.is_live():
            return False
        if len(earlier) >= MAX_ATTEMPTS:
            cause = (
                f"The worker ended {len(earlier)} times while it ran this: it crashed, was killed or ran out of "
                "memory. Send the job again to retry it; if it fails again, see the service's log and "
                "ONNXPLAIN_WORKER_MEMORY_MB."
            )
            _fail(folder, self.step, OverLimit(cause, code="worker_crashed"))
            return False
        number = max((int(file.rpartition("/")[2]) for file in earlier), default=-1) + 1
        self.path = folder.path(f"attempts/{self.step}/{number}")
        self.is_held = folder.store.create(self.path, self._new_content())
        if not self.is_held:
            self.path = None
        return self.is_held

    def renew(self) -> bool:
        """Say whether the job still wants the step. The work goes on through an outage, which may end first."""
        assert self.path
        with suppress(Unavailable):
            if not self.folder.is_live():
                return False
            self.folder.store.put(self.path, self._new_content())
        return True

    def release(self, *, has_crashed: bool) -> None:
        """A write that failed may have been stored all the same, so that lease is looked for too."""
        store = self.folder.store
        if self.path and (self.is_held or (store.get(self.path) or b"").startswith(self.holder)):
            if has_crashed:
                store.put(self.path, _CRASHED)
            else:
                store.delete(self.path)
        self.path = None

    def _new_content(self) -> bytes:
        return self.holder + secrets.token_hex(8).encode()


async def attempt(pool: Pool, folder: JobFolder, step: str) -> None:
    """Run a step unless it is finished or leased. If it is left unfinished, the driver will send it again."""
    lease = _Lease(folder, step)
    has_crashed = False
    try:
        with suppress(Unavailable, NotFound, Damaged):
            if await on_scheduler(lease.take):
                has_crashed = await _run(pool, lease)
    finally:
        await _release(lease, has_crashed=has_crashed)


async def _run(pool: Pool, lease: _Lease) -> bool:
    """Say whether the worker crashed."""
    folder = lease.folder
    work = asyncio.create_task(pool.run(RunStep(**folder.address, step=lease.step)))
    try:
        while not (await asyncio.wait([work], timeout=_RENEW_SECONDS))[0]:
            if not await on_scheduler(lease.renew):
                return False
        work.result()
    except Unavailable as failure:
        log("job_step_interrupted", "warning", job=folder.manifest.id, step=lease.step, code=failure.code)
        return failure.code == "worker_crashed"
    except OnnxplainError as failure:
        await on_scheduler(_fail, folder, lease.step, failure)
    finally:
        work.cancel()
    return False


async def _release(lease: _Lease, *, has_crashed: bool) -> None:
    """A lease that is left behind is taken for a crash, so keep trying unless this process is stopping."""
    task = asyncio.current_task()
    tries = 0
    while True:
        with suppress(Unavailable):
            await on_scheduler(lease.release, has_crashed=has_crashed)
            break
        if task and task.cancelling():
            return
        tries += 1
        await asyncio.sleep(back_off(tries))
    with suppress(Unavailable):
        await on_scheduler(lease.folder.purge_if_deleted)


def _fail(folder: JobFolder, step: str, failure: OnnxplainError) -> None:
    if rows := folder.rows_by_step(folder.plan()).get(step):
        failure.detail = f"Rows {rows[0]} to {rows[-1]} could not be computed. {failure.detail}"
    log("job_failed", "error", job=folder.manifest.id, step=step, code=failure.code)
    folder.end("failed", failure)
