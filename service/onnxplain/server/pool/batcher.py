"""Turn waiting items into batches for the workers.

A long call is cut up and short ones are joined. An item that several calls want at once is computed once, and one
that no call wants any more is dropped.
"""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from onnxplain import logs

type Work[Item] = Callable[[list[Item]], Awaitable[list[bytes]]]
Outcome = bytes | Exception

_BATCH_SECONDS = 0.05
# Records differ: an approval takes no search and a decline may take seconds. So no batch is long, however fast
# the last one was. At this size a round trip is already a small part of the cheapest task.
_MAX_ITEMS = 32
_GROWTH = 4


@dataclass(slots=True)
class _Ticket[Item]:
    """One item's place in a queue."""

    item: Item
    wanted_by: int = 0  # The number of calls that wait for it.
    outcome: asyncio.Future[Outcome] = field(default_factory=asyncio.Future)
    request_id: str | None = field(default_factory=logs.request_id.get)
    batch: _Batch | None = None  # while it is being worked on


@dataclass(slots=True)
class _Batch:
    wanted: int  # The number of its tickets that some call waits for.
    scope: asyncio.Timeout

    def give_up_one(self) -> None:
        self.wanted -= 1
        if not self.wanted:
            self.scope.reschedule(0)


@dataclass(slots=True)
class _Queue[Item]:
    work: Work[Item]
    calls: deque[deque[_Ticket[Item]]] = field(default_factory=deque)
    lanes: set[asyncio.Task[None]] = field(default_factory=set)

    def take(self, limit: int) -> list[_Ticket[Item]]:
        """Take from each call in turn, so that a long one holds up no other."""
        batch: list[_Ticket[Item]] = []
        while self.calls and len(batch) < limit:
            call = self.calls.popleft()
            ticket = call.popleft()
            if ticket.wanted_by:
                batch.append(ticket)
            if call:
                self.calls.append(call)
        return batch


@dataclass(slots=True)
class Computation:
    """One call's items, while they are computed."""

    own_keys: list[str]  # Those that no other call had asked for already.
    _outcomes: dict[str, asyncio.Future[Outcome]]

    def __contains__(self, key: str) -> bool:
        return key in self._outcomes

    async def outcome(self, key: str) -> Outcome:
        """Wait for an item's result or error. Cancelling this does not disturb the other calls that wait for it."""
        return await asyncio.shield(self._outcomes[key])


class Batcher[Item]:
    """Nothing waits to be joined: items share a batch only when they were queued behind busy workers anyway."""

    def __init__(self, lanes: int) -> None:
        """At most `lanes` batches with one batch key are worked on at a time."""
        self._lanes = lanes
        self._queues: dict[Hashable, _Queue[Item]] = {}
        self._in_flight: dict[tuple[Hashable, str], _Ticket[Item]] = {}

    @contextmanager
    def compute(self, batch_key: Hashable, work: Work[Item], items: Mapping[str, Item]) -> Iterator[Computation]:
        """Compute items for as long as the `with` block lasts. Items with the same key have the same result.

        Calls with the same `batch_key` share batches and results, so they must have the same `work`. A result is
        shared until the block ends, so a caller that caches it inside the block leaves no gap.
        """
        own = {key: _Ticket(item) for key, item in items.items() if (batch_key, key) not in self._in_flight}
        self._in_flight |= {(batch_key, key): ticket for key, ticket in own.items()}
        tickets = {key: self._in_flight[batch_key, key] for key in items}
        for ticket in tickets.values():
            ticket.wanted_by += 1
        try:
            if own:
                self._enqueue(batch_key, work, deque(own.values()))
            yield Computation(list(own), {key: ticket.outcome for key, ticket in tickets.items()})
        finally:
            for key, ticket in tickets.items():
                ticket.wanted_by -= 1
                if not ticket.wanted_by:
                    del self._in_flight[batch_key, key]
                    if ticket.batch:
                        ticket.batch.give_up_one()

    def _enqueue(self, batch_key: Hashable, work: Work[Item], tickets: deque[_Ticket[Item]]) -> None:
        queue = self._queues.setdefault(batch_key, _Queue(work))
        queue.calls.append(tickets)
        free_lanes = self._lanes - len(queue.lanes)
        for _ in range(min(len(tickets), free_lanes)):
            queue.lanes.add(asyncio.create_task(self._drain(batch_key, queue)))

    async def _drain(self, batch_key: Hashable, queue: _Queue[Item]) -> None:
        """Work through a queue, sizing each batch by the time that the last one took."""
        size = 1
        while batch := queue.take(size):
            started = time.perf_counter()
            await _run_batch(queue.work, batch)
            fits = int(len(batch) * _BATCH_SECONDS / (time.perf_counter() - started))
            size = max(1, min(fits, size * _GROWTH, _MAX_ITEMS))
        queue.lanes.discard(asyncio.current_task())
        if not queue.lanes:
            del self._queues[batch_key]


async def _run_batch[Item](work: Work[Item], batch: list[_Ticket[Item]]) -> None:
    """When a batch fails, try its items one by one, so that an error falls only on the item that caused it."""
    logs.request_id.set(batch[0].request_id)
    try:
        results = await _work_while_wanted(work, batch)
    except Exception as error:
        if len(batch) == 1:
            batch[0].outcome.set_result(error)
            return
        for ticket in batch:
            await asyncio.sleep(0)  # A call that has just had an error gives up its other tickets.
            if ticket.wanted_by:
                await _run_batch(work, [ticket])
    else:
        for ticket, result in zip(batch, results, strict=True):
            ticket.outcome.set_result(result)


async def _work_while_wanted[Item](work: Work[Item], tickets: list[_Ticket[Item]]) -> list[bytes]:
    """Cancel the work, and raise `TimeoutError`, once no call waits for any of it."""
    async with asyncio.timeout(None) as scope:
        batch = _Batch(len(tickets), scope)
        for ticket in tickets:
            ticket.batch = batch
        try:
            return await work([ticket.item for ticket in tickets])
        finally:
            for ticket in tickets:
                ticket.batch = None
