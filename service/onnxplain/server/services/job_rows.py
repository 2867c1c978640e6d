"""Read a job's rows back as JSON: a row job's results, or the rows that a report left out."""

from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from typing import NamedTuple

from pydantic_core import from_json

from onnxplain.contract.columns import ROW
from onnxplain.contract.messages import Content, ReadLines
from onnxplain.server.budget import reserve_answer
from onnxplain.server.threads import on_store
from onnxplain.storage.jobs import JobFolder

_CHUNK_LINES = 1_000
_SAMPLE_LINES = 16


class Lines(NamedTuple):
    lines: list[bytes]
    next_row: int | None  # None when no more will come


@dataclass(frozen=True)
class JobRows:
    folder: JobFolder
    ask_worker: Callable[[ReadLines], Awaitable[Content]]
    retained_rows: int | None

    async def stream(self) -> AsyncIterator[bytes]:
        """Yield the rows that are finished now, in order, as JSON Lines. Damage is found before the first.

        A client may take long over each piece, so a piece is read only once there is room for one of its size.
        """
        await on_store(self.folder.check_rows)
        line_bytes = 0
        for part, rows in (await on_store(self.folder.readable_parts)).items():
            line_bytes = line_bytes or max(map(len, await self._read(part, rows, _SAMPLE_LINES)), default=0)
            start = rows.start
            while start < rows.stop:
                await reserve_answer(line_bytes * min(_CHUNK_LINES, rows.stop - start))
                text = await self._read_text(part, range(start, rows.stop), _CHUNK_LINES)
                await reserve_answer(len(text))
                yield text
                is_full = text.count(b"\n") == _CHUNK_LINES
                start = _row_of(text[text.rfind(b"\n", 0, -1) + 1 :]) + 1 if is_full else rows.stop

    async def page(self, offset: int, limit: int) -> Lines:
        """Return the first lines from the row `offset` on."""
        if self.folder.has_every_row:
            return await self._page_of_results(offset, limit)
        return await self._page_with_gaps(offset, limit)

    async def _page_of_results(self, offset: int, limit: int) -> Lines:
        """While the job runs, stop before the first unfinished row, so that none is skipped."""
        has_ended = await on_store(self.folder.ending) is not None
        parts = await on_store(self.folder.readable_parts)
        lines: list[bytes] = []
        for part, rows in parts.items():
            if offset < rows.stop and len(lines) < limit and (has_ended or offset >= rows.start):
                wanted = range(max(offset, rows.start), rows.stop)[: limit - len(lines)]
                lines += await self._read(part, wanted, len(wanted))
                offset = wanted.stop
        last_finished = max((rows.stop for rows in parts.values()), default=0)
        end = last_finished if has_ended else self.folder.manifest.contents.total
        return Lines(lines, offset if offset < end else None)

    async def _page_with_gaps(self, offset: int, limit: int) -> Lines:
        """Read one line more than the page holds, to learn which row comes next."""
        lines: list[bytes] = []
        for part, rows in (await on_store(self.folder.readable_parts)).items():
            if offset < rows.stop and len(lines) <= limit:
                lines += await self._read(part, range(max(offset, rows.start), rows.stop), limit + 1 - len(lines))
        return Lines(lines[:limit], _row_of(lines[limit]) if len(lines) > limit else None)

    async def _read(self, part: str, rows: range, limit: int) -> list[bytes]:
        return (await self._read_text(part, rows, limit)).splitlines()

    async def _read_text(self, part: str, rows: range, limit: int) -> bytes:
        message = ReadLines(
            **self.folder.address,
            part=part,
            start=rows.start,
            stop=rows.stop,
            limit=limit,
            retained_rows=self.retained_rows,
        )
        return (await self.ask_worker(message)).data


def _row_of(line: bytes) -> int:
    return int(from_json(line)[ROW])
