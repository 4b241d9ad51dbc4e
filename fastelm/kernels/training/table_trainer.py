"""Minibatch training of several table networks at once, each in a task of its own.

Besides weight decay, three penalties act on θ: a soft threshold on each element, a group lasso that
shrinks a feature's linear and nonlinear parameters toward zero by their root mean square, and
dropout of hidden nodes.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastelm.kernels.runtime.buffers import Floats, Integers, allocate_aligned
from fastelm.kernels.runtime.jit import compile_inline_function, compile_task
from fastelm.kernels.runtime.launch import get_thread_count, launch_tasks
from fastelm.kernels.simd.vectors import Array, Value, Variable, VectorBuilder, define_intrinsic
from fastelm.kernels.training.adam import (
    CORRECTED_RATE,
    GROUP_WIDTH,
    PARAMETER,
    RATE,
    allocate_state,
    apply_adam_step,
    build_schedule,
)
from fastelm.kernels.training.output_layer import (
    BATCH_MULTIPLE,
    backpropagate,
    compute_group_outputs,
    compute_residuals,
    gather_batch,
    set_constant_node,
)
from fastelm.kernels.training.table_network import TableNetwork, quantize_tables
from fastelm.kernels.training.tables import (
    LINEAR,
    NONLINEAR,
    TABLE_ACTIVATIONS,
    TableLayout,
    activate,
    add_lookups,
    build_table,
    scatter_gradient,
    update_table,
)

# Dropout reads its uniform random numbers from one pool, at an offset that depends on the step.
NOISE_PERIOD, NOISE_STEP_STRIDE, NOISE_ROW_STRIDE = 8191, 5063, 67
LOOKUP_FLOPS = 25  # the time of a lookup or of an Adam update, for one node


class Hyperparameters(NamedTuple):
    """The settings of one network. The penalties are in units of the learning rate."""

    activation: str
    learning_rate: float
    increment_gain: float
    category_gain: float = 1.5
    output_rate_factor: float = 1.0
    weight_decay: float = 0.005
    l1: float = 0.0
    group_lasso: float = 0.0
    dropout: float = 0.0
    target_index: int = 0  # on the first axis of the targets


LEARNING_RATE, OUTPUT_RATE, WEIGHT_DECAY, L1, GROUP_LASSO, DROPOUT, GAINS = range(7)


class Networks(NamedTuple):
    """The state of the networks, which are the first axis of each array."""

    tables: Floats  # (network, group, row, 3, node)
    biases: Floats
    outputs: Floats
    settings: Floats  # (network, [LEARNING_RATE, ..., GAINS])
    activations: Integers
    target_indices: Integers
    orders: Integers  # (network, position): the training rows, read cyclically


class Workspace(NamedTuple):
    """Scratch space, with the thread as the first axis of each array."""

    positions: Floats  # (thread, feature + 1, row); the extra row makes it never contiguous
    labels: Floats  # (thread, target + 1, row)
    hidden: Floats  # (thread, group, row, node)
    slopes: Floats
    outputs: Floats  # (thread, group, target, row)
    residuals: Floats  # (thread, target, row)
    table: Floats  # (thread, row, node): one feature's table, or a gradient
    norms: Floats  # (thread, group, feature, [LINEAR, NONLINEAR]): Σθ², then the retention


@define_intrinsic
def fill_rows(code: VectorBuilder, values: Array, Z: Array) -> None:
    for row in code.range(0, Z.shape[0]):
        Z.store(values.vector(0, lanes=GROUP_WIDTH), row, 0)


@define_intrinsic
def sum_rows(code: VectorBuilder, deltas: Array, out: Array) -> None:
    total = Variable(deltas.zeros(GROUP_WIDTH))
    for row in code.range(0, deltas.shape[0]):
        total.set(total.get() + deltas.vector(row, 0, lanes=GROUP_WIDTH))
    out.store(total.get(), 0, 0)


@define_intrinsic
def apply_dropout(code: VectorBuilder, noise: Array, rate: Value, H: Array, slopes: Array) -> None:
    """Zero the cells whose noise is below `rate`, and divide the others by 1 - rate."""
    factor = (rate.coerce_operand(1.0) / (1.0 - rate)).broadcast(H.lanes)
    for row in code.range(0, H.shape[0]):
        for column in code.range(0, GROUP_WIDTH, H.lanes):
            is_dropped = noise.vector(row * NOISE_ROW_STRIDE + column) < rate.broadcast(H.lanes)
            for array in (H, slopes):
                kept = array.vector(row, column) * factor
                array.store(kept.replace_lanes(is_dropped, 0.0), row, column)


@compile_inline_function
def convert_to_retentions(
    norms: Floats, row_count: int, knot_count: int, rate: float, settings: Floats
) -> None:
    """Replace a feature's Σθ² by max(1 - rate·(weight_decay + group_lasso / RMS of θ), 0)."""
    nonlinear_count = max(row_count - (4 if knot_count else 1), 1)  # the rows that data reaches
    for part in range(LINEAR, NONLINEAR + 1):
        mean_square = norms[part] / (GROUP_WIDTH * (nonlinear_count if part else 1))
        decay = settings[WEIGHT_DECAY] + settings[GROUP_LASSO] / math.sqrt(mean_square + 1e-12)
        norms[part] = max(1.0 - rate * decay, 0.0)


