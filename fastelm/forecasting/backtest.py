"""Evaluation from rolling origins, beside the naive and seasonal-naive forecasts."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastelm.forecasting.direct import DirectModel
from fastelm.forecasting.outliers import mask_outliers
from fastelm.forecasting.representation import interpolate_missing
from fastelm.kernels.runtime.buffers import Floats, Integers


def run_backtest(
    values: Floats, X: Floats, origins: Integers, fit_model: Callable[[Floats, Floats], DirectModel]
) -> dict[str, Any]:
    """Fit and forecast at each origin, from the values before it. Missing values are not scored."""
    rows = []
    for origin in origins:
        history = interpolate_missing(mask_outliers(values[:origin], X.size > 0))
        model = fit_model(history, X[:origin])
        horizon = model.step_groups.size
        rows.append(
            [
                values[origin : origin + horizon],
                model.forecast(history, X, np.array([origin]))[0],
                np.full(horizon, history[-1]),
                np.resize(history[-model.period :], horizon),
            ]
        )
    actual, *predicted = np.swapaxes(rows, 0, 1)
    forecasts = dict(zip(("model", "naive", "seasonal_naive"), predicted, strict=True))
    errors = {name: (forecast - actual)[~np.isnan(actual)] for name, forecast in forecasts.items()}
    return {
        "origins": origins,
        "actual": actual,
        "forecasts": forecasts,
        "rmse": {name: float(np.sqrt(np.mean(error**2))) for name, error in errors.items()},
        "mae": {name: float(np.mean(np.abs(error))) for name, error in errors.items()},
    }
