"""The linear term: minimize Σw·‖y - b - Z·v‖² + α‖v‖² on standardized columns, with α validated.

One eigendecomposition of a covariance matrix gives the solution for every α and every target. With
more features than rows, Z is first projected on an orthonormal basis of its rows, which changes no
solution and avoids the d x d matrix.
"""

import math
from typing import NamedTuple

import numpy as np

from fastelm.data.fold_selection import FoldStrategy
from fastelm.data.folds import TRAIN, FoldAssignment, build_k_fold
from fastelm.data.sampling import gather_spaced_rows
from fastelm.data.source import Source
from fastelm.elm.linear_residuals import FoldFit, compute_residual_selection, predict_linear
from fastelm.kernels.runtime.blas import limit_blas_threads
from fastelm.kernels.runtime.buffers import Floats, Integers
from fastelm.kernels.staging.blocks import Blocks, Scaling

RELATIVE_ALPHAS = np.logspace(-12, 4, 33)  # times the power of ten nearest to the total weight
MAX_LEAVE_ONE_OUT_ROWS = 2000  # the rows that are left out in turn; the fit uses all
MAX_VALIDATED_TARGETS = 64
MAX_MATRIX_ELEMENTS = 1 << 26  # of the basis, and of all segments' Gram matrices
MAX_REUSED_ELEMENTS = 1 << 22  # of Gram matrices that are divided by segment only for `refit`
MIN_EIGENVALUE_RATIO = 1e-13  # smaller eigenvalues are rounding error
MIN_DAMPED_VARIANCE = 0.3  # of a principal component; a standardized feature has 1
MAX_LEVERAGE = 1 - 1e-9  # above it, the leave-one-out formula cancels


class RidgePath(NamedTuple):
    """The ridge solutions for all α, in the eigenbasis of the centered inputs' Gram matrix."""

    weight: float
    input_mean: Floats
    target_mean: Floats
    eigenvalues: Floats
    eigenvectors: Floats
    correlations: Floats  # (eigenvectors, targets)

    @classmethod
    def from_gram(cls, gram: Floats) -> RidgePath:
        """Decompose `gram` = Σw·[z, 1]ᵀ[z, 1, y]."""
        rank, weight = len(gram) - 1, gram[-1, len(gram) - 1]
        means = gram[-1] / weight
        centered = gram[:-1] - np.outer(gram[:-1, rank], means)
        eigenvalues, eigenvectors = decompose_gram(centered[:, :rank])
        correlations = eigenvectors.T @ centered[:, rank + 1 :]
        return cls(weight, means[:rank], means[rank + 1 :], eigenvalues, eigenvectors, correlations)

    def solve(self, alpha: float, min_divisor: float = 0.0) -> Floats:
        """Return [v; b], with one column for each target. `min_divisor` bounds eigenvalue + α."""
        divisors = np.maximum(self.eigenvalues + alpha, min_divisor)
        slopes = self.eigenvectors @ (self.correlations / divisors[:, np.newaxis])
        return np.vstack([slopes, self.target_mean - self.input_mean @ slopes])

    def compute_fold_losses(self, gram: Floats, alphas: Floats) -> Floats:
        """Compute Σw·r² - Σw·y² for each α, on the validation rows whose Gram matrix is given."""
        size, targets = len(gram), select_targets(len(self.target_mean))
        directions = np.vstack([self.eigenvectors, -self.input_mean @ self.eigenvectors])
        inverses = 1 / np.add.outer(alphas, self.eigenvalues)
        coefs = directions @ (inverses[..., np.newaxis] * self.correlations[:, targets])
        coefs[:, -1] += self.target_mean[targets]
        return (coefs * (gram[:, :size] @ coefs - 2 * gram[:, size:][:, targets])).sum(axis=(1, 2))

    def compute_leave_one_out_residuals(
        self, Z: Floats, y: Floats, weights: Floats, alphas: Floats
    ) -> Floats:
        """Compute the training rows' leave-one-out residuals, as (α, row, validated target)."""
        targets = select_targets(y.shape[1])
        components = (Z - self.input_mean) @ self.eigenvectors
        inverses = 1 / np.add.outer(alphas, self.eigenvalues)
        coefs = inverses[:, np.newaxis] * self.correlations[:, targets].T
        fitted = np.tensordot(coefs, components.T, 1)
        residuals = np.subtract((y - self.target_mean)[:, targets].T, fitted, out=fitted)
        divisors = inverses @ (-weights[:, np.newaxis] * components**2).T
        divisors += 1 - weights / self.weight  # 1 - leverage
        divisors[divisors <= 1 - MAX_LEVERAGE] = np.nan
        residuals /= divisors[:, np.newaxis]
        return residuals.mT


