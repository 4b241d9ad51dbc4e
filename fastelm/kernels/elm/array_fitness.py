"""The particles' fitness on rows in plain arrays, with a fold label for each row."""

from typing import Any

import numpy as np
from numba.extending import overload

from fastelm.kernels.elm.fitness import FoldMatrices, compute_fold_errors
from fastelm.kernels.elm.layers import build_layers
from fastelm.kernels.runtime.arrays import is_finite
from fastelm.kernels.runtime.buffers import Floats, Integers
from fastelm.kernels.runtime.checks import check_finite
from fastelm.kernels.runtime.errors import raise_value_error
from fastelm.kernels.runtime.jit import compile_allocating_kernel, compile_serial_kernel
from fastelm.kernels.runtime.launchers import register_launcher
from fastelm.kernels.runtime.memory import check_gram_memory
from fastelm.kernels.staging.blocks import (
    Block,
    Extent,
    Quantization,
    Scaling,
    StagedRows,
    build_staged_rows,
    compute_max_abs,
    get_block_size,
    stage_block,
)

MAX_FOLD_COUNT = 10_000
INVALID_FOLDS = "folds must be {} integers: each row's fold, or -1"


@compile_serial_kernel
def assign_segments(folds: Integers, segments: Integers) -> tuple[int, int]:
    """Number the distinct folds in ascending order, with -1 last, as each row's segment.

    Return the number of folds and the minimum of `folds`. Each fold is one vectorized pass.
    """
    minimum, maximum = folds[0], folds[0]
    for row in range(len(folds)):
        minimum, maximum, segments[row] = min(minimum, folds[row]), max(maximum, folds[row]), 0
    fold_count, previous = 0, -1
    while previous < maximum and fold_count <= MAX_FOLD_COUNT:
        current = maximum
        for row in range(len(folds)):
            current = min(current, folds[row] if folds[row] > previous else maximum)
        for row in range(len(folds)):
            segments[row] += (folds[row] > current) | (folds[row] < 0)
        fold_count, previous = fold_count + 1, current
    return fold_count, minimum


@register_launcher
def build_folds(folds: Integers) -> tuple[Integers, int, int]:
    """Return each row's segment, the number of folds, and the number of segments."""
    segments = np.empty(len(folds), np.int32)
    fold_count, minimum = assign_segments(folds, segments)
    segment_count = fold_count + (minimum < 0)
    if minimum < -1:
        raise_value_error(INVALID_FOLDS, len(folds))
    if segment_count == 1:
        raise_value_error("folds must contain at least 2 distinct values; got only {}", minimum)
    if fold_count > MAX_FOLD_COUNT:
        raise_value_error("folds must contain at most {:,} distinct values", MAX_FOLD_COUNT)
    return segments, fold_count, segment_count


@compile_serial_kernel
def compute_column_means(matrix: Floats, out: Floats) -> None:
    for top in range(0, len(matrix), 16):  # a few rows at a time, which stay in cache
        stop = min(top + 16, len(matrix))
        for column in range(matrix.shape[1]):
            total = out[column] if top else 0.0
            for row in range(top, stop):
                total += matrix[row, column]
            out[column] = total if stop < len(matrix) else total / len(matrix)


@register_launcher
def stage_slice(
    start: int, stop: int, arrays: tuple[Floats, ...], settings: tuple[Any, ...]
) -> Block:
    X, y, weights, segments = arrays
    rows = slice(start, stop)
    block = stage_block(X[rows], y[rows], weights[rows], segments[rows], *settings)
    if not is_finite(block.inputs[:, -1]):  # the squared norms, which may only have overflowed
        check_finite("X", X)
    return block


def stage_arrays(extent: Extent, step: int, *arguments: Any) -> StagedRows:
    """Stage blocks of `step` rows: on each pass in Python, and all at once in compiled code."""
    starts = range(0, extent.row_count, step)
    return StagedRows(lambda: (stage_slice(i, i + step, *arguments) for i in starts), extent)


@overload(stage_arrays, strict=False)
def overload_stage_arrays(extent: Any, step: Any, *arguments: Any) -> Any:
    def stage_all(extent: Any, step: Any, *arguments: Any) -> Any:
        blocks = [stage_slice(i, i + step, *arguments) for i in range(0, extent.row_count, step)]
        return build_staged_rows(blocks, extent)

    return stage_all


@compile_allocating_kernel
def compute_array_fitness(
    X: Floats,
    y: Floats,
    weights: Floats,
    folds: Integers,
    hidden_weights: Floats,
    activation: str,
    alpha: float,
    metric: str,
    dtype: np.dtype[Any],
    integer_precision: np.dtype[Any] | None,
) -> Floats:
    """Check the values in the arrays, and return each particle's mean error over the folds."""
    (n, d), t = X.shape, y.shape[1]
    segments, fold_count, segment_count = build_folds(folds)
    check_gram_memory(segment_count, hidden_weights.shape[2], t)
    # The intercept absorbs the targets' means, which would otherwise cancel in the errors.
    scaling = Scaling(np.zeros(d + t), np.full(d + t, 1.0))
    compute_column_means(y, scaling.mean[d:])
    if not is_finite(scaling.mean):
        check_finite("y", y)
    quantization = None
    if integer_precision is not None:
        quantization = Quantization(integer_precision, compute_max_abs(y, weights, scaling))
    extent, settings = Extent(n, t, dtype, quantization), (segment_count, scaling, dtype)
    rows = stage_arrays(extent, get_block_size(d + t), (X, y, weights, segments), settings)
    validate = np.eye(fold_count, segment_count)
    layers, fold_matrices = (
        build_layers(hidden_weights, activation),
        FoldMatrices(1 - validate, validate),
    )
    errors = compute_fold_errors(rows, layers, fold_matrices, alpha, metric)
    fitness = np.empty(len(errors))
    compute_column_means(errors.T, fitness)
    return fitness
