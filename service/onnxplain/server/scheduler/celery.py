"""Steps on other machines, by Celery over Redis. A message is only a hint, so losing or repeating one does no harm."""

import asyncio
import hashlib
import os
import threading
from contextlib import suppress
from typing import Any

from celery import Celery
from celery.worker.consumer import Consumer
from celery.worker.state import maybe_shutdown
from redis.asyncio import Redis

from onnxplain.errors import Damaged, NotFound
from onnxplain.logs import log
from onnxplain.server.pool.pool import job_pool
from onnxplain.server.scheduler.leases import attempt
from onnxplain.settings import Settings
from onnxplain.storage.jobs import JobFolder
from onnxplain.storage.store import Store

_TASK = "onnxplain.step"
# The queue is kept this short, so that a new job waits behind little, and any number of workers stays busy.
_WAITING_STEPS = 2
_POLL_SECONDS = 0.03
_SOCKET_SECONDS = 5


class PromptConsumer(Consumer):  # type: ignore[misc]
    def ensure_connected(self, conn: Any) -> Any:
        """Try every two seconds, for good. Celery's own wait grows to 30, and it has no setting for that."""
        return conn.ensure_connection(
            lambda error, _: log("broker_out_of_reach", "warning", error=type(error).__name__),
            interval_max=2,
            callback=maybe_shutdown,
        )


def _celery(url: str, store: Store) -> Celery:
    for name in ("CELERY_BROKER_URL", "CELERY_BROKER_READ_URL", "CELERY_BROKER_WRITE_URL"):
        os.environ.pop(name, None)  # Another program's, which Celery would take over ours.
    app = Celery("onnxplain", broker=url, set_as_current=False)
    app.conf.update(
        # Named for the store, so that two services can share one Redis.
        task_default_queue=f"onnxplain-{hashlib.sha256(b'queue' + store.secret).hexdigest()[:16]}",
        accept_content=["json"],
        task_ignore_result=True,
        task_publish_retry=False,
        worker_disable_prefetch=True,
        worker_enable_remote_control=False,
        worker_hijack_root_logger=False,
        worker_consumer=f"{__name__}:PromptConsumer",
        broker_transport_options={"socket_timeout": _SOCKET_SECONDS, "socket_connect_timeout": _SOCKET_SECONDS},
    )
    return app


class RemoteWorkers:
    def __init__(self, url: str, store: Store) -> None:
        self._app = _celery(url, store)
        self._redis = Redis.from_url(url, socket_timeout=_SOCKET_SECONDS)
        self._turn = asyncio.Lock()

    async def send(self, folder: JobFolder, step: str) -> None:
        async with self._turn:
            while await self._redis.llen(self._app.conf.task_default_queue) >= _WAITING_STEPS:
                await asyncio.sleep(_POLL_SECONDS)
            await asyncio.to_thread(self._app.send_task, _TASK, kwargs={**folder.address, "step": step})

    async def aclose(self) -> None:
        await self._redis.aclose()
        self._app.close()


def work(settings: Settings, url: str) -> None:
    """Take steps until told to stop. Celery's threads only wait: models run in the same confined pool as ever."""
    store = Store(settings.store, create=False)
    app = _celery(url, store)
    pool = job_pool(settings)
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()

    def run_step(job_id: str, run: str, step: str) -> None:
        with suppress(NotFound, Damaged):
            asyncio.run_coroutine_threadsafe(attempt(pool, JobFolder.open(store, job_id, run), step), loop).result()

    app.task(name=_TASK)(run_step)
    log("worker_listening", queue=app.conf.task_default_queue, processes=pool.size)
    try:
        app.Worker(
            pool="threads",
            concurrency=pool.size,
            quiet=True,
            redirect_stdouts=False,
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=True,
        ).start()
    finally:
        asyncio.run_coroutine_threadsafe(pool.__aexit__(), loop).result()
