import asyncio

from onnxplain.server.pool.batcher import Batcher, Ticket


def run(*calls, seconds_each=0, unwanted=()):
    """Submit (kind, items) calls to one lane each. Return the pieces that were worked on, and every outcome."""
    pieces = []

    async def work(items):
        pieces.append(items)
        await asyncio.sleep(seconds_each * len(items))
        if "bad" in items:
            raise ValueError
        return [str(item).encode() for item in items]

    async def main():
        batcher, wanted = Batcher(lanes=1), []
        for kind, items in calls:
            tickets = [Ticket(item, wanted_by=int(item not in unwanted)) for item in items]
            batcher.submit(kind, work, tickets)
            wanted += [ticket.outcome for ticket in tickets if ticket.wanted_by]
        return await asyncio.gather(*wanted)

    return pieces, asyncio.run(main())


def test_fast_items_go_in_long_pieces_and_slow_ones_alone():
    pieces, outcomes = run(("kind", range(500)))
    assert outcomes == [str(item).encode() for item in range(500)]
    assert max(map(len, pieces)) == 32
    assert run(("kind", range(3)), seconds_each=0.06)[0] == [[0], [1], [2]]


def test_short_calls_of_one_kind_are_joined_and_do_not_wait_for_a_long_one():
    pieces, _ = run(("kind", range(100)), ("kind", ["a"]), ("other", ["x"]), ("kind", ["b"]))
    assert pieces[:3] == [[0], ["x"], ["a", "b", 1, 2]]


def test_an_error_falls_on_its_own_item_alone():
    _, outcomes = run(*(("kind", [item]) for item in ("a", "b", "bad", "c")))
    assert isinstance(outcomes.pop(2), ValueError)
    assert outcomes == [b"a", b"b", b"c"]


def test_what_nobody_wants_is_not_worked_on():
    assert run(("kind", "abc"), unwanted="b")[0] == [["a"], ["c"]]
