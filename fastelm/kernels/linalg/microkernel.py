"""The microkernel that computes every matrix product, and dot products.

A may have any strides, so a transposed view is free. B and C have contiguous rows, and C's
width is a whole number of vectors.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import product

from fastelm.kernels.simd.target import CACHE_LINE, INTEGER_TILE_ROWS, TILE_ROWS, TILE_VECTORS
from fastelm.kernels.simd.vectors import Array, Value, Variable, VectorBuilder, define_intrinsic

type Cell = tuple[int, int]  # the row and column of an accumulator within its register tile

HEIGHTS = [TILE_ROWS >> halvings for halvings in range(TILE_ROWS.bit_length())]
PREFETCH_DISTANCE = 8  # rows of B: covers the latency of the L2 cache


def iterate_panels(code: VectorBuilder, B: Array, C: Array) -> Iterator[tuple[Value, range]]:
    """Emit the loops over C's columns, and yield each panel's first column and vector offsets."""
    widths = [vectors * B.lanes for vectors in range(TILE_VECTORS, 0, -1)]
    for left, width in code.chunks(C.shape[1], widths):
        yield left, range(0, width, B.lanes)


def sum_outer_products(
    code: VectorBuilder,
    A: Array,
    B: Array,
    top: Value,
    left: Value,
    rows: range,
    columns: range,
    accumulate: Callable[[Value, Value, Value], Value] = lambda total, a, b: a.fma(b, total),
) -> dict[Cell, Value]:
    """Return one tile of A @ B, accumulated in registers."""
    sums = {cell: Variable(B.zeros()) for cell in product(rows, columns)}
    for k in code.range(0, A.shape[1]):
        b = {j: B.vector(k, left + j) for j in columns}
        if len(rows) >= INTEGER_TILE_ROWS:  # a shorter tile follows a full one, which has read B
            for j in range(0, columns.stop, CACHE_LINE // B.itemsize):
                B.prefetch(k + PREFETCH_DISTANCE, left + j)
        for i in rows:
            a = A.scalar(top + i, k).broadcast(B.lanes)
            for j in columns:
                sums[i, j].set(accumulate(sums[i, j].get(), a, b[j]))
    return {cell: total.get() for cell, total in sums.items()}


def emit_microkernel(
    code: VectorBuilder,
    A: Array,
    B: Array,
    C: Array,
    prefetch: bool = False,
    heights: Sequence[int] = HEIGHTS,
) -> Iterator[tuple[Value, Value, Value]]:
    """Yield each vector of A @ B with its row and column, in the rows that `heights` cover."""
    for left, columns in iterate_panels(code, B, C):
        for top, height in code.chunks(C.shape[0], heights):
            rows = range(height)
            for i, j in product(rows, columns) if prefetch else ():
                C.prefetch(top + i, left + j)
            for (i, j), total in sum_outer_products(code, A, B, top, left, rows, columns).items():
                yield total, top + i, left + j


def add_scaled_vector(vector: Value, factor: Value, out: Array, *index: Value) -> None:
    """out[index] += factor · vector, where `out` is float64 whatever the vector's type is."""
    lanes = vector.llvm.type.count
    previous = out.vector(*index, lanes=lanes)
    out.store(vector.to_double().fma(factor.broadcast(lanes), previous), *index)


@define_intrinsic
def store_product(code: VectorBuilder, A: Array, B: Array, C: Array) -> None:
    """C = A @ B."""
    for total, row, column in emit_microkernel(code, A, B, C):
        C.store(total, row, column)


@define_intrinsic
def add_product(code: VectorBuilder, A: Array, B: Array, C: Array, factor: Value) -> None:
    """C += factor · A @ B, where C is float64 whatever A and B are."""
    for total, row, column in emit_microkernel(code, A, B, C, prefetch=True):
        add_scaled_vector(total, factor, C, row, column)


@define_intrinsic
def dot(code: VectorBuilder, a: Array, b: Array) -> Value:
    """a · b, over the length of a."""
    vector_stop = a.shape[0] / a.lanes * a.lanes
    sums = Variable(a.zeros())
    for j in code.range(0, vector_stop, a.lanes):
        sums.set(a.vector(j).fma(b.vector(j), sums.get()))
    total = Variable(sums.get().sum())
    for j in code.range(vector_stop, a.shape[0]):
        total.set(total.get() + a.scalar(j) * b.scalar(j))
    return total.get()


@define_intrinsic
def compute_panel_dots(code: VectorBuilder, H: Array, coef: Array, out: Array) -> None:
    """out = H @ coefᵀ for H in panels. With few targets, the microkernel would waste lanes."""
    for top, height in code.chunks(out.shape[0], [TILE_ROWS, 1]):
        for first, count in code.chunks(out.shape[1], [TILE_VECTORS, 1] if height > 1 else [1]):
            sums = {cell: Variable(H.zeros()) for cell in product(range(height), range(count))}
            for column in code.range(0, coef.shape[1], H.lanes):
                weights = [coef.vector(first + j, column) for j in range(count)]
                p = column / (TILE_VECTORS * H.lanes)
                for i in range(height):
                    h = H.vector(p, top + i, column - p * (TILE_VECTORS * H.lanes))
                    for j in range(count):
                        sums[i, j].set(h.fma(weights[j], sums[i, j].get()))
            for (i, j), total in sums.items():
                out.store(total.get().sum(), top + i, first + j)
