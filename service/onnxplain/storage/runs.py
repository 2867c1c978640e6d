"""The files of one run of a job, under job-data/RUN/. Workers know a job by these alone.

    manifest.json          what the job was asked, and what its file holds; the first to go when the run is deleted
    records/START          the file's rows from START on, as Parquet
    left-out/START         those of them that a report cannot use, each with its error
    models/MODEL           the job's own copy of a model, which outlives the model's deletion
    results/STEP/FAILED    a step's result, named for its count of failed rows; written once
    lines/START            the JSON of a page of rows, where their chunk does not hold it; written once
    attempts/STEP/NUMBER   a lease on the step, which its holder keeps rewriting
    end.json               how it ended
    summaries/HASH
    scratch/               a worker's copies of chunks, kept here so that those a crash leaves go with the job

Every file but an attempt and a scratch file ends in a seal. Those of store format 1 have theirs in the manifest.
"""

import hmac
import re
import secrets
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypedDict

from pydantic import ValidationError

from onnxplain.contract.base import Output
from onnxplain.contract.jobs import State
from onnxplain.contract.problems import ProblemDetails
from onnxplain.contract.stored_jobs import End
from onnxplain.errors import Damaged, NotFound, OnnxplainError
from onnxplain.storage.store import PIECE_BYTES, Store

MANIFEST = "manifest.json"
END = "end.json"
_SEAL_BYTES = 32
_RUN = re.compile(r"(\d+)-\w+")
_ABANDONED_SECONDS = 6 * 60 * 60
# What follows each folder's name in the path of a file that we wrote. Anything else there is a stray.
_FILES = {
    "records": r"\d+",
    "left-out": r"\d+",
    "models": r"[\w-]+",
    "results": r"\w+/\d+",
    "lines": r"\d+",
    "attempts": r"\w+/\d+",
    "summaries": r"\w+",
}


def new_run() -> str:
    """Name a run for its time, so that the files of one that was never listed can be told from an upload's."""
    return f"{int(time.time())}-{secrets.token_hex(8)}"


def stored_runs(store: Store) -> set[str]:
    return set(filter(_RUN.fullmatch, store.children("job-data")))


def gone(job_id: str) -> NotFound:
    return NotFound(
        f"There is no job {job_id[:80]!r}. It may have been deleted, or have expired.", code="job_not_found"
    )


class Address(TypedDict):
    job_id: str
    run: str


class Scan(NamedTuple):
    """What one pass over a stored file tells."""

    tail: bytes  # where its seal should be
    seal_before_tail: bytes
    seal_of_all: bytes


