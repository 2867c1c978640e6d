"""Answer a call from the cache or from the workers. A result stays the bytes that its worker wrote."""

import hashlib
from asyncio import shield, to_thread
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import orjson
from pydantic_core import to_json

from onnxplain.contract import limits
from onnxplain.contract.base import Record
from onnxplain.contract.calls import CALL_FIELDS, Call
from onnxplain.contract.messages import CheckRecords, Explain
from onnxplain.contract.models import ModelInfo
from onnxplain.contract.versions import ENGINE, LIBRARIES
from onnxplain.errors import NotFound, OnnxplainError, OverLimit
from onnxplain.server import metrics
from onnxplain.server.pool.batcher import Batcher, Ticket
from onnxplain.server.pool.pool import Pool
from onnxplain.server.services.cache import Cache
from onnxplain.storage.retained import Retention, is_retained_id, new_retained_id

# A record, and its entry in each option that is a list beside the records.
Case = tuple[Record, *tuple[Any, ...]]


@dataclass(slots=True)
class Inquiry:
    """All that a call's results depend on, but for the versions."""

    model_id: str
    task: str
    options: dict[str, Any]
    per_record: list[str]
    cases: list[Case]

    @classmethod
    def of(cls, model: ModelInfo, call: Call) -> Self:
        options = call.resolve(model).model_dump(exclude=CALL_FIELDS)
        lists = {name: options.pop(name) for name in call.per_record if options[name] is not None}
        return cls(model.id, call.task, options, list(lists), list(zip(call.records, *lists.values(), strict=True)))

    @property
    def kind(self) -> bytes:
        """What its cases share."""
        return to_json([self.task, self.model_id, self.options, self.per_record, ENGINE, LIBRARIES])

    def keys(self, secret: bytes) -> list[str]:
        """Hash each case. With a secret, since the record behind a plain hash could be found by guessing."""
        _check_size(len(kind := self.kind) * len(self.cases))  # Each result repeats the options, baseline and all.
        start, keys = hashlib.blake2b(kind, key=secret, digest_size=20), []
        for record, *entries in self.cases:
            (key := start.copy()).update(to_json([dict(sorted(record.items())), entries]))
            keys.append(key.hexdigest())
        return keys

    def message(self, cases: list[Case]) -> Explain:
        """Return what a worker is sent for some cases of this kind."""
        records, *lists = zip(*cases, strict=True)
        options = self.options | dict(zip(self.per_record, lists, strict=True))
        return Explain(model_id=self.model_id, task=self.task, options=options, records=list(records))


class Explanations:
    def __init__(self, pool: Pool, cache: Cache, secret: bytes, retention: Retention) -> None:
        self._pool = pool
        self._cache = cache
        self._secret = secret
        self._retention = retention
        self._batcher = Batcher[Case](pool.size)
        self._in_flight: dict[str, Ticket[Case]] = {}

    async def answer(self, model: ModelInfo, call: Call) -> list[bytes]:
        """Return each record's result, as JSON."""
        inquiry = Inquiry.of(model, call)
        keys = inquiry.keys(self._secret)
        bodies = {key: body for key, body in zip(keys, await self._cache.get(keys), strict=True) if body}
        computed: set[str] = set()
        if not bodies.keys() >= set(keys):
            with self._pool.admitted():
                if len(keys) > 1:
                    # Name every bad record before any slow work. Shielded, or a hang-up would cost a worker.
                    await shield(self._pool.run(CheckRecords(model_id=model.id, records=call.records)))
                computed = await self._fill(inquiry, keys, bodies)
        _check_size(sum(len(bodies[key]) for key in keys))
        metrics.CACHE_HITS.inc(len(keys) - len(computed))
        results = [
            _splice(bodies[key], key, key not in computed, reference, new_retained_id() if call.retain else None)
            for key, reference in zip(keys, call.references or [None] * len(keys), strict=True)
        ]
        if call.retain:
            await to_thread(self._retention.keep, model.id, results)
        return results

    async def recompute(self, model: ModelInfo, call: Call) -> bytes:
        """Compute one record's result afresh, neither reading the cache nor writing it."""
        inquiry = Inquiry.of(model, call)
        with self._pool.admitted():
            return (await self._explain(inquiry, inquiry.cases))[0]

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

    async def _fill(self, inquiry: Inquiry, keys: list[str], bodies: dict[str, bytes]) -> set[str]:
        """Add the missing bodies, joining any other call that is computing one. Return the keys computed here."""
        missing = {key: case for key, case in zip(keys, inquiry.cases, strict=True) if key not in bodies}
        own = {key: Ticket(case, wanted_by=0) for key, case in missing.items() if key not in self._in_flight}
        self._in_flight |= own
        tickets = {key: self._in_flight[key] for key in missing}
        for ticket in tickets.values():
            ticket.wanted_by += 1
        self._batcher.submit(inquiry.kind, partial(self._explain, inquiry), list(own.values()))
        try:
            await _collect(keys, tickets, bodies)
        finally:
            # What is finished is kept even if the call fails or its client has left, so that a retry goes on from it.
            finished = {key: bodies[key] for key in own if key in bodies}
            metrics.CACHE_MISSES.inc(len(finished))
            try:
                await self._cache.put(finished)
            finally:
                self._give_up(tickets)
        return set(own)

    def _give_up(self, tickets: dict[str, Ticket[Case]]) -> None:
        for key, ticket in tickets.items():
            ticket.wanted_by -= 1
            if not ticket.wanted_by:
                del self._in_flight[key]

    async def _explain(self, inquiry: Inquiry, cases: list[Case]) -> list[bytes]:
        explained = await self._pool.run(inquiry.message(cases))
        for residual in explained.residuals:
            metrics.RESIDUALS.observe(abs(residual))
        return explained.results


async def _collect(keys: list[str], tickets: dict[str, Ticket[Case]], bodies: dict[str, bytes]) -> None:
    """Add each ticket's body. Faults in records are raised together, by their places in this call; others at once."""
    errors: list[OnnxplainError] = []
    size = 0
    for index, key in enumerate(keys):
        outcome = await shield(tickets[key].outcome) if key in tickets else None
        if isinstance(outcome, bytes):
            bodies[key] = outcome
            _check_size(size := size + len(outcome))
        elif isinstance(outcome, OnnxplainError) and any(fault.record == 0 for fault in outcome.faults):
            # A copy, as other calls may hold this ticket.
            errors.append(outcome.with_faults([replace(fault, record=index) for fault in outcome.faults]))
        elif outcome:
            raise outcome
    if errors:
        errors[0].faults = [fault for error in errors if error.code == errors[0].code for fault in error.faults]
        raise errors[0]


def _check_size(size: int) -> None:
    if size > limits.ANSWER_BYTES:
        raise OverLimit(
            f"The answer would take over {limits.ANSWER_BYTES >> 20} MiB. Send fewer records, or send them as a job. "
            "Each result repeats a baseline's records, so upload many of those as the model's background."
        )


def _splice(body: bytes, key: str, cached: bool, reference: str | None, retained_id: str | None) -> bytes:
    fields = orjson.dumps({"id": key, "cached": cached, "reference": reference, "retained_id": retained_id})
    return b"%s,%s" % (fields[:-1], memoryview(body)[1:])
