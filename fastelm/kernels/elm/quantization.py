"""Quantization of float32 tiles to int16 or int8, whose products x86 sums 1.5 to 4 times as fast.

Each column is rounded to `MAX_LEVELS[precision]` levels on either side of zero, relative to its
bound over all the rows. The microkernel sums the products exactly, so the result does not depend
on the instruction set, or on how the rows are split into tiles or shards. For int8, the tile comes
from the activation's faster approximation, if it has one.
"""

from collections.abc import Sequence
from functools import reduce
from itertools import batched
from operator import add

import numpy as np
from numpy.typing import DTypeLike

from fastelm.kernels.elm.activations import ACTIVATIONS
from fastelm.kernels.elm.projection import compute_hidden_tile
from fastelm.kernels.linalg.integer_microkernel import (
    CHUNK_DEPTH,
    INT8_PANEL_HEIGHT,
    MAX_INT8_LEVEL,
    ZERO_POINT,
    get_operand_bits,
    store_chunk,
)
from fastelm.kernels.runtime.buffers import Floats, round_up
from fastelm.kernels.runtime.jit import compile_serial_kernel, compile_subroutine
from fastelm.kernels.runtime.launchers import register_dtype_function
from fastelm.kernels.simd.integers import view_as_integers
from fastelm.kernels.simd.target import DEPTH, TARGET, VECTOR_BYTES
from fastelm.kernels.simd.vectors import Array, Value, Variable, VectorBuilder, define_intrinsic

# Each precision, from the lowest, with the dtype in which it computes the hidden layer.
PRECISION_DTYPES = {
    "int8": np.dtype(np.float32),
    "int16": np.dtype(np.float32),
    "float32": np.dtype(np.float32),
    "float64": np.dtype(np.float64),
}
MAX_LEVELS = {"int8": MAX_INT8_LEVEL, "int16": 2047}  # a tile's sums fit in int32
ROUNDING_BIAS = 1.5 * 2**23  # adding it rounds to an integer, left in the lowest mantissa bits


def is_quantizable(activation: str) -> bool:
    return ACTIVATIONS[activation].max_abs < np.inf


@register_dtype_function
def get_max_level(precision: DTypeLike) -> int:
    return MAX_LEVELS[np.dtype(precision).name]


@register_dtype_function
def get_operand_format(precision: DTypeLike) -> tuple[np.dtype, int, int]:
    """Return the dtype and the height of an integer panel, and the rows that a lane holds.

    Without an 8-bit dot product, the int8 levels are multiplied as int16.
    """
    if np.dtype(precision) == np.int8 and TARGET.has_int8_dot:
        return np.dtype(np.uint32), INT8_PANEL_HEIGHT, 4
    return np.dtype(np.int32), DEPTH, 2


@compile_serial_kernel
def store_column_scales(
    max_abs: Floats, max_activation: float, max_level: int, out: Floats
) -> None:
    """Set `out` to the levels per unit of each column of √w·[Y, 1, H]."""
    for j in range(len(out)):
        bound = max_abs[j] if j < len(max_abs) else max_abs[-1] * max_activation
        out[j] = max_level / max(bound, 1e-30)


def pack_int16(rows: Sequence[Value], scale: Value) -> Value:
    low, high = (view_as_integers(row.fma(scale, ROUNDING_BIAS), 32) for row in rows)
    return (low & 0xFFFF) + high * 0x10000


def pack_uint8(rows: Sequence[Value], scale: Value) -> Value:
    levels = [view_as_integers(row.fma(scale, ROUNDING_BIAS + ZERO_POINT), 32) for row in rows]
    bias_bits = int(np.float32(ROUNDING_BIAS).view(np.int32))
    first, *others = (level * 256**i for i, level in enumerate(levels))
    return sum(others, first) - bias_bits * 0x01010101 % 2**32


@define_intrinsic
def quantize_panel(
    code: VectorBuilder, H: Array, row_count: Value, scales: Array, out: Array, start: Value
) -> Value:
    """Round the first rows of H·`scales`, padded to whole chunks, into `out` from row `start`.

    Return the sum of the values, which is NaN if one of them is: a level cannot represent that.
    """
    rows_per_lane, checksum = 32 // get_operand_bits(out), Variable(H.zeros())
    chunk_rows, pack = rows_per_lane * CHUNK_DEPTH, pack_int16 if rows_per_lane == 2 else pack_uint8
    for left in code.range(0, H.shape[1], H.lanes):
        for row in code.range(row_count, (row_count + (chunk_rows - 1)) / chunk_rows * chunk_rows):
            H.store(H.zeros(), row, left)
        scale = scales.vector(left)
        for top in code.range(0, row_count, chunk_rows):
            rows = [H.vector(top + i, left) for i in range(chunk_rows)]
            lanes = list(batched(rows, rows_per_lane, strict=True))
            checksum.set(reduce(add, (reduce(add, lane) for lane in lanes), checksum.get()))
            chunk = [pack(lane, scale) for lane in lanes]
            store_chunk(chunk, out, start + top / rows_per_lane, left)
    return checksum.get().sum()


@compile_subroutine
def quantize_tile(
    inputs: Floats,
    targets: Floats,
    layer: Floats,
    activation: int,
    column_count: int,
    H: Floats,
    scales: Floats,
    out: Floats,
    start: int,
) -> float:
    """Apply `quantize_panel` to each panel of the hidden tile, and return the sum of its results.

    Every panel is computed in H[0], which stays in the L1 cache.
    """
    checksum = 0.0
    for p in range(len(out)):
        compute_hidden_tile(inputs, targets, layer, activation, column_count, H[:1], H[:, :0], p)
        left = p * H.shape[2]
        panel = H[0, :, : round_up(column_count - left, VECTOR_BYTES // H.itemsize)]
        checksum += quantize_panel(panel, len(inputs), scales[left:], out[p], start)
    return checksum


@compile_serial_kernel
def rescale_leading_columns(grams: Floats, scales: Floats, t: int) -> None:
    """Correct the entries of Y and 1 in `grams`, which were divided by the hidden nodes' scale."""
    node_scale = np.float64(scales[-1])
    for particle in range(len(grams)):
        for segment in range(grams.shape[1]):
            gram = grams[particle, segment]
            for j in range(t + 1):
                ratio = node_scale / scales[j]
                for i in range(len(gram)):
                    gram[i, j] *= ratio
                gram[0, j] *= ratio
                gram[1, j] *= node_scale / scales[t]
