"""The parts of a running service, put together."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from onnxplain.contract.messages import BuildDemo
from onnxplain.errors import OnnxplainError
from onnxplain.logs import log
from onnxplain.server.pool.pool import interactive_pool
from onnxplain.server.services.cache import MemoryCache, RedisCache
from onnxplain.server.services.explanations import Explanations
from onnxplain.server.services.jobs import Jobs
from onnxplain.server.services.models import Registry
from onnxplain.settings import Settings
from onnxplain.storage.models import ModelFiles
from onnxplain.storage.retained import Retention
from onnxplain.storage.store import Store


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.store = Store(settings.store)
        self.pool = interactive_pool(settings)
        self.registry = Registry(self.store, self.pool)
        self.retention = Retention(self.store)
        cache = (
            RedisCache(settings.redis_url, settings.cache_seconds, self.store.secret)
            if settings.redis_url
            else MemoryCache(settings.cache_mb << 20, settings.cache_seconds)
        )
        self.explanations = Explanations(self.pool, cache, self.store.secret, self.retention)
        self.jobs = Jobs(settings, self.store)
        self.started = asyncio.Event()

    @asynccontextmanager
    async def running(self, on_ready: Callable[[], None]) -> AsyncIterator[None]:
        """Start up in the background, so that the service is alive while its workers are still warming."""
        async with self.pool, self.jobs.running():
            starting = asyncio.create_task(self._start(on_ready))
            yield
            starting.cancel()

    async def is_ready(self) -> bool:
        """Redis has no say: without it, requests are computed."""
        return self.started.is_set() and self.pool.ready and await asyncio.to_thread(self.store.exists, "store.json")

    async def _start(self, on_ready: Callable[[], None]) -> None:
        try:
            if self.settings.demo and not await self.registry.current("demo"):
                archive = (await self.pool.run(BuildDemo())).data
                await self.registry.upload(ModelFiles.unpack(archive), "demo", limit=None)
        except OnnxplainError as failure:
            log("demo_failed", "error", cause=str(failure))
        finally:
            self.started.set()
        await self.pool.one_started.wait()
        on_ready()
