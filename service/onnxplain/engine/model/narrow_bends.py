"""Tell, from the arguments of a graph's curved operators at points along a path, if one may have bent unseen.

An activation does all its bending within a few units of zero. The output can be the same at two points and have a
spike between them, but then some argument goes there and back, and so is both steep and, for its speed, near zero.
"""

import numpy as np

from onnxplain.engine.arrays import Bools, Columns
from onnxplain.engine.jit import kernel

_STEEP = np.float32(2)  # from one point to the next
_NEAR = np.float32(4)


@kernel
def has_narrow_bend(arguments: Columns) -> Bools:
    """`arguments` is (stretches of path, points in order, units). The result has an entry for each stretch."""
    found = np.zeros(len(arguments), np.bool_)
    for stretch in range(len(arguments)):
        narrow = 0
        for point in range(1, arguments.shape[1]):
            before = arguments[stretch, point - 1]
            after = arguments[stretch, point]
            for unit in range(len(before)):
                change = abs(after[unit] - before[unit])
                reach = change + _NEAR
                narrow += (change > _STEEP) & ((abs(before[unit]) < reach) | (abs(after[unit]) < reach))
        found[stretch] = narrow > 0
    return found
