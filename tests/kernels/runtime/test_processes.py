"""fastelm in a host process. Each case runs in its own interpreter."""

import shutil
import sys

import pytest

from tests.kernels.runtime.scripts import PACKAGE, requires_posix, run_script

FIT = """
import numpy as np

def fit(n_jobs=None):
    from fastelm import ELMRegressor

    X = np.random.default_rng(0).normal(size=(20_000, 4))
    return ELMRegressor(random_state=0, n_jobs=n_jobs).fit(X, X[:, 0] ** 2).predict(X).sum()
"""


@requires_posix
@pytest.mark.parametrize("layer", ["default", "workqueue"])
def test_threads_and_forked_children_match_the_parent(layer):
    code = """
import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
results = {fit()}
with ThreadPoolExecutor(4) as threads:
    results.update(threads.map(fit, [None] * 24))
with ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as children:
    results.update(children.map(fit, [None] * 4))
print(len(results))
"""
    assert run_script(FIT + code, NUMBA_THREADING_LAYER=layer) == ["1"]


@requires_posix
def test_fit_in_a_child_forked_after_user_parallel_code():
    code = """
import os, numba

@numba.njit(parallel=True)
def fill(out):
    for index in numba.prange(len(out)):
        out[index] = index

fill(np.empty(100))
if os.fork() == 0:  # fastelm is first imported in the child
    print(fit(), flush=True)
    os._exit(0)
print(os.wait()[1], fit())
"""
    child_result, exit_status, parent_result = run_script(FIT + code)
    assert (child_result, exit_status) == (parent_result, "0")


def test_default_thread_count_follows_numba():
    code = """
import numba
from fastelm.kernels.runtime import threads
threads.get_core_count = lambda: 3
print(threads.get_thread_count(), threads.get_threading_layer())
numba.set_num_threads(1)
print(threads.get_thread_count())
for n_jobs in (2, -1):
    with threads.limit_threads(n_jobs):
        print(threads.get_thread_count())
fit(n_jobs=2)
print(numba.get_num_threads())
"""
    assert run_script(FIT + code, NUMBA_NUM_THREADS="3") == ["3", "None", "1", "2", "3", "1"]


def test_results_are_bitwise_identical_on_up_to_seven_threads():
    code = """
import hashlib
import numpy as np
from fastelm import CHSFCRegressor, ELMRegressor, FCRegressor, PSOELMRegressor, kernels
from fastelm.kernels.runtime import threads
threads.get_core_count = lambda: 7  # more threads than cores, if need be

X = np.random.default_rng(0).normal(size=(12_000, 6))
y = np.abs(X[:, 0]) + X[:, 1] * X[:, 2]
models = [
    ELMRegressor(700, alpha=1.0),
    PSOELMRegressor(20, n_particles=3, n_iter=2, polish=False),
    PSOELMRegressor(5, n_particles=2, n_iter=1),
    FCRegressor(2),
    CHSFCRegressor(2),
]
for count in (1, 3, 7):
    for model in models:
        model.set_params(random_state=0, n_jobs=count).fit(X, y)
    results = [model.predict(X) for model in models]
    with threads.limit_threads(count):
        results.append(kernels.memberships(X**2, 1.5))
        results.append(kernels.hidden(X, X[:6], X[6]))
        print(threads.get_thread_count(), hashlib.sha256(np.column_stack(results)).hexdigest())
"""
    output = run_script(code, NUMBA_NUM_THREADS="7", OMP_WAIT_POLICY="passive")
    assert output[::2] == ["1", "3", "7"]
    assert len(set(output[1::2])) == 1


def test_disabled_jit_is_named_in_the_error():
    code = """
from fastelm import *
try:
    fit()
except RuntimeError as error:
    print(error)
"""
    assert "NUMBA_DISABLE_JIT" in run_script(FIT + code, NUMBA_DISABLE_JIT="1")


@pytest.mark.skipif(sys.version_info < (3, 15), reason="lazy imports are new in Python 3.15")
def test_first_fit_with_lazy_imports(tmp_path):
    code, options = FIT + "print(fit())", (PACKAGE.parent, "-X", "lazy_imports=all")
    assert run_script(code, *options, NUMBA_CACHE_DIR=str(tmp_path)) == run_script(code)


def test_import_has_no_side_effects(tmp_path):
    code = """
import logging, sys, threading
import fastelm.kernels
print(any(name in sys.modules for name in ("sklearn", "pandas")))
from fastelm import *
print(logging.root.handlers, logging.root.level, threading.active_count())
print(fastelm.kernels.runtime.threads.get_threading_layer())
"""
    shutil.copytree(PACKAGE, tmp_path / "fastelm", ignore=shutil.ignore_patterns("__pycache__"))
    paths = set(tmp_path.rglob("*"))
    variables = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(tmp_path))
    output = run_script(code, tmp_path, "-B", **variables)
    assert output == ["False", "[]", "30", "1", "None"]
    assert set(tmp_path.rglob("*")) == paths


@requires_posix
def test_ctrl_c_is_handled_within_one_cpu_second():
    """Timer and measurement use CPU time on one thread, which other processes do not affect."""
    code = """
import signal, time
import numpy as np
from fastelm import PSOELMRegressor

X = np.random.default_rng(0).normal(size=(200_000, 4))
settings = dict(alpha=1, search_rows=None, precision="float64", polish=False, n_jobs=1)
PSOELMRegressor(5, n_particles=2, n_iter=1, **settings).fit(X, X[:, 0] ** 2)  # loads the kernels
signal.signal(signal.SIGPROF, signal.default_int_handler)
for delay in (0.5, 0.8):
    deadline = time.process_time() + delay
    signal.setitimer(signal.ITIMER_PROF, delay)
    try:  # one iteration takes minutes
        PSOELMRegressor(500, n_particles=2000, **settings).fit(X, X[:, 0] ** 2)
    except KeyboardInterrupt:
        print(time.process_time() - deadline)
"""
    latencies = run_script(code)
    assert len(latencies) == 2
    assert max(map(float, latencies)) < 1.0
