"""One layer of the cascade, in place: Z = [Z, 1, g(XW + b)] @ projection, a tile at a time."""

import numpy as np

from fastelm.kernels.elm.layers import Layers
from fastelm.kernels.elm.projection import allocate_tiles, compute_hidden_tile
from fastelm.kernels.linalg.microkernel import add_product, store_product
from fastelm.kernels.runtime.buffers import (
    Floats,
    allocate_aligned,
    make_read_only,
    round_up,
    split_range,
)
from fastelm.kernels.runtime.jit import compile_task
from fastelm.kernels.runtime.launch import get_thread_count, launch_tasks
from fastelm.kernels.simd.target import DEPTH, LANES
from fastelm.kernels.staging.blocks import Scaling, stage_input
from fastelm.kernels.staging.row_tiles import copy_vector


@compile_task
def update_component_partition(
    partition_index: int,
    thread_index: int,
    partition_count: int,
    X: Floats,
    mean: Floats,
    inverse_scale: Floats,
    layer: Floats,
    activation: int,
    component_weights: Floats,
    node_weights: Floats,
    Z: Floats,
    input_tiles: Floats,
    accumulator_tiles: Floats,
    tiles: Floats,
) -> None:
    """Z = Z @ component_weights + [1, H] @ node_weights on one partition of the rows."""
    H, no_derivatives, panel_width = tiles[thread_index], tiles[thread_index, :, :0], tiles.shape[3]
    start, stop = split_range(len(X), partition_index, partition_count)
    for tile_start in range(start, stop, DEPTH):
        inputs, accumulator = (
            input_tiles[thread_index, : stop - tile_start],
            accumulator_tiles[thread_index, : stop - tile_start],
        )
        for row in range(len(inputs)):
            stage_input(X[tile_start + row], mean, inverse_scale, inputs[row])
        compute_hidden_tile(
            inputs, inputs[:, -2:-1], layer, activation, len(node_weights), H, no_derivatives, 0
        )
        store_product(Z[tile_start:, : len(component_weights)], component_weights, accumulator)
        for panel in range(len(H)):
            panel_weights = node_weights[panel * panel_width : (panel + 1) * panel_width]
            add_product(H[panel, :, : len(panel_weights)], panel_weights, accumulator, 1.0)
        for row in range(len(inputs)):
            copy_vector(accumulator[row, : Z.shape[1]], Z[tile_start + row])


def update_components(
    X: Floats, scaling: Scaling, layer: Layers, projection: Floats, Z: Floats
) -> None:
    """Replace the components `Z` by those of the next layer.

    The rows of `projection` multiply [Z, 1, H], or [1, H] for the first layer.
    """
    (column_count, p), d = projection.shape, X.shape[1]
    previous_count, partition_count = column_count - 1 - layer.n_hidden, get_thread_count()
    padded = allocate_aligned((column_count, round_up(p, LANES)))
    padded[:, :p], padded[:, p:] = projection, 0.0
    packed = layer.pack_weights(0, np.float64)
    inputs = (make_read_only(X), np.array(scaling.mean), 1 / scaling.scale)
    workspace = (
        np.empty((partition_count, DEPTH, d + 2)),
        allocate_aligned((partition_count, DEPTH, padded.shape[1])),
        allocate_tiles(packed),
    )
    network = (packed[0], layer.activation_index, padded[:previous_count], padded[previous_count:])
    arguments = (partition_count, *inputs, *network, Z, *workspace)
    flops = len(X) * (layer.projection_flops + 2.0 * projection.size)
    launch_tasks(update_component_partition, partition_count, *arguments, flops=flops)
