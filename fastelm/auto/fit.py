"""The AutoELM algorithm: select configurations, train the members, and merge them."""

import math
import time
from typing import Any, NamedTuple

import numpy as np

from fastelm.auto.configurations import get_configurations, select_budget
from fastelm.auto.members import Member, Stage, scale_outputs, train_members
from fastelm.auto.output_weights import solve_output_weights
from fastelm.auto.problem import Evaluation, Preprocessing, Problem
from fastelm.auto.selection import (
    compute_loss,
    fit_inverse_temperature,
    select_configurations,
    train_trials,
)
from fastelm.elm.intervals import Intervals, fit_intervals
from fastelm.elm.shrinkage import estimate_shrinkage
from fastelm.kernels.runtime.buffers import Floats
from fastelm.kernels.training.table_network import TableNetwork
from fastelm.progress import log_duration

SELECTION_TIME_FRACTION, TRAINING_TIME_FRACTION = 0.25, 0.9  # of the time that remains
EXHAUSTIVE_TIME_FRACTION = 0.75  # every trial is then quantized and validated
VARIANCE_ROW_COUNT = 2000
MIN_RESIDUAL_RATIO = 0.75  # of the ensemble's residuals to a member's
LINEAR_FRACTIONS = np.linspace(0, 1, 6)  # of a classifier's logits
LINEAR_LOGIT_SCALE = 5.0  # the typical ratio of a logit to a least-squares probability


class Ensemble(NamedTuple):
    """The model is ``network + linear_factors·linear term``, in the units of `Evaluation.y`."""

    network: TableNetwork
    linear_factors: Floats
    validation_outputs: Floats  # out of fold, for each evaluation row
    member_variance: Floats  # of a regression, for each target
    diagnostics: dict[str, Any]


def merge_networks(networks: list[TableNetwork]) -> TableNetwork:
    """Concatenate the hidden layers, so that the output is the sum of the networks' outputs."""
    *layers, intercepts = zip(*networks, strict=True)
    return TableNetwork._make([*map(np.concatenate, layers), np.sum(intercepts, axis=0)])


def predict_out_of_fold(problem: Problem, members: list[Member]) -> Floats:
    folds = problem.evaluation.folds
    total = np.zeros(problem.evaluation.y.shape)
    for member in members:
        total[folds == member.fold] += member.predict_fold(problem)
    return total / np.bincount([member.fold for member in members])[folds, np.newaxis]


