"""Evaluation of a trained table network: values to table positions, and positions to outputs.

A lookup is bound by the bandwidth of the L2 cache, so a trained table is quantized. A 32-bit cell
holds the 16-bit values of two adjacent rows, and one multiply-add of pairs interpolates them.
"""

import math
from typing import NamedTuple

import numpy as np
from llvmlite import ir

from fastelm.kernels.runtime.buffers import Floats, Integers, allocate_aligned, make_read_only
from fastelm.kernels.runtime.jit import compile_inline_function, compile_task
from fastelm.kernels.runtime.launch import get_thread_count, launch_tasks
from fastelm.kernels.simd.integers import compute_lane_dots
from fastelm.kernels.simd.target import CACHE_LINE
from fastelm.kernels.simd.vectors import Array, Variable, VectorBuilder, define_intrinsic
from fastelm.kernels.training.adam import GROUP_WIDTH
from fastelm.kernels.training.output_layer import compute_group_outputs
from fastelm.kernels.training.tables import activate

CLIP_LIMIT = 4.0  # the smooth clip maps any value into (-CLIP_LIMIT, CLIP_LIMIT)
MAX_DEVIATION = 1e6  # larger standardized values are equal after the clip
TILE_HEIGHT = 32
FRACTION_BITS = 13  # of an interpolation weight
PARTITION_ROW_COUNT = 2048  # rows that read one group's tables while those are in the cache
POSITION_FLOPS, LOOKUP_FLOPS = 500, 5


class Knots(NamedTuple):
    """The map from each feature's values to positions in its table."""

    starts: Integers  # as in TableLayout
    counts: Integers
    centers: Floats
    scales: Floats
    values: Floats  # for each table row, its knot after the smooth clip


class TableNetwork(NamedTuple):
    """One hidden layer and its output weights. The first axis is the group of nodes."""

    tables: Integers  # (group, row, node), int32: the pairs of `quantize_tables`
    table_scales: Floats  # (group, node), float32: the value of one unit
    biases: Floats  # (group, node), float32
    activations: Integers  # (group,): indices of TABLE_ACTIVATIONS
    output_weights: Floats  # (group, target, node), float32
    intercept: Floats  # (target,)


def quantize_tables(tables: Floats, starts: Integers) -> tuple[Integers, Floats]:
    """Convert (group, row, node) tables to pairs of int16, and return each node's scale too.

    The scale is the smallest for which the sum over the features cannot overflow 32 bits.
    """
    max_abs = np.maximum.reduceat(np.abs(tables), starts[:-1], axis=1)
    sum_limit = 2 ** (31 - FRACTION_BITS) - len(starts) - 8  # less the rounding errors
    scales = np.maximum(max_abs.max(axis=1) / 32766, max_abs.sum(axis=1) / sum_limit)
    scales = np.maximum(scales, np.float32(1e-12))
    values = np.rint(tables / scales[:, np.newaxis]).astype(np.int32)
    pairs = allocate_aligned(values.shape, np.int32)
    pairs[...] = (values & 0xFFFF) | (np.roll(values, -1, axis=1) << 16)
    return pairs, scales.astype(np.float32)


def dequantize_tables(network: TableNetwork) -> Floats:
    """Return the (group, row, node) tables in float64."""
    return network.tables.astype(np.int16) * network.table_scales[:, np.newaxis].astype(np.float64)


@compile_inline_function
def locate_numbers(
    x: Floats, center: float, scale: float, knots: Floats, z: Floats, lowers: Integers, out: Floats
) -> None:
    """Write the positions of a tile of one numeric feature. NaN gets the row after the knots."""
    for i in range(len(x)):  # x may be strided, which would keep the next loop from vectorizing
        z[i] = x[i]
    for i in range(len(x)):
        u = min(max((z[i] - center) / scale, -MAX_DEVIATION), MAX_DEVIATION)
        z[i], lowers[i] = u / math.sqrt(1.0 + (u / CLIP_LIMIT) * (u / CLIP_LIMIT)), 0
    length = len(knots) - 1
    while length > 1:  # all binary searches advance together, because each is a chain of loads
        half = np.uintp(length >> 1)
        for i in range(len(x)):
            lowers[i] += half & -np.uintp(knots[lowers[i] + half] <= z[i])
        length -= length >> 1
    for i in range(len(x)):
        left, right = knots[lowers[i]], knots[lowers[i] + np.uintp(1)]
        fraction = np.floor((z[i] - left) / (right - left) * 2**FRACTION_BITS) / 2**FRACTION_BITS
        out[i] = len(knots) if math.isnan(x[i]) else lowers[i] + fraction


@compile_task
def locate_partition(
    index: int, thread: int, X: Floats, knots: Knots, z: Floats, lowers: Integers, out: Floats
) -> None:
    start = index * PARTITION_ROW_COUNT
    for top in range(start, min(start + PARTITION_ROW_COUNT, len(X)), TILE_HEIGHT):
        for j in range(X.shape[1]):
            x, positions = X[top : top + TILE_HEIGHT, j], out[top : top + TILE_HEIGHT, j]
            values = knots.values[knots.starts[j] : knots.starts[j + 1] - 1]
            if knots.counts[j]:
                center, scale = knots.centers[j], knots.scales[j]
                locate_numbers(x, center, scale, values, z[thread], lowers[thread], positions)
            else:
                for i in range(len(x)):
                    positions[i] = int(x[i]) if 0 <= x[i] < len(values) else len(values)


