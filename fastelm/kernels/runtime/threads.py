"""How many threads a kernel uses, and exclusive access to Numba's thread pool.

Two threading layers need care. GNU OpenMP kills a forked child that uses its parent's pool. The
workqueue layer aborts on a second launch, from another thread or from inside a parallel loop.
"""

import ctypes
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

import numba
from llvmlite import ir
from numba.extending import intrinsic, overload

from fastelm.kernels.numba_compat import find_nesting_probe, get_pool_size, read_pool_size
from fastelm.kernels.runtime.cgroups import read_cpu_limit
from fastelm.kernels.runtime.launchers import register_process_value, update_process_values

PF_FORKNOEXEC = 0x40  # the Linux process flag for a fork that no exec has followed

_n_jobs: ContextVar[int | None] = ContextVar("n_jobs", default=None)
_pool_lock = threading.Lock()


def get_threading_layer() -> str | None:
    """Return the name of Numba's threading layer, without starting it."""
    with suppress(ValueError):
        return numba.threading_layer()
    return None


def is_forked_child() -> bool:
    """Detect a fork on Linux, including one that preceded the import of this module."""
    with suppress(OSError):
        fields_after_name = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
        return bool(int(fields_after_name[6]) & PF_FORKNOEXEC)
    return False


def _reset_after_fork() -> None:
    global _pool_lock, _is_pool_inherited
    _pool_lock, _is_pool_inherited = threading.Lock(), get_threading_layer() == "omp"
    update_process_values()


_is_pool_inherited = get_threading_layer() == "omp" and is_forked_child()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)


@register_process_value
@cache
def get_core_count() -> int:
    """Return the number of cores that the CPU affinity, the cgroup quota and Numba allow."""
    return int(min(os.process_cpu_count() or 1, read_cpu_limit(), numba.config.NUMBA_NUM_THREADS))


@contextmanager
def limit_threads(n_jobs: int | None) -> Iterator[None]:
    """Run the kernels in this block on `n_jobs` threads.

    -1 is every core, and -2 all but one. None is every core, up to ``numba.get_num_threads()``.
    """
    token = _n_jobs.set(n_jobs)
    try:
        yield
    finally:
        _n_jobs.reset(token)


def get_thread_count() -> int:
    if _is_pool_inherited:
        return 1
    n_jobs, core_count = _n_jobs.get(), get_core_count()
    if n_jobs:
        return min(n_jobs, core_count) if n_jobs > 0 else max(core_count + 1 + n_jobs, 1)
    # `set_num_threads` starts the layer, so no limit is set until it has started.
    return min(core_count, read_pool_size() or core_count)


@overload(get_thread_count)
def overload_get_thread_count() -> Any:
    def get_count() -> int:
        probe = get_nesting_probe()
        return 1 if probe == 0 or call_probe(probe) else min(get_core_count(), get_pool_size())

    return get_count


@register_process_value
def get_nesting_probe() -> int:
    """Return `find_nesting_probe()`, or 0 if compiled callers must not use the pool.

    They cannot take the pool's lock, which the workqueue layer needs.
    """
    if _is_pool_inherited:
        return 0
    numba.get_num_threads()  # starts the layer
    return 0 if get_threading_layer() == "workqueue" else find_nesting_probe()


@intrinsic
def call_probe(_: Any, address: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
        probe_type = ir.FunctionType(ir.IntType(32), [])
        return builder.call(builder.inttoptr(values[0], probe_type.as_pointer()), [])

    return numba.int32(numba.intp), generate


def is_in_parallel_region() -> bool:
    probe = get_threading_layer() and get_nesting_probe()
    return bool(probe and ctypes.CFUNCTYPE(ctypes.c_int)(probe)())


def run_on_pool[T](function: Callable[[bool], T], thread_count: int) -> T:
    """Call ``function(is_parallel)`` with Numba's thread count set to `thread_count`.

    If another thread holds the pool, the count is 1, and `function` must not launch on the pool.
    """
    previous_count, lock = read_pool_size() or numba.get_num_threads(), _pool_lock
    is_parallel = thread_count > 1 and lock.acquire(blocking=False)
    count = thread_count if is_parallel else 1
    try:
        if count != previous_count:
            numba.set_num_threads(count)
        return function(is_parallel)
    finally:
        if is_parallel:
            lock.release()
        if count != previous_count:
            numba.set_num_threads(previous_count)
