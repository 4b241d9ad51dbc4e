"""The two metrics of the switching-regression literature that scikit-learn lacks."""

import numpy as np
from numpy.typing import ArrayLike

from fastelm.kernels.runtime.buffers import Floats
from fastelm.kernels.runtime.checks import check_finite, check_real_array, check_sample_weight

__all__ = ["rrse", "scc"]


def rrse(y_true: ArrayLike, y_pred: ArrayLike, *, sample_weight: ArrayLike | None = None) -> float:
    """Compute the root relative squared error, √(Σ(y - ŷ)² / Σ(y - ȳ)²).

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n_samples,) or (n_samples, n_targets)
        Actual and predicted values.
    sample_weight : array-like of shape (n_samples,), default=None
        Non-negative row weights.

    Returns
    -------
    float
        The mean over targets: 0 for exact predictions, and 1 for predicting the mean. For a
        constant target it is 0 if the predictions are exact, and infinite otherwise.

    Examples
    --------
    >>> from fastelm.metrics import rrse
    >>> rrse([0, 4], [1, 3])
    0.5
    """
    actual, predicted, weights = _check_arguments(y_true, y_pred, sample_weight)
    mse = weights @ (actual - predicted) ** 2
    variance = weights @ _center_columns(actual, weights) ** 2
    ratio = np.divide(mse, variance, out=np.where(mse > 0, np.inf, 0.0), where=variance > 0)
    return float(np.sqrt(ratio).mean())


def scc(y_true: ArrayLike, y_pred: ArrayLike, *, sample_weight: ArrayLike | None = None) -> float:
    """Compute the squared Pearson correlation coefficient.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n_samples,) or (n_samples, n_targets)
        Actual and predicted values.
    sample_weight : array-like of shape (n_samples,), default=None
        Non-negative row weights.

    Returns
    -------
    float
        The mean over targets, in [0, 1]. A target contributes 0 if either argument is constant.

    Examples
    --------
    >>> from fastelm.metrics import scc
    >>> round(scc([1, 2, 3], [1, 3, 2]), 2)
    0.25
    """
    actual, predicted, weights = _check_arguments(y_true, y_pred, sample_weight)
    actual, predicted = _center_columns(actual, weights), _center_columns(predicted, weights)
    std_product = np.sqrt(weights @ actual**2) * np.sqrt(weights @ predicted**2)
    covariance = weights @ (actual * predicted)
    correlation = np.divide(
        covariance, std_product, out=np.zeros_like(std_product), where=std_product > 0
    )
    return float(np.minimum(correlation**2, 1.0).mean())


def _center_columns(values: Floats, weights: Floats) -> Floats:
    deviations = values - values[weights.argmax()]  # exactly 0 for a constant column
    return deviations - weights @ deviations


def _check_arguments(
    y_true: ArrayLike, y_pred: ArrayLike, sample_weight: ArrayLike | None
) -> tuple[Floats, Floats, Floats]:
    """Return both arrays with shape (n_samples, n_targets), and weights that sum to 1.

    Each target is scaled by a power of two, which is exact, so that its squares cannot overflow.
    """
    actual = check_real_array("y_true", np.asarray(y_true, np.float64), (None,), (None, None))
    if not actual.size:
        raise ValueError("y_true is empty")
    actual = actual.reshape(len(actual), -1)
    shapes = [actual.shape, actual.shape[:1]] if actual.shape[1] == 1 else [actual.shape]
    predicted = check_real_array("y_pred", np.asarray(y_pred, np.float64), *shapes)
    check_finite("y_true", actual)
    check_finite("y_pred", predicted)
    weights = check_sample_weight(sample_weight, len(actual))
    weights = np.ones(len(actual)) if weights is None else weights
    if not weights.any():
        raise ValueError("sample_weight is zero for every row")
    exponents = -np.frexp(np.abs(actual).max(axis=0))[1]
    return (
        np.ldexp(actual, exponents),
        np.ldexp(predicted.reshape(actual.shape), exponents),
        weights / weights.sum(),
    )
