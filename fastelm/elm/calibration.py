"""Classes and calibrated probabilities from class scores: p = softmax(β·link(scores)).

The link is increasing and β is positive, so the most probable class has the highest score. The link
is the identity for logits. A least-squares score f estimates 2p - 1, so its link is the logarithm
of (f + 1) / 2, made positive by a softplus.

A calibration is a dict of three floats: "inverse_temperature" is β, "softness" is the width of the
softplus (0 for the identity link), and "information" is the curvature of the log loss in β.
"""

import math

import numpy as np

from fastelm.kernels.runtime.buffers import Floats, Integers

type Calibration = dict[str, float]

SOFTNESS_CANDIDATES = (0.0, 0.05, 0.2)
# Also the Gaussian prior on β.
DEFAULT_CALIBRATION: Calibration = {
    "inverse_temperature": 1.0,
    "softness": 0.05,
    "information": 0.1,
}
MIN_INVERSE_TEMPERATURE = 1e-3
# Few validation rows often contain no error, and would then select an extreme confidence.
PSEUDO_ERROR_COUNT = 0.5
MAX_NEWTON_STEPS, TOLERANCE = 30, 1e-2
MIN_ROW_COUNT, MAX_SCORE_COUNT = 1000, 1 << 16  # rows beyond both are skipped


def select_classes(scores: Floats) -> Integers:
    """Return the index of each row's highest score; for a single score, whether it is positive."""
    if scores.size == len(scores):
        return (scores.ravel() > 0).astype(int)
    return scores.argmax(axis=1)


def apply_link(scores: Floats, softness: float) -> Floats:
    """Return one logit for each class, with a maximum of 0 in each row."""
    logits = scores.reshape(len(scores), -1)
    if logits.shape[1] == 1:
        logits = np.hstack([-logits, logits]) * (1.0 if softness else 0.5)
    if softness:
        scaled = (logits + 1) / (2 * softness)
        softplus = np.maximum(scaled, 0) + np.log1p(np.exp(-np.abs(scaled)))
        logits = np.log(softplus, out=scaled, where=scaled > -30)  # below, log(softplus(x)) = x
    return logits - logits.max(axis=1, keepdims=True)


def compute_probabilities(scores: Floats, calibration: Calibration) -> Floats:
    """Convert scores to (rows, classes) probabilities, whose argmax is `select_classes`."""
    logits = apply_link(scores, calibration["softness"])
    probabilities = np.exp(calibration["inverse_temperature"] * logits)
    probabilities[np.arange(len(scores)), select_classes(scores)] += 1e-15  # breaks rounding ties
    return probabilities / probabilities.sum(axis=1, keepdims=True)


def compute_mean_margin(logits: Floats, class_indices: Integers) -> float:
    """Return the mean lead of the observed class's logit: the log loss of one typical error."""
    is_observed = class_indices[:, np.newaxis] == np.arange(logits.shape[1])
    margins = logits[is_observed] - np.where(is_observed, -np.inf, logits).max(axis=1)
    return max(float(margins.mean()), 0.0)


def minimize_log_loss(
    scores: Floats,
    class_indices: Integers,
    weights: Floats | None,
    prior: Calibration,
    error_count: float,
) -> tuple[float, Calibration]:
    """Return the minimum over β of the log loss plus the prior's penalty, and the calibration."""
    rows = slice(
        None, None, max(min(scores.size // MAX_SCORE_COUNT, len(scores) // MIN_ROW_COUNT), 1)
    )
    weights = np.ones(len(scores))[rows] if weights is None else weights[rows]
    weights = weights / (weights.mean() or 1.0)
    logits = apply_link(scores[rows], prior["softness"])
    observed = logits[np.arange(len(logits)), class_indices[rows]]
    smoothing = error_count * compute_mean_margin(logits, class_indices[rows])
    beta = prior_beta = prior["inverse_temperature"]
    lower, upper = MIN_INVERSE_TEMPERATURE, math.inf
    for _ in range(MAX_NEWTON_STEPS):
        terms = np.exp(beta * logits)
        totals = terms.sum(axis=1)
        mean = np.einsum("ij,ij->i", terms, logits) / totals
        variance = np.einsum("ij,ij,ij->i", terms, logits, logits) / totals - mean**2
        loss = (weights * (np.log(totals) - beta * observed)).sum()
        loss += smoothing * beta + prior["information"] * (beta - prior_beta) ** 2 / 2
        gradient = (weights * (mean - observed)).sum() + smoothing
        gradient += prior["information"] * (beta - prior_beta)
        information = (weights * variance).sum() + prior["information"]
        lower, upper = (lower, beta) if gradient > 0 else (beta, upper)
        previous, beta = beta, beta - gradient / information
        if not lower <= beta <= upper:  # Newton's step left the bracket of the minimum
            beta = math.sqrt(lower * upper)
        if abs(beta - previous) < TOLERANCE * beta:
            break
    return loss, prior | {"inverse_temperature": float(beta), "information": float(information)}


def fit_calibration(
    scores: Floats, class_indices: Integers, weights: Floats | None = None
) -> Calibration:
    """Select the link and the temperature that minimize the log loss of out-of-fold scores.

    Parameters
    ----------
    scores : ndarray of shape (n, classes), or (n,) or (n, 1) for two classes
        Logits, or least-squares estimates of ±1 targets, on rows that were not trained on.
    class_indices : ndarray of shape (n,)
        The true class of each row.
    weights : ndarray of shape (n,), optional
        The sample weights.

    Returns
    -------
    dict
        The calibration, for `compute_probabilities`.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> logits = rng.normal(0, 2, 20_000)
    >>> calibration = fit_calibration(3 * logits, (rng.logistic(size=20_000) < logits).astype(int))
    >>> compute_probabilities(np.array([3 * np.log(4)]), calibration).round(1)
    array([[0.2, 0.8]])
    """
    priors = (DEFAULT_CALIBRATION | {"softness": softness} for softness in SOFTNESS_CANDIDATES)
    fits = [
        minimize_log_loss(scores, class_indices, weights, prior, PSEUDO_ERROR_COUNT)
        for prior in priors
    ]
    return min(fits, key=lambda fit: fit[0])[1]


def update_calibration(
    calibration: Calibration,
    scores: Floats,
    class_indices: Integers,
    weights: Floats | None,
    retention: float,
) -> Calibration:
    """Adjust the temperature to more out-of-fold scores; earlier ones count `retention` times."""
    information = max(retention * calibration["information"], DEFAULT_CALIBRATION["information"])
    prior = calibration | {"information": information}
    return minimize_log_loss(
        scores, class_indices, weights, prior, (1 - retention) * PSEUDO_ERROR_COUNT
    )[1]


def check_calibration(calibration: Calibration) -> None:
    """Raise `ValueError` unless a stored `calibration` is valid."""
    is_valid = calibration.keys() == DEFAULT_CALIBRATION.keys()
    if not (is_valid and all(0 <= value < math.inf for value in calibration.values())):
        raise ValueError(
            f"calibration_ must map {list(DEFAULT_CALIBRATION)} to finite numbers >= 0"
        )
