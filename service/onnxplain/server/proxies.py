"""Serving under a path prefix, behind a proxy that strips it or one that keeps it."""

from urllib.parse import urlsplit

from starlette.types import ASGIApp, Message, Receive, Scope, Send


class ProxyMiddleware:
    """Gives every request its path with the prefix, as ASGI has it, and every `Location` the prefix and no host.

    A client resolves such a `Location` against the address that it used, so no forwarded header need be trusted.
    """

    def __init__(self, app: ASGIApp, root_path: str) -> None:
        self._app = app
        self._root_path = root_path

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        scope["root_path"] = self._root_path
        if not is_under(scope["path"], self._root_path):
            scope["path"] = self._root_path + scope["path"]
            scope["raw_path"] = self._root_path.encode() + scope["raw_path"]

        async def reply(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [
                    (name, self._public(value) if name == b"location" else value) for name, value in message["headers"]
                ]
            await send(message)

        await self._app(scope, receive, reply)

    def _public(self, location: bytes) -> bytes:
        parts = urlsplit(location)
        if parts.netloc:  # The router's redirect for a trailing slash, which has the prefix already.
            return parts._replace(scheme=b"", netloc=b"").geturl()
        return self._root_path.encode() + location


def is_under(path: str, prefix: str) -> bool:
    return f"{path}/".startswith(f"{prefix}/")
