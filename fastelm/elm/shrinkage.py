"""Shrinkage of a network toward zero, so that it stays only if it improves on the linear term.

On validation rows, the linear term's residuals e are regressed on the network's outputs f. The
factor is 0 unless the slope is several standard errors above 0, and it is 1 if the slope is far
above 0 and consistent with 1.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from fastelm.elm.holdout import Holdout
from fastelm.elm.ridge import Network
from fastelm.kernels.runtime.buffers import Floats, Integers

# In standard errors. Early stopping on the same rows biases the slope upward.
MIN_SIGNIFICANCE, MIN_CLASS_SIGNIFICANCE = 2.5, 1.5
SMALL_SAMPLE_COUNT = 8  # independent rows at which the threshold doubles, like Student's quantiles
SERIAL_FACTOR = 1.4  # for a log; applied again if a single stretch of it is all the evidence


def compute_cluster_variance(errors: Floats, f: Floats, clusters: Integers | None) -> Floats:
    """Estimate the variance of Σ errors·f from the sums over independent clusters of rows."""
    terms = (errors * f).sum(axis=2)
    if clusters is not None:
        sums = np.zeros((clusters.max() + 1, terms.shape[1]))
        np.add.at(sums, clusters, terms)
        terms = sums
    if len(terms) < 2:
        return np.full(terms.shape[1], np.inf)
    return len(terms) * terms.var(axis=0, ddof=1)


def compute_serial_variance(errors: Floats, f: Floats) -> Floats:
    """Estimate the variance of Σ errors·f as its mean square over all circular shifts of f."""
    spectra = np.fft.fft(errors, axis=0) * np.fft.fft(f, axis=0).conj()
    return (np.abs(spectra.sum(axis=2)) ** 2).sum(axis=0) / len(f) ** 2


def compute_factors(
    e: Floats, f: Floats, compute_variance: Callable[[Floats, Floats], Floats], significance: float
) -> Floats:
    """Return the factors for √w·e and √w·f, of shape (rows, factors, targets of each factor)."""
    total = np.maximum((f * f).sum(axis=(0, 2)), np.finfo(np.float64).tiny ** 0.5)
    slope = (e * f).sum(axis=(0, 2)) / total
    standard_error = np.sqrt(compute_variance(e - slope.clip(0, 1)[:, np.newaxis] * f, f)) / total
    threshold = significance * standard_error
    ratio = np.divide(threshold, slope, out=np.ones(len(slope)), where=slope > threshold)
    factors = np.clip(slope + 2 * standard_error, 0.0, 1.0) * (1 - ratio**4)
    return np.where(factors > 0.99, 1.0, factors)


def estimate_shrinkage(
    residuals: Floats,
    outputs: Floats,
    weights: Floats,
    clusters: Integers | None = None,
    is_serial: bool = False,
    are_probabilities: bool = False,
) -> Floats:
    """Estimate the factors by which to multiply a network's outputs.

    Parameters
    ----------
    residuals, outputs : ndarray of shape (n, targets)
        The linear term's residuals and the network's outputs, on rows that neither was fitted on.
    weights : ndarray of shape (n,)
        The sample weights.
    clusters : ndarray of shape (n,), optional
        Labels from 0 that are equal for rows that depend on each other. For a log without them,
        the dependence is estimated from the autocorrelation.
    is_serial : bool, default=False
        Whether the rows are consecutive rows of a log. Matching their mean is then no evidence.
    are_probabilities : bool, default=False
        Whether the targets are the classes of one classifier. They then share one factor, which
        needs less evidence, because a probability's error is bounded.

    Returns
    -------
    ndarray of shape (targets,), or (1,) if `are_probabilities`
        Factors in [0, 1].

    Examples
    --------
    >>> outputs, noise = np.random.default_rng(0).normal(size=(2, 500, 2))
    >>> estimate_shrinkage(noise + outputs * [1, 0], outputs, np.ones(500)).round(2)
    array([1., 0.])
    """
    values = np.expand_dims([residuals, outputs], 2 if are_probabilities else 3)
    root_weights = np.sqrt(weights)[:, np.newaxis, np.newaxis]
    variants, estimator = [values], partial(compute_cluster_variance, clusters=clusters)
    significance = MIN_CLASS_SIGNIFICANCE if are_probabilities else MIN_SIGNIFICANCE
    if not (are_probabilities or is_serial):
        cluster_count = len(weights) if clusters is None else clusters.max() + 1
        significance *= 1 + SMALL_SAMPLE_COUNT / cluster_count
    if is_serial:
        variants.append(values - np.average(values, 1, weights, keepdims=True))
        significance *= SERIAL_FACTOR
        if clusters is None:
            estimator, significance = partial(compute_serial_variance), SERIAL_FACTOR * significance
    pairs = (root_weights * variant for variant in variants)
    return np.min([compute_factors(e, f, estimator, significance) for e, f in pairs], axis=0)


def shrink_network(network: Network, holdout: Holdout) -> tuple[Network, Holdout, Floats]:
    """Shrink `network` and the network of `holdout`. Also return each target's factor."""
    _, y, weights, _ = holdout.sample
    scale = holdout.scaling.scale[-y.shape[1] :]
    linear = holdout.drop_network().predict()
    residuals, outputs = (y - linear) / scale, (holdout.predict() - linear) / scale
    factors = estimate_shrinkage(residuals, outputs, weights, holdout.clusters, holdout.is_serial)
    shrunk_holdout = holdout._replace(network=holdout.network.shrink(factors))
    return network.shrink(factors), shrunk_holdout, factors
