"""Bring a database's tables up to this version's, with Alembic."""

from pathlib import Path

from sqlalchemy import Connection, inspect

from onnxplain.errors import Conflict
from onnxplain.storage.database.connections import Database

_REVISIONS = Path(__file__).with_name("revisions")
# Each file is named for its revision, and the names sort in order.
_KNOWN = sorted(path.stem for path in _REVISIONS.glob("r*.py"))


def upgrade_schema(database: Database) -> None:
    """It is one transaction, so a crash leaves the old schema, and of several replicas one does the work."""
    with database.write() as connection:
        revision = _revision(connection)
        if revision not in (None, *_KNOWN):
            raise Conflict(
                "The database was written by a later version, and was left as it is. Run that version.",
                code="unknown_store_format",
            )
        if revision != _KNOWN[-1]:
            _run_alembic(connection)


def _revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    revision: str | None = connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()
    return revision


def _run_alembic(connection: Connection) -> None:
    from alembic import command, config  # slow to import, and most starts have nothing to upgrade

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(_REVISIONS.parent).replace("%", "%%"))
    settings.set_main_option("path_separator", "newline")
    settings.set_main_option("version_locations", str(_REVISIONS).replace("%", "%%"))
    command.upgrade(settings, "head")
