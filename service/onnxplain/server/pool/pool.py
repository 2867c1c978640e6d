"""A pool of worker processes. One that crashes, hangs or is killed is replaced, and fails its own task at most."""

import asyncio
import os
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, Self

from onnxplain.contract import packets
from onnxplain.contract.messages import Explain, WarmUp, WorkerOptions
from onnxplain.contract.packets import Message, Packet
from onnxplain.errors import OnnxplainError, OverLimit, Unavailable
from onnxplain.logs import log
from onnxplain.server import metrics
from onnxplain.server.callers import caller, while_connected
from onnxplain.server.pool.process import Order, Worker, WorkerKilled, pack
from onnxplain.server.pool.turns import Admission, Flow, Task, Turns
from onnxplain.settings import Settings

_START_SECONDS = 600  # The first start on a machine compiles the kernels.
_LONG_SECONDS = 1
_FILE_WORKERS = 2


@dataclass(frozen=True, kw_only=True)
class PoolPlan:
    name: str
    size: int
    spares: int = 0  # One more worker is started, up to this many, whenever all are on long messages.
    is_lazy: bool = False  # Start with the first message, and with no spare worker yet.
    seconds: float  # that a message may take
    seconds_variable: str  # which the error for a longer one names as the remedy
    grace_seconds: float = 0  # A message that nobody waits for may take this long before its worker is killed.
    niceness: int = 0
    first: Message[Any] | None = None  # Each new worker gets this before any other.
    program: str = "onnxplain.worker"


class Pool:
    """Sends messages to workers, as their callers' turns come, between `async with` and its end."""

    def __init__(self, settings: Settings, plan: PoolPlan) -> None:
        self.size = plan.size
        self.one_started = asyncio.Event()
        self._plan = plan
        options = WorkerOptions(
            store=settings.store, memory_mb=settings.worker_memory_mb, niceness=plan.niceness, parent_pid=os.getpid()
        )
        # -P keeps the working directory off the module path.
        self._command = [sys.executable, "-P", "-m", plan.program, options.model_dump_json()]
        self.admission = Admission(settings.queued_requests)
        self._turns = Turns[Order](plan.size)
        self._started: set[Worker] = set()
        self._idle: list[Worker] = []  # The one used last is last.
        self._supervisors: list[asyncio.Task[None]] = []
        self._growing: asyncio.Task[None] | None = None
        metrics.QUEUE_DEPTH.labels(plan.name).set_function(self._queue_depth)
        metrics.WORKER_RESTARTS.labels(plan.name)

    async def __aenter__(self) -> Self:
        if not self._plan.is_lazy:
            self._start(self.size + min(self._plan.spares, 1))
        return self

    async def __aexit__(self, *_: object) -> None:
        tasks = [*self._supervisors, *filter(None, [self._growing])]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    @property
    def ready(self) -> bool:
        return bool(self._started)

    @asynccontextmanager
    async def admitted(self, task: Task) -> AsyncIterator[None]:
        """Count a request while it needs workers. Shed it if its key has too many, and drop it if its client leaves."""
        with self.admission.counted(task):
            async with while_connected():
                yield

    async def run[Reply: Packet](self, message: Message[Reply], flow: Flow | None = None) -> Reply:
        """Return a worker's reply, or raise what it raised. By default each type of message is a flow."""
        if not self._supervisors:
            self._start(self.size)
        flow = flow or Flow(task_of(type(message).__name__))
        warms = (message.model_id, message.task) if isinstance(message, Explain) else None
        packed = pack(message)
        with suppress(WorkerKilled):
            return message.read_reply(await self._run_once(Order(packed, flow, warms)))
        return message.read_reply(await self._run_once(Order(packed, flow, warms)))

    async def _run_once(self, order: Order) -> list[bytes]:
        assert order.flow
        self._turns.add(order.flow, order, time.monotonic())
        self._dispatch()
        try:
            return await order.reply
        except asyncio.CancelledError:
            if order.worker is None:
                with suppress(KeyError, ValueError):  # The queue may have been cleared meanwhile.
                    self._turns.remove(order.flow, order)
            elif order.worker.order is order:
                order.worker.allow(self._plan.grace_seconds - order.age)
            raise

    def _dispatch(self) -> None:
        while self._idle and (order := self._turns.take(time.monotonic())):
            self._send(self._warmest(order), order)

    def _send(self, worker: Worker, order: Order) -> None:
        self._idle.remove(worker)
        worker.send(order, self._plan.seconds)

    def _warmest(self, order: Order) -> Worker:
        model_id = order.flow and order.flow.task.model_id
        return max(
            reversed(self._idle),
            key=lambda worker: [bool(use and worker.is_warm_for.get(use)) for use in (order.warms, model_id)],
        )

    def _answered(self, worker: Worker, reply: list[bytes]) -> None:
        order = worker.order
        assert order
        worker.order = None
        has_failed = packets.is_failure(reply)
        if order.warms:
            worker.is_warm_for[order.warms] = not has_failed
            if not has_failed:
                worker.is_warm_for[order.warms[0]] = True
        if not order.reply.done():
            order.reply.set_result(reply)
        self._end_turn(order)
        self._idle.insert(len(self._idle) if order.flow else 0, worker)
        self._dispatch()
        if order.warms and not has_failed and order.age < _LONG_SECONDS:
            self._warm_another(order)

    def _warm_another(self, order: Order) -> None:
        """Have an idle worker repeat a message, so that it is ready when others are busy or the store is silent."""
        cold = [worker for worker in self._idle if order.warms not in worker.is_warm_for]
        if cold and len(self._idle) > 1:
            self._send(cold[0], Order(order.packed, warms=order.warms))

    def _end_turn(self, order: Order | None) -> None:
        if order and order.flow:
            self._turns.finish(order.flow, order.age)

    def _queue_depth(self) -> int:
        """Count the requests too, since many may wait to be joined into one message."""
        return max(len(self._turns), self.admission.total - (len(self._started) - len(self._idle)))

    def _start(self, count: int) -> None:
        self._supervisors = [asyncio.create_task(self._supervise(leads=index == 0)) for index in range(count)]
        self._growing = asyncio.create_task(self._grow())

    async def _grow(self) -> None:
        while len(self._supervisors) < self.size + self._plan.spares:
            await asyncio.sleep(_LONG_SECONDS / 4)
            on_long_work = sum(bool(worker.order and worker.order.age > _LONG_SECONDS) for worker in self._started)
            if on_long_work == len(self._supervisors):
                self._supervisors.append(asyncio.create_task(self._supervise(leads=False)))

    async def _supervise(self, *, leads: bool) -> None:
        # One worker starts alone: it is ready sooner, and compiles the kernels that the others then read.
        if not leads:
            await self.one_started.wait()
        fatal = None
        while True:
            try:
                fatal = await self._keep_one_worker(fatal)
            except (OnnxplainError, OSError) as failure:
                log("worker_did_not_start", "error", pool=self._plan.name, cause=str(failure))
                self._end_turn(fatal)
                fatal = None
                if not self._started and not isinstance(failure, WorkerKilled):
                    for order in self._turns.clear():
                        _fail(order, Unavailable("No worker could be started. The service's log says why."))
                self._dispatch()
                await asyncio.sleep(1)
            metrics.WORKER_RESTARTS.labels(self._plan.name).inc()

    async def _keep_one_worker(self, fatal: Order | None) -> Order | None:
        """Run a worker until it ends, and return the order that ended it, if one did.

        That order's turn lasts until the next worker is ready, so a caller who costs workers cannot take the spare too.
        """
        worker = await Worker.start(self._command)
        try:
            if first := self._plan.first:
                worker.send(Order(pack(first)), _START_SECONDS)
                first.read_reply(await worker.read())
                worker.order = None
            log("worker_started", pool=self._plan.name, pid=worker.process.pid)
            self._end_turn(fatal)
            await self._serve(worker)
            log(
                "worker_ended",
                "warning",
                pool=self._plan.name,
                pid=worker.process.pid,
                status=worker.process.returncode,
            )
            return worker.order
        finally:
            worker.kill()
            await worker.process.wait()

    async def _serve(self, worker: Worker) -> None:
        self._started.add(worker)
        self._idle.insert(0, worker)
        self.one_started.set()
        self._dispatch()
        try:
            while True:
                self._answered(worker, await worker.read())
        except Unavailable as failure:
            if worker.order:
                _fail(worker.order, self._time_limit() if worker.is_overdue else failure)
            if isinstance(failure, WorkerKilled) and not worker.is_overdue:
                self._end_turn(worker.order)
                worker.order = None
        finally:
            self._started.discard(worker)
            self._idle = [other for other in self._idle if other is not worker]
        self._dispatch()

    def _time_limit(self) -> OverLimit:
        return OverLimit(
            f"The work was stopped after {self._plan.seconds:g} seconds. Ask for less (a lower `budget`, a smaller "
            f"baseline), or have {self._plan.seconds_variable} raised.",
            code="time_limit",
        )


