"""The progress bar. It is plain text, so that a notebook needs no widgets."""

from typing import Any

from tqdm import tqdm

_DELAY_SECONDS = 0.5  # Work that is quicker than this shows no bar.


def progress_bar(task: str, total: int, *, shown: bool, done: int = 0) -> Any:
    return tqdm(desc=task, total=total, initial=done, unit=" rows", delay=_DELAY_SECONDS, miniters=0, disable=not shown)
