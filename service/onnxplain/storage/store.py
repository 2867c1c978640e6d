"""The store: a folder or an S3 prefix. A write is whole or absent, and on disk when it returns."""

import json
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import obstore
from obstore.exceptions import AlreadyExistsError, BaseError
from obstore.store import LocalStore, ObjectStore, from_url

from onnxplain.errors import Conflict, NotFound, Unavailable
from onnxplain.logs import log

FORMAT = 1
_ABANDONED_SECONDS = 60 * 60

Data = bytes | Path | IO[bytes]


class Store:
    """Every method blocks, so the event loop calls them through `asyncio.to_thread`."""

    def __init__(self, location: str, *, create: bool = True) -> None:
        """Open a folder or a URL. If it holds no store, make one there or refuse."""
        self.location = location
        path = location.removeprefix("file://")
        self.folder = None if "://" in path else Path(path)
        with _errors_as_unavailable():
            if self.folder:
                self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.objects: ObjectStore = LocalStore(self.folder) if self.folder else from_url(location)
        if not (create or self.exists("store.json")):
            raise NotFound(
                f"There is no store at {location}. Start the service first, and name the same store as it does."
            )
        self.secret = self._read_secret()
        if self.folder:
            _tidy(self.folder)

    def _read_secret(self) -> bytes:
        """Read the store's header, which the first process to open the store writes."""
        if not self.exists("store.json"):
            self.create("store.json", json.dumps({"format": FORMAT, "secret": secrets.token_hex(32)}).encode())
        try:
            header = json.loads(self.get("store.json") or b"")
            secret = bytes.fromhex(header["secret"]) if header["format"] == FORMAT else None
        except (ValueError, KeyError, TypeError):
            secret = None
        if secret is None:
            raise Conflict(
                f"The store at {self.location} is not of format {FORMAT}, the one that this version reads, and was "
                "left as it is. Run the version that wrote it, or choose another folder.",
                code="unknown_store_format",
            )
        return secret

    def get(self, path: str) -> bytes | None:
        with _errors_as_unavailable(), suppress(FileNotFoundError):
            return bytes(obstore.get(self.objects, path).bytes())
        return None

    def exists(self, path: str) -> bool:
        with _errors_as_unavailable(), suppress(FileNotFoundError):
            return bool(obstore.head(self.objects, path))
        return False

    def paths(self, folder: str) -> Iterator[str]:
        """Yield the path of everything under a folder, at any depth and in no order."""
        with _errors_as_unavailable():
            for found in obstore.list(self.objects, folder):
                yield from (entry["path"] for entry in found)

    def children(self, folder: str) -> list[str]:
        """Return the names of the folders directly under one. A name may outlast its last file."""
        with _errors_as_unavailable():
            found = obstore.list_with_delimiter(self.objects, folder)["common_prefixes"]
        return sorted(path.rpartition("/")[2] for path in found)

    def put(self, path: str, data: Data) -> None:
        with _errors_as_unavailable():
            self._write(path, data, overwrite=True)

    def create(self, path: str, data: Data) -> bool:
        """Write unless the path is taken, and say whether it was written. Of several who race, one wins."""
        with _errors_as_unavailable(), suppress(AlreadyExistsError):
            self._write(path, data, overwrite=False)
            return True
        return False

    def delete(self, *paths: str) -> None:
        """Remove the paths that exist, in order."""
        for path in paths:
            with _errors_as_unavailable(), suppress(FileNotFoundError):
                obstore.delete(self.objects, path)
                self._sync_folders(path)

    def _write(self, path: str, data: Data, *, overwrite: bool) -> None:
        if self.folder is None:
            obstore.put(self.objects, path, data, mode="overwrite" if overwrite else "create")
            return
        # obstore never syncs. Syncing after its rename could leave an empty file in place of the old one.
        staged = f"staging/{secrets.token_hex(16)}"
        try:
            obstore.put(self.objects, staged, data)
            (self.folder / staged).chmod(0o600)
            _sync(self.folder / staged)
            obstore.rename(self.objects, staged, path, overwrite=overwrite)
        finally:
            (self.folder / staged).unlink(missing_ok=True)
        self._sync_folders(path)

    def _sync_folders(self, path: str) -> None:
        if self.folder:
            for parent in Path(path).parents:
                _sync(self.folder / parent)


def _tidy(folder: Path) -> None:
    """Keep the folder private, and remove the staged files that a crash left behind."""
    if folder.stat().st_uid == os.getuid():
        folder.chmod(0o700)
    for staged in folder.glob("staging/*"):
        with suppress(FileNotFoundError):
            if staged.stat().st_mtime < time.time() - _ABANDONED_SECONDS:
                staged.unlink()


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _errors_as_unavailable() -> Iterator[None]:
    try:
        yield
    except (BaseError, OSError) as failure:
        log("store_failed", "error", cause=str(failure).partition("\n")[0])
        raise Unavailable(
            "The store cannot be read or written: it may be full or out of reach. Try again later.",
            code="store_unavailable",
        ) from failure
