"""Answer a call from the cache or from the workers. A result stays the bytes that its worker wrote."""

import hashlib
from asyncio import Semaphore
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import zip_longest
from typing import Any, Self
from weakref import WeakValueDictionary

import orjson
from pydantic_core import to_json

from onnxplain.contract import limits
from onnxplain.contract.base import Record
from onnxplain.contract.calls import CALL_FIELDS, Call
from onnxplain.contract.decisions import DecisionOptions
from onnxplain.contract.messages import AboutModel, CheckRecords, Explain, Verify
from onnxplain.contract.models import ModelInfo
from onnxplain.contract.packets import Packet
from onnxplain.contract.verification import Claim, Verification
from onnxplain.contract.versions import ENGINE, LIBRARIES
from onnxplain.errors import Damaged, Forbidden, NotFound, OnnxplainError, OverLimit
from onnxplain.server import metrics
from onnxplain.server.auth import Principal
from onnxplain.server.budget import hold_answer, reserve_answer
from onnxplain.server.callers import in_slices
from onnxplain.server.pool.batcher import Batcher, Computation
from onnxplain.server.pool.pool import Pool, task_of
from onnxplain.server.pool.turns import Flow, Task
from onnxplain.server.services.cache import Cache
from onnxplain.server.services.models import ModelRegistry
from onnxplain.server.services.records import NewResult, Records
from onnxplain.server.services.results import Results, name_marks, with_call_fields
from onnxplain.storage.retained import Origin, Receipt, new_retained_id

_SLICE_CELLS = 5_000
_LARGE_CALL = 100  # records


@dataclass(slots=True)
class RecordInput:
    record: Record
    entries: Sequence[Any]  # Its entry in each per-record option.


