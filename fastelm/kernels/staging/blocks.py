"""Rows as the kernels read them: scaled, weighted, and sorted into segments."""

from collections.abc import Callable, Iterator
from functools import partial, reduce
from operator import add
from typing import Any, NamedTuple, Protocol

import numpy as np
from numba import float64
from numba.extending import overload, register_jitable
from numpy.typing import DTypeLike

from fastelm.kernels.runtime.arrays import convert_contiguous
from fastelm.kernels.runtime.buffers import Floats, Integers, make_read_only, split_range
from fastelm.kernels.runtime.jit import compile_inline_function, compile_serial_kernel, compile_task
from fastelm.kernels.runtime.launch import (
    COPY_FLOPS,
    get_thread_count,
    schedule_tasks,
)
from fastelm.kernels.runtime.launchers import register_launcher
from fastelm.kernels.runtime.records import RecordType, register_record
from fastelm.kernels.simd.target import LANES
from fastelm.kernels.simd.vectors import Array, Value, Variable, VectorBuilder, define_intrinsic

BLOCK_ELEMENT_COUNT = 1 << 20  # a block stays in the last-level cache while every particle reads it


class Block(NamedTuple):
    inputs: Floats  # [x, 1, ‖x‖²]
    targets: Floats  # √w·[y, 1]
    bounds: Integers  # segment s is rows bounds[s] to bounds[s + 1]


class Quantization(NamedTuple):
    """How float32 Gram tiles are rounded to integers."""

    precision: DTypeLike  # int8 or int16
    max_abs: Floats  # of each column of √w·[y, 1], over all the rows


class Extent(NamedTuple):
    row_count: int
    target_count: int
    dtype: np.dtype[Any]
    quantization: Quantization | None = None


class Blocks(Protocol):
    """Rows that this process can read, one block at a time."""

    @property
    def extent(self) -> Extent: ...

    def __iter__(self) -> Iterator[Block]: ...


class Rows(Protocol):
    """Local or distributed rows. Algorithms only request sums over their blocks."""

    @property
    def extent(self) -> Extent: ...

    def sum_blocks(self, kernel: Callable[..., Floats], *args: Any) -> Floats:
        """Sum ``kernel(blocks, *args)`` over the shards."""

    def reduce_blocks(
        self,
        kernel: Callable[..., Floats],
        args: tuple[Any, ...],
        finish: Callable[..., Any],
        finish_args: tuple[Any, ...],
    ) -> Any:
        """Return ``finish(sum_blocks(kernel, *args), *finish_args)``, computed where the sum is."""

    def map_particles(self, function: Callable[..., Floats], layers: Any, /, *args: Any) -> Floats:
        """Return ``function(rows, layers, *args)``, possibly computed in batches of particles."""


class StagedRows:
    """`Rows` in this process, whose blocks are staged again on each pass."""

    def __init__(self, blocks: Callable[[], Iterator[Block]], extent: Extent) -> None:
        self.blocks, self.extent = blocks, extent

    def __iter__(self) -> Iterator[Block]:
        return self.blocks()

    def cache_blocks(self) -> StagedRows:
        return StagedRows(partial(iter, list(self)), self.extent)

    def sum_blocks(self, kernel: Callable[..., Floats], *args: Any) -> Floats:
        return kernel(self, *args)

    def reduce_blocks(
        self,
        kernel: Callable[..., Floats],
        args: tuple[Any, ...],
        finish: Callable[..., Any],
        finish_args: tuple[Any, ...],
    ) -> Any:
        return finish(kernel(self, *args), *finish_args)

    map_particles = sum_blocks


# In compiled code, `blocks` is a list, and a loop over the rows has to call `iter`.
build_staged_rows = register_record(StagedRows, ["blocks", "extent"])


@overload(iter, strict=False)
def overload_iter(rows: Any) -> Any:
    if isinstance(rows, RecordType) and rows.python_class is StagedRows:
        return lambda rows: rows.blocks
    return None


class Scaling(NamedTuple):
    """Means and scales of the columns [X, y]. A constant feature has an infinite scale."""

    mean: Floats
    scale: Floats


@compile_serial_kernel
def store_max_abs(y: Floats, weights: Floats, scaling: Scaling, out: Floats) -> None:
    t = y.shape[1]
    for row in range(len(y)):
        sqrt_weight = np.sqrt(weights[row]) if len(weights) else 1.0
        for k in range(t):
            out[k] = max(out[k], abs(y[row, k] - scaling.mean[k - t]) * sqrt_weight)
        out[t] = max(out[t], sqrt_weight)
    for k in range(t):
        out[k] /= scaling.scale[k - t]


