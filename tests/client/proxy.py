"""A proxy between the client and a real service, which fails chosen requests."""

import re
from contextlib import contextmanager
from dataclasses import dataclass, field

from onnxplain import Client
from tests.proxies import TcpProxy


def refuse(status, *headers, body=b"<html>A gateway's page</html>"):
    """Answer in the service's place."""

    async def act(forward):
        head = "\r\n".join(
            [f"HTTP/1.1 {status} Refused", f"Content-Length: {len(body)}", "Connection: close", *headers]
        )
        return f"{head}\r\n\r\n".encode() + body

    return act


def lose_answer(then=lambda: None):
    """Let the service do the work, call `then`, and hang up."""

    async def act(forward):
        await forward()
        then()
        return b""

    return act


async def cut_answer(forward):
    return (await forward())[:-10]


def before(step):
    """Call `step`, and then pass the request on."""

    async def act(forward):
        step()
        return await forward()

    return act


@dataclass
class Plan:
    pattern: str
    acts: list  # for the matching requests, in turn. None passes one on.
    heads: list = field(default_factory=list)  # of the matching requests


class ServiceProxy(TcpProxy):
    """Each connection carries one request."""

    def __init__(self, server):
        super().__init__(int(server.url.rpartition(":")[2]))
        self._plan = Plan("", [])

    def client(self, key=None, **options):
        return Client(f"http://127.0.0.1:{self.port}", key, trust_env=False, **options)

    @contextmanager
    def acting(self, pattern, *acts):
        """Yield the heads of the requests that match. Every act must be used."""
        self._plan = plan = Plan(pattern, list(acts))
        try:
            yield plan.heads
        finally:
            self._plan = Plan("", [])
        assert not plan.acts

    async def _relay(self, from_client, to_client, from_target, to_target):
        head = (await from_client.readuntil(b"\r\n\r\n")).decode()
        length = re.search(r"^content-length: (\d+)", head, re.IGNORECASE | re.MULTILINE)
        body = await from_client.readexactly(int(length[1]) if length else 0)

        async def forward():
            to_target.write(re.sub(r"(?im)^connection: .*", "Connection: close\r", head).encode() + body)
            return await from_target.read()

        act = None
        if re.search(self._plan.pattern, head):
            self._plan.heads.append(head)
            act = self._plan.acts.pop(0) if self._plan.acts else None
        to_client.write(await (act(forward) if act else forward()))
        await to_client.drain()
