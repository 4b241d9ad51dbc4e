"""Dot products of the small integers that are packed into each 32-bit lane of a vector.

LLVM recognizes the 16-bit dot product in target-independent code. The 8-bit ones need x86
intrinsics, which `TARGET.has_int8_dot` and `TARGET.has_vnni` guard.
"""

from llvmlite import ir

from fastelm.kernels.simd.target import VECTOR_BYTES
from fastelm.kernels.simd.vectors import Value


def get_integer_vector_type(bit_count: int) -> ir.VectorType:
    return ir.VectorType(ir.IntType(bit_count), 8 * VECTOR_BYTES // bit_count)


def view_as_integers(vector: Value, bit_count: int) -> Value:
    """Reinterpret a whole vector register as integers of `bit_count` bits."""
    return vector.wrap(vector.builder.bitcast(vector.llvm, get_integer_vector_type(bit_count)))


def compute_lane_dots(a: Value, b: Value, bit_count: int) -> Value:
    """Return the dot product, in each 32-bit lane, of the signed `bit_count`-bit integers in it."""
    count, step = 8 * VECTOR_BYTES // bit_count, 32 // bit_count
    wide_type = ir.VectorType(ir.IntType(32), count)
    a, b = (v.wrap(v.builder.sext(view_as_integers(v, bit_count).llvm, wide_type)) for v in (a, b))
    products = a * b
    first, *others = (products.shuffle(list(range(i, count, step))) for i in range(step))
    return sum(others, first)


def compute_byte_pair_dots(unsigned: Value, signed: Value) -> Value:
    """pmaddubsw: return the dot product of the two bytes in each 16-bit lane. It saturates."""
    name = "avx512.pmaddubs.w.512" if VECTOR_BYTES == 64 else "avx2.pmadd.ub.sw"
    operands = [view_as_integers(unsigned, 8), view_as_integers(signed, 8)]
    return signed.call_intrinsic(f"llvm.x86.{name}", get_integer_vector_type(16), operands)


def sum_int16_pairs(vector: Value) -> Value:
    """pmaddwd with ones: return the sum of the two 16-bit integers in each 32-bit lane."""
    name = "avx512.pmaddw.d.512" if VECTOR_BYTES == 64 else "avx2.pmadd.wd"
    pairs = view_as_integers(vector, 16)
    operands = [pairs, pairs.coerce_operand(1)]
    return vector.call_intrinsic(f"llvm.x86.{name}", get_integer_vector_type(32), operands)


def add_byte_dots(total: Value, unsigned: Value, signed: Value) -> Value:
    """vpdpbusd: add the dot product of the four bytes in each 32-bit lane to `total`."""
    operands = [total, view_as_integers(unsigned, 8), view_as_integers(signed, 8)]
    return total.call_intrinsic("llvm.x86.avx512.vpdpbusd.512", total.llvm.type, operands)
