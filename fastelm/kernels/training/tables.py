"""Input weights as lookup tables: node i computes g(bᵢ + Σⱼ Tⱼ[position of xⱼ, i]).

A numeric feature has a table row for each knot, and a fractional position interpolates between two
rows. A categorical feature has a row for each category. Every feature ends with a row for missing
values. The cost of a lookup does not depend on the number of rows.

A numeric table is trained through its increments, which makes it smooth:

    T[k] = Σ_{j ≤ k} sⱼ - Σⱼ meanⱼ·sⱼ,    sⱼ = θ₀·spacingⱼ + gain·scaleⱼ·θⱼ    for j ≥ 1.

θ₀ is an ordinary linear weight, and the second sum centers the table on the training rows. Any
other row is T[k] = category_gain·scaleₖ·θₖ.
"""

from typing import NamedTuple

from llvmlite import ir

from fastelm.kernels.elm.activations import ACTIVATIONS
from fastelm.kernels.runtime.buffers import Floats, Integers
from fastelm.kernels.runtime.jit import compile_strided_subroutine
from fastelm.kernels.simd.vectors import Array, Value, Variable, VectorBuilder, define_intrinsic
from fastelm.kernels.training.adam import GROUP_WIDTH, PARAMETER, emit_adam_step
from fastelm.kernels.training.output_layer import emit_activation

TABLE_ACTIVATIONS = ("relu", "tanh")
SPACING, MEAN, SCALE = range(3)
LINEAR, NONLINEAR = range(2)  # θ₀, and all other parameters of a feature
CHUNK_VECTORS = 4  # of nodes at once; with more, the running sums spill from the registers


class TableLayout(NamedTuple):
    """The table rows of all features."""

    starts: Integers  # feature j has rows starts[j] to starts[j + 1]
    knot_counts: Integers  # 0 for a categorical feature
    constants: Floats  # (row, [SPACING, MEAN, SCALE]), float32


def split_position(position: Value) -> tuple[Value, Value]:
    """Return the integer and fractional parts."""
    builder = position.builder
    index = builder.fptosi(position.llvm, ir.IntType(64))
    return position.wrap(index), position - position.wrap(builder.sitofp(index, position.element))


@define_intrinsic
def add_lookups(code: VectorBuilder, positions: Array, table: Array, Z: Array) -> None:
    """Z[i] += table[positions[i]], for one feature."""
    for row in code.range(0, Z.shape[0]):
        index, fraction = split_position(positions.scalar(row))
        lower, total = (
            table.vector(index, 0, lanes=GROUP_WIDTH),
            Z.vector(row, 0, lanes=GROUP_WIDTH),
        )
        result = Variable(lower.fma((1.0 - fraction).broadcast(GROUP_WIDTH), total))
        with code.emit_branch(fraction > 0.0):
            upper = table.vector(index + 1, 0, lanes=GROUP_WIDTH)
            result.set(upper.fma(fraction.broadcast(GROUP_WIDTH), result.get()))
        Z.store(result.get(), row, 0)


@define_intrinsic
def scatter_gradient(code: VectorBuilder, positions: Array, deltas: Array, out: Array) -> None:
    """Convert the gradient in Z to the gradient in the table: the transpose of `add_lookups`."""
    for index in code.range(0, out.shape[0]):
        out.store(out.zeros(GROUP_WIDTH), index, 0)
    for row in code.range(0, deltas.shape[0]):
        index, fraction = split_position(positions.scalar(row))
        delta = deltas.vector(row, 0, lanes=GROUP_WIDTH)
        lower = out.vector(index, 0, lanes=GROUP_WIDTH)
        out.store(delta.fma((1.0 - fraction).broadcast(GROUP_WIDTH), lower), index, 0)
        with code.emit_branch(fraction > 0.0):
            upper = out.vector(index + 1, 0, lanes=GROUP_WIDTH)
            out.store(delta.fma(fraction.broadcast(GROUP_WIDTH), upper), index + 1, 0)


