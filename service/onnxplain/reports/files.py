"""The files that a report reads. Each is read in pieces, so that none need fit in memory."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import accumulate, pairwise
from typing import NamedTuple

from onnxplain.errors import InvalidTable
from onnxplain.tables import Table


class PiecedFile(ABC):
    @property
    @abstractmethod
    def pieces(self) -> list[range]:
        """The rows of each piece."""

    @abstractmethod
    def tables(self) -> Iterator[Table]:
        """Yield every piece, in order. There is at least one."""

    @abstractmethod
    def rows(self, rows: range) -> Table:
        """Return rows that lie in one piece."""


class Files(NamedTuple):
    records: PiecedFile
    reference: PiecedFile | None = None


@contextmanager
def about_reference() -> Iterator[None]:
    """Say, of a table that is refused, that it is the reference and not the records."""
    try:
        yield
    except InvalidTable as error:
        raise InvalidTable(f"In `reference`: {error.detail}", error.faults) from None


class StreamedFile(PiecedFile):
    """A file that can be read only from its start, so its rows are quickest to get in order."""

    def __init__(self, read: Callable[[], Iterator[Table]]) -> None:
        self._read = read
        self._sizes: list[int] = []  # of the pieces, once they have all been read
        self._unread: Iterator[Table] = iter(())
        self._held: Table | None = None
        self._held_rows = range(0)

    @property
    def pieces(self) -> list[range]:
        sizes = self._sizes or [len(table) for table in self.tables()]
        return [range(*ends) for ends in pairwise(accumulate(sizes, initial=0))]

    def tables(self) -> Iterator[Table]:
        sizes = []
        for table in self._read():
            sizes.append(len(table))
            yield table
        self._sizes = sizes

    def rows(self, rows: range) -> Table:
        if self._held is None or rows.start < self._held_rows.start:
            self._unread = self.tables()
            self._held = next(self._unread)
            self._held_rows = range(len(self._held))
        while rows.stop > self._held_rows.stop:
            self._held = next(self._unread)
            self._held_rows = range(self._held_rows.stop, self._held_rows.stop + len(self._held))
        offset = rows.start - self._held_rows.start
        return self._held.take(slice(offset, offset + len(rows)))
