"""Swap sets, and the threshold at which the other model approves as many rows as this one.

That threshold is a quantile of every row's output, which no sums can give. So a few bytes of each row are spooled to
a temporary file, and the quantile is found there exactly, 16 bits in each pass.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from onnxplain.contract.comparison import SWAP_SETS, Swaps, SwapSet
from onnxplain.contract.spec import Cutoff
from onnxplain.engine.arrays import Bools, Floats, Ints
from onnxplain.reports.comparison.outcomes import BAD, GOOD, UNREAD
from onnxplain.summaries.intervals import share_interval

# `merit` is the other model's output, negated if it approves low ones, and minus infinity for a knock-out.
ENTRY = np.dtype([("merit", "<f8"), ("this_approves", "?"), ("outcome", "i1"), ("slice", "<i2")])
_BLOCK_ROWS = 1 << 18
_DIGIT_BITS = 16
_SIGN_BIT = np.uint64(1 << 63)


def count_swaps(this: Bools, other: Bools, outcomes: Ints, slices: Ints, count: int) -> Ints:
    """Return (all rows and then each slice, swap sets, outcomes)."""
    counts = np.zeros((count, len(SWAP_SETS), UNREAD + 1), np.int64)
    np.add.at(counts, (slices, 2 * this + other, outcomes), 1)
    counts[0] = counts.sum(axis=0)
    return counts


def swaps_of(counts: Ints) -> Swaps:
    """`counts` is (swap sets, outcomes)."""
    rows = int(counts.sum())
    sets = {}
    for name, own in zip(SWAP_SETS, counts.tolist(), strict=True):
        labelled = own[GOOD] + own[BAD]
        sets[name] = SwapSet(
            count=sum(own),
            share=sum(own) / rows,
            interval=share_interval(sum(own), rows),
            labelled=labelled,
            bad_rate=own[BAD] / labelled if labelled else None,
            bad_rate_interval=share_interval(own[BAD], labelled),
        )
    return Swaps(**sets)


class EqualRate(NamedTuple):
    cutoff: Cutoff | None  # None if the other model knocks every row out
    counts: Ints  # as `count_swaps` gives them


@dataclass
class Spool:
    file: IO[bytes]

    def add(self, entries: NDArray[Any]) -> None:
        self.file.write(entries.tobytes())

    def equal_rate(self, sign: int, slices: int) -> EqualRate:
        """No threshold can split a tie, so one is approved whole if that comes nearer to the count than to leave it."""
        wanted = sum(int(block["this_approves"].sum()) for block in self._blocks())
        eligible = sum(int(np.isfinite(block["merit"]).sum()) for block in self._blocks())
        edge = self._highest(max(1, min(wanted, eligible))) if eligible else np.inf
        above = sum(int((block["merit"] > edge).sum()) for block in self._blocks())
        tied = sum(int((block["merit"] == edge).sum()) for block in self._blocks())
        takes_tie = above + tied - wanted < wanted - above
        counts = np.zeros((slices, len(SWAP_SETS), UNREAD + 1), np.int64)
        for block in self._blocks():
            approves = block["merit"] >= edge if takes_tie else block["merit"] > edge
            counts += count_swaps(block["this_approves"], approves, block["outcome"], block["slice"], slices)
        approve_if: Any = (">" if sign > 0 else "<") + "=" * takes_tie
        return EqualRate(Cutoff(approve_if=approve_if, threshold=sign * edge + 0.0) if eligible else None, counts)

    def _blocks(self) -> Iterator[NDArray[Any]]:
        self.file.seek(0)
        while block := self.file.read(_BLOCK_ROWS * ENTRY.itemsize):
            yield np.frombuffer(block, ENTRY)

    def _highest(self, rank: int) -> float:
        """Return the merit of that rank, where the highest has 1. This is a radix selection."""
        prefix = 0
        for shift in range(64 - _DIGIT_BITS, -1, -_DIGIT_BITS):
            counts = np.zeros(1 << _DIGIT_BITS, np.int64)
            for block in self._blocks():
                keys = _falling_keys(block["merit"]) >> shift
                digits = keys[keys >> _DIGIT_BITS == prefix] - (prefix << _DIGIT_BITS)
                counts += np.bincount(digits.astype(np.int64), minlength=len(counts))
            digit = int(counts.cumsum().searchsorted(rank))
            rank -= int(counts[:digit].sum())
            prefix = (prefix << _DIGIT_BITS) + digit
        # The map from floats to keys is its own inverse.
        return float(_falling_keys(np.array([prefix], np.uint64).view(np.float64)).view(np.float64)[0])


def _falling_keys(values: Floats) -> NDArray[np.uint64]:
    """Return whole numbers that rise as the floats fall."""
    bits = np.ascontiguousarray(values).view(np.uint64)
    return np.where(bits & _SIGN_BIT, bits, bits ^ ~_SIGN_BIT)
