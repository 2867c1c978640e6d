"""The system of record, as the API uses it: retained results, their trends, and the audit trail."""

import asyncio
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import NamedTuple

import orjson

from onnxplain.contract.raw_json import merge_objects, results_object
from onnxplain.contract.records import Events, EventsQuery, Period, RetainedDetails, Search, Trends, TrendsQuery
from onnxplain.errors import InvalidRequest, NotFound, OnnxplainError
from onnxplain.logs import log
from onnxplain.present.charts.trends import trends_text
from onnxplain.present.language import language
from onnxplain.server.auth import Principal
from onnxplain.server.names import is_id, is_name
from onnxplain.server.services.uncaching import Uncacher
from onnxplain.server.threads import Threads, on_database, on_store
from onnxplain.storage.catalogue import Catalogue
from onnxplain.storage.database.tables import moment_of
from onnxplain.storage.events import Subject, read_events, record_events
from onnxplain.storage.models import no_such_model
from onnxplain.storage.opening import Storage
from onnxplain.storage.result_index import ANY, EVER, Filter, Scope
from onnxplain.storage.retained import Origin, Page, Receipt, Repeat, Retained, Retention
from onnxplain.storage.trends import read_trends

_QUERY_THREADS = 2
_WRITE_THREADS = 4
_EXPIRY_INTERVAL = timedelta(minutes=1)
_EXPIRED_AT_ONCE = 100  # A retaining call may have to wait for these.


class NewResult(NamedTuple):
    retained_id: str
    result: bytes


