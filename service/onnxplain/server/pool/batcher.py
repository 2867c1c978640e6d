"""Turn waiting records into pieces for the workers: a long request is cut up, and short ones are joined."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from onnxplain import logs

Item = TypeVar("Item")
Work = Callable[[list[Item]], Awaitable[list[bytes]]]

_PIECE_SECONDS = 0.05
# Records differ: an approval takes no search and a decline may take seconds. So no piece is long, however fast
# the last one was. At this size a round trip is already a small part of the cheapest task.
_MAX_ITEMS = 32
_GROWTH = 4


@dataclass(slots=True)
class Ticket(Generic[Item]):
    """One item's place in a queue. It is passed over once nobody wants it."""

    item: Item
    wanted_by: int = 1
    outcome: asyncio.Future[bytes | Exception] = field(default_factory=asyncio.Future)
    request_id: str | None = field(default_factory=logs.request_id.get)


@dataclass(slots=True)
class _Queue(Generic[Item]):
    work: Work[Item]
    calls: deque[deque[Ticket[Item]]] = field(default_factory=deque)
    lanes: set[asyncio.Task[None]] = field(default_factory=set)

    def take(self, most: int) -> list[Ticket[Item]]:
        """Take from each call in turn, so that a long one holds up no other."""
        piece: list[Ticket[Item]] = []
        while self.calls and len(piece) < most:
            call = self.calls.popleft()
            if (ticket := call.popleft()).wanted_by:
                piece.append(ticket)
            if call:
                self.calls.append(call)
        return piece


class Batcher(Generic[Item]):
    """Nothing waits to be joined: items share a piece only when they were queued behind busy workers anyway."""

    def __init__(self, lanes: int) -> None:
        self._lanes = lanes
        self._queues: dict[Hashable, _Queue[Item]] = {}

    def submit(self, kind: Hashable, work: Work[Item], tickets: list[Ticket[Item]]) -> None:
        """Queue one call's tickets. Calls of one `kind` must have the same `work`."""
        if not tickets:
            return
        queue = self._queues.setdefault(kind, _Queue(work))
        queue.calls.append(deque(tickets))
        for _ in range(min(len(tickets), self._lanes - len(queue.lanes))):
            queue.lanes.add(asyncio.create_task(self._drain(kind, queue)))

    async def _drain(self, kind: Hashable, queue: _Queue[Item]) -> None:
        size = 1
        while piece := queue.take(size):
            started = time.perf_counter()
            await _settle(queue.work, piece)
            fits = int(len(piece) * _PIECE_SECONDS / (time.perf_counter() - started))
            size = max(1, min(fits, size * _GROWTH, _MAX_ITEMS))
        queue.lanes.discard(asyncio.current_task())
        if not queue.lanes:
            del self._queues[kind]


async def _settle(work: Work[Item], piece: list[Ticket[Item]]) -> None:
    """When a piece fails, try its items one by one, so that an error falls only on the item that caused it."""
    logs.request_id.set(piece[0].request_id)
    try:
        bodies = await work([ticket.item for ticket in piece])
    except Exception as error:
        if len(piece) == 1:
            piece[0].outcome.set_result(error)
            return
        for ticket in piece:
            await asyncio.sleep(0)  # A call that has just had an error gives up its other tickets.
            if ticket.wanted_by:
                await _settle(work, [ticket])
    else:
        for ticket, body in zip(piece, bodies, strict=True):
            ticket.outcome.set_result(body)
