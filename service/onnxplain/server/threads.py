"""Threads for calls that block. Each kind of call has its own, so one that is stuck takes none from the others."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial

from onnxplain.errors import Unavailable

_QUEUE_SECONDS = 30


class Threads:
    """Called as `asyncio.to_thread` is. Work that finds no free thread in time is not begun."""

    def __init__(self, name: str, count: int) -> None:
        self._executor = ThreadPoolExecutor(count, name)

    async def __call__[**Arguments, Outcome](
        self, work: Callable[Arguments, Outcome], /, *arguments: Arguments.args, **options: Arguments.kwargs
    ) -> Outcome:
        queued = self._executor.submit(copy_context().run, partial(work, *arguments, **options))
        outcome = asyncio.wrap_future(queued)
        try:
            await asyncio.wait([outcome], timeout=_QUEUE_SECONDS)
            if queued.cancel():
                raise Unavailable("The store or the database is too slow. Try again later.", code="store_unavailable")
            return await outcome
        finally:
            outcome.cancel()


on_database = Threads("database", 8)  # for work that never touches the store
on_store = Threads("store", 16)
on_scheduler = Threads("scheduler", 16)  # for driving jobs, which nobody waits for