@compile_task
def run_table_steps(
    index: int,
    thread: int,
    positions: Floats,
    targets: Floats,
    is_softmax: int,
    layout: TableLayout,
    networks: Networks,
    noise: Floats,
    work: Workspace,
    schedule: Floats,
    first_step: int,
) -> None:
    """Train network `index` for one step for each row of `schedule`."""
    starts, knot_counts, constants = layout
    settings, table = networks.settings[index], work.table[thread]
    batch = work.positions[thread, : len(knot_counts)]
    labels, residuals = work.labels[thread], work.residuals[thread]
    group_count, target_index = networks.tables.shape[1], networks.target_indices[index]
    for offset in range(len(schedule)):
        step = first_step + offset
        start = step * batch.shape[1]
        gather_batch(positions, targets[target_index], networks.orders[index], start, batch, labels)
        for group in range(group_count):
            H, slopes = work.hidden[thread, group], work.slopes[thread, group]
            fill_rows(networks.biases[index, group, 0, PARAMETER], H)
            for j in range(len(knot_counts)):
                rows, norms = slice(starts[j], starts[j + 1]), work.norms[thread, group, j]
                state = networks.tables[index, group, rows]
                build_table(state, constants[rows], knot_counts[j], settings[GAINS:], table, norms)
                add_lookups(batch[j], table, H)
            activate(networks.activations[index], H, slopes)
            if settings[DROPOUT] > 0:
                noise_start = (step * group_count + group) * NOISE_STEP_STRIDE % NOISE_PERIOD
                apply_dropout(noise[noise_start:], settings[DROPOUT], H, slopes)
            if group == 0:
                set_constant_node(H, slopes)
            weights = networks.outputs[index, group, :, PARAMETER]
            compute_group_outputs(H, weights, work.outputs[thread, group])
        compute_residuals(work.outputs[thread], labels, is_softmax, residuals)

        rate = settings[LEARNING_RATE] * schedule[offset, RATE]
        step_size = settings[LEARNING_RATE] * schedule[offset, CORRECTED_RATE]
        output_step_size = settings[OUTPUT_RATE] * schedule[offset, CORRECTED_RATE]
        retention, threshold = np.float32(1 - rate * settings[WEIGHT_DECAY]), rate * settings[L1]
        for group in range(group_count):
            deltas, output_state = work.slopes[thread, group], networks.outputs[index, group]
            backpropagate(residuals, output_state, work.hidden[thread, group], deltas, table)
            apply_adam_step(output_state, table, output_step_size, retention)
            sum_rows(deltas, table)
            apply_adam_step(networks.biases[index, group], table, step_size, np.float32(1))
            for j in range(len(knot_counts)):
                rows, norms = slice(starts[j], starts[j + 1]), work.norms[thread, group, j]
                state, knot_count = networks.tables[index, group, rows], knot_counts[j]
                scatter_gradient(batch[j], deltas, table[: len(state)])
                convert_to_retentions(norms, len(state), knot_count, rate, settings)
                update_table(state, constants[rows], knot_count, table, step_size, norms, threshold)


@compile_task
def build_tables(
    index: int, thread: int, layout: TableLayout, networks: Networks, work: Workspace, out: Floats
) -> None:
    """Write all tables of network `index` to ``out[index]``."""
    starts, knot_counts, constants = layout
    gains, norms = networks.settings[index, GAINS:], work.norms[thread, 0, 0]
    for group in range(out.shape[1]):
        for j in range(len(knot_counts)):
            rows = slice(starts[j], starts[j + 1])
            state, table = networks.tables[index, group, rows], out[index, group, rows]
            build_table(state, constants[rows], knot_counts[j], gains, table, norms)


