"""Conformal prediction intervals: prediction ± q(coverage)·σ(x).

log σ is a sum of piecewise-linear functions of the few columns of [X, prediction] that correlate
with the size of the out-of-fold residuals r. q is the conformal quantile of |r| / σ, where each
row's σ is its leave-one-out estimate.

The intervals are a dict of arrays with one row for each target: "columns" of [X, prediction], their
"knots", the "log_scales" at those knots, and the "quantiles" at `TAIL_LEVELS`.
"""

import math
from numbers import Real

import numpy as np

from fastelm.elm.linear_term import RidgePath
from fastelm.kernels.runtime.blas import limit_blas_threads
from fastelm.kernels.runtime.buffers import Floats, Integers

type Intervals = dict[str, np.ndarray]

TAIL_LEVELS = np.arange(65) / 8  # -log(1 - coverage); quantiles grow linearly beyond the last
KNOT_LEVELS = np.array([0.02, 0.25, 0.5, 0.75, 0.98])
MAX_COLUMN_COUNT = 6
RESIDUAL_FLOOR = 0.05  # of the mean |r|; it keeps the logarithm of a tiny residual from dominating
ALPHAS = np.logspace(-1, 3, 9)


def compute_conformal_quantiles(scores: Floats, weights: Floats | None = None) -> Floats:
    """Compute a new row's quantiles at `TAIL_LEVELS`, from non-negative out-of-fold scores."""
    order = scores.argsort(kind="stable")
    weights = np.ones(len(scores)) if weights is None else weights[order]
    coverages = weights.cumsum() / (weights.sum() + np.average(weights, weights=weights))
    return interpolate_tail(TAIL_LEVELS, -np.log1p(-coverages), scores[order])


def interpolate_tail(requested: Floats, levels: Floats, quantiles: Floats) -> Floats:
    """Interpolate `quantiles`, with an exponential tail beyond the last of `levels`."""
    interpolated = np.interp(requested, np.append(0.0, levels), np.append(0.0, quantiles))
    return interpolated * np.maximum(requested / levels[-1], 1.0)


def get_quantile(quantiles: Floats, coverage: float) -> float:
    """Look up `coverage` in the result of `compute_conformal_quantiles`."""
    if not (isinstance(coverage, Real) and 0 < coverage < 1):
        raise ValueError(f"coverage must be a number between 0 and 1, exclusive; got {coverage!r}")
    level = np.array(-math.log1p(-coverage))
    return float(interpolate_tail(level, TAIL_LEVELS[1:], quantiles[1:]))


def normalize_columns(values: Floats) -> Floats:
    centered = values - values.mean(axis=0)
    norms = np.sqrt(np.einsum("ij,ij->j", centered, centered))
    return centered / np.where(norms > 0, norms, np.inf)


def build_screening_features(values: Floats) -> Floats:
    """Return (2, rows, columns) features for a monotonic and for a U-shaped dependence."""
    clipped = normalize_columns(values).clip(-2 / len(values) ** 0.5, 2 / len(values) ** 0.5)
    return np.stack([normalize_columns(clipped), normalize_columns(np.abs(clipped))])


def select_columns(statistics: Floats) -> Integers:
    """Select the columns whose z-statistics exceed the maximum that chance would give."""
    threshold = math.sqrt(2 * math.log(2 * len(statistics)) + 1)
    columns = np.argsort(-statistics, kind="stable")[:MAX_COLUMN_COUNT]
    return columns[statistics[columns] > threshold]


def fit_log_scales(values: Floats, log_residuals: Floats) -> tuple[Floats, Floats, Floats]:
    """Return each column's knots and log scales, and each row's leave-one-out log scale."""
    knots, weights = np.quantile(values, KNOT_LEVELS, axis=0).T, np.ones(len(values))
    ramps = np.tri(len(KNOT_LEVELS), k=-1)[:, :-1]  # so that α penalizes the increments
    pairs = zip(values.T, knots, strict=True)
    basis = np.array([np.interp(*pair, ramp) for pair in pairs for ramp in ramps.T]).T
    design, target = np.column_stack([basis, weights]), log_residuals[:, np.newaxis]
    path = RidgePath.from_gram(design.T @ np.hstack([design, target]))
    errors = path.compute_leave_one_out_residuals(basis, target, weights, ALPHAS)[..., 0]
    best = (errors**2).sum(axis=1).argmin()
    solution = path.solve(ALPHAS[best])[:, 0]
    log_scales = solution[:-1].reshape(len(knots), -1) @ ramps.T
    return knots, log_scales, log_residuals - errors[best] - solution[-1]


