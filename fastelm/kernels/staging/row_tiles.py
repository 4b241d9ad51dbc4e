"""Tiles of [y, 1, x] for the switching kernels, standardized directly from the input rows.

Linear models have few columns, so their vectors run along the rows: a tile is `columns`, one row
of it for each column of the data. Products that sum over the rows read its transpose, `rows`.
"""

from typing import NamedTuple

import numpy as np

from fastelm.kernels.runtime.buffers import (
    Floats,
    allocate_aligned,
    compute_odd_stride,
    make_read_only,
    round_up,
)
from fastelm.kernels.runtime.jit import compile_inline_function
from fastelm.kernels.runtime.launch import get_thread_count
from fastelm.kernels.runtime.launchers import register_launcher
from fastelm.kernels.simd.target import CACHE_LINE, DEPTH, LANES
from fastelm.kernels.simd.vectors import (
    Array,
    Value,
    VectorBuilder,
    concatenate_vectors,
    define_intrinsic,
)
from fastelm.kernels.staging.blocks import Scaling, convert_to_float64

STRIDE = DEPTH + CACHE_LINE // 8  # not a power of two, which would cause cache set conflicts
TARGET, ONE, FEATURES = range(3)


class RawRows(NamedTuple):
    """A block of unscaled rows, with the scaling of [X, y] to apply. Nothing is copied."""

    X: Floats
    y: Floats
    weights: Floats
    mean: Floats
    inverse_scale: Floats

    @classmethod
    def from_arrays(
        cls, X: Floats, y: Floats, weights: Floats | None, scaling: Scaling | None = None
    ) -> RawRows:
        mean, scale = scaling or (np.zeros(X.shape[1] + 1), np.ones(X.shape[1] + 1))
        y, weights = convert_to_float64(y, weights)
        return cls(make_read_only(X), y, weights, np.array(mean), 1 / scale)


@register_launcher
def allocate_column_tiles(column_count: int) -> Floats:
    """Allocate a column-major tile of `column_count` columns for each thread."""
    return allocate_aligned((get_thread_count(), round_up(column_count, LANES), STRIDE))


def allocate_row_tiles(column_count: int) -> Floats:
    return allocate_aligned((get_thread_count(), DEPTH, compute_odd_stride(column_count)))


def broadcast_element(array: Array, *index: Value | int) -> Value:
    """Broadcast one element to every lane."""
    return array.scalar(*index).broadcast(LANES)


@define_intrinsic
def load_columns(
    code: VectorBuilder, X: Array, mean: Array, inverse_scale: Array, out: Array
) -> None:
    """out = ((X - mean) · inverse_scale)ᵀ. The last row of X repeats to fill a vector."""
    (row_count, d), last = X.shape, X.shape[0] - 1

    def load(left: Value, j: Value) -> None:
        rows = [(left + i).replace_lanes(left + i > last, last) for i in range(LANES)]
        values = concatenate_vectors([X.scalar(row, j).broadcast(1) for row in rows])
        values = values if values.is_double else values.to_double()
        out.store(
            (values - broadcast_element(mean, j)) * broadcast_element(inverse_scale, j), j, left
        )

    # Traverse X in memory order, and prefetch the next tile.
    with code.emit_branch(X.strides[0] > X.strides[1]):
        for left in code.range(0, row_count, LANES):
            for j in code.range(0, d):
                X.prefetch(left + DEPTH, j * LANES, is_strided=True)
                load(left, j)
    with code.emit_branch(X.strides[1] >= X.strides[0]):
        for j in code.range(0, d):
            for left in code.range(0, row_count, LANES):
                X.prefetch(left + DEPTH, j, is_strided=True)
                load(left, j)


def transpose_registers(square: list[Value]) -> list[Value]:
    """Transpose a square of vectors by recursively swapping its off-diagonal blocks."""
    for half in (LANES >> level for level in range(1, LANES.bit_length())):
        low = [j + LANES - half if j & half else j for j in range(LANES)]
        high = [j + half for j in low]
        square = [
            square[i - half].shuffle(high, vector)
            if i & half
            else vector.shuffle(low, square[i + half])
            for i, vector in enumerate(square)
        ]
    return square


@define_intrinsic
def transpose(code: VectorBuilder, columns: Array, rows: Array) -> None:
    """rows = columnsᵀ, both in whole vectors."""
    for top in code.range(0, columns.shape[0], LANES):
        for left in code.range(0, columns.shape[1], LANES):
            square = [columns.vector(top + i, left) for i in range(LANES)]
            for i, row in enumerate(transpose_registers(square)):
                rows.store(row, left + i, top)


@compile_inline_function
def fill_vector(vector: Floats, value: float) -> None:
    for j in range(len(vector)):
        vector[j] = value


@compile_inline_function
def copy_vector(source: Floats, target: Floats) -> None:
    for j in range(len(source)):
        target[j] = source[j]


@compile_inline_function
def load_tile(
    X: Floats, y: Floats, mean: Floats, inverse_scale: Floats, columns: Floats, rows: Floats
) -> None:
    """Fill both layouts of a tile. The width of `columns` is len(X), rounded up to vectors."""
    d = X.shape[1]
    load_columns(y, mean[d:], inverse_scale[d:], columns[TARGET:])
    load_columns(X, mean, inverse_scale, columns[FEATURES:])
    transpose(columns, rows)


@compile_inline_function
def clear_tile(columns: Floats, column_count: int) -> None:
    """Initialize the constant column to 1, and the target and padding columns to 0."""
    for j in range(len(columns)):
        if not FEATURES <= j < column_count:
            fill_vector(columns[j], 1.0 if j == ONE else 0.0)


@compile_inline_function
def load_weights(weights: Floats, top: int, row_count: int, out: Floats) -> None:
    """Load each row's weight, 1 if `weights` is empty, and 0 for the padding rows."""
    fill_vector(out, 1.0)
    copy_vector(weights[top : top + row_count], out)
    fill_vector(out[row_count:], 0.0)


@compile_inline_function
def store_rows(columns: Floats, out: Floats) -> None:
    """out = columnsᵀ, for an `out` of any width."""
    for j in range(out.shape[1]):
        for row in range(len(out)):
            out[row, j] = columns[j, row]
