"""Spread a request's records over a pool, in pieces short enough that other requests get their turn."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace

from onnxplain.errors import Fault, OnnxplainError

_PIECE_SECONDS = 0.05
# Records differ: an approval takes no search and a decline may take seconds. So no piece is long, however fast
# the last one was. At this size a round trip is already a small part of the cheapest task.
_MOST_RECORDS = 32
_GROWTH = 4


async def spread(work: Callable[[list[int]], Awaitable[None]], indices: list[int], lanes: int) -> None:
    """Call `work` on pieces of `indices`, `lanes` at a time.

    An error's faults count records within its piece; they are raised together, by their `indices`. Work goes on
    past an error whose faults all name records, and stops at any other.
    """
    rest = indices[:]
    errors: list[OnnxplainError] = []

    async def lane() -> None:
        size = 1
        while piece := rest[:size]:
            del rest[:size]
            started = time.perf_counter()
            try:
                await work(piece)
            except OnnxplainError as error:
                error.faults = [_renumbered(fault, piece) for fault in error.faults]
                errors.append(error)
                if not error.faults or any(fault.record is None for fault in error.faults):
                    errors[:] = [error]
                    rest.clear()
            fits = int(len(piece) * _PIECE_SECONDS / (time.perf_counter() - started))
            size = max(1, min(fits, size * _GROWTH, _MOST_RECORDS))

    await (lane() if len(rest) == 1 else asyncio.gather(*(lane() for _ in range(lanes))))
    if errors:
        faults = dict.fromkeys(fault for error in errors if error.code == errors[0].code for fault in error.faults)
        errors[0].faults = sorted(faults, key=lambda fault: fault.record or 0)
        raise errors[0]


def _renumbered(fault: Fault, piece: list[int]) -> Fault:
    return fault if fault.record is None else replace(fault, record=piece[fault.record])