class SegmentGrams(NamedTuple):
    """The result of `compute_linear_grams`, with the rows and the segment labels that it read."""

    matrices: Floats
    source: Source
    labels: Integers

    def map_segments(self, source: Source, folds: FoldAssignment) -> Integers | None:
        """Return the segment of `folds` that contains each of these, or None if one is divided."""
        if source is not self.source or len(folds.labels) != len(self.labels):
            return None
        segments = np.zeros(len(self.matrices), np.intp)
        segments[self.labels] = folds.labels
        return segments if np.array_equal(segments[self.labels], folds.labels) else None


class LinearTerm(NamedTuple):
    """A ridge regression with a validated penalty, on the columns standardized by `scaling`."""

    coef: Floats  # [b, v] for each target
    undamped_coef: Floats
    scaling: Scaling
    relative_alpha: float  # α divided by the total weight
    basis: Floats | None  # (features, rank); None is the identity
    path: RidgePath  # on all training rows
    grams: SegmentGrams
    min_variance: float = 0.0

    @property
    def residual_scale(self) -> float:
        """The RMS of the standardized residuals on all training rows."""
        variances = self.path.eigenvalues / self.path.weight
        divisors = np.maximum(variances + self.relative_alpha, self.min_variance)
        squares = np.square(self.path.correlations / self.path.weight).mean(axis=1)
        return math.sqrt(max(1 - np.sum(squares * (2 * divisors - variances) / divisors**2), 0.0))

    def damp(self) -> LinearTerm:
        """Shrink the slopes along the principal components below `MIN_DAMPED_VARIANCE`.

        Where the target is nonlinear, a ridge imitates that with large, cancelling slopes on
        correlated features, which a network on its residuals would have to undo.
        """
        return self._replace(min_variance=MIN_DAMPED_VARIANCE).solve(self.path)

    def refit(self, source: Source, folds: FoldAssignment) -> list[LinearTerm]:
        """Fit with the same penalty on the training rows of each fold."""
        grams, train = self.grams.matrices, folds.fold_matrices.train
        if (segments := self.grams.map_segments(source, folds)) is None:
            grams = compute_linear_grams(source, self.scaling, folds, self.basis)
        else:
            train = train[:, segments]
        with limit_blas_threads():
            return [self.solve(RidgePath.from_gram(np.tensordot(row, grams, 1))) for row in train]

    def solve(self, path: RidgePath) -> LinearTerm:
        def solve_coef(min_variance: float) -> Floats:
            solution = path.solve(self.relative_alpha * path.weight, min_variance * path.weight)
            slopes = solution[:-1] if self.basis is None else self.basis @ solution[:-1]
            return np.ascontiguousarray(np.vstack([solution[-1], slopes]).T)

        with limit_blas_threads():
            coef = solve_coef(self.min_variance)
            undamped_coef = solve_coef(0.0) if self.min_variance else coef
        return self._replace(coef=coef, undamped_coef=undamped_coef)

    def predict(self, X: Floats) -> Floats:
        """Predict the targets of the dense rows X, in their original units."""
        return predict_linear(X, self.coef, self.scaling)

    def subtract_from(self, source: Source, assignments: list[FoldAssignment]) -> Source:
        """Return `source` with the residuals as its targets.

        The validation rows of each fold in `assignments` use a fit on that fold's training rows.
        """
        fold_fits = [
            FoldFit(term.coef, folds.labels, validate > 0)
            for folds in assignments
            for term, validate in zip(
                self.refit(source, folds), folds.fold_matrices.validate, strict=True
            )
        ]
        return source.map_selections(compute_residual_selection, self.coef, self.scaling, fold_fits)


def select_targets(target_count: int) -> slice:
    """Select the evenly spaced targets on which α is validated."""
    return slice(None, None, math.ceil(target_count / MAX_VALIDATED_TARGETS))


def decompose_gram(gram: Floats) -> tuple[Floats, Floats]:
    """Return the eigenvalues above rounding error, and their eigenvectors as columns."""
    eigenvalues, eigenvectors = np.linalg.eigh(gram)
    is_significant = eigenvalues > MIN_EIGENVALUE_RATIO * eigenvalues.max(initial=0.0)
    return eigenvalues[is_significant], eigenvectors[:, is_significant]


def standardize(values: Floats, scaling: Scaling, columns: slice) -> Floats:
    standardized = np.subtract(values, scaling.mean[columns], order="C")
    standardized /= scaling.scale[columns]
    return standardized


