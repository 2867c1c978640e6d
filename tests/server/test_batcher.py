import asyncio
from contextlib import ExitStack

from onnxplain.server.pool.batcher import Batcher


def run(*calls, seconds_each=0, abandoned=()):
    """Submit (kind, items) calls to one lane each. Return the batches that were worked on, and every outcome.

    The calls whose places are in `abandoned` leave once every call is queued.
    """
    batches = []

    async def work(items):
        batches.append(items)
        await asyncio.sleep(seconds_each * len(items))
        if "bad" in items:
            raise ValueError
        return [str(item).encode() for item in items]

    async def main():
        batcher = Batcher(lanes=1)
        wanted = []
        with ExitStack() as staying:
            with ExitStack() as leaving:
                for place, (kind, items) in enumerate(calls):
                    keyed = {str(item): item for item in items}
                    stack = leaving if place in abandoned else staying
                    computation = stack.enter_context(batcher.compute(kind, work, keyed))
                    if place not in abandoned:
                        wanted += [computation.outcome(key) for key in keyed]
            return [await outcome for outcome in wanted]

    return batches, asyncio.run(main())


def test_fast_items_go_in_long_batches_and_slow_ones_alone():
    batches, outcomes = run(("kind", range(500)))
    assert outcomes == [str(item).encode() for item in range(500)]
    assert max(map(len, batches)) == 32
    assert run(("kind", range(3)), seconds_each=0.06)[0] == [[0], [1], [2]]


def test_short_calls_of_one_kind_are_joined_and_do_not_wait_for_a_long_one():
    batches, _ = run(("kind", range(100)), ("kind", ["a"]), ("other", ["x"]), ("kind", ["b"]))
    assert batches[:3] == [[0], ["x"], ["a", "b", 1, 2]]


def test_an_error_falls_on_its_own_item_alone():
    _, outcomes = run(*(("kind", [item]) for item in ("a", "b", "bad", "c")))
    assert isinstance(outcomes.pop(2), ValueError)
    assert outcomes == [b"a", b"b", b"c"]


def test_what_nobody_wants_is_not_worked_on():
    assert run(("kind", "a"), ("kind", "b"), ("kind", "c"), abandoned=[1])[0] == [["a"], ["c"]]


def test_a_batch_is_cancelled_when_its_last_call_leaves():
    async def main():
        begun, cancelled = asyncio.Event(), asyncio.Event()

        async def work(items):
            begun.set()
            try:
                await asyncio.Future()
            finally:
                cancelled.set()

        batcher = Batcher(lanes=1)
        with batcher.compute("kind", work, {"a": "a"}):
            with batcher.compute("kind", work, {"a": "a"}):
                await begun.wait()
            await asyncio.sleep(0.01)
            assert not cancelled.is_set()
        await asyncio.wait_for(cancelled.wait(), 30)

    asyncio.run(main())


def test_an_item_that_two_calls_want_is_computed_once():
    batches, outcomes = run(("kind", "ab"), ("kind", "bc"))
    assert sorted(item for batch in batches for item in batch) == ["a", "b", "c"]
    assert outcomes == [b"a", b"b", b"b", b"c"]


def test_a_shared_item_outlives_the_call_that_queued_it():
    assert run(("kind", "ab"), ("kind", "b"), abandoned=[0]) == ([["b"]], [b"b"])
