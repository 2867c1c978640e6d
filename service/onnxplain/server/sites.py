"""Which sites' pages may use the service through a browser."""

import ipaddress
from contextlib import suppress
from functools import lru_cache
from urllib.parse import urlsplit

from starlette.types import Scope

from onnxplain.errors import Forbidden
from onnxplain.settings import Settings


def check_site(scope: Scope, headers: dict[bytes, bytes], settings: Settings) -> None:
    """Refuse what another site's page makes a browser send: it would come from loopback, or with a saved key."""
    host = headers.get(b"host", b"").decode("latin-1")
    if not settings.keys_file and not _names_loopback(host):
        raise Forbidden("Without API keys, the service answers only to localhost.", code="foreign_host")
    origin = headers.get(b"origin", b"").decode("latin-1")
    site = headers.get(b"sec-fetch-site")
    if site:  # Unlike Origin, this comes with an image or a script too, and is right behind any proxy.
        followed_link = scope["method"] == "GET" and headers.get(b"sec-fetch-dest") == b"document"
        foreign = site not in (b"same-origin", b"none") and not followed_link
    else:
        foreign = bool(origin) and origin.partition("://")[2] != host
    if foreign and origin not in settings.cors_origins:
        raise Forbidden(
            "Requests from another site's page are refused. List its origin in ONNXPLAIN_CORS_ORIGINS.",
            code="foreign_origin",
        )


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


@lru_cache(64)
def _names_loopback(host_header: str) -> bool:
    with suppress(ValueError):
        return is_loopback(urlsplit(f"//{host_header}").hostname or "")
    return False
