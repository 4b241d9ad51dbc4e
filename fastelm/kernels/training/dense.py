"""Minibatch training of one network with ordinary input weights, on several threads.

Threads divide the groups of nodes. A step needs one synchronization, at the sum of the groups'
outputs, so a launch runs the backward pass of one step and the forward pass of the next. Each
group's arithmetic is the same on any thread count.
"""

from typing import NamedTuple

import numpy as np

from fastelm.kernels.elm.activations import ACTIVATIONS
from fastelm.kernels.elm.layers import Layers
from fastelm.kernels.linalg.microkernel import store_product
from fastelm.kernels.runtime.buffers import (
    Floats,
    Integers,
    allocate_aligned,
    make_read_only,
    round_up,
    split_range,
)
from fastelm.kernels.runtime.jit import compile_task
from fastelm.kernels.runtime.launch import get_thread_count, launch_tasks
from fastelm.kernels.simd.elementary import compute_exp_fraction
from fastelm.kernels.simd.vectors import Array, Value, Variable, VectorBuilder, define_intrinsic
from fastelm.kernels.training.adam import (
    CORRECTED_RATE,
    GROUP_WIDTH,
    PARAMETER,
    RATE,
    allocate_state,
    apply_adam_step,
    build_schedule,
    merge_groups,
)
from fastelm.kernels.training.output_layer import (
    BATCH_MULTIPLE,
    backpropagate,
    compute_group_outputs,
    compute_residuals,
    emit_activation,
    gather_batch,
    set_constant_node,
)

MAX_LOG_WIDTH = 20.0  # of a radial node


class Workspace(NamedTuple):
    """Buffers that persist between launches."""

    hidden: Floats  # (group, row, node)
    slopes: Floats
    outputs: Floats  # (step parity, group, target, row): a slower task still reads the last step's
    inputs: Floats  # (task, column, row)
    labels: Floats  # (task, target + 1, row)
    residuals: Floats  # (task, target, row)
    weights: Floats  # (group, column, node): the linear map of [x, 1, ‖x‖²]
    gradients: Floats  # (task, row, node)


@define_intrinsic
def activate(code: VectorBuilder, activation: Value, Z: Array, slopes: Array) -> None:
    emit_activation(code, [record.emit for record in ACTIVATIONS.values()], activation, Z, slopes)


@define_intrinsic
def expand_weights(code: VectorBuilder, state: Array, weights: Array) -> None:
    """Copy [W, b] or, if `weights` has one more row, write [2γμ, -γ‖μ‖², -γ] for radial nodes."""
    d = state.shape[0] - 1
    for column in code.range(0, GROUP_WIDTH, state.lanes):
        for j in code.range(0, d + 1):
            weights.store(state.vector(j, PARAMETER, column), j, column)
        with code.emit_branch(weights.shape[0] > d + 1):
            log_width = weights.vector(d, column).clip(-MAX_LOG_WIDTH, MAX_LOG_WIDTH)
            numerator, denominator = compute_exp_fraction(log_width, 1.0)
            feature_count = d.wrap(code.builder.sitofp(d.llvm, state.element))
            gamma = numerator / (denominator * feature_count.broadcast(state.lanes))
            squares = Variable(state.zeros())
            for j in code.range(0, d):
                center = weights.vector(j, column)
                squares.set(center.fma(center, squares.get()))
                weights.store(2.0 * gamma * center, j, column)
            weights.store(-gamma * squares.get(), d, column)
            weights.store(-gamma, d + 1, column)


@define_intrinsic
def apply_radial_chain_rule(code: VectorBuilder, weights: Array, gradient: Array) -> None:
    """Convert a gradient in [2γμ, -γ‖μ‖², -γ] to one in [μ, b], in place."""
    d = weights.shape[0] - 2
    for column in code.range(0, GROUP_WIDTH, weights.lanes):
        total = Variable(weights.zeros())
        for j in code.range(0, d + 2):
            total.set(gradient.vector(j, column).fma(weights.vector(j, column), total.get()))
        for j in code.range(0, d):
            direct = -2.0 * weights.vector(d + 1, column) * gradient.vector(j, column)
            indirect = weights.vector(j, column) * gradient.vector(d, column)
            gradient.store(direct - indirect, j, column)
        gradient.store(total.get(), d, column)


@compile_task
def run_dense_passes(
    task_index: int,
    thread_index: int,
    inputs: Floats,
    targets: Floats,
    order: Integers,
    activation: int,
    node_count: int,
    layer_state: Floats,
    output_state: Floats,
    rates: Floats,
    work: Workspace,
    start: int,
    stop: int,
) -> None:
    """Run passes `start` to `stop`: pass 2s is the forward pass of step s, 2s + 1 its backward."""
    batch, labels = work.inputs[task_index], work.labels[task_index]
    residuals, gradient = work.residuals[task_index], work.gradients[task_index]
    first_group, last_group = split_range(len(layer_state), task_index, len(work.inputs))
    for index in range(start, stop):
        step, is_backward = index // 2, index % 2
        outputs, rate = work.outputs[step % 2], rates[step]
        if is_backward:
            compute_residuals(outputs, labels, 0, residuals)
        else:
            gather_batch(inputs, targets, order, step * batch.shape[1], batch, labels)
        for group in range(first_group, last_group):
            H, slopes, weights = work.hidden[group], work.slopes[group], work.weights[group]
            if is_backward:
                backpropagate(residuals, output_state[group], H, slopes, gradient)
                apply_adam_step(output_state[group], gradient, rate[0], rate[1])
                store_product(batch, slopes, gradient[: len(batch)])
                if len(batch) > layer_state.shape[1]:
                    apply_radial_chain_rule(weights, gradient)
                apply_adam_step(layer_state[group], gradient, rate[2], rate[3])
            else:
                expand_weights(layer_state[group], weights)
                store_product(batch.T, weights, H)
                activate(activation, H, slopes)
                if group == 0:
                    set_constant_node(H, slopes)
                for node in range(node_count - group * GROUP_WIDTH, GROUP_WIDTH):  # padding
                    for row in range(len(H)):
                        H[row, node] = 0.0
                compute_group_outputs(H, output_state[group, :, PARAMETER], outputs[group])


