"""The predictor: the gated mixture, shrunk toward a global linear fit as validation demands.

    ŷ = linear(x) + s·(mixture(x) - linear(x))        0 ≤ s ≤ 1

The linear fit is a cross-validated ridge regression. s is 0 unless the mixture's out-of-fold
deviations from it explain its residuals significantly: a model that was fitted to a few rows can be
far off outside their range, where validation rows are too rare to show it.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastelm.data.duplicates import compute_fingerprints
from fastelm.data.fold_selection import FoldStrategy
from fastelm.data.folds import FoldAssignment
from fastelm.data.source import LocalSource, RowSelection
from fastelm.elm.linear_term import fit_linear_term
from fastelm.elm.shrinkage import estimate_shrinkage
from fastelm.kernels.runtime.buffers import Floats, Integers
from fastelm.kernels.staging.blocks import Scaling
from fastelm.switching.alternation import Objective, run_iteration
from fastelm.switching.gate import predict_mixture, train_mixture, train_with_early_stopping
from fastelm.switching.sampling import SampledRows

# On heavy-tailed features, a few high-leverage rows can make the slope s look precise.
MIN_EVIDENCE, CONCLUSIVE_EVIDENCE = 2.5, 4.0
MIN_VALIDATION_ROWS = 1000  # with fewer, an inconclusive fold is followed by the next
FULL_REFIT_ROWS = 1000  # with more, the validation rows add less and the refit takes fewer steps
RANGE_MARGIN = 1.5  # deviation_range relative to the range of the linear fit's residuals
DEVIATION_DECAY = 1.0
BLOCKS_PER_FOLD = 2  # of serially dependent rows, treated as independent of each other
OUTLIER_WEIGHT = 0.25  # the inlier weight of a row whose noise membership is ½


class GatedPredictor(NamedTuple):
    """The terms of ŷ in standardized units."""

    linear_coefficients: Floats  # of [y, 1, x], like a row of `mixture`
    mixture: Floats
    shrinkage: float
    deviation_range: Floats


def limit_deviations(deviations: Floats, deviation_range: Floats, decay: float) -> Floats:
    """Clip the deviations, and move them toward 0 by `decay` times the excess.

    A deviation far beyond any training residual is an extrapolation artifact, and the linear fit is
    a better prediction there than the limit of the range.
    """
    clipped = deviations.clip(*deviation_range)
    magnitudes = np.abs(clipped) - decay * np.abs(deviations - clipped)
    return np.copysign(np.maximum(magnitudes, 0.0), clipped)


class PredictorProblem(NamedTuple):
    """A row sample, as the user's rows for the linear fit and as whitened rows for the mixture."""

    inputs: RowSelection
    scaling: Scaling  # of `inputs`
    rows: SampledRows
    folds: FoldAssignment
    fold_strategy: FoldStrategy
    objective: Objective
    initial_mixture: Floats
    is_bounded: bool  # whether the deviations pass through `limit_deviations`

    def get_fold_labels(self) -> Integers:
        chunks = LocalSource([self.inputs]).iterate_chunks()
        return np.concatenate([chunk.get_segments(self.folds.labels) for chunk in chunks])

    def estimate_shrinkage(
        self, residuals: Floats, deviations: Floats, weights: Floats, is_validated: Floats
    ) -> float:
        """Estimate s on the validated rows, with those that depend on each other in one cluster."""
        clusters, is_serial = None, self.fold_strategy == "contiguous"
        if is_serial:
            clusters = (
                np.arange(len(weights)) * BLOCKS_PER_FOLD * self.folds.segment_count // len(weights)
            )
        elif self.fold_strategy == "grouped":
            chunks = LocalSource([self.inputs]).iterate_chunks()
            clusters = np.concatenate([compute_fingerprints(chunk.read()[0]) for chunk in chunks])
        if clusters is not None:
            clusters = np.unique_inverse(clusters[is_validated]).inverse_indices
        residuals, deviations = (array[is_validated, None] for array in (residuals, deviations))
        weights = weights[is_validated]
        return estimate_shrinkage(residuals, deviations, weights, clusters, is_serial).item()

    def fit_linear(self, weights: Floats) -> tuple[Floats, Floats]:
        """Return the linear fit's coefficients and its standardized predictions for the rows."""
        source = LocalSource([self.inputs._replace(weights=weights)])
        term = fit_linear_term(source, self.scaling, self.folds, self.fold_strategy)
        fitted = np.concatenate(
            [term.predict(chunk.read()[0]) for chunk in source.iterate_chunks()]
        )
        mean, scale = (array[-1] for array in self.scaling)
        return np.append(-1.0, term.coef[0]), (fitted[:, 0] - mean) / scale

    def build_prior(self, rows: SampledRows) -> Floats:
        """Refit the initial experts on `rows` alone: FCR fitted them to validation rows too."""
        experts, scores = np.split(self.initial_mixture, 2)
        alpha = self.objective.sigma**2 * rows.total_weight / rows.row_count  # a unit normal prior
        iterate = run_iteration(rows, self.objective._replace(alpha=alpha), experts[np.newaxis])
        return np.vstack([iterate.updated[0], scores])


