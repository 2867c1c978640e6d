"""Retained results. Format 1 kept each in a file, with empty files that indexed it:

retained/results/ID.json            {"retained_at": ..., "result": ...}
retained/by-model/MODEL/ID
retained/by-reference/HASH/ID
"""

import re
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

import orjson
from pydantic import BaseModel, Field
from sqlalchemy import Connection, select

from onnxplain.storage.database import Database
from onnxplain.storage.database.tables import Moment, moment_of, now, results
from onnxplain.storage.migration.files import (
    MODEL_ID,
    RESULTS,
    batches,
    never_held,
    read,
    remove_empty_folders,
    report,
    result_path,
)
from onnxplain.storage.migration.names import NamesByModel
from onnxplain.storage.result_index import ANY, Facet
from onnxplain.storage.retained import Origin, Prepared, Retention, is_retained_id
from onnxplain.storage.store import Store

_INDEXES = ("retained/by-model", "retained/by-reference")
_AT_ONCE = 64
_THREADS = 16  # A read mostly waits, for the disk or for S3.
_TIME = re.compile(rb'"retained_at":\s*"([^"]*)"')
_NO_SEAL = b""  # that of a result which was damaged before it was migrated


class _Provenance(BaseModel):
    model_id: str = Field(pattern=MODEL_ID)
    task: str


class _Output(BaseModel, strict=True):
    value: float | None = None


class _Reason(BaseModel):
    code: str


class _Indexed(BaseModel):
    """What the index reads of a result."""

    retained_id: str
    provenance: _Provenance
    reference: str | None = None
    outcome: str | None = None
    decision: str | None = None
    output: _Output | None = None
    reasons: list[_Reason] | None = None


class _Old(NamedTuple):
    at: Moment
    prepared: Prepared


class _Indexes(NamedTuple):
    """What format 1's indexes say of some results, by their ids."""

    model: dict[str, str]
    reference_hash: dict[str, str]


