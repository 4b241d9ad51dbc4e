"""Explicit SIMD code, written as ordinary arithmetic.

A function decorated with `define_intrinsic` runs once, while Numba compiles its caller. Its
operators emit LLVM instructions, its Python loops unroll, and `code.range` emits a run-time loop.
The operations here are target-independent, so LLVM selects the instructions for each CPU.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from copy import copy
from functools import wraps
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.extending import intrinsic

from fastelm.kernels import numba_compat
from fastelm.kernels.simd.target import VECTOR_BYTES

type Operand = Value | float
INT32 = ir.IntType(32)


def define_operator(integer_opcode: str, float_opcode: str, reflected: bool = False) -> Any:
    def apply(self: Value, other: Operand) -> Value:
        emit = getattr(self.builder, float_opcode if self.is_float else integer_opcode)
        operands = [self.llvm, self.coerce_operand(other).llvm]
        return self.wrap(emit(*(operands[::-1] if reflected else operands)))

    return apply


def define_comparison(symbol: str) -> Any:
    def apply(self: Value, other: Operand) -> Value:
        emit = self.builder.fcmp_ordered if self.is_float else self.builder.icmp_signed
        return self.wrap(emit(symbol, self.llvm, self.coerce_operand(other).llvm))

    return apply


class Value:
    """A scalar or a vector in a register."""

    def __init__(self, builder: ir.IRBuilder, llvm: ir.Value) -> None:
        self.builder, self.llvm = builder, llvm
        self.element = getattr(llvm.type, "element", llvm.type)
        self.is_float = not isinstance(self.element, ir.IntType)
        self.is_double = isinstance(self.element, ir.DoubleType)

    __add__ = __radd__ = define_operator("add", "fadd")
    __mul__ = __rmul__ = define_operator("mul", "fmul")
    __sub__ = define_operator("sub", "fsub")
    __rsub__ = define_operator("sub", "fsub", reflected=True)
    __and__ = define_operator("and_", "and_")
    __truediv__ = define_operator("sdiv", "fdiv")
    __lt__, __gt__, __ge__, equals = map(define_comparison, ("<", ">", ">=", "=="))

    def __neg__(self) -> Value:
        return self.wrap(self.builder.fneg(self.llvm))

    def wrap(self, llvm: ir.Value) -> Value:
        return Value(self.builder, llvm)

    def coerce_operand(self, other: Operand) -> Value:
        """Return `other` if it is a Value, otherwise a constant of this value's type."""
        if isinstance(other, Value):
            return other
        llvm_type = self.llvm.type
        return self.wrap(
            llvm_type([other] * llvm_type.count if isinstance(llvm_type, ir.VectorType) else other)
        )

    def call(self, name: str, *others: Operand) -> Value:
        """Apply the elementwise LLVM intrinsic `name`, such as "fabs" or "sqrt"."""
        full_name = f"llvm.{name}.v{self.llvm.type.count}{self.element.intrinsic_name}"
        operands = [self, *map(self.coerce_operand, others)]
        return self.call_intrinsic(full_name, self.llvm.type, operands)

    def call_intrinsic(self, name: str, return_type: ir.Type, operands: list[Value]) -> Value:
        signature = ir.FunctionType(return_type, [operand.llvm.type for operand in operands])
        function = numba_compat.get_or_insert_function(self.builder.module, signature, name)
        return self.wrap(self.builder.call(function, [operand.llvm for operand in operands]))

    def fma(self, factor: Operand, addend: Operand) -> Value:
        # fmuladd, because `fma` is a library call on a CPU without the instruction.
        return self.call("fmuladd", factor, addend)

    def replace_lanes(self, condition: Value, other: Operand) -> Value:
        """Select `other` in the lanes where `condition` holds, and this value elsewhere."""
        return self.wrap(
            self.builder.select(condition.llvm, self.coerce_operand(other).llvm, self.llvm)
        )

    def clip(self, low: float, high: float) -> Value:
        """Clamp to [low, high], propagating NaN."""
        clamped = self.replace_lanes(self < low, low)
        return clamped.replace_lanes(clamped > high, high)

    def add_bits(self, other: Value, shift: int) -> Value:
        """Add ``other << shift`` to this value as integers, to change its exponent or sign."""
        llvm_type = self.llvm.type
        integers = ir.VectorType(ir.IntType(64 if self.is_double else 32), llvm_type.count)
        bits, addend = (self.builder.bitcast(value.llvm, integers) for value in (self, other))
        total = self.builder.add(
            bits, self.builder.shl(addend, integers([shift] * llvm_type.count))
        )
        return self.wrap(self.builder.bitcast(total, llvm_type))

    def to_double(self) -> Value:
        doubles = ir.VectorType(ir.DoubleType(), self.llvm.type.count)
        convert = self.builder.fpext if self.is_float else self.builder.sitofp
        return self.wrap(convert(self.llvm, doubles))

    def to_single(self) -> Value:
        singles = ir.VectorType(ir.FloatType(), self.llvm.type.count)
        return self.wrap(self.builder.fptrunc(self.llvm, singles))

    def shuffle(self, lanes: list[int], second: Value | None = None) -> Value:
        mask = ir.VectorType(INT32, len(lanes))(lanes)
        return self.wrap(self.builder.shuffle_vector(self.llvm, (second or self).llvm, mask))

    def broadcast(self, lanes: int) -> Value:
        single = ir.VectorType(self.element, 1)(None)
        return self.wrap(self.builder.insert_element(single, self.llvm, INT32(0))).shuffle(
            [0] * lanes
        )

    def sum(self) -> Value:
        """Sum the lanes with a tree reduction."""
        lanes = list(range(self.llvm.type.count))
        if len(lanes) == 1:
            return self.wrap(self.builder.extract_element(self.llvm, INT32(0)))
        half = len(lanes) // 2
        return (self.shuffle(lanes[:half]) + self.shuffle(lanes[half:])).sum()

    def any(self) -> Value:
        mask = self.wrap(self.builder.bitcast(self.llvm, ir.IntType(self.llvm.type.count)))
        return self.wrap(self.builder.not_(mask.equals(0).llvm))


