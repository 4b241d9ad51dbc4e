"""The linear algebra of L-BFGS, without BLAS, whose results depend on its thread count."""

import numpy as np

from fastelm.kernels.linalg.microkernel import dot, store_product
from fastelm.kernels.runtime.buffers import Floats, round_up
from fastelm.kernels.runtime.jit import compile_serial_kernel, compile_subroutine
from fastelm.kernels.simd.target import get_lane_count

STEP, DIFFERENCE, PRECONDITIONED = range(3)


@compile_serial_kernel
def compute_inner_product(a: Floats, b: Floats) -> float:
    return dot(a, b)


@compile_serial_kernel
def store_matrix_product(A: Floats, B: Floats, C: Floats) -> None:
    store_product(A, B, C)


def multiply_matrices(A: Floats, B: Floats) -> Floats:
    width = round_up(B.shape[1], get_lane_count(np.float64))
    padded, product = np.zeros((len(B), width)), np.empty((len(A), width))
    padded[:, : B.shape[1]] = B
    store_matrix_product(np.ascontiguousarray(A), padded, product)
    return product[:, : B.shape[1]]


@compile_subroutine
def add_multiple(factor: float, source: Floats, target: Floats) -> None:
    for j in range(len(target)):
        target[j] += factor * source[j]


@compile_serial_kernel
def apply_two_loop_recursion(
    history: Floats, update_count: int, gradient: Floats, direction: Floats, workspace: Floats
) -> None:
    """Overwrite `direction`, which is P·`gradient`, with (inverse Hessian estimate)·`gradient`.

    The initial estimate is a multiple of the preconditioner P. Each entry of the ring buffer
    `history` holds a step s, the gradient difference y, and P·y. `gradient` is overwritten too.
    """
    oldest = max(update_count - len(history), 0)
    curvatures, projections = workspace[0], workspace[1]
    for update_index in range(update_count - 1, oldest - 1, -1):
        i = update_index % len(history)
        curvatures[i] = compute_inner_product(history[i, STEP], history[i, DIFFERENCE])
        projections[i] = compute_inner_product(history[i, STEP], gradient) / curvatures[i]
        add_multiple(-projections[i], history[i, DIFFERENCE], gradient)
        add_multiple(-projections[i], history[i, PRECONDITIONED], direction)
    i = (update_count - 1) % len(history)
    scale = curvatures[i] / compute_inner_product(
        history[i, DIFFERENCE], history[i, PRECONDITIONED]
    )
    for j in range(len(direction)):
        direction[j] *= scale
    for update_index in range(oldest, update_count):
        i = update_index % len(history)
        correction = compute_inner_product(history[i, DIFFERENCE], direction) / curvatures[i]
        add_multiple(projections[i] - correction, history[i, STEP], direction)