@dataclass(kw_only=True)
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
        entries = zip(*lists.values(), strict=True) if lists else [()] * len(call.records)
        inputs = list(map(RecordInput, call.records, entries, strict=True))
        return cls(model_id=model.id, task=call.task, options=options, per_record=list(lists), inputs=inputs)

    @cached_property
    def batch_key(self) -> bytes:
        """What records must share to be computed together."""
        return to_json([self.task, self.model_id, self.options, self.per_record, ENGINE, LIBRARIES])

    @cached_property
    def flow(self) -> Flow:
        return Flow(task_of(self.task, self.model_id, is_batch=len(self.inputs) > 1), hash(self.batch_key))

    async def keys(self, secret: bytes) -> list[str]:
        """Hash each input. With a secret, since the record behind a plain hash could be found by guessing."""
        shared = self.batch_key
        _check_size(len(shared) * len(self.inputs))  # Each result repeats the options, baseline and all.
        await reserve_answer(len(shared) * len(self.inputs))
        shared_digest = hashlib.blake2b(shared, key=secret, digest_size=20)
        keys = []
        width = max((len(one.record) for one in self.inputs), default=0)
        async for inputs in in_slices(self.inputs, 1 + _SLICE_CELLS // (1 + width)):
            for one in inputs:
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
    """`marks_names` is for a service with keys, where a limited key reads only what was made under its names."""

    def __init__(
        self,
        models: ModelRegistry,
        pool: Pool,
        cache: Cache,
        records: Records,
        results: Results,
        *,
        secret: bytes,
        marks_names: bool,
    ) -> None:
        self._models = models
        self._pool = pool
        self._cache = cache
        self._records = records
        self._results = results
        self._secret = secret
        self._marks_names = marks_names
        self._batcher = Batcher[RecordInput](pool.size)
        self._places = WeakValueDictionary[Task, Semaphore]()

    async def answer(
        self,
        principal: Principal,
        model: str,
        call: Call,
        idempotency_key: str | None = None,
        pinned: str | None = None,
    ) -> list[bytes]:
        """Return each record's result, as JSON."""
        repeat = None
        if call.retain and idempotency_key is not None:
            asked = [model, call.task, call.model_dump(mode="json", exclude_unset=True)]
            repeat = self._records.repeat(principal, idempotency_key, asked)
            if receipt := await self._records.receipt(repeat):
                return await self._answer_again(principal, model, call, receipt)
        info = await self._models.get(principal, model, pinned)
        names = await principal.made_under(model, info.id)
        retained_ids = [new_retained_id() for _ in call.records] if call.retain else []
        results = await self._compute(info, call, names, retained_ids)
        if call.retain:
            origin = Origin(info.id, names, principal.key.name)
            if receipt := await self._records.retain(
                list(map(NewResult, retained_ids, results, strict=True)), origin, repeat
            ):
                return await self._answer_again(principal, model, call, receipt)
        if call.task == DecisionOptions.task:
            metrics.count_decisions(info.id, results)
        return results

    async def _compute(self, info: ModelInfo, call: Call, names: list[str], retained_ids: list[str]) -> list[bytes]:
        request = CacheableRequest.of(info, call)
        keys = await request.keys(self._secret)
        marks = name_marks(keys, names) if self._marks_names else []
        found = await self._cache.get(keys + marks)
        bodies = {key: body for key, body in zip(keys, found, strict=False) if body}
        computed: set[str] = set()
        if not bodies.keys() >= set(keys):
            async with self._pool.admitted(request.flow.task), self._place_of(request):
                if len(keys) > 1:  # Name every bad record before any slow work.
                    await self._run(CheckRecords(model_id=info.id, records=call.records), Flow(request.flow.task))
                computed = await self._compute_missing(request, keys, bodies)
        if marks and not all(found):
            await self._cache.put(dict.fromkeys(marks, b"1"))
        size = sum(len(bodies[key]) for key in keys)
        _check_size(size)
        await reserve_answer(size)
        metrics.CACHE_HITS.inc(len(keys) - len(computed))
        return [
            with_call_fields(bodies[key], key, cached=key not in computed, reference=reference, retained_id=retained_id)
            for key, reference, retained_id in zip_longest(keys, call.references or [], retained_ids)
        ]

    def _place_of(self, request: CacheableRequest) -> AbstractAsyncContextManager[None]:
        """Only a few of a task's large calls go on at once. If all took turns, none would end, and all would grow."""
        if len(request.inputs) < _LARGE_CALL:
            return nullcontext()
        return self._places.setdefault(request.flow.task, Semaphore(self._pool.size + 1))

    async def _answer_again(self, principal: Principal, model: str, call: Call, receipt: Receipt) -> list[bytes]:
        """Return a call's first answer. A result that has been erased since is computed again, and kept nowhere."""
        found = await self._records.get(principal, *receipt.retained_ids)
        results = [retained.whole() if retained else b"" for retained in found]
        if all(results):
            return results
        await principal.require_model(model)
        request = CacheableRequest.of(await self._models.info(receipt.model_id), call)
        keys = await request.keys(self._secret)
        async with self._pool.admitted(request.flow.task):
            for index in [index for index, result in enumerate(results) if not result]:
                (body,) = await self._explain(request, [request.inputs[index]])
                reference = call.references[index] if call.references else None
                retained_id = receipt.retained_ids[index]
                results[index] = with_call_fields(
                    body, keys[index], cached=False, reference=reference, retained_id=retained_id
                )
        return results

    async def verify(self, principal: Principal, claim: Claim) -> Verification:
        """Check a result afresh, neither reading the cache nor writing it, and name what differs."""
        model = await self._model_to_verify(principal, claim)
        task = task_of("verifications", model.id)
        async with self._pool.admitted(task):
            verified = await self._run(Verify(model_id=model.id, claim=to_json(claim)), Flow(task))
        return Verification.model_validate_json(verified.verification)

    async def _model_to_verify(self, principal: Principal, claim: Claim) -> ModelInfo:
        """A key keeps no hold on the models that its name has left, but may verify the results that it reaches."""
        made = claim.provenance
        try:
            return await self._models.get(principal, made.model_id)
        except Forbidden:
            given = claim.model_dump()
            with suppress(NotFound):
                result = await self._results.get(principal, str(given.get("retained_id") or given.get("id")))
                own = orjson.loads(result)["provenance"]
                if (own["model_id"], own["task"], own["request"]) == (made.model_id, made.task, made.request):
                    return await self._models.info(made.model_id)
            raise

    async def _run[Reply: Packet](self, message: AboutModel[Reply], flow: Flow) -> Reply:
        try:
            return await self._pool.run(message, flow)
        except NotFound:
            self._models.suspect(message.model_id)
            raise await self._models.absence(message.model_id) from None
        except Damaged:
            self._models.suspect(message.model_id)
            raise

    async def _compute_missing(self, request: CacheableRequest, keys: list[str], bodies: dict[str, bytes]) -> set[str]:
        """Add the missing bodies. Return the keys that were computed for this call, and not for one that it joined."""
        missing = {key: one for key, one in zip(keys, request.inputs, strict=True) if key not in bodies}
        batch_key = request.flow.task, request.batch_key  # so that no call waits in another key's queue
        with self._batcher.compute(batch_key, partial(self._explain, request), missing) as computation:
            try:
                await _collect(keys, computation, bodies)
            finally:
                # What is finished is kept even if the call fails or its client has left, so a retry goes on from it.
                finished = {key: bodies[key] for key in computation.own_keys if key in bodies}
                metrics.CACHE_MISSES.inc(len(finished))
                # A call that is refused for its size would only push everybody else's results out.
                if sum(map(len, finished.values())) <= limits.ANSWER_BYTES:
                    await self._cache.put(finished)
        return set(computation.own_keys)

    async def _explain(self, request: CacheableRequest, inputs: list[RecordInput]) -> list[bytes]:
        explained = await self._run(request.worker_message(inputs), request.flow)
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
            hold_answer(size)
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
