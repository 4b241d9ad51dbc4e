"""Guard bytes around every array that a module of `fastelm.kernels` allocates."""

import importlib
import pkgutil
from contextlib import contextmanager
from functools import cache, partial
from types import ModuleType

import numpy as np
import pytest
from numba.core.compiler_lock import global_compiler_lock

from fastelm import kernels
from fastelm.kernels.runtime import buffers
from fastelm.kernels.simd.target import CACHE_LINE

GUARD_SIZE = 2048
GUARD_BYTE, NAN_BYTE = 0x3B, 0xFF  # a small normal number, and NaN, in both float types
ALLOCATORS = {
    "empty",
    "zeros",
    "ones",
    "full",
    "empty_like",
    "zeros_like",
    "ones_like",
    "full_like",
}


@cache
def import_kernel_modules():
    names = [module.name for module in pkgutil.walk_packages(kernels.__path__, "fastelm.kernels.")]
    return [importlib.import_module(name) for name in names]


class GuardedNumPy(ModuleType):
    """NumPy, but each new array has guards, and an uninitialized one is filled with NaN."""

    def __init__(self):
        super().__init__("numpy")
        self.guards = []

    def __getattr__(self, name):
        is_guarded = name in ALLOCATORS and not global_compiler_lock.is_locked()
        return partial(self.allocate_array, name) if is_guarded else getattr(np, name)

    def allocate_bytes(self, byte_count):
        storage = np.full(byte_count + 2 * GUARD_SIZE + CACHE_LINE, GUARD_BYTE, np.uint8)
        start = GUARD_SIZE + -storage.ctypes.data % CACHE_LINE
        stop = start + byte_count
        storage[start:stop] = NAN_BYTE
        self.guards += [storage[:start], storage[stop:]]
        return storage[start:stop]

    def allocate_array(self, name, *arguments, **keywords):
        plain = getattr(np, name)(*arguments, **keywords)
        storage = self.allocate_bytes(plain.nbytes)
        guarded = np.ndarray(plain.shape, plain.dtype, storage, strides=plain.strides)
        if not name.startswith("empty"):
            guarded[...] = plain
        return guarded


@contextmanager
def guard_buffers():
    guarded_numpy = GuardedNumPy()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(buffers, "allocate_aligned_bytes", guarded_numpy.allocate_bytes)
        for module in import_kernel_modules():
            if hasattr(module, "np"):
                patch.setattr(module, "np", guarded_numpy)
        yield
    assert (np.concatenate([[GUARD_BYTE], *guarded_numpy.guards]) == GUARD_BYTE).all(), (
        "buffer overrun"
    )
