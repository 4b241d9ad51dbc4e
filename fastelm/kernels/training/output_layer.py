"""The part of a training step that does not depend on the form of the input weights.

With H = g(Z), outputs O = H·Vᵀ and row weights w, the loss of a batch is ½Σw·‖O - y‖², or the
cross-entropy of softmax(O). Both have the gradient R = w·(prediction - y) in O, so

    ∂/∂V = Rᵀ·H,    ∂/∂Z = (R·V) ∘ g′(Z).

Node 0 is the constant 1, and its output weight is the intercept. Arrays with a batch axis and no
node axis have the batch last, so that vectors run along it.
"""

from collections.abc import Callable, Iterable

from fastelm.kernels.runtime.buffers import Floats, Integers
from fastelm.kernels.runtime.jit import compile_inline_function
from fastelm.kernels.simd.elementary import compute_exp_fraction
from fastelm.kernels.simd.vectors import Array, Value, Variable, VectorBuilder, define_intrinsic
from fastelm.kernels.training.adam import GROUP_WIDTH, PARAMETER

BATCH_MULTIPLE = 16  # float32 lanes of the widest vector
MIN_LOGIT = -30.0  # relative to the largest

Emitter = Callable[[VectorBuilder, Value], tuple[Value, Value]]


@compile_inline_function
def gather_batch(
    inputs: Floats, targets: Floats, order: Integers, start: int, batch: Floats, labels: Floats
) -> None:
    """Copy rows order[start], order[start + 1], ..., cyclically, to the columns of the outputs."""
    position = start % len(order)
    for i in range(batch.shape[1]):
        row = order[position]
        position = position + 1 if position + 1 < len(order) else 0
        for j in range(len(batch)):
            batch[j, i] = inputs[row, j]
        for k in range(len(labels)):
            labels[k, i] = targets[row, k]


def emit_activation(
    code: VectorBuilder, emitters: Iterable[Emitter], index: Value, Z: Array, slopes: Array
) -> None:
    """Z = g(Z) and slopes = g′(Z), where g is the emitter at `index`."""
    for emitter_index, emit in enumerate(emitters):
        with code.emit_branch(index.equals(emitter_index)):
            for row in code.range(0, Z.shape[0]):
                for column in code.range(0, GROUP_WIDTH, 2 * Z.lanes):
                    value, slope = emit(code, Z.vector(row, column, lanes=2 * Z.lanes))
                    Z.store(value, row, column)
                    slopes.store(slope, row, column)


@compile_inline_function
def set_constant_node(H: Floats, slopes: Floats) -> None:
    for row in range(len(H)):
        H[row, 0] = 1.0
        slopes[row, 0] = 0.0


@define_intrinsic
def compute_group_outputs(code: VectorBuilder, H: Array, weights: Array, outputs: Array) -> None:
    """outputs = weights @ Hᵀ, for one group of nodes."""
    for target in code.range(0, weights.shape[0]):
        target_weights = weights.vector(target, 0, lanes=GROUP_WIDTH)
        for row in code.range(0, H.shape[0]):
            products = H.vector(row, 0, lanes=GROUP_WIDTH) * target_weights
            outputs.store(products.sum(), target, row)


def emit_softmax(code: VectorBuilder, logits: Array, row: Value) -> None:
    """Replace one vector of columns of `logits` by their softmax over the first axis."""
    maximum, total = Variable(logits.vector(0, row)), Variable(logits.zeros())
    for k in code.range(1, logits.shape[0]):
        logit = logits.vector(k, row)
        maximum.set(logit.replace_lanes(logit < maximum.get(), maximum.get()))
    for k in code.range(0, logits.shape[0]):
        shifted = (logits.vector(k, row) - maximum.get()).clip(MIN_LOGIT, 0.0)
        numerator, denominator = compute_exp_fraction(shifted, 1.0)
        logits.store(numerator / denominator, k, row)
        total.set(total.get() + numerator / denominator)
    for k in code.range(0, logits.shape[0]):
        logits.store(logits.vector(k, row) / total.get(), k, row)


@define_intrinsic
def compute_residuals(
    code: VectorBuilder, outputs: Array, labels: Array, is_softmax: Value, residuals: Array
) -> None:
    """R = w·(prediction - y), from each group's `outputs` and from `labels`, which is √w·[y, 1]."""
    target_count = residuals.shape[0]
    for row in code.range(0, residuals.shape[1], residuals.lanes):
        for k in code.range(0, target_count):
            total = Variable(residuals.zeros())
            for group in code.range(0, outputs.shape[0]):
                total.set(total.get() + outputs.vector(group, k, row))
            residuals.store(total.get(), k, row)
        with code.emit_branch(is_softmax > 0):
            emit_softmax(code, residuals, row)
        root = labels.vector(target_count, row)
        for k in code.range(0, target_count):
            residuals.store(
                root * (root * residuals.vector(k, row) - labels.vector(k, row)), k, row
            )


@define_intrinsic
def backpropagate(
    code: VectorBuilder, residuals: Array, state: Array, H: Array, slopes: Array, gradient: Array
) -> None:
    """gradient = Rᵀ·H and slopes ∘= R·V, for one group with the output weights V in `state`."""
    zeros = H.vector(0, 0, lanes=GROUP_WIDTH).coerce_operand(0.0)
    for k in code.range(0, residuals.shape[0]):
        total = Variable(zeros)
        for row in code.range(0, H.shape[0]):
            residual = residuals.scalar(k, row).broadcast(GROUP_WIDTH)
            total.set(residual.fma(H.vector(row, 0, lanes=GROUP_WIDTH), total.get()))
        gradient.store(total.get(), k, 0)
    for row in code.range(0, H.shape[0]):
        total = Variable(zeros)
        for k in code.range(0, residuals.shape[0]):
            residual = residuals.scalar(k, row).broadcast(GROUP_WIDTH)
            total.set(residual.fma(state.vector(k, PARAMETER, 0, lanes=GROUP_WIDTH), total.get()))
        slopes.store(total.get() * slopes.vector(row, 0, lanes=GROUP_WIDTH), row, 0)
