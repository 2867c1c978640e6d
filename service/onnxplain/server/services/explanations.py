"""Answer a call from the cache or from the workers. A result stays the bytes that its worker wrote."""

import hashlib
from asyncio import shield, to_thread
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import repeat
from typing import Any, Self

import orjson
from pydantic_core import to_json

from onnxplain.contract import limits
from onnxplain.contract.base import Record
from onnxplain.contract.calls import CALL_FIELDS, Call, RetainedPage, Search
from onnxplain.contract.messages import CheckRecords, Explain, Verify
from onnxplain.contract.models import ModelInfo
from onnxplain.contract.raw_json import merge_objects
from onnxplain.contract.verification import Claim, Verification
from onnxplain.contract.versions import ENGINE, LIBRARIES
from onnxplain.errors import NotFound, OnnxplainError, OverLimit
from onnxplain.server import metrics
from onnxplain.server.auth import Principal
from onnxplain.server.pool.batcher import Batcher, Computation
from onnxplain.server.pool.pool import Pool
from onnxplain.server.services.cache import Cache
from onnxplain.server.services.models import ModelRegistry
from onnxplain.storage.retained import Retention, is_retained_id, model_id_of, new_retained_id


@dataclass(slots=True)
class RecordInput:
    record: Record
    entries: Sequence[Any]  # Its entry in each per-record option.


@dataclass(slots=True, kw_only=True)
class CacheableRequest:
    """All that a call's results depend on, but for the versions."""

    model_id: str
    task: str
    options: dict[str, Any]  # Those that the records share.
    per_record: list[str]  # The names of the others.
    inputs: list[RecordInput]

    @classmethod
    def of(cls, model: ModelInfo, call: Call) -> Self:
        options = call.localise(model).resolve(model).model_dump(exclude=CALL_FIELDS)
        lists = {name: options.pop(name) for name in call.per_record if options[name] is not None}
        entries = zip(*lists.values(), strict=True) if lists else repeat(())
        inputs = list(map(RecordInput, call.records, entries))
        return cls(model_id=model.id, task=call.task, options=options, per_record=list(lists), inputs=inputs)

    @property
    def batch_key(self) -> bytes:
        """What records must share to be computed together."""
        return to_json([self.task, self.model_id, self.options, self.per_record, ENGINE, LIBRARIES])

    def keys(self, secret: bytes) -> list[str]:
        """Hash each input. With a secret, since the record behind a plain hash could be found by guessing."""
        shared = self.batch_key
        _check_size(len(shared) * len(self.inputs))  # Each result repeats the options, baseline and all.
        shared_digest = hashlib.blake2b(shared, key=secret, digest_size=20)
        keys = []
        for one in self.inputs:
            digest = shared_digest.copy()
            digest.update(to_json([dict(sorted(one.record.items())), one.entries]))
            keys.append(digest.hexdigest())
        return keys

    def worker_message(self, inputs: list[RecordInput]) -> Explain:
        """Return what a worker is sent for some inputs that have this batch key."""
        lists = {name: [one.entries[index] for one in inputs] for index, name in enumerate(self.per_record)}
        records = [one.record for one in inputs]
        return Explain(model_id=self.model_id, task=self.task, options=self.options | lists, records=records)


