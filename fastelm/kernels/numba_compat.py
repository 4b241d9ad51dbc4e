"""Every use of Numba's private APIs. Review this module before raising Numba's upper bound."""

import ctypes
import gc
import inspect
import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from importlib import import_module
from typing import Any

from llvmlite import binding as llvm
from llvmlite import ir
from numba import config, threading_layer, types
from numba.core import cgutils, serialize
from numba.core.caching import NullCache
from numba.core.cgutils import (
    alloca_once_value,
    do_boundscheck,
    for_range_slice,
    get_or_insert_function,
    unpack_tuple,
)
from numba.core.codegen import JITCodeLibrary, get_host_cpu_features
from numba.core.compiler import Compiler, CompileResult
from numba.core.runtime import rtsys
from numba.misc.appdirs import user_cache_dir
from numba.np.ufunc import parallel

__all__ = [
    "alloca_once_value",
    "do_boundscheck",
    "for_range_slice",
    "get_host_cpu_features",
    "get_or_insert_function",
    "unpack_tuple",
    "user_cache_dir",
]

INTP = cgutils.intp_t
BYTE_POINTER = cgutils.voidptr_t
pack_array, pack_structure = cgutils.pack_array, cgutils.pack_struct
# Numba's public overloads of these two embed addresses, and so cannot be cached.
get_pool_size = types.ExternalFunction("get_num_threads", types.intc())
set_pool_size = types.ExternalFunction("set_num_threads", types.none(types.intc))

_cached_dispatchers: dict[tuple[str, str], Any] = {}


class KernelLibrary(JITCodeLibrary):
    """An LLVM module that is optimized once, and gets machine code only if that will be run.

    Numba optimizes each function, then the module twice, and generates machine code even for an
    overload that is only ever copied into its callers. The Python wrapper is most of the code of a
    short kernel, and is not optimized at all.
    """

    is_optimized = True
    is_refcounted = False
    is_executable = False
    _final_module: llvm.ModuleRef

    def add_ir_module(self, module: ir.Module) -> None:
        for function in module.functions:
            if function.name.startswith("cfunc.") and not self.is_executable:
                return
            is_wrapper = function.name.startswith("_ZN7cpython")
            self.is_executable |= is_wrapper
            if is_wrapper or not (self.is_optimized or function.is_declaration):
                function.attributes.add("noinline")
                function.attributes.add("optnone")
        super().add_ir_module(module)

    def _finalize_final_module(self) -> None:
        module = self._final_module
        if not self.is_executable:  # Numba still stores the environments' addresses
            names = [v.name for v in module.global_variables if v.name.startswith("_ZN08NumbaEnv")]
            lines = [f'@"{name}" = common global ptr null' for name in names]
            self._final_module = llvm.parse_assembly("\n".join(lines))
        super()._finalize_final_module()
        self._final_module = module

    def _optimize_functions(self, module: llvm.ModuleRef) -> None:
        module.data_layout = self.codegen._data_layout

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            # Names are unique only within a process, so cached code must not share these copies.
            if function.linkage == llvm.Linkage.linkonce_odr:
                function.linkage = llvm.Linkage.internal
        if not (self.is_executable or self.is_refcounted):
            return  # a `prange` body or a short overload, which its caller's module optimizes
        # The hot loops are vectorized and unrolled by hand, so they are no faster at level 3.
        options = llvm.create_pipeline_tuning_options(min(int(self.is_optimized), config.OPT))
        options.loop_vectorization, options.loop_unrolling = True, False
        pass_builder = llvm.create_pass_builder(self.codegen._tm, options)
        pass_manager = pass_builder.getModulePassManager()
        pass_manager.add_refprune_pass()
        pass_manager.run(self._final_module, pass_builder)


