"""Names for the arrays that the engine passes around, and the decorators for its kernels."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

Floats = NDArray[np.float64]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]
# (records, features). A category is its code, or its index in the feature's categories; NaN is a missing value.
Rows = Floats
# Rows in, one output for each out.
Predict = Callable[[Rows], Floats]

Kernel = TypeVar("Kernel", bound=Callable[..., Any])


def kernel(function: Kernel) -> Kernel:
    """Compile a function with numba on first use, and keep the machine code on disk."""
    return cast(Kernel, numba.njit(cache=True, error_model="numpy")(function))


def lean_kernel(function: Kernel) -> Kernel:
    """Compile a kernel that makes no arrays, without the reference counting that would dominate its loops."""
    return cast(Kernel, numba.njit(cache=True, error_model="numpy", _nrt=False)(function))


def inline_kernel(function: Kernel) -> Kernel:
    """Mark a step of a kernel's inner loop, to be compiled into its callers."""
    return cast(Kernel, numba.njit(inline="always", error_model="numpy")(function))


def one_thread(function: Kernel) -> Kernel:
    """Keep a function's matrix products on one thread: more only contend with the other workers."""
    return cast(Kernel, ThreadpoolController().wrap(limits=1, user_api="blas")(function))
