"""Reference linear algebra: Gram matrices, ridge solves and the L-BFGS recursion."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]


def ridge_solve(gram: Array, rhs: Array, alpha: float) -> Array:
    """Solve ``(gram + alpha·I) x = rhs``, as `fastelm.kernels.ridge_solve` does.

    Parameters
    ----------
    gram : ndarray of shape (m, m)
        Symmetric matrix.
    rhs : ndarray of shape (m,) or (m, n_targets)
        Right-hand sides.
    alpha : float
        Ridge penalty.

    Returns
    -------
    ndarray
        The solution, with the shape of `rhs`.

    Examples
    --------
    >>> ridge_solve(np.eye(2), np.array([2.0, 4.0]), alpha=1.0)
    array([1., 2.])
    """
    return np.linalg.solve(gram + alpha * np.eye(len(gram)), rhs)


def compute_gram(A: Array, weights: Array) -> Array:
    return A.T @ (weights[:, np.newaxis] * A)


def solve_output_weights(H: Array, y: Array, weights: Array, alpha: float) -> tuple[Array, Array]:
    """Return β and the unpenalized intercept that minimize Σw·r² + α‖β‖², for y of shape (n, t)."""
    H_mean, y_mean = (np.average(array, axis=0, weights=weights) for array in (H, y))
    rhs = (H - H_mean).T @ (weights[:, np.newaxis] * (y - y_mean))
    beta = ridge_solve(compute_gram(H - H_mean, weights), rhs, alpha)
    return beta, y_mean - H_mean @ beta


def apply_two_loop_recursion(
    steps: Array, differences: Array, preconditioner: Array, gradient: Array
) -> Array:
    """Multiply `gradient` by the BFGS inverse Hessian of the (s, y) pairs, oldest first."""
    s, y = steps[-1], differences[-1]
    inverse_hessian = (s @ y) / (y @ preconditioner @ y) * preconditioner
    for s, y in zip(steps, differences, strict=True):
        V = np.eye(len(s)) - np.outer(y, s) / (s @ y)
        inverse_hessian = V.T @ inverse_hessian @ V + np.outer(s, s) / (s @ y)
    return inverse_hessian @ gradient
