"""A particle's fitness: the validation error of the ELM that it defines, averaged over folds.

One pass makes a Gram matrix for each segment that some fold trains on (`gram.py`). A fold's
training matrix is a sum of those, and its squared error a quadratic form in the others. A second
pass measures the residuals where the form does not apply: for MAE, for rows that are never trained
on (whose projection is cheaper than their Gram matrix), and where the form would cancel.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import get_thread_id, njit, prange
from numba.extending import register_jitable

from fastelm.kernels.elm.gram import compute_segment_grams
from fastelm.kernels.elm.layers import Layers
from fastelm.kernels.elm.residuals import ABSOLUTES, SQUARES, WEIGHT, compute_error_sums
from fastelm.kernels.linalg import ridge
from fastelm.kernels.linalg.gram_layout import get_gram_shape
from fastelm.kernels.linalg.parallel_cholesky import MIN_PARALLEL_ORDER, solve_on_threads
from fastelm.kernels.runtime.arrays import copy_array, find_nonzero_columns, is_within, take_columns
from fastelm.kernels.runtime.buffers import Floats, Integers, round_down_to_power_of_two
from fastelm.kernels.runtime.checks import get_choice_index
from fastelm.kernels.runtime.driver import Closure, load_arguments
from fastelm.kernels.runtime.jit import LOOP_OPTIONS, compile_serial_kernel, compile_task
from fastelm.kernels.runtime.launch import register_parallel_loop, schedule_tasks
from fastelm.kernels.runtime.launchers import register_dtype_function, register_launcher
from fastelm.kernels.runtime.memory import compute_batch_size
from fastelm.kernels.staging.blocks import Rows

LOSSES = {"rmse": SQUARES, "mae": ABSOLUTES}
METRICS, LOSS_INDICES = tuple(LOSSES), tuple(LOSSES.values())
PENDING = -1.0  # in place of an error that needs the second pass


class FoldMatrices(NamedTuple):
    """How often each fold (row) trains and validates on each segment (column)."""

    train: Floats
    validate: Floats

    @classmethod
    def k_fold(cls, fold_count: int, segment_count: int) -> FoldMatrices:
        """Fold f validates on segment f, and trains on all the others."""
        validate = np.eye(fold_count, segment_count)
        return cls(1 - validate, validate)


@register_dtype_function
def get_min_retained_fraction(dtype: np.dtype) -> float:
    """Below this fraction of the magnitude of its terms, a quadratic form has cancelled."""
    return 1e-7 if dtype == np.float64 else 3e-5


@register_jitable
def convert_loss_to_error(loss: float, weight: float, loss_index: int) -> float:
    """Return the RMSE or the MAE from the sum of the losses. It is infinite if a fit has failed."""
    if not (weight > 0 and loss >= 0):
        return math.inf
    return math.sqrt(loss / weight) if loss_index == SQUARES else loss / weight


def compute_mean_error(loss: Floats, weight: Floats, metric: str) -> Floats:
    """Apply `convert_loss_to_error` to each element of two vectors."""
    pairs = zip(loss, weight, strict=True)
    return np.array([convert_loss_to_error(*pair, LOSSES[metric]) for pair in pairs])


@compile_task
def score_fold(
    task_index: int,
    thread_index: int,
    fits: ridge.FoldFits,
    all_validate: Floats,
    min_fraction: float,
    loss_index: int,
    errors: Floats,
) -> None:
    """Fit one (particle, fold), and set its RMSE from the quadratic form, or mark it PENDING."""
    ridge.solve_fold(task_index, thread_index, fits)
    particle, fold = divmod(task_index, errors.shape[1])
    sums, target_count = fits.accumulators[particle, 0, fold], fits.coefs.shape[3]
    weight, squares = sums[ridge.WEIGHT] * target_count, sums[ridge.SQUARES]
    lacks_gram = sum(all_validate[fold]) > sum(fits.validate[fold])
    if lacks_gram or loss_index != SQUARES or squares < min_fraction * sums[ridge.MAGNITUDE]:
        errors[particle, fold] = PENDING
    else:
        errors[particle, fold] = convert_loss_to_error(squares, weight, SQUARES)


@register_parallel_loop(score_fold)
@njit(parallel=True, **LOOP_OPTIONS)
def score_particles(start: int, stop: int, closure: Closure) -> None:
    """The loop over particles. Each fold is a task, so that a single particle uses the threads."""
    for particle_and_fold in prange(start, stop):
        score_fold(particle_and_fold, get_thread_id(), *load_arguments(closure))


@register_launcher
def score_grams(
    grams: Floats,
    fold_matrices: FoldMatrices,
    trained: Integers,
    alpha: float,
    target_count: int,
    min_fraction: float,
    loss_index: int,
) -> tuple[Floats, Floats]:
    """Return each (particle, fold)'s error and output weights, from the `trained` segments."""
    train, validate = fold_matrices
    counts = take_columns(train, trained), take_columns(validate, trained)
    n_hidden, errors = grams.shape[2] - 2, np.empty((len(grams), len(train)))
    if errors.size == 1 and n_hidden >= MIN_PARALLEL_ORDER:  # one system for all the threads
        coefs = np.empty((1, 1, target_count, 1 + n_hidden))
        if solve_on_threads(grams[0], counts[0][0], alpha, coefs[0, 0]):
            return np.full((1, 1), PENDING), coefs
    fits, flops = ridge.allocate_fits(grams, *counts, np.full(1, alpha), target_count, n_hidden)
    arguments = (fits, validate, min_fraction, loss_index, errors)
    schedule_tasks(score_fold, errors.size, arguments, flops)
    return errors, fits.coefs.reshape((*errors.shape, target_count, 1 + n_hidden))


