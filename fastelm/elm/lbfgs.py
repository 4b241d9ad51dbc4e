"""Preconditioned L-BFGS, as a generator of iterates.

SciPy's calls BLAS, whose sums depend on its thread count, and results must be bitwise identical.
"""

import math
from collections.abc import Callable, Iterator
from typing import Protocol

import numpy as np

from fastelm.kernels.linalg.lbfgs import (
    DIFFERENCE,
    PRECONDITIONED,
    apply_two_loop_recursion,
    compute_inner_product,
)
from fastelm.kernels.runtime.buffers import Floats

MIN_HISTORY_LENGTH, MAX_HISTORY_LENGTH, MAX_HISTORY_ELEMENT_COUNT = 4, 30, 1 << 23
ARMIJO_CONSTANT = 1e-4
MAX_LINE_SEARCH_STEPS = 8
INITIAL_STEP_SIZE = 0.1


class Evaluated(Protocol):
    """The value and the gradient of an objective at one point."""

    @property
    def value(self) -> float: ...

    @property
    def gradient(self) -> Floats: ...


class CurvatureHistory:
    """The latest steps and gradient differences, in a ring buffer."""

    def __init__(self, size: int) -> None:
        length = max(MAX_HISTORY_ELEMENT_COUNT // (3 * size), MIN_HISTORY_LENGTH)
        self.entries = np.empty((min(length, MAX_HISTORY_LENGTH), 3, size))
        self.workspace, self.update_count = np.empty((2, len(self.entries))), 0

    def append(self, step: Floats, difference: Floats, preconditioned_difference: Floats) -> None:
        index = self.update_count % len(self.entries)
        self.entries[index] = step, difference, preconditioned_difference
        self.update_count += 1

    def clear(self) -> None:
        self.update_count = 0

    def replace_preconditioner(self, precondition: Callable[[Floats], Floats]) -> None:
        for entry in self.entries[: self.update_count]:
            entry[PRECONDITIONED] = precondition(entry[DIFFERENCE])

    def compute_step(self, gradient: Floats, preconditioned_gradient: Floats) -> Floats:
        step = -preconditioned_gradient
        if not self.update_count:
            return step * (INITIAL_STEP_SIZE / np.abs(step).max())
        apply_two_loop_recursion(self.entries, self.update_count, -gradient, step, self.workspace)
        return step


def search_line[Point: Evaluated](
    evaluate: Callable[[Floats], Point], x: Floats, point: Point, step: Floats
) -> Point | None:
    """Shorten `step` in place until it satisfies the Armijo condition. Return the point there."""
    for _ in range(MAX_LINE_SEARCH_STEPS):
        slope = compute_inner_product(point.gradient, step)
        if not slope < 0:
            break
        trial = evaluate(x + step)
        increase = trial.value - point.value
        if increase <= ARMIJO_CONSTANT * slope:
            return trial
        step *= max(0.1, -slope / (2 * (increase - slope)))  # quadratic interpolation
    return None


def iterate_lbfgs[Point: Evaluated](
    evaluate: Callable[[Floats], Point],
    precondition: Callable[[Floats], Floats],
    x: Floats,
    history: CurvatureHistory | None = None,
) -> Iterator[Point]:
    """Yield the iterates after `x`, until the line search finds no decrease.

    `precondition` multiplies by an initial estimate of the inverse Hessian, of any scale.
    `history` carries the curvature estimate over from a similar objective, and is updated.
    """
    history = history or CurvatureHistory(len(x))
    history.replace_preconditioner(precondition)
    point = evaluate(x)
    preconditioned = precondition(point.gradient)
    while math.isfinite(point.value) and preconditioned.any():
        step = history.compute_step(point.gradient, preconditioned)
        if (trial := search_line(evaluate, x, point, step)) is None:
            history.clear()
            return
        difference, next_preconditioned = (
            trial.gradient - point.gradient,
            precondition(trial.gradient),
        )
        slope = compute_inner_product(point.gradient, step)
        if compute_inner_product(step, difference) > 1e-8 * -slope:
            history.append(step, difference, next_preconditioned - preconditioned)
        x, point, preconditioned = x + step, trial, next_preconditioned
        yield point
