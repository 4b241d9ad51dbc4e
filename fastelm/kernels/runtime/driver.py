"""The loops over a kernel's tasks, and the entry point that binds their arguments.

A loop takes ``(start, stop, closure)``, where `closure` points to the task's arguments. The
projection, the Gram matrices, the ridge solves and the memberships each have their own parallel
loop. Other kernels share `run_parallel_loop`, which calls a task through its address, and is
compiled once for all of them.
"""

from typing import Any

from llvmlite import ir
from numba import get_thread_id, njit, prange, types
from numba.extending import intrinsic

from fastelm.kernels.numba_compat import (
    BYTE_POINTER,
    INTP,
    alloca_once_value,
    emit_indirect_call,
    get_value_type,
    get_void_value,
    pack_structure,
    unpack_tuple,
)
from fastelm.kernels.runtime.jit import LOOP_OPTIONS, attach_cache, compile_entry_point

Closure = Any
LOOP_PARAMETERS = (types.intp, types.intp, types.voidptr)
# A closure is a structure of these fields. Its thunk takes (task_index, thread_index, closure).
THUNK_FIELD, TASK_FIELD, ERROR_FIELD, ARGUMENTS_FIELD = range(4)
THUNK_TYPE = ir.FunctionType(ir.VoidType(), [INTP, INTP, BYTE_POINTER])


def get_closure_fields(
    context: Any, builder: ir.IRBuilder, closure: ir.Value, arguments_type: Any
) -> list[ir.Value]:
    """Return a pointer to each field of `closure`."""
    fields = [THUNK_TYPE.as_pointer(), INTP, ir.IntType(1), get_value_type(context, arguments_type)]
    typed = builder.bitcast(closure, ir.LiteralStructType(fields).as_pointer())
    return [builder.gep(typed, [ir.IntType(32)(0), ir.IntType(32)(i)]) for i in range(len(fields))]


def define_thunk(context: Any, module: ir.Module, arguments_type: Any) -> ir.Function:
    """Define a function that calls a closure's task, and sets its error flag if the task raises."""
    thunk = ir.Function(module, THUNK_TYPE, module.get_unique_name("thunk"))
    thunk.linkage = "internal"
    builder = ir.IRBuilder(thunk.append_basic_block())
    *indices, closure = thunk.args
    fields = get_closure_fields(context, builder, closure, arguments_type)
    arguments = [*indices, *unpack_tuple(builder, builder.load(fields[ARGUMENTS_FIELD]))]
    parameters = (types.intp, types.intp, *arguments_type)
    address = builder.load(fields[TASK_FIELD])
    with builder.if_then(emit_indirect_call(context, builder, address, parameters, arguments)):
        builder.store(ir.IntType(1)(1), fields[ERROR_FIELD])
    builder.ret_void()
    return thunk


@intrinsic
def call_loop(_: Any, loop: Any, start: Any, stop: Any, task: Any, arguments: Any) -> Any:
    """Call the loop at address `loop` on a new closure. Return whether a task raised."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
        loop_address, *limits, task_address, argument_values = values
        thunk = define_thunk(context, builder.module, arguments)
        initial = [thunk, task_address, ir.IntType(1)(0), argument_values]
        closure = builder.bitcast(
            alloca_once_value(builder, pack_structure(builder, initial)), BYTE_POINTER
        )
        emit_indirect_call(context, builder, loop_address, LOOP_PARAMETERS, [*limits, closure])
        return builder.load(get_closure_fields(context, builder, closure, arguments)[ERROR_FIELD])

    return types.boolean(*[types.intp] * 4, arguments), generate


@intrinsic
def call_task(_: Any, task_index: Any, thread_index: Any, closure: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
        fields = get_closure_fields(context, builder, values[-1], types.none)
        builder.call(builder.load(fields[THUNK_FIELD]), values)
        return get_void_value(context)

    return types.none(*LOOP_PARAMETERS), generate


@intrinsic
def load_arguments(_: Any, closure: Any) -> Any:
    """Return the task's arguments. One pointer compiles twice as fast in a `prange` loop."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
        fields = get_closure_fields(context, builder, values[0], closure.dtype)
        return builder.load(fields[ARGUMENTS_FIELD])

    return closure.dtype(closure), generate


@attach_cache
@njit(**LOOP_OPTIONS)
def run_serial_loop(start: int, stop: int, closure: Closure) -> None:
    for task_index in range(start, stop):
        call_task(task_index, 0, closure)


@attach_cache
@njit(parallel=True, **LOOP_OPTIONS)
def run_parallel_loop(start: int, stop: int, closure: Closure) -> None:
    for task_index in prange(start, stop):
        call_task(task_index, get_thread_id(), closure)


@compile_entry_point
def run_tasks(loop: int, start: int, stop: int, task: int, arguments: tuple[Any, ...]) -> bool:
    return call_loop(loop, start, stop, task, arguments)
