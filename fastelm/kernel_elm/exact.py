"""Kernel ELM with every row as a center: minimize Σw·r² + α·βᵀKβ.

With S = diag(√w) and G = (SKS + αI)⁻¹, the solution is β = S·c with c = G·S·y. A fit without the
rows I has the weighted residuals (G_II)⁻¹·c_I on them. So one Cholesky factorization gives the
leave-one-out residuals, or those of all folds, without a refit.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from fastelm.data.folds import FoldAssignment
from fastelm.data.sampling import RowSample
from fastelm.kernel_elm.functions import Kernel, KernelExpansion
from fastelm.kernels.runtime.blas import limit_blas_threads
from fastelm.kernels.runtime.buffers import Floats


def factor_in_place(matrix: Floats) -> Floats:
    """Return the lower Cholesky factor of a symmetric, C-contiguous matrix, which it overwrites."""
    factor, status = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True)
    if status or not np.isfinite(factor.diagonal()).all():
        raise np.linalg.LinAlgError("The kernel matrix is not numerically positive definite")
    return factor


class ExactProblem:
    """Standardized rows, validated on `folds` or, if that is None, by leave-one-out."""

    def __init__(self, rows: RowSample, folds: FoldAssignment | None) -> None:
        self.rows, self.folds = rows, folds
        self.root_weights = np.sqrt(rows.weights)[:, np.newaxis]
        self.kernel: Kernel | None = None

    def solve(self, kernel: Kernel, alpha: float) -> ExactSolution:
        """Factor SKS + αI. SKS is kept until `kernel` changes."""
        if kernel != self.kernel:
            self.kernel, self.matrix = kernel, kernel.compute_matrix(self.rows.X, self.rows.X)
            if (self.root_weights != 1).any():
                self.matrix *= self.root_weights
                self.matrix *= self.root_weights.T
        system = self.matrix.copy()
        system.flat[:: len(system) + 1] += alpha
        with limit_blas_threads():
            factor = factor_in_place(system)
            dual, _ = lapack.dpotrs(factor, self.root_weights * self.rows.y, lower=True)
        return ExactSolution(self, kernel, factor, dual)

    def compute_error(self, kernel: Kernel, alpha: float) -> float:
        """Return the validation RMSE, or infinity if `alpha` is too small for the solve."""
        try:
            squares = (self.rows.y - self.solve(kernel, alpha).predict_out_of_fold()) ** 2
        except np.linalg.LinAlgError:
            return math.inf
        return math.sqrt(np.average(squares.mean(axis=1), weights=self.rows.weights))


class ExactSolution(NamedTuple):
    problem: ExactProblem
    kernel: Kernel
    factor: Floats
    dual: Floats  # c, with one column for each target

    def get_expansion(self) -> KernelExpansion:
        weights = np.ascontiguousarray((self.problem.root_weights * self.dual).T)
        return KernelExpansion(self.kernel, self.problem.rows.X, weights, np.zeros(len(weights)))

    def predict_out_of_fold(self) -> Floats:
        """Predict each row by the fit without it or its fold. This overwrites `factor`."""
        rows, folds, residuals = self.problem.rows, self.problem.folds, self.dual.copy()
        with limit_blas_threads():
            root, _ = lapack.dtrtri(self.factor, lower=True, overwrite_c=True)  # G = rootᵀ·root
            if folds is None:
                residuals /= np.einsum("ij,ij->j", root, root)[:, np.newaxis]
            else:
                labels = folds.labels[rows.row_indices % len(folds.labels)]
                for fold in np.unique(labels):
                    columns = root[:, indices := np.flatnonzero(labels == fold)]
                    block = factor_in_place(columns.T @ columns)
                    residuals[indices], _ = lapack.dpotrs(block, residuals[indices], lower=True)
        return rows.y - residuals / self.problem.root_weights
