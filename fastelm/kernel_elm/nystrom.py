"""Kernel ELM on m centers: minimize Σw·(y - b - H·β)² + α·βᵀKβ (the Nyström approximation).

H holds the kernel values between the rows and the centers, and K those between the centers. This
is an ELM with a different penalty, so it needs only the Gram matrix of H. K joins the folds' Gram
matrices as one more segment, on which every fit trains with the weight α.
"""

import numpy as np
from scipy.linalg import lapack

from fastelm.data.folds import FoldAssignment
from fastelm.data.sampling import RowSample
from fastelm.data.source import LocalSource
from fastelm.elm.ridge import Grams
from fastelm.kernel_elm.functions import Kernel, KernelExpansion
from fastelm.kernels.elm.fitness import FoldMatrices
from fastelm.kernels.linalg.gram_layout import get_gram_shape
from fastelm.kernels.linalg.ridge import solve_single
from fastelm.kernels.runtime.blas import limit_blas_threads
from fastelm.kernels.runtime.buffers import Floats
from fastelm.kernels.staging.blocks import Blocks, Scaling, split_into_blocks

MIN_PIVOT = 1e-8  # the Gram matrix squares K's condition number, so smaller pivots are rounding


def select_independent_centers(kernel: Kernel, candidates: Floats) -> tuple[Floats, Floats]:
    """Return the candidates that a pivoted Cholesky factorization keeps, and their K."""
    K = kernel.compute_matrix(candidates, candidates)
    norms = np.sqrt(K.diagonal())
    with limit_blas_threads():
        _, pivots, rank, _ = lapack.dpstrf((K / np.outer(norms, norms)).T, MIN_PIVOT, lower=True)
    indices = np.sort(pivots[:rank] - 1)
    return candidates[indices], K[np.ix_(indices, indices)]


def accumulate_product_grams(
    blocks: Blocks, kernel: Kernel, centers: Floats, segment_count: int
) -> Floats:
    """Return each segment's Gram matrix for the kernels that are not hidden-layer activations."""
    t = blocks.extent.target_count
    grams = np.zeros((segment_count, *get_gram_shape(len(centers), t)))
    for inputs, targets, bounds in blocks:
        for gram, Z, y in zip(
            grams, *(np.split(a, bounds[1:-1]) for a in (inputs, targets)), strict=True
        ):
            for rows in split_into_blocks(len(Z), len(centers)):
                H = kernel.compute_matrix(Z[rows, :-2], centers) * y[rows, -1:]
                columns = np.hstack([y[rows], H])  # √w·[y, 1, H]
                gram[0, :t] += (columns[:, :t] ** 2).sum(axis=0)
                with limit_blas_threads():
                    gram[1:, :t] += columns[:, t:].T @ columns[:, :t]
                    gram[1:, t:] += columns[:, t:].T @ columns[:, t:]
    return grams


class NystromProblem:
    """Rows of any number, validated on `folds`. The centers are drawn from `candidates`."""

    def __init__(
        self, source: LocalSource, scaling: Scaling, folds: FoldAssignment, candidates: Floats
    ) -> None:
        self.segment_count = folds.segment_count + 1  # the last segment has no rows, and holds K
        self.rows = source.stage_rows(scaling, folds.labels, self.segment_count, np.float64)
        self.folds, self.candidates = folds, candidates
        self.kernel: Kernel | None = None
        self.grams: Grams | None = None

    def get_grams(self, kernel: Kernel) -> Grams:
        """Return the segments' Gram matrices, then K. They are kept until `kernel` changes."""
        if self.grams is None or kernel != self.kernel:
            self.grams = None  # frees the previous matrices first
            self.centers, K = select_independent_centers(kernel, self.candidates)
            t, segment_count = self.rows.extent.target_count, self.segment_count
            if kernel.name == "rbf":
                layer = kernel.build_layer(self.centers)
                matrices = Grams.from_rows(self.rows, layer, segment_count).matrices
            else:
                matrices = accumulate_product_grams(self.rows, kernel, self.centers, segment_count)
            matrices[-1, 2:, t + 1 : t + 1 + len(K)] = K
            self.kernel, self.grams = kernel, Grams(matrices, t)
        return self.grams

    def solve(self, kernel: Kernel, alpha: float, train: Floats | None = None) -> KernelExpansion:
        """Fit on all rows, or on the segments that `train` marks."""
        matrices, t = self.get_grams(kernel)
        counts = np.append(np.ones(len(matrices) - 1) if train is None else train, alpha)
        coef = solve_single(matrices, counts, 0.0, t, len(self.centers))
        return KernelExpansion(kernel, self.centers, coef[:, 1:].copy(), coef[:, 0].copy())

    def predict_out_of_fold(self, kernel: Kernel, alpha: float, rows: RowSample) -> Floats:
        """Predict each of the standardized `rows` by the model that was fitted without its fold."""
        labels = self.folds.labels[rows.row_indices % len(self.folds.labels)]
        outputs, d = np.empty(rows.y.shape), rows.X.shape[1]
        for train, validate in zip(*self.folds.fold_matrices, strict=True):
            is_validation = validate[labels] > 0
            fold_outputs = outputs[is_validation]
            self.solve(kernel, alpha, train).fill_outputs(
                Scaling(np.zeros(d), np.ones(d)), rows.X[is_validation], fold_outputs
            )
            outputs[is_validation] = fold_outputs
        return outputs

    def compute_error(self, kernel: Kernel, alpha: float) -> float:
        """Return the validation RMSE."""
        train, validate = self.folds.fold_matrices
        penalty = np.full((len(train), 1), alpha)
        folds = FoldMatrices(np.hstack([train, penalty]), np.hstack([validate, 0 * penalty]))
        return self.get_grams(kernel).compute_errors(folds, [0.0], len(self.centers))[0]
