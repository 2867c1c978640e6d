"""A search of retained results, written out as a job's file, so that workers need no database."""

from asyncio import Lock
from collections.abc import AsyncIterator, Mapping
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass, field
from typing import IO, Any
from weakref import WeakValueDictionary

import orjson

from onnxplain.contract import limits
from onnxplain.contract.base import parse
from onnxplain.contract.decisions import DecisionOptions
from onnxplain.contract.records import Search
from onnxplain.contract.retained_sources import MadeBy, RetainedSource, SourceField
from onnxplain.contract.tasks import TASKS
from onnxplain.errors import Damaged, InvalidRequest, OverLimit, listing
from onnxplain.server.auth import Principal
from onnxplain.server.keys import Role
from onnxplain.server.services.records import Records
from onnxplain.server.threads import Threads
from onnxplain.storage.retained import Retained
from onnxplain.storage.store import Store

# Each page is a transaction of its own, and short, so that neither an erasure nor the event loop waits long for one.
_PAGE = 50
_NAMED_DAMAGE = 1_000


@dataclass(frozen=True)
class RetainedFile:
    file: IO[bytes]  # JSON Lines
    source: RetainedSource


@dataclass
class _Written:
    rows: int = 0
    origins: dict[tuple[str, tuple[str, ...]], None] = field(default_factory=dict)  # models, with their names
    damaged: list[str] = field(default_factory=list)
    damaged_count: int = 0


def read_search(name: SourceField, given: object, model: str) -> Search:
    """Return a job's search. By default it finds the decisions of the model, or the name, that the job is sent to."""
    if not isinstance(given, dict):
        raise InvalidRequest(f'`{name}` must be a search, such as {{"from": "2026-01-01", "to": "2026-02-01"}}.')
    stated = {filter_name: value for filter_name, value in given.items() if value is not None}
    try:
        search = parse(Search, {"model": model, "task": DecisionOptions.task} | stated)
    except InvalidRequest as error:
        raise InvalidRequest(f"`{name}` is not a valid search.", error.faults) from None
    if search.task not in TASKS:
        raise InvalidRequest(f"A retained report holds no records. Set `{name}.task` to one of {listing(TASKS)}.")
    return search


class RetainedFiles:
    """One thread writes them all, a page at a time, so they take no thread from decisions or from searches."""

    def __init__(self, records: Records, store: Store, *, max_mb: int) -> None:
        self._records = records
        self._store = store
        self._max_mb = max_mb
        self._thread = Threads("retained-files", 1)
        self._turns = WeakValueDictionary[str, Lock]()

    @asynccontextmanager
    async def written(
        self, principal: Principal, searches: Mapping[SourceField, Search]
    ) -> AsyncIterator[dict[SourceField, RetainedFile]]:
        """Yield a temporary file for each search. A key's calls take turns, which bounds the disk that it fills."""
        principal.require_role(Role.READ)
        async with self._turns.setdefault(principal.key.name, Lock()):
            with ExitStack() as scratch:
                files = {}
                for name, search in searches.items():
                    file = scratch.enter_context(self._store.scratch_file())
                    files[name] = RetainedFile(file, await self._write(principal, name, search, file))
                yield files

    async def _write(self, principal: Principal, name: SourceField, search: Search, file: IO[bytes]) -> RetainedSource:
        written = _Written()
        after: str | None = search.after
        while after is not None:
            page = search.replace(after=after, limit=_PAGE)
            after = await self._thread(self._write_page, principal, page, file, written)
            if written.rows > limits.ROWS or file.tell() > self._max_mb << 20:
                raise OverLimit(
                    f"`{name}` finds more than a job takes: {limits.ROWS:,} rows or {self._max_mb:,} MB. "
                    "Ask for a shorter period."
                )
        _refuse_if_empty(name, search, written)
        file.seek(0)
        stated = search.model_dump(mode="json", exclude_defaults=True, exclude={"limit"})
        return RetainedSource(
            field=name,
            search=stated | ({"reference": "(withheld)"} if search.reference else {}),
            rows=written.rows,
            made_by=[MadeBy(model_id=model_id, names=list(names)) for model_id, names in written.origins],
            damaged=written.damaged,
            damaged_count=written.damaged_count,
        )

    def _write_page(self, principal: Principal, search: Search, file: IO[bytes], written: _Written) -> str | None:
        """Return where the next page starts, if there is one."""
        page = self._records.page(principal, search)
        for retained in page.found:
            if retained.result is None:
                written.damaged_count += 1
                if len(written.damaged) < _NAMED_DAMAGE:
                    written.damaged.append(retained.retained_id)
                continue
            file.write(orjson.dumps(_row(retained), option=orjson.OPT_APPEND_NEWLINE))
            written.rows += 1
            written.origins[retained.origin.model_id, tuple(filter(principal.owns, retained.origin.names))] = None
        return None if page.next is None else str(page.next)


def _row(retained: Retained) -> dict[str, Any]:
    """Return the record, with its context fields, and then what was recorded and answered."""
    result = orjson.loads(retained.whole())
    (record,) = result["provenance"]["request"]["records"]
    codes = [reason["code"] for reason in result.get("reasons") or result.get("knockouts") or []]
    time = retained.retained_at.isoformat(timespec="microseconds")
    recorded = {
        "retained_id": retained.retained_id,
        "retained_reference": result.get("reference"),
        "retained_at": time,
        "retained_day": time[: len("2026-01-31")],
        "retained_month": time[: len("2026-01")],
        "retained_model": retained.origin.model_id,
        "retained_output": (result.get("output") or {}).get("value"),
        "retained_outcome": result.get("outcome") or result.get("decision"),
        "retained_tier": result.get("tier"),
        "retained_first_reason": next(iter(codes), None),
        "retained_reasons": "; ".join(codes) or None,
    }
    return {**record, **{column: value for column, value in recorded.items() if column not in record}}


def _refuse_if_empty(name: SourceField, search: Search, written: _Written) -> None:
    if written.rows:
        return
    if written.damaged:
        raise Damaged(
            f"Every result that `{name}` finds fails its seal: {listing(written.damaged, 20)}. "
            "Restore them from a backup, or erase them."
        )
    raise InvalidRequest(
        f"`{name}` finds no retained {search.task} made under {search.model!r}. Check its period, or set its `model` "
        "or `task`. Only calls with `retain` are kept.",
        code="nothing_retained",
    )
