"""Retained results: each as it was returned, with empty files that index it by model and by reference."""

import hashlib
import heapq
import re
import secrets
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice
from typing import Any

import orjson

from onnxplain.errors import NotFound, OnnxplainError
from onnxplain.storage.models import archive_path
from onnxplain.storage.store import Store

_THREADS = 16  # Each read or write mostly waits, for the disk or for S3.

ResultFields = dict[str, Any]  # A result of any task, as parsed JSON.


@dataclass(frozen=True)
class Entry:
    retained_at: datetime
    result: ResultFields


@dataclass(frozen=True)
class SearchPage:
    entries: list[Entry]  # The oldest is first.
    next: str | None  # The `after` that gives the next page, if there is one.


def model_id_of(result: ResultFields) -> str:
    return str(result["provenance"]["model_id"])


def new_retained_id() -> str:
    return f"r-{secrets.token_hex(16)}"


def is_retained_id(text: str) -> bool:
    return bool(re.fullmatch("r-[0-9a-f]{32}", text))


class Retention:
    """Every method blocks. An index is written first and removed last, so no result is ever out of its reach."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def keep(self, model_id: str, results: list[bytes]) -> None:
        """Store all of the results, or raise and take back those that were stored."""
        try:
            with ThreadPoolExecutor(_THREADS) as writers:
                list(writers.map(self._write, results))
            if not self._store.exists(archive_path(model_id)):
                raise NotFound("The model was deleted during this request.", code="model_not_found")
        except OnnxplainError:
            for result in results:
                self.erase(orjson.loads(result))
            raise

    def get(self, retained_id: str) -> bytes | None:
        stored = self._store.get(_path(retained_id))
        return orjson.dumps(_parse_entry(stored).result) if stored else None

    def erase(self, result: ResultFields) -> None:
        self._store.delete(_path(result["retained_id"]), *self._index_paths(result))

    def search(self, reference: str | None, model_id: str | None, after: str, limit: int) -> SearchPage:
        """Return a page of the results that have this reference and this model, where each is given.

        Pages go by `retained_id`, from `after`.
        """
        index = self._by_reference(reference) if reference else _by_model(str(model_id))
        ids = heapq.nsmallest(limit + 1, (retained_id for retained_id in self._ids(index) if retained_id > after))
        with ThreadPoolExecutor(_THREADS) as readers:
            files = readers.map(self._store.get, map(_path, ids[:limit]))
            entries = [_parse_entry(stored) for stored in files if stored]
        if model_id is not None:
            entries = [entry for entry in entries if model_id_of(entry.result) == model_id]
        entries.sort(key=lambda entry: entry.retained_at)
        return SearchPage(entries, next=ids[limit - 1] if len(ids) > limit else None)

    def needing(self, model_id: str) -> list[str]:
        """Return the ids of a few of a model's results."""
        indexed = self._ids(_by_model(model_id))
        stored = (retained_id for retained_id in indexed if self._store.exists(_path(retained_id)))
        return list(islice(stored, 3))

    def _write(self, result: bytes) -> None:
        fields = orjson.loads(result)
        for path in self._index_paths(fields):
            self._store.put(path, b"")
        entry = {"retained_at": datetime.now(UTC), "result": orjson.Fragment(result)}
        self._store.put(_path(fields["retained_id"]), orjson.dumps(entry))

    def _ids(self, index: str) -> Iterator[str]:
        return (path.rpartition("/")[2] for path in self._store.paths(index))

    def _index_paths(self, result: ResultFields) -> list[str]:
        indexes = [_by_model(model_id_of(result))]
        if result["reference"]:
            indexes.append(self._by_reference(result["reference"]))
        return [f"{index}/{result['retained_id']}" for index in indexes]

    def _by_reference(self, reference: str) -> str:
        # A keyed hash, since paths reach the logs of S3 and of backups.
        digest = hashlib.blake2b(reference.encode(), key=self._store.secret, digest_size=20, person=b"reference")
        return f"retained/by-reference/{digest.hexdigest()}"


def _parse_entry(stored: bytes) -> Entry:
    fields = orjson.loads(stored)
    return Entry(datetime.fromisoformat(fields["retained_at"]), fields["result"])


def _by_model(model_id: str) -> str:
    return f"retained/by-model/{model_id}"


def _path(retained_id: str) -> str:
    return f"retained/results/{retained_id}.json"
