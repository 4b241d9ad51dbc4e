"""Adam with decoupled weight decay, and its learning rate schedule.

    m = β₁·m + g,    v = β₂·v + g² + ε²,    θ = retention·θ - step_size·m / √v

The factors 1 - β and the bias corrections are part of `step_size`. Parameters are stored with
their moments, as (row, [θ, m, v], node), for one group of `GROUP_WIDTH` nodes.
"""

import numpy as np
from llvmlite import ir

from fastelm.kernels.runtime.buffers import Floats, allocate_aligned
from fastelm.kernels.simd.vectors import Array, Value, VectorBuilder, define_intrinsic

GROUP_WIDTH = 64  # nodes; one value for each fits in half of the AVX2 registers
BETA1, BETA2, EPSILON = 0.9, 0.97, 1e-6
WARMUP_FRACTION = 0.05
MOMENT_FLOOR = 1e-25  # keeps m and θ out of the denormal range while the gradient is zero
INVERSE_ROOT_BITS = 0x5F3759DF
PARAMETER, FIRST_MOMENT, SECOND_MOMENT = range(3)
RATE, CORRECTED_RATE = range(2)


def build_schedule(step_count: int) -> Floats:
    """Return each step's factors of the learning rate, as (step, [RATE, CORRECTED_RATE]).

    RATE rises linearly during the warm-up and then falls linearly to zero. CORRECTED_RATE also
    includes Adam's bias corrections.
    """
    steps = np.arange(1, step_count + 1)
    warmup = steps / max(WARMUP_FRACTION * step_count, 1)
    decay = (step_count + 1 - steps) / ((1 - WARMUP_FRACTION) * step_count + 1)
    rates = np.minimum(warmup, decay)
    corrections = (1 - BETA1) / (1 - BETA1**steps) * np.sqrt((1 - BETA2**steps) / (1 - BETA2))
    return np.column_stack([rates, rates * corrections]).astype(np.float32)


def allocate_state(parameters: Floats) -> Floats:
    """Convert (..., row, node) parameters to a (..., group, row, 3, GROUP_WIDTH) state."""
    groups = parameters.reshape(*parameters.shape[:-1], -1, GROUP_WIDTH).swapaxes(-2, -3)
    state = allocate_aligned((*groups.shape[:-1], 3, GROUP_WIDTH), np.float32)
    state[...] = 0.0
    state[..., PARAMETER, :] = groups
    return state


def merge_groups(groups: Floats) -> Floats:
    """Convert a (..., group, row, GROUP_WIDTH) array to (..., row, node)."""
    rows = groups.swapaxes(-2, -3)
    return rows.reshape(*rows.shape[:-2], -1)


def emit_adam_step(
    state: Array, row: Value, column: Value, gradient: Value, step_size: Value, retention: Value
) -> Value:
    """Update the moments of one vector of parameters, and return its new value, unstored."""
    lanes = gradient.llvm.type.count
    parameter, m, v = (state.vector(row, slot, column, lanes=lanes) for slot in range(3))
    m = m.fma(BETA1, gradient + MOMENT_FLOOR)
    v = v.fma(BETA2, gradient.fma(gradient, EPSILON**2))
    state.store(m, row, FIRST_MOMENT, column)
    state.store(v, row, SECOND_MOMENT, column)
    # Halving the exponent estimates 1 / √v within 3.5%, and a Newton step within 0.2%. A square
    # root and a division would take longer than the rest of the update.
    builder, integer_type = v.builder, ir.VectorType(ir.IntType(32), lanes)
    bits = v.wrap(builder.bitcast(v.llvm, integer_type))
    halved = v.wrap(builder.lshr(bits.llvm, bits.coerce_operand(1).llvm))
    estimate = v.wrap(builder.bitcast((INVERSE_ROOT_BITS - halved).llvm, v.llvm.type))
    doubled_step = m * estimate * (v * estimate).fma(-estimate, 3.0)
    scaled = parameter * retention.broadcast(lanes)
    return doubled_step.fma((-0.5 * step_size).broadcast(lanes), scaled)


@define_intrinsic
def apply_adam_step(
    code: VectorBuilder, state: Array, gradient: Array, step_size: Value, retention: Value
) -> None:
    """Update every row of `state` from the same row of `gradient`."""
    for row in code.range(0, state.shape[0]):
        for column in code.range(0, GROUP_WIDTH, state.lanes):
            gradients = gradient.vector(row, column)
            updated = emit_adam_step(state, row, column, gradients, step_size, retention)
            state.store(updated, row, PARAMETER, column)
