"""An inverted index of retained results, so that a search or a trend takes no longer as they pile up.

A facet is a class of results: one name, model, task, outcome and reason code. A result is posted under its facet with
no name and under each of its names, and in each case with no code and with each of its codes. So any search is a few
facets' postings merged by time, and never reads a result that it then drops. Each facet also has a total for each day,
which says where its postings lie and makes up the trends.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, and_, bindparam, func, or_, select

from onnxplain.storage.database import Database
from onnxplain.storage.database.tables import DAY, Moment, daily_totals, facets, postings

ANY = ""  # as a facet's name or reason code; as its outcome, none
EVER = range(2**62)
_INSERT_POSTINGS = postings.insert()


class Facet(NamedTuple):
    name: str
    model_id: str
    task: str
    outcome: str
    reason_code: str


class Posting(NamedTuple):
    facet: int
    at: Moment
    output: float


class Total(NamedTuple):
    """The results of one day with one outcome, and with one reason code or with `ANY`."""

    day: int
    outcome: str
    reason_code: str
    results: int
    output_sum: float


class Scope(NamedTuple):
    """The results that were made under a name (or under `ANY`), by one model or by any."""

    name: str = ANY
    model_id: str | None = None


@dataclass(frozen=True)
class Filter:
    scopes: Sequence[Scope]  # A result must be in one.
    period: range = EVER  # of moments
    task: str | None = None
    outcome: str | None = None
    reason_code: str | None = ANY  # None takes every facet, and so a result more than once

    def on_facets(self) -> ColumnElement[bool]:
        def matching(**wanted: str | None) -> ColumnElement[bool]:
            return and_(True, *(facets.c[field] == value for field, value in wanted.items() if value is not None))

        in_scope = or_(False, *(matching(**scope._asdict()) for scope in self.scopes))
        return in_scope & matching(task=self.task, outcome=self.outcome, reason_code=self.reason_code)

    def takes(self, facet: Facet) -> bool:
        """Say of one facet what `on_facets` asks the database."""
        return (
            any(scope.name == facet.name and scope.model_id in (None, facet.model_id) for scope in self.scopes)
            and self.task in (None, facet.task)
            and self.outcome in (None, facet.outcome)
            and self.reason_code in (None, facet.reason_code)
        )


class ResultIndex:
    """Writes to the index. Its methods run inside a write transaction."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._ids: dict[Facet, int] = {}
        self._failed_writes = database.failed_writes
        insert = database.upsert(daily_totals)
        sums = {name: daily_totals.c[name] + insert.excluded[name] for name in ("results", "output_sum")}
        self._add_to_totals = insert.on_conflict_do_update(index_elements=["facet", "day"], set_=sums)

    def ids_of(self, connection: Connection, wanted: set[Facet]) -> dict[Facet, int]:
        """Return each facet's id, adding those that are new."""
        if self._failed_writes != self._database.failed_writes:  # An id that was rolled back will be another facet's.
            self._failed_writes = self._database.failed_writes
            self._ids.clear()
        for facet in wanted.difference(self._ids):
            found = connection.scalar(select(facets.c.id).filter_by(**facet._asdict()))
            if found is None:
                found = connection.execute(facets.insert().returning(facets.c.id), facet._asdict()).scalar_one()
            self._ids[facet] = found
        return {facet: self._ids[facet] for facet in wanted}

    def add(self, connection: Connection, added: Sequence[Posting]) -> None:
        connection.execute(_INSERT_POSTINGS, [posting._asdict() for posting in added])
        self._count(connection, added, sign=1)

    def remove(self, connection: Connection, at: Moment, model_id: str | None) -> None:
        """Remove a result's postings. Without its model, every facet is searched for them."""
        candidates = select(facets.c.id) if model_id is None else select(facets.c.id).filter_by(model_id=model_id)
        own = postings.delete().where(postings.c.facet.in_(candidates), postings.c.at == at)
        removed = [Posting(*row) for row in connection.execute(own.returning(postings))]
        if removed:
            self._count(connection, removed, sign=-1)
            facet_ids = [posting.facet for posting in removed]
            that_day = daily_totals.c.facet.in_(facet_ids) & (daily_totals.c.day == at // DAY)
            connection.execute(daily_totals.delete().where(that_day, daily_totals.c.results <= 0))

    def _count(self, connection: Connection, changed: Sequence[Posting], sign: int) -> None:
        outputs = defaultdict(list)
        for posting in changed:
            outputs[posting.facet, posting.at // DAY].append(posting.output)
        totals = [
            {"facet": facet, "day": day, "results": sign * len(some), "output_sum": sign * sum(some)}
            for (facet, day), some in outputs.items()
        ]
        connection.execute(self._add_to_totals, totals)


_FIRST_POSTINGS = (
    select(postings.c.at)
    .where(
        postings.c.facet == bindparam("facet"), postings.c.at >= bindparam("start"), postings.c.at < bindparam("stop")
    )
    .order_by(postings.c.at)
    .limit(bindparam("count"))
)


def first_moments(connection: Connection, wanted: Filter, count: int) -> list[Moment]:
    """Return the moments of the oldest results that pass a filter."""
    bounds = {"start": wanted.period.start, "stop": wanted.period.stop, "count": count}
    moments: set[Moment] = set()
    for facet in _first_facets(connection, wanted, count):
        moments.update(connection.scalars(_FIRST_POSTINGS, bounds | {"facet": facet}))
    return heapq.nsmallest(count, moments)


def _first_facets(connection: Connection, wanted: Filter, count: int) -> set[int]:
    """Return the facets with results on the first days of the period, up to the day that makes them enough."""
    first_day = wanted.period.start // DAY
    query = (
        select(daily_totals.c.facet, daily_totals.c.day, daily_totals.c.results)
        .join(facets, facets.c.id == daily_totals.c.facet)
        .where(wanted.on_facets(), daily_totals.c.day.between(first_day, wanted.period.stop // DAY))
        .order_by(daily_totals.c.day)
    )
    found = set()
    sure = 0  # The first day may lie mostly before the period, so its results do not count.
    last_day = first_day
    with connection.execute(query) as totals:
        for facet, day, results in totals:
            if day > last_day and sure >= count * len(wanted.scopes):  # A result may be in every scope.
                break
            found.add(facet)
            sure += results if day > first_day else 0
            last_day = day
    return found


def totals(connection: Connection, wanted: Filter) -> Iterator[Total]:
    """Yield the totals of the period's days. A day that it covers in part is counted from its postings."""
    start = wanted.period.start
    stop = wanted.period.stop
    whole_days = range(-(-start // DAY), stop // DAY)
    query = (
        select(
            daily_totals.c.day,
            facets.c.outcome,
            facets.c.reason_code,
            daily_totals.c.results,
            daily_totals.c.output_sum,
        )
        .join(facets, facets.c.id == daily_totals.c.facet)
        .where(wanted.on_facets(), daily_totals.c.day >= whole_days.start, daily_totals.c.day < whole_days.stop)
    )
    yield from map(Total._make, connection.execute(query))
    for day in {start // DAY, stop // DAY}:
        part = range(max(start, day * DAY), min(stop, (day + 1) * DAY))
        if part and day not in whole_days:
            yield from _part_of_day(connection, replace(wanted, period=part))


def _part_of_day(connection: Connection, wanted: Filter) -> Iterator[Total]:
    query = (
        select(facets.c.outcome, facets.c.reason_code, func.count(), func.sum(postings.c.output))
        .join(postings, postings.c.facet == facets.c.id)
        .where(wanted.on_facets(), postings.c.at >= wanted.period.start, postings.c.at < wanted.period.stop)
        .group_by(facets.c.outcome, facets.c.reason_code)
    )
    for outcome, reason_code, results, output_sum in connection.execute(query):
        yield Total(wanted.period.start // DAY, outcome, reason_code, results, output_sum)
