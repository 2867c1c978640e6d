"""The progress bar. It is plain text, so that a notebook needs no widgets."""

import threading
from typing import Any

from tqdm import tqdm

_DELAY_SECONDS = 0.5  # Work that is quicker than this shows no bar.


class _Bar(tqdm):  # type: ignore[misc]
    """tqdm's own starts a thread, and a process for its lock, even if it is never shown."""

    monitor_interval = 0


_Bar.set_lock(threading.RLock())


def progress_bar(task: str, total: int, *, shown: bool, done: int = 0) -> Any:
    return _Bar(desc=task, total=total, initial=done, unit=" rows", delay=_DELAY_SECONDS, miniters=0, disable=not shown)
