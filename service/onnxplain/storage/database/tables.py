"""The database's tables. A change here needs a new file in revisions/, which a test checks."""

from datetime import UTC, datetime, timedelta

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
    text,
)

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
DAY = timedelta(days=1) // _MICROSECOND

# Every time is a count of microseconds since 1970, in UTC.
Moment = int
# SQLite keeps rows in the order of a primary key only if its type is spelt INTEGER, which has 64 bits there.
_KEY = BigInteger().with_variant(Integer, "sqlite")
_IS_MOVED = text("at <> posted_at")

metadata = MetaData()

# What ties this database to one store.
facts = Table("facts", metadata, Column("name", Text, primary_key=True), Column("value", Text, nullable=False))

# A model is held while it has a row here. Its files are in the store.
models = Table("models", metadata, Column("id", Text, primary_key=True))

names = Table(
    "names",
    metadata,
    Column("name", Text, primary_key=True),
    Column("model_id", Text, ForeignKey("models.id"), nullable=False, index=True),
)

name_history = Table(
    "name_history",
    metadata,
    Column("number", _KEY, primary_key=True),
    Column("name", Text, nullable=False, index=True),
    Column("model_id", Text, index=True),  # null where the name was removed
    Column("at", BigInteger),  # null, like the key, where store format 1 did not record it
    Column("key", Text),
    Column("seal", LargeBinary, nullable=False),
)

events = Table(
    "events",
    metadata,
    Column("number", _KEY, primary_key=True),
    Column("at", BigInteger, nullable=False),
    Column("key", Text),
    Column("action", Text, nullable=False),
    Column("subject", Text, nullable=False),
    Column("model_id", Text),
    Column("name", Text),
    Column("seal", LargeBinary, nullable=False),
    Index("ix_events_name", "name", "number"),
)

results = Table(
    "results",
    metadata,
    Column("at", _KEY, primary_key=True, autoincrement=False),  # no two results have the same microsecond
    Column("retained_id", Text, nullable=False, unique=True),
    Column("key", Text),
    Column("model_id", Text, nullable=False),  # no foreign key, as a migrated result's model may have been lost
    Column("names", JSON, nullable=False),  # that it was made under
    Column("reference_hash", LargeBinary),
    Column("posted_at", BigInteger, nullable=False),  # a copy of `at`, by which a row is found if that is edited
    Column("seal", LargeBinary, nullable=False),
    Column("body", LargeBinary, nullable=False),  # its JSON, compressed
    Index("ix_results_reference", "reference_hash", "at"),
    Index("ix_results_model", "model_id"),
    Index("ix_results_moved", "posted_at", sqlite_where=_IS_MOVED, postgresql_where=_IS_MOVED),
)

# The next three are the index of results: see storage/result_index.py.
facets = Table(
    "facets",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("name", Text, nullable=False),
    Column("model_id", Text, nullable=False),
    Column("task", Text, nullable=False),
    Column("outcome", Text, nullable=False),
    Column("reason_code", Text, nullable=False),
    UniqueConstraint("name", "model_id", "task", "outcome", "reason_code", name="uq_facets"),
)

postings = Table(
    "postings",
    metadata,
    Column("facet", Integer, primary_key=True, autoincrement=False),
    Column("at", BigInteger, primary_key=True, autoincrement=False),
    Column("output", Double, nullable=False),
    sqlite_with_rowid=False,
)

daily_totals = Table(
    "daily_totals",
    metadata,
    Column("facet", Integer, primary_key=True, autoincrement=False),
    Column("day", Integer, primary_key=True, autoincrement=False),  # since 1970, in UTC
    Column("results", BigInteger, nullable=False),
    Column("output_sum", Double, nullable=False),
    sqlite_with_rowid=False,
)

# The retaining calls that had an Idempotency-Key. Both hashes are keyed, so neither gives an applicant away.
receipts = Table(
    "receipts",
    metadata,
    Column("key_hash", LargeBinary, primary_key=True),
    Column("call_hash", LargeBinary, nullable=False),
    Column("at", BigInteger, nullable=False, index=True),
    Column("model_id", Text, nullable=False),
    Column("retained_ids", Text, nullable=False),  # with spaces between
    Column("seal", LargeBinary, nullable=False),
)

# A job exists while it has a row here. Its manifest, rows and results are in the store, under its run.
jobs = Table(
    "jobs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("run", Text, nullable=False, unique=True),
    Column("model_id", Text, nullable=False),
    Column("key", Text),
    Column("created_at", BigInteger, nullable=False, index=True),
    Column("ended_at", BigInteger, index=True),
    Column("retained_rows", BigInteger),  # how far retaining has come; null if the job retains nothing
    Column("is_worded", Boolean, nullable=False),  # whether every row's JSON is stored
)

job_names = Table(
    "job_names",
    metadata,
    Column("job_id", Text, ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
    Column("name", Text, primary_key=True, index=True),
)

# The results that were erased while the cache was out of reach.
cache_erasures = Table("cache_erasures", metadata, Column("result_id", Text, primary_key=True))


def moment_of(time: datetime) -> Moment:
    return (time - _EPOCH) // _MICROSECOND


def time_of(moment: Moment) -> datetime:
    return _EPOCH + moment * _MICROSECOND


def now() -> Moment:
    return moment_of(datetime.now(UTC))
