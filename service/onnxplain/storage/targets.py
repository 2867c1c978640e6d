"""What every name and id stands for, and two ways to learn that it has changed: the database, and the store.

A *generation* is the number of an event. Every change to a name or a model is one, and they commit in order.
"""

from typing import NamedTuple

from sqlalchemy import bindparam, func, select, true

from onnxplain.storage.database import Database
from onnxplain.storage.database.seals import is_sealed
from onnxplain.storage.database.tables import events, models, name_history, names
from onnxplain.storage.store import Store

_ANNOUNCEMENTS = "name-changes"
_CHANGES = select(events.c.number).where(events.c.action != "erase")
_LAST_CHANGE = _CHANGES.order_by(events.c.number.desc()).limit(1)
_LATER_CHANGE = _CHANGES.where(events.c.number > bindparam("generation")).order_by(events.c.number).limit(1)
_GENERATION = select(func.coalesce(func.max(events.c.number), 0).label("generation")).subquery()
_ENTRIES = name_history.alias()
_LAST_ENTRY = select(func.max(_ENTRIES.c.number)).where(_ENTRIES.c.name == names.c.name).correlate(names)
# One statement, so that it takes one round trip.
_TARGETS = select(_GENERATION.c.generation, models.c.id, name_history).select_from(
    _GENERATION.outerjoin(models, true())
    .outerjoin(names, names.c.model_id == models.c.id)
    .outerjoin(name_history, name_history.c.number == _LAST_ENTRY.scalar_subquery())
)


class Targets(NamedTuple):
    generation: int
    model_ids: dict[str, str]  # by name, and by id. A name that fails its seal is left out.


class TargetReader:
    """Every method blocks."""

    def __init__(self, database: Database, store: Store) -> None:
        self._database = database
        self._store = store

    def read(self) -> Targets:
        rows = self._database.query(_TARGETS)
        model_ids = {row.id: row.id for row in rows if row.id}
        for row in rows:
            if row.name and row.model_id == row.id and is_sealed(self._store.secret, name_history, row):
                model_ids[row.name] = row.id
        return Targets(rows[0].generation, model_ids)

    def has_changed(self, generation: int) -> bool:
        return bool(self._database.query(_LATER_CHANGE, generation=generation))

    def announce(self) -> None:
        """Put the generation of the last change in the store, for the replicas that cannot reach the database."""
        generation = self._last_change()
        self._store.put(_path(generation), b"")
        self._store.delete(*(_path(other) for other in self._announcements() if other < generation))

    def announced(self) -> int:
        return max(self._announcements(), default=0)

    def drop_unknown_announcements(self) -> None:
        """A database that was restored, or replaced, is behind its store."""
        if announcements := self._announcements():
            generation = self._last_change()
            self._store.delete(*(_path(other) for other in announcements if other > generation))

    def _last_change(self) -> int:
        return max((row.number for row in self._database.query(_LAST_CHANGE)), default=0)

    def _announcements(self) -> list[int]:
        files = (path.rpartition("/")[2] for path in self._store.paths(_ANNOUNCEMENTS))
        return [int(file) for file in files if file.isdecimal()]


def _path(generation: int) -> str:
    return f"{_ANNOUNCEMENTS}/{generation}"
