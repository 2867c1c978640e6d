"""Retain a job's results once its steps are finished: in the order of their rows, a page to a transaction."""

from dataclasses import dataclass

import orjson

from onnxplain.contract.columns import ERROR, ROW
from onnxplain.contract.messages import ReadLines
from onnxplain.contract.raw_json import merge_objects
from onnxplain.server.pool.pool import Pool
from onnxplain.server.threads import on_scheduler
from onnxplain.storage.job_list import JobCatalogue, JobEntry
from onnxplain.storage.jobs import REPORT, JobFolder, result_file
from onnxplain.storage.retained import Origin, Prepared, Retention

# A retaining call waits behind one such transaction at most.
_ROWS_AT_ONCE = 250


@dataclass(frozen=True)
class Retainer:
    entries: JobCatalogue
    retention: Retention
    readers: Pool

    async def retain(self, entry: JobEntry, folder: JobFolder) -> bool:
        """Say whether all is retained. It is not if the job has ended, or another replica is further on."""
        current = await on_scheduler(self.entries.get, entry.id)
        if current is None or current.retained_rows is None:
            return True
        if folder.has_every_row:
            return await self._retain_rows(entry, folder, current.retained_rows)
        return current.retained_rows > 0 or await on_scheduler(self._retain_report, entry, folder)

    async def _retain_rows(self, entry: JobEntry, folder: JobFolder, first: int) -> bool:
        for part, chunk in (await on_scheduler(folder.readable_parts)).items():
            for start in range(max(first, chunk.start), chunk.stop, _ROWS_AT_ONCE):
                stop = min(start + _ROWS_AT_ONCE, chunk.stop)
                message = ReadLines(
                    **folder.address, part=part, start=start, stop=stop, limit=_ROWS_AT_ONCE, retained_rows=stop
                )
                lines = (await self.readers.run(message)).data.splitlines()
                prepared = await on_scheduler(self._prepare_rows, entry, lines)
                if not await on_scheduler(self.entries.retain, entry, range(start, stop), prepared, self.retention):
                    return False
        return True

    def _prepare_rows(self, entry: JobEntry, lines: list[bytes]) -> list[Prepared]:
        """The file's other columns are no part of a result, and go with the job."""
        origin = Origin(entry.model_id, entry.names, entry.key)
        prepared = []
        for row in map(orjson.loads, lines):
            if ERROR not in row:
                result = {name: value for name, value in row.items() if name not in (ROW, "columns")}
                prepared.append(self.retention.prepare(row["retained_id"], orjson.dumps(result), origin))
        return prepared

    def _retain_report(self, entry: JobEntry, folder: JobFolder) -> bool:
        report = as_retained(folder, folder.read(result_file(REPORT)))
        prepared = self.retention.prepare(folder.retained_id(0), report, Origin(entry.model_id, entry.names, entry.key))
        return self.entries.retain(entry, range(1), [prepared], self.retention)


def as_retained(folder: JobFolder, report: bytes) -> bytes:
    """Add the report's id, and what a limited key must reach besides its model."""
    fields: dict[str, object] = {"retained_id": folder.retained_id(0)}
    if other_models := folder.manifest.other_models:
        fields["other_models"] = other_models
    return merge_objects(orjson.dumps(fields), report)