def fit_intervals(
    X: Floats, predictions: Floats, residuals: Floats, weights: Floats | None = None
) -> Intervals:
    """Fit the noise scale and the conformal quantiles of each target.

    Parameters
    ----------
    X : ndarray of shape (n, d)
        Finite features, on any scale, of rows that were not trained on. d may be 0.
    predictions, residuals : ndarray of shape (n, targets)
        The out-of-fold predictions for these rows, and y minus them.
    weights : ndarray of shape (n,), optional
        Positive sample weights.

    Returns
    -------
    dict
        The arrays that `compute_intervals` reads. Their size does not depend on n.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = rng.uniform(1, 5, (20_000, 1))
    >>> intervals = fit_intervals(X, np.zeros((20_000, 1)), X * rng.normal(size=(20_000, 1)))
    >>> compute_intervals(intervals, np.array([[2.0], [3.0]]), np.zeros((2, 1)), 0.68).round()
    array([[[-2.,  2.]],
    <BLANKLINE>
           [[-3.,  3.]]])
    """
    (row_count, target_count), d = residuals.shape, X.shape[1]
    sizes = np.abs(residuals)
    log_residuals = np.log(sizes + RESIDUAL_FLOOR * sizes.mean(axis=0) + 1e-300)
    normalized = math.sqrt(row_count) * normalize_columns(log_residuals)
    by_prediction = np.einsum("fik,ik->fk", build_screening_features(predictions), normalized)
    features = build_screening_features(X)
    columns = np.full((target_count, MAX_COLUMN_COUNT), -1)  # -1 is an unused entry
    knots, log_scales = np.zeros((2, *columns.shape, len(KNOT_LEVELS)))
    quantiles = np.empty((target_count, len(TAIL_LEVELS)))
    with limit_blas_threads():
        for k, scores in enumerate(sizes.T):
            statistics = np.column_stack([normalized[:, k] @ features, by_prediction[:, k]])
            selected = select_columns(np.abs(statistics).max(axis=0))
            if count := len(selected):
                values = np.column_stack(
                    [X[:, j] if j < d else predictions[:, k] for j in selected]
                )
                columns[k, :count] = selected
                knots[k, :count], log_scales[k, :count], row_log_scales = fit_log_scales(
                    values, log_residuals[:, k]
                )
                scores = scores / np.exp(row_log_scales)
            quantiles[k] = compute_conformal_quantiles(scores, weights)
    return {"columns": columns, "knots": knots, "log_scales": log_scales, "quantiles": quantiles}


def compute_intervals(
    intervals: Intervals | None, X: Floats, predictions: Floats, coverage: float
) -> Floats:
    """Return the bounds, as (rows, targets, 2), around the (rows, targets) predictions."""
    if intervals is None:
        raise ValueError("This model predates prediction intervals. Fit it again to get them.")
    widths = np.empty(predictions.shape)
    for k, columns in enumerate(intervals["columns"]):
        log_scale = np.zeros(len(X))
        for index, column in enumerate(columns[columns >= 0]):
            values = X[:, column] if column < X.shape[1] else predictions[:, k]
            log_scale += np.interp(
                values, intervals["knots"][k, index], intervals["log_scales"][k, index]
            )
        widths[:, k] = get_quantile(intervals["quantiles"][k], coverage) * np.exp(log_scale)
    return np.stack([predictions - widths, predictions + widths], axis=-1)


def check_intervals(intervals: Intervals, feature_count: int, target_count: int) -> None:
    """Raise `ValueError` unless stored `intervals` are valid for a model of this shape."""
    shape = (target_count, MAX_COLUMN_COUNT, len(KNOT_LEVELS))
    shapes = {"columns": shape[:2], "knots": shape, "log_scales": shape}
    for name, expected in (shapes | {"quantiles": (target_count, len(TAIL_LEVELS))}).items():
        if np.shape(intervals[name]) != expected or not np.isfinite(intervals[name]).all():
            raise ValueError(f"intervals_[{name!r}] must be finite, with shape {expected}")
    if intervals["columns"].dtype.kind != "i" or intervals["columns"].max() > feature_count:
        raise ValueError(f"intervals_['columns'] must hold integers up to {feature_count}")
