"""A complete FCR fit: select a start on a small sample, converge on all rows, and fit the gate."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastelm.data.fold_selection import select_default_folds
from fastelm.data.source import RowSelection
from fastelm.kernels.runtime.blas import limit_blas_threads
from fastelm.kernels.runtime.buffers import Floats
from fastelm.kernels.runtime.memory import check_memory_available
from fastelm.progress import log_duration
from fastelm.switching.alternation import Objective, run_to_convergence
from fastelm.switching.gate import compute_discriminant
from fastelm.switching.initialization import find_best_start
from fastelm.switching.memberships import compute_model_memberships, compute_noise_memberships
from fastelm.switching.model_selection import MAX_MODEL_COUNT, select_model_count
from fastelm.switching.pca import Whitening
from fastelm.switching.sampling import FullRows, SampledRows, count_weighted_rows, subsample_rows
from fastelm.switching.shrinkage import GatedPredictor, PredictorProblem, fit_predictor

START_ROWS_PER_COEFFICIENT, GATE_ROWS_PER_COEFFICIENT = 10, 500
MIN_START_ROWS, MIN_GATE_ROWS = 2000, 20_000
MAX_SAMPLE_ELEMENTS = 1 << 23
MIN_VARIANCE = 1e-9  # directions with less variance are whitened only in part


class SwitchingSettings(NamedTuple):
    n_models: int | str
    objective: Objective
    gate: str
    n_init: int | str
    tol: float
    max_iter: int


class SwitchingResult(NamedTuple):
    """A fit in standardized units."""

    coefficients: Floats
    sigma: float
    history: list[float]
    has_converged: bool
    centers: Floats
    predictor: GatedPredictor | None


class ModelSummary(NamedTuple):
    inlier_weights: Floats  # of each row, in [0, 1]
    centers: Floats  # Σuᵐx / Σuᵐ of each model
    proportions: Floats  # each model's fraction of the rows


def check_row_count(selection: RowSelection, n_models: int, rank: int, alpha: float) -> None:
    row_count, min_row_count = count_weighted_rows(selection), n_models * (1 if alpha else rank + 1)
    if row_count < min_row_count:
        raise ValueError(
            f"{n_models} models of {rank + 1} independent coefficients each need at least "
            f"{min_row_count} rows, but n_samples={row_count}. Use fewer models or features, "
            "or alpha > 0."
        )


def check_fit_memory(n_models: int, column_count: int) -> None:
    byte_count = 8 * 24 * n_models * column_count**2  # 8 starts, with 3 copies of each Gram matrix
    description = f"A fit of {n_models} models with {column_count - 1} coefficients"
    check_memory_available(byte_count, description, "Use fewer models or features")


def summarize_models(rows: SampledRows, objective: Objective, coefficients: Floats) -> ModelSummary:
    errors, weights = rows.compute_residuals(coefficients) ** 2, rows.raw.weights
    memberships = compute_model_memberships(errors, objective)
    model_weights = memberships**objective.m * weights[:, np.newaxis]
    with limit_blas_threads():
        centers = model_weights.T @ rows.raw.X / (model_weights.sum(axis=0)[:, np.newaxis] + 1e-300)
        proportions = weights @ memberships / rows.total_weight
    inlier_weights = np.ones(rows.row_count)
    if objective.robust:
        inlier_weights = (1 - compute_noise_memberships(errors, objective._replace(m=2.0))) ** 2
    return ModelSummary(inlier_weights, centers, proportions)


def fit_switching(
    rows: FullRows,
    inputs: FullRows,
    settings: SwitchingSettings,
    seed: int,
    report: Callable[[float], None],
) -> SwitchingResult:
    """Fit FCR on `rows`, and the gate's linear term on `inputs`.

    Both are the user's rows for FCR. For CHS-FCR, the features of `rows` are the components.
    """
    n_models, objective, gate, n_init, tol, max_iter = settings
    rng, column_count = np.random.default_rng(seed), rows.selection.X.shape[1] + 2
    model_count = MAX_MODEL_COUNT // 2 if isinstance(n_models, str) else n_models
    check_fit_memory(model_count, column_count)
    size = model_count * column_count
    start_row_count = max(START_ROWS_PER_COEFFICIENT * size, MIN_START_ROWS)
    gate_row_count = max(GATE_ROWS_PER_COEFFICIENT * size, MIN_GATE_ROWS)
    gate_row_count = min(gate_row_count, MAX_SAMPLE_ELEMENTS // column_count)
    with log_duration("FCR initialization"):
        selection = subsample_rows(rows.selection, max(gate_row_count, start_row_count), rng)
        sample = rows.read_sample(selection)
        whitening = Whitening.from_rows(*sample.raw[:3:2], MIN_VARIANCE + objective.alpha)
        rank, start_rows = len(whitening.deviations), sample.draw_sample(start_row_count, rng)
        if isinstance(n_models, str):
            coefficients, objective = select_model_count(start_rows, objective, rank, n_init, rng)
        else:
            check_row_count(rows.selection, n_models, rank, objective.alpha)
            coefficients, objective = find_best_start(start_rows, objective, n_models, n_init, rng)
    with log_duration(f"FCR alternation of {len(coefficients)} models on {rows.row_count:,} rows"):
        if rows.row_count > 2 * sample.row_count:  # most of the iterations can run on the sample
            sample_tol = 0.1 / sample.row_count
            coefficients, *_ = run_to_convergence(
                sample, objective, coefficients, sample_tol, max_iter
            )
        all_rows = sample if rows.row_count <= gate_row_count else rows
        coefficients, history, has_converged = run_to_convergence(
            all_rows, objective, coefficients, tol, max_iter, report
        )
    coefficients = coefficients[np.argsort(coefficients[:, 1], kind="stable")]
    summary, predictor = summarize_models(sample, objective, coefficients), None
    if gate == "learned":
        with log_duration("FCR gate"):
            sampled_inputs = inputs.selection._replace(
                indices=selection.indices, weights=selection.weights
            )
            scores = compute_discriminant(whitening.transform(summary.centers), summary.proportions)
            problem = PredictorProblem(
                sampled_inputs,
                inputs.scaling,
                SampledRows.from_arrays(whitening.transform(sample.raw.X), *sample.raw[1:3]),
                *select_default_folds(inputs.source, 2 * size),
                objective,
                np.vstack([whitening.transform_coefficients(coefficients), scores]),
                is_bounded=inputs is not rows,
            )
            predictor = fit_predictor(problem, summary.inlier_weights)
            mixture = whitening.restore_coefficients(predictor.mixture)
            predictor = predictor._replace(mixture=mixture)
    sigma = float(objective.sigma)
    return SwitchingResult(coefficients, sigma, history, has_converged, summary.centers, predictor)