def estimate_member_variance(problem: Problem, members: list[Member]) -> Floats:
    """Return the part of a member's squared error, for each target, that averaging removes.

    It compares members on rows that all of them were trained on, and so errs on the low side.
    """
    rows = slice(None, None, 1 + len(problem.evaluation.y) // VARIANCE_ROW_COUNT)
    outputs = np.array([member.predict_rows(problem, rows) for member in members])
    is_trained = np.array([problem.evaluation.folds[rows] != member.fold for member in members])
    variances = outputs.var(axis=0, where=is_trained[..., np.newaxis])
    return np.average(variances, axis=0, weights=problem.evaluation.weights[rows])


def weigh_regression(problem: Problem, outputs: Floats) -> tuple[Floats, Floats]:
    """Return the factors of the members' mean and of the linear term, for each target."""
    _, y, linear, weights, folds = problem.evaluation
    clusters = folds if problem.strategy == "contiguous" else None
    factors = estimate_shrinkage(y - linear, outputs - linear, weights, clusters)
    # The factors are those of single members, about half of whose excess variance averages out.
    factors = 2 * factors / (1 + factors)
    return factors, 1 - factors


def weigh_classification(evaluation: Evaluation, outputs: Floats) -> tuple[Floats, Floats]:
    """Return the factors of the members' mean and of the linear term, including the temperature."""
    _, y, linear, weights, _ = evaluation
    temperatures = np.array([1.0, LINEAR_LOGIT_SCALE])
    temperatures[0] *= fit_inverse_temperature(outputs, y, weights)
    temperatures[1] *= fit_inverse_temperature(LINEAR_LOGIT_SCALE * linear, y, weights)
    candidates = []
    for fraction in LINEAR_FRACTIONS:
        factors = temperatures * [1 - fraction, fraction]
        scores = factors[0] * outputs + factors[1] * linear
        beta = fit_inverse_temperature(scores, y, weights)
        candidates.append((compute_loss(beta * scores, y, weights, True), *(beta * factors)))
    _, network_factor, linear_factor = min(candidates)
    return np.full(y.shape[1], network_factor), np.full(y.shape[1], linear_factor)


def compute_training_deadline(start: float, max_time: float | None) -> float:
    """Reserve time for the steps after training, which take about twice the preprocessing's."""
    if max_time is None:
        return math.inf
    elapsed = time.monotonic() - start
    return start + max_time - min(2 * elapsed, (max_time - elapsed) / 2)


def fit_ensemble(
    problem: Problem, deadline: float, verbose: bool | str, rng: np.random.Generator
) -> Ensemble:
    """Train the ensemble. `deadline` is a value of `time.monotonic`, or infinity."""

    def open_stage(name: str, time_fraction: float) -> Stage:
        now = time.monotonic()
        return Stage(name, verbose, now + time_fraction * (deadline - now))

    budget, configurations = select_budget(problem), get_configurations(problem)
    with log_duration("selection"):
        fraction = EXHAUSTIVE_TIME_FRACTION if budget.is_exhaustive else SELECTION_TIME_FRACTION
        trials = train_trials(problem, budget, open_stage("selection", fraction), rng)
        names = select_configurations(problem, trials)
    if budget.is_exhaustive:
        members = [trials[name][i % problem.fold_count] for i, name in enumerate(names)]
    else:
        del trials
        with log_duration("training"):
            jobs = [(configurations[name], i % problem.fold_count) for i, name in enumerate(names)]
            stage = open_stage("training", TRAINING_TIME_FRACTION)
            members = train_members(problem, jobs, budget, budget.step_count, stage, rng)
    if problem.is_classification:
        outputs = predict_out_of_fold(problem, members)
        factors, linear_factors = weigh_classification(problem.evaluation, outputs)
        variance = np.zeros(len(factors))
    else:
        members = solve_output_weights(problem, members)
        outputs = predict_out_of_fold(problem, members)
        factors, linear_factors = weigh_regression(problem, outputs)
        variance = factors**2 * estimate_member_variance(problem, members)
    outputs = factors * outputs + linear_factors * problem.evaluation.linear
    linear_factors = linear_factors + factors * np.mean([m.is_residual for m in members])
    network = merge_networks([scale_outputs(m.network, factors / len(members)) for m in members])
    diagnostics = {
        "configurations": names,
        "folds": problem.strategy,
        "network_factor": float(factors.mean()),
        "training_rows": len(problem.positions),
    }
    return Ensemble(network, linear_factors, outputs, variance, diagnostics)


def fit_ensemble_intervals(
    evaluation: Evaluation, preprocessing: Preprocessing, ensemble: Ensemble
) -> Intervals:
    """Fit the intervals to the members' residuals, reduced to the size of the ensemble's."""
    outputs = ensemble.validation_outputs
    mean, scale = preprocessing.target_mean, preprocessing.target_scale
    residuals = evaluation.y - outputs
    squares = np.average(residuals**2, axis=0, weights=evaluation.weights)
    remaining = 1 - ensemble.member_variance / np.where(squares > 0, squares, 1.0)
    residuals *= scale * np.sqrt(np.maximum(remaining, MIN_RESIDUAL_RATIO**2))
    positions = evaluation.positions.astype(np.float64)
    return fit_intervals(positions, mean + scale * outputs, residuals, evaluation.weights)


def build_attributes(
    problem: Problem, preprocessing: Preprocessing, ensemble: Ensemble
) -> dict[str, Any]:
    """Return the fitted attributes that `AutoPredictor.from_attributes` reads, as plain data."""
    encodings, knots, linear_model, mean, scale = preprocessing
    network, factors = ensemble.network, ensemble.linear_factors
    weights, slopes = network.output_weights, factors[:, np.newaxis] * linear_model.weights
    intercept = network.intercept + factors * linear_model.intercept
    _, y, _, row_weights, _ = problem.evaluation
    outputs, is_classification = ensemble.validation_outputs, problem.is_classification
    error = compute_loss(scale * outputs, scale * y, row_weights, is_classification)
    if is_classification and len(scale) == 2:  # one score, which is positive for the second class
        weights, slopes = np.diff(weights, axis=1), np.diff(slopes, axis=0)
        intercept, mean, scale = np.diff(intercept), mean[:1], scale[:1]
    return {
        "target_encodings_": encodings,
        "knots_": knots._asdict(),
        "tables_": network.tables,
        "table_scales_": network.table_scales,
        "biases_": network.biases,
        "activations_": network.activations,
        "output_weights_": weights,
        "output_scale_": scale,
        "feature_center_": linear_model.center,
        "centered_bounds_": linear_model.bounds,
        "linear_weights_": scale[:, np.newaxis] * slopes,
        "intercept_": mean + scale * intercept,
        "n_hidden_": network.biases.size,
        "validation_error_": error if is_classification else math.sqrt(error),
        "diagnostics_": ensemble.diagnostics,
    }
