"""Principal axes of a covariance matrix, and whitening."""

from typing import NamedTuple

import numpy as np

from fastelm.kernels.runtime.blas import limit_blas_threads
from fastelm.kernels.runtime.buffers import Floats
from fastelm.kernels.staging.row_tiles import FEATURES

RANK_TOLERANCE = 1e-13  # a smaller fraction of the largest variance is rounding error


def compute_principal_axes(covariance: Floats) -> tuple[Floats, Floats]:
    """Return the numerically nonzero variances in descending order, and their axes as columns.

    Only the lower triangle is read. The largest entry of each axis is positive.
    """
    with limit_blas_threads():
        variances, axes = np.linalg.eigh(covariance)
    indices = np.flatnonzero(variances > max(RANK_TOLERANCE * variances[-1], RANK_TOLERANCE**2))[
        ::-1
    ]
    axes = axes[:, indices]
    return variances[indices], axes * np.sign(
        axes[np.abs(axes).argmax(axis=0), range(len(indices))]
    )


class Whitening(NamedTuple):
    """The map z = x @ axes / deviations, which gives centered rows a unit covariance."""

    axes: Floats
    deviations: Floats

    @classmethod
    def from_rows(cls, X: Floats, weights: Floats, added_variance: float) -> Whitening:
        scaled = X * np.sqrt(weights / weights.sum())[:, np.newaxis]
        with limit_blas_threads():
            variances, axes = compute_principal_axes(scaled.T @ scaled)
        return cls(axes, np.sqrt(variances + added_variance))

    def transform(self, X: Floats) -> Floats:
        with limit_blas_threads():
            return X @ (self.axes / self.deviations)

    def transform_coefficients(self, coefficients: Floats) -> Floats:
        """Convert coefficients of [y, 1, x] to those of [y, 1, z]."""
        return multiply_slopes(coefficients, self.axes * self.deviations)

    def restore_coefficients(self, coefficients: Floats) -> Floats:
        """Convert coefficients of [y, 1, z] to those of [y, 1, x]."""
        return multiply_slopes(coefficients, (self.axes / self.deviations).T)


def multiply_slopes(coefficients: Floats, matrix: Floats) -> Floats:
    with limit_blas_threads():
        return np.hstack([coefficients[:, :FEATURES], coefficients[:, FEATURES:] @ matrix])
