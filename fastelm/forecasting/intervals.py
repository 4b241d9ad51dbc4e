"""Forecast intervals from the errors at origins that lie after the training rows."""

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import stdtrit

from fastelm.forecasting.direct import DirectModel
from fastelm.forecasting.representation import sample_origins
from fastelm.kernels.runtime.buffers import Floats


def estimate_step_errors(
    model: DirectModel, values: Floats, X: Floats, start: int, is_relative: bool
) -> Floats:
    """Return each step's RMSE over the origins from `start` on, made non-decreasing.

    With `is_relative`, each error is divided by the mean absolute lagged value at its origin.
    """
    horizon, is_known = model.step_groups.size, ~np.isnan(values)
    origins = sample_origins(start, len(values), len(model.lags) + horizon)
    # Carrying the last value forward uses no later observation.
    carried = values[np.maximum.accumulate(np.arange(len(values)) * is_known)]
    forecasts = model.forecast(carried, np.pad(X, ((0, horizon), (0, 0))), origins)
    actual = np.append(values, np.full(horizon, np.nan))[
        origins[:, np.newaxis] + np.arange(horizon)
    ]
    errors = actual - forecasts
    if is_relative:
        errors /= np.abs(carried[origins[:, np.newaxis] - model.lags]).mean(axis=1, keepdims=True)
    counts = np.sum(~np.isnan(errors), axis=0)
    steps = np.flatnonzero(counts)
    variances = isotonic_regression(
        np.nanmean(errors[:, steps] ** 2, axis=0), weights=counts[steps]
    ).x
    growth = np.maximum(np.arange(1, horizon + 1) / (steps[-1] + 1), 1)  # as for a random walk
    return np.sqrt(np.interp(np.arange(horizon), steps, variances) * growth)


def compute_half_widths(step_errors: Floats, origin_count: int, coverage: float) -> Floats:
    """Return Student's t half-widths. Overlapping forecasts count as fewer observations."""
    degrees = np.maximum(origin_count / np.arange(1, len(step_errors) + 1), 3)
    return step_errors * stdtrit(degrees, (1 + coverage) / 2)
