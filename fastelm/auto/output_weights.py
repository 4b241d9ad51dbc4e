"""The ridge solve that ends the training of a regression's members.

It fits the residuals of the trained output weights, so a large α keeps those weights, and with them
the effect of dropout. One α serves all members, and minimizes their out-of-fold error.
"""

import numpy as np

from fastelm.auto.members import Member
from fastelm.auto.problem import Problem
from fastelm.kernels.linalg.gram_layout import get_gram_shape
from fastelm.kernels.linalg.ridge import SQUARES, solve_folds
from fastelm.kernels.runtime.blas import limit_blas_threads
from fastelm.kernels.runtime.buffers import Floats
from fastelm.kernels.training.adam import GROUP_WIDTH
from fastelm.kernels.training.table_network import compute_table_outputs

RELATIVE_ALPHAS = 10.0 ** np.array([4, 1, 0, -1, -2, -3, -4])  # times the total weight
BLOCK_ROW_COUNT = 8192


def compute_residual_grams(problem: Problem, member: Member) -> Floats:
    """Compute the Gram matrices of √w·[residuals, 1, H] on the training rows and on the fold."""
    positions, y, linear, weights, folds = problem.evaluation
    t, node_count = y.shape[1], member.network.biases.size
    grams = np.zeros((2, *get_gram_shape(node_count - 1, t)))
    for gram, is_selected in zip(grams, (folds != member.fold, folds == member.fold), strict=True):
        indices = np.flatnonzero(is_selected)
        for rows in np.array_split(indices, -(-len(indices) // BLOCK_ROW_COUNT)):
            H = np.empty((len(rows), node_count), np.float32)
            outputs = compute_table_outputs(
                positions[rows], problem.layout.starts, member.network, H
            )
            roots = np.sqrt(weights[rows, np.newaxis], dtype=np.float32)
            residuals = roots * (y[rows] - outputs - member.is_residual * linear[rows])
            H[:, 0] = 1.0
            H *= roots
            gram[0, :t] += (residuals**2).sum(axis=0)
            with limit_blas_threads():
                gram[1:] += np.hstack([H.T @ residuals.astype(np.float32), H.T @ H])
    return grams


def solve_output_weights(problem: Problem, members: list[Member]) -> list[Member]:
    """Add the ridge solution to each member's output weights."""
    grams = np.stack([compute_residual_grams(problem, member) for member in members])
    t, node_count = problem.evaluation.y.shape[1], members[0].network.biases.size
    alphas = (RELATIVE_ALPHAS * problem.evaluation.weights.sum()).tolist()
    coefs, sums = solve_folds(grams, np.eye(1, 2, 0), np.eye(1, 2, 1), alphas, t, node_count - 1)
    is_solved = np.isfinite(coefs).all(axis=(0, 2, 3, 4))
    best = np.where(is_solved, sums[:, :, 0, SQUARES].sum(axis=0), np.inf).argmin()
    solved = []
    for member, coef in zip(members, coefs[:, best, 0], strict=True):
        intercept, coef[:, 0] = member.network.intercept + coef[:, 0], 0.0
        correction = coef.reshape(t, -1, GROUP_WIDTH).swapaxes(0, 1)
        weights = (member.network.output_weights + correction).astype(np.float32, order="C")
        network = member.network._replace(output_weights=weights, intercept=intercept)
        solved.append(member._replace(network=network))
    return solved
