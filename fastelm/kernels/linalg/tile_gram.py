"""Adding a tile's AᵀA to a Gram matrix (see `gram_layout`), for float and quantized tiles.

A tile is in panels, and its first t columns are the targets. Column c of the tile is row c + 1 - t
of the matrix. Micro-panels of rows are assigned round-robin to panel groups, which are tasks.
"""

from itertools import product

from fastelm.kernels.linalg.gram_layout import ROW_ALIGNMENT
from fastelm.kernels.linalg.integer_microkernel import (
    UNSIGNED_START,
    get_operand_bits,
    sum_integer_products,
)
from fastelm.kernels.linalg.microkernel import add_scaled_vector, iterate_panels, sum_outer_products
from fastelm.kernels.runtime.buffers import Floats, round_up
from fastelm.kernels.runtime.jit import compile_inline_function, compile_subroutine
from fastelm.kernels.simd.integers import compute_lane_dots
from fastelm.kernels.simd.target import (
    BLOCK_PANEL_COUNT,
    CACHE_LINE,
    INTEGER_TILE_ROWS,
    TILE_ROWS,
    TILE_VECTORS,
    VECTOR_BYTES,
)
from fastelm.kernels.simd.vectors import Array, Value, Variable, VectorBuilder, define_intrinsic


@define_intrinsic
def add_panel_product(
    code: VectorBuilder, A: Array, B: Array, C: Array, top: Value, factor: Value
) -> None:
    """C[top:] += factor · AᵀB, for one micro-panel A. Rows outside C are discarded."""
    is_float = B.zeros().is_float
    sum_products = sum_outer_products if is_float else sum_integer_products
    rows = range(TILE_ROWS if is_float else INTEGER_TILE_ROWS)
    for left, columns in iterate_panels(code, B, C):
        for i, j in product(rows, range(0, columns.stop, CACHE_LINE // C.itemsize)):
            C.prefetch(top + i, left + j)
        sums = sum_products(code, A.transpose(), B, code.index(0), left, rows, columns)
        for i in rows:
            with code.emit_branch((top + i >= 0) & (top + i < C.shape[0]), likely=True):
                for j in columns:
                    add_scaled_vector(sums[i, j], factor, C, top + i, left + j)


@define_intrinsic
def add_column_squares(code: VectorBuilder, A: Array, out: Array, factor: Value) -> None:
    """out += factor · diag(AᵀA), in whole vectors."""
    for left, width in code.chunks(A.shape[1], [TILE_VECTORS * A.lanes, A.lanes]):
        sums = {j: Variable(A.zeros()) for j in range(0, width, A.lanes)}
        for row in code.range(0, A.shape[0]):
            for j, total in sums.items():
                a = A.vector(row, left + j)
                squares = a * a if a.is_float else compute_lane_dots(a, a, get_operand_bits(A))
                total.set(total.get() + squares)
        for j, total in sums.items():
            add_scaled_vector(total.get(), factor, out, left + j)


@compile_subroutine
def add_lower_product(
    A: Floats,
    depth: int,
    start: int,
    factor: float,
    C: Floats,
    height: int,
    group_index: int,
    group_count: int,
) -> None:
    """C += factor·(AᵀA)[start:] up to the diagonal, on one group's micro-panels of `height` rows.

    A micro-panel stays in the L1 cache and a block of panels in L2, while C is read along its rows.
    """
    panel_count, panel_height, panel_width = A.shape
    lanes, stop = VECTOR_BYTES // A.itemsize, start + len(C)
    first = UNSIGNED_START if panel_height > UNSIGNED_START else 0
    for block in range(0, panel_count, BLOCK_PANEL_COUNT):
        for top in range(max(block * panel_width, start // height * height), stop, height):
            if group_count == 1 or top // height % group_count == group_index:
                rows = A[top // panel_width, first : first + depth, top % panel_width :]
                for p in range(block, min(block + BLOCK_PANEL_COUNT, top // panel_width + 1)):
                    right = min((p + 1) * panel_width, round_up(top + height, lanes))
                    add_panel_product(
                        rows, A[p], C[:, p * panel_width : right], top - start, factor
                    )


@compile_inline_function
def add_tile_gram(
    A: Floats,
    depth: int,
    t: int,
    factor: float,
    gram: Floats,
    height: int,
    group_index: int,
    group_count: int,
) -> None:
    """gram += factor·AᵀA over `depth` rows of A, on one group's micro-panels of `height` rows."""
    start = 0 if t == 1 else t  # the square of a single target comes with the triangle
    add_lower_product(
        A, depth, start, factor, gram[start + 1 - t :], height, group_index, group_count
    )
    if (t - 1) // height % group_count == group_index:
        for left in range(0, start, A.shape[2]):
            width = round_up(t - left, VECTOR_BYTES // A.itemsize)
            add_column_squares(A[left // A.shape[2], :depth, :width], gram[0, left:], factor)


@compile_subroutine
def clear_gram(
    gram: Floats, t: int, is_upper_only: bool, height: int, group_index: int, group_count: int
) -> None:
    """Zero one group's rows, or only what `add_tile_gram` wrote above the diagonal."""
    for i in range(len(gram)):
        if group_count == 1 or (i + t - 1) // height % group_count == group_index:
            stop = round_up(t + i + height - 1, ROW_ALIGNMENT)
            row = gram[i, t + i : stop] if is_upper_only else gram[i]
            for j in range(len(row)):
                row[j] = 0.0
