"""Which sites' pages may use the service through a browser."""

import ipaddress
import re
from contextlib import suppress
from functools import lru_cache
from urllib.parse import urlsplit

from fastapi import FastAPI
from fastapi.middleware.cors import CORSMiddleware
from starlette.types import Scope

from onnxplain.errors import Forbidden
from onnxplain.settings import Settings

_ANY = "*"
_LOCAL_ORIGIN = re.compile(r"https?://(localhost|127\.0\.0\.1|\[::1\])(:\d+)?")
_DEFAULT_PORTS = {"http": 80, "https": 443}
_EXPOSED = ["Content-Disposition", "ETag", "Location", "Retry-After", "WWW-Authenticate", "X-Job-State", "X-Request-ID"]

Headers = dict[bytes, bytes]


def add_cors(app: FastAPI, settings: Settings) -> None:
    """Let the allowed origins read answers. Never with credentials: that would lend them a browser's saved key."""
    origins = settings.cors_origins
    only_local = _ANY in origins and not settings.keys_file
    app.add_middleware(
        CORSMiddleware,
        allow_origins=[origin for origin in origins if origin != _ANY] if only_local else origins,
        allow_origin_regex=_LOCAL_ORIGIN.pattern if only_local else None,
        allow_methods=["*"],
        allow_headers=["*"],
        expose_headers=_EXPOSED,
    )


def check_site(scope: Scope, headers: Headers, settings: Settings) -> None:
    """Refuse what another site's page makes a browser send: it would come from loopback, or with a saved key."""
    if not settings.keys_file and not _names_loopback(_text(headers, b"host")):
        raise Forbidden("Without API keys, the service answers only to localhost.", code="foreign_host")
    if is_foreign(scope, headers) and (refusal := _refusal(headers, settings)):
        raise Forbidden(refusal, code="foreign_origin")


def is_foreign(scope: Scope, headers: Headers) -> bool:
    """Say whether another site's page made a request, other than by a link that was followed."""
    # Unlike Origin, this comes with an image or a script too, and is right behind any proxy. It needs HTTPS.
    if site := headers.get(b"sec-fetch-site"):
        followed_link = scope["method"] == "GET" and headers.get(b"sec-fetch-dest") == b"document"
        return site not in (b"same-origin", b"none") and not followed_link
    if not (origin := _text(headers, b"origin")):
        return False
    # A page cannot add X-Forwarded-Host without a preflight, which never passes for a request with a saved key.
    hosts = {_text(headers, b"host"), _text(headers, b"x-forwarded-host").partition(",")[0].strip()}
    scheme, _, host = origin.partition("://")
    return not host or hosts.isdisjoint({host, f"{host}:{_DEFAULT_PORTS.get(scheme)}"})


def _refusal(headers: Headers, settings: Settings) -> str | None:
    """Say why another site's page may not make this request, if it may not."""
    origin = _text(headers, b"origin")
    if origin in settings.cors_origins:
        return None
    if _ANY not in settings.cors_origins or not origin:
        return "Requests from another site's page are refused. List its origin in ONNXPLAIN_CORS_ORIGINS."
    if not settings.keys_file and not _LOCAL_ORIGIN.fullmatch(origin):
        return "Without API keys, ONNXPLAIN_CORS_ORIGINS=* admits only pages on localhost. Use keys, or list this one."
    if settings.keys_file and _text(headers, b"authorization").startswith("basic"):
        return "Another site's page must send its key as `Authorization: Bearer KEY`."
    return None


def _text(headers: Headers, name: bytes) -> str:
    return headers.get(name, b"").decode("latin-1").lower()


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


@lru_cache(64)
def _names_loopback(host_header: str) -> bool:
    with suppress(ValueError):
        return is_loopback(urlsplit(f"//{host_header}").hostname or "")
    return False
