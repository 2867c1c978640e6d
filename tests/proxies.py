"""Proxies that stand between the service and a server on loopback, and inject faults when they are told to."""

import asyncio
import re
import socket
import threading
from collections.abc import Callable
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http import HTTPStatus

_S3_CODES = {403: "AccessDenied", 409: "ConditionalRequestConflict", 500: "InternalError", 503: "SlowDown"}


class TcpProxy:
    """`with TcpProxy(postgres.port) as proxy`, then connect to `proxy.port`."""

    def __init__(self, target_port):
        self._target_port = target_port
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=512)
        self.port = self._listener.getsockname()[1]
        self._delay = 0
        self._is_down = False
        self._speaking = asyncio.Event()
        self._speaking.set()
        self._connections = set()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        self._server = self._run(asyncio.start_server(self._accept, sock=self._listener))
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._server.close)
        self._run(self._hang_up())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    @contextmanager
    def silent(self):
        """Accept connections and pass nothing on. What was held back is delivered afterwards."""
        self._run(_call(self._speaking.clear))
        try:
            yield
        finally:
            self._run(_call(self._speaking.set))

    @contextmanager
    def down(self):
        """Close every connection, and each new one at once."""
        self._is_down = True
        self._run(self._hang_up())
        try:
            yield
        finally:
            self._is_down = False

    @contextmanager
    def distant(self, seconds):
        """Add this much to each round trip."""
        self._delay = seconds / 2
        try:
            yield
        finally:
            self._delay = 0

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _hang_up(self):
        for connection in self._connections:
            connection.cancel()
        await asyncio.gather(*self._connections, return_exceptions=True)

    def _accept(self, reader, writer):
        if self._is_down:
            writer.close()
            return
        connection = asyncio.create_task(self._serve(reader, writer))
        self._connections.add(connection)
        connection.add_done_callback(self._connections.discard)
        connection.add_done_callback(lambda _: writer.close())

    async def _serve(self, reader, writer):
        with suppress(OSError, EOFError):
            from_target, to_target = await asyncio.open_connection("127.0.0.1", self._target_port)
            try:
                await self._relay(reader, writer, from_target, to_target)
            finally:
                to_target.close()

    async def _relay(self, from_client, to_client, from_target, to_target):
        await asyncio.gather(self._pipe(from_client, to_target), self._pipe(from_target, to_client))

    async def _pipe(self, reader, writer):
        with suppress(OSError):
            while data := await reader.read(2**20):
                await self._travel()
                writer.write(data)
                await writer.drain()
        await self._travel()
        writer.close()

    async def _travel(self):
        await self._speaking.wait()
        await asyncio.sleep(self._delay)


@dataclass(eq=False)
class Fault:
    matches: Callable[[str], object]
    status: int
    times: float
    is_stored: bool
    count: int = 0  # of the requests that it has met


class S3Proxy(TcpProxy):
    """It can also answer chosen requests with S3's errors. Each connection carries one request."""

    def __init__(self, target_port):
        super().__init__(target_port)
        self.url = f"http://127.0.0.1:{self.port}"
        self._faults = []

    @contextmanager
    def failing(self, pattern, status, *, times=float("inf"), is_stored=False):
        """Fail the requests whose line and headers match. With `is_stored`, S3 carries each out all the same."""
        fault = Fault(re.compile(pattern, re.DOTALL | re.IGNORECASE).search, status, times, is_stored)
        self._faults = [*self._faults, fault]
        try:
            yield fault
        finally:
            self._faults = [other for other in self._faults if other is not fault]

    async def _relay(self, from_client, to_client, from_target, to_target):
        head = (await from_client.readuntil(b"\r\n\r\n")).decode()
        length = re.search(r"^content-length: (\d+)", head, re.IGNORECASE | re.MULTILINE)
        body = await from_client.readexactly(int(length[1]) if length else 0)
        await self._travel()
        fault = next((one for one in self._faults if one.count < one.times and one.matches(head)), None)
        if fault:
            fault.count += 1
        if fault is None or fault.is_stored:
            to_target.write(head.removesuffix("\r\n").encode() + b"Connection: close\r\n\r\n" + body)
            response = await from_target.read()
        await self._travel()
        to_client.write(_s3_error(fault.status) if fault else response)
        await to_client.drain()


async def _call(function):
    function()


def _s3_error(status):
    body = f"<Error><Code>{_S3_CODES[status]}</Code></Error>"
    head = f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\nConnection: close\r\nContent-Length: {len(body)}"
    return f"{head}\r\n\r\n{body}".encode()
