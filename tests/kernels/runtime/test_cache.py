"""The disk cache. These tests compile the smallest kernel that has a callee in another file."""

import os
import shutil
import time

import pytest

from fastelm.kernels.runtime import cache
from tests.kernels.runtime.scripts import (
    PACKAGE,
    requires_posix,
    run_script,
    start_script,
    wait_for_output,
)

PROBE_KERNEL = """
from fastelm.kernels.runtime.jit import compile_serial_kernel
from fastelm.kernels.simd.probe_callee import get_value

@compile_serial_kernel
def run_probe():
    return get_value()
"""
PROBE_CALLEE = """
from fastelm.kernels.runtime.jit import compile_subroutine

@compile_subroutine
def get_value():
    return 7
"""
COUNT_COMPILATIONS = """
import atexit
from numba.core import event
recorder = event.RecordingListener()
event.register("numba:compile", recorder)
atexit.register(lambda: print(sum(event.is_start for _, event in recorder.buffer)))
"""
# Prints the kernel's result, then the number of compiled functions.
PROBE = COUNT_COMPILATIONS + "from fastelm.kernels.probe import run_probe\nprint(run_probe())"


@pytest.fixture
def package_copy(tmp_path, monkeypatch):
    """An import path that holds the package with the probe kernel. Its cache starts cold."""
    kernels = tmp_path / "source" / "fastelm" / "kernels"
    shutil.copytree(PACKAGE, kernels.parent, ignore=shutil.ignore_patterns("__pycache__"))
    (kernels / "probe.py").write_text(PROBE_KERNEL)
    (kernels / "simd" / "probe_callee.py").write_text(PROBE_CALLEE)
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "source"


def test_concurrent_processes_fill_a_cold_cache(package_copy):
    processes = [start_script(PROBE, package_copy) for _ in range(4)]
    assert [wait_for_output(process)[0] for process in processes] == ["7"] * 4
    assert run_script(PROBE, package_copy) == ["7", "0"]


@pytest.mark.parametrize("name", ["run_probe", "get_value"])
def test_corrupt_entry_is_compiled_again(package_copy, tmp_path, name):
    assert run_script(PROBE, package_copy) == ["7", "2"]
    (path,) = tmp_path.glob(f"cache/**/*{name}*")
    content = path.read_bytes()
    offset = content.index(b"get_value", 200)  # in the machine code's symbols
    path.write_bytes(content[:offset] + bytes(256) + content[offset + 256 :])
    assert run_script(PROBE, package_copy) == ["7", "1"]
    assert run_script(PROBE, package_copy) == ["7", "0"]


@pytest.mark.parametrize("is_zipped", [False, True])
def test_edit_to_a_callee_invalidates_the_cache(package_copy, is_zipped):
    def run_probe():
        archive = is_zipped and shutil.make_archive(package_copy, "zip", package_copy)
        return run_script(PROBE, archive or package_copy)

    assert run_probe() == ["7", "2"]
    callee = package_copy / "fastelm" / "kernels" / "simd" / "probe_callee.py"
    callee.write_text(PROBE_CALLEE.replace("7", "42"))
    assert run_probe() == ["42", "2"]


@requires_posix
def test_kernel_runs_without_writable_cache_directory(package_copy):
    (package_copy / "fastelm" / "kernels" / "__pycache__").touch()  # this also blocks root
    variables = dict.fromkeys(["HOME", "XDG_CACHE_HOME"], os.devnull)
    assert run_script(PROBE, package_copy, NUMBA_CACHE_DIR="", **variables) == ["7", "2"]


def test_second_search_compiles_nothing():
    code = """
import numpy as np
from fastelm import PSOELMRegressor
PSOELMRegressor(n_iter=1, random_state=0).fit(np.eye(9), np.arange(9.0))
"""
    run_script(code)
    assert run_script(COUNT_COMPILATIONS + code) == ["0"]


@pytest.mark.parametrize(
    ("idle_hours", "retained_count"),
    [([0, 24, 40 * 24], 2), ([0, 2, 3, 4, 5, 6], 4), ([0, 0.1, 0.2, 0.3, 0.4, 0.5, 2], 6)],
)
def test_unused_builds_are_pruned(tmp_path, idle_hours, retained_count):
    builds = [tmp_path / cache.compute_digest(hours) for hours in idle_hours]
    unrelated = tmp_path / "models"
    for directory, hours in zip([*builds, unrelated], [*idle_hours, 10_000], strict=True):
        directory.mkdir()
        (directory / "kernel.nbc").touch()
        os.utime(directory, (time.time() - 3600 * hours,) * 2)
    cache.prune_builds(tmp_path)
    assert set(tmp_path.iterdir()) == {*builds[:retained_count], unrelated}


def test_loading_a_build_marks_it_as_used(package_copy, tmp_path):
    unused = tmp_path / "cache" / "fastelm" / cache.compute_digest("unused")
    unused.mkdir(parents=True)
    os.utime(unused, (0, 0))
    run_script(PROBE, package_copy)
    (build,) = unused.parent.iterdir()
    os.utime(build, (0, 0))
    assert run_script(PROBE, package_copy) == ["7", "0"]
    assert build.stat().st_mtime > 0
