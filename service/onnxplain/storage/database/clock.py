"""Times that keep their order when the clock steps back, or when replicas' clocks differ."""

from sqlalchemy import Column, Connection, func, select

from onnxplain.storage.database.tables import DAY, Moment, now


def next_moment(connection: Connection, column: Column[Moment]) -> Moment:
    """Return the present or, if a row has a later time, the moment after that.

    A time that is over a day ahead is passed over, so that a clock that was once far wrong does not set all later ones.
    """
    present = now()
    last: Moment | None = connection.scalar(select(func.max(column)).where(column < present + DAY))
    return max(present, (last or 0) + 1)