class DenseTrainer:
    """Adam on ½Σw·‖[1, g(XW + b)]·coefᵀ - y‖², in the hidden layer and the output weights.

    Parameters
    ----------
    layer : Layers
        The initial hidden layer, as one particle.
    coef : ndarray of shape (target_count, 1 + n_hidden)
        The initial intercepts and output weights, for the centered activation.
    step_count : int
        Length of the learning rate schedule, which the calls to `train` share.
    batch_size : int
        Rows in a step, rounded up to a multiple of 16.
    learning_rate : float
        Maximum learning rate of the hidden layer.
    output_learning_rate : float or None
        Maximum learning rate of `coef`; None is `learning_rate`.
    weight_decay : float
        A step shrinks each parameter by this fraction of its learning rate.
    """

    def __init__(
        self,
        layer: Layers,
        coef: Floats,
        *,
        step_count: int,
        batch_size: int = 256,
        learning_rate: float = 0.02,
        output_learning_rate: float | None = None,
        weight_decay: float = 0.0,
    ) -> None:
        self.activation, self.n_hidden = layer.activation, layer.n_hidden
        self.batch_size = round_up(batch_size, BATCH_MULTIPLE)
        self.is_radial = ACTIVATIONS[layer.activation].is_radial
        padding = -coef.shape[1] % GROUP_WIDTH
        weights = np.pad(layer.weights[0], [(0, 0), (1, padding)])
        self.layer_state = allocate_state(weights)
        self.output_state = allocate_state(np.pad(coef, [(0, 0), (0, padding)]))
        schedule, columns = build_schedule(step_count), []
        for rate in (output_learning_rate or learning_rate, learning_rate):
            retentions = 1 - weight_decay * rate * schedule[:, RATE]
            columns += [rate * schedule[:, CORRECTED_RATE], retentions]
        self.rates = np.column_stack(columns).astype(np.float32)  # of the remaining steps

    def allocate_workspace(self, task_count: int) -> Workspace:
        group_count, target_count = self.output_state.shape[:2]
        depth, row_count = self.layer_state.shape[1] + self.is_radial, self.batch_size
        shapes = [
            (group_count, row_count, GROUP_WIDTH),
            (group_count, row_count, GROUP_WIDTH),
            (2, group_count, target_count, row_count),
            (task_count, depth, row_count + BATCH_MULTIPLE),
            (task_count, target_count + 1, row_count),
            (task_count, target_count, row_count),
            (group_count, depth, GROUP_WIDTH),
            (task_count, max(depth, target_count), GROUP_WIDTH),
        ]
        work = Workspace(*(allocate_aligned(shape, np.float32) for shape in shapes))
        # Rows whose length is a power of two would map to the same cache sets.
        return work._replace(inputs=work.inputs[:, :, :row_count])

    def train(self, inputs: Floats, targets: Floats, order: Integers, step_count: int) -> None:
        """Run the next `step_count` steps of the schedule, or all that remain if fewer do.

        `inputs` and `targets` are those of a float32 `Block`, with sample weights of the order of
        1. Consecutive batches read the row indices in `order` cyclically, from its start.
        """
        rates, self.rates = self.rates[:step_count], self.rates[step_count:]
        task_count = min(get_thread_count(), len(self.layer_state))
        activation = Layers(self.layer_state, self.activation).activation_index
        rows = (inputs, targets, np.ascontiguousarray(order, np.int32))
        states = (self.layer_state, self.output_state, rates)
        arguments = (*map(make_read_only, rows), activation, 1 + self.n_hidden, *states)
        work = self.allocate_workspace(task_count)
        flops = 4.0 * work.hidden.size * (inputs.shape[1] + targets.shape[1] + 16)
        stride = 2 if task_count > 1 else 2 * len(rates) + 1  # one task needs no synchronization
        for index in range(-1, 2 * len(rates), stride):
            passes = max(index, 0), min(index + stride, 2 * len(rates))
            launch_tasks(run_dense_passes, task_count, *arguments, work, *passes, flops=flops)

    def get_layer(self) -> Layers:
        """Return the current hidden layer, in float64."""
        weights = merge_groups(self.layer_state[:, :, PARAMETER])[:, 1 : 1 + self.n_hidden]
        return Layers(weights[np.newaxis].astype(np.float64), self.activation)

    def get_coef(self) -> Floats:
        """Return the current intercepts and output weights, in float64."""
        coef = merge_groups(self.output_state[:, :, PARAMETER])
        return coef[:, : 1 + self.n_hidden].astype(np.float64)
