"""Send requests, send them again where the service asks or the connection breaks, and raise the service's errors.

Every request that the client makes is safe to repeat: it changes nothing, sets something to a stated value, or is
known by its content or its `Idempotency-Key`.
"""

import random
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import quote

import httpx
from pydantic import ValidationError

from onnxplain.contract.problems import ProblemDetails
from onnxplain.contract.versions import ENGINE
from onnxplain.errors import InvalidRequest, OnnxplainError, Unavailable

# 502 and 504 come from a proxy, while the service behind it restarts or is slow.
_PASSING_STATUSES = {408, 429, 502, 503, 504}
_FIRST_WAIT_SECONDS = 0.25
_LONGEST_BACKOFF_SECONDS = 8
_LONGEST_WAIT_SECONDS = 120  # If the service asks for more, the caller is told at once.
_CONNECT_SECONDS = 10


class Connection:
    def __init__(self, url: str, key: str | None, *, retries: int, timeout: float, http: Mapping[str, Any]) -> None:
        """`http` holds further arguments of `httpx.Client`."""
        self.url = _checked_url(url)
        self._retries = retries
        self._http = httpx.Client(
            base_url=self.url, timeout=httpx.Timeout(timeout, connect=min(timeout, _CONNECT_SECONDS)), **http
        )
        self._http.headers["User-Agent"] = f"onnxplain/{ENGINE}"
        if key is not None:
            self._http.headers["Authorization"] = f"Bearer {_checked_key(key)}"

    def close(self) -> None:
        self._http.close()

    def send(self, method: str, *path: str, **request: Any) -> bytes:
        """Return the body of the answer. `path` is what follows /v1, and `request` goes to `httpx.Client.request`."""
        address = "/".join(["v1", *map(_segment, path)])
        attempt = 0
        while True:
            try:
                response = self._http.request(method, address, **request)
            except httpx.RequestError as failure:
                error: OnnxplainError = self._unreachable(failure)
                asked_wait = 0.0
            else:
                # A proxy's page, such as one for signing in, may come with 200.
                if response.is_success and not response.headers.get("content-type", "").startswith("text/html"):
                    return response.content
                error = self._error_of(response)
                asked_wait = _retry_after(response)
            if error.status not in _PASSING_STATUSES or attempt == self._retries or asked_wait > _LONGEST_WAIT_SECONDS:
                raise error
            # The random part keeps clients that failed together from returning together.
            backoff = min(_FIRST_WAIT_SECONDS * 2**attempt, _LONGEST_BACKOFF_SECONDS)
            time.sleep(asked_wait + backoff * random.uniform(0.5, 1))
            attempt += 1

    def _unreachable(self, failure: httpx.RequestError) -> Unavailable:
        cause = f"{type(failure).__name__}: {failure}".removesuffix(": ")
        return Unavailable(f"The service at {self.url} gave no answer ({cause}).", code="unreachable")

    def _error_of(self, response: httpx.Response) -> OnnxplainError:
        with suppress(ValidationError):
            return ProblemDetails.model_validate_json(response.content).as_error()
        # A proxy's page may quote the request, so its text is left out.
        detail = (
            f"{self.url} answered {response.status_code} {response.reason_phrase}, and not as the service does. "
            "Check the URL, and any proxy in front of the service."
        )
        problem = ProblemDetails(title="", status=response.status_code, code="foreign_answer", detail=detail, errors=[])
        return problem.as_error()


def _checked_url(url: str) -> str:
    """No message repeats the URL, since it may hold a key."""
    with suppress(httpx.InvalidURL):
        parsed = httpx.URL(url)
        if parsed.userinfo or parsed.query:
            raise InvalidRequest("URLs are logged, so this one may hold no user, password or query. Give `key` apart.")
        if parsed.scheme in ("http", "https") and parsed.host:
            return str(parsed).rstrip("/")
    raise InvalidRequest("Give the service's URL with its scheme, such as 'http://127.0.0.1:8000'.")


def _checked_key(key: str) -> str:
    """The HTTP library's own refusal would quote the key."""
    key = key.strip()
    if not (key and key.isascii() and key.isprintable()):
        raise InvalidRequest("A key is one line of ASCII text, as `onnxplain key` prints it.")
    return key


def _segment(text: str) -> str:
    if not text.strip(".") or "/" in text:
        raise InvalidRequest(f"{text[:100]!r} is neither a name nor an id.")
    return quote(text, safe="")


def _retry_after(response: httpx.Response) -> float:
    """Read the header as seconds, or as a date."""
    given: str = response.headers.get("retry-after", "")
    if given.isdecimal():
        return float(given)
    with suppress(ValueError, TypeError):
        return max(0, (parsedate_to_datetime(given) - datetime.now(UTC)).total_seconds())
    return 0
