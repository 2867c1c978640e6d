"""Answer a call from the cache or from the workers. A result stays the bytes that its worker wrote."""

import asyncio
import hashlib
from asyncio import to_thread
from dataclasses import dataclass
from typing import Any, Self

import orjson
from pydantic_core import to_json

from onnxplain import metrics
from onnxplain.contract.base import Record
from onnxplain.contract.calls import CALL_FIELDS, Call
from onnxplain.contract.models import ModelInfo
from onnxplain.contract.versions import ENGINE, LIBRARIES
from onnxplain.errors import NotFound
from onnxplain.storage.cache import Cache
from onnxplain.storage.retention import Retention, is_retained_id, new_retained_id
from onnxplain.workers.pieces import spread
from onnxplain.workers.pool import Pool

_CHECK, _EXPLAIN = "onnxplain.workers.tasks:check", "onnxplain.workers.tasks:explain"
# A search that the clock stopped might go further next time, so a result with this warning is not cached.
_CUT_SHORT = b'{"code":"cut_short"'


@dataclass(slots=True)
class Question:
    """All that a call's results depend on, but for the versions."""

    model_id: str
    task: str
    options: dict[str, Any]
    records: list[Record]
    per_record: dict[str, list[Any]]  # the options that are lists beside the records

    @classmethod
    def of(cls, model: ModelInfo, call: Call) -> Self:
        options = call.resolve(model).model_dump(exclude=CALL_FIELDS)
        per_record = {name: options.pop(name) for name in call.per_record if options[name] is not None}
        return cls(model.id, call.task, options, call.records, per_record)

    def keys(self, secret: bytes) -> list[str]:
        """Hash each record's question. With a secret, since a plain hash of a record could be found by guessing."""
        shared = to_json([self.task, self.model_id, self.options, list(self.per_record), ENGINE, LIBRARIES])
        start = hashlib.blake2b(shared, key=secret, digest_size=20)
        keys = []
        for record, *entries in zip(self.records, *self.per_record.values(), strict=True):
            (key := start.copy()).update(to_json([sorted(record.items()), entries]))
            keys.append(key.hexdigest())
        return keys

    def about(self, indices: list[int]) -> dict[str, Any]:
        """Return a worker's arguments for some of the records."""
        options = self.options | {name: [entries[at] for at in indices] for name, entries in self.per_record.items()}
        records = [self.records[at] for at in indices]
        return {"model_id": self.model_id, "task": self.task, "options": options, "records": records}


class Explanations:
    def __init__(self, pool: Pool, cache: Cache, secret: bytes, retention: Retention) -> None:
        self._pool = pool
        self._cache = cache
        self._secret = secret
        self._retention = retention
        # For each key that is being computed: an event for its call's end, and the bodies that the call has got.
        self._in_flight: dict[str, tuple[asyncio.Event, dict[str, bytes]]] = {}

    async def answer(self, model: ModelInfo, call: Call) -> list[bytes]:
        """Return each record's result, as JSON."""
        question = Question.of(model, call)
        keys = question.keys(self._secret)
        bodies = await self._cache.get(keys)
        found = {key: body for key, body in zip(keys, bodies, strict=True) if body}
        computed = {} if all(bodies) else await self._fill(question, keys, found)
        metrics.CACHE_HITS.inc(len(keys) - len(computed))
        references = call.references or [None] * len(keys)
        retained_ids = [new_retained_id() if call.retain else None for _ in keys]
        results = [
            _splice(computed.get(key) or found[key], key, key not in computed, reference, retained_id)
            for key, reference, retained_id in zip(keys, references, retained_ids, strict=True)
        ]
        if call.retain:
            await to_thread(self._retention.keep, model.id, results)
        return results

    async def recompute(self, model: ModelInfo, call: Call) -> bytes:
        """Compute one record's result afresh, neither reading the cache nor writing it."""
        with self._pool.admitted():
            return (await self._explain(Question.of(model, call), [0]))[0]

    async def find(self, result_id: str) -> bytes:
        """Return a result by its `id` or its `retained_id`."""
        if is_retained_id(result_id):
            result = await to_thread(self._retention.get, result_id)
        else:
            (body,) = await self._cache.get([result_id])
            result = body and _splice(body, result_id, True, None, None)
        if not result:
            raise NotFound(
                "There is no such result. An `id` lasts while it is cached; a `retained_id` lasts until it is erased.",
                code="explanation_not_found",
            )
        return result

    async def erase(self, result: dict[str, Any]) -> None:
        """Remove a result that `find` gave from the cache and, if it is a retained one, from the store."""
        await self._cache.delete(result["id"])
        if result["retained_id"]:
            await to_thread(self._retention.erase, result)

    async def _fill(self, question: Question, keys: list[str], found: dict[str, bytes]) -> dict[str, bytes]:
        """Add to `found` what other calls are computing, and return the rest, computed."""
        computed: dict[str, bytes] = {}
        with self._pool.admitted():
            # If another call fails, perhaps for a record of its own, the next round takes over its keys.
            while missing := {key: at for at, key in enumerate(keys) if key not in found and key not in computed}:
                others = {key: self._in_flight[key] for key in missing if key in self._in_flight}
                if own := [at for key, at in missing.items() if key not in others]:
                    computed |= await self._compute(question, keys, own)
                for key, (finished, bodies) in others.items():
                    await finished.wait()
                    if key in bodies:
                        found[key] = bodies[key]
        return computed

    async def _compute(self, question: Question, keys: list[str], indices: list[int]) -> dict[str, bytes]:
        finished, bodies = asyncio.Event(), dict[str, bytes]()
        self._in_flight |= {keys[at]: (finished, bodies) for at in indices}

        async def work(piece: list[int]) -> None:
            fresh = dict(zip((keys[at] for at in piece), await self._explain(question, piece), strict=True))
            bodies.update(fresh)
            metrics.CACHE_MISSES.inc(len(fresh))
            await self._cache.put({key: body for key, body in fresh.items() if _CUT_SHORT not in body})

        try:
            if len(keys) > 1:  # Name every bad record at once, and before any slow work.
                await self._pool.run(_CHECK, {"model_id": question.model_id, "records": question.records})
            await spread(work, indices, self._pool.size)
        finally:
            finished.set()
            for at in indices:
                del self._in_flight[keys[at]]
        return bodies

    async def _explain(self, question: Question, indices: list[int]) -> list[bytes]:
        residuals, *bodies = await self._pool.run(_EXPLAIN, question.about(indices))
        for residual in orjson.loads(residuals):
            if residual is not None:
                metrics.RESIDUALS.observe(abs(residual))
        return bodies


def _splice(body: bytes, key: str, cached: bool, reference: str | None, retained_id: str | None) -> bytes:
    fields = orjson.dumps({"id": key, "cached": cached, "reference": reference, "retained_id": retained_id})
    return b"%s,%s" % (fields[:-1], memoryview(body)[1:])
