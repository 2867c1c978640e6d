"""Store the JSON of the rows that nobody has read yet, so that an upgrade finds nothing left to compute."""

from collections.abc import Callable

from onnxplain.contract.messages import ReadLines
from onnxplain.errors import OnnxplainError, Unavailable
from onnxplain.logs import log
from onnxplain.server.pool.pool import Pool
from onnxplain.server.threads import on_scheduler
from onnxplain.storage.job_archive import JobArchive
from onnxplain.storage.job_list import JobEntry


async def word_rows(archive: JobArchive, readers: Pool, is_idle: Callable[[], bool]) -> None:
    """Go through the jobs that have ended, a page at a time, for as long as no job is running."""
    while is_idle() and (entry := await on_scheduler(archive.entries.next_to_word)):
        try:
            if not await _word_job(archive, entry, readers, is_idle):
                return
        except OnnxplainError as failure:
            if isinstance(failure, Unavailable) and failure.code != "worker_crashed":
                raise
            # It would fail again, and hold up every later job. Whoever reads those rows is given the error.
            log("job_not_worded", "warning", job=entry.id, code=failure.code)
        await on_scheduler(archive.entries.note_worded, entry)


async def _word_job(archive: JobArchive, entry: JobEntry, readers: Pool, is_idle: Callable[[], bool]) -> bool:
    """Say whether it got to the end. A worker stores a page when it is asked for any row in it."""
    folder = await on_scheduler(archive.open, entry)
    for page, part in (await on_scheduler(folder.unworded_pages)).items():
        if not is_idle():
            return False
        await readers.run(ReadLines(**folder.address, part=part, start=page.start, stop=page.stop, limit=1))
    return True
