import asyncio
import math
import os
import signal
from pathlib import Path

import pytest

from onnxplain.errors import Fault, InvalidRecords, OnnxplainError
from onnxplain.settings import Settings
from onnxplain.workers.pool import Pool

TASKS = "tests.workers.tasks"


@pytest.fixture
def with_pool(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))

    def run(scenario, size=1, first=f"{TASKS}:pid"):
        async def main():
            async with Pool(Settings(data_dir=tmp_path, worker_memory_mb=512), "test", size, first=first) as pool:
                await scenario(pool)

        asyncio.run(main())

    return run


async def pid_of(pool, seconds=0):
    return int((await pool.run(f"{TASKS}:pid", {"seconds": seconds}))[0])


def test_bytes_arguments_and_errors_cross_unchanged(with_pool, capfd):
    async def scenario(pool):
        blobs = [b"", os.urandom(5_000_000)]
        arguments = {"big": 10**30, "infinite": math.inf, "text": "贷款"}
        assert await pool.run(f"{TASKS}:echo", arguments, *blobs) == [*blobs, repr(arguments).encode()]
        with pytest.raises(InvalidRecords) as refused:
            await pool.run(f"{TASKS}:refuse", {})
        assert refused.value.faults == [Fault("Wrong.", 3, "debt")]
        with pytest.raises(OnnxplainError, match="ValueError") as failed:
            await pool.run(f"{TASKS}:leak", {"value": "an applicant's income"})
        logged = capfd.readouterr().err
        assert "task_failed" in logged
        assert "income" not in logged + str(failed.value)

    with_pool(scenario)


def test_a_task_that_crashes_hangs_or_hogs_fails_alone(with_pool):
    async def scenario(pool):
        for task, code in {"crash": "worker_crashed", "hang": "time_limit", "hog": "memory_limit"}.items():
            bystander = asyncio.create_task(pid_of(pool, 0.2))
            with pytest.raises(OnnxplainError) as failed:
                await pool.run(f"{TASKS}:{task}", {}, seconds=0.3 if task == "hang" else 30)
            assert failed.value.code == code
            assert await bystander

    with_pool(scenario, size=2)


def test_a_worker_killed_while_idle_or_busy_costs_no_task(with_pool):
    async def scenario(pool):
        os.kill(idle := await pid_of(pool), signal.SIGKILL)
        busy = await pid_of(pool)
        task = asyncio.create_task(pid_of(pool, 0.3))
        await asyncio.sleep(0.1)
        os.kill(busy, signal.SIGKILL)
        assert len({idle, busy, await task}) == 3

    with_pool(scenario)


def test_a_caller_with_many_tasks_does_not_starve_another(with_pool):
    async def scenario(pool):
        order = []

        async def call(name, times):
            for _ in range(times):
                await pid_of(pool)
                order.append(name)

        await asyncio.gather(call("many", 5), call("one", 1))
        assert order.index("one") == 1

    with_pool(scenario)


def test_a_cancelled_task_never_answers_the_next_one(with_pool):
    async def scenario(pool):
        await pid_of(pool)
        running, queued = (asyncio.create_task(pid_of(pool, 5)) for _ in range(2))
        await asyncio.sleep(0.05)
        queued.cancel()
        running.cancel()
        assert await pool.run(f"{TASKS}:echo", {}) == [b"{}"]

    with_pool(scenario)


def test_callers_are_told_when_no_worker_can_start(with_pool):
    async def scenario(pool):
        with pytest.raises(OnnxplainError, match="No worker could be started"):
            await pid_of(pool)
        assert not pool.ready

    with_pool(scenario, first=f"{TASKS}:crash")