class Explanations:
    def __init__(self, models: ModelRegistry, pool: Pool, cache: Cache, retention: Retention, *, secret: bytes) -> None:
        self._models = models
        self._pool = pool
        self._cache = cache
        self._retention = retention
        self._secret = secret
        self._batcher = Batcher[RecordInput](pool.size)

    async def answer(self, principal: Principal, model: str, call: Call) -> list[bytes]:
        """Return each record's result, as JSON."""
        request = CacheableRequest.of(await self._models.get(principal, model), call)
        keys = request.keys(self._secret)
        bodies = {key: body for key, body in zip(keys, await self._cache.get(keys), strict=True) if body}
        computed: set[str] = set()
        if not bodies.keys() >= set(keys):
            with self._pool.admitted():
                if len(keys) > 1:
                    # Name every bad record before any slow work. Shielded, or a hang-up would cost a worker.
                    await shield(self._pool.run(CheckRecords(model_id=request.model_id, records=call.records)))
                computed = await self._compute_missing(request, keys, bodies)
        _check_size(sum(len(bodies[key]) for key in keys))
        metrics.CACHE_HITS.inc(len(keys) - len(computed))
        references = call.references or [None] * len(keys)
        results = [
            _with_call_fields(bodies[key], key, cached=key not in computed, reference=reference, retain=call.retain)
            for key, reference in zip(keys, references, strict=True)
        ]
        if call.retain:
            await to_thread(self._retention.keep, request.model_id, results)
        return results

    async def verify(self, principal: Principal, claim: Claim) -> Verification:
        """Check a result afresh, neither reading the cache nor writing it, and name what differs."""
        model = await self._models.get(principal, claim.provenance.model_id)
        with self._pool.admitted():
            verified = await self._pool.run(Verify(model_id=model.id, claim=to_json(claim)))
        return Verification.model_validate_json(verified.verification)

    async def get(self, principal: Principal, result_id: str) -> bytes:
        """Return a result by its `id` or its `retained_id`."""
        if is_retained_id(result_id):
            result = await to_thread(self._retention.get, result_id)
        else:
            (body,) = await self._cache.get([result_id])
            result = _with_call_fields(body, result_id, cached=True) if body else None
        if not result:
            raise NotFound(
                "There is no such result. An `id` lasts while it is cached; a `retained_id` lasts until it is erased.",
                code="explanation_not_found",
            )
        await principal.require_model(model_id_of(orjson.loads(result)))
        return result

    async def search(self, principal: Principal, search: Search) -> RetainedPage:
        """Return a page of retained results, without those of models that the principal may not use."""
        model_id = None
        if search.model is not None:
            model_id = (await self._models.get(principal, search.model)).id
        page = await to_thread(self._retention.search, search.reference, model_id, search.after, limits.RECORDS)
        entries = [entry for entry in page.entries if await principal.may_use(model_id_of(entry.result))]
        return RetainedPage(
            results=[entry.result for entry in entries],
            retained_at=[entry.retained_at for entry in entries],
            next=page.next,
        )

    async def erase(self, principal: Principal, result_id: str) -> None:
        """Remove a result from the cache and, if this is a `retained_id`, from the store."""
        result = orjson.loads(await self.get(principal, result_id))
        await self._cache.delete(result["id"])
        if result["retained_id"]:
            await to_thread(self._retention.erase, result)

    async def _compute_missing(self, request: CacheableRequest, keys: list[str], bodies: dict[str, bytes]) -> set[str]:
        """Add the missing bodies. Return the keys that were computed for this call, and not for one that it joined."""
        missing = {key: one for key, one in zip(keys, request.inputs, strict=True) if key not in bodies}
        with self._batcher.compute(request.batch_key, partial(self._explain, request), missing) as computation:
            try:
                await _collect(keys, computation, bodies)
            finally:
                # What is finished is kept even if the call fails or its client has left, so a retry goes on from it.
                finished = {key: bodies[key] for key in computation.own_keys if key in bodies}
                metrics.CACHE_MISSES.inc(len(finished))
                await self._cache.put(finished)
        return set(computation.own_keys)

    async def _explain(self, request: CacheableRequest, inputs: list[RecordInput]) -> list[bytes]:
        explained = await self._pool.run(request.worker_message(inputs))
        for residual in explained.residuals:
            metrics.RESIDUALS.observe(abs(residual))
        return explained.results


async def _collect(keys: list[str], computation: Computation, bodies: dict[str, bytes]) -> None:
    """Add each computed body. Faults in records are raised together, by their places in this call; others at once."""
    errors: list[OnnxplainError] = []
    size = 0
    for index, key in enumerate(keys):
        if key not in computation:
            continue
        outcome = await computation.outcome(key)
        if isinstance(outcome, bytes):
            bodies[key] = outcome
            size += len(outcome)
            _check_size(size)
        elif isinstance(outcome, OnnxplainError) and any(fault.record == 0 for fault in outcome.faults):
            # A copy, as other calls may have the same outcome.
            errors.append(outcome.with_faults([replace(fault, record=index) for fault in outcome.faults]))
        else:
            raise outcome
    if errors:
        first = errors[0]
        raise first.with_faults([fault for error in errors if error.code == first.code for fault in error.faults])


def _check_size(size: int) -> None:
    if size > limits.ANSWER_BYTES:
        raise OverLimit(
            f"The answer would take over {limits.ANSWER_BYTES >> 20} MiB. Send fewer records, or send them as a job. "
            "Each result repeats a baseline's records, so upload many of those as the model's background."
        )


def _with_call_fields(
    body: bytes, key: str, *, cached: bool, reference: str | None = None, retain: bool = False
) -> bytes:
    """Add the fields that belong to one call, and so are not cached."""
    retained_id = new_retained_id() if retain else None
    fields = {"id": key, "cached": cached, "reference": reference, "retained_id": retained_id}
    return merge_objects(orjson.dumps(fields), body)