class Records:
    """Queries have threads of their own, and so do writes, so that no number of searches holds up a decision."""

    def __init__(self, storage: Storage, catalogue: Catalogue, retention: Retention, uncacher: Uncacher) -> None:
        self._storage = storage
        self._database = storage.database
        self._catalogue = catalogue
        self._retention = retention
        self._uncacher = uncacher
        self._queries = Threads("query", _QUERY_THREADS)
        self._writes = Threads("retain", _WRITE_THREADS)

    def repeat(self, principal: Principal, idempotency_key: str, call: object) -> Repeat:
        return self._retention.repeat(principal.key.name, idempotency_key, call)

    async def receipt(self, repeat: Repeat) -> Receipt | None:
        return await on_database(self._retention.receipt, repeat)

    async def retain(self, results: Sequence[NewResult], origin: Origin, repeat: Repeat | None) -> Receipt | None:
        """Store all of a call's results or none. If an equal call came first, store none and return its receipt."""

        def keep() -> Receipt | None:
            prepared = [self._retention.prepare(one.retained_id, one.result, origin) for one in results]
            return self._retention.keep(prepared, origin.model_id, repeat)

        return await self._writes(keep)

    async def get(self, principal: Principal, *retained_ids: str) -> list[Retained | None]:
        found = await on_database(self._retention.get, *retained_ids)
        for retained in filter(None, found):
            principal.require_reach(retained.origin.model_id, retained.origin.names)
            if not _reaches_other_models(principal, retained):
                raise principal.refusal()
        return found

    async def erase(self, principal: Principal, retained: Retained) -> None:
        """Erase a result, whole or damaged, and its cached copy."""
        await self._uncache(retained)
        await on_database(self._retention.erase, retained.retained_id, principal.key.name)
        await on_store(self._storage.remove_erased_copies)

    async def record_erasure(self, principal: Principal, subject: Subject) -> None:
        """Record the erasure of something that the database never held."""

        def record() -> None:
            with self._database.write() as connection:
                record_events(connection, self._storage.store.secret, principal.key.name, "erase", [subject])

        await on_database(record)

    async def search(self, principal: Principal, search: Search) -> bytes:
        """Return a `RetainedPage`, as JSON."""
        return await self._queries(self._search, principal, search)

    async def trends(self, principal: Principal, model: str, query: TrendsQuery) -> Trends:
        return await self._queries(self._trends, principal, model, query)

    async def events(self, principal: Principal, query: EventsQuery) -> Events:
        read = partial(read_events, self._database, self._storage.store.secret)
        return await self._queries(read, principal.limit, query.after, query.limit)

    async def expire_forever(self, period: timedelta | None) -> None:
        """Drop old receipts and, if there is a retention period, erase the results that are older than it."""
        interval = min(_EXPIRY_INTERVAL, period or _EXPIRY_INTERVAL)
        while True:
            try:
                await on_database(self._retention.drop_old_receipts)
                if period is not None:
                    await self._erase_older(period)
                await on_database(self._database.drop_deleted_copies)  # A crash may have cut an erasure short.
                await on_store(self._storage.remove_erased_copies)
            except OnnxplainError as failure:
                log("expiry_failed", "error", cause=failure.code)
            await asyncio.sleep(interval.total_seconds())

    async def _erase_older(self, period: timedelta) -> None:
        before = moment_of(datetime.now(UTC) - period)
        while erased := await on_database(self._retention.erase_before, before, _EXPIRED_AT_ONCE):
            await self._uncache(*erased)

    async def _uncache(self, *erased: Retained) -> None:
        result_ids = (orjson.loads(retained.result).get("id") for retained in erased if retained.result)
        await self._uncacher.remove(set(filter(None, result_ids)))

    def page(self, principal: Principal, search: Search) -> Page:
        """Return a page of the matches that are in the principal's scopes. This blocks."""
        period = _moments(search)
        if search.after:
            period = range(max(period.start, int(search.after) + 1), period.stop)
        scopes = principal.scopes if search.model is None else self._scopes(principal, search.model)
        wanted = Filter(scopes, period, search.task, search.outcome, search.reason_code or ANY)
        return self._retention.search(wanted, search.reference, search.limit)

    def _search(self, principal: Principal, search: Search) -> bytes:
        page = self.page(principal, search)
        whole = [one for one in page.found if one.result is not None and _reaches_other_models(principal, one)]
        details = RetainedDetails(
            retained_at=[retained.retained_at for retained in whole],
            retained_by=[retained.origin.key for retained in whole],
            names=[list(filter(principal.owns, retained.origin.names)) for retained in whole],
            damaged=[retained.retained_id for retained in page.found if retained.result is None],
            next=None if page.next is None else str(page.next),
        )
        return merge_objects(results_object(map(Retained.whole, whole)), details.model_dump_json().encode())

    def _trends(self, principal: Principal, model: str, query: TrendsQuery) -> Trends:
        scopes = self._scopes(principal, model)
        if len(scopes) > 1:  # A result from 0.1.0 may have both names, and would be counted twice.
            raise InvalidRequest("This model has had several of this key's names. Ask for the trends of one name.")
        trends = read_trends(self._database, scopes, _moments(query), query.every)
        trends.alt_text = trends_text(trends, query.every, language(query.locale))
        return trends

    def _scopes(self, principal: Principal, model: str) -> list[Scope]:
        """Return the results of a name, or of an id, that the principal reaches. A name outlives its models."""
        if not is_id(model):
            principal.require_names(model)
            if not is_name(model) or not self._catalogue.has_history(model):
                raise no_such_model(model)
            return [Scope(name=model)]
        held = self._catalogue.names(model).get(model)
        if principal.owns(model):
            if held is None:
                raise no_such_model(model)
            return [Scope(model_id=model)]
        scopes = [Scope(name, model) for name in principal.own_names if held and name in held.ever]
        if not scopes:
            raise principal.refusal()
        return scopes


def no_such_result() -> NotFound:
    return NotFound(
        "There is no such result. An `id` lasts while it is cached; a `retained_id` lasts until it is erased.",
        code="explanation_not_found",
    )


def _reaches_other_models(principal: Principal, retained: Retained) -> bool:
    """A report tells of the further models that it names too, and of the retained results that it read."""
    if principal.limit is None or retained.result is None:
        return True
    fields = orjson.loads(retained.result)
    others = list(fields.get("other_models", {}).items())
    for source in fields.get("retained_sources", []):
        others += [(made["model_id"], made["names"]) for made in source["made_by"]]
    return all(principal.reaches(model_id, names) for model_id, names in others)


def _moments(period: Period) -> range:
    start = moment_of(period.from_) if period.from_ else EVER.start
    stop = moment_of(period.to) if period.to else EVER.stop
    return range(start, stop)