def _fail(order: Order, failure: OnnxplainError) -> None:
    if order.flow and not order.reply.done():
        order.reply.set_exception(failure)


def task_of(name: str, model_id: str | None = None, *, is_batch: bool = False) -> Task:
    """Return a task of the present caller."""
    return Task(caller.get().key, name, model_id, is_batch)


def interactive_pool(settings: Settings) -> Pool:
    """Return the workers that a client waits for. They are warmed up before their first request."""
    plan = PoolPlan(
        name="interactive",
        size=settings.workers,
        spares=settings.spare_workers,
        seconds=settings.task_seconds,
        seconds_variable="ONNXPLAIN_TASK_SECONDS",
        grace_seconds=_LONG_SECONDS,  # A new worker takes longer than that, and has lost its models.
        first=WarmUp(),
    )
    return Pool(settings, plan)


def job_pool(settings: Settings) -> Pool:
    """Return the workers that run jobs' steps. A step that is cancelled stops at once, so it writes nothing more."""
    return Pool(settings, _background(settings, "jobs", settings.job_workers or settings.workers))


def file_pool(settings: Settings) -> Pool:
    """Return the workers that read and write jobs' files."""
    plan = _background(settings, "job_files", _FILE_WORKERS)
    return Pool(settings, replace(plan, spares=settings.spare_workers, grace_seconds=_LONG_SECONDS))


def _background(settings: Settings, name: str, size: int) -> PoolPlan:
    """Describe workers that yield the processor to interactive ones."""
    return PoolPlan(
        name=name,
        size=size,
        is_lazy=True,
        seconds=settings.chunk_seconds,
        seconds_variable="ONNXPLAIN_CHUNK_SECONDS",
        niceness=19,
    )
