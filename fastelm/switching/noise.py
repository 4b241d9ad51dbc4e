"""A robust estimate of σ, the standard deviation of the residuals."""

import numpy as np

from fastelm.kernels.runtime.buffers import Floats
from fastelm.switching.sampling import SampledRows

NORMAL_MEDIAN_DEVIATION = 0.6745  # the median of |N(0, 1)|
INLIER_DISTANCE = 5.0
MIN_SIGMA = 1e-12  # in standardized units; smaller residuals are rounding error


def compute_weighted_quantile(values: Floats, weights: Floats, fraction: float) -> float:
    return float(np.quantile(values, fraction, weights=weights, method="inverted_cdf"))


def estimate_noise_scale(rows: SampledRows, coefficients: Floats) -> float:
    """Return the RMS residual of the rows within 5σ of a model, iterated from the median residual.

    The models can interpolate one row for each coefficient, so the estimate discounts that many.
    """
    errors, weights = (rows.compute_residuals(coefficients) ** 2).min(axis=1), rows.raw.weights
    parameter_fraction = min(coefficients[:, 1:].size / rows.row_count, 0.5)
    variance = (
        compute_weighted_quantile(errors, weights, (1 + parameter_fraction) / 2)
        / NORMAL_MEDIAN_DEVIATION**2
    )
    for _ in range(5):
        inliers = weights * (errors <= INLIER_DISTANCE**2 * variance)
        variance = (inliers * errors).sum() / inliers.sum() / (1 - parameter_fraction)
    return max(float(variance) ** 0.5, MIN_SIGMA)
