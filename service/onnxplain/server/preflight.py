"""What the service and a Celery worker check before they start."""

import os
import tempfile
from pathlib import Path

from onnxplain.errors import InvalidRequest, Unavailable
from onnxplain.logs import log
from onnxplain.settings import Settings

_CACHE = "--redis-url (ONNXPLAIN_REDIS_URL)"
_BROKER = "--broker-url (ONNXPLAIN_BROKER_URL)"


def check_for_service(settings: Settings) -> None:
    """A Redis that refuses us is only logged: decisions need none, so it must not keep a replica from starting."""
    _check_temporary_folder()
    if not (settings.store_url and settings.database_url):
        _check_data_dir(settings.data_dir.absolute())
    for setting, url in ((_CACHE, settings.redis_url), (_BROKER, settings.broker_url)):
        try:
            if url:
                _check_redis(url, setting)
        except Unavailable as refusal:
            log("redis_refused", "error", cause=str(refusal))


def check_for_worker(broker_url: str) -> None:
    _check_temporary_folder()
    _check_redis(broker_url, _BROKER)


def _check_redis(url: str, setting: str) -> None:
    from onnxplain.server import redis_url  # Here, as it would add a quarter of a second to every start.

    redis_url.check(url, setting)
    redis_url.probe(url, setting)


def _check_data_dir(folder: Path) -> None:
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    if not os.access(nearest, os.W_OK):
        raise InvalidRequest(f"The data folder {folder} cannot be written. Set --data-dir to a writable folder.")


def _check_temporary_folder() -> None:
    try:
        tempfile.gettempdir()
    except FileNotFoundError:
        raise InvalidRequest(
            "No temporary folder is writable, and uploads and downloads pass through one. "
            "Mount a volume at /tmp, or set TMPDIR to a writable folder."
        ) from None
