"""Isolated extreme values, such as a typing error, which would dominate every regression."""

import numpy as np

from fastelm.forecasting.seasonality import CALENDAR_PERIODS
from fastelm.kernels.runtime.buffers import Floats, Integers

MIN_DISTANCE = 5  # beyond the range of all other values, in widths of that range
MAX_OUTLIER_COUNT, MIN_VALUES_PER_OUTLIER = 3, 100


def find_outliers(values: Floats, has_exogenous: bool) -> Integers:
    """Return the indices of the few values that lie far outside the range of all others.

    There are none in an intermittent series, or if they are adjacent, are a seasonal period
    apart, or include an end of the series, where a new level may have started. Nor are there any
    with exogenous columns, which can explain such a value.
    """
    known = np.flatnonzero(~np.isnan(values))
    distances = np.abs(values[known] - np.median(values[known]))
    order = known[np.argsort(-distances)]
    max_count = min(max(len(known) // MIN_VALUES_PER_OUTLIER, 1), MAX_OUTLIER_COUNT)
    for count in range(max_count if np.median(distances) and not has_exogenous else 0, 0, -1):
        indices, others = np.sort(order[:count]), values[order[count:]]
        excess = np.abs(values[indices] - values[indices].clip(others.min(), others.max()))
        gaps = np.diff(indices)[:, np.newaxis]
        is_pattern = (np.abs(gaps - [0, *CALENDAR_PERIODS]) <= 1).any()
        is_interior = known[0] < indices[0] and indices[-1] < known[-1]
        if excess.min() > MIN_DISTANCE * np.ptp(others) and is_interior and not is_pattern:
            return indices
    return known[:0]


def mask_outliers(values: Floats, has_exogenous: bool) -> Floats:
    """Return a copy of `values` with NaN for each outlier."""
    masked = values.copy()
    masked[find_outliers(values, has_exogenous)] = np.nan
    return masked
