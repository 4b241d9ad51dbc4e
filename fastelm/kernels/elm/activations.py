"""The activation functions: one `Activation` record each, in `ACTIVATIONS`.

`fastelm.reference.activations` has the NumPy reference of each.
"""

import math
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import partial
from typing import NamedTuple

from fastelm.kernels.simd.elementary import (
    compute_exp_fraction,
    evaluate_polynomial,
    get_mantissa_bits,
)
from fastelm.kernels.simd.target import TILE_ROWS
from fastelm.kernels.simd.vectors import (
    Array,
    Value,
    Variable,
    VectorBuilder,
    concatenate_vectors,
    define_intrinsic,
)

INTERLEAVED_ROW_COUNT = TILE_ROWS // 2  # independent rows in flight, to hide instruction latency
EXP_LIMIT = 40.0  # exp(-40) is below an ulp of 1, and its square is still a normal float32
PI = Fraction(math.pi) + Fraction(math.sin(math.pi))  # to 106 bits
# The odd minimax polynomial of tanh(TANH_LIMIT·x) on [-1, 1], whose end values also serve beyond.
TANH_LIMIT = 3.5
TANH_COEFFICIENTS = (
    3.482236,
    -13.16156,
    47.75281,
    -122.0684,
    200.4342,
    -198.3718,
    107.0185,
    -24.0869,
)


def emit_sigmoid(code: VectorBuilder, z: Value) -> tuple[Value, Value]:
    """sigmoid(z) - 0.5: with an intercept the same model, but a better-conditioned Gram matrix."""
    p, q = compute_exp_fraction(z.clip(-EXP_LIMIT, EXP_LIMIT), 1.0)
    h = (p - q) / (2.0 * (p + q))
    return h, h.fma(-h, 0.25)


def emit_tanh(code: VectorBuilder, z: Value) -> tuple[Value, Value]:
    p, q = compute_exp_fraction(z.clip(-EXP_LIMIT / 2, EXP_LIMIT / 2), 2.0)
    h = (p - q) / (p + q)
    return h, h.fma(-h, 1.0)


def approximate_tanh(z: Value, rate: float) -> Value:
    """rate·tanh(rate·z) without a division, to 0.1% of its bound: 0.06 of an int8 level."""
    x, step = z.clip(-TANH_LIMIT / rate, TANH_LIMIT / rate), rate / TANH_LIMIT
    terms = [rate * c * step ** (2 * k + 1) for k, c in enumerate(TANH_COEFFICIENTS)]
    return x * evaluate_polynomial(x * x, terms)


def emit_relu(code: VectorBuilder, z: Value) -> tuple[Value, Value]:
    return z.replace_lanes(z < 0.0, 0.0), z.coerce_operand(0.0).replace_lanes(z > 0.0, 1.0)