@register_launcher
def compute_max_abs(y: Floats, weights: Floats | None, scaling: Scaling) -> Floats:
    """Return the maximum absolute value in each column of √w·[standardized y, 1]."""
    max_abs = np.zeros(y.shape[1] + 1)
    store_max_abs(*convert_to_float64(y, weights), scaling, max_abs)
    return max_abs


@register_jitable
def get_block_size(column_count: int) -> int:
    return max(BLOCK_ELEMENT_COUNT // column_count, 1)


def split_into_blocks(row_count: int, column_count: int) -> list[slice]:
    step = get_block_size(column_count)
    return [slice(start, min(start + step, row_count)) for start in range(0, row_count, step)]


@define_intrinsic
def scale_row(
    code: VectorBuilder, out: Array, x: Array, mean: Array, inverse_scale: Array, factor: Value
) -> Value:
    """Set out = factor·(x - mean)·inverse_scale over the length of x, and return ‖out‖²."""
    sums = {width: Variable(out.zeros(width)) for width in dict.fromkeys([LANES, 2, 1])}
    for j, width in code.chunks(x.shape[0], list(sums)):
        z = x.gather(j, width).to_double() - mean.vector(j, lanes=width).to_double()
        z *= inverse_scale.vector(j, lanes=width).to_double()
        z *= factor.broadcast(width)
        z = z if out.dtype == float64 else z.to_single()
        out.store(z, j)
        sums[width].set(z.fma(z, sums[width].get()))
    return reduce(add, (total.get().sum() for total in sums.values()))


@compile_inline_function
def stage_input(x: Floats, mean: Floats, inverse_scale: Floats, out: Floats) -> None:
    """Set out = [z, 1, ‖z‖²], where z is the standardized row."""
    out[len(x)], out[len(x) + 1] = 1.0, scale_row(out, x, mean, inverse_scale, 1.0)


@compile_serial_kernel
def sort_by_segment(labels: Integers, ranks: Integers, bounds: Integers) -> None:
    """Stable counting sort: set each row's rank within its segment, and the segments' bounds."""
    for row in range(len(labels)):
        ranks[row] = bounds[labels[row] + 1]
        bounds[labels[row] + 1] += 1
    for segment in range(1, len(bounds)):
        bounds[segment] += bounds[segment - 1]


@compile_task
def stage_partition(
    partition_index: int,
    thread_index: int,
    partition_count: int,
    X: Floats,
    y: Floats,
    weights: Floats,
    labels: Integers,
    ranks: Integers,
    mean: Floats,
    inverse_scale: Floats,
    inputs: Floats,
    targets: Floats,
    bounds: Integers,
) -> None:
    d, t = X.shape[1], y.shape[1]
    start, stop = split_range(len(X), partition_index, partition_count)
    for row in range(start, stop):
        destination = bounds[labels[row]] + ranks[row]
        stage_input(X[row], mean, inverse_scale, inputs[destination])
        sqrt_weight = np.sqrt(weights[row]) if len(weights) else 1.0
        scale_row(targets[destination], y[row], mean[d:], inverse_scale[d:], sqrt_weight)
        targets[destination, t] = sqrt_weight


@register_launcher
def stage_block(
    X: Floats,
    y: Floats,
    weights: Floats | None,
    labels: Integers,
    segment_count: int,
    scaling: Scaling,
    dtype: DTypeLike,
) -> Block:
    """Standardize and weight the rows, and sort them by their segment `labels`."""
    (n, d), labels = X.shape, labels.astype(np.int32)
    block = Block(
        np.empty((n, d + 2), dtype),
        np.empty((n, y.shape[1] + 1), dtype),
        np.zeros(segment_count + 1, np.intp),
    )
    ranks = np.empty(n, np.int32)
    sort_by_segment(labels, ranks, block.bounds)
    columns = (make_read_only(X), *convert_to_float64(y, weights))
    arguments = (*columns, labels, ranks, scaling.mean.copy(), 1 / scaling.scale, *block[:])
    task_count = get_thread_count()
    schedule_tasks(
        stage_partition, task_count, (task_count, *arguments), COPY_FLOPS * (X.size + y.size)
    )
    return block


@register_jitable
def convert_to_float64(y: Floats, weights: Floats | None) -> tuple[Floats, Floats]:
    """Convert to one Numba type each. Absent weights become an empty array."""
    if weights is None:
        return convert_contiguous(y, np.float64), make_read_only(np.empty(0))
    return convert_contiguous(y, np.float64), convert_contiguous(weights, np.float64)
