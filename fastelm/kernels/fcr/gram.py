"""The first half of an FCR iteration, in one pass: errors, memberships, objective and Grams.

A model's coefficients are [-1, intercept, β], which map a row a = [y, 1, x] to its residual. They
have shape (start, model, column), so that all starts share one launch. The Gram matrix of model i
is Σ w·uᵢᵐ·aaᵀ over the rows, and only its lower triangle is valid.
"""

from collections.abc import Iterable

import numpy as np

from fastelm.kernels.fcr.memberships import compute_membership_tile
from fastelm.kernels.linalg.microkernel import add_product, dot, store_product
from fastelm.kernels.runtime.buffers import Floats, allocate_aligned, round_up, split_range
from fastelm.kernels.runtime.jit import compile_inline_function, compile_task
from fastelm.kernels.runtime.launch import get_thread_count, launch_tasks
from fastelm.kernels.runtime.memory import compute_batch_size
from fastelm.kernels.runtime.partitioning import count_partitions, sum_partitions
from fastelm.kernels.simd.target import DEPTH, LANES
from fastelm.kernels.simd.vectors import Array, Value, VectorBuilder, define_intrinsic
from fastelm.kernels.staging.row_tiles import (
    RawRows,
    allocate_column_tiles,
    allocate_row_tiles,
    broadcast_element,
    clear_tile,
    fill_vector,
    load_tile,
    load_weights,
)

ROBUST_MODES = (None, "noise", "weights")
NOISE, WEIGHTS = 1, 2


@define_intrinsic
def square_in_place(code: VectorBuilder, R: Array) -> None:
    for i in code.range(0, R.shape[0]):
        for column_start in code.range(0, R.shape[1], LANES):
            R.store(R.vector(i, column_start) * R.vector(i, column_start), i, column_start)


@define_intrinsic
def apply_robust_weights(
    code: VectorBuilder, losses: Array, levels: Array, start_index: Value, weights: Array
) -> None:
    """Apply dynamic row weights: weights /= √(loss + ε) and losses += ε, with ε in `levels`."""
    for column_start in code.range(0, weights.shape[0], LANES):
        loss = losses.vector(column_start) + broadcast_element(levels, start_index)
        losses.store(loss, column_start)
        weights.store(weights.vector(column_start) / loss.call("sqrt"), column_start)


@define_intrinsic
def weight_micro_panel(
    code: VectorBuilder, micro_panel: Array, memberships: Array, weights: Array, out: Array
) -> None:
    """out[a·c + i] = micro_panel[a] · memberships[i] · weights."""
    for column_start in code.range(0, micro_panel.shape[1], LANES):
        values = [
            micro_panel.vector(a, column_start) * weights.vector(column_start) for a in range(LANES)
        ]
        for i in code.range(0, memberships.shape[0]):
            membership = memberships.vector(i, column_start)
            for a, value in enumerate(values):
                out.store(value * membership, a * memberships.shape[0] + i, column_start)


@compile_inline_function
def compute_model_weights(
    coefficients: Floats,
    columns: Floats,
    m: float,
    robust: int,
    levels: Floats,
    start_index: int,
    weights: Floats,
    workspace: Floats,
) -> float:
    """Store uᵐ in the first c rows of `workspace`, and return the tile's weighted loss."""
    c = len(coefficients)
    E, U, losses = (
        workspace[: c + (robust == NOISE)],
        workspace[c + 1 : 2 * c + 2],
        workspace[2 * c + 2],
    )
    store_product(coefficients, columns, E[:c])
    square_in_place(E[:c])
    if robust == NOISE:
        fill_vector(E[c], levels[start_index])
    compute_membership_tile(E, m, U, losses)
    if robust == WEIGHTS:
        apply_robust_weights(losses, levels, start_index, weights)
    return dot(weights, losses)


