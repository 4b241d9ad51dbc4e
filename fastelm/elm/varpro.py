"""Variable projection: ½(Σw·r² + α‖β‖² + λ‖W‖²) as a function of the hidden layer W alone.

β is solved exactly at each W, so the gradient needs no term for how β moves.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from fastelm.data.folds import TRAIN
from fastelm.elm.bound_passes import bind_passes
from fastelm.elm.lbfgs import CurvatureHistory, iterate_lbfgs
from fastelm.elm.ridge import Grams, Network
from fastelm.kernels import ridge_solve
from fastelm.kernels.elm import residuals
from fastelm.kernels.elm.layers import Layers
from fastelm.kernels.linalg.lbfgs import compute_inner_product, multiply_matrices
from fastelm.kernels.linalg.ridge import solve_single
from fastelm.kernels.runtime.buffers import Floats
from fastelm.kernels.staging.blocks import Blocks, Rows

MIN_VARIANCE, MIN_IMPORTANCE = 0.01, 0.1  # bound the preconditioner's condition number
BIAS_DECAY, MIN_RELEVANCE = 0.1, 0.1  # relative to the decay; to the RMS of all features' weights


class Point(NamedTuple):
    value: float
    gradient: Floats
    layer: Layers
    coef: Floats


def solve_output_weights(rows: Rows, layer: Layers, alpha: float) -> Floats:
    """The output weights on the TRAIN segment, as the residual kernels take them."""
    matrices, target_count = Grams.from_rows(rows, layer, 1)
    return solve_single(matrices, np.ones(1), alpha, target_count, layer.n_hidden)[
        np.newaxis, np.newaxis
    ]


def run_passes(rows: Rows, alpha: float, layer: Layers) -> tuple[Floats, float, Floats]:
    """Return the output weights, Σw·r², and the flat gradient of half of that, on TRAIN."""
    coef = solve_output_weights(rows, layer, alpha)
    sums = rows.sum_blocks(residuals.compute_gradient_sums, layer, coef, np.array([[0, TRAIN]]))[0]
    return coef, sums[0], sums[1:]


def compute_decay_factors(layer: Layers) -> Floats:
    """Return a factor on λ for each row of [W, b]: the inverse of that row's relative norm.

    Repeated, this reweighting approaches a group lasso, which removes irrelevant features. The
    weights of a radial node are a center, whose size says nothing about relevance.
    """
    if layer.is_radial:
        return np.ones(1)
    squares = np.square(layer.weights[0, :-1]).mean(axis=1)
    relevances = np.sqrt(squares / (squares.mean() or 1.0))
    return np.append((1 + MIN_RELEVANCE) / (relevances + MIN_RELEVANCE), BIAS_DECAY)[:, np.newaxis]


def build_objective(
    rows: Rows, start: Layers, alpha: float, decay: float | Floats
) -> Callable[[Floats], Point]:
    """Return the objective as a function of the flat weights of a layer like `start`."""
    shape, activation = start.weights.shape, start.activation
    decays = np.broadcast_to(decay, shape).ravel()
    compute_sums = bind_passes(rows, start, alpha) or partial(run_passes, rows, alpha)

    def evaluate_weights(weights: Floats) -> Point:
        layer = Layers(weights.reshape(shape), activation)
        coef, squares, gradient = compute_sums(layer)
        beta, decay_gradient = coef[..., 1:].ravel(), decays * weights
        penalty = alpha * compute_inner_product(beta, beta)
        penalty += compute_inner_product(decay_gradient, weights)
        return Point((squares + penalty) / 2, gradient + decay_gradient, layer, coef)

    return evaluate_weights


def evaluate_objective(rows: Rows, layer: Layers, alpha: float, decay: float) -> Point:
    return build_objective(rows, layer, alpha, decay)(layer.weights.ravel())


def compute_input_gram(blocks: Blocks) -> Floats:
    """Σw·[x, 1]ᵀ[x, 1] on the TRAIN segment."""
    weighted = (
        inputs[: bounds[1], :-1] * targets[: bounds[1], -1:] for inputs, targets, bounds in blocks
    )
    return sum((multiply_matrices(rows.T, rows) for rows in weighted), np.zeros(()))


def compute_inverse_covariance(rows: Rows, feature_count: int) -> Floats | None:
    """Return the inputs' inverse covariance, or None if there are too few rows to estimate it."""
    if rows.extent.row_count < 4 * feature_count:
        return None
    gram = rows.sum_blocks(compute_input_gram)
    return ridge_solve(gram / gram[-1, -1], np.eye(len(gram)), MIN_VARIANCE)


def iterate_steps(
    rows: Rows,
    start: Network,
    decay: float | Floats,
    inverse_covariance: Floats | None,
    history: CurvatureHistory,
) -> Iterator[Point]:
    """Run L-BFGS from the layer of `start`, with its α.

    The preconditioner takes the curvature of a node as its β² times the inputs' covariance.
    """
    shape = start.layer.weights.shape
    objective = build_objective(rows, start.layer, start.alpha, decay)
    squares = np.square(start.coef[:, 1:]).sum(axis=0)
    importance = squares / (squares.mean() or 1.0) + MIN_IMPORTANCE

    def precondition(gradient: Floats) -> Floats:
        node_gradients = gradient.reshape(shape[1:]) / importance
        if inverse_covariance is not None:
            node_gradients = multiply_matrices(inverse_covariance, node_gradients)
        return node_gradients.ravel()

    return iterate_lbfgs(objective, precondition, start.layer.weights.ravel(), history)
