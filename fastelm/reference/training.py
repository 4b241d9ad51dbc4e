"""Reference minibatch training: Adam, and the loss and gradient of one batch."""

from collections.abc import Callable

import numpy as np
from scipy.special import log_softmax

from fastelm.reference.activations import ACTIVATIONS
from fastelm.reference.elm import compute_projection
from fastelm.reference.linalg import Array

BETA1, BETA2, EPSILON, WARMUP_FRACTION = 0.9, 0.97, 1e-6, 0.05


def build_schedule(step_count: int) -> Array:
    """Return each step's factor of the learning rate."""
    warmup_count = WARMUP_FRACTION * step_count
    steps = np.arange(1, step_count + 1)
    decay = (step_count + 1 - steps) / (step_count + 1 - warmup_count)
    return np.minimum(steps / max(warmup_count, 1), decay)


def estimate_inverse_root(v: Array) -> Array:
    """Return 1 / √v within 0.2%, with the error that the kernels have."""
    estimate = (0x5F3759DF - (v.astype(np.float32).view(np.int32) >> 1)).view(np.float32)
    return estimate * (3 - v * estimate * estimate) / 2


def apply_adam_step(moments: Array, gradient: Array, step: int) -> Array:
    """Update `moments` in place, and return the direction of step number `step`, from 0."""
    moments[0] = BETA1 * moments[0] + (1 - BETA1) * gradient
    moments[1] = BETA2 * moments[1] + (1 - BETA2) * (gradient**2 + EPSILON**2)
    correction = np.sqrt((1 - BETA2 ** (step + 1)) / (1 - BETA2)) / (1 - BETA1 ** (step + 1))
    return correction * moments[0] * estimate_inverse_root(moments[1] / (1 - BETA2))


def compute_loss(outputs: Array, y: Array, weights: Array, is_softmax: bool = False) -> float:
    """Return the weighted sum of the halved squared errors, or of the cross-entropies."""
    losses = -y * log_softmax(outputs, axis=1) if is_softmax else (outputs - y) ** 2 / 2
    return float(weights @ losses.sum(axis=1))


def compute_residuals(outputs: Array, y: Array, weights: Array, is_softmax: bool = False) -> Array:
    """Return the gradient of `compute_loss` in `outputs`."""
    predictions = np.exp(log_softmax(outputs, axis=1)) if is_softmax else outputs
    return weights[:, np.newaxis] * (predictions - y)


def compute_dense_hidden(X: Array, layer: Array, activation: str) -> Array:
    """Return [1, H] for `layer`, which is W with b as its last row. The sigmoid is centered."""
    H = ACTIVATIONS[activation].function(compute_projection(X, layer[:-1], layer[-1], activation))
    return np.column_stack([np.ones(len(X)), H - 0.5 * (activation == "sigmoid")])


def compute_dense_gradients(
    X: Array, y: Array, weights: Array, layer: Array, coef: Array, activation: str
) -> tuple[Array, Array]:
    """Return the gradients of the squared loss in `layer` and in `coef`."""
    Z = compute_projection(X, layer[:-1], layer[-1], activation)
    H = compute_dense_hidden(X, layer, activation)
    residuals = compute_residuals(H @ coef.T, y, weights)
    deltas = residuals @ coef[:, 1:] * ACTIVATIONS[activation].derivative(Z)
    if activation != "rbf":
        return np.vstack([X.T @ deltas, deltas.sum(axis=0)]), residuals.T @ H
    gamma = np.exp(layer[-1]) / X.shape[1]
    by_center = 2 * gamma * (X.T @ deltas - layer[:-1] * deltas.sum(axis=0))
    return np.vstack([by_center, (deltas * Z).sum(axis=0)]), residuals.T @ H


