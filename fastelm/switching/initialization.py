"""Multi-start initialization. J has many local optima, such as two curves swapped at a crossing.

Models fitted to small row subsets compete by successive halving: all take some iterations, and the
best quarter continues, without duplicates. Perturbed copies of the best start then compete too.
"""

from itertools import islice

import numpy as np

from fastelm.kernels.fcr.gram import compute_partition_grams
from fastelm.kernels.fcr.refit import refit_models
from fastelm.kernels.runtime.buffers import Floats
from fastelm.kernels.staging.row_tiles import TARGET
from fastelm.switching.alternation import (
    ROUNDING_ERROR,
    Iterate,
    Objective,
    iterate_alternation,
    run_iteration,
    run_to_convergence,
)
from fastelm.switching.noise import compute_weighted_quantile, estimate_noise_scale
from fastelm.switching.sampling import SampledRows, select_rows_by_quantile

FIRST_ROUND_STEP_COUNT = 6
STEP_FLOP_BUDGET = 3e8  # for one iteration of all the starts
MIN_START_COUNT, STARTS_PER_COEFFICIENT = 8, 32
HALVING_TOL, HALVING_MAX_ITER = 1e-4, 100
SAME_OPTIMUM_TOL = 1e-3  # starts with a smaller relative difference in J are duplicates
SPLIT_STEP = 0.1
TRIMMED_FRACTION = 0.3
TRIMMED_STEP_COUNT = 10


def count_starts(rows: SampledRows, n_models: int) -> int:
    """Return a start count proportional to the coefficient count, within `STEP_FLOP_BUDGET`."""
    flops = (rows.row_count + 200) * n_models * (rows.column_count + 16) ** 2
    requested = STARTS_PER_COEFFICIENT * n_models * (rows.column_count - 1)
    return max(min(requested, int(STEP_FLOP_BUDGET / flops)), MIN_START_COUNT)


def fit_row_subsets(
    rows: SampledRows,
    subset_count: int,
    probabilities: Floats,
    alpha: float,
    rng: np.random.Generator,
) -> Floats:
    """Fit one linear model to each of `subset_count` minimal row subsets."""
    subset_size = rows.column_count
    indices = select_rows_by_quantile(probabilities, rng.random(subset_count * subset_size))
    subsets = rows.select(indices).raw._replace(weights=rows.raw.weights[:0])
    zero_models = np.zeros((subset_count, 1, rows.column_count))
    zero_models[..., TARGET] = -1.0
    grams, _ = compute_partition_grams(
        [subsets], zero_models[:1], 2.0, None, np.zeros(1), partition_count=subset_count
    )
    return refit_models(grams[0], zero_models, alpha * subset_size / rows.total_weight)[:, 0]


def run_successive_halving(
    rows: SampledRows, objective: Objective, starts: Floats
) -> tuple[Floats, float]:
    """Return the best start's converged coefficients and its J."""
    step_count = FIRST_ROUND_STEP_COUNT
    while len(starts) > 1:
        best: Iterate = next(
            islice(iterate_alternation(rows, objective, starts), step_count - 1, None)
        )
        order = np.argsort(best.objectives, kind="stable")[: -(-len(starts) // 4)]
        levels = (
            np.log(best.objectives[order] + ROUNDING_ERROR * rows.total_weight) // SAME_OPTIMUM_TOL
        )
        starts = best.updated[order[np.unique(levels, return_index=True)[1]]]
        step_count += FIRST_ROUND_STEP_COUNT // 2
    coefficients, history, _ = run_to_convergence(
        rows, objective, starts[0], HALVING_TOL, HALVING_MAX_ITER
    )
    return coefficients, history[-1]


def generate_perturbed_starts(
    rows: SampledRows,
    coefficients: Floats,
    start_count: int,
    alpha: float,
    rng: np.random.Generator,
) -> Floats:
    """Return copies of `coefficients`, each with one model replaced by a fit to high-error rows.

    The model whose removal costs least is the most likely to be replaced. Half of the replacements
    start near a model with high-error rows, which may be covering two regimes.
    """
    errors, weights = rows.compute_residuals(coefficients) ** 2, rows.raw.weights
    smallest, second_smallest = np.sort(errors, axis=1)[:, [0, min(1, len(coefficients) - 1)]].T
    nearest_models = errors.argmin(axis=1)
    removal_costs = np.bincount(
        nearest_models, weights * (second_smallest - smallest), len(coefficients)
    )
    probabilities = weights * (
        np.minimum(smallest, compute_weighted_quantile(smallest, weights, 0.95)) + 1e-100
    )
    starts = np.repeat(coefficients[np.newaxis], start_count, axis=0)
    replaced = np.argsort(removal_costs, kind="stable")[
        (rng.geometric(0.4, start_count) - 1) % len(coefficients)
    ]
    replacements = fit_row_subsets(rows, start_count, probabilities, alpha, rng)
    split = coefficients[
        nearest_models[select_rows_by_quantile(probabilities, rng.random(start_count // 2))]
    ]
    replacements[: len(split)] = split + SPLIT_STEP * (replacements[: len(split)] - split)
    starts[range(start_count), replaced] = replacements
    return starts


def run_trimmed_iterations(
    rows: SampledRows, alpha: float, starts: Floats
) -> tuple[Floats, Floats]:
    """Iterate the starts without a known σ, and return them with their trimmed errors.

    Each start's δ adapts so that a fixed fraction of the rows is noise: this is Rousseeuw and
    Yohai's S-estimator. δ starts large and decreases as the residuals do.
    """
    objective = Objective(2.0, "noise", alpha, np.full(len(starts), 0.1))
    for _ in range(TRIMMED_STEP_COUNT):
        _, objectives, starts = run_iteration(rows, objective, starts)
        growth = objectives / (TRIMMED_FRACTION * rows.total_weight * objective.level)
        objective = objective._replace(sigma=np.maximum(objective.sigma * growth**0.5, 1e-15))
    return starts, objectives


def find_best_start(
    rows: SampledRows,
    objective: Objective,
    n_models: int,
    n_init: int | str,
    rng: np.random.Generator,
) -> tuple[Floats, Objective]:
    """Return the best coefficients found, and `objective` with the σ of their residuals."""
    start_count = count_starts(rows, n_models) if isinstance(n_init, str) else int(n_init)
    start_count = start_count if objective.robust or n_models > 1 else 1
    starts = fit_row_subsets(rows, start_count * n_models, rows.raw.weights, objective.alpha, rng)
    starts = starts.reshape(start_count, n_models, -1)
    if objective.robust:
        starts, trimmed_errors = run_trimmed_iterations(rows, objective.alpha, starts)
        objective = objective._replace(
            sigma=estimate_noise_scale(rows, starts[trimmed_errors.argmin()])
        )
    coefficients, value = run_successive_halving(rows, objective, starts)
    failure_count = 0
    for _ in range(3 * n_models if start_count > 1 else 0):
        perturbed_starts = generate_perturbed_starts(
            rows, coefficients, -(-start_count // 2), objective.alpha, rng
        )
        candidate, candidate_value = run_successive_halving(rows, objective, perturbed_starts)
        improvement = value - candidate_value
        if improvement > 0:
            coefficients, value = candidate, candidate_value
        failure_count = 0 if improvement > SAME_OPTIMUM_TOL * value else failure_count + 1
        if failure_count > n_models // 4:
            break
    return coefficients, objective._replace(sigma=estimate_noise_scale(rows, coefficients))
