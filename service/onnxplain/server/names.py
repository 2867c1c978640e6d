"""What names and ids stand for, kept in memory so that a call waits for neither the database nor the store.

A replica keeps asking the database whether anything has changed, and trusts each answer for `TRUST_SECONDS`. Whoever
changes a name announces that in the store, and then waits as long before answering. While the database is late, the
store is asked in its place. So after a promotion or a deletion is acknowledged, no replica that reaches either one
starts a call on the old model. One that reaches neither goes by what it last knew, for a limited time.
"""

import asyncio
import math
import re
import time
from collections.abc import Awaitable, Callable

from onnxplain.errors import InvalidRequest, Unavailable
from onnxplain.logs import log, trace
from onnxplain.server import metrics
from onnxplain.server.threads import Threads, on_database, on_store
from onnxplain.storage.catalogue import Catalogue
from onnxplain.storage.targets import TargetReader

_ID = re.compile(r"[0-9a-f]{32,64}")
_NAME = re.compile(r"\w[\w .-]{0,99}")
TRUST_SECONDS = 0.25
_POLL_SECONDS = 0.06
_LATE_SECONDS = 0.13
_REREAD_SECONDS = 1  # Damage is no event, so it is found by reading everything again.
_STORE_CHECK_SECONDS = 5
_MAX_WAIT_SECONDS = 10


class Names:
    def __init__(self, catalogue: Catalogue, reader: TargetReader, stale_seconds: float) -> None:
        self._catalogue = catalogue
        self._reader = reader
        self._stale_seconds = stale_seconds
        self._threads = Threads("names", 2)
        self._news = asyncio.Event()
        self.reaches = {"database": True, "store": True}
        # Each time is when a question was sent, not when it was answered.
        self._read_at = time.monotonic()
        self._confirmed_at = self._read_at
        self._database_confirmed_at = self._read_at
        self._store_asked_at = self._read_at
        self._targets = reader.read()
        self._announced = 0
        self._changed_at = -math.inf  # when it last made a change, or the database told it of one

    async def current(self, model: str) -> str | None:
        """Return the id of the model that a name or an id stands for now, if one is held."""
        if model in self._targets.model_ids:
            oldest = time.monotonic() - TRUST_SECONDS
            if self._confirmed_at < oldest:
                await self._wait_for_confirmation(oldest)
        # A model that is absent may have been uploaded a moment ago.
        return self._targets.model_ids.get(model) or await on_database(self._read, model)

    @property
    def are_known(self) -> bool:
        """Whether calls can be answered."""
        if not self._is_cut_off:
            return True
        return not self._is_outdated and time.monotonic() < self._confirmed_at + self._stale_seconds

    async def tell_replicas(self) -> None:
        """Return once no replica trusts what it read before this call."""
        self._changed_at = time.monotonic()
        try:
            await on_store(self._reader.announce)
        except Unavailable as failure:
            raise Unavailable(
                "The change was made, but a replica that is cut off from the database may not learn of it, since it "
                "could not be announced in the store. Send the call again.",
                code=failure.code,
            ) from None
        finally:
            await asyncio.sleep(TRUST_SECONDS)

    async def follow_forever(self) -> None:
        await asyncio.gather(self._poll("database", self._ask_database), self._poll("store", self._ask_store))

    @property
    def _is_outdated(self) -> bool:
        return self._announced > self._targets.generation or self._changed_at > self._read_at

    @property
    def _is_cut_off(self) -> bool:
        """Whether no confirmation is to be expected."""
        return not self.reaches["database"] and (self._is_outdated or not self.reaches["store"])

    async def _wait_for_confirmation(self, oldest: float) -> None:
        try:
            async with asyncio.timeout(_MAX_WAIT_SECONDS):
                while self._confirmed_at < oldest and not self._is_cut_off:
                    await self._news.wait()
        except TimeoutError:
            raise _unknown() from None
        if not self.are_known:
            raise _unknown()

    async def _poll(self, part: str, ask: Callable[[], Awaitable[None]]) -> None:
        metrics.REACHABLE.labels(part).set_function(lambda: self.reaches[part])
        while True:
            started = time.monotonic()
            try:
                await ask()
                self.reaches[part] = True
            except Exception as failure:
                if self.reaches[part]:
                    log("out_of_reach", "error", part=part, **trace(failure))
                self.reaches[part] = False
            self._news.set()
            self._news.clear()
            await asyncio.sleep(started + _POLL_SECONDS - time.monotonic())

    async def _ask_database(self) -> None:
        asked_at = time.monotonic()
        is_due = asked_at > self._read_at + _REREAD_SECONDS
        if not is_due and await self._threads(self._reader.has_changed, self._targets.generation):
            self._changed_at = max(self._changed_at, asked_at)
        if is_due or self._changed_at > self._read_at:
            self._targets = await self._threads(self._reader.read)
            self._read_at = asked_at
        self._database_confirmed_at = asked_at
        self._confirmed_at = max(self._confirmed_at, asked_at)

    async def _ask_store(self) -> None:
        """While all is well, ask only now and then, to know whether it can be reached."""
        asked_at = time.monotonic()
        is_needed = asked_at > self._database_confirmed_at + _LATE_SECONDS or not self.reaches["store"]
        if is_needed or asked_at > self._store_asked_at + _STORE_CHECK_SECONDS:
            self._store_asked_at = asked_at
            self._announced = await self._threads(self._reader.announced)
            if not self._is_outdated:
                self._confirmed_at = max(self._confirmed_at, asked_at)

    def _read(self, model: str) -> str | None:
        if is_id(model):
            return model if self._catalogue.holds(model) else None
        return self._catalogue.target(model) if is_name(model) else None


def _unknown() -> Unavailable:
    return Unavailable(
        "This replica cannot reach the database, and what it knows of the models may be out of date. Try again later.",
        code="store_unavailable",
    )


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