class Candidate(NamedTuple):
    """A predictor whose mixture has not yet been trained on its validation rows."""

    predictor: GatedPredictor
    rows: SampledRows
    step_count: int
    error: float  # absolute, under the user's sample weights


class FoldResult(NamedTuple):
    is_validation: Floats  # a mask of the rows
    outputs: Floats  # on those rows
    mixture: Floats
    step_count: int


def iterate_fold_results(problem: PredictorProblem, rows: SampledRows) -> Iterator[FoldResult]:
    """Train without each fold, starting from the last.

    Only the first result stops early on its validation rows. The others reuse its step count.
    """
    labels, step_count = problem.get_fold_labels(), None
    folds = np.flatnonzero(np.bincount(labels, rows.raw.weights))
    for fold in folds[::-1] if len(folds) > 1 else []:
        is_validation = labels == fold
        training_rows, validation_rows = rows.select(~is_validation), rows.select(is_validation).raw
        prior = problem.build_prior(training_rows)
        if step_count is None:
            mixture, step_count = train_with_early_stopping(
                training_rows.raw, validation_rows, prior
            )
        else:
            mixture = train_mixture(training_rows.raw, prior, prior, step_count)
        yield FoldResult(
            is_validation, predict_mixture(validation_rows.X, mixture), mixture, step_count
        )


def compute_evidence(products: Floats) -> float:
    """Return a z-statistic for a positive mean, to which no single row can add more than 1."""
    return float(products.sum() / (np.sqrt((products**2).sum()) + 1e-300))


def validate_candidate(problem: PredictorProblem, weights: Floats) -> Candidate:
    """Fit the linear term and the mixture with these row weights, and estimate s."""
    rows, is_serial = problem.rows.replace_weights(weights), problem.fold_strategy == "contiguous"
    linear_coefficients, linear_outputs = problem.fit_linear(weights)
    residuals = rows.raw.y[:, 0] - linear_outputs
    deviation_range = RANGE_MARGIN * np.array([residuals.min(), residuals.max()])
    deviations, is_validated = np.zeros(len(weights)), np.zeros(len(weights), bool)
    first, shrinkage = None, 0.0
    for result in iterate_fold_results(problem, rows):
        first, mask = first or result, result.is_validation
        deviations[mask] = result.outputs - linear_outputs[mask]
        if problem.is_bounded:
            deviations[mask] = limit_deviations(deviations[mask], deviation_range, DEVIATION_DECAY)
        is_validated |= mask
        products = weights * residuals * deviations
        # In a log only the last block is a forecast, so the mixture must reduce the error there.
        if is_serial and result is first and (2 * products - weights * deviations**2).sum() < 0:
            break
        evidence, shrinkage = compute_evidence(products), 0.0
        if evidence > MIN_EVIDENCE:
            shrinkage = problem.estimate_shrinkage(residuals, deviations, weights, is_validated)
        is_conclusive = shrinkage == 1 and evidence > CONCLUSIVE_EVIDENCE
        if (is_conclusive or is_validated.sum() >= MIN_VALIDATION_ROWS) and not is_serial:
            break
    errors = problem.rows.raw.weights * np.abs(residuals - shrinkage * deviations)
    if first is None:
        first = FoldResult(is_validated, deviations, problem.initial_mixture, 0)
    predictor = GatedPredictor(linear_coefficients, first.mixture, shrinkage, deviation_range)
    return Candidate(predictor, rows, first.step_count, errors[first.is_validation].sum())


def fit_predictor(problem: PredictorProblem, inlier_weights: Floats) -> GatedPredictor:
    """Fit the predictor, with and without the outliers if `inlier_weights` marks any.

    Rows that no single model explains may still be explained by a mixture. So the absolute
    validation error decides; true outliers add the same amount to both errors.
    """
    weightings = [problem.rows.raw.weights * inlier_weights]
    if inlier_weights.min() < OUTLIER_WEIGHT:
        weightings.append(problem.rows.raw.weights)
    candidates = [validate_candidate(problem, weights) for weights in weightings]
    predictor, rows, step_count, _ = min(candidates, key=lambda candidate: candidate.error)
    if not predictor.shrinkage:
        return predictor
    step_count = round(step_count * min(FULL_REFIT_ROWS / rows.row_count, 1.0) ** 0.5)
    mixture = train_mixture(rows.raw, problem.build_prior(rows), predictor.mixture, step_count)
    return predictor._replace(mixture=mixture)
