"""Search, trends and erasure, beneath the API and against a plain list."""

import random
from collections import Counter, defaultdict
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta, timezone
from statistics import fmean
from typing import NamedTuple

import orjson
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import func, select

from onnxplain.errors import Damaged
from onnxplain.storage import retained
from onnxplain.storage.database import Database, tables
from onnxplain.storage.database.schema import upgrade_schema
from onnxplain.storage.database.tables import moment_of
from onnxplain.storage.models import ModelFiles, archive_path, has_sound_archive, read_archive
from onnxplain.storage.result_index import ANY, EVER, Filter, Scope
from onnxplain.storage.retained import Origin, Retention, new_retained_id
from onnxplain.storage.store import Store
from onnxplain.storage.trends import read_trends

MODELS = ["a" * 32, "b" * 32, "c" * 32]
NAMES = ["loans", "cards"]
CODES = ["R1", "R2", "R3", "rare"]
OUTCOMES = ["approve", "refer", "decline"]
TABLE_LEAF = 13  # the first byte of such a page of SQLite's
FIRST_DAY = datetime(2023, 12, 20, tzinfo=UTC)


class Kept(NamedTuple):
    time: datetime
    retained_id: str
    origin: Origin
    task: str
    outcome: str | None
    codes: list[str]
    reference: str | None
    output: float
    padding: str = ""

    def as_json(self):
        fields = {
            "retained_id": self.retained_id,
            "reference": self.reference,
            "provenance": {"task": self.task},
            "outcome": self.outcome,
            "reasons": [{"code": code} for code in self.codes],
            "output": {"value": self.output},
            "padding": self.padding,
        }
        return orjson.dumps(fields)

    def is_in(self, scope):
        return scope.name in (ANY, *self.origin.names) and scope.model_id in (None, self.origin.model_id)


def open_database(location):
    database = Database(location)
    upgrade_schema(database)
    with database.write() as connection:
        connection.execute(tables.models.insert(), [{"id": model_id} for model_id in MODELS])
    return closing(database)


@pytest.fixture
def database(database_url, tmp_path):
    with open_database(database_url or tmp_path / "records.sqlite") as database:
        yield database


def draw_time(rng):
    """Often midnight or a microsecond from it, and often on one crowded day."""
    day = FIRST_DAY + timedelta(days=rng.choice([12, rng.randrange(80), rng.randrange(80)]))
    time = day + timedelta(microseconds=rng.choice([-1, 0, 1, *rng.sample(range(tables.DAY), 4)]))
    return time.astimezone(timezone(timedelta(minutes=rng.choice([0, -480, 345, 840]))))


def draw_results(rng, count):
    kept = []
    for time in sorted({draw_time(rng) for _ in range(count)}):
        origin = Origin(rng.choice(MODELS), rng.sample(NAMES, rng.choice([0, 1, 1, 2])), "key")
        is_decision = rng.random() < 0.8
        task = "decisions" if is_decision else "attributions"
        outcome = rng.choice(OUTCOMES) if is_decision else None
        codes = rng.choices(CODES, [20, 20, 20, 1], k=rng.randrange(4) * is_decision)
        reference = rng.choice([None, "often", f"ref-{rng.randrange(20)}"])
        kept.append(Kept(time, new_retained_id(), origin, task, outcome, codes, reference, rng.random()))
    return kept


def insert(retention, connection, kept):
    prepared = [retention.prepare(one.retained_id, one.as_json(), one.origin) for one in kept]
    retention.insert(connection, prepared, [moment_of(one.time) for one in kept])


def draw_scope(rng):
    return Scope(rng.choice([ANY, *NAMES]), rng.choice([None, None, *MODELS]))


def draw_period(rng, kept):
    """Return its first time and the first that it leaves out. Either may be a result's own."""
    ends = [draw_time(rng), draw_time(rng), rng.choice(kept).time, rng.choice(kept).time]
    ends += [datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)]
    return sorted(rng.sample(ends, 2))


def all_pages(retention, wanted, reference, count):
    pages = [retention.search(wanted, reference, count)]
    while pages[-1].next is not None:
        rest = range(pages[-1].next + 1, wanted.period.stop)
        later = Filter(wanted.scopes, rest, wanted.task, wanted.outcome, wanted.reason_code)
        pages.append(retention.search(later, reference, count))
    return [[one.result for one in page.found] for page in pages]


def check_a_search(rng, retention, kept):
    scopes = [draw_scope(rng) for _ in range(rng.choice([1, 1, 2, 3]))]
    start, stop = draw_period(rng, kept)
    task = rng.choice([None, None, None, "decisions", "attributions"])
    outcome = rng.choice([None] * 6 + OUTCOMES)
    code = rng.choice([ANY] * 8 + CODES)
    reference = rng.choice([None] * 5 + ["often", "ref-3"])
    count = rng.choice([3, 20, 1_000])
    expected = [
        one.as_json()
        for one in kept
        if any(map(one.is_in, scopes))
        and start <= one.time < stop
        and task in (None, one.task)
        and outcome in (None, one.outcome)
        and code in (ANY, *one.codes)
        and reference in (None, one.reference)
    ]
    wanted = Filter(scopes, range(moment_of(start), moment_of(stop)), task, outcome, code)
    pages = [expected[first : first + count] for first in range(0, len(expected), count)]
    assert all_pages(retention, wanted, reference, count) == (pages or [[]])
    return len(expected)


def period_start(time, every):
    day = time.astimezone(UTC).date()
    starts = {"day": day, "week": day.fromisocalendar(*day.isocalendar()[:2], 1), "month": day.replace(day=1)}
    return datetime.combine(starts[every], datetime.min.time(), UTC)


