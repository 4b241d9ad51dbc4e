"""A classifier's output layer: minimize Σw·cross-entropy + ½λ‖B‖² over the logits [Z, H, 1]·B.

Least squares on class indicators masks classes when they outnumber the features, so a classifier
with a linear term is completed by multinomial logistic regression. One fit uses the features Z
alone, and one adds the hidden layer's output H; validation selects each λ, and blends the two.
"""

from itertools import islice
from typing import NamedTuple

import numpy as np

from fastelm.data.folds import TRAIN
from fastelm.data.sampling import RowSample, gather_rows
from fastelm.elm.calibration import PSEUDO_ERROR_COUNT, compute_mean_margin, select_classes
from fastelm.elm.holdout import Holdout
from fastelm.elm.lbfgs import iterate_lbfgs
from fastelm.elm.linear_term import decompose_gram, standardize
from fastelm.elm.problem import Problem
from fastelm.elm.ridge import Network
from fastelm.elm.shrinkage import estimate_shrinkage
from fastelm.kernels.elm.activations import ACTIVATIONS
from fastelm.kernels.elm.layers import Layers
from fastelm.kernels.elm.predict import compute_hidden
from fastelm.kernels.runtime.blas import limit_blas_threads
from fastelm.kernels.runtime.buffers import Floats, Integers

PENALTIES = (10.0, 1.0, 0.1, 0.01, 1e-3, 1e-4)  # λ, for rows of mean weight 1
MIN_IMPROVEMENT = 0.01  # of the validation loss, for a smaller λ
PATH_STOPPING, FINAL_STOPPING = (15, 1e-2), (30, 1e-3)  # maximum step count, tolerance
MAX_ROW_COUNT, MIN_ROWS_PER_CLASS, MAX_CELL_COUNT = 100_000, 20, 1 << 23
BLOCK_SIZE = 1 << 16  # logits that stay in cache
MIN_LOGIT = -30.0  # relative to the maximum; it avoids subnormal probabilities


class Design(NamedTuple):
    """Regressors whose last column is 1, with each row's class and weight."""

    regressors: Floats
    class_indices: Integers
    weights: Floats

    def select_rows(self, is_selected: Floats) -> Design:
        return Design(*(array[is_selected] for array in self))

    def drop_nodes(self, n_hidden: int) -> Design:
        """Remove the first `n_hidden` regressors."""
        return self._replace(regressors=self.regressors[:, n_hidden:])


class Point(NamedTuple):
    value: float
    gradient: Floats
    coef: Floats


def apply_softmax(logits: Floats) -> Floats:
    """Convert (classes, rows) logits to probabilities, in place."""
    logits -= logits.max(axis=0)
    np.exp(np.maximum(logits, MIN_LOGIT, out=logits), out=logits)
    logits /= logits.sum(axis=0)
    return logits


