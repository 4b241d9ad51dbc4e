"""Ridge solves by Cholesky factorization: (G + αI)·β = R, for any number of right-hand sides.

A workspace holds [R, G]. R is padded to `offset` columns, a whole number of vectors, and G is
padded with the identity to a whole number of micro-panels (`TILE_ROWS` rows each). The next
`BLOCK` rows hold the last factored block in panels, and the last row each pivot's minimum value.

The factorization is G = LᵀL, from the last row up, so that the microkernel runs along the rows of
the lower triangle. The same row operations solve Lᵀ·Z = R, which leaves one substitution, L·β = Z.
"""

from collections.abc import Sequence
from itertools import product

import numpy as np
from numba.extending import register_jitable

from fastelm.kernels.linalg.microkernel import emit_microkernel
from fastelm.kernels.linalg.tile_gram import add_lower_product
from fastelm.kernels.runtime.buffers import Floats, allocate_aligned, round_up
from fastelm.kernels.runtime.jit import compile_inline_function, compile_subroutine
from fastelm.kernels.runtime.launchers import register_launcher
from fastelm.kernels.simd.target import LANES, TILE_ROWS, TILE_VECTORS
from fastelm.kernels.simd.vectors import Array, Value, Variable, VectorBuilder, define_intrinsic

BLOCK = 96  # rows factored between two trailing updates
PANEL_WIDTH = TILE_VECTORS * LANES
EPSILON = np.finfo(np.float64).eps
MAX_ATTEMPT_COUNT = 12  # of a factorization, with an increasing penalty

type Triangle = dict[tuple[int, int], Value]  # the lower triangle of a diagonal block


@register_launcher
def allocate_workspace(order: int, target_count: int, thread_count: int) -> Floats:
    """Allocate a workspace on each thread, for `order` unknowns and `target_count` targets."""
    padded_order = round_up(order, TILE_ROWS)
    panel_count = round_up(get_offset(target_count) + padded_order, PANEL_WIDTH) // PANEL_WIDTH
    stride = (panel_count | 1) * PANEL_WIDTH  # odd, to avoid cache-set conflicts
    return allocate_aligned((thread_count, padded_order + BLOCK + 1, stride))


@register_jitable
def get_padded_order(workspace: Floats) -> int:
    return len(workspace) - BLOCK - 1


