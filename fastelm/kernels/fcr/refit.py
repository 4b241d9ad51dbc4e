"""The second half of an FCR iteration: the weighted least-squares update of each model.

The solve is for the update Δβ, with a small penalty on ‖Δβ‖². So the objective cannot increase, a
fixed point is unbiased, and a model keeps its coefficients in the null space of its Gram matrix:
along collinear columns, or in every direction if it has no rows.
"""

import numpy as np

from fastelm.kernels.linalg.cholesky import allocate_workspace, solve_ridge
from fastelm.kernels.runtime.buffers import Floats
from fastelm.kernels.runtime.jit import compile_task
from fastelm.kernels.runtime.launch import get_thread_count, launch_tasks
from fastelm.kernels.staging.row_tiles import FEATURES, ONE, TARGET

DAMPING = 1e-11  # relative to the model's total weight
MIN_DAMPING = 1e-250
UNIT_WEIGHT = np.ones(1)


@compile_task
def solve_model_update(
    task_index: int,
    thread_index: int,
    grams: Floats,
    unit_weight: Floats,
    alpha: float,
    coefficients: Floats,
    updates: Floats,
    workspace: Floats,
) -> None:
    """Solve (G + (α + damping)·I)·Δβ = -(G·β + α·β) for one model; α excludes the intercept."""
    start_index, model_index = divmod(task_index, grams.shape[2])
    gram, beta = grams[start_index, :, model_index], coefficients[task_index]
    for a in range(ONE, len(beta)):
        if a >= FEATURES:
            gram[a, a] += alpha
        derivative = 0.0
        for b in range(len(beta)):
            derivative += gram[max(a, b), min(a, b)] * beta[b]
        gram[a, TARGET] = -derivative
    damping = max(DAMPING * gram[ONE, ONE], MIN_DAMPING)
    model_gram, update = (
        grams[start_index : start_index + 1, :, model_index],
        updates[task_index : task_index + 1, ONE:],
    )
    solve_ridge(model_gram, unit_weight, 0, damping, workspace[thread_index], update)


def refit_models(grams: Floats, coefficients: Floats, alpha: float) -> Floats:
    """Return the coefficients that minimize Σ w·uᵐ·r² + α‖β‖². Overwrites `grams`."""
    column_count = coefficients.shape[-1]
    # This makes no copy of the output of `compute_fuzzy_grams`, which has this layout.
    flat, grams = coefficients.reshape(-1, column_count), np.ascontiguousarray(grams.swapaxes(1, 2))
    updates = np.zeros_like(flat)
    workspace = allocate_workspace(column_count - 1, 1, get_thread_count())
    flops = len(flat) * (column_count**3 / 3 + 200.0 * column_count**2)
    launch_tasks(
        solve_model_update,
        len(flat),
        grams,
        UNIT_WEIGHT,
        alpha,
        flat,
        updates,
        workspace,
        flops=flops,
    )
    return coefficients + updates.reshape(coefficients.shape)