class TableTrainer:
    """Trains table networks of one shape, on rows that are encoded as table positions.

    Parameters
    ----------
    positions : float32 ndarray of shape (n, features)
        Each value's position in its feature's table.
    targets : float32 ndarray of shape (variants, n, target_count + 1)
        √w·[y, 1]. A network's `target_index` selects the variant.
    layout : TableLayout
        The table rows.
    hyperparameters : sequence of Hyperparameters
        One for each network.
    parameters : tuple of ndarray
        The initial θ, biases and output weights, each as (network, row, node). The node count is a
        multiple of `GROUP_WIDTH`.
    orders : int32 ndarray of shape (networks, length)
        The rows that each network reads, cyclically.
    step_count, batch_size : int
        `batch_size` is a multiple of 16.
    is_softmax : bool
        Minimize the cross-entropy instead of the squared error.
    """

    def __init__(
        self,
        positions: Floats,
        targets: Floats,
        layout: TableLayout,
        hyperparameters: Sequence[Hyperparameters],
        parameters: Sequence[Floats],
        orders: Integers,
        *,
        step_count: int,
        batch_size: int,
        is_softmax: bool,
    ) -> None:
        self.inputs = positions, targets, int(is_softmax), layout
        self.schedule, self.step_index = build_schedule(step_count), 0  # of the remaining steps
        (network_count, row_count, node_count), d = parameters[0].shape, positions.shape[1]
        settings = [pack_settings(values, d, node_count) for values in hyperparameters]
        self.networks = Networks._make(
            (
                *map(allocate_state, parameters),
                np.array(settings, np.float32),
                np.array([TABLE_ACTIVATIONS.index(h.activation) for h in hyperparameters]),
                np.array([h.target_index for h in hyperparameters]),
                orders,
            )
        )
        self.noise = draw_dropout_noise(batch_size)
        t, group_count = targets.shape[2] - 1, node_count // GROUP_WIDTH
        shapes = [
            (d + 1, batch_size + BATCH_MULTIPLE),
            (t + 1, batch_size),
            (group_count, batch_size, GROUP_WIDTH),
            (group_count, batch_size, GROUP_WIDTH),
            (group_count, t, batch_size),
            (t, batch_size),
            (max(int(np.diff(layout.starts).max()), t), GROUP_WIDTH),
            (group_count, d + 8, 2),  # the padding keeps threads on separate cache lines
        ]
        buffers = [allocate_aligned((get_thread_count(), *shape), np.float32) for shape in shapes]
        # Rows whose length is a power of two would map to the same cache sets.
        self.work = Workspace(buffers[0][:, :, :batch_size], *buffers[1:])
        lookup_count = batch_size * (d + t + 2) + row_count
        self.step_flops = float(LOOKUP_FLOPS * network_count * node_count * lookup_count)

    def train(self, step_count: int) -> None:
        """Run the next `step_count` steps. How the steps are divided into calls has no effect."""
        schedule, self.schedule = self.schedule[:step_count], self.schedule[step_count:]
        arguments = (*self.inputs, self.networks, self.noise, self.work, schedule, self.step_index)
        flops = self.step_flops * len(schedule)
        launch_tasks(run_table_steps, len(self.networks.tables), *arguments, flops=flops)
        self.step_index += len(schedule)

    def shorten_schedule(self, step_count: int) -> None:
        """Compress the remaining schedule to at most `step_count` steps."""
        if step_count < len(self.schedule):
            indices = np.arange(step_count) * len(self.schedule) // max(step_count, 1)
            self.schedule = self.schedule[indices]

    def get_networks(self) -> list[TableNetwork]:
        """Return the current networks."""
        networks, layout = self.networks, self.inputs[3]
        tables = allocate_aligned((*networks.tables.shape[:3], GROUP_WIDTH), np.float32)
        flops = LOOKUP_FLOPS * tables.size
        launch_tasks(build_tables, len(tables), layout, networks, self.work, tables, flops=flops)
        results = []
        for index, activation in enumerate(networks.activations):
            weights = networks.outputs[index, :, :, PARAMETER].copy()
            intercept = weights[0, :, 0].astype(np.float64)
            weights[0, :, 0] = 0.0
            biases = networks.biases[index, :, 0, PARAMETER].copy()
            activations = np.full(len(biases), activation)
            pairs, scales = quantize_tables(tables[index], layout.starts)
            results.append(TableNetwork(pairs, scales, biases, activations, weights, intercept))
        return results


def draw_dropout_noise(batch_size: int) -> Floats:
    return np.random.default_rng(0).random(NOISE_PERIOD + NOISE_ROW_STRIDE * batch_size, np.float32)


def pack_settings(values: Hyperparameters, feature_count: int, node_count: int) -> list[float]:
    """Scale the gains and the output rate, so that their effects do not depend on the shape."""
    output_rate = values.learning_rate * values.output_rate_factor / math.sqrt(node_count)
    penalties = [values.weight_decay, values.l1, values.group_lasso, values.dropout]
    gains = np.array([1.0, values.increment_gain, values.category_gain]) / math.sqrt(feature_count)
    return [values.learning_rate, output_rate, *penalties, *gains]
