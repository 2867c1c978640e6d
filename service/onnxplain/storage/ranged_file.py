"""A stored file that is read a range at a time, so that its size takes neither memory nor disk."""

import errno
import io
from collections.abc import Buffer, Callable


class RangedFile(io.RawIOBase):
    def __init__(self, size: int, read_range: Callable[[range], Buffer]) -> None:
        self._size = size
        self._read_range = read_range
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}[whence]
        if position < 0:
            raise OSError(errno.EINVAL, "The position is before the file's start.")
        self._position = position
        return position

    def readinto(self, buffer: Buffer) -> int:
        target = memoryview(buffer)
        wanted = range(self._position, min(self._position + len(target), self._size))
        data = memoryview(self._read_range(wanted) if wanted else b"")
        target[: len(data)] = data
        self._position += len(data)
        return len(data)
