"""A mixture of linear experts, ŷ = Σ gᵢ·ŷᵢ with g = softmax(scores), and its error gradient.

A mixture is 2c rows of coefficients that multiply [y, 1, x]: c experts, then their c scores.
Experts whose first coefficient is -1 give residuals, and so does their mixture, since Σg = 1.
"""

import numpy as np

from fastelm.kernels.linalg.microkernel import add_product, dot, store_product
from fastelm.kernels.runtime.buffers import Floats, make_read_only, round_up, split_range
from fastelm.kernels.runtime.checks import is_input_finite
from fastelm.kernels.runtime.jit import compile_task
from fastelm.kernels.runtime.launch import get_thread_count, launch_tasks
from fastelm.kernels.runtime.partitioning import count_partitions
from fastelm.kernels.simd.elementary import exp
from fastelm.kernels.simd.target import DEPTH, LANES
from fastelm.kernels.simd.vectors import Array, Value, Variable, VectorBuilder, define_intrinsic
from fastelm.kernels.staging.row_tiles import (
    FEATURES,
    RawRows,
    allocate_column_tiles,
    allocate_row_tiles,
    clear_tile,
    load_columns,
    load_tile,
    load_weights,
    store_rows,
)


@define_intrinsic
def compute_gated_output(code: VectorBuilder, outputs: Array, scores: Array, mixed: Array) -> None:
    """scores = softmax(scores), down each column, and mixed = Σ scores·outputs."""
    for column_start in code.range(0, scores.shape[1], LANES):
        maximum = Variable(scores.vector(0, column_start))
        for i in code.range(1, scores.shape[0]):
            score = scores.vector(i, column_start)
            maximum.set(maximum.get().replace_lanes(score > maximum.get(), score))
        total, weighted = Variable(scores.zeros()), Variable(scores.zeros())
        for i in code.range(0, scores.shape[0]):
            exponential = exp(scores.vector(i, column_start) - maximum.get())
            total.set(total.get() + exponential)
            weighted.set(exponential.fma(outputs.vector(i, column_start), weighted.get()))
            scores.store(exponential, i, column_start)
        inverse_total = total.get().coerce_operand(1.0) / total.get()
        mixed.store(weighted.get() * inverse_total, column_start)
        for i in code.range(0, scores.shape[0]):
            scores.store(scores.vector(i, column_start) * inverse_total, i, column_start)


@define_intrinsic
def compute_gate_gradient(
    code: VectorBuilder, residuals: Array, gates: Array, mixed: Array, weights: Array
) -> Value:
    """Return Σ w·r² for the mixed residual r, and store the derivatives of ½Σ w·r² in place.

    The derivative is w·r·gᵢ in an expert's residual rᵢ, and w·r·gᵢ·(rᵢ - r) in its score.
    """
    total = Variable(gates.zeros())
    for column_start in code.range(0, gates.shape[1], LANES):
        residual = mixed.vector(column_start)
        weighted_residual = residual * weights.vector(column_start)
        total.set(weighted_residual.fma(residual, total.get()))
        for i in code.range(0, gates.shape[0]):
            derivative = weighted_residual * gates.vector(i, column_start)
            gates.store(
                derivative * (residuals.vector(i, column_start) - residual), i, column_start
            )
            residuals.store(derivative, i, column_start)
    return total.get().sum()


