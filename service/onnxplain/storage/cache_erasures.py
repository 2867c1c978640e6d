"""The results that were erased while the cache was out of reach, and that it may therefore still hold."""

from collections.abc import Collection

from sqlalchemy import select

from onnxplain.storage.database import Database
from onnxplain.storage.database.tables import cache_erasures


class CacheErasures:
    """Every method blocks."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def pending(self) -> set[str]:
        return {row.result_id for row in self._database.query(select(cache_erasures))}

    def is_pending(self, result_id: str) -> bool:
        return bool(self._database.query(select(cache_erasures).filter_by(result_id=result_id)))

    def add(self, result_ids: Collection[str]) -> None:
        insert = self._database.upsert(cache_erasures).on_conflict_do_nothing()
        with self._database.write() as connection:
            connection.execute(insert, [{"result_id": one} for one in result_ids])

    def remove(self, result_ids: Collection[str]) -> None:
        with self._database.write() as connection:
            connection.execute(cache_erasures.delete().where(cache_erasures.c.result_id.in_(result_ids)))
