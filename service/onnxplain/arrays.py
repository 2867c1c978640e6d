"""Names for the arrays that the engine passes around, and the decorators for its kernels."""

import hashlib
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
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

# glibc hands every large freed block back to the system, up to the size of the largest that it has seen freed (32 MiB
# at most). Without this, faulting the temporary arrays in again takes a quarter of a sampled explanation's time.
np.empty(31 << 20, np.uint8)


def kernel(function: Kernel) -> Kernel:
    """Compile a function with numba on first use, and keep the machine code on disk."""
    return _cached(function)


def lean_kernel(function: Kernel) -> Kernel:
    """Compile a kernel that makes no arrays, without the reference counting that would dominate its loops."""
    return _cached(function, _nrt=False)


def inline_kernel(function: Kernel) -> Kernel:
    """Mark a step of a kernel's inner loop, to be compiled into its callers."""
    return cast(Kernel, numba.njit(inline="always", error_model="numpy")(function))


def one_thread(function: Kernel) -> Kernel:
    """Keep a function's matrix products on one thread: more only contend with the other workers."""
    return cast(Kernel, ThreadpoolController().wrap(limits=1, user_api="blas")(function))


def _cached(function: Kernel, **options: bool) -> Kernel:
    compiled = numba.njit(error_model="numpy", **options)(function)
    with suppress(RuntimeError):  # no folder is writable, so each process compiles for itself
        compiled.enable_caching()
        compiled._cache._cache_file._source_stamp = _stamp(function.__module__)
    return cast(Kernel, compiled)


@cache
def _stamp(name: str) -> str:
    """Hash a module with those whose kernels it imports. numba hashes only the first, and would run stale code."""
    module = sys.modules[name]
    imported = {value.__module__ for value in vars(module).values() if type(value).__module__.startswith("numba.")}
    stamps = [_stamp(other) for other in sorted(imported - {name}) if other.split(".")[0] == name.split(".")[0]]
    return hashlib.sha256(Path(str(module.__file__)).read_bytes() + "".join(stamps).encode()).hexdigest()