def concatenate_vectors(parts: list[Value]) -> Value:
    """Concatenate 2ᵏ vectors. LLVM splits each operation on the result, interleaving the parts."""
    if len(parts) == 1:
        return parts[0]
    low, high = (
        concatenate_vectors(parts[: len(parts) // 2]),
        concatenate_vectors(parts[len(parts) // 2 :]),
    )
    return low.shuffle(list(range(2 * low.llvm.type.count)), high)


class Variable:
    """A register that loops and branches may assign to."""

    def __init__(self, initial: Value) -> None:
        self.builder = initial.builder
        self.slot = numba_compat.alloca_once_value(self.builder, initial.llvm)

    def get(self) -> Value:
        return Value(self.builder, self.builder.load(self.slot))

    def set(self, value: Value) -> None:
        self.builder.store(value.llvm, self.slot)


class Array:
    """An array argument. Vectors run along its last axis, which must be contiguous for them."""

    def __init__(self, code: VectorBuilder, array_type: types.Array, llvm: ir.Value) -> None:
        self.code, self.builder = code, code.builder
        fields = numba_compat.unpack_array(code.context, code.builder, array_type, llvm)
        self.data, self.element, *axes = fields
        self.dtype, self.itemsize = array_type.dtype, array_type.dtype.bitwidth // 8
        self.lanes, self.layout = VECTOR_BYTES // self.itemsize, array_type.layout
        self.shape, self.strides = ([Value(code.builder, item) for item in axis] for axis in axes)

    def transpose(self) -> Array:
        """Transpose a matrix with contiguous rows. A constant stride saves address arithmetic."""
        view = copy(self)
        view.shape = self.shape[::-1]
        view.strides = [self.code.index(self.itemsize), self.strides[0]]
        return view

    def pointer(self, index: tuple[Operand, ...], lanes: int = 0) -> ir.Value:
        """Return the address of an element or, with `lanes`, a vector. Honors NUMBA_BOUNDSCHECK."""
        indices = [self.code.index(position) for position in index]
        if config.BOUNDSCHECK:
            ends = [*indices, indices[-1] + max(lanes - 1, 0)]
            for position, size in zip(ends, [*self.shape, self.shape[-1]], strict=True):
                numba_compat.do_boundscheck(
                    self.code.context, self.builder, position.llvm, size.llvm
                )
        strides = [*self.strides[:-1], self.itemsize] if lanes else self.strides
        llvm_type = ir.VectorType(self.element, lanes) if lanes else self.element
        return self.builder.bitcast(self.address(indices, strides), llvm_type.as_pointer())

    def address(self, index: list[Value], strides: list[Any]) -> ir.Value:
        offset: Any = sum(i * stride for i, stride in zip(index, strides, strict=True))
        return self.builder.gep(
            self.builder.bitcast(self.data, numba_compat.BYTE_POINTER), [offset.llvm]
        )

    def scalar(self, *index: Operand) -> Value:
        return Value(self.builder, self.builder.load(self.pointer(index)))

    def vector(self, *index: Operand, lanes: int = 0) -> Value:
        address = self.pointer(index, lanes or self.lanes)
        return Value(self.builder, self.builder.load(address, align=self.itemsize))

    def gather(self, start: Value, lanes: int) -> Value:
        """Load consecutive elements of a vector that may have any stride."""
        if self.layout == "C":
            return self.vector(start, lanes=lanes)
        return concatenate_vectors([self.scalar(start + i).broadcast(1) for i in range(lanes)])

    def store(self, value: Value, *index: Operand) -> None:
        address = self.pointer(index, getattr(value.llvm.type, "count", 0))
        self.builder.store(value.llvm, address, align=self.itemsize)

    def store_rows(self, value: Value, rows: list[Value], column: Value) -> None:
        """Store each part of a concatenated vector in its row."""
        for i, row in enumerate(rows):
            self.store(
                value.shuffle(list(range(i * self.lanes, (i + 1) * self.lanes))), row, column
            )

    def prefetch(self, *index: Operand, is_strided: bool = False) -> None:
        """Prefetch an element's cache line. An out-of-bounds index is allowed."""
        strides = self.strides if is_strided else [*self.strides[:-1], self.itemsize]
        address = self.address([self.code.index(position) for position in index], strides)
        signature = ir.FunctionType(ir.VoidType(), [numba_compat.BYTE_POINTER, INT32, INT32, INT32])
        function = numba_compat.get_or_insert_function(
            self.builder.module, signature, "llvm.prefetch.p0"
        )
        self.builder.call(function, [address, INT32(0), INT32(3), INT32(1)])

    def zeros(self, lanes: int = 0) -> Value:
        return Value(self.builder, ir.VectorType(self.element, lanes or self.lanes)(None))


class VectorBuilder:
    """Control flow in the function being emitted."""

    def __init__(self, context: Any, builder: ir.IRBuilder) -> None:
        self.context, self.builder = context, builder

    def index(self, value: Operand) -> Value:
        return Value(self.builder, numba_compat.INTP(0)).coerce_operand(value)

    def range(self, start: Operand, stop: Operand, step: int = 1) -> Iterator[Value]:
        """Emit a run-time loop. The body is emitted once, so it must not `break` or `return`."""
        limits = (self.index(limit).llvm for limit in (start, stop, step))
        with numba_compat.for_range_slice(self.builder, *limits) as (position, _):
            yield Value(self.builder, position)
            latch = self.builder.block
        # Kernels unroll explicitly; LLVM's unrolling would only add compile time.
        module = self.builder.module
        hint = module.add_metadata([ir.MetaDataString(module, "llvm.loop.unroll.disable")])
        loop = ir.values.MDValue(module, [], name=str(len(module.metadata)))
        loop.operands = (loop, hint)
        latch.terminator.set_metadata("llvm.loop", loop)

    def chunks(self, stop: Value, sizes: Sequence[int]) -> Iterator[tuple[Value, int]]:
        """Cover [0, stop) with (start, size) pairs: one loop for each size, largest first."""
        covered = self.index(0)
        for size in sizes:
            end = covered + (stop - covered) / size * size
            for start in self.range(covered, end, size):
                yield start, size
            covered = end

    def emit_branch(
        self, condition: Value, likely: bool | None = None
    ) -> AbstractContextManager[None]:
        return self.builder.if_then(condition.llvm, likely)


def define_intrinsic(emit: Callable[..., Value | None]) -> Any:
    """Make `emit(code, *arguments)` callable from kernels as `emit(*arguments)`.

    If it is annotated to return a Value, that is a scalar of its first array's dtype.
    """

    @wraps(emit)
    def typer(_: Any, *argument_types: Any) -> Any:
        def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
            code = VectorBuilder(context, builder)
            arguments = [
                Array(code, numba_type, value)
                if isinstance(numba_type, types.Array)
                else Value(builder, value)
                for numba_type, value in zip(signature.args, values, strict=True)
            ]
            result = emit(code, *arguments)
            return numba_compat.get_void_value(context) if result is None else result.llvm

        return_type = argument_types[0].dtype if emit.__annotations__["return"] else types.void
        return return_type(*argument_types), generate

    return intrinsic(typer)
