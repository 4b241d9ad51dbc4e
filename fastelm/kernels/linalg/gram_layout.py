"""The layout of the Gram matrix of √w·[Y, A], for t targets and k regressors A = [1, H].

A ridge fit and its squared error need AᵀA, AᵀY and the diagonal of YᵀY, so the size is linear in t:

    row 0         diag(YᵀY)  0
    rows 1 to k   AᵀY        lower triangle of AᵀA

With one target this is the lower triangle of the square Gram matrix. The kernels pad each row with
zeros to a multiple of `ROW_ALIGNMENT` on every CPU, and the solvers accept a matrix with or without
that padding. The leading regressors of a matrix form the Gram matrix of a narrower layer.
"""

import numpy as np
from numba.extending import register_jitable

from fastelm.kernels.runtime.buffers import Floats

ROW_ALIGNMENT = 16  # the lane count of the widest float32 vector


@register_jitable
def get_gram_shape(n_hidden: int, target_count: int) -> tuple[int, int]:
    """Return the unpadded shape."""
    return n_hidden + 2, target_count + 1 + n_hidden


def get_total_weight(grams: Floats, target_count: int) -> Floats:
    """Return Σw of each matrix in a stack."""
    return grams[..., 1, target_count]


def convert_square_gram(squares: Floats, target_count: int) -> Floats:
    """Convert a stack of square Gram matrices of [Y, 1, H], given by their lower triangles."""
    targets, lower = np.arange(target_count), np.tril(squares)
    first_row = np.zeros_like(lower[..., :1, :])
    first_row[..., 0, targets] = lower[..., targets, targets]
    return np.concatenate([first_row, lower[..., target_count:, :]], axis=-2)


def expand_gram(gram: Floats, target_count: int) -> Floats:
    """Return the symmetric square matrix, with zeros for the off-diagonal entries of YᵀY."""
    order = target_count + len(gram) - 1
    lower = np.zeros((order, order))
    lower[target_count:] = gram[1:, :order]
    lower[:target_count, :target_count] = np.diag(gram[0, :target_count])
    return lower + np.tril(lower, -1).T
