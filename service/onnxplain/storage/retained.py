"""Retained results: each as it was returned, sealed together with its time, its key and its names."""

import hashlib
import hmac
import json
import re
import secrets
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, NamedTuple

import orjson
from sqlalchemy import ColumnElement, Connection, Row, Text, bindparam, cast, exists, select

from onnxplain.errors import Damaged, InvalidRequest
from onnxplain.storage.catalogue import is_held
from onnxplain.storage.database import Database
from onnxplain.storage.database.clock import next_moment
from onnxplain.storage.database.seals import is_sealed, sealed
from onnxplain.storage.database.tables import DAY, Moment, facets, now, postings, receipts, results, time_of
from onnxplain.storage.events import Subject, record_events
from onnxplain.storage.models import no_such_model
from onnxplain.storage.result_index import ANY, Facet, Filter, Posting, ResultIndex, first_moments

_RECEIPT_LIFETIME = 2 * DAY
_FIXED_ROW_BYTES = 40  # the header, the time and the seal
_PAGE_BYTES = 32 * 2**20
_INSERT = results.insert()
# These are read as text, whatever an edit has made of them, so that damage in one row cannot fail the query.
_TEXTS = ("retained_id", "key", "model_id", "names")
_ROWS = select(*(cast(column, Text).label(column.name) if column.name in _TEXTS else column for column in results.c))
_BY_ID = _ROWS.where(results.c.retained_id == bindparam("retained_id"))


def new_retained_id() -> str:
    return f"r-{secrets.token_hex(16)}"


def is_retained_id(text: str) -> bool:
    return bool(re.fullmatch("r-[0-9a-f]{32}", text))


class Origin(NamedTuple):
    """Who made a result, with which model, and under which names. Only a migrated result has several."""

    model_id: str
    names: list[str]
    key: str | None


@dataclass(frozen=True)
class Prepared:
    """A result that is ready to be written, so that the slow part is done before its turn to write."""

    retained_id: str
    origin: Origin
    body: bytes  # compressed
    reference_hash: bytes | None
    facets: list[Facet]
    output: float


@dataclass(frozen=True)
class Retained:
    retained_id: str
    at: Moment
    origin: Origin
    result: bytes | None  # None if it fails its seal

    @property
    def retained_at(self) -> datetime:
        return time_of(self.at)

    def whole(self) -> bytes:
        if self.result is None:
            raise Damaged(
                f"The retained result {self.retained_id} fails its seal. Restore it from a backup, or erase it."
            )
        return self.result


class Page(NamedTuple):
    found: list[Retained]  # oldest first
    next: Moment | None  # that of the last, if there are more


class Receipt(NamedTuple):
    """What a retaining call with an Idempotency-Key was answered with."""

    model_id: str
    retained_ids: list[str]


class Repeat(NamedTuple):
    """What tells a repeat of a call from a new one."""

    key_hash: bytes  # of the key's holder and its Idempotency-Key
    call_hash: bytes