@compile_serial_kernel
def list_pending_pairs(errors: Floats, validate: Floats, pairs: Integers) -> int:
    """Fill `pairs` with each (fold, validation segment) that a pending error needs; count them."""
    count = 0
    for fold in range(len(validate)):
        is_pending = False
        for particle in range(len(errors)):
            is_pending |= errors[particle, fold] == PENDING
        if is_pending:
            for segment in range(validate.shape[1]):
                if validate[fold, segment]:
                    pairs[count, 0], pairs[count, 1] = fold, segment
                    count += 1
    return count


@compile_serial_kernel
def score_residuals(
    sums: Floats, pairs: Integers, validate: Floats, t: int, loss_index: int, errors: Floats
) -> None:
    """Replace the pending errors, from the error sums of each (particle, pair), for t targets."""
    for particle in range(len(errors)):
        pair = 0
        for fold in range(errors.shape[1]):
            loss = weight = 0.0
            while pair < len(pairs) and pairs[pair, 0] == fold:
                loss += validate[fold, pairs[pair, 1]] * sums[particle, pair, loss_index]
                weight += validate[fold, pairs[pair, 1]] * sums[particle, pair, WEIGHT]
                pair += 1
            if errors[particle, fold] == PENDING:
                errors[particle, fold] = convert_loss_to_error(loss, weight * t, loss_index)


@register_launcher
def compute_batch_errors(
    rows: Rows, layers: Layers, fold_matrices: FoldMatrices, alpha: float, loss_index: int
) -> Floats:
    t, min_fraction = rows.extent.target_count, get_min_retained_fraction(rows.extent.dtype)
    trained, validate = find_nonzero_columns(fold_matrices.train), fold_matrices.validate
    settings = (fold_matrices, trained, alpha, t, min_fraction, loss_index)
    errors, coefs = rows.reduce_blocks(
        compute_segment_grams, (layers, trained), score_grams, settings
    )
    if not is_within(errors, 0.0, math.inf):
        pairs = np.empty((validate.size, 2), np.intp)
        pairs = pairs[: list_pending_pairs(errors, validate, pairs)]
        sums = rows.sum_blocks(compute_error_sums, layers, coefs, pairs)
        errors = errors.copy()  # it may have arrived read-only from another process
        score_residuals(sums, pairs, validate, t, loss_index, errors)
    return errors


@register_launcher
def compute_fold_errors(
    rows: Rows, layers: Layers, fold_matrices: FoldMatrices, alpha: float, metric: str
) -> Floats:
    """Return the error of each (particle, fold), in batches of particles that bound the memory."""
    fold_count, segment_count = fold_matrices.train.shape
    height, width = get_gram_shape(layers.n_hidden, rows.extent.target_count)
    step = compute_batch_size(segment_count, int(math.sqrt(height * width)))
    if step < layers.n_particles:
        step = round_down_to_power_of_two(step)  # divides evenly among the usual thread counts
    errors, loss_index = (
        np.empty((layers.n_particles, fold_count)),
        LOSS_INDICES[get_choice_index(metric, METRICS)],
    )
    for start in range(0, len(errors), step):
        batch = layers.select(slice(start, start + step))
        batch_errors = compute_batch_errors(rows, batch, fold_matrices, float(alpha), loss_index)
        copy_array(batch_errors, errors[start : start + step])
    return errors
