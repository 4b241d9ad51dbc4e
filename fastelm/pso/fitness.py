"""Fitness evaluation of a population, with racing and an adaptive precision."""

from functools import lru_cache, partial

import numpy as np

from fastelm.elm.precision import get_next_precision
from fastelm.elm.problem import MAX_CACHED_BYTES, Problem
from fastelm.kernels.elm.fitness import compute_fold_errors
from fastelm.kernels.runtime.buffers import Floats, Integers
from fastelm.pso.racing import correct_for_width, select_finalists
from fastelm.pso.search_space import SearchSpace
from fastelm.pso.swarm import Swarm

CHECKED_PARTICLE_COUNT = 4
CHECK_INTERVAL = 10  # iterations: the errors decrease during a search, but rounding errors do not
TOLERANCE = 0.1  # relative to the spread of the particles' errors
MAX_BIAS = 0.01  # relative; a difference that all particles share does not change their ranks


class FitnessEvaluator:
    """Maps positions to their fitness: the validation error, averaged over the folds."""

    def __init__(
        self,
        problem: Problem,
        space: SearchSpace,
        alpha: float,
        precision: str,
        max_cached_bytes: int = MAX_CACHED_BYTES,
    ) -> None:
        self.space, self.alpha, self.metric = space, alpha, problem.metric
        max_cached_bytes //= len(problem.fold_assignments)
        self.folds = [
            (problem.stage_rows(folds, precision, max_cached_bytes), folds.fold_matrices)
            for folds in problem.fold_assignments
        ]

    def __call__(self, positions: Floats) -> Floats:
        fitness = np.empty(len(positions))
        for indices, layers in self.space.decode_positions(positions):
            errors = [
                rows.map_particles(
                    compute_fold_errors, layers, fold_matrices, self.alpha, self.metric
                )
                for rows, fold_matrices in self.folds
            ]
            fitness[indices] = np.concatenate(errors, axis=1).mean(axis=1)
        return fitness


class SwarmEvaluator:
    """Evaluates the iterations of a swarm, with racing and precision escalation.

    Parameters
    ----------
    problem : Problem
        The rows on which the fitness is evaluated.
    screening_problem : Problem or None
        The rows for racing. With None, the fitness of every particle is evaluated.
    space : SearchSpace
        The encoding of the positions.
    alpha : float
        The ridge penalty on `problem`.
    is_precision_automatic : bool
        Whether to raise the swarm's precision where its errors differ from those in float64.
    """

    def __init__(
        self,
        problem: Problem,
        screening_problem: Problem | None,
        space: SearchSpace,
        alpha: float,
        is_precision_automatic: bool,
    ) -> None:
        self.space, self.is_precision_automatic = space, is_precision_automatic
        self.get_fitness_evaluator = lru_cache(2)(partial(FitnessEvaluator, problem, space, alpha))
        self.screening_row_count = screening_problem.source.row_count if screening_problem else 0
        if screening_problem is not None:
            alpha *= self.screening_row_count / problem.source.row_count
            build_evaluator = partial(FitnessEvaluator, screening_problem, space, alpha)
            self.get_screening_evaluator = lru_cache(2)(build_evaluator)

    def screen_positions(self, positions: Floats, precision: str) -> Floats:
        """Return the screening errors; without racing, they are the fitness."""
        if not self.screening_row_count:
            return self.get_fitness_evaluator(precision)(positions)
        errors = self.get_screening_evaluator(precision)(positions)
        return correct_for_width(errors, positions, self.space, self.screening_row_count)

    def evaluate_swarm(self, swarm: Swarm) -> None:
        """Compute and record the errors of `swarm.positions`."""
        errors = screening_errors = self.screen_with_escalation(swarm)
        if self.screening_row_count:
            finalists: Integers = np.arange(len(errors))
            errors = np.full(len(errors), np.inf)
            if swarm.history:
                finalists = select_finalists(screening_errors, swarm.best_screening_errors)
            if len(finalists):
                evaluate_fitness = self.get_fitness_evaluator(swarm.precision)
                errors[finalists] = evaluate_fitness(swarm.positions[finalists])
        swarm.record_errors(errors, screening_errors)

    def screen_with_escalation(self, swarm: Swarm) -> Floats:
        errors = self.screen_positions(swarm.positions, swarm.precision)
        is_check_due = self.is_precision_automatic and len(swarm.history) % CHECK_INTERVAL == 0
        while is_check_due and swarm.precision != "float64":
            if self.matches_float64(swarm.positions, errors):
                break
            swarm.precision = get_next_precision(swarm.precision)
            errors = self.screen_positions(swarm.positions, swarm.precision)
            if swarm.history:
                self.rescore_personal_bests(swarm)
        return errors

    def rescore_personal_bests(self, swarm: Swarm) -> None:
        errors = screening_errors = self.screen_positions(swarm.best_positions, swarm.precision)
        if self.screening_row_count:
            errors = self.get_fitness_evaluator(swarm.precision)(swarm.best_positions)
        swarm.replace_best_errors(errors, screening_errors)

    def matches_float64(self, positions: Floats, errors: Floats) -> bool:
        """Return whether the lowest `errors` are within `TOLERANCE` of their float64 values."""
        if not np.isfinite(errors).all():
            return False
        best = errors.argsort()[:CHECKED_PARTICLE_COUNT]
        spread = max(np.median(errors) - errors.min(), 1e-3 * errors.min())
        differences = self.screen_positions(positions[best], "float64") - errors[best]
        bias = np.clip(differences.mean(), *(MAX_BIAS * errors.min() * np.array([-1, 1])))
        return np.abs(differences - bias).max() <= TOLERANCE * spread
