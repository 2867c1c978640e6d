"""The store: a folder or an S3 prefix. A write is whole or absent, and on disk when it returns."""

import hashlib
import io
import json
import os
import secrets
import shutil
import tempfile
from collections.abc import Buffer, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

import obstore
from obstore.exceptions import AlreadyExistsError, BaseError
from obstore.store import LocalStore, ObjectStore

from onnxplain.errors import Conflict, NotFound
from onnxplain.logs import log
from onnxplain.storage.bucket import Bucket, diagnose, is_missing_bucket
from onnxplain.storage.held_files import held_file, sweep
from onnxplain.storage.outages import Breaker, Outage, diagnosed
from onnxplain.storage.ranged_file import RangedFile

FORMAT = 2
HEADER = "store.json"
PIECE_BYTES = 2**21  # of a large file, in memory at once
_DATA_FOLDERS = ("databases", "job-data", "names", "retained")


class Header(NamedTuple):
    format: int
    secret: bytes

    def as_json(self) -> bytes:
        return json.dumps({"format": self.format, "secret": self.secret.hex()}).encode()


class Store:
    """Every method blocks, so the event loop calls them on a thread (`server/threads.py`)."""

    @diagnosed()
    def __init__(self, location: str, *, create: bool = True, to_migrate: bool = False) -> None:
        """Open a folder or a URL. If it holds no store, make one there or refuse.

        A store of format 1 opens only `to_migrate` it, which the server alone does.
        """
        self.location = location
        path = location.removeprefix("file://")
        self._bucket = Bucket(location) if "://" in path or path.startswith("s3:") else None
        self.folder = None if self._bucket else Path(path)
        self._breaker = Breaker("store", self._probe)
        with self._calling():
            if self.folder:
                self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.objects: ObjectStore = self._bucket.objects if self._bucket else LocalStore(self.folder)
        # Another process may be making the store. It writes the header first, so `header` finds that too.
        if self.get(HEADER) is None and not self.holds_data():
            if not create:
                raise NotFound(
                    f"There is no store at {location}. Start the service first, and name the same store as it does."
                )
            self.create(HEADER, Header(FORMAT, secrets.token_bytes(32)).as_json())
        header = self.header()
        if header.format != FORMAT and not to_migrate:
            raise Conflict(
                f"The store at {location} is of format {header.format}. Start the service first, which migrates it.",
                code="unknown_store_format",
            )
        self.secret = header.secret
        self.id = hashlib.blake2b(key=self.secret, digest_size=16, person=b"store").hexdigest()
        if self.folder and self.folder.stat().st_uid == os.getuid():
            self.folder.chmod(0o700)

    def header(self) -> Header:
        """Read the header afresh, and refuse one that this version cannot use."""
        stored = self.get(HEADER)
        with suppress(ValueError, KeyError, TypeError):
            fields = json.loads(stored or b"")
            if fields["format"] not in (1, FORMAT):
                raise Conflict(
                    f"The store at {self.location} is not of format 1 or {FORMAT}, the ones that this version reads, "
                    "and was left as it is. Run the version that wrote it, or choose another folder.",
                    code="unknown_store_format",
                )
            header = Header(fields["format"], bytes.fromhex(fields["secret"]))
            if len(header.secret) == 32:
                return header
        raise Conflict(
            f"The file {HEADER} of the store at {self.location} is {'missing' if stored is None else 'damaged'}, and "
            "the store was left as it is. Its data needs the secret in that file. Restore the file from a backup, or "
            "set --data-dir or --store-url to an empty place for a new store.",
            code="unknown_store_format",
        )

    def holds_data(self) -> bool:
        has_models = any(path.endswith("/files.zip") for path in self.paths("models"))
        return has_models or any(any(self.paths(folder)) for folder in _DATA_FOLDERS)

    def get(self, path: str) -> bytes | None:
        with self._calling(), _unless_absent():
            return bytes(obstore.get(self.objects, path).bytes())
        return None

    def open(self, path: str) -> IO[bytes] | None:
        """Like `get`, for a file that may be large. One that is deleted meanwhile reads as cut short."""
        with self._calling(), _unless_absent():
            size = obstore.head(self.objects, path)["size"]
            return io.BufferedReader(RangedFile(size, partial(self._read_range, path)), PIECE_BYTES)
        return None

    def exists(self, path: str) -> bool:
        with self._calling(), _unless_absent():
            return bool(obstore.head(self.objects, path))
        return False

    def paths(self, folder: str) -> Iterator[str]:
        """Yield the path of everything under a folder, at any depth and in no order."""
        with self._calling():
            for found in obstore.list(self.objects, folder):
                yield from (entry["path"] for entry in found)

    def children(self, folder: str) -> list[str]:
        """Return the names of the folders directly under one. A name may outlast its last file."""
        with self._calling():
            found = obstore.list_with_delimiter(self.objects, folder)["common_prefixes"]
        return sorted(path.rpartition("/")[2] for path in found)

    def put(self, path: str, data: bytes) -> None:
        with self._calling():
            if self._bucket:
                self._bucket.put(path, data)
            else:
                self._write_file(path, io.BytesIO(data), overwrite=True)

    def put_file(self, path: str, source: Path) -> None:
        """Like `put`, for a file on this machine that may be large."""
        with self._calling(), source.open("rb") as file:
            if self._bucket:
                self._bucket.put_file(path, file)
            else:
                self._write_file(path, file, overwrite=True)

    def create(self, path: str, data: bytes) -> bool:
        """Write unless the path is taken, and say whether it was written. Of several who race, one wins.

        If this raises, the file may have been written all the same.
        """
        with self._calling(), suppress(AlreadyExistsError):
            if self._bucket:
                return self._bucket.create(path, data)
            self._write_file(path, io.BytesIO(data), overwrite=False)
            return True
        return False

    def delete(self, *paths: str) -> None:
        """Remove the paths that exist, in order."""
        for path in paths:
            with self._calling(), _unless_absent():
                obstore.delete(self.objects, path)
                self._sync_folders(path)

    def delete_many(self, paths: Sequence[str]) -> None:
        """Remove the paths that exist, in no order, which is far quicker."""
        with self._calling():
            if self.folder is None:
                obstore.delete(self.objects, paths)
                return
            for path in paths:
                (self.folder / path).unlink(missing_ok=True)
            for parent in {Path(path).parent for path in paths}:
                with suppress(FileNotFoundError):
                    _sync(self.folder / parent)

    @contextmanager
    def scratch_file(self) -> Iterator[IO[bytes]]:
        """Yield a temporary file with a name. If this process dies, `sweep_staging` removes it.

        It is on this machine and never waits for the bucket, so the event loop may ask for one.
        """
        with ExitStack() as stack:
            try:
                file = stack.enter_context(held_file(*self._staging()))
            except OSError as failure:
                raise self._outage(failure) from failure
            yield file

    def sweep_staging(self) -> None:
        """Remove the staged and scratch files of processes that have died. They may hold applicants' data."""
        with self._calling():
            sweep(*self._staging())

    def _staging(self) -> tuple[Path, str]:
        """Return the folder of temporary files, and how the names of this store's begin."""
        if self.folder:
            return self.folder / "staging", ""
        return Path(tempfile.gettempdir()), f"onnxplain-{self.id}-"

    def _read_range(self, path: str, wanted: range) -> Buffer:
        with self._calling(), _unless_absent():
            return obstore.get_range(self.objects, path, start=wanted.start, end=wanted.stop)
        return b""

    def _probe(self) -> None:
        with _unless_absent():
            obstore.get(self.objects, HEADER).bytes()

    @contextmanager
    def _calling(self) -> Iterator[None]:
        self._breaker.check()
        try:
            yield
        except (BaseError, OSError) as failure:
            outage = self._outage(failure)
            if self._bucket:
                self._breaker.trip(outage)
            raise outage from failure

    def _outage(self, failure: Exception) -> Outage:
        outage = Outage.of("store", diagnose(failure, self.location))
        log("store_failed", "error", cause=outage.diagnosis)
        return outage

    def _write_file(self, path: str, source: IO[bytes], *, overwrite: bool) -> None:
        # obstore never syncs. Syncing after its rename could leave an empty file in place of the old one.
        with self.scratch_file() as staged:
            shutil.copyfileobj(source, staged)
            staged.flush()
            os.fsync(staged.fileno())
            obstore.rename(self.objects, f"staging/{Path(staged.name).name}", path, overwrite=overwrite)
        self._sync_folders(path)

    def _sync_folders(self, path: str) -> None:
        if self.folder:
            for parent in Path(path).parents:
                _sync(self.folder / parent)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _unless_absent() -> Iterator[None]:
    """Pass over a file that is not there. A missing bucket is an outage, and says nothing of the file."""
    try:
        yield
    except FileNotFoundError as failure:
        if is_missing_bucket(failure):
            raise