def build_jit_options(
    *, python_callable: bool = False, refcounted: bool = False, is_optimized: bool = True
) -> dict[str, Any]:
    """Return options for ``numba.njit`` that omit the wrappers and passes that are not needed."""
    return {
        "pipeline_class": define_compiler(is_optimized, refcounted),
        "no_cpython_wrapper": not python_callable,
        "no_cfunc_wrapper": True,
        "_nrt": refcounted,
    }


@cache
def define_compiler(is_optimized: bool, is_refcounted: bool) -> type[Compiler]:
    settings = {"is_optimized": is_optimized, "is_refcounted": is_refcounted}
    library_class = type("KernelLibrary", (KernelLibrary,), settings)

    class KernelCompiler(Compiler):
        """Numba's default pipeline, with `KernelLibrary` for each module that it creates."""

        def __init__(self, *arguments: Any) -> None:
            resolve_lazy_imports()
            super().__init__(*arguments)

        def compile_extra(self, function: Callable[..., Any]) -> CompileResult:
            codegen = self.state.targetctx.codegen()
            self.state.library = library = library_class(codegen, function.__qualname__)
            library.is_executable = True
            library.enable_object_caching()
            previous_class, codegen._library_class = codegen._library_class, library_class
            try:
                with pause_garbage_collection():
                    return super().compile_extra(function)
            finally:
                codegen._library_class = previous_class

    return KernelCompiler


def resolve_lazy_imports() -> None:
    """Run the imports that ``-X lazy_imports=all`` has deferred in Numba and in the kernels.

    Numba registers implementations as a side effect of imports whose names it never reads.
    """
    if sys.version_info >= (3, 15) and sys.get_lazy_imports() == "all":
        visited: set[str] = set()
        while pending := {
            name
            for name in sys.modules.keys() - visited
            if name.startswith(("numba.", "fastelm.kernels."))
        }:
            visited |= pending
            for name in sorted(pending):
                inspect.getmembers(sys.modules[name])


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """Scanning the compiler's objects for cycles takes a fifth of the compile time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def normalize_arguments(dispatcher: Any, normalize: Callable[[Any], Any]) -> None:
    """Compile `dispatcher` for ``normalize(type)`` of each argument that compiled code passes."""
    get_template = dispatcher.get_call_template
    dispatcher.get_call_template = lambda arguments, keywords: get_template(
        tuple(map(normalize, arguments)), {name: normalize(keywords[name]) for name in keywords}
    )


def get_function_address(dispatcher: Any, argument_types: tuple[Any, ...]) -> int:
    """Compile an overload, and return its address. It uses Numba's calling convention."""
    dispatcher.compile(argument_types)
    result = dispatcher.overloads[argument_types]
    return result.library.get_pointer_to_function(result.fndesc.llvm_func_name)


def link_overload(module: str, name: str, argument_types: tuple[Any, ...], symbol: str) -> None:
    """Bind `symbol`, which a cached caller refers to. Symbols differ between processes."""
    import_module(module)
    llvm.add_symbol(symbol, get_function_address(_cached_dispatchers[module, name], argument_types))


def add_load_hook(context: Any, hook: Callable[[], None]) -> None:
    """Call `hook` now, and whenever the function that is being lowered is loaded from a cache."""
    hook()
    context.active_code_library._reload_init.add(hook)


def set_numba_type(function: Callable[..., Any], dispatcher: Any) -> None:
    """Make compiled code call `dispatcher` wherever it names the Python `function`."""
    vars(function)["_numba_type_"] = dispatcher._numba_type_


def emit_function_address(
    context: Any, builder: ir.IRBuilder, dispatcher: Any, argument_types: tuple[Any, ...]
) -> ir.Value:
    """Return what `get_function_address` does, in a form that stays valid in a cache."""
    dispatcher.compile(argument_types)
    result = dispatcher.overloads[argument_types]
    context.add_linking_libs([result.library])
    return builder.ptrtoint(context.declare_function(builder.module, result.fndesc), INTP)


