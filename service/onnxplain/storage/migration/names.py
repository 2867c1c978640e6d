"""Models and names. In format 1 a model was held while its archive was stored, and each name was a file:

names/HASH.json     {"name": ..., "ids": [...]}: the ids that it stood for, and last "" if that model was deleted
"""

import hashlib
import re
from collections import defaultdict
from typing import Annotated

from pydantic import BaseModel, Field, ValidationError
from sqlalchemy import Connection, select

from onnxplain.logs import log
from onnxplain.storage.binding import read_fact, write_fact
from onnxplain.storage.catalogue import is_held
from onnxplain.storage.database import Database
from onnxplain.storage.database.seals import sealed
from onnxplain.storage.database.tables import models, name_history, names
from onnxplain.storage.migration.files import MODEL_ID, read, remove_empty_folders, report
from onnxplain.storage.models import archive_path
from onnxplain.storage.store import Store

# The names that each model has had, in format 1.
NamesByModel = dict[str, list[str]]


class _OldName(BaseModel):
    name: str
    ids: list[Annotated[str, Field(pattern=f"^$|{MODEL_ID}")]] = Field(min_length=1)

    @property
    def path(self) -> str:
        return f"names/{hashlib.sha256(self.name.encode()).hexdigest()}.json"


def migrate_models(store: Store, database: Database) -> None:
    """This is done once, since later an archive with no row is what a deletion left."""
    with database.write() as connection:
        if read_fact(connection, "models_migrated") is None:
            for model_id in store.children("models"):
                if re.fullmatch(MODEL_ID, model_id) and store.exists(archive_path(model_id)):
                    connection.execute(models.insert().values(id=model_id))
            write_fact(connection, "models_migrated")


def migrate_names(store: Store, database: Database, *, keep_files: bool) -> NamesByModel:
    found = [old for path in store.paths("names") if (old := _read_name(store, path))]
    by_model = defaultdict(list)
    with database.write() as connection:
        known = set(connection.scalars(select(name_history.c.name).distinct()))
        for old in found:
            if old.name not in known:
                _insert(connection, store.secret, old)
        migrated = select(name_history.c.model_id, name_history.c.name).where(name_history.c.at.is_(None))
        for model_id, name in connection.execute(migrated.distinct().order_by(name_history.c.name)):
            by_model[model_id].append(name)
    if not keep_files:
        store.delete_many([old.path for old in found])
        remove_empty_folders(store, "names")
    return by_model


def _read_name(store: Store, path: str) -> _OldName | None:
    stored = read(store, path)
    if stored is None:  # Another replica has migrated it.
        return None
    try:
        old = _OldName.model_validate_json(stored)
    except ValidationError:
        old = None
    if old is None or old.path != path:
        report(path, "It cannot be read as a name.")
        return None
    return old


def _insert(connection: Connection, secret: bytes, old: _OldName) -> None:
    history = [model_id or None for model_id in old.ids]
    target = history[-1]
    if target and is_held(connection, target):
        connection.execute(names.insert().values(name=old.name, model_id=target))
    elif target:
        log("name_without_model", "warning", name=old.name, model_id=target)
        history.append(None)
    entries = [sealed(secret, name_history, name=old.name, model_id=model_id) for model_id in history]
    connection.execute(name_history.insert(), entries)
