"""A pool of worker processes. One that crashes, hangs or is killed is replaced, and fails its own task at most."""

import asyncio
import os
import signal
import sys
from asyncio.subprocess import PIPE, Process
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Self

from onnxplain.contract import packets
from onnxplain.contract.messages import WarmUp, WorkerOptions
from onnxplain.contract.packets import Envelope, Message, Packet
from onnxplain.errors import Busy, OnnxplainError, OverLimit, Unavailable
from onnxplain.logs import log, request_id
from onnxplain.server import metrics
from onnxplain.settings import Settings

# The service scales by processes, and a result must not depend on a count of threads.
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS"), "1")
_START_SECONDS = 600  # The first start on a machine compiles the kernels.


class WorkerKilled(Unavailable):
    """The worker was ended from outside, which says nothing about its task."""


class Pool:
    """Sends messages to workers, first come first served, between `async with` and its end."""

    def __init__(
        self,
        settings: Settings,
        name: str,
        size: int,
        *,
        seconds: float,
        seconds_variable: str,
        lazy: bool = False,
        niceness: int = 0,
        first: Message[Any] | None = None,
        program: str = "onnxplain.worker",
    ):
        """Describe a pool. Its workers start with `async with` or, if it is `lazy`, with its first message.

        A message may take `seconds`, and the error for one that takes longer names `seconds_variable` as the remedy.
        `first` is a message that each new worker gets before any other. `program` is the module that a worker runs.
        """
        self.size = size
        self._name = name
        self._first = first
        self._seconds = seconds
        self._seconds_variable = seconds_variable
        self._lazy = lazy
        options = WorkerOptions(
            store=settings.store, memory_mb=settings.worker_memory_mb, niceness=niceness, parent_pid=os.getpid()
        )
        # -P keeps the working directory off the module path.
        self._command = [sys.executable, "-P", "-m", program, options.model_dump_json()]
        self._admitted = 0
        self._max_admitted = settings.queued_requests
        self._idle: list[Process] = []
        self._waiting: deque[asyncio.Future[Process]] = deque()
        self._started: set[Process] = set()
        self.one_started = asyncio.Event()
        self._supervisors: list[asyncio.Task[None]] = []
        metrics.QUEUE_DEPTH.labels(name).set_function(self._queue_depth)
        metrics.WORKER_RESTARTS.labels(name)

    async def __aenter__(self) -> Self:
        if not self._lazy:
            self._start()
        return self

    async def __aexit__(self, *_: object) -> None:
        for supervisor in self._supervisors:
            supervisor.cancel()
        await asyncio.gather(*self._supervisors, return_exceptions=True)

    @property
    def ready(self) -> bool:
        return bool(self._started)

    def _start(self) -> None:
        if not self._supervisors:
            self._supervisors = [asyncio.create_task(self._supervise(leads=index == 0)) for index in range(self.size)]

    def _queue_depth(self) -> int:
        """Count the requests too, since many may wait to be joined into one task."""
        return max(len(self._waiting), self._admitted - (len(self._started) - len(self._idle)))

    @contextmanager
    def admitted(self) -> Iterator[None]:
        """Count a request for as long as it needs workers, or shed it if too many do."""
        if self._admitted >= self._max_admitted:
            raise Busy(f"{self._admitted} requests are waiting for workers. Try again in a second.")
        self._admitted += 1
        try:
            yield
        finally:
            self._admitted -= 1

    async def run[Reply: Packet](self, message: Message[Reply]) -> Reply:
        """Return a worker's reply, or raise what it raised. Cancelling this kills the worker that has the message."""
        self._start()
        packed = _packed(message)
        with suppress(WorkerKilled):
            return message.read_reply(await self._run_once(packed))
        return message.read_reply(await self._run_once(packed))

    async def _run_once(self, message: bytes) -> list[bytes]:
        # The worker used last is the likeliest to have the model warm.
        worker = self._idle.pop() if self._idle else await self._wait_for_worker()
        try:
            reply = await _exchange(worker, message, self._seconds)
        except TimeoutError:
            raise OverLimit(
                f"The work was stopped after {self._seconds:g} seconds. Ask for less (a lower `budget`, a smaller "
                f"baseline), or have {self._seconds_variable} raised.",
                code="time_limit",
            ) from None
        self._release(worker)
        return reply

    async def _wait_for_worker(self) -> Process:
        turn: asyncio.Future[Process] = asyncio.get_running_loop().create_future()
        self._waiting.append(turn)
        try:
            return await turn
        except asyncio.CancelledError:
            if turn.done() and not turn.cancelled():
                self._release(turn.result())
            raise

    def _release(self, worker: Process) -> None:
        """Hand a worker straight to the longest waiter, or a caller with many tasks would take it back first."""
        if worker not in self._started:
            return
        if turn := self._next_turn():
            turn.set_result(worker)
        else:
            self._idle.append(worker)

    def _next_turn(self) -> asyncio.Future[Process] | None:
        """Take the caller that has waited longest, of those that still wait."""
        while self._waiting:
            turn = self._waiting.popleft()
            if not turn.cancelled():
                return turn
        return None

    async def _supervise(self, *, leads: bool) -> None:
        # One worker starts alone: it is ready sooner, and compiles the kernels that the others then read.
        if not leads:
            await self.one_started.wait()
        while True:
            try:
                await self._keep_one_worker()
            except (OnnxplainError, OSError) as failure:
                log("worker_did_not_start", "error", pool=self._name, cause=str(failure))
                if not self._started and not isinstance(failure, WorkerKilled):
                    while turn := self._next_turn():
                        turn.set_exception(Unavailable("No worker could be started. The service's log says why."))
                await asyncio.sleep(1)
            metrics.WORKER_RESTARTS.labels(self._name).inc()

    async def _keep_one_worker(self) -> None:
        worker = await asyncio.create_subprocess_exec(
            *self._command, stdin=PIPE, stdout=PIPE, env=os.environ | _ONE_THREAD, limit=2**22
        )
        try:
            if self._first:
                self._first.read_reply(await _exchange(worker, _packed(self._first), _START_SECONDS))
            log("worker_started", pool=self._name, pid=worker.pid)
            self._started.add(worker)
            self.one_started.set()
            self._release(worker)
            status = await worker.wait()
            log("worker_ended", "warning", pool=self._name, pid=worker.pid, status=status)
        finally:
            self._started.discard(worker)
            self._idle = [other for other in self._idle if other is not worker]
            _kill(worker)
            await worker.wait()


