"""A store's bucket: clients whose every request has a deadline, and conditional writes that survive retries."""

import os
import re
import secrets
import time
from contextlib import suppress
from datetime import timedelta
from typing import IO, TYPE_CHECKING, Any

import obstore
from obstore.exceptions import AlreadyExistsError, BaseError, PermissionDeniedError, UnauthenticatedError
from obstore.store import HTTPStore, MemoryStore, ObjectStore, from_url

from onnxplain.errors import InvalidRequest

if TYPE_CHECKING:
    from obstore.store import RetryConfig

_SILENCE_SECONDS = 5
_TRANSFER_SECONDS = 900
_SLOWEST_UPLOAD = 2**19  # bytes a second
_PART_BYTES = 5 * 2**20  # the least that S3 takes
_PARTS_AT_ONCE = 2
# A request that timed out is past `retry_timeout`, so only quick failures are tried again.
_RETRIES: RetryConfig = {"max_retries": 4, "retry_timeout": timedelta(seconds=3)}
_CONFLICT_PAUSES = (0.05, 0.1, 0.2, 0.4, 0.8, 0)
_WRITER = "writer"
_CLIENT_OPTIONS = (
    *("allow_http", "allow_invalid_certificates", "connect_timeout", "default_content_type", "user_agent"),
    *("proxy_url", "proxy_ca_certificate", "proxy_excludes", "randomize_addresses"),
    *("pool_idle_timeout", "pool_max_idle_per_host", "http1_only", "http2_only"),
    *("http2_keep_alive_interval", "http2_keep_alive_timeout", "http2_keep_alive_while_idle"),
)
_ENDPOINT_VARIABLES = ("AWS_ENDPOINT", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3")
_ENDPOINT = re.compile(r"https?://[^\s@/]+(/\S*)?")


class Bucket:
    def __init__(self, url: str) -> None:
        _check_settings(url)
        self._url = url
        self._clients: dict[int, ObjectStore] = {}
        with suppress(BaseError, ValueError):  # Their messages repeat the URL.
            self.objects = self._client(_SILENCE_SECONDS)
            if not isinstance(self.objects, HTTPStore | MemoryStore):
                return
        raise _bad_url("It, or an AWS_ variable, is not valid.")

    def put(self, path: str, data: bytes) -> None:
        # In one request, since the parts of an upload that was cut short would stay in the bucket unseen.
        obstore.put(self._client_to_send(len(data)), path, data, use_multipart=False)

    def put_file(self, path: str, file: IO[bytes]) -> None:
        """Send a large file in parts, since obstore reads all of one request's body into memory."""
        client = self._client_to_send(min(os.fstat(file.fileno()).st_size, _PART_BYTES * _PARTS_AT_ONCE))
        obstore.put(client, path, file, chunk_size=_PART_BYTES, max_concurrency=_PARTS_AT_ONCE)

    def create(self, path: str, data: bytes) -> bool:
        """Write unless the path is taken, and say whether it was written.

        obstore says "already exists" in two cases where nobody else has won. S3 may store a write and answer 500, and
        then the retry meets that very write. And it answers 409 to a write that crosses another request, and stores
        nothing. So each write is marked, and the mark that is there afterwards settles it.
        """
        mark = secrets.token_hex(16)
        for pause in _CONFLICT_PAUSES:
            with suppress(AlreadyExistsError):
                obstore.put(self._client_to_send(len(data)), path, data, mode="create", attributes={_WRITER: mark})
                return True
            with suppress(FileNotFoundError):
                return obstore.get(self.objects, path, options={"head": True}).attributes.get(_WRITER) == mark
            time.sleep(pause)
        raise TimeoutError(f"Each write of {path} met a conflict.")

    def _client_to_send(self, size: int) -> ObjectStore:
        """S3 is silent until a write has arrived, so a large one gets longer. Powers of two keep the clients few."""
        sending_seconds = 2 ** (size // _SLOWEST_UPLOAD).bit_length() - 1
        return self._client(_SILENCE_SECONDS + sending_seconds)

    def _client(self, silence_seconds: int) -> ObjectStore:
        if silence_seconds not in self._clients:
            timeouts = {"read_timeout": f"{silence_seconds}s", "timeout": f"{silence_seconds + _TRANSFER_SECONDS}s"}
            options: Any = _client_options() | timeouts
            self._clients[silence_seconds] = from_url(self._url, client_options=options, retry_config=_RETRIES)
        return self._clients[silence_seconds]


def is_missing_bucket(failure: Exception) -> bool:
    """obstore raises the same error as for a missing file."""
    return "<Code>NoSuchBucket</Code>" in str(failure)


def diagnose(failure: Exception, location: str) -> str:
    """Tell the operator why a call to the store failed."""
    if is_missing_bucket(failure):
        return f"The bucket of the store at {location} does not exist. Create it, or correct --store-url."
    if "://" in location and isinstance(failure, PermissionDeniedError | UnauthenticatedError):
        code = re.search(r"<Code>(\w+)</Code>", str(failure))
        return (
            f"The store at {location} refused the credentials{f' ({code[1]})' if code else ''}. Check "
            "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and that they may list, read, write and delete there."
        )
    cause = str(failure).partition("\n")[0]
    return f"The store at {location} cannot be read or written: {cause}"


def _client_options() -> dict[str, str]:
    """Given any option for its HTTP client, obstore ignores those in the environment. So they are passed on."""
    variables = {option: os.environ.get(f"AWS_{option.upper()}") for option in _CLIENT_OPTIONS}
    return {option: value for option, value in variables.items() if value}


def _check_settings(url: str) -> None:
    """A store's URL is in messages and on workers' command lines, so it must hold no secret."""
    if re.search(r"://.*:.*@|\?", url):
        raise _bad_url("It takes no password or options: set AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and the like.")
    for name in _ENDPOINT_VARIABLES:
        endpoint = os.environ.get(name)
        if endpoint is not None and not _ENDPOINT.fullmatch(endpoint):
            raise InvalidRequest(f"Give {name} as https://HOST or http://HOST:PORT, with no user or password.")
        if endpoint and endpoint.startswith("http:") and "AWS_ALLOW_HTTP" not in os.environ:
            raise InvalidRequest(f"{name} is not encrypted. Use https, or set AWS_ALLOW_HTTP=true.")


def _bad_url(cause: str) -> InvalidRequest:
    return InvalidRequest(f"Give --store-url as s3://BUCKET/PREFIX. {cause}")
