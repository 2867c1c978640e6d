"""The one reading of a Redis URL, for the cache and the broker. No message here holds any part of a URL."""

import re
import ssl
from typing import Any
from urllib.parse import parse_qs, urlsplit

import redis
import redis.asyncio
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from onnxplain.errors import InvalidRequest, Unavailable
from onnxplain.logs import log

_TLS_OPTIONS = {
    "ssl_ca_certs",
    "ssl_ca_data",
    "ssl_ca_path",
    "ssl_cert_reqs",
    "ssl_certfile",
    "ssl_check_hostname",
    "ssl_ciphers",
    "ssl_exclude_verify_flags",
    "ssl_include_verify_flags",
    "ssl_keyfile",
    "ssl_min_version",
    "ssl_password",
}
_OPTIONS = _TLS_OPTIONS | {
    "client_name",
    "db",
    "health_check_interval",
    "max_connections",
    "password",
    "protocol",
    "retry_on_timeout",
    "socket_connect_timeout",
    "socket_keepalive",
    "socket_timeout",
    "timeout",
    "username",
}
_POOL_OPTIONS = ("max_connections", "timeout")
_DEFAULTS = {"socket_timeout": 5, "socket_connect_timeout": 5, "health_check_interval": 25}
_PROBE_SECONDS = 1
_FORM = (
    "Write redis://USER:PASSWORD@HOST:PORT/DATABASE, with rediss:// for TLS, or unix:///PATH. "
    "The database is a number. Percent-encode any of / ? # @ [ ] in a password."
)


def check(url: str, setting: str) -> None:
    """Refuse a URL that cannot work, without connecting."""
    if fault := _fault_in_form(url) or _fault_in_options(url):
        raise InvalidRequest(f"{setting} is not valid. {fault}")
    if _parsed(url).get("ssl_cert_reqs") == "none":
        log("redis_not_verified", "warning", setting=setting)


def probe(url: str, setting: str) -> None:
    """Raise if the server is there and will not have us, or cannot be verified. One that is away may come back."""
    waits: dict[str, Any] = dict.fromkeys(("socket_timeout", "socket_connect_timeout"), _PROBE_SECONDS)
    with redis.Redis.from_pool(redis.ConnectionPool(**connection_options(url) | waits)) as client:
        try:
            client.ping()
        except redis.RedisError as failure:
            if refusal := _refusal(failure):
                raise Unavailable(f"{setting} cannot be used. {refusal}") from None


def connection_options(url: str) -> dict[str, Any]:
    """Return the arguments for a pool of blocking connections."""
    return {name: value for name, value in _parsed(url).items() if name not in _POOL_OPTIONS}


def async_client(url: str) -> redis.asyncio.Redis:
    """Return a client that leaves a server which has become a replica, since its address may now lead to another."""
    retry = Retry(NoBackoff(), 1, supported_errors=(redis.ConnectionError, redis.ReadOnlyError))
    options = _parsed(url)
    kind = options.pop("connection_class", redis.Connection)
    pool = redis.asyncio.BlockingConnectionPool(
        connection_class=getattr(redis.asyncio, kind.__name__), retry=retry, **options
    )
    return redis.asyncio.Redis.from_pool(pool)


def cause(failure: BaseException) -> str:
    """Word a failure for the log. Redis's own text can quote a command, and so a password or a result."""
    return _refusal(failure) or type(failure).__name__


def _refusal(failure: BaseException | None) -> str | None:
    match failure:
        case None:
            return None
        case ssl.SSLCertVerificationError():
            return f"Its certificate fails: {failure.verify_message.rstrip('.')}. ssl_ca_certs names a private CA."
        case redis.AuthenticationError():
            return "Redis refuses the user name or password."
        case redis.ResponseError() if "DB index" in str(failure):
            return "Redis has no database of that number."
    return _refusal(failure.__cause__ or failure.__context__)


def _parsed(url: str) -> dict[str, Any]:
    options: dict[str, Any] = _DEFAULTS | redis.connection.parse_url(url)  # type: ignore[no-untyped-call]
    if "ssl_cert_reqs" in options:  # Celery's manual writes CERT_REQUIRED, and redis-py's writes required.
        options["ssl_cert_reqs"] = options["ssl_cert_reqs"].lower().removeprefix("cert_")
    return options


def _fault_in_form(url: str) -> str | None:
    try:
        parts = urlsplit(url)
        is_tcp = parts.scheme in ("redis", "rediss") and parts.hostname and parts.port != 0
    except ValueError:
        return _FORM
    is_sound = re.fullmatch(r"/?\d*/?", parts.path) if is_tcp else parts.scheme == "unix" and parts.path
    if not is_sound or parts.fragment:
        return _FORM
    names = parse_qs(parts.query).keys()
    if not names <= _OPTIONS:
        return f"It has an option that is none of these: {', '.join(sorted(_OPTIONS))}."
    if names & _TLS_OPTIONS and parts.scheme != "rediss":
        return "It has options for TLS, so it must start with rediss://."
    return None


def _fault_in_options(url: str) -> str | None:
    try:
        options = connection_options(url)
    except ValueError as failure:  # It names the option, and not the value.
        return str(failure)
    try:
        connection = options.pop("connection_class", redis.Connection)(**options)
        if isinstance(connection, redis.SSLConnection):
            _load_certificates(options)
    except redis.RedisError, TypeError, ValueError:
        return "An option has a value that redis-py refuses, or does not suit this kind of connection."
    except OSError as failure:
        return f"A certificate or key that it names cannot be read: {failure.strerror}."
    return None


def _load_certificates(options: dict[str, Any]) -> None:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authorities = [options.get(name) for name in ("ssl_ca_certs", "ssl_ca_path", "ssl_ca_data")]
    if any(authorities):
        context.load_verify_locations(*authorities)
    if "ssl_certfile" in options or "ssl_keyfile" in options:
        context.load_cert_chain(
            options.get("ssl_certfile", ""), options.get("ssl_keyfile"), options.get("ssl_password", "")
        )
