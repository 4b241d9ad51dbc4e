"""A network's output, g(ZW + b)·βᵀ + Z·linear_weightsᵀ + intercept, where Z is X after scaling."""

import math

import numpy as np
from numba import get_thread_id, njit, prange

from fastelm.kernels.elm.layers import Layers
from fastelm.kernels.elm.projection import allocate_tiles, compute_hidden_tile, compute_output_tile
from fastelm.kernels.linalg.microkernel import dot
from fastelm.kernels.runtime.buffers import Floats, make_read_only, split_range
from fastelm.kernels.runtime.checks import is_input_finite
from fastelm.kernels.runtime.driver import Closure, load_arguments
from fastelm.kernels.runtime.jit import LOOP_OPTIONS, compile_task
from fastelm.kernels.runtime.launch import (
    get_thread_count,
    register_parallel_loop,
    schedule_tasks,
)
from fastelm.kernels.runtime.launchers import register_launcher
from fastelm.kernels.simd.target import DEPTH
from fastelm.kernels.simd.vectors import Array, Value, VectorBuilder, define_intrinsic
from fastelm.kernels.staging.blocks import Scaling, stage_input

PARTITION_FLOPS = 1e9


@define_intrinsic
def copy_with_offset(code: VectorBuilder, source: Array, offset: Value, out: Array) -> None:
    """out = source + offset, over out's shape."""
    for column, size in code.chunks(out.shape[1], [out.lanes, 1]):
        for row in code.range(0, out.shape[0]):
            out.store(source.vector(row, column, lanes=size) + offset.broadcast(size), row, column)


@compile_task
def compute_output_partition(
    partition_index: int,
    thread_index: int,
    X: Floats,
    mean: Floats,
    inverse_scale: Floats,
    layer: Floats,
    activation: int,
    coef: Floats,
    linear_weights: Floats,
    offset: float,
    out: Floats,
    norms: Floats,
    buffers: Floats,
    tiles: Floats,
) -> None:
    H, no_slopes, panel = tiles[thread_index], tiles[thread_index, :, :0], tiles.shape[3]
    start, stop = split_range(len(X), partition_index, len(norms))
    norm = 0.0
    for top in range(start, stop, DEPTH):
        inputs = buffers[thread_index, : stop - top]
        for row in range(len(inputs)):
            stage_input(X[top + row], mean, inverse_scale, inputs[row])
            norm += inputs[row, -1]
        compute_hidden_tile(
            inputs, inputs[:, -2:-1], layer, activation, coef.shape[1], H, no_slopes, 0
        )
        if len(coef):
            compute_output_tile(H, coef, out[top : top + len(inputs)])
            for row in range(len(inputs)):
                for k in range(len(linear_weights)):
                    out[top + row, k] += dot(linear_weights[k], inputs[row])
            continue
        for p in range(len(H)):
            skip = 1 if p == 0 else 0  # the intercept's column
            columns = slice(p * panel + skip - 1, (p + 1) * panel - 1)
            copy_with_offset(H[p, :, skip:], offset, out[top : top + len(inputs), columns])
    norms[partition_index] = norm


@register_parallel_loop(compute_output_partition)
@njit(parallel=True, **LOOP_OPTIONS)
def project_rows(start: int, stop: int, closure: Closure) -> None:
    for partition_index in prange(start, stop):
        compute_output_partition(partition_index, get_thread_id(), *load_arguments(closure))


@register_launcher
def run_layer(
    X: Floats, scaling: Scaling, layer: Layers, coef: Floats, linear_weights: Floats, out: Floats
) -> bool:
    """Fill `out` with [1, H] @ coefᵀ, or with H if `coef` has no rows. True if X is finite."""
    packed, row_count = layer.pack_weights(0, out.dtype), min(len(X), DEPTH)
    flops = len(X) * (layer.projection_flops + 2.0 * coef.size)
    thread_count = get_thread_count()
    norms = np.empty(min(thread_count * math.ceil(flops / PARTITION_FLOPS), len(X)))
    inputs = (make_read_only(X), scaling.mean.copy(), 1 / scaling.scale)
    network = (
        packed[0],
        layer.activation_index,
        coef,
        linear_weights,
        out.dtype.type(layer.offset),
    )
    buffers = np.empty((thread_count, row_count, X.shape[1] + 2), out.dtype)
    arguments = (*inputs, *network, out, norms, buffers, allocate_tiles(packed, row_count))
    schedule_tasks(compute_output_partition, len(norms), arguments, flops)
    return is_input_finite(X, norms)


def compute_outputs(
    X: Floats,
    scaling: Scaling,
    layer: Layers,
    coef: Floats,
    intercept: Floats,
    out: Floats,
    linear_weights: Floats | None = None,
) -> bool:
    """out = H @ coefᵀ + Z @ linear_weightsᵀ + intercept, in float64. True if X is finite."""
    padded = np.zeros((len(coef), layer.count_padded_columns(0, np.float64)))
    padded[:, 0] = intercept + layer.offset * coef.sum(axis=1)
    padded[:, 1 : layer.n_hidden + 1] = coef
    linear = np.empty((0, 0)) if linear_weights is None else linear_weights
    return run_layer(X, scaling, layer, padded, np.array(linear, np.float64, order="C"), out)


@register_launcher
def compute_hidden(X: Floats, scaling: Scaling, layer: Layers, out: Floats) -> bool:
    """out = H, in out's dtype. True if X is finite."""
    no_coef = np.empty((0, layer.count_padded_columns(0, out.dtype)), out.dtype)
    return run_layer(X, scaling, layer, no_coef, no_coef, out)
