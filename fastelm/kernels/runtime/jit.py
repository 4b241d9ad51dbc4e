"""The decorators that compile kernels, with their flags.

There is no fastmath: sums keep their source order, and NaN propagates. Tasks never allocate, and
omit the reference counts that threads would contend for.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

from numba import config, njit, types

from fastelm.kernels.numba_compat import build_jit_options, normalize_arguments
from fastelm.kernels.runtime.cache import KernelCache

Kernel = Any
# All are explicit, since a function inherits unset flags from the caller that it is compiled for.
FLAGS = {"nogil": True, "error_model": "numpy", "fastmath": False, "forceinline": False}
SUBROUTINE_OPTIONS = LOOP_OPTIONS = FLAGS | build_jit_options()


def compile_inline_function(function: Callable[..., Any]) -> Kernel:
    """Compile a short function into each of its callers."""
    return njit(inline="always")(function)


def compile_subroutine(function: Callable[..., Any]) -> Kernel:
    """Compile a function once for each signature, for kernels to call."""
    return attach_cache(njit(**SUBROUTINE_OPTIONS)(function))


def compile_strided_subroutine(function: Callable[..., Any]) -> Kernel:
    """Compile a subroutine once for all array layouts. Intrinsics read strides in any case."""
    return attach_cache(njit(**SUBROUTINE_OPTIONS)(function), erase_layout)


def erase_layout(numba_type: Any) -> Any:
    is_array = isinstance(numba_type, types.Array)
    return numba_type.copy(layout="A") if is_array else types.unliteral(numba_type)


def compile_task(function: Callable[..., Any]) -> Kernel:
    """Compile a parallel loop's body, ``function(task_index, thread_index, *arguments)``."""
    return compile_subroutine(function)


def compile_serial_kernel(function: Callable[..., Any]) -> Kernel:
    """Compile a single-threaded kernel that Python calls."""
    return attach_cache(njit(**FLAGS, **build_jit_options(python_callable=True))(function))


def compile_allocating_kernel(function: Callable[..., Any], python_callable: bool = True) -> Kernel:
    """Compile a function that allocates arrays, and leaves the arithmetic to other kernels."""
    options = build_jit_options(python_callable=python_callable, refcounted=True)
    return attach_cache(njit(**FLAGS, **options)(function))


def compile_entry_point(function: Callable[..., Any]) -> Kernel:
    """Compile a function that only passes its arguments from Python on to other kernels."""
    options = build_jit_options(python_callable=True, is_optimized=False)
    return attach_cache(njit(**FLAGS, **options)(function))


def attach_cache(kernel: Kernel, normalize: Callable[[Any], Any] = types.unliteral) -> Kernel:
    """Cache a module-level kernel on disk, once for each normalized signature."""
    if config.DISABLE_JIT:
        return wraps(kernel)(lambda *arguments: check_jit_enabled())
    normalize_arguments(kernel, normalize)
    if kernel.py_func.__module__.startswith("fastelm.kernels."):  # the key covers no other source
        KernelCache(kernel)
    return kernel


def check_jit_enabled() -> None:
    if config.DISABLE_JIT:
        raise RuntimeError(
            "fastelm's kernels are SIMD code that only runs compiled: unset NUMBA_DISABLE_JIT"
        )
