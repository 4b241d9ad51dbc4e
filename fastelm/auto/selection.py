"""Selection of the ensemble's configurations, from trial runs on the same folds."""

from itertools import batched

import numpy as np

from fastelm.auto.configurations import Budget, get_configurations
from fastelm.auto.members import Member, Stage, scale_outputs, train_members
from fastelm.auto.problem import Problem, count_members
from fastelm.elm.calibration import (
    DEFAULT_CALIBRATION,
    PSEUDO_ERROR_COUNT,
    apply_link,
    minimize_log_loss,
)
from fastelm.kernels.runtime.buffers import Floats

LOGIT_CALIBRATION = DEFAULT_CALIBRATION | {"softness": 0.0}
MAX_STANDARD_ERRORS = 3.0


def compute_row_losses(outputs: Floats, y: Floats, is_classification: bool) -> Floats:
    """Compute each row's mean squared error, or the log loss of its logits."""
    if not is_classification:
        return ((outputs - y) ** 2).mean(axis=1)
    logits = apply_link(outputs, 0.0)
    return np.log(np.exp(logits).sum(axis=1)) - (logits * y).sum(axis=1)


def compute_loss(outputs: Floats, y: Floats, weights: Floats, is_classification: bool) -> float:
    return float(np.average(compute_row_losses(outputs, y, is_classification), weights=weights))


def find_inferior(losses: Floats, weights: Floats) -> Floats:
    """Return whether each row of (configuration, row) `losses` is significantly above the best."""
    weighted = losses * weights
    differences = weighted - weighted[weighted.sum(axis=1).argmin()]
    standard_errors = differences.std(axis=1) / np.sqrt(len(weights))
    return differences.mean(axis=1) > MAX_STANDARD_ERRORS * standard_errors


def fit_inverse_temperature(scores: Floats, y: Floats, weights: Floats) -> float:
    _, calibration = minimize_log_loss(
        scores, y.argmax(axis=1), weights, LOGIT_CALIBRATION, PSEUDO_ERROR_COUNT
    )
    return calibration["inverse_temperature"]


def train_trials(
    problem: Problem, budget: Budget, stage: Stage, rng: np.random.Generator
) -> dict[str, list[Member]]:
    """Train each configuration on the same folds. A classifier's members are calibrated."""
    configurations, count = get_configurations(problem), budget.selection_fold_count
    folds = problem.fold_count - 1 - np.arange(count) * problem.fold_count // count
    jobs = [(values, int(fold)) for values in configurations.values() for fold in folds]
    members = train_members(problem, jobs, budget, budget.selection_step_count, stage, rng)
    trials = dict(zip(configurations, map(list, batched(members, count, strict=True)), strict=True))
    if not problem.is_classification:
        return trials
    return {name: calibrate_members(problem, group) for name, group in trials.items()}


def predict_folds(problem: Problem, members: list[Member]) -> tuple[Floats, Floats, Floats]:
    """Return the outputs, targets and weights of the rows that the members left out."""
    _, y, _, weights, folds = problem.evaluation
    rows = np.concatenate([np.flatnonzero(folds == member.fold) for member in members])
    outputs = np.concatenate([member.predict_fold(problem) for member in members])
    return outputs, y[rows], weights[rows]


def calibrate_members(problem: Problem, members: list[Member]) -> list[Member]:
    """Scale the logits of one configuration's members by their common inverse temperature."""
    factors = np.full(
        problem.evaluation.y.shape[1], fit_inverse_temperature(*predict_folds(problem, members))
    )
    return [member._replace(network=scale_outputs(member.network, factors)) for member in members]


def select_configurations(problem: Problem, trials: dict[str, list[Member]]) -> list[str]:
    """Return the name of each member's configuration.

    Each is the one whose addition minimizes the validation loss of the mean output so far.
    Inferior ones are excluded: they would be added only to lower the variance, which the members'
    different seeds and folds do as well.
    """
    predictions = [predict_folds(problem, members) for members in trials.values()]
    outputs, (_, y, weights) = np.array([arrays[0] for arrays in predictions]), predictions[0]
    losses = np.array([compute_row_losses(o, y, problem.is_classification) for o in outputs])
    is_inferior = find_inferior(losses, weights)
    candidates, outputs = np.array(list(trials))[~is_inferior], outputs[~is_inferior]
    names, total = [], np.zeros(y.shape)
    for count in range(1, count_members(len(problem.folds)) + 1):
        means = (total + outputs) / count
        best = np.argmin([compute_loss(m, y, weights, problem.is_classification) for m in means])
        names.append(str(candidates[best]))
        total += outputs[best]
    return names
