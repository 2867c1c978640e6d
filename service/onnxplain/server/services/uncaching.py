"""Take erased results out of the cache, now or, if it is out of reach, as soon as it is back."""

import asyncio
from collections.abc import Collection
from contextlib import suppress
from itertools import batched

from onnxplain.errors import Unavailable
from onnxplain.server.services.cache import Cache
from onnxplain.server.threads import on_database
from onnxplain.storage.cache_erasures import CacheErasures

_RETRY_SECONDS = 0.5
_AT_ONCE = 500


class Uncacher:
    """An erasure that the cache missed is noted in the database, where every replica finds it."""

    def __init__(self, cache: Cache, erasures: CacheErasures) -> None:
        self._cache = cache
        self._erasures = erasures

    async def remove(self, result_ids: Collection[str]) -> None:
        try:
            await self._cache.delete(result_ids)
        except Unavailable:
            await on_database(self._erasures.add, result_ids)
            self._cache.withheld.update(result_ids)

    async def is_erased(self, result_id: str) -> bool:
        """Ask the database, since another replica may have erased the result a moment ago."""
        with suppress(Unavailable):
            return await on_database(self._erasures.is_pending, result_id)
        return result_id in self._cache.withheld

    async def retry_forever(self) -> None:
        while True:
            with suppress(Unavailable):
                await self._retry()
            await asyncio.sleep(_RETRY_SECONDS)

    async def _retry(self) -> None:
        known = set(self._cache.withheld)
        pending = await on_database(self._erasures.pending)
        self._cache.withheld -= known - pending
        self._cache.withheld |= pending
        for result_ids in batched(pending, _AT_ONCE, strict=False):
            await self._cache.delete(result_ids)
            await on_database(self._erasures.remove, result_ids)