def emit_sine(code: VectorBuilder, z: Value) -> tuple[Value, Value]:
    """sin(kπ + r) = ±sin(r), with π in three parts so that each product with k is exact."""
    half_bits, rounding_bias = get_mantissa_bits(z) // 2, 1.5 * 2 ** get_mantissa_bits(z)
    rounded = z.fma(1 / math.pi, rounding_bias)
    r, remainder = z, PI
    for bits in (half_bits - 1, 2 * half_bits, 120):
        part = Fraction(round(remainder * 2**bits), 2**bits)
        r, remainder = (rounded - rounding_bias).fma(-float(part), r), remainder - part
    sign = z.coerce_operand(1.0).add_bits(rounded, 63 if z.is_double else 31)
    taylor = [(-1) ** (k // 2) / math.factorial(k) for k in range(22 if z.is_double else 14)]
    sin = Variable(sign * r * evaluate_polynomial(r * r, taylor[1::2]))
    cos = Variable(sign * evaluate_polynomial(r * r, taylor[::2]))
    is_out_of_range = z.call("fabs") > 2.0**half_bits
    with code.emit_branch(is_out_of_range.any(), likely=False):
        sin.set(sin.get().replace_lanes(is_out_of_range, z.call("sin")))
        cos.set(cos.get().replace_lanes(is_out_of_range, z.call("cos")))
    return sin.get(), cos.get()


def emit_rbf(code: VectorBuilder, z: Value) -> tuple[Value, Value]:
    """exp(z), where z = -γ‖x - μ‖² (see `layers.py`)."""
    p, q = compute_exp_fraction(z.clip(-EXP_LIMIT, 0.0), 1.0)
    return p / q, p / q


class Activation(NamedTuple):
    """Everything that the library needs to know about an activation function g.

    Attributes
    ----------
    emit : callable
        Emits ``g(z) - offset`` and ``g′(z)`` for a vector z. LLVM removes an unused derivative.
    onnx_operator : str
        The ONNX operator that computes g.
    unsaturated_range : tuple of float
        Open interval of outputs, outside which g′ is below a fifth of its maximum. A periodic
        function does not saturate.
    max_abs : float
        Bound on ``|g(z) - offset|``. Only a bounded activation can be quantized.
    offset : float
        Constant that the kernels subtract from g, and the intercept absorbs.
    is_radial : bool
        Whether z is -γ‖x - μ‖² instead of x·w + b.
    approximate : callable or None
        Emits a faster ``g(z) - offset`` that is accurate enough to be rounded to int8.
    """

    emit: Callable[[VectorBuilder, Value], tuple[Value, Value]]
    onnx_operator: str
    unsaturated_range: tuple[float, float]
    max_abs: float = 1.0
    offset: float = 0.0
    is_radial: bool = False
    approximate: Callable[[Value], Value] | None = None


# The keys are parameter values, and are stored in model files.
ACTIVATIONS = {
    "sigmoid": Activation(
        emit_sigmoid,
        "Sigmoid",
        (0.05, 0.95),
        max_abs=0.5,
        offset=0.5,
        approximate=partial(approximate_tanh, rate=0.5),
    ),
    "tanh": Activation(
        emit_tanh, "Tanh", (-0.9, 0.9), approximate=partial(approximate_tanh, rate=1.0)
    ),
    "relu": Activation(emit_relu, "Relu", (0.0, math.inf), max_abs=math.inf),
    "sine": Activation(emit_sine, "Sin", (-math.inf, math.inf)),
    "rbf": Activation(emit_rbf, "Exp", (0.05, math.inf), is_radial=True),
}


def iterate_vectors(
    code: VectorBuilder, Z: Array, scales: Array
) -> Iterator[tuple[Value, Value, list[Value], Value]]:
    """Emit the loops over Z, and yield interleaved vectors with their scales, rows and column."""
    for top in code.range(0, Z.shape[0], INTERLEAVED_ROW_COUNT):
        rows = [top + i for i in range(INTERLEAVED_ROW_COUNT)]
        rows[1:] = [row.replace_lanes(row >= Z.shape[0], top) for row in rows[1:]]
        scale = concatenate_vectors([scales.scalar(row).broadcast(Z.lanes) for row in rows])
        for column in code.range(0, Z.shape[1], Z.lanes):
            yield concatenate_vectors([Z.vector(row, column) for row in rows]), scale, rows, column


@define_intrinsic
def apply_activation(
    code: VectorBuilder, Z: Array, scales: Array, activation_index: Value, derivatives: Array
) -> None:
    """Set Z = scales·(g(Z) - offset) by row and, if it has rows, derivatives = scales·g′(Z).

    For float32, the complement ``~activation_index`` selects the activation's approximation.
    """
    for index, activation in enumerate(ACTIVATIONS.values()):
        with code.emit_branch(activation_index.equals(index)):
            for z, scale, rows, column in iterate_vectors(code, Z, scales):
                value, derivative = activation.emit(code, z)
                Z.store_rows(value * scale, rows, column)
                with code.emit_branch(derivatives.shape[0] > 0):
                    derivatives.store_rows(derivative * scale, rows, column)
        if activation.approximate and Z.itemsize == 4:
            with code.emit_branch(activation_index.equals(~index)):
                for z, scale, rows, column in iterate_vectors(code, Z, scales):
                    Z.store_rows(activation.approximate(z) * scale, rows, column)
