"""A browser's sign-in. Its cookie holds no key: only when it ends, and a signature over that and the key's hash.

Nothing is stored, so every replica knows every session, and removing a key ends its sessions.
"""

import hmac
import re
import time
from collections.abc import Iterable

from onnxplain.server.keys import Key

COOKIE = "onnxplain_session"
SECONDS = 8 * 3600
SIGN_IN = "/console/sign-in"
SIGN_OUT = "/console/sign-out"

_TOKEN = re.compile(r"(?P<end>[0-9]{1,12})\.(?P<holder>[0-9a-f]{12})\.[0-9a-f]{64}")


def new_token(key: Key, secret: bytes) -> str:
    return _token(key, int(time.time()) + SECONDS, secret)


def holder_of(token: str, keys: Iterable[Key], secret: bytes) -> Key | None:
    """Return the key that a token was made for, unless the token has ended or is not ours."""
    parts = _TOKEN.fullmatch(token)
    if parts is None or int(parts["end"]) < time.time():
        return None
    candidates = (key for key in keys if key.sha256.startswith(parts["holder"]))
    return next((key for key in candidates if hmac.compare_digest(token, _token(key, int(parts["end"]), secret))), None)


def _token(key: Key, end: int, secret: bytes) -> str:
    signature = hmac.digest(secret, f"session {end} {key.sha256}".encode(), "sha256")
    return f"{end}.{key.sha256[:12]}.{signature.hex()}"
