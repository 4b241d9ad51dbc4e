"""Kernel buffers: aligned, padded, and of one Numba type."""

import ctypes
import math
from typing import Any

import numpy as np
from numba import float32, float64
from numba.extending import intrinsic, overload, register_jitable
from numpy.typing import DTypeLike, NDArray

from fastelm.kernels.numba_compat import add_reference
from fastelm.kernels.runtime.launchers import register_dtype_function
from fastelm.kernels.simd.target import CACHE_LINE, LANES, get_lane_count, get_panel_width

Floats = NDArray[Any]
Integers = NDArray[np.integer[Any]]

register_dtype_function(get_lane_count)
register_dtype_function(get_panel_width)


@register_jitable
def round_up(value: int, multiple: int) -> int:
    return (value + multiple - 1) // multiple * multiple


@register_jitable
def round_down_to_power_of_two(value: int) -> int:
    """Return the largest power of two up to `value`, and at least 1."""
    power = 1
    while 2 * power <= value:
        power *= 2
    return power


@register_jitable
def split_range(total: int, part_index: int, part_count: int) -> tuple[int, int]:
    """Return the start and stop of one of `part_count` nearly equal parts of range(total)."""
    return total * part_index // part_count, total * (part_index + 1) // part_count


@register_jitable
def compute_odd_stride(column_count: int) -> int:
    """Return a row stride of an odd number of float64 vectors, to avoid cache-set conflicts."""
    return (round_up(column_count, LANES) // LANES | 1) * LANES


def allocate_aligned_bytes(byte_count: int) -> Integers:
    storage = np.empty(byte_count + CACHE_LINE, np.uint8)
    start = -ctypes.addressof(ctypes.c_char.from_buffer(storage.data)) % CACHE_LINE
    return storage[start : start + byte_count]


def allocate_aligned(shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> Floats:
    """Allocate an uninitialized array on a cache-line boundary, so that no load is split."""
    storage = allocate_aligned_bytes(math.prod(shape) * np.dtype(dtype).itemsize)
    return np.ndarray(shape, dtype, storage)


@overload(allocate_aligned, strict=False)
def overload_allocate_aligned(shape: Any, dtype: Any = np.float64) -> Any:
    def allocate(shape: Any, dtype: Any = np.float64) -> Any:
        size, capacity = 1, CACHE_LINE // 4  # the padding, in elements of at least 4 bytes
        for length in shape:
            size *= length
        storage = np.empty(size + capacity, dtype)
        start = -np.intp(storage.ctypes.data) % CACHE_LINE // storage.itemsize
        return storage[start : start + size].reshape(shape)

    return allocate


def convert_to_float(array: Floats) -> Floats:
    """Keep float32, and convert every other dtype to float64."""
    floats = np.asarray(array, np.float32 if array.dtype == np.float32 else np.float64)
    return floats if floats.flags.aligned else floats.copy()


@overload(convert_to_float, strict=False)
def overload_convert_to_float(array: Any) -> Any:
    if array.dtype in (float32, float64):
        return lambda array: array
    return lambda array: array.astype(np.float64)


def make_read_only(array: Floats) -> Floats:
    """Return a read-only view, so that one signature also covers joblib and pandas arrays."""
    view = np.asarray(array).view()
    view.setflags(write=False)
    return view


@intrinsic
def cast_to_read_only(_: Any, array: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return add_reference(context, builder, array, values[0])

    return array.copy(readonly=True)(array), generate


@overload(make_read_only, strict=False)
def overload_make_read_only(array: Any) -> Any:
    return lambda array: cast_to_read_only(array)
