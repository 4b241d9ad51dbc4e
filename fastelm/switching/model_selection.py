"""Selection of the number of models.

J decreases with every added model, so it cannot select. Instead, EM refits each candidate as a
mixture of regressions, and the candidate with the lowest penalized likelihood wins:

    -log likelihood + Occam factor + ½·entropy of the assignments + penalty on rare components

The Occam factor is the Laplace approximation that BIC simplifies. It keeps the dependence on the
noise scale, without which many models that interpolate a few rows each would win on small data.

A normal mixture would spend components on the shape of the noise. Here each component has a
two-piece t density, with one scale on each side of its mode, which absorbs heavy tails, skew and
unequal variances. A wide background component absorbs outliers. The entropy term rejects what
remains: components that overlap, and so together describe one regime.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import beta, entr

from fastelm.kernels.runtime.buffers import Floats
from fastelm.switching.alternation import Objective, run_iteration
from fastelm.switching.initialization import find_best_start
from fastelm.switching.noise import NORMAL_MEDIAN_DEVIATION, compute_weighted_quantile
from fastelm.switching.sampling import SampledRows

MAX_MODEL_COUNT = 20
MIN_ROWS_PER_COEFFICIENT = 3
MAX_COUNTS_WITHOUT_IMPROVEMENT = 2
EM_STEP_COUNT = 15
DEGREES_OF_FREEDOM = 5
INITIAL_BACKGROUND_FRACTION = 0.02
MIN_SCALE = 1e-8  # in standardized units; smaller residuals are rounding error
ENTROPY_WEIGHT = 0.5  # at 1, crossing lines in moderate noise count as one
RARE_FRACTION, RARE_PENALTY = 1 / 3, 10.0  # relative to 1/c; for each factor of e below it


class Background(NamedTuple):
    """One wide t distribution around the single-model fit."""

    densities: Floats
    variance: float


class MixtureFit(NamedTuple):
    likelihoods: Floats  # of each row
    densities: Floats  # (c, n): each component's term in the likelihoods
    scales: Floats  # (c,)


def compute_t_density(standardized_squares: Floats) -> Floats:
    """Return Student's t density at the points whose squares are given."""
    nu = DEGREES_OF_FREEDOM
    return (1 + standardized_squares / nu) ** (-(nu + 1) / 2) / (nu**0.5 * beta(0.5, nu / 2))


def estimate_two_piece_scales(
    residuals: Floats, weights: Floats, counts: Floats, prior: float
) -> Floats:
    """Return each component's maximum-likelihood scales above and below its mode, as (2, c, 1).

    One pseudo-row with the residual `prior` keeps a component on few rows from collapsing.
    """
    squares = weights * residuals**2
    sums = np.stack([squares * (residuals > 0), squares * (residuals <= 0)])
    roots = np.cbrt(sums.sum(axis=2, keepdims=True) + prior**2 / 2)
    return roots * np.sqrt(roots.sum(axis=0) / (counts + 1))


def fit_t_mixture(
    rows: SampledRows, coefficients: Floats, alpha: float, background: Background, min_scale: float
) -> MixtureFit:
    """Run EM from `coefficients`, with no scale below `min_scale`."""
    n, c = rows.row_count, len(coefficients)
    weights = rows.raw.weights * (n / rows.total_weight)
    residuals = rows.compute_residuals(coefficients).T
    median = compute_weighted_quantile(np.abs(residuals).min(axis=0), weights, 0.5)
    initial_scale = max(median / NORMAL_MEDIAN_DEVIATION, min_scale)
    scales = np.full((2, c, 1), initial_scale)
    background_fraction = INITIAL_BACKGROUND_FRACTION
    counts = np.full((c, 1), n * (1 - background_fraction) / c)
    for _ in range(EM_STEP_COUNT):
        variances = np.where(residuals > 0, *scales) ** 2
        squares = residuals**2 / variances
        densities = counts / n * compute_t_density(squares) / scales.mean(axis=0)
        likelihoods = densities.sum(axis=0) + background_fraction * background.densities + 1e-300
        posteriors = densities * (weights / likelihoods)
        counts = posteriors.sum(axis=1, keepdims=True)
        background_fraction = 1 - min(counts.sum() / n, 1.0)
        precisions = posteriors * (DEGREES_OF_FREEDOM + 1) / (DEGREES_OF_FREEDOM + squares)
        scales = estimate_two_piece_scales(residuals, precisions, counts, initial_scale)
        scales = np.maximum(scales, min_scale)
        row_weights = precisions * scales.prod(axis=0) / variances * (rows.total_weight / n)
        coefficients = np.concatenate(
            [
                run_iteration(
                    rows.replace_weights(model_weights), Objective(2.0, None, alpha), model
                ).updated[0]
                for model, model_weights in zip(
                    coefficients[:, None, None], row_weights, strict=True
                )
            ]
        )
        residuals = rows.compute_residuals(coefficients).T
    return MixtureFit(likelihoods, densities, scales.mean(axis=0)[:, 0])


def compute_criterion(
    rows: SampledRows, mixture: MixtureFit, rank: int, single_variance: float
) -> float:
    """Return the penalized negative log-likelihood of a fitted mixture."""
    likelihoods, densities, scales = mixture
    weights = rows.raw.weights * (rows.row_count / rows.total_weight)
    totals = densities.sum(axis=0) + 1e-300
    entropy = (weights * totals / likelihoods * entr(densities / totals)).sum()
    counts = (densities * (weights / likelihoods)).sum(axis=1) + 1e-300
    rarity = np.maximum(np.log(RARE_FRACTION * counts.mean() / counts), 0.0).sum()
    prior_variance = single_variance / 2  # of each coefficient around the single model's
    occam_factor = (rank + 1) / 2 * np.log1p(counts * prior_variance / scales**2).sum()
    penalty = occam_factor + ENTROPY_WEIGHT * entropy + RARE_PENALTY * rarity
    return float(penalty - (weights * np.log(likelihoods)).sum())


def fit_background(rows: SampledRows, single_model: Floats) -> Background:
    errors = rows.compute_residuals(single_model)[:, 0] ** 2
    variance = max(np.average(errors, weights=rows.raw.weights), MIN_SCALE**2)
    return Background(compute_t_density(errors / variance) / variance**0.5, variance)


def select_model_count(
    rows: SampledRows, objective: Objective, rank: int, n_init: int | str, rng: np.random.Generator
) -> tuple[Floats, Objective]:
    """Return the result of `find_best_start` for the model count with the lowest criterion."""
    max_count = int(
        np.clip(rows.row_count // (MIN_ROWS_PER_COEFFICIENT * (rank + 1)), 1, MAX_MODEL_COUNT)
    )
    # A narrower component could fit one level of a rounded target, with unbounded likelihood.
    spacings = np.diff(np.unique(rows.raw.y))
    min_scale = max(spacings.min() / 2 if len(spacings) else 0.0, MIN_SCALE)
    candidates = [find_best_start(rows, objective, 1, n_init, rng)]
    background, scores = fit_background(rows, candidates[0][0]), []
    while True:
        mixture = fit_t_mixture(rows, candidates[-1][0], objective.alpha, background, min_scale)
        scores.append(compute_criterion(rows, mixture, rank, background.variance))
        best_index = int(np.argmin(scores))
        if len(scores) >= min(max_count, best_index + 1 + MAX_COUNTS_WITHOUT_IMPROVEMENT):
            return candidates[best_index]
        candidates.append(find_best_start(rows, objective, len(scores) + 1, n_init, rng))
