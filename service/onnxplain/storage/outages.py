"""What the store and the database share when they fail: the error, and a circuit breaker."""

import errno
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from onnxplain.errors import Unavailable
from onnxplain.logs import log

_PROBE_PATIENCE_SECONDS = 0.5
_DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EROFS, errno.EMFILE, errno.ENFILE)
_RUST_ERRNO = re.compile(r"\(os error (\d+)\)")


class Outage(Unavailable):
    """The store or the database failed. A caller is told to try again, and only the operator gets the `diagnosis`."""

    code = "store_unavailable"
    diagnosis: str | None = None

    @staticmethod
    def of(part: str, diagnosis: str | None = None) -> Outage:
        outage = Outage(f"The {part} cannot be read or written: it may be full or out of reach. Try again later.")
        outage.diagnosis = diagnosis
        return outage


@contextmanager
def diagnosed() -> Iterator[None]:
    """Have an outage name its cause. This is for start-up, when the one who reads it is the operator."""
    try:
        yield
    except Outage as outage:
        raise Outage(outage.diagnosis or outage.detail) from None


def disk_outage(failure: BaseException | None) -> Outage | None:
    """Return the error to give if a failure, or what caused it, is that of a disk which is full or broken."""
    while failure:
        if _is_disk_fault(failure):
            log("disk_failed", "error", error=type(failure).__name__, errno=getattr(failure, "errno", None))
            return Outage.of("disk")
        failure = failure.__cause__
    return None


def _is_disk_fault(failure: BaseException) -> bool:
    if isinstance(failure, OSError) and failure.errno:
        # That is what `tempfile` says when no folder takes its trial write.
        return failure.errno in _DISK_FAULTS or "No usable temporary directory" in str(failure)
    number = _RUST_ERRNO.search(str(failure))  # polars gives it only as text.
    return number is not None and int(number[1]) in _DISK_FAULTS


class Breaker:
    """Once a call has failed, lets no other start until a probe succeeds. So an outage holds one thread, not all."""

    def __init__(self, part: str, probe: Callable[[], object]) -> None:
        self._part = part
        self._probe = probe
        self._outage: Outage | None = None
        self._lock = threading.Lock()
        self._probing: threading.Thread | None = None
        self._patient_until = 0.0

    def trip(self, outage: Outage) -> None:
        self._outage = outage

    def check(self) -> None:
        """Raise during an outage. A new probe is given a moment, so the first call after the outage succeeds."""
        if self._outage is None:
            return
        with self._lock:
            if self._probing is None or not self._probing.is_alive():
                self._probing = threading.Thread(target=self._try_probe, daemon=True)
                self._probing.start()
                self._patient_until = time.monotonic() + _PROBE_PATIENCE_SECONDS
            probing = self._probing
        probing.join(max(self._patient_until - time.monotonic(), 0))
        if outage := self._outage:
            raise Outage.of(self._part, outage.diagnosis)

    def _try_probe(self) -> None:
        with suppress(Exception):  # The call that tripped the breaker has logged the cause.
            self._probe()
            self._outage = None
            log(f"{self._part}_recovered")
