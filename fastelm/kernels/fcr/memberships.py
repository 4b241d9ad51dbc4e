"""Fuzzy memberships, uᵢ = 1 / Σₖ (Eᵢ / Eₖ)^(1/(m-1)), for a vector of rows at a time.

Everything is a power of ρᵢ = min(E) / Eᵢ, which lies in [0, 1], so that nothing overflows and
zero errors need no special case. With rᵢ = ρᵢ^(1/(m-1)) and S = Σr:

    uᵢ = rᵢ / S        uᵢᵐ = uᵢ · ρᵢ · S^(1-m)        Σ uᵢᵐ Eᵢ = min(E) · S^(1-m)
"""

import math
from typing import NoReturn

import numpy as np
from numba import get_thread_id, njit, prange
from numpy.typing import ArrayLike

from fastelm.kernels.runtime.arrays import MAX_FLOAT, is_within
from fastelm.kernels.runtime.buffers import Floats, make_read_only, round_up, split_range
from fastelm.kernels.runtime.checks import check_finite, check_real_array, is_real
from fastelm.kernels.runtime.driver import Closure, load_arguments
from fastelm.kernels.runtime.errors import raise_value_error, register_raiser
from fastelm.kernels.runtime.jit import LOOP_OPTIONS, compile_task
from fastelm.kernels.runtime.launch import (
    COPY_FLOPS,
    get_thread_count,
    register_parallel_loop,
    schedule_tasks,
)
from fastelm.kernels.runtime.launchers import register_launcher
from fastelm.kernels.simd.elementary import power
from fastelm.kernels.simd.target import DEPTH, LANES
from fastelm.kernels.simd.vectors import Array, Value, Variable, VectorBuilder, define_intrinsic
from fastelm.kernels.staging.row_tiles import allocate_column_tiles, load_columns, store_rows


def emit_column_minimum(code: VectorBuilder, values: Array, column_start: Value) -> Value:
    minimum = Variable(values.vector(0, column_start))
    for i in code.range(1, values.shape[0]):
        value = values.vector(i, column_start)
        minimum.set(minimum.get().replace_lanes(value < minimum.get(), value))
    return minimum.get()


@define_intrinsic
def compute_membership_tile(
    code: VectorBuilder, E: Array, m: Value, U: Array, losses: Array
) -> None:
    """From squared errors E (model, row): U = u, E = uᵐ, and losses = Σ uᵐE."""
    m_minus_one = m.broadcast(LANES) - 1.0
    one, exponent = m_minus_one.coerce_operand(1.0), m_minus_one.coerce_operand(1.0) / m_minus_one
    for column_start in code.range(0, E.shape[1], LANES):
        minimum, total = emit_column_minimum(code, E, column_start), Variable(E.zeros())
        for i in code.range(0, E.shape[0]):
            error = E.vector(i, column_start)
            ratio = (minimum / error).replace_lanes(minimum.equals(error), 1.0)
            affinity = power(code, ratio, exponent)
            total.set(total.get() + affinity)
            E.store(ratio, i, column_start)
            U.store(affinity, i, column_start)
        inverse_total = one / total.get()
        normalizer = power(code, inverse_total, m_minus_one)
        losses.store(minimum * normalizer, column_start)
        for i in code.range(0, E.shape[0]):
            membership = U.vector(i, column_start) * inverse_total
            U.store(membership, i, column_start)
            E.store(membership * E.vector(i, column_start) * normalizer, i, column_start)


@compile_task
def compute_membership_partition(
    partition_index: int,
    thread_index: int,
    partition_count: int,
    errors: Floats,
    m: float,
    identity: Floats,
    out: Floats,
    tiles: Floats,
) -> None:
    c, tile = errors.shape[1], tiles[thread_index]
    start, stop = split_range(len(errors), partition_index, partition_count)
    for tile_start in range(start, stop, DEPTH):
        row_count = min(DEPTH, stop - tile_start)
        E, U = tile[:c, : round_up(row_count, LANES)], tile[c : 2 * c]
        load_columns(errors[tile_start : tile_start + row_count], identity[0], identity[1], E)
        compute_membership_tile(E, m, U, tile[2 * c])
        store_rows(U, out[tile_start : tile_start + row_count])


@register_parallel_loop(compute_membership_partition)
@njit(parallel=True, **LOOP_OPTIONS)
def compute_memberships(start: int, stop: int, closure: Closure) -> None:
    for partition_index in prange(start, stop):
        compute_membership_partition(partition_index, get_thread_id(), *load_arguments(closure))


@register_raiser
def raise_invalid_errors(errors: Floats) -> NoReturn:
    check_finite("errors", errors)
    raise ValueError(f"errors must not be negative; got {errors.min()}")


@register_launcher
def memberships(errors: ArrayLike, m: float) -> Floats:
    """Compute fuzzy memberships from squared errors: uᵢ = 1 / Σₖ (Eᵢ / Eₖ)^(1/(m-1)).

    Parameters
    ----------
    errors : array-like of shape (n_samples, n_models)
        Squared errors E, finite and non-negative.
    m : float
        Fuzzifier, greater than 1.

    Returns
    -------
    ndarray of shape (n_samples, n_models)
        Memberships in float64. Each row sums to 1. In a row with zero errors, the models that
        have them get equal memberships.

    Examples
    --------
    >>> from fastelm.kernels import memberships
    >>> memberships([[1.0, 3.0], [0.0, 2.0]], m=2.0)
    array([[0.75, 0.25],
           [1.  , 0.  ]])
    """
    if not is_real(m) or not 1 < m < math.inf:
        raise_value_error("m must be a finite number greater than 1; got {!r}", m)
    E = make_read_only(check_real_array("errors", errors, (None, None)))
    n, c = E.shape
    if c == 0:
        raise_value_error("errors must have a column for at least one model; got shape {}", (n, c))
    if not is_within(E, 0.0, MAX_FLOAT):
        raise_invalid_errors(E)
    out, identity, task_count = np.empty((n, c)), np.zeros((2, c)), get_thread_count()
    identity[1].fill(1.0)
    arguments = (task_count, E, float(m), identity, out, allocate_column_tiles(2 * c + 1))
    schedule_tasks(compute_membership_partition, task_count, arguments, 2 * COPY_FLOPS * E.size)
    return out
