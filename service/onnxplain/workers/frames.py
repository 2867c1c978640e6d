"""Messages between a pool and a worker: lists of bytes, each after its length. Nothing is unpickled."""

import struct
from collections.abc import Sequence

LENGTH = struct.Struct("<Q")


def pack(parts: Sequence[bytes]) -> bytes:
    """Return a message, after its own length."""
    pieces = [piece for part in parts for piece in (LENGTH.pack(len(part)), part)]
    return b"".join([LENGTH.pack(sum(map(len, pieces))), *pieces])


def unpack(message: bytes) -> list[bytes]:
    """Split a message whose own length has been read off."""
    parts, end = [], 0
    while end < len(message):
        start = end + LENGTH.size
        end = start + LENGTH.unpack_from(message, end)[0]
        parts.append(message[start:end])
    return parts
