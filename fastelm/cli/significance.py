"""A paired significance test for scores from overlapping training sets."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats


def run_corrected_t_test(differences: ArrayLike, test_train_ratio: float) -> tuple[float, float]:
    """Return the statistic and two-sided p-value of the corrected resampled t-test.

    For k paired differences with sample variance s², t = mean / √((1/k + n_test/n_train) s²), with
    k - 1 degrees of freedom. The term n_test/n_train accounts for the correlation between runs
    that share training rows (Nadeau and Bengio, 2003).
    """
    differences = np.asarray(differences, float)
    if not differences.any():
        return 0.0, 1.0
    differences = differences / np.abs(differences).max()  # t is invariant to scale
    if np.ptp(differences) < 1e-9:  # equal differences, as of accuracies, give no variance estimate
        return np.nan, np.nan
    variance = (1 / len(differences) + test_train_ratio) * differences.var(ddof=1)
    statistic = differences.mean() / np.sqrt(variance)
    return float(statistic), float(2 * stats.t.sf(abs(statistic), len(differences) - 1))


def adjust_p_values(p_values: ArrayLike) -> np.ndarray:
    """Return Holm's step-down adjustment, which controls the family-wise error rate."""
    p_values = np.asarray(p_values, float)
    order, adjusted = np.argsort(p_values), np.empty_like(p_values)
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)
