"""Vectorized elementary functions: exp, log and power."""

import math

import numpy as np
from llvmlite import ir

from fastelm.kernels.simd.vectors import Value, Variable, VectorBuilder


def get_mantissa_bits(x: Value) -> int:
    return 52 if x.is_double else 23


def evaluate_polynomial(x: Value, coefficients: list[float]) -> Value:
    total = x.coerce_operand(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total.fma(x, coefficient)
    return total


def compute_exp_fraction(z: Value, rate: float) -> tuple[Value, Value]:
    """Return (p, q) with exp(rate·z) = p / q: a power of two times a Padé approximant.

    A rational function needs half the terms of a polynomial, and tanh divides in any case.
    """
    degree = 5 if z.is_double else 3
    # Adding this constant rounds to an integer, which ends up in the lowest mantissa bits.
    rounding_bias = 1.5 * 2 ** get_mantissa_bits(z)
    rounded = z.fma(rate / math.log(2), rounding_bias)
    r = (rounded - rounding_bias).fma(-math.log(2) / rate, z)
    terms = [math.comb(degree, k) / math.perm(2 * degree, k) * rate**k for k in range(degree + 1)]
    terms = [term / terms[-1] for term in terms]  # a leading 1 saves a multiplication
    even, odd = evaluate_polynomial(r * r, terms[::2]), evaluate_polynomial(r * r, terms[1::2])
    return r.fma(odd, even).add_bits(rounded, get_mantissa_bits(z)), r.fma(-odd, even)


MIN_EXPONENT = -690.0  # exp is flushed to 0 below this, which avoids subnormal numbers
SQRT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))


def log(x: Value) -> Value:
    """ln(2ᵏ·f) = k·ln 2 + 2·atanh((f - 1) / (f + 1)), with f between √½ and √2."""
    builder, llvm_type = x.builder, x.llvm.type
    bits = x.wrap(builder.bitcast(x.llvm, ir.VectorType(ir.IntType(64), llvm_type.count)))
    k = x.wrap(builder.ashr((bits - SQRT_HALF_BITS).llvm, bits.coerce_operand(52).llvm))
    f = x.wrap(builder.bitcast((bits - k * 2**52).llvm, llvm_type))
    s = (f - 1.0) / (f + 1.0)
    series = s * evaluate_polynomial(s * s, [2 / odd for odd in range(1, 21, 2)])
    return x.wrap(builder.sitofp(k.llvm, llvm_type)).fma(math.log(2), series)


def exp(z: Value) -> Value:
    """Return exp(z), for z ≤ 0."""
    p, q = compute_exp_fraction(z.clip(MIN_EXPONENT, 0.0), 1.0)
    return (p / q).replace_lanes(z < MIN_EXPONENT, 0.0)


def power(code: VectorBuilder, x: Value, exponent: Value) -> Value:
    """Return x ** exponent, for x in [0, 1]. An exponent of 1 (FCR's m = 2) skips the work."""
    result = Variable(x)
    with code.emit_branch(((exponent - 1.0).call("fabs") > 0.0).any()):
        result.set(exp(log(x) * exponent).replace_lanes(x.equals(0.0), 0.0))
    return result.get()
