"""The polish: variable projection, regularized and early-stopped on validation rows.

On many rows, minibatch training comes first. Then the weight decay λ is reduced level by level
while the validation error decreases. Unless the initial layer is better, the best level is
refitted on the validation rows too.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator
from functools import cache, lru_cache, partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from fastelm.data.folds import (
    TRAIN,
    VALIDATION,
    FoldAssignment,
    build_single_split,
    compute_segment_weights,
)
from fastelm.elm import minibatch, varpro
from fastelm.elm.lbfgs import CurvatureHistory
from fastelm.elm.precision import get_next_precision
from fastelm.elm.problem import MAX_CACHED_BYTES, Problem
from fastelm.elm.ridge import Network
from fastelm.kernels.elm import residuals
from fastelm.kernels.elm.fitness import LOSSES, compute_mean_error
from fastelm.kernels.elm.layers import Layers
from fastelm.kernels.runtime.buffers import Floats
from fastelm.kernels.staging.blocks import Rows

LEVEL_COUNT, LEVELS_PER_DECADE, LEVELS_REPLACED_BY_MINIBATCHES = 12, 2, 3
INITIAL_DECAY, MIN_INITIAL_DECAY = 1e-4, 0.1  # relative to the total weight; to one row's weight
MIN_ALPHA, MAX_ALPHA = 0.3, 40.0  # for "auto", relative to the initial decay
ALPHA_EXPONENT = 1.35  # the bound on α falls faster than the decay, which suits noise-free targets
OBJECTIVE_TOLERANCE = 1e-5  # relative rounding error, well below the decrease of a step
LEVELS_PER_PRECISION_CHECK = 3
OVERFIT_RATIO = 1.02  # to the lowest error; a level above it counts as two without improvement
VALIDATION_FRACTION = 0.2  # typical
NOISE_FLOOR_TOLERANCE, MIN_ROWS_PER_WEIGHT = 0.01, 20
MIN_ERROR = 1e-6  # keeps the decay of an exact fit positive
REFIT_PENALTY_FACTOR = 2.0  # the refit has no early stopping
ENSEMBLE_REFIT_FACTOR = 3  # more steps, and no extra penalty: averaging removes the overfitting

type RowStager = Callable[[str], Rows]  # maps a precision to the rows staged in it


class Schedule(NamedTuple):
    """The lengths of the stages. A round is a run of L-BFGS steps and one progress report."""

    steps_per_round: int
    rounds_per_level: int
    refit_round_count: int
    max_levels_without_improvement: int
    min_improvement: float  # relative
    max_decay_per_loss: float  # bounds λ·n_hidden / Σw·r² at the first level
    reuses_curvature: bool  # across levels: faster, but a restart also regularizes
    reweights_decay: bool  # by feature, which pays where rows are scarce


# By minimum row count. With more rows, a step costs more and the validation error is less noisy.
SCHEDULES = {
    0: Schedule(10, 3, 6, 12, 1e-3, math.inf, False, True),
    400: Schedule(10, 3, 6, 3, 1e-3, math.inf, False, True),
    5000: Schedule(15, 1, 2, 2, 5e-3, 2.0, True, False),
}


class Candidate(NamedTuple):
    """A network that was fitted on the TRAIN segment, and its error on the VALIDATION segment."""

    network: Network
    decay: float  # 0 if L-BFGS has not trained the layer
    error: float


class PolishResult(NamedTuple):
    layer: Layers  # after the refit
    alpha: float | str
    validated: Candidate  # the best before the refit
    history: list[float]  # the lowest validation error after each round
    is_converged: bool  # whether the validation error stopped decreasing


def build_row_stager(problem: Problem, split: FoldAssignment) -> RowStager:
    stage_rows = partial(problem.stage_rows, split, max_cached_bytes=MAX_CACHED_BYTES)
    return lru_cache(maxsize=2)(stage_rows)


class Polisher:
    """Trains one hidden layer on one train/validation split of `problem`.

    Parameters
    ----------
    problem : Problem
        The rows for L-BFGS, and their folds.
    minibatch_problem : Problem or None
        The rows for minibatch training; None skips it.
    alpha : float or "auto"
        The ridge penalty. "auto" lets it follow the weight decay.
    precision : str
        The lowest precision to use.
    fold_offset : int
        Selects the validation fold, counted from the last.
    is_ensemble_member : bool
        Whether the result will be averaged with others.
    """

    def __init__(
        self,
        problem: Problem,
        minibatch_problem: Problem | None,
        alpha: float | str,
        precision: str,
        fold_offset: int,
        is_ensemble_member: bool,
    ) -> None:
        source, folds = problem.source, problem.fold_assignments[-1]
        self.problem, self.minibatch_problem, self.alpha = problem, minibatch_problem, alpha
        self.precision = "int16" if precision == "int8" else precision  # too coarse for gradients
        self.split = build_single_split(folds, compute_segment_weights(source, folds), fold_offset)
        self.residual_problem = problem.subtract_linear_term(self.split)
        self.stage_rows = build_row_stager(self.residual_problem, self.split)
        self.rows = self.stage_rows("float64")
        self.inverse_covariance = varpro.compute_inverse_covariance(self.rows, source.feature_count)
        self.train_weight = compute_segment_weights(source, self.split)[TRAIN]
        relative_decay = max(INITIAL_DECAY, MIN_INITIAL_DECAY / source.row_count)
        self.initial_decay = relative_decay * self.train_weight
        schedule = SCHEDULES[max(count for count in SCHEDULES if count <= source.row_count)]
        self.schedule, self.is_converged = schedule, False
        # The swarm selected the initial layer on the validation rows too, which lowers its error
        # there by about one standard error. X_val is the user's criterion, and is taken as it is.
        relative_standard_error = 1 / math.sqrt(2 * VALIDATION_FRACTION * source.row_count)
        self.selection_bias = 1 + (
            0 if problem.has_external_validation else relative_standard_error
        )
        self.refit_round_count, self.refit_factor = schedule.refit_round_count, REFIT_PENALTY_FACTOR
        if is_ensemble_member:
            self.refit_round_count *= ENSEMBLE_REFIT_FACTOR
            self.refit_factor = 1.0

    @property
    def max_report_count(self) -> int:
        return LEVEL_COUNT * self.schedule.rounds_per_level + self.refit_round_count

    def compute_validation_error(self, rows: Rows, layer: Layers, coef: Floats) -> float:
        pairs, metric = np.array([[0, VALIDATION]]), self.problem.metric
        sums = rows.sum_blocks(residuals.compute_error_sums, layer, coef, pairs)[0]
        weight = sums[:, residuals.WEIGHT] * coef.shape[-2]
        return float(compute_mean_error(sums[:, LOSSES[metric]], weight, metric)[0])

    def validate_network(
        self, layer: Layers, coef: Floats, alpha: float, decay: float
    ) -> Candidate:
        """Validate `coef`, which fits `self.rows`. The result is on the original targets' scale."""
        problem = self.residual_problem
        error = self.compute_validation_error(self.rows, layer, coef)
        network = problem.build_network(layer, coef[0, 0], alpha)
        return Candidate(network, decay, problem.target_factor * error)

    def score_published_elm(self, layer: Layers, alpha: float) -> float:
        """Return the validation error of `layer` without the linear term."""
        has_linear_term = self.problem.linear_term is not None
        rows = self.problem.stage_rows(self.split) if has_linear_term else self.rows
        coef = varpro.solve_output_weights(rows, layer, alpha)
        return self.compute_validation_error(rows, layer, coef)

    def score_linear_term(self, layer: Layers) -> float:
        """Return the validation error of `layer` with output weights of zero."""
        coef = np.zeros((1, 1, self.problem.source.target_count, 1 + layer.n_hidden))
        return self.validate_network(layer, coef, 0.0, 0.0).error

    def score_layer(self, layer: Layers, alpha: float) -> Candidate:
        """Solve for the output weights of `layer`, and validate them."""
        coef = varpro.solve_output_weights(self.rows, layer, alpha)
        return self.validate_network(layer, coef, alpha, 0.0)

    def escalate_precision(self, start: Network, decay: float) -> None:
        """Raise the precision until the objective at `start` matches that of float64."""

        @cache
        def compute_objective(precision: str) -> float:
            rows = self.rows if precision == "float64" else self.stage_rows(precision)
            return varpro.evaluate_objective(rows, start.layer, start.alpha, decay).value

        while self.precision != "float64" and not math.isclose(
            compute_objective("float64"),
            compute_objective(self.precision),
            rel_tol=OBJECTIVE_TOLERANCE,
        ):
            self.precision = get_next_precision(self.precision)

    def iterate_rounds(
        self, stage_rows: RowStager, start: Network, decay: float, history: CurvatureHistory
    ) -> Iterator[varpro.Point]:
        """Yield the last L-BFGS iterate of each round."""
        if not self.schedule.reuses_curvature:
            history.clear()
        rows = stage_rows(self.precision)
        factors = varpro.compute_decay_factors(start.layer) if self.schedule.reweights_decay else 1
        decays = decay * factors
        points = varpro.iterate_steps(rows, start, decays, self.inverse_covariance, history)
        while last := deque(islice(points, self.schedule.steps_per_round), maxlen=1):
            yield last[0]

    def select_initial_decay(self, start: Candidate) -> float:
        decay = self.initial_decay
        if self.minibatch_problem is not None:
            decay /= 10 ** (LEVELS_REPLACED_BY_MINIBATCHES / LEVELS_PER_DECADE)
        error = max(start.error / self.residual_problem.target_factor, MIN_ERROR)
        loss = error**2 * self.train_weight * self.problem.source.target_count
        return min(decay, self.schedule.max_decay_per_loss * loss / start.network.layer.n_hidden)

    def iterate_decay_path(
        self, start: Candidate, history: CurvatureHistory
    ) -> Iterator[Candidate]:
        """Yield the candidate of each round, until the validation error stops decreasing."""
        schedule, network, first_decay = (
            self.schedule,
            start.network,
            self.select_initial_decay(start),
        )
        min_error, levels_without_improvement = math.inf, 0
        for level in range(LEVEL_COUNT):
            decay = first_decay / 10 ** (level / LEVELS_PER_DECADE)
            if isinstance(self.alpha, str):
                alpha = max(start.network.alpha, MIN_ALPHA * self.initial_decay)
                decay_ratio = decay / self.initial_decay
                max_alpha = MAX_ALPHA * self.initial_decay * decay_ratio**ALPHA_EXPONENT
                network = network._replace(alpha=min(alpha, max_alpha))
            if level % LEVELS_PER_PRECISION_CHECK == 0:
                self.escalate_precision(network, decay)
            level_error = math.inf
            points = self.iterate_rounds(self.stage_rows, network, decay, history)
            for point in islice(points, schedule.rounds_per_level):
                candidate = self.validate_network(point.layer, point.coef, network.alpha, decay)
                network, level_error = candidate.network, min(level_error, candidate.error)
                yield candidate
            if level_error < min_error * (1 - schedule.min_improvement):
                levels_without_improvement = 0
            else:
                levels_without_improvement += 2 if level_error > OVERFIT_RATIO * min_error else 1
            min_error = min(min_error, level_error)
            is_stalled = levels_without_improvement >= schedule.max_levels_without_improvement
            if is_stalled or (level == 0 and self.is_at_noise_floor(start, min_error)):
                self.is_converged = True
                return

    def is_at_noise_floor(self, start: Candidate, error: float) -> bool:
        """Return whether L-BFGS only matches the minibatch stage, on too few rows to improve."""
        row_count = self.problem.source.row_count
        return (
            self.minibatch_problem is not None
            and 2 * row_count <= self.minibatch_problem.source.row_count
            and row_count < MIN_ROWS_PER_WEIGHT * start.network.layer.weights.size
            and 0 <= error - start.error <= NOISE_FLOOR_TOLERANCE * error
        )

    def iterate_refit(
        self, best: Candidate, history: CurvatureHistory
    ) -> Iterator[tuple[Layers, float]]:
        """Yield the layer and α of each round of training on all rows."""
        if not best.decay or self.problem.has_external_validation:
            return
        all_rows = self.split._replace(labels=np.full_like(self.split.labels, TRAIN))
        stage_rows = build_row_stager(self.problem.subtract_linear_term(), all_rows)
        alpha = best.network.alpha * (self.refit_factor if isinstance(self.alpha, str) else 1.0)
        start, decay = best.network._replace(alpha=alpha), self.refit_factor * best.decay
        points = self.iterate_rounds(stage_rows, start, decay, history)
        for point in islice(points, self.refit_round_count):
            yield point.layer, alpha

    def train_minibatches(
        self, start: Candidate, seed: int, report_error: Callable[[float], bool]
    ) -> tuple[Candidate, bool]:
        """Return the better of `start` and the trained layer, and whether to continue."""
        if self.minibatch_problem is None:
            return start, True
        problem = self.minibatch_problem.subtract_linear_term(self.split)
        rows = minibatch.gather_training_rows(problem, self.split)
        layer, is_running = minibatch.train_layer(
            rows, start.network.layer, seed, partial(report_error, start.error)
        )
        trained = self.score_layer(layer, start.network.alpha)
        return trained if trained.error < start.error else start, is_running

    def run(
        self, start: Candidate, seed: int, report_error: Callable[[float], bool]
    ) -> PolishResult:
        """Polish `start`, for as long as `report_error` returns true."""
        best, is_running = self.train_minibatches(start, seed, report_error)
        errors = [] if best is start else [best.error]
        history = CurvatureHistory(start.network.layer.weights.size)
        for candidate in self.iterate_decay_path(best, history) if is_running else ():
            best = candidate if best is start or candidate.error < best.error else best
            errors.append(best.error)
            if not (is_running := report_error(best.error)):
                break
        if start.error * self.selection_bias <= best.error:
            best, errors = start, [start.error] * len(errors)
        alpha = best.network.alpha if best.decay else self.alpha
        result = PolishResult(best.network.layer, alpha, best, errors, self.is_converged)
        for layer, alpha in self.iterate_refit(best, history) if is_running else ():
            result = result._replace(layer=layer, alpha=alpha)
            if not report_error(best.error):
                break
        return result
