"""One Cholesky solve with parallel trailing updates, bitwise identical to the serial solve."""

from fastelm.kernels.linalg import cholesky
from fastelm.kernels.runtime.arrays import copy_array
from fastelm.kernels.runtime.buffers import Floats
from fastelm.kernels.runtime.jit import compile_serial_kernel, compile_task
from fastelm.kernels.runtime.launch import (
    get_thread_count,
    schedule_tasks,
)
from fastelm.kernels.runtime.launchers import register_launcher

MIN_PARALLEL_ORDER = 600  # a smaller trailing update is faster on the thread that has it in cache


@compile_serial_kernel
def assemble_system(
    grams: Floats, counts: Floats, alpha: float, workspace: Floats, coef: Floats
) -> None:
    cholesky.assemble_system(grams, counts, 1, alpha, workspace, coef)


@compile_serial_kernel
def regularize_system(workspace: Floats, coef: Floats, alpha: float) -> None:
    cholesky.regularize_system(workspace, coef, 0, alpha, 0.0)


@compile_serial_kernel
def factor_block(workspace: Floats, offset: int, start: int, stop: int) -> bool:
    return cholesky.factor_block(workspace, offset, start, stop)


@compile_task
def update_panel_group(
    group_index: int,
    thread_index: int,
    group_count: int,
    workspace: Floats,
    offset: int,
    start: int,
    stop: int,
) -> None:
    cholesky.update_trailing_matrix(workspace, offset, start, stop, group_index, group_count)


@compile_serial_kernel
def factor_and_solve(workspace: Floats, stop: int, coef: Floats) -> bool:
    return cholesky.factor_and_solve(workspace, stop, coef)


@register_launcher
def solve_in_place(workspace: Floats, coef: Floats) -> bool:
    """Solve the regularized system in `workspace`. Return False unless it is positive definite."""
    stop, offset = cholesky.get_padded_order(workspace), cholesky.get_offset(len(coef))
    for start in range(cholesky.get_block_start(stop), MIN_PARALLEL_ORDER, -cholesky.BLOCK):
        if not factor_block(workspace, offset, start, stop):
            return False
        group_count, flops = get_thread_count(), float(start**2 * (stop - start))
        arguments = (group_count, workspace, offset, start, stop)
        schedule_tasks(update_panel_group, group_count, arguments, flops)
        stop = start
    return factor_and_solve(workspace, stop, coef)


@register_launcher
def solve_on_threads(grams: Floats, counts: Floats, alpha: float, coef: Floats) -> bool:
    """Like `cholesky.solve_ridge` with an intercept, but return False instead of increasing α."""
    workspace = cholesky.allocate_workspace(coef.shape[1], len(coef), 1)[0]
    assemble_system(grams, counts, alpha, workspace, coef)
    return solve_in_place(workspace, coef)


@register_launcher
def solve_symmetric(gram: Floats, rhs: Floats, alpha: float, coef: Floats) -> bool:
    """Set `coef` = ((gram + αI)⁻¹·rhs)ᵀ. Return False unless gram + αI is positive definite."""
    (target_count, order), offset = coef.shape, cholesky.get_offset(len(coef))
    workspace = cholesky.allocate_workspace(order, target_count, 1)[0]
    copy_array(rhs, workspace[:order, :target_count])
    copy_array(gram, workspace[:order, offset : offset + order])
    regularize_system(workspace, coef, alpha)
    return solve_in_place(workspace, coef)