def compute_positions(X: Floats, knots: Knots) -> Floats:
    """Return the float32 table position of each cell of X, a contiguous float64 matrix.

    A numeric value is standardized to u, clipped smoothly to u / √(1 + (u / 4)²), and interpolated
    between the knots, to `FRACTION_BITS`. A category's position is its code. NaN and other codes
    get the last row.
    """
    out = np.empty(X.shape, np.float32)
    task_count, flops = math.ceil(len(X) / PARTITION_ROW_COUNT), POSITION_FLOPS * X.size
    knots = Knots._make(map(make_read_only, knots))
    shape = (get_thread_count(), 2 * TILE_HEIGHT)  # padded against false sharing
    scratch = np.empty(shape), np.empty(shape, np.uintp)
    launch_tasks(locate_partition, task_count, make_read_only(X), knots, *scratch, out, flops=flops)
    return out


@compile_task
def multiply_partition(
    index: int, thread: int, X: Floats, center: Floats, bounds: Floats, weights: Floats, out: Floats
) -> None:
    start = index * PARTITION_ROW_COUNT
    for row in range(start, min(start + PARTITION_ROW_COUNT, len(X))):
        for k in range(len(weights)):
            total = 0.0
            for j in range(X.shape[1]):
                centered = 0.0 if math.isnan(X[row, j]) else X[row, j] - center[j]
                total += weights[k, j] * min(max(centered, bounds[0, j]), bounds[1, j])
            out[row, k] = total


def compute_linear_outputs(X: Floats, center: Floats, bounds: Floats, weights: Floats) -> Floats:
    """Return clip(X - center, *bounds) @ weightsᵀ, where NaN in X is the center."""
    out = np.empty((len(X), len(weights)))
    arrays = map(make_read_only, (X, *map(np.ascontiguousarray, (center, bounds, weights))))
    task_count, flops = math.ceil(len(X) / PARTITION_ROW_COUNT), 50.0 * X.size * len(weights)
    launch_tasks(multiply_partition, task_count, *arrays, out, flops=flops)
    return out


@define_intrinsic
def sum_lookups(
    code: VectorBuilder,
    positions: Array,
    starts: Array,
    table: Array,
    scales: Array,
    biases: Array,
    Z: Array,
) -> None:
    """Z[i] = biases + scales·Σⱼ table[starts[j] + positions[i, j]]."""
    builder, unit = code.builder, 1 << FRACTION_BITS
    for row in code.range(0, Z.shape[0]):
        sums = {column: Variable(table.zeros()) for column in range(0, GROUP_WIDTH, table.lanes)}
        for j in code.range(0, positions.shape[1]):
            fixed = builder.fptosi((positions.scalar(row, j) * unit).llvm, ir.IntType(64))
            index = starts.scalar(j) + j.wrap(builder.lshr(fixed, fixed.type(FRACTION_BITS)))
            fraction = builder.trunc(builder.and_(fixed, fixed.type(unit - 1)), table.element)
            # The pair (unit - fraction, fraction).
            weights = (j.wrap(fraction) * 0xFFFF + unit).broadcast(table.lanes)
            for column, total in sums.items():
                total.set(total.get() + compute_lane_dots(weights, table.vector(index, column), 16))
        for column, total in sums.items():
            value = j.wrap(builder.sitofp(total.get().llvm, Z.zeros().llvm.type))
            Z.store(
                value.fma(scales.vector(column) * (1 / unit), biases.vector(column)), row, column
            )


@compile_task
def evaluate_partition(
    index: int,
    thread: int,
    positions: Floats,
    starts: Integers,
    network: TableNetwork,
    tiles: Floats,
    terms: Floats,
    outputs: Floats,
    hidden: Floats,
) -> None:
    """Add the network's outputs to `outputs` and, if `hidden` has rows, store H in it."""
    start = index * PARTITION_ROW_COUNT
    stop = min(start + PARTITION_ROW_COUNT, len(positions))
    for group in range(len(network.tables)):
        for top in range(start, stop, TILE_HEIGHT):
            H = tiles[thread, 0, : stop - top]
            table, scales = network.tables[group], network.table_scales[group]
            sum_lookups(positions[top:], starts, table, scales, network.biases[group], H)
            activate(network.activations[group], H, tiles[thread, 1])
            compute_group_outputs(H, network.output_weights[group], terms[thread])
            for k in range(outputs.shape[1]):
                totals = outputs[top:, k]
                for row in range(len(H)):
                    totals[row] += terms[thread, k, row]
            for row in range(len(H) if len(hidden) else 0):
                nodes = hidden[top + row, group * GROUP_WIDTH :]
                for node in range(GROUP_WIDTH):
                    nodes[node] = H[row, node]


def compute_table_outputs(
    positions: Floats, starts: Integers, network: TableNetwork, hidden: Floats | None = None
) -> Floats:
    """Return the (rows, targets) outputs. A float32 array `hidden` receives H."""
    tables, (group_count, target_count, _) = network.tables, network.output_weights.shape
    if len(positions) > tables.shape[1] and tables.ctypes.data % CACHE_LINE:
        network = network._replace(tables=allocate_aligned(tables.shape, np.int32))
        network.tables[...] = tables
    outputs = np.empty((len(positions), target_count))
    outputs[...] = network.intercept
    thread_count = get_thread_count()
    launch_tasks(
        evaluate_partition,
        math.ceil(len(positions) / PARTITION_ROW_COUNT),
        positions,
        make_read_only(starts),
        TableNetwork._make(map(make_read_only, network)),
        allocate_aligned((thread_count, 2, TILE_HEIGHT, GROUP_WIDTH), np.float32),
        np.empty((thread_count, target_count, TILE_HEIGHT), np.float32),
        outputs,
        np.empty((0, 0), np.float32) if hidden is None else hidden,
        flops=LOOKUP_FLOPS * GROUP_WIDTH * group_count * (positions.size + outputs.size),
    )
    return outputs
