"""The learned gate, which selects among the models from x alone, since a new row has no y.

It starts as the linear discriminant of the memberships. Then it is trained, together with copies of
the models (the experts), to minimize

    ½·log Σ w·(y - ŷ)² + ½·(λ/n)·‖θ - θ₀‖²        ŷ = Σᵢ softmax(scores)ᵢ · expertᵢ

which is the negative log posterior under a normal prior and an unknown noise variance. Training
uses whitened features, which L-BFGS and the prior both need.
"""

import math
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from fastelm.elm.lbfgs import iterate_lbfgs
from fastelm.kernels.fcr.mixture import compute_linear_outputs, compute_mixture_error
from fastelm.kernels.linalg.lbfgs import compute_inner_product
from fastelm.kernels.runtime.buffers import Floats
from fastelm.kernels.staging.row_tiles import TARGET, RawRows
from fastelm.switching.alternation import ROUNDING_ERROR

EXPERT_PENALTY, SCORE_PENALTY = 3.0, 0.3  # λ; a sharp gate needs large scores
INITIAL_PRECISION = 0.3  # of the discriminant; a saturated softmax would have no gradient
MAX_STEP_COUNT, MAX_STEPS_WITHOUT_IMPROVEMENT = 200, 25
MIN_IMPROVEMENT = 1e-4  # relative to the validation error


class Evaluation(NamedTuple):
    value: float
    gradient: Floats
    mixture: Floats


def compute_discriminant(centers: Floats, proportions: Floats) -> Floats:
    """Return the scores [0, intercept, slopes] for classes with a common isotropic covariance."""
    intercepts = np.log(proportions + 1e-12) - 0.5 * INITIAL_PRECISION * (centers**2).sum(axis=1)
    return np.column_stack([np.zeros(len(centers)), intercepts, INITIAL_PRECISION * centers])


def predict_mixture(X: Floats, mixture: Floats) -> Floats:
    predictions = np.empty((len(X), 1))
    compute_linear_outputs(X, mixture, predictions)
    return predictions[:, 0]


def optimize_mixture(rows: RawRows, prior: Floats, start: Floats) -> Iterator[Floats]:
    """Yield `start`, then the mixture after each L-BFGS step."""
    min_error = ROUNDING_ERROR * rows.weights.sum() + 1e-300
    penalties = np.repeat([EXPERT_PENALTY, SCORE_PENALTY], prior.size // 2) / len(rows.X)

    def evaluate(parameters: Floats) -> Evaluation:
        mixture, deviation = parameters.reshape(prior.shape), parameters - prior.ravel()
        error, gradient = compute_mixture_error(rows, mixture)
        gradient[:, TARGET] = 0.0
        penalty_gradient = penalties * deviation
        value = math.log(error + min_error) + compute_inner_product(penalty_gradient, deviation)
        return Evaluation(
            value / 2, gradient.ravel() / (error + min_error) + penalty_gradient, mixture
        )

    yield start
    for evaluation in iterate_lbfgs(evaluate, lambda gradient: gradient, start.ravel()):
        yield evaluation.mixture


def train_mixture(rows: RawRows, prior: Floats, start: Floats, step_count: int) -> Floats:
    """Return the mixture after at most `step_count` steps from `start`."""
    *_, mixture = islice(optimize_mixture(rows, prior, start), step_count + 1)
    return mixture


def train_with_early_stopping(
    training_rows: RawRows, validation_rows: RawRows, prior: Floats
) -> tuple[Floats, int]:
    """Return the mixture with the lowest validation error, and its step count.

    The error is absolute, because a few high-leverage rows would dominate a squared error.
    """
    best_mixture, best_error, best_step = prior, math.inf, 0
    X, y, weights = validation_rows[:3]
    mixtures = islice(optimize_mixture(training_rows, prior, prior), MAX_STEP_COUNT)
    for step, mixture in enumerate(mixtures):
        error = compute_inner_product(weights, np.abs(predict_mixture(X, mixture) - y[:, 0]))
        if error < (1 - MIN_IMPROVEMENT) * best_error:
            best_mixture, best_error, best_step = mixture, error, step
        elif step > best_step + MAX_STEPS_WITHOUT_IMPROVEMENT:
            break
    return best_mixture, best_step
