"""Racing: screen every particle on a few rows, and evaluate the fitness of the best only.

The screening error is that of one fit on all screening rows, with a correction for the layer's
width (generalized cross-validation). It needs one Cholesky factorization instead of one for each
fold. A particle is compared with its personal best on the same rows, so most sampling noise
cancels. Only a fitness evaluation can change a personal best.
"""

import math

import numpy as np

from fastelm.data.folds import FoldAssignment
from fastelm.elm.problem import Problem
from fastelm.kernels.elm.fitness import FoldMatrices
from fastelm.kernels.runtime.buffers import Floats, Integers
from fastelm.pso.search_space import SearchSpace

FINALIST_FRACTION = 1 / 6
IN_SAMPLE = FoldAssignment(np.zeros(1024, np.uint8), FoldMatrices(np.ones((1, 1)), np.ones((1, 1))))


def build_screening_problem(problem: Problem, row_count: int, seed: int) -> Problem:
    """Sample `row_count` rows, with one fold that trains and validates on all of them."""
    return problem._replace(source=problem.sample(row_count, seed), fold_assignments=[IN_SAMPLE])


def correct_for_width(errors: Floats, positions: Floats, space: SearchSpace, rows: int) -> Floats:
    """Divide the in-sample errors on `rows` rows by 1 - n_hidden / rows."""
    for indices, layers in space.decode_positions(positions):
        errors[indices] /= max(1 - layers.n_hidden / rows, 0.5)
    return errors


def select_finalists(errors: Floats, personal_best_errors: Floats) -> Integers:
    """Return the indices of the particles to evaluate, from the screening errors.

    Among those that improve on their personal best, these are the one with the lowest error and
    those with the largest improvements.
    """
    improved = np.flatnonzero(errors < personal_best_errors)
    changes = errors[improved] - personal_best_errors[improved]
    if len(improved):
        changes[errors[improved].argmin()] = -np.inf
    return improved[changes.argsort(kind="stable")[: math.ceil(FINALIST_FRACTION * len(errors))]]
