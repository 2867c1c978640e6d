"""Open the store and its database, as the server does when it starts."""

from typing import NamedTuple

from onnxplain.settings import Settings
from onnxplain.storage.database import Database
from onnxplain.storage.database.schema import upgrade_schema
from onnxplain.storage.store import Store


class Storage(NamedTuple):
    store: Store
    database: Database


def open_storage(settings: Settings) -> Storage:
    store = Store(settings.store)
    database = Database(settings.database_url or (store.folder or settings.data_dir) / "records.sqlite")
    upgrade_schema(database)
    return Storage(store, database)
