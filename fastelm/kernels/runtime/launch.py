"""Running a kernel's tasks: on the thread pool where that is safe, otherwise on this thread."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numba
from numba import types
from numba.extending import intrinsic, overload
from numpy import ndarray

from fastelm.kernels.numba_compat import (
    emit_function_address,
    get_function_address,
    get_pool_size,
    pack_array,
    set_pool_size,
)
from fastelm.kernels.runtime.driver import (
    LOOP_PARAMETERS,
    call_loop,
    run_parallel_loop,
    run_serial_loop,
    run_tasks,
)
from fastelm.kernels.runtime.jit import Kernel, attach_cache, check_jit_enabled
from fastelm.kernels.runtime.threads import get_thread_count as get_thread_count
from fastelm.kernels.runtime.threads import get_threading_layer, run_on_pool
from fastelm.kernels.runtime.threads import limit_threads as limit_threads

COPY_FLOPS = 40  # moving a number through memory takes about as long as this many FLOPs
PARALLEL_FLOPS = 2e6  # less work than this finishes before other threads wake
PAUSE_FLOPS = 1e10  # work per thread between returns to Python, which handles Ctrl-C
MAX_SHORT_CALL_FLOPS = 3e8  # above this, the interpreter takes a few percent of the time of a call

_loop_by_task: dict[Kernel, Kernel] = {}
_compiled_tasks: dict[tuple[Any, ...], CompiledTask] = {}
_entry_points: dict[tuple[Any, ...], Callable[..., Any]] = {}


def register_parallel_loop(task: Kernel) -> Callable[[Kernel], Kernel]:
    """Make the decorated ``loop(start, stop, closure)`` run the parallel launches of `task`."""

    def register(loop: Kernel) -> Kernel:
        _loop_by_task[task] = attach_cache(loop)
        return loop

    return register


def get_parallel_loop(task: Kernel, arguments_type: Any) -> tuple[Kernel, tuple[Any, ...]]:
    """Return the parallel loop of `task`, and its parameter types."""
    # An exception cannot leave a `prange` loop. Only the shared loop reports a failed bounds check.
    if task not in _loop_by_task or numba.config.BOUNDSCHECK:
        return run_parallel_loop, LOOP_PARAMETERS
    return _loop_by_task[task], (types.intp, types.intp, types.CPointer(arguments_type))


class CompiledTask:
    """A task for one signature. Each of its loops is compiled when a launch first needs it."""

    def __init__(self, task: Kernel, arguments: tuple[Any, ...]) -> None:
        check_jit_enabled()
        self.task, self.arguments_type = task, numba.typeof(arguments)
        self.address = get_function_address(task, (types.intp, types.intp, *self.arguments_type))
        self.entry_point = run_tasks.compile((*[types.intp] * 4, self.arguments_type))

    @cached_property
    def serial_loop(self) -> int:
        return get_function_address(run_serial_loop, LOOP_PARAMETERS)

    @cached_property
    def parallel_loop(self) -> int:
        return get_function_address(*get_parallel_loop(self.task, self.arguments_type))

    def run(self, start: int, stop: int, arguments: tuple[Any, ...], is_parallel: bool) -> None:
        loop = self.parallel_loop if is_parallel else self.serial_loop
        if self.entry_point(loop, start, stop, self.address, arguments):
            raise RuntimeError(f"the kernel {self.task.__name__} raised an exception")


def build_type_key(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """Return a key for the Numba types. `numba.typeof` takes longer than a small kernel."""
    return tuple(
        [
            (a.dtype, a.ndim, a.flags.num)
            if isinstance(a, ndarray)
            else (type(a), build_type_key(a))
            if isinstance(a, tuple)
            else type(a)
            for a in arguments
        ]
    )


def launch_tasks(task: Kernel, task_count: int, *arguments: Any, flops: float) -> None:
    """Call `schedule_tasks` with the arguments spelled out. Launchers cannot call this form."""
    schedule_tasks(task, task_count, arguments, flops)


def schedule_tasks(task: Kernel, task_count: int, arguments: tuple[Any, ...], flops: float) -> None:
    """Run ``task(task_index, thread_index, *arguments)`` for each index below `task_count`.

    `flops` is the work of all the tasks. `thread_index` is below ``get_thread_count()``, and
    selects scratch space; no result may depend on it.
    """
    bind_tasks(task, task_count, arguments, flops)()


def bind_tasks(
    task: Kernel, task_count: int, arguments: tuple[Any, ...], flops: float
) -> Callable[[], None]:
    """Return a function that runs `schedule_tasks` on these arguments, with less overhead."""
    key = task, build_type_key(arguments)
    if (compiled := _compiled_tasks.get(key)) is None:
        compiled = _compiled_tasks[key] = CompiledTask(task, arguments)
    thread_count = min(get_thread_count(), task_count) if flops >= PARALLEL_FLOPS else 1
    step = max(thread_count, 1) * max(1, int(PAUSE_FLOPS * task_count / max(flops, 1.0)))

    def run_bound_tasks() -> None:
        for start in range(0, task_count, step):
            stop = min(start + step, task_count)
            if thread_count > 1:
                run_on_pool(partial(compiled.run, start, stop, arguments), thread_count)
            else:
                compiled.run(start, stop, arguments, is_parallel=False)

    return run_bound_tasks


@intrinsic
def get_addresses(_: Any, task: Any, arguments: Any) -> Any:
    """Return the addresses of `task`, of its parallel loop, and of the serial loop."""
    overloads = [
        (task.dispatcher, (types.intp, types.intp, *arguments)),
        get_parallel_loop(task.dispatcher, arguments),
        (run_serial_loop, LOOP_PARAMETERS),
    ]

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return pack_array(builder, [emit_function_address(context, builder, *o) for o in overloads])

    return types.UniTuple(types.intp, 3)(task, arguments), generate


@overload(schedule_tasks, strict=False)
def overload_schedule_tasks(task: Any, task_count: Any, arguments: Any, flops: Any) -> Any:
    def schedule(task: Any, task_count: Any, arguments: Any, flops: Any) -> None:
        address, parallel_loop, serial_loop = get_addresses(task, arguments)
        thread_count = min(get_thread_count(), task_count) if flops >= PARALLEL_FLOPS else 1
        loop, pool_size = parallel_loop if thread_count > 1 else serial_loop, get_pool_size()
        set_pool_size(max(thread_count, 1))
        has_raised = call_loop(loop, 0, task_count, address, arguments)
        set_pool_size(pool_size)
        if has_raised:
            raise RuntimeError("a kernel raised an exception")

    return schedule


def run_launcher(kernel: Kernel, arguments: tuple[Any, ...], flops: float) -> Any:
    """Run an allocating kernel compiled if the call is short, and otherwise interpreted."""
    check_jit_enabled()
    # On the workqueue layer, only an interpreted launcher can use the pool.
    if flops > (PARALLEL_FLOPS if get_threading_layer() == "workqueue" else MAX_SHORT_CALL_FLOPS):
        return kernel.py_func(*arguments)
    key = kernel, build_type_key(arguments)
    if (entry_point := _entry_points.get(key)) is None:
        entry_point = _entry_points[key] = kernel.compile(tuple(numba.typeof(arguments)))
    return run_on_pool(lambda _: entry_point(*arguments), get_thread_count())


@overload(run_launcher, strict=False)
def overload_run_launcher(kernel: Any, arguments: Any, flops: Any) -> Any:
    return lambda kernel, arguments, flops: kernel(*arguments)