@define_intrinsic
def build_table(
    code: VectorBuilder,
    state: Array,
    constants: Array,
    knot_count: Value,
    gains: Array,
    table: Array,
    squares: Array,
) -> None:
    """Compute one feature's table from θ, and the sums of θ² as `squares[LINEAR, NONLINEAR]`."""
    lanes = CHUNK_VECTORS * state.lanes
    linear_gain, increment_gain, category_gain = (gains.scalar(i) for i in range(3))
    sums = [Variable(state.zeros(lanes)) for _ in (LINEAR, NONLINEAR)]

    def load_scaled(row: Value, column: Value, gain: Value, part: int) -> Value:
        parameter = state.vector(row, PARAMETER, column, lanes=lanes)
        sums[part].set(parameter.fma(parameter, sums[part].get()))
        return parameter * (gain * constants.scalar(row, SCALE)).broadcast(lanes)

    for column in code.range(0, GROUP_WIDTH, lanes):
        with code.emit_branch(knot_count > 0):
            slope = load_scaled(code.index(0), column, linear_gain, LINEAR)
            level = Variable(state.zeros(lanes))
            for k in code.range(1, knot_count):
                spacing, mean = (constants.scalar(k, i).broadcast(lanes) for i in (SPACING, MEAN))
                increment = slope.fma(spacing, load_scaled(k, column, increment_gain, NONLINEAR))
                table.store(increment, k, column)
                level.set(increment.fma(-mean, level.get()))
            table.store(level.get(), 0, column)
            for k in code.range(1, knot_count):
                level.set(level.get() + table.vector(k, column, lanes=lanes))
                table.store(level.get(), k, column)
        for k in code.range(knot_count, state.shape[0]):
            table.store(load_scaled(k, column, category_gain, NONLINEAR), k, column)
    for part, total in enumerate(sums):
        squares.store(total.get().sum(), part)


@define_intrinsic
def update_table(
    code: VectorBuilder,
    state: Array,
    constants: Array,
    knot_count: Value,
    gradient: Array,
    step_size: Value,
    retentions: Array,
    threshold: Value,
) -> None:
    """Take an Adam step in θ from the `gradient` in the table, then soft-threshold θ.

    The gains are left out of the chain rule, because Adam cancels a constant factor.
    `gradient` is overwritten.
    """
    lanes = CHUNK_VECTORS * state.lanes
    limit, retention = threshold.broadcast(state.lanes), [retentions.scalar(i) for i in range(2)]

    def update_row(row: Value, part: int, mean: Value | None = None) -> None:
        scale = constants.scalar(row, SCALE).broadcast(state.lanes)
        for column in code.range(0, GROUP_WIDTH, lanes):
            for start in (column + offset for offset in range(0, lanes, state.lanes)):
                derivative = gradient.vector(row, start)
                if mean is not None:
                    derivative = gradient.vector(0, start).fma(-mean, derivative)
                value = emit_adam_step(
                    state, row, start, derivative * scale, step_size, retention[part]
                )
                clipped = (-limit).replace_lanes(value > -limit, value)
                clipped = limit.replace_lanes(clipped < limit, clipped)
                state.store(value - clipped, row, PARAMETER, start)

    with code.emit_branch(knot_count > 0):
        for column in code.range(0, GROUP_WIDTH, lanes):  # row k becomes the sum of rows ≥ k
            tail = Variable(state.zeros(lanes))
            for k in (knot_count - i for i in code.range(1, knot_count + 1)):
                tail.set(tail.get() + gradient.vector(k, column, lanes=lanes))
                gradient.store(tail.get(), k, column)
        for k in code.range(1, knot_count):
            update_row(k, NONLINEAR, constants.scalar(k, MEAN).broadcast(state.lanes))
        for column in code.range(0, GROUP_WIDTH, lanes):  # row 0 becomes the gradient in θ₀
            by_slope, offset = Variable(state.zeros(lanes)), Variable(threshold.coerce_operand(0.0))
            for k in code.range(1, knot_count):
                spacing, tail_sum = (
                    constants.scalar(k, SPACING),
                    gradient.vector(k, column, lanes=lanes),
                )
                by_slope.set(tail_sum.fma(spacing.broadcast(lanes), by_slope.get()))
                offset.set(offset.get() - spacing * constants.scalar(k, MEAN))
            total = gradient.vector(0, column, lanes=lanes)
            gradient.store(total.fma(offset.get().broadcast(lanes), by_slope.get()), 0, column)
        update_row(code.index(0), LINEAR)
    for k in code.range(knot_count, state.shape[0]):
        update_row(k, NONLINEAR)


@define_intrinsic
def emit_table_activation(code: VectorBuilder, index: Value, Z: Array, slopes: Array) -> None:
    emit_activation(code, [ACTIVATIONS[name].emit for name in TABLE_ACTIVATIONS], index, Z, slopes)


@compile_strided_subroutine
def activate(index: int, Z: Floats, slopes: Floats) -> None:
    """Z = g(Z) and slopes = g′(Z), where g is ``TABLE_ACTIVATIONS[index]``."""
    emit_table_activation(index, Z, slopes)