@compile_task
def accumulate_fuzzy_gram_partition(
    task_index: int,
    thread_index: int,
    X: Floats,
    y: Floats,
    sample_weight: Floats,
    mean: Floats,
    inverse_scale: Floats,
    coefficients: Floats,
    m: float,
    robust: int,
    levels: Floats,
    grams: Floats,
    losses: Floats,
    is_first_block: bool,
    column_tiles: Floats,
    row_tiles: Floats,
    workspaces: Floats,
) -> None:
    """grams += Σ w·uᵐ·aaᵀ and losses += Σ w·loss for one start, partition and panel group."""
    (_, partition_count, panel_group_count), (_, c, column_count) = losses.shape, coefficients.shape
    task_index, panel_group = divmod(task_index, panel_group_count)
    start_index, partition_index = divmod(task_index, partition_count)
    gram, rows = grams[start_index, partition_index], row_tiles[thread_index]
    clear_tile(column_tiles[thread_index], column_count)
    if is_first_block:
        for column_start in range(panel_group * LANES, column_count, panel_group_count * LANES):
            for gram_row in range(column_start * c, min(column_start + LANES, column_count) * c):
                fill_vector(gram[gram_row], 0.0)
    row_start, row_stop = split_range(len(X), partition_index, partition_count)
    loss = 0.0
    for tile_start in range(row_start, row_stop, DEPTH):
        row_count = min(DEPTH, row_stop - tile_start)
        width, tile = round_up(row_count, LANES), slice(tile_start, tile_start + row_count)
        columns, workspace = (
            column_tiles[thread_index, :, :width],
            workspaces[thread_index, :, :width],
        )
        weights = workspaces[thread_index, -1, :width]
        load_tile(X[tile], y[tile], mean, inverse_scale, columns, rows)
        load_weights(sample_weight, tile_start, row_count, weights)
        loss += compute_model_weights(
            coefficients[start_index], columns, m, robust, levels, start_index, weights, workspace
        )
        for column_start in range(panel_group * LANES, column_count, panel_group_count * LANES):
            column_stop = column_start + LANES
            weight_micro_panel(
                columns[column_start:column_stop], workspace[:c], weights, workspace[c:]
            )
            add_product(
                workspace[c:, :row_count],
                rows,
                gram[column_start * c : column_stop * c, :column_stop],
                1.0,
            )
    losses[start_index, partition_index, panel_group] += loss


def compute_partition_grams(
    blocks: Iterable[RawRows],
    coefficients: Floats,
    m: float,
    robust: str | None,
    levels: Floats,
    partition_count: int,
) -> tuple[Floats, Floats]:
    """Return Grams (start, partition, model, column, padded column) and losses (start, partition).

    `levels` holds each start's δ² for ``robust="noise"``, and its ε for ``robust="weights"``.
    """
    start_count, c, column_count = coefficients.shape
    padded = round_up(column_count, LANES)
    # Panel groups give idle threads work. Each recomputes the memberships; the result is the same.
    panel_group_count = min(
        -(-get_thread_count() // (start_count * partition_count)), padded // LANES
    )
    grams = allocate_aligned((start_count, partition_count, column_count * c, padded))
    losses = np.zeros((start_count, partition_count, panel_group_count))
    workspaces = (
        allocate_column_tiles(column_count),
        allocate_row_tiles(column_count),
        allocate_column_tiles((LANES + 2) * c + 4),
    )
    objective = (coefficients, m, ROBUST_MODES.index(robust), levels)
    for block_index, block in enumerate(blocks):
        flops = start_count * len(block.X) * c * (column_count + 16.0) ** 2
        arguments = (*block, *objective, grams, losses, block_index == 0, *workspaces)
        launch_tasks(accumulate_fuzzy_gram_partition, losses.size, *arguments, flops=flops)
    grams = grams.reshape(start_count, partition_count, column_count, c, padded)
    return grams.swapaxes(2, 3), losses[..., 0]


def compute_fuzzy_grams(
    blocks: Iterable[RawRows],
    row_count: int,
    coefficients: Floats,
    m: float,
    robust: str | None,
    levels: Floats,
) -> tuple[Floats, Floats]:
    """Return each start's Grams and Σ w·loss, or Σ w·√(loss + ε) for ``robust="weights"``."""
    start_count, c, column_count = coefficients.shape
    # The work in a partition must exceed the cost of clearing and summing its matrices.
    partition_count = count_partitions(
        row_count, min(start_count, 64), min_row_count=max(8 * DEPTH, 256 * column_count)
    )
    partition_count = min(partition_count, compute_batch_size(start_count * c, column_count))
    grams, losses = compute_partition_grams(
        blocks, coefficients, m, robust, levels, partition_count
    )
    in_memory_order = grams.swapaxes(2, 3)
    return sum_partitions(in_memory_order).swapaxes(1, 2), sum_partitions(losses)
