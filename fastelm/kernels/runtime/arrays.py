"""NumPy operations for launchers, each with a loop for compiled code.

Numba's own slice assignment, `take` and reductions take up to a second each to compile.
"""

import sys
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from fastelm.kernels.runtime.buffers import Floats, Integers, make_read_only
from fastelm.kernels.runtime.jit import compile_subroutine

MAX_FLOAT = sys.float_info.max


def copy_array(source: Floats, out: Floats) -> None:
    out[...] = source


@overload(copy_array)
def overload_copy_array(source: Any, out: Any) -> Any:
    def copy_elements(source: Any, out: Any) -> Any:
        for i in range(len(source)):
            out[i] = source[i]

    def copy_rows(source: Any, out: Any) -> Any:
        for i in range(len(source)):
            copy_array(source[i], out[i])

    return copy_elements if source.ndim == 1 else copy_rows


def convert_contiguous(array: Floats, dtype: Any) -> Floats:
    """Return a read-only, C-contiguous array of `dtype`: one Numba type for any input."""
    return make_read_only(np.ascontiguousarray(array, dtype))


@overload(convert_contiguous)
def overload_convert_contiguous(array: Any, dtype: Any) -> Any:
    def convert(array: Any, dtype: Any) -> Any:
        out = np.empty(array.shape, dtype)
        copy_array(array, out)
        return make_read_only(out)

    def keep(array: Any, dtype: Any) -> Any:
        return make_read_only(array)

    return keep if (array.layout, array.dtype) == ("C", dtype.dtype) else convert


def is_finite(array: Floats) -> bool:
    return np.count_nonzero(np.isfinite(array)) == array.size  # `all` is slower to start


@overload(is_finite)
def overload_is_finite(array: Any) -> Any:
    def check_all(array: Any) -> Any:
        return is_within(array, -MAX_FLOAT, MAX_FLOAT)

    return check_all


def is_within(array: Floats, low: float, high: float) -> bool:
    """Test whether all the elements are in [low, high]. NaN is not."""
    return not array.size or bool(low <= array.min() and float(array.max()) <= high)


@compile_subroutine
def count_within(array: Floats, low: float, high: float) -> int:
    count = 0
    for value in array.flat:
        count += (low <= value) & (value <= high)
    return count


@overload(is_within)
def overload_is_within(array: Any, low: Any, high: Any) -> Any:
    def check_all(array: Any, low: Any, high: Any) -> Any:
        return count_within(make_read_only(array), low, high) == array.size

    return check_all


def find_nonzero_columns(matrix: Floats) -> Integers:
    return np.flatnonzero(matrix.any(axis=0))


@overload(find_nonzero_columns)
def overload_find_nonzero_columns(matrix: Any) -> Any:
    def find(matrix: Any) -> Any:
        columns, count = np.empty(matrix.shape[1], types.intp), 0
        for column in range(len(columns)):
            columns[count] = column
            count += not is_within(matrix[:, column], 0.0, 0.0)
        return columns[:count]

    return find


def take_columns(matrix: Floats, columns: Integers) -> Floats:
    return matrix.take(columns, axis=1)


@overload(take_columns)
def overload_take_columns(matrix: Any, columns: Any) -> Any:
    def take(matrix: Any, columns: Any) -> Any:
        out = np.empty((len(matrix), len(columns)))
        for j in range(len(columns)):
            copy_array(matrix[:, columns[j]], out[:, j])
        return out

    return take
