"""Standardization from the training rows. The same pass detects NaN and infinity."""

from functools import reduce
from operator import add

import numpy as np

from fastelm.data.source import Chunk, LocalSource, Source
from fastelm.kernels.runtime.buffers import Floats
from fastelm.kernels.runtime.checks import check_finite
from fastelm.kernels.staging.blocks import Scaling, compute_max_abs
from fastelm.kernels.staging.moments import Moments, compute_moments

MAX_CONSTANT_VARIATION = 4 * np.finfo(np.float64).eps  # standard deviation / |mean|


def check_chunk_finite(chunk: Chunk, suffix: str = "") -> None:
    X, y, _ = chunk.read()
    check_finite(f"X{suffix}", X, chunk.row_indices[0])
    check_finite(f"y{suffix}", y, chunk.row_indices[0])


def compute_chunk_moments(chunk: Chunk, suffix: str) -> Moments:
    moments = compute_moments(*chunk.read())
    if not np.isfinite(moments.squares).all():
        check_chunk_finite(chunk, suffix)
    return moments


def compute_shard_moments(shard: LocalSource, suffix: str = "") -> Moments:
    return reduce(add, (compute_chunk_moments(chunk, suffix) for chunk in shard.iterate_chunks()))


def compute_scaling(source: Source, suffix: str = "") -> Scaling:
    """Compute the weighted mean and standard deviation of each column of [X, y].

    A constant feature gets an infinite scale, which standardizes any value to 0, because the
    training rows contain no information on its effect. Error messages append `suffix` to X and y.
    """
    moments, d = source.sum_shards(compute_shard_moments, suffix), source.feature_count
    if moments.weight == 0:
        raise ValueError("sample_weight is zero for every row")
    if not np.isfinite(moments.squares).all():
        column = int(np.isfinite(moments.squares).argmin())
        name = f"column {column} of X{suffix}" if column < d else f"y{suffix}"
        raise ValueError(f"The values in {name} are too large: their squares overflow")
    scale = np.sqrt(moments.squares / moments.weight)
    is_constant = scale <= MAX_CONSTANT_VARIATION * np.abs(moments.mean)
    scale[:d][is_constant[:d]], scale[d:][is_constant[d:]] = np.inf, 1.0
    return Scaling(moments.mean, scale)


def compute_shard_max_abs(shard: LocalSource, scaling: Scaling) -> list[Floats]:
    return [
        compute_max_abs(chunk.selection.y[chunk.rows], chunk.weights, scaling)
        for chunk in shard.iterate_chunks()
    ]


def compute_target_max_abs(source: Source, scaling: Scaling) -> Floats:
    """Compute the maximum absolute value in each column of √w·[standardized y, 1]."""
    return np.max(source.sum_shards(compute_shard_max_abs, scaling), axis=0)
