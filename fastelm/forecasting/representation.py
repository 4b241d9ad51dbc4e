"""Invertible maps from a series to regression rows: lagged values in, future values out."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import toeplitz

from fastelm.forecasting.seasonality import compute_autocovariance, estimate_profiles, sum_profiles
from fastelm.kernels.runtime.buffers import Floats, Integers

MIN_AUTO_LAG_COUNT, MAX_AUTO_LAG_COUNT = 24, 200
SMOOTHING_FACTORS = (0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 1.0)
MAX_LOG_NOISE = 0.3  # above this, the exponential of a mean logarithm is biased and unstable
MIN_LOG_GAIN = 0.02  # in log likelihood per observation
MAX_WINDOW_CELLS = 1 << 23


class Representation(NamedTuple):
    """``encoded = log(values) - season``, measured from a weighted mean of the lagged values.

    Without a logarithm, profiles or level weights, the rows are the raw values.
    """

    log_floor: float | None  # values are raised to it before the logarithm; None: no logarithm
    profiles: list[Floats]
    level_weights: Floats  # one for each lag
    weight: float = 1.0  # relative, in the mean of the forecasts

    def encode(self, values: Floats, start: int = 0) -> Floats:
        """Transform consecutive values, of which the first has the time index `start`."""
        if self.log_floor is not None:
            values = np.log(np.maximum(values, self.log_floor))
        return values - sum_profiles(self.profiles, start + np.arange(len(values)))

    def decode(self, encoded: Floats, times: Integers) -> Floats:
        """Invert `encode` for values at the time indices `times`."""
        values = encoded + sum_profiles(self.profiles, times)
        return values if self.log_floor is None else np.exp(values)

    def build_features(
        self, encoded: Floats, origins: Integers, lags: Integers
    ) -> tuple[Floats, Floats]:
        """Return the lagged values before each origin, less their level; and that level."""
        windows = encoded[origins[:, np.newaxis] - lags]
        levels = (windows @ self.level_weights)[:, np.newaxis]
        return windows - levels, levels


def sample_origins(start: int, stop: int, cells_per_origin: int) -> Integers:
    """Return ``range(start, stop)``, or a fixed random subset where that exceeds the cell limit."""
    max_count = max(MAX_WINDOW_CELLS // cells_per_origin, 100)
    if stop - start <= max_count:
        return np.arange(start, stop)
    return start + np.sort(np.random.default_rng(0).choice(stop - start, max_count, replace=False))


def fit_seasonal_adjustments(values: Floats, allow_logarithm: bool) -> list[Representation]:
    """Fit additive profiles, preceded by multiplicative ones if those have higher likelihood."""
    additive = Representation(None, estimate_profiles(values), np.empty(0))
    if not allow_logarithm or values.min() <= 0:
        return [additive]
    logarithms = np.log(values)
    multiplicative = Representation(values.min() / 10, estimate_profiles(logarithms), np.empty(0))
    noise, log_noise = (np.diff(r.encode(values)).std() for r in (additive, multiplicative))
    is_better = log_noise * np.exp(logarithms.mean() + MIN_LOG_GAIN) < noise
    return [multiplicative, additive] if is_better and log_noise < MAX_LOG_NOISE else [additive]


def select_lag_count(encoded: Floats, horizon: int) -> int:
    """Return the autoregressive order of lowest BIC, raised to 24 where the length allows it."""
    max_count = min(max((len(encoded) - horizon) // 3, 1), MAX_AUTO_LAG_COUNT)
    covariances = compute_autocovariance(np.diff(encoded), max_count - 1)
    covariances[0] += 1e-6 * covariances[0] or 1.0
    # The Cholesky diagonal holds each order's prediction error.
    errors = np.linalg.cholesky(toeplitz(covariances)).diagonal()
    bic = 2 * len(encoded) * np.log(errors) + np.arange(max_count) * np.log(len(encoded))
    return min(max(int(bic.argmin()) + 1, MIN_AUTO_LAG_COUNT), max_count)


def select_level_weights(
    encoded: Floats, origins: Integers, lags: Integers, horizon: int
) -> Floats:
    """Return the exponential smoothing weights whose level best predicts the next values."""
    column = origins[:, np.newaxis]
    windows, futures = encoded[column - lags], encoded[column + np.arange(horizon)]
    decays = [(1 - factor) ** (lags - lags.min()) for factor in SMOOTHING_FACTORS]
    step_weights = 1 / np.arange(1, horizon + 1)
    return min(
        (decay / decay.sum() for decay in decays),
        key=lambda weights: (futures.T - windows @ weights).var(axis=1) @ step_weights,
    )


def estimate_exogenous_weights(values: Floats, X: Floats) -> Floats:
    """Regress the increments of `values` on those of `X`, so that shared trends have no effect."""
    increments = np.diff(X, axis=0)
    increments -= increments.mean(axis=0)
    scale = np.linalg.norm(increments, axis=0)
    scale[scale <= 1e-9 * np.linalg.norm(X, axis=0)] = np.inf
    weights = np.linalg.lstsq(increments / scale, np.diff(values), rcond=0.05)[0] / scale
    if X.size:  # again, without the seasonality that the first estimate uncovers
        season = sum_profiles(estimate_profiles(values - X @ weights), np.arange(len(values)))
        weights = np.linalg.lstsq(increments / scale, np.diff(values - season), 0.05)[0] / scale
    return weights


def interpolate_missing(values: Floats) -> Floats:
    """Replace each NaN by the seasonal effect plus a linear interpolation of the remainder."""
    is_known, times = ~np.isnan(values), np.arange(len(values))
    if is_known.all():
        return values
    filled = np.interp(times, times[is_known], values[is_known])
    for _ in range(3):
        season = sum_profiles(estimate_profiles(filled), times)
        filled = season + np.interp(times, times[is_known], (values - season)[is_known])
    return np.where(is_known, values, filled)