def build_row_basis(source: Source, scaling: Scaling, segment_count: int) -> Floats | None:
    """Return an orthonormal basis of the standardized rows, or None if the features are fewer.

    If both are too many for `MAX_MATRIX_ELEMENTS`, the basis spans evenly spaced rows only.
    """
    n, d = source.row_count, source.feature_count
    max_rank = math.isqrt(MAX_MATRIX_ELEMENTS // max(segment_count, 4))
    if d <= min(n, max_rank):
        return None
    rank = min(n, max_rank, max(MAX_MATRIX_ELEMENTS // d, 256))
    Z = standardize(gather_spaced_rows(source, rank).X, scaling, slice(d))
    with limit_blas_threads():
        eigenvalues, eigenvectors = decompose_gram(Z @ Z.T)
        return Z.T @ (eigenvectors / np.sqrt(eigenvalues))


def accumulate_linear_grams(blocks: Blocks, basis: Floats | None, shape: tuple[int, ...]) -> Floats:
    grams, size = np.zeros(shape), shape[1]
    for inputs, targets, bounds in blocks:
        with limit_blas_threads():
            design = inputs[:, :-1]
            if basis is not None:
                design = np.column_stack([inputs[:, :-2] @ basis, inputs[:, -2]])
            design *= targets[:, -1:]  # in place: the staged block is not cached
            for segment in np.flatnonzero(np.diff(bounds)):
                rows = slice(bounds[segment], bounds[segment + 1])
                grams[segment, :, :size] += design[rows].T @ design[rows]
                grams[segment, :, size:] += design[rows].T @ targets[rows, :-1]
    return grams


def compute_linear_grams(
    source: Source, scaling: Scaling, folds: FoldAssignment, basis: Floats | None
) -> Floats:
    """Compute Σw·[z, 1]ᵀ[z, 1, y] on each segment, with z in the coordinates of `basis`."""
    size = 1 + (source.feature_count if basis is None else basis.shape[1])
    rows = source.stage_rows(scaling, folds.labels, folds.segment_count, np.float64)
    shape = (folds.segment_count, size, size + source.target_count)
    return rows.sum_blocks(accumulate_linear_grams, basis, shape)


def fit_linear_term(
    source: Source, scaling: Scaling, folds: FoldAssignment, strategy: FoldStrategy
) -> LinearTerm:
    """Fit a ridge regression whose penalty minimizes the validation error.

    Parameters
    ----------
    source : Source
        The rows.
    scaling : Scaling
        The standardization of [X, y].
    folds : FoldAssignment
        The folds that select the penalty.
    strategy : str
        How `folds` were built. Leave-one-out replaces "interleaved" folds. It also replaces
        "contiguous" ones, because a level shift between blocks favors too large a penalty.
        "external" validation rows are not trained on.

    Returns
    -------
    LinearTerm
        The fit on all training rows.

    Examples
    --------
    >>> from fastelm.data.source import LocalSource
    >>> from fastelm.data.scaling import compute_scaling
    >>> X = np.random.default_rng(0).normal(size=(50, 2))
    >>> source = LocalSource.from_arrays(X, 1 + X @ [2, -3])
    >>> term = fit_linear_term(source, compute_scaling(source), build_k_fold(5), "interleaved")
    >>> term.predict(np.array([[10.0, 0.0]])).round(3)
    array([[21.]])
    """
    sample = None
    if strategy in ("interleaved", "contiguous"):
        row_count = max(MAX_MATRIX_ELEMENTS // (16 * source.feature_count), 256)
        sample = gather_spaced_rows(source, row_count := min(row_count, MAX_LEAVE_ONE_OUT_ROWS))
        if len(sample.X) < min(row_count, source.row_count) / 4:  # most rows have no weight
            sample = None
    size = 1 + min(source.feature_count, source.row_count)
    element_count = folds.segment_count * size * (size + source.target_count)
    if sample is not None and element_count > MAX_REUSED_ELEMENTS:
        folds = build_k_fold(1)
    basis = build_row_basis(source, scaling, folds.segment_count)
    grams = compute_linear_grams(source, scaling, folds, basis)
    with limit_blas_threads():
        path = RidgePath.from_gram(grams[TRAIN] if strategy == "external" else grams.sum(axis=0))
        alphas = RELATIVE_ALPHAS * 10.0 ** round(math.log10(path.weight))
        losses = np.zeros(len(alphas))
        if sample is not None:
            Z = standardize(sample.X, scaling, slice(source.feature_count))
            y = standardize(sample.y, scaling, slice(source.feature_count, None))
            Z = Z if basis is None else Z @ basis
            residuals = path.compute_leave_one_out_residuals(Z, y, sample.weights, alphas)
            losses = np.nan_to_num(
                np.einsum("ijk,ijk->ij", residuals, residuals) @ sample.weights, nan=np.inf
            )
        else:
            for train, validate in zip(*folds.fold_matrices, strict=True):
                if (train_gram := np.tensordot(train, grams, 1))[-1, len(train_gram) - 1] > 0:
                    validation_gram = np.tensordot(validate, grams, 1)
                    fold_path = RidgePath.from_gram(train_gram)
                    losses += fold_path.compute_fold_losses(validation_gram, alphas)
        alpha = alphas[::-1][losses[::-1].argmin()]  # the largest among ties
    unsolved, segment_grams = np.empty(0), SegmentGrams(grams, source, folds.labels)
    term = LinearTerm(unsolved, unsolved, scaling, alpha / path.weight, basis, path, segment_grams)
    return term.solve(path)