class ResultMigration:
    def __init__(self, store: Store, database: Database, names: NamesByModel, *, keep_files: bool) -> None:
        self._store = store
        self._database = database
        self._names = names
        self._keep_files = keep_files
        self._retention = Retention(database, store.secret)

    def run(self) -> Iterator[int]:
        """Migrate a few at a time, and yield how many."""
        damaged: dict[str, Moment] = {}
        with ThreadPoolExecutor(_THREADS) as readers:
            for batch in batches(self._stored_ids(), _AT_ONCE):
                with self._database.read() as connection:
                    wanted = never_held(connection, results.c.retained_id, batch)
                whole = []
                for retained_id, stored in zip(wanted, readers.map(self._read, wanted), strict=True):
                    if stored is None:  # Another replica has migrated it.
                        continue
                    try:
                        whole.append(self._parse(retained_id, stored))
                    except ValueError, KeyError, TypeError:
                        report(result_path(retained_id), "It cannot be read, and is served as damaged.")
                        damaged[retained_id] = _time_in(stored) or now()
                self._insert(whole)
                self._remove_files(batch)
                yield len(whole)
        self._insert_damaged(damaged)
        self._remove_indexes()

    def _stored_ids(self) -> Iterator[str]:
        for path in self._store.paths(RESULTS):
            retained_id = path.removeprefix(f"{RESULTS}/").removesuffix(".json")
            if is_retained_id(retained_id) and path == result_path(retained_id):
                yield retained_id
            else:
                report(path, "It is not a retained result.")

    def _read(self, retained_id: str) -> bytes | None:
        return read(self._store, result_path(retained_id))

    def _parse(self, retained_id: str, stored: bytes) -> _Old:
        entry = orjson.loads(stored)
        fields = _Indexed.model_validate(entry["result"])
        if fields.retained_id != retained_id:
            raise ValueError("The file holds another result.")
        at = _moment(entry["retained_at"])
        served = orjson.dumps(entry["result"])  # as 0.1.0 made its answer
        return _Old(at, self._retention.prepare(retained_id, served, self._origin(fields.provenance.model_id)))

    def _origin(self, model_id: str) -> Origin:
        return Origin(model_id, self._names.get(model_id, []), key=None)

    def _insert(self, batch: list[_Old], *, is_damaged: bool = False) -> None:
        with self._database.write() as connection:
            wanted = never_held(connection, results.c.retained_id, [old.prepared.retained_id for old in batch])
            batch = [old for old in batch if old.prepared.retained_id in wanted]
            moments = _free_moments(connection, [old.at for old in batch])
            self._retention.insert(connection, [old.prepared for old in batch], moments)
            if is_damaged:
                connection.execute(results.update().where(results.c.at.in_(moments)).values(seal=_NO_SEAL))

    def _insert_damaged(self, damaged: dict[str, Moment]) -> None:
        """Give each a row that fails its seal, and that a search finds where the old indexes had it."""
        if not damaged:
            return
        indexes = _Indexes(*(self._look_up(index, damaged) for index in _INDEXES))
        for batch in batches(damaged, _AT_ONCE):
            self._insert([_Old(damaged[one], self._placeholder(one, indexes)) for one in batch], is_damaged=True)

    def _placeholder(self, retained_id: str, indexes: _Indexes) -> Prepared:
        origin = self._origin(indexes.model.get(retained_id, ""))
        reference_hash = indexes.reference_hash.get(retained_id)
        return Prepared(
            retained_id=retained_id,
            origin=origin,
            body=b"",
            reference_hash=bytes.fromhex(reference_hash) if reference_hash else None,
            facets=[Facet(name, origin.model_id, ANY, ANY, ANY) for name in [ANY, *origin.names]],
            output=0.0,
        )

    def _look_up(self, index: str, retained_ids: Collection[str]) -> dict[str, str]:
        entries = (_index_entry(index, path) for path in self._store.paths(index))
        return {entry["id"]: entry["key"] for entry in entries if entry and entry["id"] in retained_ids}

    def _remove_files(self, retained_ids: list[str]) -> None:
        if self._keep_files:
            return
        whole = select(results.c.retained_id).where(results.c.retained_id.in_(retained_ids), results.c.seal != _NO_SEAL)
        with self._database.read() as connection:
            migrated = connection.scalars(whole).all()
        self._store.delete_many([result_path(one) for one in migrated])

    def _remove_indexes(self) -> None:
        for index in _INDEXES:
            for paths in batches(self._store.paths(index), 1_000):
                self._store.delete_many([path for path in paths if _index_entry(index, path)])
        remove_empty_folders(self._store, "retained")


def _free_moments(connection: Connection, wanted: list[Moment]) -> list[Moment]:
    """No two rows have the same microsecond, so a result whose own is taken gets the next that is free."""
    taken = set(connection.scalars(select(results.c.at).where(results.c.at.in_(wanted))))
    reserved = set(wanted)
    moments = []
    for own in wanted:
        at = own
        while at in taken or (at != own and (at in reserved or _is_taken(connection, at))):
            at += 1
        taken.add(at)
        moments.append(at)
    return moments


def _is_taken(connection: Connection, at: Moment) -> bool:
    return connection.scalar(select(results.c.at).where(results.c.at == at)) is not None


def _moment(text: str) -> Moment:
    at = moment_of(datetime.fromisoformat(text))
    if at < 0:
        raise ValueError("The time is before 1970.")
    return at


def _time_in(damaged: bytes) -> Moment | None:
    with suppress(ValueError, TypeError):
        if found := _TIME.search(damaged):
            return _moment(found[1].decode())
    return None


def _index_entry(index: str, path: str) -> re.Match[str] | None:
    return re.fullmatch(f"{index}/(?P<key>(?:[0-9a-f]{{2}})+)/(?P<id>r-[0-9a-f]{{32}})", path)
