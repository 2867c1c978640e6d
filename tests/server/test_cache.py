import asyncio

from onnxplain.server.services.cache import MemoryCache


def test_the_least_recently_used_entries_make_room_by_size():
    async def scenario():
        cache, body = MemoryCache(35_000, 60), bytes(10_000)
        await cache.put({"a": body, "b": body, "c": body})
        await cache.get(["a"])
        await cache.put({"d": body, "too large": bytes(40_000)})
        return await cache.get(["a", "b", "c", "d", "too large"])

    assert [body is not None for body in asyncio.run(scenario())] == [True, False, True, True, False]


def test_entries_expire():
    async def scenario():
        await (cache := MemoryCache(1000, 0.01)).put({"a": b"1"})
        await asyncio.sleep(0.02)
        return await cache.get(["a"])

    assert asyncio.run(scenario()) == [None]