class Retention:
    """Every method blocks."""

    def __init__(self, database: Database, secret: bytes) -> None:
        self._database = database
        self._secret = secret
        self._index = ResultIndex(database)

    def prepare(self, retained_id: str, result: bytes, origin: Origin) -> Prepared:
        fields = orjson.loads(result)
        reference = fields.get("reference")
        return Prepared(
            retained_id=retained_id,
            origin=origin,
            body=zlib.compress(result),
            reference_hash=self._reference_hash(reference) if reference else None,
            facets=_facets_of(fields, origin),
            output=(fields.get("output") or {}).get("value") or 0.0,
        )

    def repeat(self, holder: str, idempotency_key: str, call: Any) -> Repeat:
        return Repeat(self._hash(b"idempotency", [holder, idempotency_key]), self._hash(b"call", call))

    def receipt(self, repeat: Repeat) -> Receipt | None:
        with self._database.read() as connection:
            return self._receipt(connection, repeat)

    def keep(self, prepared: Sequence[Prepared], model_id: str, repeat: Repeat | None = None) -> Receipt | None:
        """Store one call's results in one transaction. For a repeat, store nothing and return the first's receipt."""
        with self._database.write() as connection:
            if repeat is not None:
                if first := self._receipt(connection, repeat):
                    return first
                retained_ids = " ".join(one.retained_id for one in prepared)
                values = {**repeat._asdict(), "at": now(), "model_id": model_id, "retained_ids": retained_ids}
                connection.execute(receipts.insert(), sealed(self._secret, receipts, **values))
            self.add(connection, prepared, model_id)
        return None

    def add(self, connection: Connection, prepared: Sequence[Prepared], model_id: str) -> None:
        """Store results of one model as of now, within the caller's write transaction."""
        if not is_held(connection, model_id):
            raise no_such_model(model_id)
        start = next_moment(connection, results.c.at)
        self.insert(connection, prepared, range(start, start + len(prepared)))

    def insert(self, connection: Connection, prepared: Sequence[Prepared], moments: Sequence[Moment]) -> None:
        """Store results at moments that no other has, within the caller's write transaction."""
        ids = self._index.ids_of(connection, {facet for one in prepared for facet in one.facets})
        rows = []
        added = []
        for one, at in zip(prepared, moments, strict=True):
            body = one.body + self._database.padding(_row_size(one))  # zlib stops at the end of its own data.
            rows.append(
                {
                    "at": at,
                    "retained_id": one.retained_id,
                    **one.origin._asdict(),
                    "reference_hash": one.reference_hash,
                    "posted_at": at,
                    "seal": self._seal(one.retained_id, at, one.origin, one.reference_hash, body),
                    "body": body,
                }
            )
            added += [Posting(ids[facet], at, one.output) for facet in one.facets]
        if rows:
            connection.execute(_INSERT, rows)
            self._index.add(connection, added)

    def get(self, *retained_ids: str) -> list[Retained | None]:
        with self._database.read() as connection:
            rows = [connection.execute(_BY_ID, {"retained_id": one}).first() for one in retained_ids]
        return [self._opened(row) if row else None for row in rows]

    def search(self, wanted: Filter, reference: str | None, count: int) -> Page:
        with self._database.read() as connection:
            if reference is None:
                moments = first_moments(connection, wanted, count + 1)
            else:
                moments = self._by_reference(connection, wanted, reference, count + 1)
            found = self._read_page(connection, moments[:count])
            is_cut = sum(len(one.result or b"") for one in found) > _PAGE_BYTES
            covered = [at for at in moments[:count] if not is_cut or at <= found[-1].at]
            if missing := set(covered).difference(one.at for one in found):
                moved = _ROWS.where(results.c.at != results.c.posted_at, results.c.posted_at.in_(missing))
                found += map(self._opened, connection.execute(moved))
        matched = [_as_matched(one, wanted) for one in found]
        return Page(matched, covered[-1] if len(moments) > len(covered) else None)

    def erase(self, retained_id: str, key: str) -> None:
        self._erase(results.c.retained_id == retained_id, key, count=1)

    def erase_before(self, moment: Moment, count: int) -> list[Retained]:
        """Erase the oldest results that were retained before a moment, and return them."""
        return self._erase(results.c.at < moment, None, count)

    def drop_old_receipts(self) -> None:
        with self._database.write() as connection:
            connection.execute(receipts.delete().where(receipts.c.at < now() - _RECEIPT_LIFETIME))

    def _erase(self, which: ColumnElement[bool], key: str | None, count: int) -> list[Retained]:
        with self._database.write() as connection:
            rows = connection.execute(_ROWS.where(which).order_by(results.c.at).limit(count)).all()
            erased = list(map(self._opened, rows))
            subjects = []
            for row, one in zip(rows, erased, strict=True):
                is_trusted = self._is_sealed(row, one.origin)
                at = row.at if is_trusted else row.posted_at
                self._index.remove(connection, at, row.model_id if is_trusted else None)
                subjects.append(Subject(row.retained_id, row.model_id, next(iter(one.origin.names), None)))
            connection.execute(results.delete().where(results.c.at.in_([row.at for row in rows])))
            record_events(connection, self._secret, key, "erase", subjects)
        if rows:
            self._database.drop_deleted_copies()
        return erased

    def _receipt(self, connection: Connection, repeat: Repeat) -> Receipt | None:
        first = connection.execute(select(receipts).where(receipts.c.key_hash == repeat.key_hash)).first()
        if first is None:
            return None
        if not is_sealed(self._secret, receipts, first):
            raise Damaged(
                "The record of this Idempotency-Key fails its seal. Search for the first call's results by their "
                "references, or send a new key to retain them again."
            )
        if first.call_hash != repeat.call_hash:
            raise InvalidRequest(
                "This Idempotency-Key was used for another request. Send a new key with each new request.",
                code="idempotency_conflict",
            )
        return Receipt(first.model_id, first.retained_ids.split())

    def _read_page(self, connection: Connection, moments: Sequence[Moment]) -> list[Retained]:
        """Read results in order, up to the one that makes the page too large."""
        found = []
        size = 0
        with connection.execute(_ROWS.where(results.c.at.in_(moments)).order_by(results.c.at)) as rows:
            for row in rows:
                found.append(self._opened(row))
                size += len(found[-1].result or b"")
                if size > _PAGE_BYTES:
                    break
        return found

    def _by_reference(self, connection: Connection, wanted: Filter, reference: str, count: int) -> list[Moment]:
        """A reference has few results, so each is looked up in the postings."""
        passing = select(facets.c.id).where(wanted.on_facets())
        is_posted = exists().where(postings.c.facet.in_(passing), postings.c.at == results.c.posted_at)
        query = (
            select(results.c.posted_at)
            .where(results.c.reference_hash == self._reference_hash(reference))
            .where(results.c.posted_at >= wanted.period.start, results.c.posted_at < wanted.period.stop, is_posted)
            .order_by(results.c.posted_at)
        )
        return list(connection.scalars(query.limit(count)))

    def _opened(self, row: Row[Any]) -> Retained:
        origin = Origin(row.model_id, _names(row.names), row.key)
        is_whole = row.at == row.posted_at and self._is_sealed(row, origin)
        return Retained(row.retained_id, row.at, origin, zlib.decompress(row.body) if is_whole else None)

    def _is_sealed(self, row: Row[Any], origin: Origin) -> bool:
        try:
            seal = self._seal(row.retained_id, row.at, origin, row.reference_hash, row.body)
            return hmac.compare_digest(seal, row.seal)
        except TypeError, AttributeError:  # SQLite lets an edit change a value's type.
            return False

    def _seal(self, retained_id: str, at: Moment, origin: Origin, reference_hash: bytes | None, body: bytes) -> bytes:
        facts = orjson.dumps([retained_id, at, *origin, reference_hash and reference_hash.hex()])
        return hashlib.blake2b(facts + body, key=self._secret, digest_size=20, person=b"seal").digest()

    def _reference_hash(self, reference: str) -> bytes:
        """Hash as store format 1 did, whose index says which reference a damaged result had."""
        text = reference.encode(errors="surrogatepass")
        return hashlib.blake2b(text, key=self._secret, digest_size=20, person=b"reference").digest()

    def _hash(self, purpose: bytes, value: Any) -> bytes:
        """Hash with the store's secret, so that nobody can find what was hashed by guessing."""
        text = json.dumps(value, sort_keys=True).encode()
        return hashlib.blake2b(text, key=self._secret, digest_size=20, person=purpose).digest()


