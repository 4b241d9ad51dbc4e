"""Each fold's output weights and validation error, from the segments' Gram matrices."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import get_thread_id, njit, prange

from fastelm.kernels.linalg.cholesky import allocate_workspace, solve_ridge
from fastelm.kernels.linalg.parallel_cholesky import MIN_PARALLEL_ORDER, solve_on_threads
from fastelm.kernels.runtime.buffers import Floats
from fastelm.kernels.runtime.driver import Closure, load_arguments
from fastelm.kernels.runtime.jit import LOOP_OPTIONS, compile_task
from fastelm.kernels.runtime.launch import (
    get_thread_count,
    register_parallel_loop,
    schedule_tasks,
)
from fastelm.kernels.runtime.launchers import register_launcher
from fastelm.kernels.simd.target import LANES, TILE_ROWS
from fastelm.kernels.simd.vectors import Array, Value, Variable, VectorBuilder, define_intrinsic

WEIGHT, SQUARES, MAGNITUDE = range(3)


@define_intrinsic
def add_quadratic_form(
    code: VectorBuilder, gram: Array, count: Value, beta: Array, accumulator: Array
) -> None:
    """Add `count` times a segment's Σw, its Σw·r², and the size of the terms that cancel in that.

    Σw·r² = yᵀy - 2·βᵀAᵀy + βᵀAᵀAβ, summed over the targets, which are the columns of `beta`.
    """
    order, t = beta.shape

    def add(field: int, value: Value) -> None:
        accumulator.store(accumulator.scalar(field) + count * value, field)

    add(WEIGHT, gram.scalar(1, t))
    for left, width in code.chunks(t, [LANES, 1]):
        squares, magnitude = (Variable(gram.vector(0, left, lanes=width)) for _ in range(2))
        for top, height in code.chunks(order, [TILE_ROWS, 1]):
            rows = [top + i for i in range(height)]
            sums = [Variable(-gram.vector(row + 1, left, lanes=width)) for row in rows]
            for j in code.range(0, top):
                b = beta.vector(j, left, lanes=width)
                for row, total in zip(rows, sums, strict=True):
                    total.set(b.fma(gram.scalar(row + 1, t + j).broadcast(width), total.get()))
            for i, row in enumerate(rows):
                b = beta.vector(row, left, lanes=width)
                terms = [b * gram.scalar(other + 1, t + row).broadcast(width) for other in rows[i:]]
                for total, term in zip(sums[i + 1 :], terms[1:], strict=True):
                    total.set(total.get() + term)
                squares.set(b.fma(sums[i].get().fma(2.0, terms[0]), squares.get()))
                magnitude.set(b.fma(terms[0], magnitude.get()))
        add(SQUARES, squares.get().sum())
        add(MAGNITUDE, magnitude.get().sum())


class FoldFits(NamedTuple):
    """The inputs, outputs and workspaces of the ridge fits of each (particle, α, fold)."""

    grams: Floats  # of each (particle, segment)
    train: Floats  # how often each fold trains on each segment
    validate: Floats
    alphas: Floats
    coefs: Floats  # [intercept, β] for each target; NaN where a fit has failed
    accumulators: Floats  # [WEIGHT, SQUARES, MAGNITUDE] over the validation segments
    used_alphas: Floats  # above the requested α where the matrix was not positive definite
    workspaces: Floats


@compile_task
def solve_fold(task_index: int, thread_index: int, fits: FoldFits) -> None:
    grams, train, validate, alphas, coefs, accumulators, used_alphas, workspaces = fits
    task_index, fold = divmod(task_index, len(train))
    particle, alpha_index = divmod(task_index, len(alphas))
    coef, workspace = coefs[particle, alpha_index, fold], workspaces[thread_index]
    alpha = solve_ridge(grams[particle], train[fold], 1, alphas[alpha_index], workspace, coef)
    used_alphas[particle, alpha_index, fold] = alpha
    if alpha >= 0:
        beta = workspace[: coef.shape[1], : len(coef)]
        for segment in range(grams.shape[1]):
            count = validate[fold, segment]
            if count:
                accumulator = accumulators[particle, alpha_index, fold]
                add_quadratic_form(grams[particle, segment], count, beta, accumulator)


@register_parallel_loop(solve_fold)
@njit(parallel=True, **LOOP_OPTIONS)
def solve_systems(start: int, stop: int, closure: Closure) -> None:
    """The loop over Cholesky solves. `parallel_cholesky.py` splits a single large one."""
    for system_index in prange(start, stop):
        solve_fold(system_index, get_thread_id(), *load_arguments(closure))


@register_launcher
def allocate_fits(
    grams: Floats, train: Floats, validate: Floats, alphas: Floats, target_count: int, n_hidden: int
) -> tuple[FoldFits, float]:
    """Return the arguments of `solve_fold` for the first `n_hidden` nodes, and the total FLOPs."""
    order, shape = 1 + n_hidden, (len(grams), len(alphas), len(train))
    coefs, accumulators = np.full((*shape, target_count, order), np.nan), np.zeros((*shape, 3))
    workspaces = allocate_workspace(order, target_count, get_thread_count())
    flops = accumulators.size // 3 * order**2 * (order / 3 + 100.0 + 6 * target_count)
    fits = FoldFits(
        grams, train, validate, alphas, coefs, accumulators, np.zeros(shape), workspaces
    )
    return fits, flops


def solve_folds(
    grams: Floats,
    train: Floats,
    validate: Floats,
    alphas: Sequence[float],
    target_count: int,
    n_hidden: int,
) -> tuple[Floats, Floats]:
    """Fit the first `n_hidden` nodes. Return the `coefs` and `accumulators` of `FoldFits`."""
    penalties = np.array(alphas, np.float64)
    fits, flops = allocate_fits(grams, train, validate, penalties, target_count, n_hidden)
    schedule_tasks(solve_fold, fits.accumulators.size // 3, (fits,), flops)
    return fits.coefs, fits.accumulators


def solve_and_get_alpha(
    grams: Floats, counts: Floats, alpha: float, target_count: int, n_hidden: int
) -> tuple[Floats, float]:
    """Return one particle's fit and the α that it used. A large system uses all the threads."""
    if n_hidden >= MIN_PARALLEL_ORDER:
        coef = np.empty((target_count, 1 + n_hidden))
        if solve_on_threads(grams, counts, float(alpha), coef):
            return coef, float(alpha)
    train = counts[np.newaxis]
    arguments = grams[np.newaxis], train, 0 * train, np.full(1, float(alpha))
    fits, flops = allocate_fits(*arguments, target_count, n_hidden)
    schedule_tasks(solve_fold, 1, (fits,), flops)
    return fits.coefs[0, 0, 0], float(fits.used_alphas[0, 0, 0])


def solve_single(
    grams: Floats, counts: Floats, alpha: float, target_count: int, n_hidden: int
) -> Floats:
    """Return one fit of `solve_folds`, for one particle."""
    return solve_and_get_alpha(grams, counts, alpha, target_count, n_hidden)[0]
