"""Files that start with a MAC of their path and content, so that one that is damaged, edited or moved is found out."""

import hashlib
import hmac

from onnxplain.errors import Damaged
from onnxplain.storage.store import Store

_SEAL_SIZE = 20


def put_sealed(store: Store, path: str, content: bytes) -> None:
    store.put(path, _seal(store, path, content) + content)


def get_sealed(store: Store, path: str) -> bytes | None:
    """Return a file's content, or None if there is no such file."""
    stored = store.get(path)
    if stored is None:
        return None
    content = stored[_SEAL_SIZE:]
    if not hmac.compare_digest(stored[:_SEAL_SIZE], _seal(store, path, content)):
        raise Damaged(f"The stored file {path} fails its seal.")
    return content


def _seal(store: Store, path: str, content: bytes) -> bytes:
    mac = hashlib.blake2b(path.encode() + b"\0", key=store.secret, digest_size=_SEAL_SIZE, person=b"file")
    mac.update(content)
    return mac.digest()
