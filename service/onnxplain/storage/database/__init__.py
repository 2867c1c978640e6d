"""The database: SQLite or PostgreSQL, for whatever needs a transaction or a query."""

from onnxplain.storage.database.connections import Database

__all__ = ["Database"]
