"""Gram matrices without rows: those of a known solution, and those under a new scaling.

A is the matrix [1, H] of the kernels' centered activations.
"""

import numpy as np

from fastelm.kernels.elm.activations import ACTIVATIONS
from fastelm.kernels.elm.layers import Layers
from fastelm.kernels.elm.predict import compute_hidden
from fastelm.kernels.linalg.gram_layout import get_total_weight
from fastelm.kernels.runtime.buffers import Floats
from fastelm.kernels.staging.blocks import Scaling

TRANSFER_PENALTY = 1e-10  # for each synthetic row


def compute_regressors(X: Floats, scaling: Scaling, layer: Layers) -> Floats:
    """Return A for the rows X."""
    hidden = np.empty((len(X), layer.n_hidden))
    compute_hidden(X, scaling, layer, hidden)
    return np.column_stack([np.ones(len(X)), hidden - ACTIVATIONS[layer.activation].offset])


def split_grams(grams: Floats, target_count: int) -> tuple[Floats, Floats, Floats]:
    """Return diag(YᵀY), AᵀY and the symmetric AᵀA of a stack of Gram matrices."""
    lower = grams[:, 1:, target_count : target_count + grams.shape[1] - 1]
    return grams[:, 0, :target_count], grams[:, 1:, :target_count], lower + np.tril(lower, -1).mT


def join_grams(squares: Floats, cross: Floats, lower: Floats) -> Floats:
    """Invert `split_grams`, given the lower triangle of AᵀA with zeros above it."""
    set_count, order, t = cross.shape
    grams = np.zeros((set_count, 1 + order, t + order))
    grams[:, 0, :t], grams[:, 1:, :t], grams[:, 1:, t:] = squares, cross, lower
    return grams


def build_solution_gram(lower: Floats, coef: Floats, alpha: float) -> Floats:
    """Return a stack of one Gram matrix with tril(AᵀA) = `lower`, and the ridge solution `coef`."""
    cross = np.einsum("ij,tj->it", lower, coef) + np.einsum("ji,tj->it", lower, coef)
    cross -= (lower.diagonal() * coef).T
    cross[1:] += alpha * coef.T[1:]
    return join_grams(np.sum(cross * coef.T, axis=0), cross[np.newaxis], lower)


def rescale_targets(grams: Floats, change: Scaling) -> Floats:
    """Return the Gram matrices of the targets ``(y - change.mean) / change.scale``."""
    squares, cross, products = split_grams(grams, len(change.mean))
    shifted = cross - products[..., :1] * change.mean
    squares = squares - change.mean * (cross[:, 0] + shifted[:, 0])
    return join_grams(squares.clip(0) / change.scale**2, shifted / change.scale, np.tril(products))


def transfer_grams(grams: Floats, target_count: int, old: Floats, new: Floats) -> Floats:
    """Estimate the Gram matrices of other regressors, from A = `old` and `new` on synthetic rows.

    With new = old·T + E, the estimate is Tᵀ(AᵀA)T + Σw·mean(EᵀE), and TᵀAᵀY. The term in E keeps
    a later solution from using what the old regressors did not record.
    """
    squares, cross, products = split_grams(grams, target_count)
    penalty = TRANSFER_PENALTY * len(old) * np.diag(np.arange(old.shape[1]) > 0)
    transfer = np.linalg.solve(old.T @ old + penalty, old.T @ new)
    transfer[:, 0] = np.eye(len(transfer))[0]
    errors = new - old @ transfer
    weights = get_total_weight(grams, target_count)[:, np.newaxis, np.newaxis]
    products = transfer.T @ products @ transfer + weights * (errors.T @ errors / len(old))
    return join_grams(squares, transfer.T @ cross, np.tril(products))
