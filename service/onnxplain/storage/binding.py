"""Which database a store's records are in. Neither is of any use with another, so each names the other.

The database has an id, and the store's id, in its table `facts`. The store has a file `databases/NUMBER.json` for each
database that it has had, and the last one counts. Each is written once, so of two servers that race, one wins.
"""

import secrets
from typing import Literal

from pydantic import BaseModel, ValidationError
from sqlalchemy import Connection, select

from onnxplain.errors import Conflict
from onnxplain.storage.database import Database
from onnxplain.storage.database.tables import facts
from onnxplain.storage.store import Store

Kind = Literal["SQLite", "PostgreSQL"]
Fact = Literal[
    "database_id",
    "store_id",
    "migrated",  # there once all that format 1 held is in the database
    "models_migrated",
    "last_erasure_swept",  # the number of an event
]


class Binding(BaseModel):
    number: int
    database_id: str
    kind: Kind
    copied_from: str | None = None  # the id of the SQLite database that it took over from


def read_binding(store: Store) -> Binding | None:
    binding = None
    number = 0
    while (stored := store.get(_path(number))) is not None:
        try:
            binding = Binding.model_validate_json(stored)
        except ValidationError:
            raise wrong_database(
                f"The file {_path(number)} of the store at {store.location} is damaged. It says which database is the "
                "store's. Restore it from a backup, or remove it and start with the same database as before."
            ) from None
        number += 1
    return binding


def bind(store: Store, before: Binding | None, database_id: str, kind: Kind, copied_from: str | None = None) -> None:
    """Make a database the store's, unless another has become so since `before` was read."""
    number = before.number + 1 if before else 0
    binding = Binding(number=number, database_id=database_id, kind=kind, copied_from=copied_from)
    store.create(_path(number), binding.model_dump_json().encode())
    winner = read_binding(store)
    if winner != binding:
        raise not_its_database(store, winner)


def identify(database: Database) -> str:
    """Return a database's id, and give it one if it is new."""
    with database.write() as connection:
        database_id = read_fact(connection, "database_id")
        if database_id is None:
            database_id = secrets.token_hex(16)
            write_fact(connection, "database_id", database_id)
    return database_id


def read_fact(connection: Connection, name: Fact) -> str | None:
    value: str | None = connection.scalar(select(facts.c.value).where(facts.c.name == name))
    return value


def write_fact(connection: Connection, name: Fact, value: str = "") -> None:
    connection.execute(facts.delete().where(facts.c.name == name))
    connection.execute(facts.insert().values(name=name, value=value))


def id_to_replace(binding: Binding | None) -> str:
    """Return what ONNXPLAIN_REPLACE_DATABASE must be. It names one database, so it is harmless if it is left set."""
    return binding.database_id if binding else "unknown"


def not_its_database(store: Store, binding: Binding | None) -> Conflict:
    if binding is None:
        advice = "a database that this server was not given. Set --database-url or --data-dir as it was before."
    elif binding.kind == "PostgreSQL":
        advice = "a PostgreSQL database that this server was not given. Set --database-url to it, or restore it."
    else:
        advice = (
            "a SQLite file that is not in this server's data folder. Set --data-dir to the folder that has it, or "
            "restore it. Several machines need PostgreSQL: set --database-url on each, and first start the one that "
            "has the file."
        )
    return wrong_database(
        f"The names and retained results of the store at {store.location} are in {advice} If that database is lost "
        f"for good, set ONNXPLAIN_REPLACE_DATABASE={id_to_replace(binding)} to go on with what the store holds."
    )


def wrong_database(message: str) -> Conflict:
    return Conflict(message, code="wrong_database")


def _path(number: int) -> str:
    return f"databases/{number}.json"
