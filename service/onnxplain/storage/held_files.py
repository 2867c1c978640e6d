"""Temporary files that their process holds locked, so that others can tell when it has died."""

import fcntl
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO


@contextmanager
def held_file(folder: Path, prefix: str = "") -> Iterator[IO[bytes]]:
    """Yield a new, private file. It is removed afterwards, unless it has been renamed."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    while True:
        with tempfile.NamedTemporaryFile(dir=folder, prefix=prefix, delete=False) as file:
            path = Path(file.name)
            try:
                fcntl.flock(file, fcntl.LOCK_EX)
                if path.exists():  # A sweep may have come before the lock.
                    yield file
                    return
            finally:
                path.unlink(missing_ok=True)


def sweep(folder: Path, prefix: str = "") -> list[Path]:
    """Remove the files that no process holds, and return the others."""
    held = []
    for path in folder.glob(f"{prefix}*"):
        with suppress(FileNotFoundError, IsADirectoryError, PermissionError), path.open("rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                held.append(path)
            else:
                path.unlink()
    return held
