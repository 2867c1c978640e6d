"""Models' names. A name keeps its history, so a key that is limited to it can read older results and roll back."""

import asyncio
import hashlib
import json
import re
import time
from asyncio import to_thread
from typing import NamedTuple

from cachetools import LRUCache

from onnxplain.errors import InvalidRequest
from onnxplain.storage.models import archive_path
from onnxplain.storage.store import Store

_ID = re.compile(r"[0-9a-f]{32,64}")
_NAME = re.compile(r"\w[\w .-]{0,99}")
_DELETED = ""
# A replica trusts what it read of a name for this long. Whoever changes one waits as long before answering, so
# after a promotion or a deletion is acknowledged, no replica starts a request on the old model.
TRUST_SECONDS = 0.25

# The ids that a name has stood for. The present one is last, and is `_DELETED` if that model was deleted.
History = list[str]


class _Trusted(NamedTuple):
    until: float
    history: History


class Names:
    """An id counts as a name that has stood for its own model alone. The methods that are not async block."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._trusted = LRUCache[str, _Trusted](4096)

    async def current(self, name: str) -> str | None:
        """Return the id of the model that a name stands for now, if there is one."""
        return _current(await self.history(name))

    async def history(self, name: str) -> History:
        now = time.monotonic()
        trusted = self._trusted.get(name)
        if trusted and now <= trusted.until:
            return trusted.history
        history = await to_thread(self._read, name)
        if _current(history):  # A model that is absent may be uploaded at any moment.
            self._trusted[name] = _Trusted(now + TRUST_SECONDS, history)
        return history

    async def point(self, name: str, model_id: str) -> None:
        """Make a name stand for a model, and return once every replica knows."""
        check_name(name)
        history = await to_thread(self._read, name)
        if _current(history) == model_id:
            return
        earlier = [other for other in history if other not in (model_id, _DELETED)]
        await to_thread(self._write, name, [*earlier, model_id])
        if history:
            await asyncio.sleep(TRUST_SECONDS)

    def histories(self) -> dict[str, History]:
        """Return every name's history."""
        entries = [json.loads(stored) for path in self._store.paths("names") if (stored := self._store.get(path))]
        return {entry["name"]: entry["ids"] for entry in entries}

    def mark_deleted(self, model_id: str) -> None:
        """Make the names that point at a model stand for nothing."""
        for name, history in self.histories().items():
            if _current(history) == model_id:
                self._write(name, [*self._read(name), _DELETED])

    def _read(self, name: str) -> History:
        if _ID.fullmatch(name):
            return [name] if self._store.exists(archive_path(name)) else []
        stored = self._store.get(_path(name)) if _NAME.fullmatch(name) else None
        return list(json.loads(stored)["ids"]) if stored else []

    def _write(self, name: str, history: History) -> None:
        self._store.put(_path(name), json.dumps({"name": name, "ids": history}).encode())


def check_name(name: str) -> None:
    if not _NAME.fullmatch(name) or _ID.fullmatch(name):
        raise InvalidRequest(
            "A name is 1 to 100 letters, digits, spaces, '_', '.' and '-'. It starts with a letter or a digit, and "
            "must not look like an id.",
            code="invalid_name",
        )


def _current(history: History) -> str | None:
    return history[-1] if history and history[-1] != _DELETED else None


def _path(name: str) -> str:
    # Hashed, because some file systems take 'Loans' and 'loans' for one file.
    return f"names/{hashlib.sha256(name.encode()).hexdigest()}.json"
