"""Rows that hold a MAC of their values, so that one that is damaged or edited is found out."""

import hashlib
import hmac
import json
from typing import Any

from sqlalchemy import Row, Table

_SEAL_SIZE = 20
_UNSEALED = ("number", "seal")  # The database gives a row its number.


def sealed(secret: bytes, table: Table, **values: Any) -> dict[str, Any]:
    """Return a row to insert: these values, null in any other column, and their seal."""
    row = {column.name: values.get(column.name) for column in table.c if column.name not in _UNSEALED}
    text = json.dumps([table.name, row], sort_keys=True, default=_tagged)
    seal = hashlib.blake2b(text.encode(), key=secret, digest_size=_SEAL_SIZE, person=b"row").digest()
    return row | {"seal": seal}


def is_sealed(secret: bytes, table: Table, row: Row[Any]) -> bool:
    """SQLite lets an edit put a value of any type in any column."""
    return isinstance(row.seal, bytes) and hmac.compare_digest(row.seal, sealed(secret, table, **row._asdict())["seal"])


def _tagged(value: bytes) -> dict[str, str]:
    return {"bytes": value.hex()}
