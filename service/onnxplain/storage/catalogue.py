"""Which models are held, and what their names point at.

A model's archive is stored before its row is written, and removed after its row is gone. So a crash can leave a file
that nothing refers to, but never a name or a retained result without its model.
"""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, select

from onnxplain.contract.records import Name, Naming
from onnxplain.errors import Conflict, Damaged, NotFound, listing
from onnxplain.storage.database import Database, tables
from onnxplain.storage.database.seals import is_sealed, sealed
from onnxplain.storage.database.tables import models, name_history, names, now, time_of
from onnxplain.storage.events import Subject, record_events
from onnxplain.storage.models import archive_path, no_such_model
from onnxplain.storage.store import Store

_HELD = select(models.c.id).where(models.c.id == bindparam("model_id"))
_LAST_NAMING = (
    select(name_history).where(name_history.c.name == bindparam("name")).order_by(name_history.c.number.desc()).limit(1)
)


class Held(NamedTuple):
    """A model's names."""

    now: list[str]
    ever: set[str]


class Catalogue:
    """Every method blocks. `key` is the name of the key that asks, for the audit trail."""

    def __init__(self, database: Database, store: Store) -> None:
        self._database = database
        self._store = store

    def holds(self, model_id: str) -> bool:
        with self._database.read() as connection:
            return is_held(connection, model_id)

    def target(self, name: str) -> str | None:
        with self._database.read() as connection:
            return self._target(connection, name)

    def has_history(self, name: str) -> bool:
        with self._database.read() as connection:
            return connection.execute(_LAST_NAMING, {"name": name}).first() is not None

    def names(self, model_id: str | None = None) -> dict[str, Held]:
        """Return the names of every model that is held, or of the one given."""
        current = select(models.c.id, names.c.name).outerjoin(names).order_by(names.c.name)
        past = select(name_history.c.model_id, name_history.c.name).distinct()
        if model_id is not None:
            current = current.where(models.c.id == model_id)
            past = past.where(name_history.c.model_id == model_id)
        held: dict[str, Held] = {}
        ever = defaultdict(set)
        with self._database.read() as connection:
            for one, name in connection.execute(past):
                ever[one].add(name)
            for one, name in connection.execute(current):
                own = held.setdefault(one, Held(now=[], ever=ever[one]))
                if name is not None:
                    own.now.append(name)
        return held

    def history(self, name: str) -> Name | None:
        query = select(name_history).where(name_history.c.name == name).order_by(name_history.c.number)
        with self._database.read() as connection:
            target = self._target(connection, name)
            rows = connection.execute(query).all()
        history = []
        damaged = []
        for row in rows:
            if is_sealed(self._store.secret, name_history, row):
                history.append(Naming(id=row.model_id, at=row.at and time_of(row.at), key=row.key))
            else:
                damaged.append(row.number)
        return Name(name=name, id=target, history=history, damaged=damaged) if rows else None

    def add(self, model_id: str, archive: Path, name: str | None, key: str) -> str | None:
        """Hold a model whose archive has been stored, and name it. Return the id that the name pointed at before."""
        with self._database.write() as connection:
            if not is_held(connection, model_id):
                if not self._store.exists(archive_path(model_id)):  # A deletion came between.
                    self._store.put_file(archive_path(model_id), archive)
                connection.execute(models.insert().values(id=model_id))
            record_events(connection, self._store.secret, key, "upload", [Subject(model_id, model_id, name)])
            return None if name is None else self._point(connection, name, model_id, key)

    def point(self, name: str, model_id: str, key: str) -> str | None:
        """Point a name at a model. Return the id that it pointed at before."""
        with self._database.write() as connection:
            if not is_held(connection, model_id):
                raise no_such_model(model_id)
            return self._point(connection, name, model_id, key)

    def remove_name(self, name: str, key: str) -> None:
        with self._database.write() as connection:
            model_id = _listed_target(connection, name)
            if model_id is None:
                raise no_such_name(name)
            self._remove_name(connection, name, model_id, key)

    def delete(self, model_id: str, key: str) -> None:
        """Remove a model and the names that point at it, unless retained results need it."""
        with self._database.write() as connection:
            if not is_held(connection, model_id):
                raise no_such_model(model_id)
            _refuse_if_needed(connection, model_id)
            own = connection.scalars(select(names.c.name).where(names.c.model_id == model_id)).all()
            for name in own:
                self._remove_name(connection, name, model_id, key)
            connection.execute(models.delete().where(models.c.id == model_id))
            record_events(
                connection, self._store.secret, key, "delete", [Subject(model_id, model_id, next(iter(own), None))]
            )
        self._remove_files(model_id)

    def remove_leftovers(self) -> None:
        """Remove the files of the models whose deletion a crash cut short."""
        events = tables.events
        unheld = set(self._store.children("models")).difference(self.names())
        deleted = select(events.c.subject).where(events.c.action == "delete", events.c.subject.in_(unheld))
        with self._database.read() as connection:
            leftovers = set(connection.scalars(deleted)) if unheld else set()
        for model_id in leftovers:
            self._remove_files(model_id)

    def _remove_files(self, model_id: str) -> None:
        with self._database.write() as connection:  # so that no upload of the same model can commit meanwhile
            if not is_held(connection, model_id):
                self._store.delete(*self._store.paths(f"models/{model_id}"))

    def _target(self, connection: Connection, name: str) -> str | None:
        """A name points at what the last entry of its history says, which is sealed."""
        model_id = _listed_target(connection, name)
        last = connection.execute(_LAST_NAMING, {"name": name}).first()
        if last is None and model_id is None:
            return None
        if last is None or last.model_id != model_id or not is_sealed(self._store.secret, name_history, last):
            raise Damaged(f"The name {name!r} fails its seal. Point it at its model again to mend it.")
        return model_id

    def _point(self, connection: Connection, name: str, model_id: str, key: str) -> str | None:
        with suppress(Damaged):
            if self._target(connection, name) == model_id:
                return model_id
        before = _listed_target(connection, name)
        self._set_target(connection, name, model_id, key)
        record_events(connection, self._store.secret, key, "name", [Subject(name, model_id, name)])
        return before

    def _remove_name(self, connection: Connection, name: str, model_id: str, key: str) -> None:
        self._set_target(connection, name, None, key)
        record_events(connection, self._store.secret, key, "delete", [Subject(name, model_id, name)])

    def _set_target(self, connection: Connection, name: str, model_id: str | None, key: str) -> None:
        connection.execute(names.delete().where(names.c.name == name))
        if model_id is not None:
            connection.execute(names.insert().values(name=name, model_id=model_id))
        entry = sealed(self._store.secret, name_history, name=name, model_id=model_id, at=now(), key=key)
        connection.execute(name_history.insert(), entry)


def is_held(connection: Connection, model_id: str) -> bool:
    return connection.scalar(_HELD, {"model_id": model_id}) is not None


def no_such_name(name: str) -> NotFound:
    return NotFound(f"There is no name {name[:100]!r}. GET /v1/models lists them.", code="name_not_found")


def _listed_target(connection: Connection, name: str) -> str | None:
    model_id: str | None = connection.scalar(select(names.c.model_id).where(names.c.name == name))
    return model_id


def _refuse_if_needed(connection: Connection, model_id: str) -> None:
    results = tables.results
    retained = connection.scalars(select(results.c.retained_id).where(results.c.model_id == model_id).limit(3)).all()
    if retained:
        raise Conflict(
            f"Retained results need this model to be verified, such as {listing(retained)}. Find them with "
            "POST /v1/explanations/search, and erase them first.",
            code="model_in_use",
        )
    jobs = tables.jobs
    is_retaining = jobs.c.retained_rows.is_not(None) & jobs.c.ended_at.is_(None)
    if connection.scalar(select(jobs.c.id).where(jobs.c.model_id == model_id, is_retaining).limit(1)):
        raise Conflict("A job is about to retain results of this model. Cancel it first.", code="model_in_use")
