"""Gram matrices of √w·[Y, 1, H] for each particle and segment, accumulated one tile at a time.

`linalg/gram_layout.py` describes the result.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import get_thread_id, njit, prange
from numba.extending import register_jitable

from fastelm.kernels.elm.layers import Layers
from fastelm.kernels.elm.projection import allocate_tiles, compute_hidden_tile
from fastelm.kernels.elm.quantization import (
    get_max_level,
    get_operand_format,
    quantize_tile,
    rescale_leading_columns,
    store_column_scales,
)
from fastelm.kernels.linalg.gram_layout import ROW_ALIGNMENT, get_gram_shape
from fastelm.kernels.linalg.integer_microkernel import CHUNK_DEPTH, MAX_INT8_LEVEL
from fastelm.kernels.linalg.tile_gram import add_tile_gram, clear_gram
from fastelm.kernels.runtime.buffers import (
    Floats,
    Integers,
    allocate_aligned,
    round_up,
    split_range,
)
from fastelm.kernels.runtime.driver import Closure, load_arguments
from fastelm.kernels.runtime.jit import LOOP_OPTIONS, compile_task
from fastelm.kernels.runtime.launch import (
    PAUSE_FLOPS,
    get_thread_count,
    register_parallel_loop,
    schedule_tasks,
)
from fastelm.kernels.runtime.launchers import register_launcher
from fastelm.kernels.runtime.memory import compute_batch_size
from fastelm.kernels.runtime.partitioning import (
    count_partitions,
    get_partition_range,
    sum_partitions,
)
from fastelm.kernels.simd.target import DEPTH, INTEGER_TILE_ROWS, TILE_ROWS
from fastelm.kernels.staging.blocks import Blocks, Quantization

# A partition must outweigh clearing and summing its matrix: it has this many rows per matrix row.
MIN_PARTITION_RATIO = 32


@compile_task
def accumulate_gram_partition(
    task_index: int,
    thread_index: int,
    inputs: Floats,
    targets: Floats,
    bounds: Integers,
    segments: Integers,
    layers: Floats,
    activation: int,
    grams: Floats,
    group_count: int,
    is_first_launch: bool,
    launch_index: int,
    launch_count: int,
    tiles: Floats,
    operands: Floats,
    scales: Floats | None,
    factor: float,
    rows_per_lane: int,
) -> None:
    """Add AᵀA, for A = √w·[Y, 1, H], to the matrix of one (particle, partition, segment)."""
    _, partition_count, segment_count, gram_rows, _ = grams.shape
    task_index, group_index = divmod(task_index, group_count)
    task_index, slot = divmod(task_index, segment_count)
    particle, partition = divmod(task_index, partition_count)
    gram, layer, t = grams[particle, partition, slot], layers[particle], targets.shape[1] - 1
    H, no_derivatives, A = tiles[thread_index], tiles[thread_index, :, :0], operands[thread_index]
    height = TILE_ROWS if scales is None else INTEGER_TILE_ROWS
    if is_first_launch:
        clear_gram(gram, t, False, height, group_index, group_count)
    start, stop = get_partition_range(bounds, segments[slot], partition, partition_count)
    step, column_count = rows_per_lane * DEPTH, t + gram_rows - 1
    tile_start, tile_stop = split_range(-((start - stop) // step), launch_index, launch_count)
    for tile_top in range(start + tile_start * step, start + tile_stop * step, step):
        depth = 0
        for top in range(tile_top, min(tile_top + step, stop), DEPTH):
            rows = slice(top, min(top + DEPTH, stop))
            X, Y = inputs[rows], targets[rows]
            if scales is None:
                compute_hidden_tile(X, Y, layer, activation, column_count, H, no_derivatives, 0)
                depth = len(X)
            else:
                checksum = quantize_tile(X, Y, layer, activation, column_count, H, scales, A, depth)
                factor += 0.0 * checksum  # or NaN
                depth += round_up(len(X), rows_per_lane * CHUNK_DEPTH) // rows_per_lane
        add_tile_gram(A, depth, t, factor, gram, height, group_index, group_count)
    clear_gram(gram, t, True, height, group_index, group_count)


@register_parallel_loop(accumulate_gram_partition)
@njit(parallel=True, **LOOP_OPTIONS)
def accumulate_particle_grams(start: int, stop: int, closure: Closure) -> None:
    """The loop over particles, each of which has a task for every partition and segment."""
    for task_index in prange(start, stop):
        accumulate_gram_partition(task_index, get_thread_id(), *load_arguments(closure))


class GramWorkspace(NamedTuple):
    tiles: Floats
    operands: Floats  # what the microkernel multiplies: `tiles`, or their quantized form
    scales: Floats | None  # of the columns, if they are quantized
    factor: float  # reverts the hidden nodes' scale in a product
    rows_per_lane: int


@register_launcher
def compute_segment_grams(blocks: Blocks, layers: Layers, segments: Integers) -> Floats:
    """Return the Gram matrices as (particle, segment, row, padded column)."""
    return compute_grams_in_precision(blocks, layers, segments, blocks.extent.quantization)


@register_launcher
def compute_grams_in_precision(
    blocks: Blocks, layers: Layers, segments: Integers, quantization: Quantization | None
) -> Floats:
    """`quantization` is an argument, so that Numba compiles only the branches that it allows."""
    packed = layers.pack_weights(blocks.extent.target_count, blocks.extent.dtype)
    tiles = allocate_tiles(packed)
    layer = (packed, layers.activation_index)
    if quantization is None or layers.max_abs == np.inf:
        return sum_grams(blocks, layers, segments, layer, GramWorkspace(tiles, tiles, None, 1.0, 1))
    thread_count, panel_count, _, panel_width = tiles.shape
    dtype, height, rows_per_lane = get_operand_format(quantization.precision)
    operands = allocate_aligned((thread_count, panel_count, height, panel_width), dtype)
    scales = np.empty(panel_count * panel_width, np.float32)
    max_level = get_max_level(quantization.precision)
    store_column_scales(quantization.max_abs, layers.max_abs, max_level, scales)
    factor = math.pow(np.float64(scales[-1]), -2.0)
    workspace = GramWorkspace(tiles, operands, scales, factor, rows_per_lane)
    if max_level == MAX_INT8_LEVEL:
        layer = (packed, layers.approximation_index)
    grams = sum_grams(blocks, layers, segments, layer, workspace)
    rescale_leading_columns(grams, scales, blocks.extent.target_count)
    return grams


@register_jitable
def count_groups(matrix_count: int, projection_flops: float, product_flops: float) -> int:
    """Return the number of panel groups for each matrix that minimizes the slowest thread's work.

    Each group repeats the projection, and the sums do not change.
    """
    thread_count, best_count, min_flops = get_thread_count(), 1, math.inf
    for count in range(1, thread_count + 1):
        task_flops = 2 * projection_flops + product_flops / count  # with a margin for the tile
        flops = -(-matrix_count * count // thread_count) * task_flops
        if flops < min_flops:
            best_count, min_flops = count, flops
    return best_count


@register_launcher
def sum_grams(
    blocks: Blocks,
    layers: Layers,
    segments: Integers,
    layer: tuple[Floats, int],
    workspace: GramWorkspace,
) -> Floats:
    """`layer` is the packed weights and the activation index."""
    row_count, target_count, _, _ = blocks.extent
    height, width = get_gram_shape(layers.n_hidden, target_count)
    gram_count = layers.n_particles * len(segments)
    partition_count = min(
        count_partitions(row_count // len(segments), gram_count, MIN_PARTITION_RATIO * height),
        compute_batch_size(gram_count, int(math.sqrt(height * width))),
    )
    product_flops = height * (width + target_count)
    group_count = count_groups(gram_count * partition_count, layers.projection_flops, product_flops)
    task_count = gram_count * partition_count * group_count
    shape = (partition_count, len(segments), height, round_up(width, ROW_ALIGNMENT))
    grams = allocate_aligned((layers.n_particles, *shape))
    if not row_count:
        grams.fill(0.0)
    row_flops = layers.n_particles * (layers.projection_flops + product_flops)
    for block_index, block in enumerate(iter(blocks)):
        flops = len(block.inputs) * row_flops
        launch_count = math.ceil(flops / task_count / PAUSE_FLOPS)  # Ctrl-C acts between launches
        for launch_index in range(launch_count):
            schedule = (group_count, block_index == launch_index == 0, launch_index, launch_count)
            arguments = (*block[:], segments, *layer, grams, *schedule, *workspace[:])
            schedule_tasks(accumulate_gram_partition, task_count, arguments, flops / launch_count)
    return sum_partitions(grams)