def run_dense_passes(
    compute_gradients: Callable[..., tuple[Array, ...]],
    parameters: list[Array],
    batches: Array,
    learning_rates: list[float],
    weight_decay: float,
) -> list[Array]:
    """Return `parameters` after a step on `compute_gradients(rows, *parameters)` for each batch."""
    parameters = [array.astype(np.float64) for array in parameters]
    moments = [np.zeros((2, *array.shape)) for array in parameters]
    for step, factor in enumerate(build_schedule(len(batches))):
        for i, gradient in enumerate(compute_gradients(batches[step], *parameters)):
            direction = apply_adam_step(moments[i], gradient, step)
            parameters[i] -= factor * learning_rates[i] * (direction + weight_decay * parameters[i])
    return parameters


def compute_positions(x: Array, center: float, scale: float, knots: Array) -> Array:
    """Return the table positions of one numeric feature. NaN gets the row after the knots."""
    u = (x - center) / scale
    positions = np.interp(u / np.sqrt(1 + (u / 4) ** 2), knots, np.arange(len(knots)))
    return np.nan_to_num(positions, nan=len(knots))


def compute_linear_outputs(X: Array, center: Array, bounds: Array, weights: Array) -> Array:
    return np.nan_to_num(X - center).clip(*bounds) @ weights.T


def build_interpolation_matrix(positions: Array, starts: Array) -> Array:
    """Return B such that B @ tables sums each row's interpolated table rows."""
    pairs = zip(positions.T, np.diff(starts), strict=True)
    distances = np.hstack([np.subtract.outer(column, np.arange(size)) for column, size in pairs])
    return np.maximum(1 - np.abs(distances), 0.0)


def build_table(constants: Array, knot_count: int, gains: Array) -> Array:
    """Return the matrix that maps one feature's parameters θ to its table."""
    spacing, mean, scale = constants[:knot_count].T
    matrix = np.diag(gains[2] * constants[:, 2].astype(np.float64))
    if knot_count:
        increments = np.diag(gains[1] * scale)
        increments[:, 0] = gains[0] * scale[0] * spacing
        matrix[:knot_count, :knot_count] = (np.tri(knot_count) - mean)[:, 1:] @ increments[1:]
    return matrix


def compute_table_hidden(design: Array, theta: Array, biases: Array, activation: str) -> Array:
    """Return H for Z = design @ θ + biases. Node 0 is the constant 1."""
    H = ACTIVATIONS[activation].function(design @ theta + biases)
    return np.column_stack([np.ones(len(H)), H[:, 1:]])


def compute_table_gradients(
    design: Array,
    y: Array,
    weights: Array,
    parameters: list[Array],
    activation: str,
    is_softmax: bool,
    dropout_factors: Array,
) -> list[Array]:
    """Return the gradients of the loss in `parameters`: θ, the biases and the output weights."""
    theta, biases, coef = parameters
    H = compute_table_hidden(design, theta, biases, activation)
    H[:, 1:] *= dropout_factors[:, 1:]
    residuals = compute_residuals(H @ coef.T, y, weights, is_softmax)
    slopes = ACTIVATIONS[activation].derivative(design @ theta + biases) * dropout_factors
    deltas = residuals @ coef * slopes
    deltas[:, 0] = 0.0
    return [design.T @ deltas, deltas.sum(axis=0, keepdims=True), residuals.T @ H]


def update_table(
    theta: Array, direction: Array, knot_count: int, rate: float, penalties: tuple[float, ...]
) -> Array:
    """Return one feature's θ after a step with weight decay, a soft threshold and group lasso."""
    weight_decay, l1, group_lasso = penalties
    linear_count, squares = min(knot_count, 1), (theta**2).mean(axis=1, keepdims=True)
    nonlinear_count = max(len(theta) - 1 - 3 * linear_count, 1)
    squares[linear_count:] = squares[linear_count:].sum() / nonlinear_count
    retention = np.maximum(1 - rate * (weight_decay + group_lasso / np.sqrt(squares + 1e-12)), 0)
    updated = retention * theta - rate * direction
    return np.sign(updated) * np.maximum(np.abs(updated) - rate * l1, 0)