@dataclass
class Run:
    """Every method blocks, as the store's do. A file is given by its path within the run's folder."""

    store: Store
    job_id: str
    run: str
    former_seals: Mapping[str, str] = field(default_factory=dict)

    @property
    def address(self) -> Address:
        return Address(job_id=self.job_id, run=self.run)

    def path(self, file: str) -> str:
        return f"job-data/{self.run}/{file}"

    def files(self, folder: str, *within: str) -> list[str]:
        """Return the files under one of the run's folders, in no order."""
        found = self.store.paths(self.path("/".join([folder, *within])))
        inside = (path.removeprefix(self.path("")) for path in found)
        return [file for file in inside if re.fullmatch(f"{folder}/{_FILES[folder]}", file)]

    def exists(self, file: str) -> bool:
        return self.store.exists(self.path(file))

    def get(self, file: str) -> bytes | None:
        """Return a file's content, or None if there is no such file. Raise if it fails its seal."""
        stored = self.store.get(self.path(file))
        if stored is None:
            return None
        return stored[: len(stored) - self._seal_length(file, self._scan(file, [stored]))]

    def check(self, file: str) -> None:
        """Raise as `read` would, without holding the file in memory."""
        if (scan := self.scan(file)) is None:
            raise self.lacks(file)
        self._seal_length(file, scan)

    def scan(self, file: str) -> Scan | None:
        stored = self.store.open(self.path(file))
        return None if stored is None else self._scan(file, iter(partial(stored.read, PIECE_BYTES), b""))

    def read(self, file: str) -> bytes:
        """Return the content of a file that must be there."""
        if (content := self.get(file)) is None:
            raise self.lacks(file)
        return content

    def document[Document: Output](self, file: str, kind: type[Document]) -> Document | None:
        content = self.get(file)
        try:
            return None if content is None else kind.model_validate_json(content)
        except ValidationError:
            raise self.damaged(file, "cannot be read") from None

    def put(self, file: str, content: bytes) -> None:
        self.store.put(self.path(file), content + self.seal(file, content))

    def create(self, file: str, content: bytes) -> bool:
        """Write a file unless it exists, and say whether it was written."""
        return self.store.create(self.path(file), content + self.seal(file, content))

    def seal(self, file: str, content: bytes) -> bytes:
        return self._scan(file, [content]).seal_of_all

    def _scan(self, file: str, pieces: Iterable[bytes]) -> Scan:
        digest = hmac.new(self.store.secret, f"job {self.job_id} {file}\n".encode(), "sha256")
        tail = b""
        for piece in pieces:
            unsealed = memoryview(tail + piece)
            digest.update(unsealed[:-_SEAL_BYTES])
            tail = bytes(unsealed[-_SEAL_BYTES:])
        seal_before_tail = digest.digest()
        digest.update(tail)
        return Scan(tail, seal_before_tail, digest.digest())

    def _seal_length(self, file: str, scan: Scan) -> int:
        """Return how many of a file's last bytes are its seal. Raise if it fails that."""
        if self.former_seals.get(file) == scan.seal_of_all.hex():
            return 0
        if not hmac.compare_digest(scan.tail, scan.seal_before_tail):
            raise self.damaged(file, "fails its seal")
        return _SEAL_BYTES

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """Yield a private folder on this machine: within the run's own, if the store is here."""
        parent = self.store.folder and self.store.folder / self.path("scratch")
        if parent:
            parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=parent, ignore_cleanup_errors=True) as folder:
            yield Path(folder)

    def is_live(self) -> bool:
        return self.exists(MANIFEST) and not self.exists(END)

    def is_abandoned(self) -> bool:
        """Say of a run that is not listed whether it never will be. One that has ended was listed once."""
        return int(self.run.partition("-")[0]) < time.time() - _ABANDONED_SECONDS or self.exists(END)

    def end(self, state: State, error: OnnxplainError | None = None) -> None:
        """End the run, unless it has ended."""
        ending = End(state=state, error=ProblemDetails.of(error) if error else None, finished_at=datetime.now(UTC))
        self.create(END, ending.model_dump_json().encode())

    def purge(self) -> None:
        """Remove every file. The ending goes last, so that a purge that a crash cuts short is soon finished."""
        self.store.delete(self.path(MANIFEST))
        if self.store.folder:
            folder = self.store.folder / self.path("")
            for part in [*_FILES, "scratch", "."]:
                shutil.rmtree(folder / part, ignore_errors=True)
        self.store.delete(*sorted(self.store.paths(self.path("")), key=lambda path: path.endswith(END)))

    def purge_if_deleted(self) -> None:
        """Call this after writing, so that what came too late does not bring applicants' data back."""
        if not self.exists(MANIFEST):
            self.purge()

    def lacks(self, file: str) -> OnnxplainError:
        """Return the error for a file that is not there: it was lost, unless the whole run is being deleted."""
        return self.damaged(file, "is missing") if self.exists(MANIFEST) else gone(self.job_id)

    def damaged(self, file: str, fault: str) -> Damaged:
        return Damaged(
            f"The job {self.job_id} is damaged: {self.path(file)} {fault}. Send its file again to mend it, "
            "or delete it."
        )
