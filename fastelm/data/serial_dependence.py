"""A test for rows in time order, whose neighbors would leak into interleaved validation folds.

The statistic is the lag-1 autocorrelation of the residuals of a linear fit. A table that is sorted
by one column has autocorrelated residuals too, but its other features are independent given that
column, whereas those of a log change gradually.
"""

from typing import Any

import numpy as np

from fastelm.data.sampling import gather_rows
from fastelm.data.source import LocalSource, Source
from fastelm.kernels.runtime.blas import limit_blas_threads
from fastelm.kernels.runtime.buffers import Floats, Integers

MIN_ROW_COUNT = 20
WINDOW_COUNT, MAX_WINDOW_SIZE, MAX_SAMPLE_CELLS = 8, 256, 1 << 22
MAX_COLUMN_COUNT = 64  # of the features, and of the targets, in the linear fit
MIN_AUTOCORRELATION, MIN_STANDARD_ERRORS = 0.35, 3.5
MAX_DISCRETE_LEVELS = 32
SHORT_LAG, LONG_LAG_FRACTION, MIN_CHANGE_RATIO = 4, 1 / 40, 1.3


def select_window_rows(row_count: int, column_count: int) -> Integers:
    """Return the indices of evenly spaced windows of consecutive rows."""
    window_size = np.clip(MAX_SAMPLE_CELLS // (WINDOW_COUNT * column_count), 16, MAX_WINDOW_SIZE)
    if row_count <= WINDOW_COUNT * window_size:
        return np.arange(row_count)
    starts = np.arange(WINDOW_COUNT) * (row_count - window_size) // (WINDOW_COUNT - 1)
    return (starts[:, np.newaxis] + np.arange(window_size)).ravel()


def standardize_columns(values: Floats, max_column_count: int) -> Floats:
    """Return evenly spaced columns, centered and with unit norm. NaN becomes 0."""
    values = values[:, :: -(-values.shape[1] // max_column_count)].astype(np.float64)
    is_missing = np.isnan(values)
    values[is_missing] = 0.0
    values -= values.sum(axis=0) / np.maximum(len(values) - is_missing.sum(axis=0), 1)
    values[is_missing] = 0.0
    norms = np.linalg.norm(values, axis=0)
    return values / np.where(norms > 0, norms, 1.0)


def compute_residual_autocorrelation(X: Floats, y: Floats) -> float:
    """Compute the lag-1 autocorrelation of the linear residuals, pooled over the targets."""
    Z = standardize_columns(X, min(MAX_COLUMN_COUNT, len(X) // 4))
    Y = standardize_columns(y, MAX_COLUMN_COUNT)
    with limit_blas_threads():
        residuals = Y - Z @ np.linalg.solve(Z.T @ Z + 1e-6 * np.eye(Z.shape[1]), Z.T @ Y)
    limit = 5 * np.abs(residuals).mean(axis=0)  # so that a few outliers do not decide the result
    residuals = residuals.clip(-limit, limit)
    residuals -= residuals.mean(axis=0)
    return float((residuals[1:] * residuals[:-1]).sum() / ((residuals**2).sum() or 1.0))


def compute_median_change(values: Floats, lag: int) -> Floats:
    """Compute each column's median absolute difference between rows that are `lag` apart."""
    return np.median(np.nan_to_num(np.abs(values[lag:] - values[:-lag])), axis=0)


def count_levels(values: Floats) -> Integers:
    return 1 + np.count_nonzero(np.diff(np.sort(values, axis=0), axis=0) > 0, axis=0)


def is_time_order(X: Floats, y: Floats) -> bool:
    """Distinguish a log from a sorted table and from a factorial design in standard order."""
    table, d = np.hstack([X, y], dtype=np.float64), X.shape[1]
    steps, level_counts = np.diff(table, axis=0), count_levels(table)
    is_sorted = (steps > 0).any(axis=0) != (steps < 0).any(axis=0)
    is_sorted &= np.isnan(steps).mean(axis=0) < 0.5
    if (is_sorted & (level_counts == 2))[d:].any():  # sorted by class
        return False
    change = compute_median_change(table, 1)
    is_continuous = (level_counts > min(MAX_DISCRETE_LEVELS, len(X) // 3)) & (change > 0)
    signals = np.flatnonzero((is_continuous & ~is_sorted)[:d])
    if not (len(signals) and is_sorted.any()):
        return len(signals) > 0
    # A clock advances in equal steps. The steps between sorted random values are irregular.
    has_clock = (compute_median_change(steps[:, is_sorted], 1) < 0.3 * change[is_sorted]).any()
    lag = max(SHORT_LAG, round(LONG_LAG_FRACTION * len(X)) if has_clock else 0)
    is_gradual = compute_median_change(table[:, signals], lag) > MIN_CHANGE_RATIO * change[signals]
    return bool(is_gradual.mean() >= (0.25 if has_clock else 0.5))


def detect_source_dependence(source: Source) -> bool:
    """Apply `detect_serial_dependence` to the rows of `source` that have a positive weight."""
    column_count = source.feature_count + source.target_count
    X, y, _, _ = gather_rows(source, select_window_rows(source.row_count, column_count))
    is_repeated = (X[1:] == X[:-1]) | (np.isnan(X[1:]) & np.isnan(X[:-1]))
    is_new = np.append(True, ~is_repeated.all(axis=1))[: len(X)]
    if not is_new.all():  # adjacent replicates correlate, but are grouped instead
        X, y = X[is_new], y[is_new]
    if len(X) < MIN_ROW_COUNT:
        return False
    threshold = max(MIN_AUTOCORRELATION, MIN_STANDARD_ERRORS / np.sqrt(len(X)))
    return bool(compute_residual_autocorrelation(X, y) > threshold) and is_time_order(X, y)


def detect_serial_dependence(X: Any, y: Floats) -> bool:
    """Test whether consecutive rows depend on each other, as those of a process log do.

    It reads at most 2,048 rows.

    Parameters
    ----------
    X : array, memory map or CSR matrix of shape (n, d)
        The features, in their original order. They may contain NaN.
    y : ndarray of shape (n,) or (n, targets)
        The targets; for classification, one indicator column for each class.

    Returns
    -------
    bool
        False for shuffled rows, and for independent rows that are sorted by one column.

    Examples
    --------
    >>> walks = np.random.default_rng(0).normal(size=(500, 4)).cumsum(axis=0)
    >>> detect_serial_dependence(walks[:, :3], walks[:, 3])
    True
    >>> shuffled = np.random.default_rng(0).permutation(walks)
    >>> detect_serial_dependence(shuffled[:, :3], shuffled[:, 3])
    False
    """
    return detect_source_dependence(LocalSource.from_arrays(X, y))
