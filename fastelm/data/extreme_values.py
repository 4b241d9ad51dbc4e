"""Clipping of the few extreme cells that would otherwise dominate their feature's scale.

A cell is extreme if a wide gap separates it from the bulk of its column. A column stays unclipped
if its extreme cells predict their targets, as the tail of a skewed feature does.
"""

import numpy as np

from fastelm.data.sampling import gather_rows, gather_spaced_rows, select_rows
from fastelm.data.scaling import compute_scaling
from fastelm.data.source import LocalSource, RowSelection, Source
from fastelm.kernels.runtime.blas import limit_blas_threads
from fastelm.kernels.runtime.buffers import Floats, Integers
from fastelm.kernels.staging.blocks import Scaling

SAMPLE_ROW_COUNT, MIN_ROW_COUNT = 256, 12
BULK_FRACTION = 0.9  # of the cells that differ from the median
BINS_PER_OCTAVE, BIN_COUNT = 4, 128  # of the distance from the median, in units of the bulk's
MIN_GAP_BINS = 10  # a factor of 5.7
MAX_ISOLATED_CELLS, MAX_ISOLATED_FRACTION = 5, 0.05  # in a column; of all rows
MAX_CELL_COUNT = 1 << 19


def estimate_bulk(source: Source) -> tuple[Floats, Floats]:
    """Return each feature's median, and the distance from it within which its bulk lies."""
    X = gather_spaced_rows(source, SAMPLE_ROW_COUNT).X
    if len(X) < MIN_ROW_COUNT:
        return np.zeros(source.feature_count), np.zeros(source.feature_count)
    median = np.sort(X, axis=0)[len(X) // 2].astype(np.float64)
    distances = np.sort(np.abs(X - median), axis=0)
    tail_counts = np.ceil((1 - BULK_FRACTION) * np.count_nonzero(distances, axis=0)).astype(int)
    return median, distances[-1 - tail_counts, np.arange(len(median))]


def count_shard_distances(
    shard: LocalSource, columns: Integers, median: Floats, radius: Floats
) -> Integers:
    """Count the cells outside the bulk, by (side, column, distance bin)."""
    counts = np.zeros((2, len(columns), BIN_COUNT), int)
    for chunk in shard.iterate_chunks():
        X, _, weights = chunk.read()
        distances = (
            X[:, columns][slice(None) if weights is None else weights > 0] - median
        ) / radius
        row, column = np.nonzero(np.abs(distances) > 1)
        distances = distances[row, column]
        bins = np.ceil(BINS_PER_OCTAVE * np.log2(np.abs(distances))).clip(max=BIN_COUNT - 1)
        np.add.at(counts, ((distances > 0).astype(int), column, bins.astype(int)), 1)
    return counts


def find_gap(counts: Integers) -> float:
    """Return the distance at which a wide gap starts in a histogram; infinity if none does."""
    bins = np.append(0, np.flatnonzero(counts))
    starts = bins[:-1][np.diff(bins) > MIN_GAP_BINS]
    return 2 ** (starts[0] / BINS_PER_OCTAVE) if len(starts) else np.inf


def find_candidate_bounds(source: Source, scaling: Scaling) -> Floats:
    """Return the lower and upper bounds that exclude the cells beyond a gap."""
    bounds = np.repeat([[-np.inf], [np.inf]], source.feature_count, axis=1)
    (median, radius), scale = estimate_bulk(source), scaling.scale[: source.feature_count]
    if len(columns := np.flatnonzero((radius > 0) & (scale > radius) & np.isfinite(scale))):
        median, radius = median[columns], radius[columns]
        counts = source.sum_shards(count_shard_distances, columns, median, radius)
        bounds[:, columns] = (
            median + [[-1], [1]] * np.apply_along_axis(find_gap, 2, counts) * radius
        )
    return bounds


def select_extreme_rows(selection: RowSelection, bounds: Floats, max_count: int) -> RowSelection:
    row_indices = [np.empty(0, np.intp)]
    for chunk in LocalSource([selection]).iterate_chunks():
        X = chunk.read()[0]
        row_indices.append(chunk.row_indices[(X.clip(*bounds) != X).any(axis=1)])
    extreme = np.concatenate(row_indices)
    return select_rows(selection, extreme[:: len(extreme) // max_count + 1])


def find_informative_columns(source: Source, scaling: Scaling, bounds: Floats) -> Floats:
    """Mark the columns whose extreme rows a ridge fit on ordinary rows predicts best unclipped."""
    d, row_count = source.feature_count, np.clip(MAX_CELL_COUNT // source.feature_count, 64, 2048)
    X, y, _, _ = gather_spaced_rows(source, row_count)
    extreme = gather_rows(source.map_selections(select_extreme_rows, bounds, row_count))
    if not (is_ordinary := (X.clip(*bounds) == X).all(axis=1)).any():
        return np.zeros(d, bool)
    X, y = X[is_ordinary].astype(np.float64), y[is_ordinary] / scaling.scale[d:]
    mean, scale = X.mean(axis=0), np.where(np.ptp(X, axis=0) > 0, X.std(axis=0), np.inf)
    targets, clipped = extreme.y / scaling.scale[d:] - y.mean(axis=0), extreme.X.clip(*bounds)
    with limit_blas_threads(), np.errstate(over="ignore", invalid="ignore"):
        U, s, Vt = np.linalg.svd((X - mean) / scale, full_matrices=False)
        slopes = (Vt.T * (s / (s**2 + 1))) @ (U.T @ (y - y.mean(axis=0)))
        raw_errors, clipped_errors = (
            np.linalg.norm(targets - (rows - mean) / scale @ slopes, axis=1)
            for rows in (extreme.X, clipped)
        )
        gains = np.where(clipped != extreme.X, (clipped_errors - raw_errors)[:, np.newaxis], 0.0)
    return gains.sum(axis=0) > 0


def find_feature_bounds(source: Source, scaling: Scaling) -> Floats | None:
    """Return the lower and upper bound of each feature, or None if no cell is clipped."""
    if np.isfinite(bounds := find_candidate_bounds(source, scaling)).any():
        bounds[:, find_informative_columns(source, scaling, bounds)] = [[-np.inf], [np.inf]]
    return bounds if np.isfinite(bounds).any() else None


def find_isolated_rows(source: Source, bounds: Floats) -> Integers:
    """Return the rows whose extreme cells are too few in their column to learn from.

    A clipped cell is still wrong, and its row would distort the fit and the validation error.
    """
    max_count = np.clip(MAX_ISOLATED_FRACTION * source.row_count, 1, 100).astype(int)
    sample = gather_rows(source.map_selections(select_extreme_rows, bounds, 10 * max_count))
    is_extreme = sample.X.clip(*bounds) != sample.X
    rows = sample.row_indices[
        is_extreme[:, is_extreme.sum(axis=0) <= MAX_ISOLATED_CELLS].any(axis=1)
    ]
    return rows if len(rows) <= max_count else rows[:0]


def exclude_rows(selection: RowSelection, row_indices: Integers) -> RowSelection:
    weights = (
        np.ones(selection.row_count) if selection.weights is None else selection.weights.copy()
    )
    weights[select_rows(selection, row_indices).indices] = 0.0
    return selection._replace(weights=weights)


def set_feature_bounds(selection: RowSelection, bounds: Floats | None) -> RowSelection:
    return selection._replace(feature_bounds=bounds)


def compute_robust_scaling(source: Source) -> tuple[Source, Scaling, Floats | None]:
    """Clip the extreme cells of the features, and compute the scaling of the result.

    Parameters
    ----------
    source : Source
        The training rows.

    Returns
    -------
    source : Source
        The same rows, clipped as they are read. Rows with isolated extreme cells have no weight.
    scaling : Scaling
        The standardization of the clipped rows.
    feature_bounds : ndarray of shape (2, d) or None
        The bounds to which new rows must be clipped too. None if no cell is extreme.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(1000, 2))
    >>> y = X.sum(axis=1)
    >>> X[7, 0] = 999_999
    >>> _, scaling, bounds = compute_robust_scaling(LocalSource.from_arrays(X, y))
    >>> scaling.scale[:2].round(), np.isfinite(bounds).tolist()
    (array([1., 1.]), [[False, False], [True, False]])
    """
    scaling = compute_scaling(source)
    if (bounds := find_feature_bounds(source, scaling)) is None:
        return source, scaling, None
    if len(isolated_rows := find_isolated_rows(source, bounds)):
        source = source.map_selections(exclude_rows, isolated_rows)
    source = source.map_selections(set_feature_bounds, bounds)
    return source, compute_scaling(source), bounds
