"""The erasures that the cache has missed."""

import sqlalchemy as sa
from alembic import op

revision = "r0002_cache_erasures"
down_revision = "r0001_records"


def upgrade() -> None:
    op.create_table(
        "cache_erasures", sa.Column("result_id", sa.Text(), nullable=False), sa.PrimaryKeyConstraint("result_id")
    )