def check_a_trend(rng, database, kept):
    scope = draw_scope(rng)
    start, stop = draw_period(rng, kept)
    every = rng.choice(["day", "week", "month"])
    periods = defaultdict(list)
    for one in kept:
        if one.is_in(scope) and start <= one.time < stop and one.task == "decisions":
            periods[period_start(one.time, every)].append(one)
    expected = [
        {
            "start": first,
            "count": len(some),
            "outcomes": Counter(one.outcome for one in some),
            "reasons": Counter(code for one in some for code in set(one.codes)),
            "mean_output": pytest.approx(fmean(one.output for one in some)),
        }
        for first, some in periods.items()
    ]
    trends = read_trends(database, [scope], range(moment_of(start), moment_of(stop)), every)
    assert trends.model_dump()["periods"] == expected
    return len(expected)


def test_search_and_trends_agree_with_a_list_before_and_after_erasures(database):
    rng = random.Random(0)
    retention = Retention(database, b"secret")
    kept = draw_results(rng, 400)
    with database.write() as connection:
        insert(retention, connection, rng.sample(kept, len(kept)))
    for _ in range(2):
        assert sum(check_a_search(rng, retention, kept) for _ in range(60)) > 500
        assert sum(check_a_trend(rng, database, kept) for _ in range(60)) > 100
        for one in rng.sample(kept, 25):
            retention.erase(one.retained_id, "key")
            kept.remove(one)
        expired = retention.erase_before(moment_of(kept[40].time), 1_000)
        assert [one.retained_id for one in expired] == [one.retained_id for one in kept[:40]]
        del kept[:40]
    retention.erase_before(EVER.stop, 1_000)
    with database.read() as connection:
        for table in (tables.results, tables.postings, tables.daily_totals):
            assert connection.scalar(select(func.count()).select_from(table)) == 0


def test_a_page_that_is_cut_for_its_size_leads_on_to_the_rest(database, monkeypatch):
    monkeypatch.setattr(retained, "_PAGE_BYTES", 1_000)
    retention = Retention(database, b"secret")
    kept = draw_results(random.Random(1), 40)
    with database.write() as connection:
        insert(retention, connection, kept)
    pages = all_pages(retention, Filter([Scope()]), None, 1_000)
    assert len(pages) > 3
    assert [result for page in pages for result in page] == [one.as_json() for one in kept]


def test_a_write_that_was_rolled_back_posts_nothing_under_another_name(database):
    retention = Retention(database, b"secret")
    sample = draw_results(random.Random(2), 1)[0]

    def made_under(name, second):
        time = FIRST_DAY + timedelta(seconds=second)
        return sample._replace(retained_id=new_retained_id(), time=time, origin=Origin(MODELS[0], [name], "key"))

    with suppress(InterruptedError), database.write() as connection:
        insert(retention, connection, [made_under("loans", 0)])
        insert(retention, connection, [made_under("loans", 1)])
        raise InterruptedError
    kept = {"cards": made_under("cards", 2), "loans": made_under("loans", 3)}
    for one in kept.values():
        with database.write() as connection:
            insert(retention, connection, [one])
    for name, one in kept.items():
        assert all_pages(retention, Filter([Scope(name)]), None, 10) == [[one.as_json()]]


def test_the_tables_are_those_of_the_revisions(database):
    with database.read() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []


def found_in(content, rows):
    """Return the ids of the rows that have a piece of their body in the content."""
    pieces = {content[start : start + 16] for start in range(0, len(content), 16)}

    def is_found(row):
        own = row.body[200:].rstrip(b"\0")  # Bodies start alike, and end in padding.
        return any(own[start : start + 16] in pieces for start in range(len(own) - 15))

    return {row.retained_id for row in rows if is_found(row)}


def test_no_piece_of_an_erased_result_stays_in_sqlite(tmp_path):
    """A leaf page may keep a stale copy of a row that has left it. That is rare, so no body may be in one at all."""
    rng = random.Random(3)
    with open_database(tmp_path / "records.sqlite") as database:
        retention = Retention(database, b"secret")
        kept = [one._replace(padding=rng.randbytes(rng.randrange(200, 2_500)).hex()) for one in draw_results(rng, 300)]
        with database.write() as connection:
            insert(retention, connection, kept)
            rows = connection.execute(select(tables.results)).all()
            page_size = connection.exec_driver_sql("PRAGMA page_size").scalar()
        rng.shuffle(rows)
        for row in rows[100:]:
            retention.erase(row.retained_id, "key")
        files = b"".join(path.read_bytes() for path in tmp_path.iterdir())
        content = database.file.read_bytes()
    assert found_in(files, rows) == {row.retained_id for row in rows[:100]}
    pages = [content[start : start + page_size] for start in range(0, len(content), page_size)]
    assert found_in(b"".join(page for page in pages if page[0] == TABLE_LEAF), rows) == set()


def test_an_archive_with_any_byte_changed_is_damaged_or_gives_the_same_files(tmp_path):
    files = ModelFiles(b"graph", b"background", b"spec", b"check", {"data": b"weights"})
    packed = files.pack()
    store = Store(str(tmp_path))
    store.put(archive_path("id"), packed)
    assert has_sound_archive(store, "id")
    for place in range(len(packed)):
        for mask in (1, 64, 255):
            changed = bytearray(packed)
            changed[place] ^= mask
            with (tmp_path / archive_path("id")).open("r+b") as stored:
                stored.write(changed)
            if has_sound_archive(store, "id"):
                assert ModelFiles.unpack(read_archive(store, "id")) == files
            else:
                with pytest.raises(Damaged):
                    read_archive(store, "id")
