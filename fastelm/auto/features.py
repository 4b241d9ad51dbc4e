"""The knots of the numeric features, and the target encoding of columns with many categories."""

import numpy as np

from fastelm.auto.columns import Categories
from fastelm.kernels.runtime.buffers import Floats, Integers
from fastelm.kernels.training.table_network import (
    CLIP_LIMIT,
    MAX_DEVIATION,
    Knots,
    compute_positions,
)
from fastelm.kernels.training.tables import MEAN, SCALE, SPACING, TableLayout

MIN_BIN_COUNT, DEFAULT_BIN_COUNT, MAX_BIN_COUNT = 4, 32, 128
CACHED_BIN_COUNT, MAX_TOTAL_BIN_COUNT = 512, 768  # of all features, so that they fit in L2
MAX_TABLE_CATEGORIES = 64  # rarer categories share the row of missing values
MAX_UNENCODED_CATEGORIES = 32  # a column with more is also target encoded
MAX_ENCODED_TARGETS = 4
ENCODING_PRIOR_WEIGHT, TABLE_PRIOR_COUNT = 10.0, 5.0  # rows that pull a category toward zero
IQR_PER_SIGMA = 1.35


def select_bin_count(values: Floats, row_count: int) -> int:
    """Select the bin count of all features. Each training step updates every bin."""
    sample = np.sort(values[:: 1 + len(values) // 2048], axis=0)
    level_counts = 1 + (np.diff(sample, axis=0) > 0).sum(axis=0)
    continuous_count = max(int((level_counts > DEFAULT_BIN_COUNT).sum()), 1)
    affordable = max(CACHED_BIN_COUNT // continuous_count, DEFAULT_BIN_COUNT)
    affordable = min(affordable, MAX_BIN_COUNT, MAX_TOTAL_BIN_COUNT // values.shape[1])
    supported = max(row_count // 50, min(row_count // 8, DEFAULT_BIN_COUNT))
    return max(min(supported, affordable), MIN_BIN_COUNT)


def select_knots(column: Floats, bin_count: int, thresholds: Floats) -> tuple[float, float, Floats]:
    """Return a numeric column's center, its scale, and its knots after the smooth clip.

    The knots are quantiles and `thresholds`, or all distinct values if they are few, between the
    limits of the clip.
    """
    values = np.sort(column[~np.isnan(column)])
    if not len(values) or values[0] == values[-1]:  # an infinite scale maps any value to 0
        return 0.0, np.inf, np.array([-CLIP_LIMIT, 0.0, CLIP_LIMIT])
    last = len(values) - 1
    low, lower, center, upper, high = values[(last * np.array([1, 25, 50, 75, 99]) + 50) // 100]
    scale = (upper - lower) / IQR_PER_SIGMA
    if scale <= 1e-3 * (high - low):  # most values are equal
        extent = max(values[-1] - center, center - values[0])
        scale = extent * np.std((values - center) / extent)
    distinct = values[np.append(True, values[1:] > values[:-1])]
    if len(distinct) > bin_count + 1:
        distinct = values[np.arange(bin_count + 1) * last // bin_count]
    u = np.clip((np.append(distinct, thresholds) - center) / scale, -MAX_DEVIATION, MAX_DEVIATION)
    inner = np.unique(u / np.sqrt(1.0 + (u / CLIP_LIMIT) * (u / CLIP_LIMIT)))
    return center, scale, np.concatenate([[-CLIP_LIMIT], inner, [CLIP_LIMIT]])


def fit_knots(
    values: Floats, categories: Categories, bin_count: int, thresholds: list[Floats]
) -> Knots:
    """Lay out a table for each column of `values`."""
    columns = [
        select_knots(column, bin_count, pairs) if levels is None else (0.0, 1.0, np.empty(0))
        for column, levels, pairs in zip(values.T, categories, thresholds, strict=True)
    ]
    centers, scales, knots = zip(*columns, strict=True)
    counts = np.array([len(feature_knots) for feature_knots in knots])
    sizes = counts + [min(len(levels or ()), MAX_TABLE_CATEGORIES) + 1 for levels in categories]
    starts = np.append(0, sizes.cumsum())
    padded = np.zeros(starts[-1])
    for start, feature_knots in zip(starts, knots, strict=False):
        padded[start : start + len(feature_knots)] = feature_knots
    return Knots(starts, counts, np.array(centers), np.array(scales), padded)


def build_layout(values: Floats, knots: Knots) -> TableLayout:
    """Compute the constants of the tables' parameterization from a sample of rows."""
    constants = np.zeros((knots.starts[-1], 3), np.float32)
    for j, positions in enumerate(compute_positions(values, knots).T):
        rows, count = slice(*knots.starts[j : j + 2]), knots.counts[j]
        block, indices = constants[rows], positions.astype(np.intp)
        fractions = positions - indices
        masses = np.bincount(indices, 1 - fractions, len(block))
        masses[1:] += np.bincount(indices, fractions, len(block))[:-1]
        block[:, SCALE] = np.sqrt(masses / (masses + TABLE_PRIOR_COUNT))
        if count:
            tails = masses[:count][::-1].cumsum()[::-1]
            block[:count, MEAN] = tails / (tails[0] or 1.0)
            block[1:count, SPACING] = np.diff(knots.values[rows][:count])
            # The increments sum to a fixed variance. No training row is in the two outer bins.
            block[:count, SCALE] = 1 / np.sqrt(max(count - 3, 4))
            block[[0, 1, count - 1], SCALE] = [count > 3, 0.0, 0.0]
    return TableLayout(knots.starts, knots.counts, constants)


def select_encoded_columns(categories: Categories) -> list[int]:
    sizes = (len(levels or ()) for levels in categories)
    return [j for j, size in enumerate(sizes) if size > MAX_UNENCODED_CATEGORIES]


def convert_to_indices(codes: Floats, category_count: int) -> Integers:
    """Convert category codes to row indices of an encoding, whose last row is for NaN."""
    return np.fmin(codes, category_count).astype(np.intp)


def encode_targets(
    codes: Floats, category_count: int, y: Floats, weights: Floats, folds: Integers
) -> tuple[Floats, Floats]:
    """Return each category's shrunk mean of the centered y, and each row's out-of-fold mean."""
    indices, shape = (
        convert_to_indices(codes, category_count),
        (folds.max() + 1, category_count + 1),
    )
    cells = np.ravel_multi_index((folds, indices), shape)
    terms = [weights, *(weights * (column - np.average(column, weights=weights)) for column in y.T)]
    sums = np.stack([np.bincount(cells, term, np.prod(shape)).reshape(shape) for term in terms], -1)
    total = sums.sum(axis=0)
    means, fold_means = (
        part[..., 1:] / (part[..., :1] + ENCODING_PRIOR_WEIGHT) for part in (total, total - sums)
    )
    return means, fold_means[folds, indices]


def append_encodings(values: Floats, columns: list[int], encodings: list[Floats]) -> Floats:
    """Append the target encodings of the given columns to `values`."""
    if not columns:
        return values
    pairs = zip(columns, encodings, strict=True)
    appended = [means[convert_to_indices(values[:, j], len(means) - 1)] for j, means in pairs]
    return np.hstack([values, *appended])
