"""Reference ELM kernels: the hidden layer, Gram matrices, fitness and gradient."""

from typing import Any

import numpy as np

from fastelm.reference.activations import ACTIVATIONS
from fastelm.reference.linalg import Array, solve_output_weights


def compute_projection(X: Array, W: Array, b: Array, activation: str) -> Array:
    X, W, b = (np.asarray(array, np.float64) for array in (X, W, b))
    if activation == "rbf":
        return -np.exp(b) / len(W) * ((X[:, :, np.newaxis] - W) ** 2).sum(axis=1)
    return X @ W + b


def hidden(X: Array, W: Array, b: Array, activation: str = "sigmoid") -> Array:
    """Compute the hidden layer ``H = g(XW + b)``, as `fastelm.kernels.hidden` does.

    Parameters
    ----------
    X : ndarray of shape (n_samples, n_features)
        Input rows.
    W : ndarray of shape (n_features, n_hidden)
        Input weights, or the centers for "rbf".
    b : ndarray of shape (n_hidden,)
        Biases. For "rbf", γ = exp(b) / n_features.
    activation : {"sigmoid", "tanh", "relu", "sine", "rbf"}, default="sigmoid"
        The function g.

    Returns
    -------
    ndarray of shape (n_samples, n_hidden)
        The hidden layer's output, in float64.

    Examples
    --------
    >>> hidden(np.array([[1.0, 2.0]]), np.eye(2), np.array([-3.0, 1.0]), "relu")
    array([[0., 3.]])
    """
    return ACTIVATIONS[activation].function(compute_projection(X, W, b, activation))


def compute_centered_hidden(X: Array, layer: Array, activation: str) -> Array:
    """Return [1, H] as the kernels hold it: the sigmoid is centered. `layer` is W above b."""
    H = hidden(X, layer[:-1], layer[-1], activation) - 0.5 * (activation == "sigmoid")
    return np.column_stack([np.ones(len(X)), H])


def quantize_columns(A: Array, bounds: Array, max_level: int) -> Array:
    """Round each column to multiples of its bound divided by `max_level`."""
    return np.rint(A * max_level / bounds) * bounds / max_level


def compute_tile_gram(A: Array, target_count: int) -> Array:
    """Return the Gram matrix of A = √w·[Y, 1, H], in the layout of `kernels.linalg.gram_layout`."""
    Y, regressors = np.hsplit(A, [target_count])
    first_row = np.concatenate([(Y**2).sum(axis=0), np.zeros(regressors.shape[1])])
    return np.vstack([first_row, np.hstack([regressors.T @ Y, np.tril(regressors.T @ regressors)])])


def compute_segment_grams(
    X: Array, y: Array, weights: Array, labels: Array, layer: Array, activation: str
) -> Array:
    """Return the Gram matrix of the rows with each label, for y of shape (n, t)."""
    A = np.sqrt(weights)[:, np.newaxis] * np.hstack(
        [y, compute_centered_hidden(X, layer, activation)]
    )
    segments = range(labels.max() + 1)
    return np.array([compute_tile_gram(A[labels == segment], y.shape[1]) for segment in segments])


def compute_error_sums(
    X: Array, y: Array, weights: Array, layer: Array, coef: Array, activation: str
) -> Array:
    """Return [Σw, Σw·r², Σw·|r|], where `coef` has one row [intercept, β] per target."""
    residuals = compute_centered_hidden(X, layer, activation) @ coef.T - y
    losses = [np.ones(len(X)), (residuals**2).sum(axis=1), np.abs(residuals).sum(axis=1)]
    return np.array(losses) @ weights


def swarm_fitness(
    X: Array,
    y: Array,
    positions: Array,
    *,
    n_hidden: int,
    folds: Array,
    alpha: float,
    metric: str = "rmse",
    activation: str = "sigmoid",
    sample_weight: Array | None = None,
) -> Array:
    """Compute each particle's validation error, as `fastelm.kernels.swarm_fitness` does.

    Parameters
    ----------
    X : ndarray of shape (n_samples, n_features)
        Input rows.
    y : ndarray of shape (n_samples,) or (n_samples, n_targets)
        Targets.
    positions : ndarray of shape (n_particles, (n_features + 1) * n_hidden)
        Each particle's W, flattened row by row, followed by its b.
    n_hidden : int
        Number of hidden nodes.
    folds : ndarray of shape (n_samples,)
        Each row's validation fold, or -1 for a row that is only trained on.
    alpha : float
        Ridge penalty. The intercept is not penalized.
    metric : {"rmse", "mae"}, default="rmse"
        Validation metric.
    activation : {"sigmoid", "tanh", "relu", "sine", "rbf"}, default="sigmoid"
        Activation function.
    sample_weight : ndarray of shape (n_samples,), optional
        Row weights.

    Returns
    -------
    ndarray of shape (n_particles,)
        The error, averaged over the folds.

    Examples
    --------
    >>> X, y = np.array([[1.0], [2.0], [3.0]]), np.array([1.0, 2.0, 5.0])
    >>> options = {"n_hidden": 1, "folds": [-1, -1, 0], "alpha": 0.0, "activation": "relu"}
    >>> swarm_fitness(X, y, np.array([[1.0, 0.0]]), **options)
    array([2.])
    """
    y, folds = np.asarray(y, np.float64).reshape(len(X), -1), np.asarray(folds)
    weights = np.ones(len(X)) if sample_weight is None else np.asarray(sample_weight)
    power = {"rmse": 2, "mae": 1}[metric]

    def compute_fold_error(H: Array, validation: Array) -> float:
        train = ~validation
        beta, intercept = solve_output_weights(H[train], y[train], weights[train], alpha)
        losses = np.abs(H[validation] @ beta + intercept - y[validation]) ** power
        return np.average(losses.mean(axis=1), weights=weights[validation]) ** (1 / power)

    def compute_fitness(layer: Array) -> Any:
        H, labels = hidden(X, layer[:-1], layer[-1], activation), np.unique(folds[folds >= 0])
        return np.mean([compute_fold_error(H, folds == label) for label in labels])

    return np.array([compute_fitness(position.reshape(-1, n_hidden)) for position in positions])


def compute_gradient(
    X: Array, y: Array, weights: Array, W: Array, b: Array, alpha: float, activation: str
) -> Array:
    """Return the gradient of ½(Σw·r² + α‖β‖²) in [W; b], with β at its optimum."""
    Z, H = compute_projection(X, W, b, activation), hidden(X, W, b, activation)
    beta, intercept = solve_output_weights(H, y, weights, alpha)
    H_gradient = weights[:, np.newaxis] * ((H @ beta + intercept - y) @ beta.T)
    Z_gradient = H_gradient * ACTIVATIONS[activation].derivative(Z)
    if activation == "rbf":
        center_gradient = 2 * np.exp(b) / len(W) * (X.T @ Z_gradient - W * Z_gradient.sum(axis=0))
        return np.vstack([center_gradient, (Z_gradient * Z).sum(axis=0)])
    return np.vstack([X.T @ Z_gradient, Z_gradient.sum(axis=0)])
