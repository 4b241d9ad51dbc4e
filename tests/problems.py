"""Seeded data that several tests share."""

import numpy as np
from scipy.signal import lfilter


def make_nonlinear_data(row_count=600, feature_count=5, noise=0.1, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (row_count, feature_count))
    y = np.sin(2 * X[:, 0]) + X[:, -1] ** 2 + 0.3 * X[:, 0] * X[:, feature_count // 2]
    return X, y + noise * rng.normal(size=row_count)


def compute_rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


def standardize_features(model, X):
    return (X - model.feature_mean_) / model.feature_scale_


def make_process_log(row_count, seed=0):
    """Autoregressive features, and a linear target with an autoregressive disturbance."""
    rng = np.random.default_rng(seed)
    signals = 0.2 * lfilter([1], [1, -0.98], rng.normal(size=(row_count, 5)), axis=0)
    X, disturbance = signals[:, :4], signals[:, 4]
    return X, X @ [1, -0.5, 0.3, 0] + 0.5 * disturbance + rng.normal(0, 0.05, row_count)
