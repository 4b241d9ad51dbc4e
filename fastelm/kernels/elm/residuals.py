"""Sums over the residuals r = [1, H]·β - y of given fits, and their gradient in the hidden layer.

With β at its optimum, the gradient of ½Σw·r² is Xᵀ[(w·r·βᵀ) ∘ g′(XW + b)]: variable projection.
"""

from itertools import product

import numpy as np

from fastelm.kernels.elm.layers import Layers
from fastelm.kernels.elm.projection import allocate_tiles, compute_hidden_tile, compute_output_tile
from fastelm.kernels.linalg.microkernel import emit_microkernel
from fastelm.kernels.runtime.arrays import copy_array
from fastelm.kernels.runtime.buffers import Floats, Integers, allocate_aligned
from fastelm.kernels.runtime.jit import compile_task
from fastelm.kernels.runtime.launch import get_thread_count, schedule_tasks
from fastelm.kernels.runtime.launchers import register_launcher
from fastelm.kernels.runtime.partitioning import (
    count_partitions,
    get_partition_range,
    sum_partitions,
)
from fastelm.kernels.simd.target import DEPTH, LANES, TILE_ROWS
from fastelm.kernels.simd.vectors import Array, Value, Variable, VectorBuilder, define_intrinsic
from fastelm.kernels.staging.blocks import Blocks

WEIGHT, SQUARES, ABSOLUTES = range(3)


@define_intrinsic
def backpropagate(code: VectorBuilder, residuals: Array, coef: Array, derivatives: Array) -> None:
    """derivatives ∘= residuals @ coef."""
    products = emit_microkernel(code, residuals, coef, derivatives, heights=[TILE_ROWS, 1])
    for total, row, column in products:
        derivatives.store(total * derivatives.vector(row, column), row, column)


@define_intrinsic
def add_gradient(code: VectorBuilder, inputs: Array, deltas: Array, gradient: Array) -> None:
    """gradient += inputs @ deltas, in float64. Three tile heights compile faster than four."""
    heights = [TILE_ROWS, 2, 1]
    for total, row, column in emit_microkernel(code, inputs, deltas, gradient, heights=heights):
        previous = gradient.vector(row, column, lanes=deltas.lanes)
        gradient.store(previous + total.to_double(), row, column)


@define_intrinsic
def add_errors(code: VectorBuilder, outputs: Array, targets: Array, accumulator: Array) -> None:
    """Turn `outputs`, which are √w·ŷ, into √w·r, and add [Σw, Σw·r², Σw·|r|] to `accumulator`."""
    (row_count, t), widths = outputs.shape, [LANES, 1]
    fields = [(WEIGHT, 1), *product((SQUARES, ABSOLUTES), widths)]
    sums = {(field, width): Variable(accumulator.zeros(width)) for field, width in fields}

    def add_term(field: int, width: int, a: Value, b: Value) -> None:
        sums[field, width].set(a.fma(b, sums[field, width].get()))

    for row in code.range(0, row_count):
        sqrt_weight = targets.vector(row, t, lanes=1).to_double()
        add_term(WEIGHT, 1, sqrt_weight, sqrt_weight)
        for k, width in code.chunks(t, widths):
            residual = outputs.vector(row, k, lanes=width) - targets.vector(row, k, lanes=width)
            outputs.store(residual, row, k)
            residual = residual.to_double()
            add_term(SQUARES, width, residual, residual)
            add_term(ABSOLUTES, width, sqrt_weight.shuffle([0] * width), residual.call("fabs"))
    for (field, _), total in sums.items():
        accumulator.store(accumulator.scalar(field) + total.get().sum(), field)


