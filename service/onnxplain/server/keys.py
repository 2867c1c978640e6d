"""API keys. Their file holds only hashes, and is read again when it changes, so keys rotate without a restart."""

import hashlib
import secrets
import shutil
import time
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from pydantic import Field, PositiveInt

from onnxplain.contract.base import Input, parse
from onnxplain.errors import Busy, InvalidRequest, OnnxplainError, Unauthorized
from onnxplain.logs import log

_REREAD_SECONDS = 1


class Role(StrEnum):
    MANAGE = "manage"
    EXPLAIN = "explain"
    READ = "read"


class Key(Input):
    name: str = Field(pattern=r"^[^\x00]*$", description="Who holds it. This is what the log shows.")
    sha256: str = Field(pattern="^[0-9a-f]{64}$")
    roles: list[Role]
    models: list[str] | None = Field(None, description="Names or ids. By default, every model.")
    requests_per_second: PositiveInt | None = None


class KeysFile(Input):
    keys: list[Key]


# The key of every request where no keys are set, and so the service is on loopback.
LOCAL = Key(name="local", sha256="0" * 64, roles=list(Role))

# The key of a browser that is signing in or out.
VISITOR = Key(name="", sha256="0" * 64, roles=[], models=[])


def add_key(path: Path, name: str, roles: list[Role], models: list[str] | None) -> str:
    """Put a new key's hash in a file, and return the key."""
    secret = f"oxp_{secrets.token_urlsafe(32)}"
    held = _read(path) if path.exists() else []
    key = parse(Key, {"name": name, "sha256": _hash(secret), "roles": roles, "models": models})
    keys = KeysFile(keys=[*held, key])
    draft = path.with_name(f"{path.name}.new")
    draft.write_text(keys.model_dump_json(indent=2, exclude_none=True) + "\n")
    if held:
        shutil.copymode(path, draft)
    draft.replace(path)
    return secret


class _TokenBucket(NamedTuple):
    """The requests that a key had left at some time. It fills at the key's rate, and holds one second's worth."""

    tokens: float
    time: float


class Keyring:
    def __init__(self, path: Path, requests_per_second: int) -> None:
        self._path = path
        self._rate = requests_per_second
        self._keys = {key.sha256: key for key in _read(path)}
        self._read_at = time.monotonic()
        self._buckets: dict[str, _TokenBucket] = {}

    def admit(self, secret: str) -> Key:
        """Return the key for a secret, and count one request against it."""
        return self.count(self.by_hash().get(_hash(secret)))

    def by_hash(self) -> dict[str, Key]:
        now = time.monotonic()
        if now > self._read_at + _REREAD_SECONDS:
            self._reread(now)
        return self._keys

    def count(self, key: Key | None) -> Key:
        """Count one request against a key, or refuse a request that has none."""
        if key is None:
            raise Unauthorized("Send a valid API key, as `Authorization: Bearer KEY`.")
        self._take_token(key, time.monotonic())
        return key

    def _take_token(self, key: Key, now: float) -> None:
        rate = key.requests_per_second or self._rate
        bucket = self._buckets.get(key.sha256) or _TokenBucket(rate, now)
        tokens = min(rate, bucket.tokens + (now - bucket.time) * rate)
        if tokens < 1:
            raise Busy(f"This key may make {rate:,} requests a second. Try again in a second.", code="rate_limited")
        self._buckets[key.sha256] = _TokenBucket(tokens - 1, now)

    def _reread(self, now: float) -> None:
        self._read_at = now
        try:
            self._keys = {key.sha256: key for key in _read(self._path)}
        except OnnxplainError as failure:
            log("keys_file_ignored", "error", cause=str(failure))


def _read(path: Path) -> list[Key]:
    try:
        return parse(KeysFile, path.read_bytes()).keys
    except (OSError, InvalidRequest) as failure:
        raise InvalidRequest(f"The keys file {path} cannot be used. {failure}") from None


def _hash(secret: str) -> str:
    # A key is 256 random bits, so a fast hash is enough, and looking it up leaks nothing by its timing.
    return hashlib.sha256(secret.encode()).hexdigest()