def add_reference(
    context: Any, builder: ir.IRBuilder, numba_type: Any, value: ir.Value
) -> ir.Value:
    """Increment the reference counts in `value`, which an intrinsic is about to return."""
    context.nrt.incref(builder, numba_type, value)
    return value


def read_pool_size() -> int | None:
    """Return ``numba.get_num_threads()`` without its locks; None if the layer is not started."""
    return parallel._get_num_threads() if parallel._is_initialized else None


def find_nesting_probe() -> int:
    """Return the address of a C function that is nonzero inside a parallel loop of the layer.

    Where OpenMP's is not found, the thread index serves: OpenMP and TBB allow nested loops.
    """
    if threading_layer() == "omp":
        with suppress(AttributeError):
            pool = ctypes.CDLL(import_module("numba.np.ufunc.omppool").__file__)
            return ctypes.cast(pool.omp_get_level, ctypes.c_void_p).value or 0
    return llvm.address_of_symbol("get_thread_id")


def emit_indirect_call(
    context: Any,
    builder: ir.IRBuilder,
    address: ir.Value,
    argument_types: Sequence[Any],
    arguments: Sequence[ir.Value],
) -> ir.Value:
    """Call the overload at `address`, and return a flag that is set if it raised."""
    function_type = context.call_conv.get_function_type(types.none, argument_types)
    function = builder.inttoptr(address, function_type.as_pointer())
    status, _ = context.call_conv.call_function(
        builder, function, types.none, argument_types, arguments
    )
    return status.is_error


def get_value_type(context: Any, numba_type: Any) -> ir.Type:
    return context.get_value_type(numba_type)


def unpack_array(
    context: Any, builder: ir.IRBuilder, array_type: types.Array, value: ir.Value
) -> tuple[ir.Value, ir.Type, list[ir.Value], list[ir.Value]]:
    """Return an array's data pointer, element type, shape and strides."""
    fields = context.make_array(array_type)(context, builder, value)
    shape, strides = unpack_tuple(builder, fields.shape), unpack_tuple(builder, fields.strides)
    return fields.data, context.get_data_type(array_type.dtype), shape, strides


def get_void_value(context: Any) -> ir.Value:
    """Return the value that an intrinsic without a result must produce."""
    return context.get_dummy_value()


class OverloadCache(NullCache):
    """Adapts a byte store, keyed by signature and CPU, to a dispatcher's cache interface.

    Numba copies a callee's LLVM code into each caller, and optimizes it again there. A cached
    function is instead called through its symbol, and is loaded before its callers are.
    """

    def __init__(self, dispatcher: Any) -> None:
        self.module, self.name = dispatcher.py_func.__module__, dispatcher.py_func.__qualname__
        # Numba scans for its plug-ins again when it compiles, so a cache hit can skip the scan.
        dispatcher._compilation_chain_init_hook = lambda: None
        dispatcher._cache, _cached_dispatchers[self.module, self.name] = self, dispatcher

    def read_entry(self, key: str) -> bytes | None:
        raise NotImplementedError

    def write_entry(self, key: str, payload: bytes) -> None:
        raise NotImplementedError

    def load_overload(self, signature: Any, context: Any) -> CompileResult | None:
        payload = self.read_entry(f"{signature}{context.codegen().magic_tuple()}")
        if payload is None:
            return None
        # Machine code needs only the runtime, not the slow `context.refresh()`.
        rtsys.initialize(context)
        return self.export_symbol(CompileResult._rebuild(context, *pickle.loads(payload)))

    def save_overload(self, signature: Any, result: CompileResult) -> None:
        key = f"{signature}{result.codegen.magic_tuple()}"
        self.write_entry(key, serialize.dumps(result._reduce()))
        self.export_symbol(result)

    def export_symbol(self, result: CompileResult) -> CompileResult:
        overload = (result.signature.args, result.fndesc.llvm_func_name)
        result.library._shared_module = llvm.parse_assembly("")
        result.library._reload_init = {partial(link_overload, self.module, self.name, *overload)}
        return result