@compile_task
def accumulate_residual_partition(
    task_index: int,
    thread_index: int,
    inputs: Floats,
    targets: Floats,
    bounds: Integers,
    pairs: Integers,
    layers: Floats,
    activation: int,
    coefs: Floats,
    accumulators: Floats,
    gradients: Floats,
    tiles: Floats,
    derivative_tiles: Floats,
    residual_tiles: Floats,
) -> None:
    """Add the error sums, and optionally the gradient, of one (particle, partition, pair)."""
    _, partition_count, pair_count, _ = accumulators.shape
    task_index, pair = divmod(task_index, pair_count)
    particle, partition = divmod(task_index, partition_count)
    layer, coef = layers[particle], coefs[particle, pairs[pair, 0]]
    H, derivatives = tiles[thread_index], derivative_tiles[thread_index]
    start, stop = get_partition_range(bounds, pairs[pair, 1], partition, partition_count)
    for top in range(start, stop, DEPTH):
        rows = slice(top, min(top + DEPTH, stop))
        X, Y, residuals = inputs[rows], targets[rows], residual_tiles[thread_index, : stop - top]
        compute_hidden_tile(X, Y[:, -1:], layer, activation, coef.shape[1], H, derivatives, 0)
        compute_output_tile(H, coef, residuals)
        add_errors(residuals, Y, accumulators[particle, partition, pair])
        if gradients.size:
            for p in range(len(H)):
                columns = slice(p * H.shape[2], (p + 1) * H.shape[2])
                gradient = gradients[particle, partition, pair, :, columns]
                deltas = derivatives[p, : len(X), : gradient.shape[1]]
                backpropagate(residuals, coef[:, columns], deltas)
                add_gradient(X.T, deltas, gradient)


@register_launcher
def accumulate_residuals(
    blocks: Blocks,
    layers: Layers,
    coefs: Floats,
    pairs: Integers,
    accumulators: Floats,
    gradients: Floats,
) -> None:
    """Add the error sums, and `gradients` unless empty, of each (particle, partition, pair)."""
    _, target_count, dtype, _ = blocks.extent
    packed, column_count = layers.pack_weights(0, dtype), layers.count_padded_columns(0, dtype)
    padded = np.zeros((*coefs.shape[:-1], column_count), dtype)
    copy_array(coefs, padded[..., : coefs.shape[-1]])
    workspace = (
        allocate_tiles(packed),
        allocate_tiles(packed, DEPTH if gradients.size else 0),
        allocate_aligned((get_thread_count(), DEPTH, target_count), dtype),
    )
    row_flops = layers.n_particles * (layers.projection_flops + 2.0 * target_count * column_count)
    arguments = (
        pairs,
        packed,
        layers.activation_index,
        padded,
        accumulators,
        gradients,
        *workspace,
    )
    for block in iter(blocks):
        task_count, flops = accumulators.size // 3, len(block.inputs) * row_flops
        schedule_tasks(accumulate_residual_partition, task_count, (*block[:], *arguments), flops)


@register_launcher
def allocate_accumulators(row_count: int, n_particles: int, pair_count: int) -> Floats:
    partition_count = count_partitions(row_count, n_particles * max(pair_count, 1), 4 * DEPTH)
    return np.zeros((n_particles, partition_count, pair_count, 3))


@register_launcher
def compute_error_sums(blocks: Blocks, layers: Layers, coefs: Floats, pairs: Integers) -> Floats:
    """Return [Σw, Σw·r², Σw·|r|] for each particle and each (fold, segment) in `pairs`.

    `coefs[particle, fold]` has one row [intercept, β] per target.
    """
    accumulators = allocate_accumulators(blocks.extent.row_count, layers.n_particles, len(pairs))
    accumulate_residuals(blocks, layers, coefs, pairs, accumulators, np.empty((0, 0, 0, 0, 0)))
    return sum_partitions(accumulators)


def compute_gradient_sums(blocks: Blocks, layers: Layers, coefs: Floats, pairs: Integers) -> Floats:
    """Return, for each pair, one particle's Σw·r² followed by the flat gradient of half of that."""
    accumulators = allocate_accumulators(blocks.extent.row_count, layers.n_particles, len(pairs))
    depth = layers.feature_count + 1 + layers.is_radial
    column_count = layers.count_padded_columns(0, blocks.extent.dtype)
    gradients = np.zeros((*accumulators.shape[:-1], depth, column_count))
    accumulate_residuals(blocks, layers, coefs, pairs, accumulators, gradients)
    totals = layers.apply_chain_rule(gradients[0].sum(axis=0)[..., 1 : 1 + layers.n_hidden])
    squares = accumulators[0, :, :, SQUARES].sum(axis=0)
    return np.column_stack([squares, totals.reshape(len(pairs), -1)])
