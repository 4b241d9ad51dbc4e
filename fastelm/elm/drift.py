"""Feature statistics of a stream, and the rule that decides when its scaling must change.

All statistics are of the standardized features z, and none of them holds a row.
"""

from typing import NamedTuple

import numpy as np

from fastelm.kernels.runtime.buffers import Floats
from fastelm.kernels.staging.blocks import Scaling

MAX_COVARIANCE_FEATURES = 128  # wider data keeps only the variances
RANGE_LIMIT = 4.0  # at most 1/16 of stationary rows exceed it (Chebyshev)
DRIFT_FRACTION = 0.2
RECENT_ROW_COUNT = 256
WARM_UP_TOLERANCE = 0.25  # of the mean, and of the logarithm of the scale
MIN_VARIANCE = 1 / 64


def sum_powers(counts: Floats, cells: Floats) -> list[Floats]:
    return [counts, np.einsum("ij->j", cells), np.einsum("ij,ij->j", cells, cells)]


class FeatureStatistics(NamedTuple):
    """Weighted moments of all rows, and moments of the recent rows."""

    weight: float
    sums: Floats  # Σw·z, with z clipped so that an extreme cell has little effect
    products: Floats  # Σw·zzᵀ, or its diagonal
    recent: Floats  # count, sum and sum of squares of each feature's cells [in, out of] range

    @classmethod
    def from_rows(cls, z: Floats, weights: Floats, row_count: int) -> FeatureStatistics:
        """Summarize `row_count` rows from a sample `z`, whose `weights` have their total."""
        clipped = z.clip(-2 * RANGE_LIMIT, 2 * RANGE_LIMIT)
        weighted = clipped * weights[:, np.newaxis]
        is_wide = z.shape[1] > MAX_COVARIANCE_FEATURES
        products = np.einsum("ij,ij->j" if is_wide else "ij,ik->jk", weighted, clipped)
        cells = z[weights > 0]
        is_outside = np.abs(cells) > RANGE_LIMIT
        recent = np.zeros((2, 3, z.shape[1]))
        if is_outside.any():
            recent[1] = sum_powers(is_outside.sum(axis=0), cells.clip(-1e100, 1e100) * is_outside)
            cells = cells * ~is_outside
        recent[0] = sum_powers(len(cells) - recent[1, 0], cells)
        return cls(
            float(weights.sum()), weighted.sum(axis=0), products, recent * row_count / len(z)
        )

    @classmethod
    def from_uncorrelated(cls, scaling: Scaling, weight: float) -> FeatureStatistics:
        """Describe uncorrelated rows that `scaling` standardizes exactly."""
        variances, zeros = 1.0 * np.isfinite(scaling.scale), np.zeros(len(scaling.scale))
        products = variances if len(variances) > MAX_COVARIANCE_FEATURES else np.diag(variances)
        recent = RECENT_ROW_COUNT * np.array([[zeros + 1, zeros, variances], [zeros] * 3])
        return cls(weight, zeros, weight * products, recent)

    def merge(
        self, later: FeatureStatistics, forgetting: float, row_count: int
    ) -> FeatureStatistics:
        """Add the statistics of the next `row_count` rows."""
        decay = forgetting**row_count
        recent_decay = min(decay**2, (1 - 1 / RECENT_ROW_COUNT) ** row_count)
        return FeatureStatistics(
            decay * self.weight + later.weight,
            decay * self.sums + later.sums,
            decay * self.products + later.products,
            recent_decay * self.recent + later.recent,
        )

    def compute_moments(self) -> tuple[Floats, Floats]:
        """Return the mean, and the covariance matrix or the variances."""
        mean = self.sums / (self.weight or 1.0)
        squares = np.outer(mean, mean) if self.products.ndim == 2 else mean**2
        return mean, self.products / (self.weight or 1.0) - squares

    def rescale(self, change: Scaling) -> FeatureStatistics:
        """Express the statistics in ``(z - change.mean) / change.scale``, without recent rows."""
        (mean, covariance), factor = self.compute_moments(), 1 / change.scale
        mean = (mean - change.mean) * factor
        multiply = np.outer if covariance.ndim == 2 else np.multiply
        products = covariance * multiply(factor, factor) + multiply(mean, mean)
        recent = FeatureStatistics.from_uncorrelated(change, 0.0).recent
        recent *= min(self.recent[:, 0, 0].sum() / RECENT_ROW_COUNT, 1)
        return FeatureStatistics(self.weight, self.weight * mean, self.weight * products, recent)

    def draw_rows(self, row_count: int) -> Floats:
        """Return synthetic Gaussian rows with these moments."""
        mean, covariance = self.compute_moments()
        noise = np.random.default_rng(0).standard_normal((row_count, len(mean)))
        if covariance.ndim == 1:
            return mean + noise * np.sqrt(covariance.clip(0))
        variances, axes = np.linalg.eigh(covariance)
        return mean + noise * np.sqrt(variances.clip(0)) @ axes.T


def propose_rescaling(statistics: FeatureStatistics, is_warming_up: bool) -> Scaling | None:
    """Return a new mean and scale in units of z, or None to keep the scaling.

    A feature is rescaled if a fifth of its recent cells are out of range, or if its range has
    become much narrower. While the stream is short, a smaller difference is enough.
    """
    mean, covariance = statistics.compute_moments()
    variance = (covariance.diagonal() if covariance.ndim == 2 else covariance).clip(0)
    counts = statistics.recent[:, 0]
    recent_mean, recent_square = (statistics.recent[:, k] / counts.clip(1e-9) for k in (1, 2))
    recent_variance = (recent_square - recent_mean**2).clip(0)

    # A variance that only the forgotten rows explain is still falling.
    is_changed = (variance < MIN_VARIANCE) & (4 * recent_variance[0] > variance)
    if is_warming_up:
        is_changed |= np.abs(mean) > WARM_UP_TOLERANCE
        is_changed |= np.abs(np.log(variance.clip(1e-30))) > 2 * WARM_UP_TOLERANCE
    is_changed &= variance > 1e-12 * (1 + mean**2)

    outside_fraction = counts[1] / counts.sum(axis=0).clip(1e-9)
    if outside_fraction.max() > DRIFT_FRACTION:
        # The earlier rows and the new range get equal weight, whatever their row counts.
        is_drifting = outside_fraction > DRIFT_FRACTION / 2
        shift = (recent_mean[1] - mean) / 2
        pooled = (variance + recent_variance[1]) / 2 + shift**2
        mean, variance = mean + shift * is_drifting, np.where(is_drifting, pooled, variance)
        is_changed |= is_drifting & (variance > 0)
    if not is_changed.any():
        return None
    return Scaling(mean * is_changed, np.where(is_changed, np.sqrt(variance), 1.0))