@compile_inline_function
def get_panels(workspace: Floats) -> Floats:
    return workspace[-1 - BLOCK : -1].reshape(workspace.shape[1] // PANEL_WIDTH, BLOCK, PANEL_WIDTH)


@register_jitable
def get_offset(target_count: int) -> int:
    """Return the column of a workspace at which G starts."""
    return round_up(target_count, LANES)


@register_jitable
def get_block_start(stop: int) -> int:
    return (stop - 1) // BLOCK * BLOCK


def load_triangle(rows: Array, left: Value) -> Triangle:
    indices = [(i, j) for i in range(TILE_ROWS) for j in range(i + 1)]
    return {(i, j): rows.scalar(i, left + j).broadcast(LANES) for i, j in indices}


def emit_triangular_solve(
    code: VectorBuilder, L: Triangle, rows: Array, width: Value, order: Sequence[int]
) -> None:
    """Apply L⁻¹ (ascending `order`) or L⁻ᵀ (descending) to `rows`. L[i, i] is a reciprocal."""
    for left in code.range(0, width, LANES):
        solved: dict[int, Value] = {}
        for i in order:
            row = rows.vector(i, left)
            for j, other in solved.items():
                row = other.fma(-L[max(i, j), min(i, j)], row)
            solved[i] = row * L[i, i]
            rows.store(solved[i], i, left)


@define_intrinsic
def factor_micro_panel(code: VectorBuilder, rows: Array, left: Value) -> None:
    """Factor the diagonal block at column `left` as LᵀL, and set rows = L⁻ᵀ·rows."""
    L = load_triangle(rows, left)
    for i in reversed(range(TILE_ROWS)):
        L[i, i] = L[i, i].coerce_operand(1.0) / L[i, i].call("sqrt")
        for j in range(i):
            L[i, j] *= L[i, i]
            for k in range(j + 1):
                L[j, k] = L[i, k].fma(-L[i, j], L[j, k])
    emit_triangular_solve(code, L, rows, left + TILE_ROWS, range(TILE_ROWS)[::-1])


@define_intrinsic
def solve_micro_panel(code: VectorBuilder, rows: Array, left: Value, width: Value) -> None:
    """Multiply the first `width` columns by the inverse of the diagonal block at `left`."""
    L = load_triangle(rows, left)
    for i in range(TILE_ROWS):
        L[i, i] = L[i, i].coerce_operand(1.0) / L[i, i]
    emit_triangular_solve(code, L, rows, width, range(TILE_ROWS))


@define_intrinsic
def subtract_product(code: VectorBuilder, A: Array, B: Array, C: Array) -> None:
    """C -= A @ B, where C is a whole number of micro-panels."""
    for total, row, column in emit_microkernel(code, A, B, C, prefetch=True, heights=[TILE_ROWS]):
        C.store(C.vector(row, column) - total, row, column)


@define_intrinsic
def pack_rows(code: VectorBuilder, rows: Array, panels: Array, top: Value) -> None:
    """Copy a micro-panel to each of the `panels`, from their row `top`."""
    for p in code.range(0, panels.shape[0]):
        for i, j in product(range(TILE_ROWS), range(0, PANEL_WIDTH, LANES)):
            panels.store(rows.vector(i, p * PANEL_WIDTH + j), p, top + i, j)


@compile_subroutine
def factor_block(workspace: Floats, offset: int, start: int, stop: int) -> bool:
    """Overwrite rows [start, stop) with L. Return False if a pivot is too small, or not finite."""
    trailing_width = offset + start if start else 0  # what `update_trailing_matrix` reads in panels
    panels = get_panels(workspace)[: round_up(trailing_width, PANEL_WIDTH) // PANEL_WIDTH]
    for top in range(stop - TILE_ROWS, start - 1, -TILE_ROWS):
        factored, diagonal = workspace[top + TILE_ROWS : stop], offset + top
        rows = workspace[top : top + TILE_ROWS, : diagonal + TILE_ROWS]
        subtract_product(factored[:, diagonal:].T, factored, rows)
        factor_micro_panel(workspace[top:], offset + top)
        pack_rows(workspace[top:], panels, top - start)
        for i in range(top, top + TILE_ROWS):
            root = workspace[i, offset + i]
            if not workspace[-1, i] < root * root < np.inf:
                return False
    return True


@compile_inline_function
def update_trailing_matrix(
    workspace: Floats, offset: int, start: int, stop: int, group_index: int, group_count: int
) -> None:
    """Subtract the factored rows [start, stop) from every `group_count`-th micro-panel above."""
    panels, trailing = get_panels(workspace), workspace[:start]
    add_lower_product(
        panels, stop - start, offset, -1.0, trailing, TILE_ROWS, group_index, group_count
    )


@compile_subroutine
def factor_and_solve(workspace: Floats, stop: int, coef: Floats) -> bool:
    """Factor the rows above `stop`. If G is positive definite, set R = β and `coef` = βᵀ."""
    offset = get_offset(len(coef))
    for start in range(get_block_start(stop), -1, -BLOCK):
        if not factor_block(workspace, offset, start, stop):
            return False
        update_trailing_matrix(workspace, offset, start, stop, 0, 1)
        stop = start
    for top in range(0, coef.shape[1], TILE_ROWS):
        rows = workspace[top : top + TILE_ROWS]
        subtract_product(rows[:, offset : offset + top], workspace, rows[:, :offset])
        solve_micro_panel(rows, offset + top, offset)
    for target in range(len(coef)):
        for i in range(coef.shape[1]):
            coef[target, i] = workspace[i, target]
    return True


@define_intrinsic
def sum_matrices(code: VectorBuilder, matrices: Array, counts: Array, out: Array) -> None:
    """out = Σ counts[s]·matrices[s], skipping zero counts, whose matrices may not be finite."""
    for top, height in code.chunks(matrices.shape[1], [TILE_ROWS, 1]):
        for left, width in code.chunks(matrices.shape[2], [LANES, 1]):
            sums = [Variable(out.zeros(width)) for _ in range(height)]
            for s in code.range(0, matrices.shape[0]):
                count = counts.scalar(s)
                with code.emit_branch(count > 0.0):
                    for i, total in enumerate(sums):
                        term = matrices.vector(s, top + i, left, lanes=width)
                        total.set(term.fma(count.broadcast(width), total.get()))
            for i, total in enumerate(sums):
                out.store(total.get(), top + i, left)


@compile_subroutine
def regularize_system(
    workspace: Floats, coef: Floats, unpenalized_count: int, alpha: float, tolerance: float
) -> float:
    """Pad the system for `coef`, add α, and set each minimum pivot to `tolerance`·G[i, i].

    Return the largest minimum pivot of a penalized unknown.
    """
    (target_count, order), offset, max_pivot = coef.shape, get_offset(len(coef)), 0.0
    padded_order = get_padded_order(workspace)
    for i in range(padded_order):
        start, stop = (target_count, offset) if i < order else (0, offset + padded_order)
        for j in range(start, stop):
            workspace[i, j] = 1.0 if j == offset + i else 0.0
        workspace[-1, i] = tolerance * workspace[i, offset + i]
        if unpenalized_count <= i < order:
            max_pivot = max(max_pivot, workspace[-1, i])
            workspace[i, offset + i] += alpha
    return max_pivot


@compile_subroutine
def assemble_system(
    grams: Floats,
    counts: Floats,
    unpenalized_count: int,
    alpha: float,
    workspace: Floats,
    coef: Floats,
) -> float:
    """Load Σ counts[s]·grams[s] (see `gram_layout`), and return `regularize_system`'s result."""
    (target_count, order), offset = coef.shape, get_offset(len(coef))
    for top in range(0, order, TILE_ROWS):
        stop = min(top + TILE_ROWS, order)
        rows = grams[:, 1 + top : 1 + stop]
        sum_matrices(rows[:, :, :target_count], counts, workspace[top:])
        triangle = rows[:, :, target_count : target_count + stop]
        sum_matrices(triangle, counts, workspace[top:, offset:])
    return regularize_system(workspace, coef, unpenalized_count, alpha, (order + 1) * EPSILON)


@compile_inline_function
def solve_ridge(
    grams: Floats,
    counts: Floats,
    unpenalized_count: int,
    alpha: float,
    workspace: Floats,
    coef: Floats,
) -> float:
    """Fill `coef`, of shape (target, unknown), with the ridge fit on Σ counts[s]·grams[s].

    The first `unpenalized_count` unknowns have no penalty. If α is too small for the matrix to be
    positive definite in floating point, it is increased. Return the α used; -1 on failure.
    """
    for _ in range(MAX_ATTEMPT_COUNT):
        max_pivot = assemble_system(grams, counts, unpenalized_count, alpha, workspace, coef)
        if factor_and_solve(workspace, get_padded_order(workspace), coef):
            return alpha
        alpha = max(30 * alpha, 30 * max_pivot, EPSILON**2)
    return -1.0
