"""Running one step of a job: under a lease, so that one worker has it, and a bounded number of times."""

import asyncio
import time
from asyncio import to_thread
from contextlib import suppress

from onnxplain.contract.messages import RunStep
from onnxplain.errors import Damaged, NotFound, OnnxplainError, OverLimit, Unavailable
from onnxplain.logs import log
from onnxplain.server.pool.pool import Pool
from onnxplain.storage.jobs import JobFolder

MAX_ATTEMPTS = 5
# Short enough that a job goes on within 15 s of a crash. One that lapses early only has a step computed twice.
_LEASE_SECONDS = 5
_RENEW_SECONDS = 1
_MAX_SKEW_SECONDS = 600


def leased(folder: JobFolder, *step: str) -> set[str]:
    """Return the steps that some worker is running: of all, or of the one given."""
    return {file.split("/")[1] for file in folder.files("attempts", *step) if _is_held(folder, file)}


def _is_held(folder: JobFolder, lease: str) -> bool:
    """A damaged lease holds nothing: it is no number, or its time is further off than any clock could be."""
    try:
        return 0 < float(folder.store.get(folder.path(lease)) or 0) - time.time() < _MAX_SKEW_SECONDS
    except ValueError:
        return False


async def attempt(pool: Pool, folder: JobFolder, step: str) -> None:
    """Run a step unless it is finished or leased. If it is left unfinished, the driver will send it again."""
    with suppress(Unavailable, NotFound, Damaged):
        try:
            if lease := await to_thread(_take, folder, step):
                await _run(pool, folder, step, lease)
        finally:
            await to_thread(folder.purge_if_deleted)


def _take(folder: JobFolder, step: str) -> str | None:
    """Return the path of a new lease on the step, if it is free to take."""
    earlier = [int(file.rpartition("/")[2]) for file in folder.files("attempts", step)]
    if leased(folder, step) or folder.finished(step) or not folder.is_live():
        return None
    if len(earlier) >= MAX_ATTEMPTS:
        cause = (
            f"The worker ended {len(earlier)} times while it ran this: it crashed, was killed or ran out of memory. "
            "Send the job again to retry it; if it fails again, see the service's log and ONNXPLAIN_WORKER_MEMORY_MB."
        )
        _fail(folder, step, OverLimit(cause, code="worker_crashed"))
        return None
    lease = folder.path(f"attempts/{step}/{max(earlier, default=-1) + 1}")
    return lease if folder.store.create(lease, _until()) else None


async def _run(pool: Pool, folder: JobFolder, step: str, lease: str) -> None:
    work = asyncio.create_task(pool.run(RunStep(job_id=folder.manifest.id, run=folder.manifest.run, step=step)))
    crashed = False
    try:
        while not (await asyncio.wait([work], timeout=_RENEW_SECONDS))[0]:
            if not await to_thread(folder.is_live):
                return
            await to_thread(folder.store.put, lease, _until())
        work.result()
    except Unavailable as failure:
        crashed = failure.code == "worker_crashed"
        log("job_step_interrupted", "warning", job=folder.manifest.id, step=step, code=failure.code)
    except OnnxplainError as failure:
        await to_thread(_fail, folder, step, failure)
    finally:
        work.cancel()
        # Only a crash counts toward the cap: ours, which leaves the lease behind, or the worker's.
        await (to_thread(folder.store.put, lease, b"0") if crashed else to_thread(folder.store.delete, lease))


def _fail(folder: JobFolder, step: str, failure: OnnxplainError) -> None:
    if rows := folder.rows_by_step(folder.plan()).get(step):
        failure.detail = f"Rows {rows[0]} to {rows[-1]} could not be computed. {failure.detail}"
    log("job_failed", "error", job=folder.manifest.id, step=step, code=failure.code)
    folder.end("failed", failure)


def _until() -> bytes:
    return str(time.time() + _LEASE_SECONDS).encode()
