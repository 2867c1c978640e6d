"""One worker process, and the message that it has."""

import asyncio
import os
import signal
import time
from asyncio.subprocess import PIPE, Process
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

from cachetools import LRUCache

from onnxplain.contract import packets
from onnxplain.contract.packets import Envelope, Message
from onnxplain.errors import Unavailable
from onnxplain.logs import request_id
from onnxplain.server.pool.turns import Flow

# The service scales by processes, and a result must not depend on a count of threads.
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS"), "1")
_REMEMBERED = 1024


class WorkerKilled(Unavailable):
    """The worker was ended from outside, which says nothing about its task."""


@dataclass(eq=False, slots=True)
class Order:
    """A message, from its place in the queue to its reply."""

    packed: bytes
    flow: Flow | None = None  # None for the pool's own messages, which take no turn.
    warms: tuple[str, str] | None = None  # the model and the task that a worker is ready for afterwards
    reply: asyncio.Future[list[bytes]] = field(default_factory=asyncio.Future)
    worker: Worker | None = None
    started_at: float = 0

    @property
    def age(self) -> float:
        return time.monotonic() - self.started_at


def pack(message: Message[Any]) -> bytes:
    envelope = Envelope(kind=type(message).__name__, request_id=request_id.get())
    return packets.pack([*envelope.to_parts(), *message.to_parts()])


class Worker:
    def __init__(self, process: Process) -> None:
        self.process = process
        self.order: Order | None = None
        self.is_overdue = False
        # Each model, and each model and task, that it was sent, and whether it answered.
        self.is_warm_for = LRUCache[str | tuple[str, str], bool](_REMEMBERED)
        self._deadline: asyncio.TimerHandle | None = None

    @classmethod
    async def start(cls, command: list[str]) -> Self:
        environment = os.environ | _ONE_THREAD
        return cls(
            await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE, env=environment, limit=2**22)
        )

    def send(self, order: Order, seconds: float) -> None:
        assert self.process.stdin
        self.order = order
        order.worker = self
        order.started_at = time.monotonic()
        self.allow(seconds)
        if not self.process.stdin.is_closing():
            self.process.stdin.write(order.packed)

    def allow(self, seconds: float) -> None:
        """Have the worker killed, unless it replies within this time from now."""
        self._clear_deadline()
        self._deadline = asyncio.get_running_loop().call_later(max(seconds, 0), self._stop_overdue)

    async def read(self) -> list[bytes]:
        """Wait for the next reply, or raise `Unavailable` once the process has ended."""
        assert self.process.stdout
        try:
            with suppress(asyncio.IncompleteReadError, ConnectionError):
                (length,) = packets.LENGTH.unpack(await self.process.stdout.readexactly(packets.LENGTH.size))
                reply = packets.unpack(await self.process.stdout.readexactly(length))
                if not self.is_overdue:
                    return reply
        finally:
            self._clear_deadline()
        status = await self.process.wait()
        error = WorkerKilled if status in (-signal.SIGKILL, -signal.SIGTERM) else Unavailable
        raise error(
            "The worker process ended while it ran this model: it crashed, or ran out of memory.", code="worker_crashed"
        )

    def kill(self) -> None:
        with suppress(ProcessLookupError):
            self.process.kill()

    def _stop_overdue(self) -> None:
        self.is_overdue = True
        self.kill()

    def _clear_deadline(self) -> None:
        if self._deadline:
            self._deadline.cancel()