def compute_cross_entropy(design: Design, coef: Floats) -> tuple[float, Floats]:
    """Return Σw·cross-entropy and its gradient, for `coef` of shape (classes, regressors)."""
    loss, gradient, step = 0.0, np.zeros(coef.shape), max(BLOCK_SIZE // len(coef), 256)
    coef = coef.astype(design.regressors.dtype)
    for start in range(0, len(design.weights), step):
        regressors, class_indices, weights = (array[start : start + step] for array in design)
        logits, observed = coef @ regressors.T, (class_indices, np.arange(len(weights)))
        margins = logits[observed] - logits.max(axis=0)
        errors = apply_softmax(logits)
        loss -= weights @ (np.log(errors[observed]) + np.minimum(margins - MIN_LOGIT, 0))
        errors[observed] -= 1
        errors *= weights.astype(errors.dtype)
        gradient += errors @ regressors
    return float(loss), gradient


class SoftmaxSolver:
    """L-BFGS in the eigenbasis of the regressors, where a diagonal preconditioner is accurate."""

    def __init__(self, design: Design) -> None:
        regressors, _, weights = design
        self.eigenvalues, self.eigenvectors = decompose_gram((regressors.T * weights) @ regressors)
        rotated = (regressors @ self.eigenvectors).astype(np.float32)
        self.design = design._replace(regressors=rotated)

    def solve(self, start: Floats, penalty: float, step_count: int, tolerance: float) -> Floats:
        """Descend from `start` until three steps reduce the objective by under `tolerance`."""
        start, intercept = start @ self.eigenvectors, self.eigenvectors[-1]

        def evaluate_objective(x: Floats) -> Point:
            coef = x.reshape(start.shape)
            loss, gradient = compute_cross_entropy(self.design, coef)
            penalized = penalty * (coef - 0.99 * np.outer(coef @ intercept, intercept))
            return Point(loss + (penalized * coef).sum() / 2, (gradient + penalized).ravel(), coef)

        point = evaluate_objective(start.ravel())
        curvature = min(point.value / self.design.weights.sum(), 1.0) / (2 * len(start))
        scales = np.tile(1 / (curvature * self.eigenvalues + penalty), len(start))
        points = iterate_lbfgs(evaluate_objective, scales.__mul__, start.ravel())
        values = [point.value]
        for point in islice(points, step_count):
            values.append(point.value)
            if len(values) > 3 and values[-4] - point.value < tolerance * point.value:
                break
        return point.coef @ self.eigenvectors.T


def select_penalty(train: Design, validation: Design, start: Floats) -> tuple[float, Floats]:
    """Reduce λ while the validation loss decreases. Return the best λ and its coefficients."""
    solver, best, min_loss = SoftmaxSolver(train), (PENALTIES[0], start), np.inf
    for penalty in PENALTIES:
        coef = solver.solve(best[1], penalty, *PATH_STOPPING)
        margin = compute_mean_margin(validation.regressors @ coef.T, validation.class_indices)
        loss = compute_cross_entropy(validation, coef)[0] + PSEUDO_ERROR_COUNT * margin
        if not loss < (1 - MIN_IMPROVEMENT) * min_loss:
            break
        best, min_loss = (penalty, coef), loss
    return best


def build_design(problem: Problem, sample: RowSample, layer: Layers) -> Design:
    """Return the regressors [H, Z, 1], with H centered as in the kernels and Z in its basis."""
    scaling, H = problem.feature_scaling, np.empty((len(sample.X), layer.n_hidden))
    compute_hidden(sample.X, scaling, layer, H)
    H -= ACTIVATIONS[layer.activation].offset
    Z, basis = standardize(sample.X, scaling, slice(None)), get_basis(problem)
    regressors = np.column_stack([H, Z if basis is None else Z @ basis, np.ones(len(H))])
    return Design(regressors, select_classes(sample.y), sample.weights / sample.weights.mean())


def get_basis(problem: Problem) -> Floats | None:
    return None if problem.linear_term is None else problem.linear_term.basis


def build_logit_network(problem: Problem, network: Network, coef: Floats) -> Network:
    """Return `network` with the outputs [H, Z, 1]·coefᵀ; for two classes, their difference."""
    mean, scale = (column[problem.source.feature_count :] for column in problem.scaling)
    coef = (coef[1:] - coef[:1] if len(coef) == 2 else coef) / scale[:, np.newaxis]
    beta, slopes, intercept = np.split(coef, [network.layer.n_hidden, -1], axis=1)
    slopes = slopes if (basis := get_basis(problem)) is None else slopes @ basis.T
    linear_coef = np.column_stack([intercept[:, 0] - mean / scale, slopes])
    return network._replace(coef=prepend_zeros(beta, 1), linear_coef=linear_coef)


def prepend_zeros(coef: Floats, count: int) -> Floats:
    return np.hstack([np.zeros((len(coef), count)), coef])


def fit_softmax_output(
    problem: Problem, network: Network, holdout: Holdout, seed: int
) -> tuple[Network, Holdout, Floats]:
    """Refit the outputs of `network` and `holdout` as logits. Also return the blending factor."""
    source, class_count = problem.source, max(problem.source.target_count, 2)
    row_count = min(
        MAX_CELL_COUNT // (source.feature_count + network.layer.n_hidden), MAX_ROW_COUNT
    )
    row_count = max(row_count, MIN_ROWS_PER_CLASS * class_count, 1000)
    sample = gather_rows(problem.sample(row_count, seed))
    labels, layer = holdout.split.labels, holdout.network.layer
    is_train = labels[sample.row_indices % len(labels)] == TRAIN
    with limit_blas_threads():
        train = build_design(problem, sample, layer).select_rows(is_train)
        validation = build_design(problem, holdout.sample, layer)
        linear_designs = train.drop_nodes(layer.n_hidden), validation.drop_nodes(layer.n_hidden)
        start = np.zeros((class_count, linear_designs[0].regressors.shape[1]))
        linear_penalty, linear = select_penalty(*linear_designs, start)
        padded = prepend_zeros(linear, layer.n_hidden)
        penalty, joint = select_penalty(train, validation, padded)
        before, after = (
            apply_softmax(coef @ validation.regressors.T).T for coef in (padded, joint)
        )
        residuals = (validation.class_indices[:, np.newaxis] == np.arange(class_count)) - before
        dependence = holdout.clusters, holdout.is_serial
        factor = estimate_shrinkage(
            residuals, after - before, validation.weights, *dependence, True
        )
        blended = padded + factor * (joint - padded)
        holdout = holdout._replace(network=build_logit_network(problem, holdout.network, blended))

        n_hidden, design = network.layer.n_hidden, build_design(problem, sample, network.layer)
        design = design.select_rows(is_train) if problem.has_external_validation else design
        if factor < 1:
            solver = SoftmaxSolver(design.drop_nodes(n_hidden))
            linear = solver.solve(linear, linear_penalty, *FINAL_STOPPING)
        coef = prepend_zeros(linear, n_hidden)
        if factor > 0:
            start = joint if joint.shape == coef.shape else coef
            coef += factor * (SoftmaxSolver(design).solve(start, penalty, *FINAL_STOPPING) - coef)
        return build_logit_network(problem, network, coef), holdout, factor
