"""Weighted means and variances of the columns [X, y], in one pass over shifted data."""

from dataclasses import dataclass

import numpy as np

from fastelm.kernels.runtime.buffers import Floats, make_read_only, round_up, split_range
from fastelm.kernels.runtime.jit import compile_inline_function, compile_task
from fastelm.kernels.runtime.launch import COPY_FLOPS, launch_tasks
from fastelm.kernels.simd.target import CACHE_LINE
from fastelm.kernels.staging.blocks import convert_to_float64

PARTITION_ELEMENT_COUNT = 1 << 15
WEIGHT, ORIGIN, SUM, SQUARES = range(4)


@dataclass(frozen=True)
class Moments:
    """Σw, the mean, and Σw·(x - mean)². `+` pools the moments of two sets of rows."""

    weight: float
    mean: Floats
    squares: Floats

    def __add__(self, other: Moments) -> Moments:
        weights = np.array([[self.weight], [other.weight]])
        return pool_moments(
            weights, np.stack([self.mean, other.mean]), self.squares + other.squares
        )


@np.errstate(all="ignore")
def pool_moments(weights: Floats, means: Floats, squares: Floats) -> Moments:
    """Pool moments relative to one of the means, so that a constant column has variance 0."""
    origin, weight = means[weights.argmax()], float(weights.sum())
    mean = origin + (weights * (means - origin)).sum(axis=0) / (weight or 1.0)
    return Moments(weight, mean, squares + (weights * (means - mean) ** 2).sum(axis=0))


@compile_inline_function
def add_deviations(values: Floats, weight: float, sums: Floats, start: int) -> None:
    origin, total, squares = sums[ORIGIN, start:], sums[SUM, start:], sums[SQUARES, start:]
    for j in range(len(values)):
        deviation = values[j] - origin[j]
        total[j] += weight * deviation
        squares[j] += weight * deviation * deviation


@compile_task
def accumulate_moment_partition(
    partition_index: int,
    thread_index: int,
    X: Floats,
    y: Floats,
    weights: Floats,
    partition_sums: Floats,
) -> None:
    sums, d = partition_sums[partition_index], X.shape[1]
    start, stop = split_range(len(X), partition_index, len(partition_sums))
    total = 0.0
    for row in range(start, stop):
        if total == 0.0:  # the origin is the first row of nonzero weight
            for j in range(d + y.shape[1]):
                sums[ORIGIN, j] = X[row, j] if j < d else y[row, j - d]
        weight = weights[row] if len(weights) else 1.0
        total += weight
        add_deviations(X[row], weight, sums, 0)
        add_deviations(y[row], weight, sums, d)
    sums[WEIGHT, 0] = total


@np.errstate(all="ignore")
def compute_moments(X: Floats, y: Floats, weights: Floats | None) -> Moments:
    """Compute the moments of [X, y]. NaN or infinity, even at zero weight, reaches `squares`."""
    column_count = X.shape[1] + y.shape[1]
    partition_count = min(-(-X.size // PARTITION_ELEMENT_COUNT), len(X))
    sums = np.zeros((partition_count, 4, round_up(column_count, CACHE_LINE // 8) + CACHE_LINE // 8))
    arguments = (make_read_only(X), *convert_to_float64(y, weights), sums)
    launch_tasks(
        accumulate_moment_partition, partition_count, *arguments, flops=COPY_FLOPS * X.size
    )
    weight = sums[:, WEIGHT, :1]
    origin, total, squares = (sums[:, field, :column_count] for field in (ORIGIN, SUM, SQUARES))
    shift = total / np.where(weight > 0, weight, 1.0)
    return pool_moments(
        weight, origin + shift, np.maximum(squares - total * shift, 0.0).sum(axis=0)
    )