def interactive_pool(settings: Settings) -> Pool:
    """Return the workers that a client waits for. They are warmed up before their first request."""
    return Pool(
        settings,
        "interactive",
        settings.workers,
        seconds=settings.task_seconds,
        seconds_variable="ONNXPLAIN_TASK_SECONDS",
        first=WarmUp(),
    )


def job_pool(settings: Settings, name: str = "jobs", size: int | None = None) -> Pool:
    """Return workers that yield the processor to interactive ones. By default, those that run jobs' steps."""
    return Pool(
        settings,
        name,
        size or settings.job_workers or settings.workers,
        seconds=settings.chunk_seconds,
        seconds_variable="ONNXPLAIN_CHUNK_SECONDS",
        lazy=True,
        niceness=19,
    )


def _packed(message: Message[Any]) -> bytes:
    envelope = Envelope(kind=type(message).__name__, request_id=request_id.get())
    return packets.pack([*envelope.to_parts(), *message.to_parts()])


async def _exchange(worker: Process, message: bytes, seconds: float) -> list[bytes]:
    """Send a message and return the reply. If there is none, the worker is dead or has been killed."""
    assert worker.stdin and worker.stdout
    try:
        async with asyncio.timeout(seconds):
            if not worker.stdin.is_closing():
                worker.stdin.write(message)
            (length,) = packets.LENGTH.unpack(await worker.stdout.readexactly(packets.LENGTH.size))
            return packets.unpack(await worker.stdout.readexactly(length))
    except asyncio.IncompleteReadError, ConnectionError:
        status = await worker.wait()
        error = WorkerKilled if status in (-signal.SIGKILL, -signal.SIGTERM) else Unavailable
        raise error(
            "The worker process ended while it ran this model: it crashed, or ran out of memory.", code="worker_crashed"
        ) from None
    except TimeoutError, asyncio.CancelledError:
        _kill(worker)
        raise


def _kill(worker: Process) -> None:
    with suppress(ProcessLookupError):
        worker.kill()