@compile_task
def accumulate_mixture_gradient_partition(
    partition_index: int,
    thread_index: int,
    X: Floats,
    y: Floats,
    sample_weight: Floats,
    mean: Floats,
    inverse_scale: Floats,
    mixture: Floats,
    sums: Floats,
    column_tiles: Floats,
    row_tiles: Floats,
    workspaces: Floats,
) -> None:
    """Add one partition's gradient to `sums`, and its Σ w·r² to the last row of `sums`."""
    c, rows = len(mixture) // 2, row_tiles[thread_index]
    clear_tile(column_tiles[thread_index], mixture.shape[1])
    start, stop = split_range(len(X), partition_index, len(sums))
    for tile_start in range(start, stop, DEPTH):
        row_count = min(DEPTH, stop - tile_start)
        width, tile = round_up(row_count, LANES), slice(tile_start, tile_start + row_count)
        columns, workspace = (
            column_tiles[thread_index, :, :width],
            workspaces[thread_index, : 2 * c, :width],
        )
        mixed, weights = workspaces[thread_index, -2], workspaces[thread_index, -1, :width]
        load_tile(X[tile], y[tile], mean, inverse_scale, columns, rows)
        load_weights(sample_weight, tile_start, row_count, weights)
        store_product(mixture, columns, workspace)
        compute_gated_output(workspace[:c], workspace[c:], mixed)
        sums[partition_index, -1, 0] += compute_gate_gradient(
            workspace[:c], workspace[c:], mixed, weights
        )
        add_product(workspace[:, :row_count], rows, sums[partition_index, :-1], 1.0)


def compute_mixture_error(rows: RawRows, mixture: Floats) -> tuple[float, Floats]:
    """Return Σ w·r² and the gradient of ½Σ w·r² with respect to `mixture`."""
    output_count, column_count = mixture.shape
    partition_count = count_partitions(len(rows.X), 1, min_row_count=8 * DEPTH)
    sums = np.zeros((partition_count, output_count + 1, round_up(column_count, LANES)))
    workspaces = (
        allocate_column_tiles(column_count),
        allocate_row_tiles(column_count),
        allocate_column_tiles(output_count + 2),
    )
    flops = 4.0 * len(rows.X) * (output_count + 8) * (column_count + 8)
    launch_tasks(
        accumulate_mixture_gradient_partition,
        partition_count,
        *rows,
        mixture,
        sums,
        *workspaces,
        flops=flops,
    )
    total = sums.sum(axis=0)
    return float(total[-1, 0]), total[:-1, :column_count]


@compile_task
def compute_linear_output_partition(
    partition_index: int,
    thread_index: int,
    X: Floats,
    identity: Floats,
    coefficients: Floats,
    out: Floats,
    norms: Floats,
    tiles: Floats,
) -> None:
    (output_count, column_count), c = coefficients.shape, len(coefficients) // 2
    columns = tiles[thread_index, :column_count]
    clear_tile(columns, column_count)
    start, stop = split_range(len(X), partition_index, len(norms))
    norm = 0.0
    for tile_start in range(start, stop, DEPTH):
        tile = slice(tile_start, min(tile_start + DEPTH, stop))
        workspace = tiles[
            thread_index,
            column_count : column_count + output_count,
            : round_up(tile.stop - tile_start, LANES),
        ]
        load_columns(X[tile], identity[0], identity[1], columns[FEATURES:])
        store_product(coefficients, columns, workspace)
        norm += dot(workspace[0], workspace[0])  # propagates NaN and infinity in X
        if out.shape[1] < output_count:
            compute_gated_output(workspace[:c], workspace[c:], workspace[0])
        store_rows(workspace, out[tile])
    norms[partition_index] = norm


def compute_linear_outputs(X: Floats, coefficients: Floats, out: Floats) -> bool:
    """Store [0, 1, X] @ coefficientsᵀ in `out`, and return whether X is finite.

    If `out` has one column, `coefficients` is a mixture and `out` receives its gated output.
    """
    identity = np.zeros((2, X.shape[1]))
    identity[1] = 1.0
    flops = 2.0 * len(X) * (len(coefficients) + 8) * (X.shape[1] + 8)
    tiles, norms = (
        allocate_column_tiles(sum(coefficients.shape)),
        np.empty(min(get_thread_count(), len(X))),
    )
    launch_tasks(
        compute_linear_output_partition,
        len(norms),
        make_read_only(X),
        identity,
        coefficients,
        out,
        norms,
        tiles,
        flops=flops,
    )
    return is_input_finite(X, norms)
