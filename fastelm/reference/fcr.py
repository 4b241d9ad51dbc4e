"""Reference fuzzy c-regression kernels."""

import numpy as np
from scipy.special import softmax

from fastelm.reference.elm import hidden
from fastelm.reference.linalg import Array, compute_gram


def memberships(errors: Array, m: float) -> Array:
    """Compute fuzzy memberships from squared errors, as `fastelm.kernels.memberships` does.

    Parameters
    ----------
    errors : ndarray of shape (n_samples, n_models)
        Squared error of each model on each row.
    m : float
        Fuzzifier, above 1.

    Returns
    -------
    ndarray of shape (n_samples, n_models)
        Memberships. Each row sums to 1.

    Examples
    --------
    >>> memberships(np.array([[1.0, 3.0]]), m=2.0)
    array([[0.75, 0.25]])
    """
    errors = np.asarray(errors, np.float64)
    min_errors = errors.min(axis=1, keepdims=True)
    ratios = np.divide(min_errors, errors, out=np.ones_like(errors), where=errors > min_errors)
    affinities = ratios ** (1 / (m - 1))
    return affinities / affinities.sum(axis=1, keepdims=True)


def compute_fuzzy_grams(
    A: Array, weights: Array, coefficients: Array, m: float, robust: str | None, level: float
) -> tuple[Array, float]:
    """Each model's Gram matrix of the rows A = [y, 1, x], and the sum of the rows' losses."""
    errors = (A @ coefficients.T) ** 2
    if robust == "noise":
        errors = np.column_stack([errors, np.full(len(A), level)])
    model_weights = memberships(errors, m) ** m
    losses = (model_weights * errors).sum(axis=1)
    if robust == "weights":
        weights, losses = weights / np.sqrt(losses + level), losses + level
    grams = [compute_gram(A, weights * model_weights[:, i]) for i in range(len(coefficients))]
    return np.array(grams), weights @ losses


def refit_models(grams: Array, alpha: float) -> Array:
    """The coefficients [-1, intercept, β] that each Gram matrix of [y, 1, x] gives."""
    penalty = alpha * np.diag(np.arange(grams.shape[1] - 1) > 0)
    return np.array([[-1, *np.linalg.solve(G[1:, 1:] + penalty, G[1:, 0])] for G in grams])


def compute_gated_output(A: Array, coefficients: Array, scores: Array) -> Array:
    """The models' outputs on the rows A, averaged with the softmax of their scores."""
    return (softmax(A @ scores.T, axis=1) * (A @ coefficients.T)).sum(axis=1)


def compute_linear_outputs(X: Array, coefficients: Array) -> Array:
    """Each model's output, for coefficients of [y, 1, x] with y = 0."""
    return coefficients[:, 1] + X @ coefficients[:, 2:].T


def compute_mixture_error(A: Array, weights: Array, mixture: Array) -> tuple[float, Array]:
    """Σw·r² for the gated residual r of the rows A = [y, 1, x], and the gradient of half of it.

    `mixture` holds the experts' coefficients, then those of their scores.
    """
    experts, scores = np.split(mixture, 2)
    residuals, gates = A @ experts.T, softmax(A @ scores.T, axis=1)
    mixed = (gates * residuals).sum(axis=1, keepdims=True)
    by_residual = weights[:, np.newaxis] * mixed * gates
    derivatives = np.hstack([by_residual, by_residual * (residuals - mixed)])
    return weights @ mixed[:, 0] ** 2, derivatives.T @ A


def update_components(
    X: Array, layer: Array, activation: str, projection: Array, Z: Array
) -> Array:
    """The next components, [Z, 1, H] @ projection. `layer` is W with b as its last row."""
    H = hidden(X, layer[:-1], layer[-1], activation)
    return np.column_stack([Z, np.ones(len(X)), H]) @ projection


def fit_cascade(X: Array, weights: Array, layers: list[Array], p: int, activation: str) -> Array:
    """The last layer's p principal components. A layer is W with b as its last row."""
    Z = np.empty((len(X), 0))
    for layer in layers:
        joined = np.hstack([Z, hidden(X, layer[:-1], layer[-1], activation)])
        joined -= np.average(joined, axis=0, weights=weights)
        Z = joined @ np.linalg.eigh(compute_gram(joined, weights))[1][:, ::-1][:, :p]
    return Z
