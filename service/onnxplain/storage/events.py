"""The audit trail. An event is written in the transaction that does the thing, and is never changed or removed."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, or_, select

from onnxplain.contract.records import Action, Event, Events
from onnxplain.storage.database import Database
from onnxplain.storage.database.seals import is_sealed, sealed
from onnxplain.storage.database.tables import events, now, time_of

# The names and ids that a key is limited to, or None if it has every model.
Limit = Collection[str] | None


class Subject(NamedTuple):
    subject: str
    model_id: str | None
    name: str | None


def record_events(
    connection: Connection, secret: bytes, key: str | None, action: Action, subjects: Sequence[Subject]
) -> None:
    at = now()
    if subjects:
        connection.execute(
            events.insert(),
            [sealed(secret, events, at=at, key=key, action=action, **one._asdict()) for one in subjects],
        )


def read_events(database: Database, secret: bytes, limit: Limit, after: str, count: int) -> Events:
    """Return a page of the events that concern a limit's names and ids."""
    query = select(events).where(events.c.number > int(after or 0)).order_by(events.c.number).limit(count + 1)
    if limit is not None:
        query = query.where(or_(events.c.name.in_(limit), events.c.model_id.in_(limit)))
    with database.read() as connection:
        rows = connection.execute(query).all()
    damaged = [row.number for row in rows[:count] if not is_sealed(secret, events, row)]
    page = [
        Event(
            at=time_of(row.at),
            key=row.key,
            action=row.action,
            subject=row.subject,
            model_id=row.model_id,
            name=row.name,
        )
        for row in rows[:count]
        if row.number not in damaged
    ]
    return Events(events=page, damaged=damaged, next=str(rows[count - 1].number) if len(rows) > count else None)
