"""Three machine operations that numba does not emit by itself. They can be called from kernels only."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types

LANES = 8

_intrinsic: Callable[[Any], Callable[..., Any]] = extending.intrinsic


@_intrinsic
def add_lanes(typing_context: Any, target: Any, target_row: Any, source: Any, source_row: Any) -> Any:
    """target[target_row] += source[source_row], as one vector add. Both are C-ordered int32, LANES wide."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = ir.VectorType(ir.IntType(32), LANES)

        def row(at: int) -> Any:
            data = context.make_array(signature.args[at])(context, builder, arguments[at]).data
            return builder.gep(builder.bitcast(data, vector.as_pointer()), [arguments[at + 1]])

        into = row(0)
        added = builder.load(row(2), align=4)
        builder.store(builder.add(builder.load(into, align=4), added), into, align=4)

    return types.void(target, types.intp, source, types.intp), generate


@_intrinsic
def count_bits(typing_context: Any, mask: Any) -> Any:
    """Count the bits that are set."""
    return mask(mask), lambda context, builder, signature, arguments: builder.ctpop(arguments[0])


@_intrinsic
def lowest_bit(typing_context: Any, mask: Any) -> Any:
    """Return the position of the lowest bit that is set."""
    return mask(mask), lambda context, builder, signature, arguments: builder.cttz(arguments[0], ir.IntType(1)(0))
