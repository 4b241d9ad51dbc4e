import numpy as np
import pytest

from fastelm.kernels.runtime import buffers
from fastelm.kernels.runtime.jit import compile_task
from fastelm.kernels.runtime.launch import launch_tasks
from tests.kernels.buffer_guards import guard_buffers, import_kernel_modules


@compile_task
def write_element(task_index, thread_index, out, index):
    out[index] = 1.0


def write_relative_to(buffer, index):
    """Write `buffer[index]`, through a wider view that also passes NUMBA_BOUNDSCHECK."""
    view = np.lib.stride_tricks.as_strided(buffer, (abs(index) + 1,), (8 * np.sign(index),))
    launch_tasks(write_element, 1, view, abs(index), flops=0.0)


@pytest.mark.parametrize("index", [-1, 5, 200])
def test_planted_overrun_of_aligned_buffer_is_detected(index):
    with pytest.raises(AssertionError, match="buffer overrun"), guard_buffers():
        write_relative_to(buffers.allocate_aligned((5,)), index)


def test_write_to_last_element_is_accepted():
    with guard_buffers():
        buffer = buffers.allocate_aligned((5,))
        write_relative_to(buffer, 4)
    np.testing.assert_array_equal(buffer, [np.nan] * 4 + [1.0])


@pytest.mark.parametrize("allocator", ["empty", "zeros"])
def test_planted_overrun_is_detected_in_every_module(allocator):
    modules = [module for module in import_kernel_modules() if hasattr(module, "np")]
    assert {"gram", "predict", "cholesky", "memberships"} <= {
        module.__name__.rpartition(".")[2] for module in modules
    }
    for module in modules:
        with pytest.raises(AssertionError, match="buffer overrun"), guard_buffers():
            write_relative_to(getattr(module.np, allocator)(5), 5)
