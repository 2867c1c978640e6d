"""What names and ids stand for, remembered briefly so that most requests do not wait for the database."""

import asyncio
import re
import time
from asyncio import to_thread
from typing import NamedTuple

from cachetools import LRUCache

from onnxplain.errors import InvalidRequest
from onnxplain.storage.catalogue import Catalogue

_ID = re.compile(r"[0-9a-f]{32,64}")
_NAME = re.compile(r"\w[\w .-]{0,99}")
# A replica trusts what it read of a name for this long. Whoever changes one waits as long before answering, so
# after a promotion or a deletion is acknowledged, no replica starts a request on the old model.
TRUST_SECONDS = 0.25


class _Trusted(NamedTuple):
    until: float
    model_id: str


class Names:
    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._trusted = LRUCache[str, _Trusted](4096)

    async def current(self, model: str) -> str | None:
        """Return the id of the model that a name or an id stands for now, if one is held."""
        now = time.monotonic()
        trusted = self._trusted.get(model)
        if trusted and now <= trusted.until:
            return trusted.model_id
        model_id = await to_thread(self._read, model)
        if model_id:  # A model that is absent may be uploaded at any moment.
            self._trusted[model] = _Trusted(now + TRUST_SECONDS, model_id)
        return model_id

    def _read(self, model: str) -> str | None:
        if is_id(model):
            return model if self._catalogue.holds(model) else None
        return self._catalogue.target(model) if is_name(model) else None


async def wait_for_replicas() -> None:
    """Return once no replica trusts what it read before this call."""
    await asyncio.sleep(TRUST_SECONDS)


def is_id(text: str) -> bool:
    return bool(_ID.fullmatch(text))


def is_name(text: str) -> bool:
    return bool(_NAME.fullmatch(text)) and not is_id(text)


def check_name(name: str) -> None:
    if not is_name(name):
        raise InvalidRequest(
            "A name is 1 to 100 letters, digits, spaces, '_', '.' and '-'. It starts with a letter or a digit, and "
            "must not look like an id.",
            code="invalid_name",
        )
