import random
from collections import Counter
from contextlib import ExitStack

import pytest

from onnxplain.errors import Busy
from onnxplain.server.pool.turns import Admission, Flow, Task, Turns


def flow(key, task="attributions", options=None):
    return Flow(Task(key, task), options)


def queue(size, *flows):
    turns = Turns(size)
    for one in flows:
        turns.add(one, one, now=0)
    return turns


def take_all(turns, now=0):
    return list(iter(lambda: turns.take(now), None))


def served(turns, one, seconds):
    turns.add(one, one, now=0)
    assert turns.take(0) == one
    turns.finish(one, seconds)


def test_keys_take_turns_however_many_tasks_each_has():
    turns = queue(1, *(flow("many", task) for task in "abc" * 2), *[flow("one")] * 3)
    order = []
    while one := turns.take(0):
        order.append(one.task.key if one.task.key == "one" else one.task.name)
        turns.finish(one, 5)
    assert order == ["a", "one", "b", "one", "c", "one", "a", "b", "c"]


def test_a_key_that_shifts_its_tasks_and_options_leaves_the_spare_worker_to_another():
    turns = queue(2)
    served(turns, flow("frontend"), 0.01)
    for seed in range(30):
        heavy = flow("flood", "abc"[seed % 3], seed)
        turns.add(heavy, heavy, now=0)
    assert len(take_all(turns)) == 2
    served(turns, flow("frontend"), 10)
    served(turns, flow("frontend"), 0.01)


def test_without_keys_another_task_or_known_short_options_get_the_spare_worker():
    turns = queue(2)
    served(turns, flow("local", options="default"), 0.01)
    for seed in range(30):
        turns.add(flow("local", options=seed), seed, now=0)
    assert take_all(turns) == [0, 1]
    served(turns, flow("local", options="default"), 0.01)
    served(turns, flow("local", "decisions"), 30)
    turns.add(flow("local", "decisions"), "known to be long", now=0)
    assert turns.take(0) is None


@pytest.mark.parametrize("seed", range(20))
def test_every_order_is_taken_once_and_a_key_with_no_worker_never_waits_for_a_free_one(seed):
    rng = random.Random(seed)
    size = rng.randint(1, 4)
    turns = Turns(size)
    flows = [flow(rng.choice("abc"), rng.choice("xy"), rng.randrange(3)) for _ in range(200)]
    running, taken, waiting = [], [], set()
    arriving = list(range(len(flows)))
    while arriving or running:
        if arriving and (not running or rng.random() < 0.6):
            waiting.add(number := arriving.pop())
            turns.add(flows[number], number, now=0)
        else:
            turns.finish(flows[running.pop(rng.randrange(len(running)))], rng.choice([0.01, 5]))
        new = take_all(turns)
        running += new
        taken += new
        waiting -= set(new)
        assert {flows[one].task.key for one in waiting} <= {flows[one].task.key for one in running}
        assert not waiting or len(running) >= size
        assert max(Counter(flows[one] for one in running).values(), default=0) <= size
    assert sorted(taken) == list(range(len(flows)))


def test_a_full_queue_refuses_only_the_task_that_filled_it():
    admission = Admission(16)
    with ExitStack() as stack:
        for task, count in {Task("flood", "a"): 16, Task("flood", "b"): 2, Task("other", "a"): 16}.items():
            for _ in range(count):
                stack.enter_context(admission.counted(task))
            with pytest.raises(Busy):
                stack.enter_context(admission.counted(task))
    with admission.counted(Task("flood", "a")):
        assert admission.total == 1