def _row_size(one: Prepared) -> int:
    texts = [one.retained_id, one.origin.key or "", one.origin.model_id, json.dumps(one.origin.names)]
    return _FIXED_ROW_BYTES + len("".join(texts).encode()) + len(one.reference_hash or b"") + len(one.body)


def _facets_of(fields: dict[str, Any], origin: Origin) -> list[Facet]:
    task = fields["provenance"]["task"]
    outcome = fields.get("outcome") or fields.get("decision") or ANY
    given = (reason["code"].replace("\0", "\ufffd") for reason in fields.get("reasons") or [])
    codes = dict.fromkeys([ANY, *given])  # PostgreSQL's text cannot hold a NUL.
    return [Facet(name, origin.model_id, task, outcome, code) for name in [ANY, *origin.names] for code in codes]


def _as_matched(retained: Retained, wanted: Filter) -> Retained:
    """The index is not sealed, so a result that it gave for a filter which the result does not pass is damaged."""
    if retained.result is None or any(map(wanted.takes, _facets_of(orjson.loads(retained.result), retained.origin))):
        return retained
    return replace(retained, result=None)


def _names(text: str) -> list[str]:
    """Read a JSON list. A damaged one is empty, and the seal then fails."""
    try:
        return [name for name in orjson.loads(text) if isinstance(name, str) and "\0" not in name]
    except ValueError, TypeError:
        return []
