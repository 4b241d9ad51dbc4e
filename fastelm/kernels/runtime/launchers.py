"""Launchers: functions that allocate buffers and launch tasks, for Python and for compiled code.

A launcher has one source. Called from Python, it is interpreted, so a fit does not wait for it to
compile, and Ctrl-C acts between its launches. Called from compiled code, such as a user's
``@njit`` function, it is compiled. So a launcher keeps to the Python that Numba supports, with the
additions in this module and in `arrays.py`. It unpacks a named tuple as ``*named[:]``.
"""

import ctypes
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
from llvmlite import binding as llvm
from llvmlite import ir
from numba import config, types
from numba.extending import intrinsic, overload

from fastelm.kernels.numba_compat import INTP, add_load_hook, set_numba_type
from fastelm.kernels.runtime.jit import compile_allocating_kernel

_process_values: dict[Callable[[], float], ctypes.c_ssize_t] = {}


def register_launcher[F: Callable[..., Any]](function: F) -> F:
    """Let compiled code call `function`, which is then compiled once and cached."""
    if not config.DISABLE_JIT:
        set_numba_type(function, compile_allocating_kernel(function, python_callable=False))
    return function


def register_dtype_function[F: Callable[..., Any]](function: F) -> F:
    """Let compiled code call a function of dtypes (or None), by evaluating it at compile time."""

    @overload(function, strict=False)
    def evaluate(*argument_types: Any) -> Any:
        dtypes = [None if t == types.none else np.dtype(str(t.dtype)) for t in argument_types]
        result = function(*dtypes)
        return lambda *arguments: result

    return function


def register_process_value[F: Callable[[], float]](function: F) -> F:
    """Let compiled code read the result of `function` as an integer, without the GIL.

    It is evaluated when the code is loaded and after a fork, so it is never cached on disk.
    """

    @intrinsic
    def load_value(_: Any) -> Any:
        def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
            add_load_hook(context, partial(bind_process_value, *path))
            return builder.load(ir.GlobalVariable(builder.module, INTP, ".".join(path)))

        return types.intp(), generate

    path = function.__module__, function.__name__
    overload(function)(lambda: lambda: load_value())
    return function


def bind_process_value(module: str, name: str) -> None:
    function = getattr(import_module(module), name)
    if function not in _process_values:
        _process_values[function] = ctypes.c_ssize_t()
        llvm.add_symbol(f"{module}.{name}", ctypes.addressof(_process_values[function]))
        update_process_values()


def update_process_values() -> None:
    for function, cell in _process_values.items():
        cell.value = int(min(function(), np.iinfo(np.intp).max))
