"""The budget is never overdrawn by more than one request, serves everyone, and keeps room for small calls."""

import asyncio
import random

import pytest

from onnxplain.errors import Busy
from onnxplain.server.budget import Budget, Share

MB = 2**20


def fill(budget, key, size):
    while Share(budget, key).try_reserve(size):
        pass


def test_large_requests_leave_room_for_small_ones_and_for_other_keys():
    budget = Budget.of_memory(256 * MB, 8)
    for size in (64 * MB, 8 * MB, MB, MB // 4):
        fill(budget, "heavy", size)
    assert all(Share(budget, "heavy").try_reserve(30_000) for _ in range(256))
    assert Share(budget, "other").try_reserve(20 * MB)
    with pytest.raises(Busy):
        Share(budget, "heavy").hold_answer(60 * MB)


def test_requests_that_grow_and_leave_at_random_all_end_and_give_everything_back():
    rng = random.Random(0)
    budget = Budget.of_memory(64 * MB, 1000)
    shares = [Share(budget, rng.choice("abc")) for _ in range(300)]

    async def serve(share):
        try:
            for _ in range(3):
                await share.reserve(int(2 ** rng.uniform(10, 27)))
                assert sum(sorted(one.size for one in shares)[:-1]) <= 64 * MB
                await asyncio.sleep(0)
        finally:
            share.release()

    async def run():
        tasks = [asyncio.create_task(serve(share)) for share in shares]
        for task in tasks[::5]:
            await asyncio.sleep(0)
            task.cancel()
        await asyncio.wait_for(asyncio.gather(*(task for index, task in enumerate(tasks) if index % 5)), 30)

    asyncio.run(run())
    assert [Share(budget, "a").try_reserve(20 * MB) for _ in range(3)] == [True, True, False]
