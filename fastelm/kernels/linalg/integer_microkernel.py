"""The microkernel for quantized operands, whose 32-bit lanes hold several rows of one column.

An int16 panel has the dtype int32 and two rows per lane. An int8 panel has the dtype uint32 and
four. x86 multiplies unsigned by signed bytes, so an int8 panel has three row ranges:

    from 0                  the signed levels b
    from UNSIGNED_START     the same levels plus ZERO_POINT
    from CORRECTION_START   -ZERO_POINT·Σb: one int32 row with VNNI, else one int16 row per chunk

With VNNI, products are added to int32 accumulators. Without it, each chunk of CHUNK_DEPTH packed
rows is summed in int16, which halves the int16 microkernel's multiplications. Both sums are exact.
"""

import math
from functools import reduce
from itertools import product
from operator import add

from numba import types

from fastelm.kernels.linalg.microkernel import Cell, sum_outer_products
from fastelm.kernels.simd.integers import (
    add_byte_dots,
    compute_byte_pair_dots,
    compute_lane_dots,
    sum_int16_pairs,
    view_as_integers,
)
from fastelm.kernels.simd.target import DEPTH, TARGET
from fastelm.kernels.simd.vectors import Array, Value, Variable, VectorBuilder

CHUNK_DEPTH = 4
MAX_INT8_LEVEL = math.isqrt((2**15 - 1) // (2 * CHUNK_DEPTH))  # 63: a chunk's sum fits in int16
ZERO_POINT = MAX_INT8_LEVEL + 1
UNSIGNED_START, CORRECTION_START = DEPTH, 2 * DEPTH
INT8_PANEL_HEIGHT = CORRECTION_START + DEPTH // CHUNK_DEPTH


def get_operand_bits(panel: Array) -> int:
    return 8 if panel.dtype == types.uint32 else 16


def store_chunk(chunk: list[Value], panel: Array, top: Value, left: Value) -> None:
    """Append `CHUNK_DEPTH` vectors of int16 levels, or of unsigned int8 levels, to a panel."""
    if get_operand_bits(panel) == 8:
        for k, unsigned in enumerate(chunk):
            panel.store(unsigned, top + (k + UNSIGNED_START), left)
        chunk = [view_as_integers(unsigned, 8) - ZERO_POINT for unsigned in chunk]
        zero_point = chunk[0].coerce_operand(ZERO_POINT)
        if TARGET.has_vnni:
            total = panel.vector(CORRECTION_START, left).replace_lanes(top.equals(0), 0)
            dots = panel.zeros()
            for signed in chunk:
                dots = add_byte_dots(dots, zero_point, signed)
            panel.store(total - dots, CORRECTION_START, left)
        else:
            total = 0 - reduce(add, (compute_byte_pair_dots(zero_point, b) for b in chunk))
            panel.store(view_as_integers(total, 32), top / CHUNK_DEPTH + CORRECTION_START, left)
    for k, signed in enumerate(chunk):
        panel.store(view_as_integers(signed, 32), top + k, left)


def sum_chunks_in_int16(
    code: VectorBuilder, A: Array, B: Array, top: Value, left: Value, rows: range, columns: range
) -> dict[Cell, Value]:
    """Partial sums may wrap around, but the corrected sum of a whole chunk is in range."""
    totals = {cell: Variable(B.zeros()) for cell in product(rows, columns)}
    for chunk in code.range(0, A.shape[1] / CHUNK_DEPTH):
        corrections = {j: B.vector(chunk + CORRECTION_START, left + j) for j in columns}
        sums = {(i, j): view_as_integers(corrections[j], 16) for i, j in totals}
        for k in (chunk * CHUNK_DEPTH + step for step in range(CHUNK_DEPTH)):
            b = {j: B.vector(k, left + j) for j in columns}
            for i in rows:
                a = A.scalar(top + i, k).broadcast(B.lanes)
                for j in columns:
                    sums[i, j] += compute_byte_pair_dots(a, b[j])
        for cell, total in totals.items():
            total.set(total.get() + sum_int16_pairs(sums[cell]))
    return {cell: total.get() for cell, total in totals.items()}


def sum_integer_products(
    code: VectorBuilder, A: Array, B: Array, top: Value, left: Value, rows: range, columns: range
) -> dict[Cell, Value]:
    """Return one int32 tile of A @ B. An int8 A is the unsigned range."""
    tile = (code, A, B, top, left, rows, columns)
    if get_operand_bits(B) == 16:
        return sum_outer_products(*tile, lambda total, a, b: total + compute_lane_dots(a, b, 16))
    if not TARGET.has_vnni:
        return sum_chunks_in_int16(*tile)
    sums = sum_outer_products(*tile, add_byte_dots)
    return {(i, j): total + B.vector(CORRECTION_START, left + j) for (i, j), total in sums.items()}
