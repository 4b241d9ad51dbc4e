"""Direct multi-step forecasts: a weighted mean of regressions on several representations.

The raw representation suits a series that returns to its mean, and a seasonally adjusted one
a series whose level moves. Their errors differ, so their mean is more accurate than either.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fastelm.forecasting.representation import (
    MIN_AUTO_LAG_COUNT,
    Representation,
    estimate_exogenous_weights,
    fit_seasonal_adjustments,
    interpolate_missing,
    sample_origins,
    select_lag_count,
    select_level_weights,
)
from fastelm.forecasting.seasonality import select_main_period
from fastelm.kernels.runtime.buffers import Floats, Integers


class DirectModel(NamedTuple):
    """Fitted regressors for every step of the horizon."""

    lags: Integers
    period: int
    exogenous_weights: Floats
    representations: list[Representation]
    step_groups: Integers  # (groups, steps in a group), zero-based
    estimators: list[Any]  # for each representation, one for each group

    def iterate_problems(
        self, values: Floats, X: Floats, origins: Integers, start: int
    ) -> Iterator[tuple[Representation, Floats, Floats, Floats, Integers]]:
        """Yield each estimator's representation, encoded series, features, levels and time indices.

        An origin is the index, in `values` and `X`, of the first value to forecast. `start` is
        the time index of ``values[0]``.
        """
        remainder = values - X[: len(values)] @ self.exogenous_weights
        for representation in self.representations:
            encoded = representation.encode(remainder, start)
            lagged, levels = representation.build_features(encoded, origins, self.lags)
            for steps in self.step_groups:
                indices = origins[:, np.newaxis] + steps
                exogenous = [X[indices[:, 0]], X[indices[:, 0] - 1], X[origins - 1]]
                yield representation, encoded, np.hstack([lagged, *exogenous]), levels, indices

    def forecast(self, values: Floats, X: Floats, origins: Integers, start: int = 0) -> Floats:
        """Return forecasts of shape (origins, horizon). `X` extends to the last forecast."""
        problems, blocks = self.iterate_problems(values, X, origins, start), []
        for estimator, problem in zip(self.estimators, problems, strict=True):
            representation, _, features, levels, indices = problem
            encoded = levels + np.reshape(estimator.predict(features), indices.shape)
            effects = (X @ self.exogenous_weights)[indices]
            blocks.append(representation.decode(encoded, start + indices) + effects)
        weights = [representation.weight for representation in self.representations]
        mean = np.average(np.hstack(blocks).reshape(len(origins), len(weights), -1), 1, weights)
        return np.maximum(mean, compute_floors(values[origins[:, np.newaxis] - self.lags]))

    def fill_missing(self, values: Floats, X: Floats, start: int) -> Floats:
        """Interpolate each NaN between its neighbors, with its seasonal and exogenous effects."""
        representation, effects = self.representations[0], X @ self.exogenous_weights
        encoded, is_known = representation.encode(values - effects, start), ~np.isnan(values)
        times = start + np.arange(len(values))
        interpolated = np.interp(times, times[is_known], encoded[is_known])
        return np.where(is_known, values, representation.decode(interpolated, times) + effects)


def compute_floors(windows: Floats) -> Floats:
    """Return 0 for each window that has several zeros and nothing below, as counts do; or -inf."""
    is_bounded = (windows.min(axis=-1) == 0) & (np.sum(windows == 0, axis=-1) > 1)
    return np.where(is_bounded, 0.0, -np.inf)[..., np.newaxis]


def fit_direct_model(
    values: Floats,
    X: Floats,
    step_groups: Integers,
    lags: Integers | None,
    fit_estimator: Callable[[Floats, Floats], Any],
) -> DirectModel:
    """Fit on these observations alone. With ``lags=None`` they also determine the lags."""
    horizon, filled = step_groups.size, interpolate_missing(values)
    exogenous_weights = estimate_exogenous_weights(filled, X)
    remainder = filled - X @ exogenous_weights
    adjustments = fit_seasonal_adjustments(remainder, allow_logarithm=not X.size)
    period = select_main_period(remainder, adjustments[0].profiles)
    if lags is None:
        lags = np.arange(1, select_lag_count(adjustments[0].encode(remainder), horizon) + 1)
    origins = sample_origins(int(lags.max()), len(values) - horizon + 1, len(lags) + horizon)
    representations = [
        item._replace(
            level_weights=select_level_weights(item.encode(remainder), origins, lags, horizon)
        )
        for item in adjustments
    ]
    if lags.max() >= min(period, MIN_AUTO_LAG_COUNT):  # otherwise raw lags miss the seasonality
        representations.append(Representation(None, [], np.zeros(len(lags)), len(adjustments)))
    model = DirectModel(lags, period, exogenous_weights, representations, step_groups, [])
    for _, encoded, features, levels, indices in model.iterate_problems(filled, X, origins, 0):
        targets = encoded[indices] - levels
        model.estimators.append(
            fit_estimator(features, targets if indices.shape[1] > 1 else targets[:, 0])
        )
    return model
