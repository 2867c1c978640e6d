"""Retained decisions, counted period by period."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from onnxplain.contract.decisions import DecisionOptions
from onnxplain.contract.records import Every, Trend, Trends
from onnxplain.storage.database import Database
from onnxplain.storage.database.tables import DAY, time_of
from onnxplain.storage.result_index import ANY, Filter, Scope, totals


@dataclass
class _Tally:
    outcomes: Counter[str] = field(default_factory=Counter)
    reasons: Counter[str] = field(default_factory=Counter)
    output_sum: float = 0


def read_trends(database: Database, scopes: Sequence[Scope], period: range, every: Every) -> Trends:
    wanted = Filter(scopes, period, task=DecisionOptions.task, reason_code=None)
    with database.read() as connection:
        found = sorted(totals(connection, wanted))  # The same order gives the same sums, and so the same ETag.
    starts = {day: _start(day, every) for day in {total.day for total in found}}
    tallies: dict[datetime, _Tally] = defaultdict(_Tally)
    for total in found:
        tally = tallies[starts[total.day]]
        if total.reason_code == ANY:
            tally.outcomes[total.outcome] += total.results
            tally.output_sum += total.output_sum
        else:
            tally.reasons[total.reason_code] += total.results
    return Trends(periods=[_trend(start, tally) for start, tally in tallies.items()])


def _start(day: int, every: Every) -> datetime:
    start = time_of(day * DAY)
    if every == "week":
        return start - timedelta(days=start.weekday())
    return start.replace(day=1) if every == "month" else start


def _trend(start: datetime, tally: _Tally) -> Trend:
    count = tally.outcomes.total()
    return Trend(
        start=start,
        count=count,
        outcomes=tally.outcomes,
        reasons=dict(tally.reasons.most_common()),
        mean_output=tally.output_sum / count,
    )
