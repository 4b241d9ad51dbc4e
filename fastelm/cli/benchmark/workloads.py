"""Synthetic workloads. Each builder generates its data, and returns the call to time."""

from functools import partial
from typing import Any

import numpy as np

import fastelm
from fastelm import kernels

type Call = partial[Any]


def make_synthetic(
    row_count: int, feature_count: int, target_count: int = 1, seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Return standard normal features, and targets that are ridge functions plus noise."""
    directions = np.random.default_rng(0).normal(size=(feature_count, 4)) / np.sqrt(feature_count)
    rng = np.random.default_rng(seed + 1)
    X = rng.standard_normal((row_count, feature_count))
    z = X @ directions
    y = np.sin(2 * z[:, 0]) + z[:, 1] * z[:, 2] + np.abs(z[:, 3])
    noise = 0.3 * rng.standard_normal((row_count, target_count))
    return X, y + noise[:, 0] if target_count == 1 else y[:, np.newaxis] + noise


def convert_features(X: np.ndarray, form: str) -> Any:
    """Return `X` in "C" or "F" order, as "float32", or as a "frame"."""
    if form == "frame":
        import pandas as pd

        return pd.DataFrame(X).add_prefix("x")
    return X.astype(np.float32) if form == "float32" else np.asarray(X, order=form)  # type: ignore[call-overload]


def make_sample_weight(row_count: int, weighted: bool) -> np.ndarray | None:
    return np.random.default_rng(0).uniform(0.5, 2, row_count) if weighted else None


def build_fitness_call(
    n: int,
    d: int,
    width: int,
    particles: int = 20,
    folds: int = 5,
    targets: int = 1,
    form: str = "C",
    weighted: bool = False,
    **options: Any,
) -> Call:
    """`folds=1` validates on the last fifth of the rows."""
    X, y = make_synthetic(n, d, targets)
    return partial(
        kernels.swarm_fitness,
        X=convert_features(X, form),
        y=y,
        positions=np.random.default_rng(0).uniform(-1, 1, (particles, (d + 1) * width)),
        n_hidden=width,
        folds=np.arange(n) % folds if folds > 1 else np.where(np.arange(n) < 0.8 * n, -1, 0),
        alpha=1e-2,
        sample_weight=make_sample_weight(n, weighted),
        **options,
    )


def build_hidden_call(
    n: int, d: int, width: int, activation: str = "sigmoid", form: str = "C"
) -> Call:
    X = convert_features(make_synthetic(n, d)[0], form)
    layer = np.random.default_rng(0).uniform(-1, 1, (d + 1, width)).astype(X.dtype)
    return partial(kernels.hidden, X, layer[:-1], layer[-1], activation)


def build_ridge_solve_call(size: int, targets: int = 1) -> Call:
    H, y = make_synthetic(2 * size, size, targets)
    return partial(kernels.ridge_solve, H.T @ H, H.T @ y, 0.1)


def build_memberships_call(n: int, n_models: int) -> Call:
    return partial(kernels.memberships, make_synthetic(n, n_models)[0] ** 2, 2.0)


def build_elm_fit_call(
    n: int,
    d: int,
    width: int,
    targets: int = 1,
    form: str = "C",
    weighted: bool = False,
    **parameters: Any,
) -> Call:
    X, y = make_synthetic(n, d, targets)
    model = fastelm.ELMRegressor(width, **parameters, random_state=0)
    return partial(model.fit, convert_features(X, form), y, make_sample_weight(n, weighted))


def build_elm_predict_call(
    n: int, d: int, width: int, targets: int = 1, form: str = "C", **parameters: Any
) -> Call:
    model = build_elm_fit_call(200, d, width, targets, form, alpha=1.0, **parameters)()
    return partial(model.predict, convert_features(make_synthetic(n, d)[0], form))


def build_fit_call(
    name: str, n: int, d: int, *arguments: Any, method: str | None = None, **parameters: Any
) -> Call:
    """Fit the estimator class `name` or, with `method`, call that method after a fit."""
    X, y = make_synthetic(n, d)
    model = getattr(fastelm, name)(*arguments, **parameters, random_state=0)
    if hasattr(model, "verbose"):
        model.set_params(verbose=False)
    if name.endswith("Classifier"):
        y = np.digitize(y, [0, 1])
    return partial(getattr(model.fit(X, y), method), X) if method else partial(model.fit, X, y)


def build_stream_call(chunk_count: int, chunk_size: int, d: int, width: int) -> Call:
    """Call `partial_fit` and `predict` on each chunk."""

    def fit_stream(X: np.ndarray, y: np.ndarray) -> Any:
        model = fastelm.ELMRegressor(width, random_state=0)
        for rows, targets in zip(np.split(X, chunk_count), np.split(y, chunk_count), strict=True):
            model.partial_fit(rows, targets).predict(rows)
        return model

    return partial(fit_stream, *make_synthetic(chunk_count * chunk_size, d))
