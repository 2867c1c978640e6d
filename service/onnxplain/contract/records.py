"""The system of record: retained results and their trends, names' histories, and events."""

import re
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints, model_validator

from onnxplain.contract import limits
from onnxplain.contract.base import Input, Output
from onnxplain.contract.predictions import Outcome
from onnxplain.contract.tasks import OPTIONS
from onnxplain.errors import listing

Action = Literal["upload", "name", "delete", "erase"]
Every = Literal["day", "week", "month"]

Reference = Annotated[str, StringConstraints(min_length=1, max_length=256)]
Cursor = Annotated[str, StringConstraints(pattern=r"^[0-9]{0,18}$")]


def _require_date(given: object) -> object:
    """Pydantic would read 2026 or 20260131 as seconds since 1970."""
    if isinstance(given, datetime) or (isinstance(given, str) and re.match("[0-9]{4}-", given)):
        return given
    raise ValueError("Give a date such as 2026-01-31, or a time such as 2026-01-31T09:30:00Z.")


# A date is its midnight, and a time with no zone is in UTC.
Time = Annotated[
    datetime,
    BeforeValidator(_require_date),
    AfterValidator(lambda time: time if time.tzinfo else time.replace(tzinfo=UTC)),
]


class Period(Input):
    from_: Time | None = Field(None, alias="from", description="A time, or a date. Without a zone it is in UTC.")
    to: Time | None = Field(None, description="The first time that is left out.")

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.from_ and self.to and self.to < self.from_:
            raise ValueError("`to` is before `from`.")
        return self


class Search(Period):
    """Which retained results to find. A body, since a reference may identify an applicant and URLs are logged."""

    reference: Reference | None = None
    model: str | None = Field(None, description="An id, or a name: that finds what was made under the name.")
    task: str | None = None
    outcome: Outcome | None = None
    reason_code: str | None = Field(None, min_length=1, max_length=1_000, pattern=r"^[^\x00]*$")
    limit: int = Field(limits.RECORDS, ge=1, le=limits.RECORDS, description="The most results in a page.")
    after: Cursor = Field("", description="The `next` of the page before.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not any((self.reference, self.model, self.from_, self.to, self.task, self.outcome, self.reason_code)):
            raise ValueError("Give a reference, a model or another filter.")
        if self.task not in (None, *OPTIONS):
            raise ValueError(f"`task` must be one of {listing(OPTIONS)}.")
        return self


class RetainedDetails(Output):
    """What is recorded beside each result of a page, in the same order."""

    retained_at: list[datetime] = Field(description="When each was retained.")
    retained_by: list[str | None] = Field(description="The name of each one's key. Null if 0.1.0 retained it.")
    names: list[list[str]] = Field(description="The name that each was made under, if any; from 0.1.0, maybe several.")
    damaged: list[str] = Field(description="The `retained_id` of each match that fails its seal, and is left out.")
    next: str | None = Field(description="If there is another page, send this as `after`.")


class RetainedPage(RetainedDetails):
    results: list[dict[str, Any]] = Field(description="As they were returned, oldest first.")


class TrendsQuery(Period):
    every: Every = Field("day", description="In UTC. A week starts on Monday.")
    locale: Literal["en", "zh", "es"] = Field("en", description="The language of the alt text, or of the chart.")


class Trend(Output):
    start: datetime
    count: int
    outcomes: dict[str, int]
    reasons: dict[str, int] = Field(description="The decisions that gave each code.")
    mean_output: float


class Trends(Output):
    periods: list[Trend] = Field(description="Oldest first. A period with no retained decision is left out.")
    alt_text: str = Field("", description="The course of the outcomes and of the most frequent reasons.")


class Naming(Output):
    id: str | None = Field(description="The model's. Null where the name was removed.")
    at: datetime | None = Field(description="Null, like `key`, if 0.1.0 did it.")
    key: str | None


class Name(Output):
    name: str
    id: str | None = Field(description="The model that it points at now. Null if it has been removed.")
    history: list[Naming] = Field(description="Oldest first.")
    damaged: list[int] = Field(description="The row number of each entry that fails its seal, and is left out.")


class Event(Output):
    at: datetime
    key: str | None = Field(description="Its name. Null for what the service did by itself.")
    action: Action
    subject: str = Field(description="A model's id, a name, a job's id, or a result's `retained_id` or `id`.")
    model_id: str | None
    name: str | None


class EventsQuery(Input):
    limit: int = Field(limits.RECORDS, ge=1, le=limits.RECORDS, description="The most events in a page.")
    after: Cursor = Field("", description="The `next` of the page before.")


class Events(Output):
    events: list[Event] = Field(description="Oldest first.")
    damaged: list[int] = Field(description="The row number of each event that fails its seal, and is left out.")
    next: str | None = Field(description="If there is another page, send this as `after`.")
