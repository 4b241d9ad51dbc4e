"""The public kernels inside a user's compiled code. Few signatures, since each one compiles."""

import numpy as np
import pytest
from numba import njit, prange
from numpy.testing import assert_allclose, assert_array_equal

from fastelm import kernels, reference
from fastelm.kernels import hidden, memberships, ridge_solve, swarm_fitness
from fastelm.kernels.elm.activations import ACTIVATIONS
from fastelm.kernels.runtime import launch
from tests.kernels.runtime.scripts import requires_posix, run_script

RNG = np.random.default_rng(0)
X = RNG.normal(size=(900, 3))
Y = np.column_stack([np.sin(X[:, 0]), X[:, 1] * X[:, 2]])
W, B = RNG.normal(size=(3, 30)), RNG.normal(size=30)
SETTINGS = {
    "X": X,
    "y": Y,
    "positions": RNG.uniform(-1, 1, (4, 4 * 30)),
    "n_hidden": 30,
    "folds": np.arange(900) % 9,
    "alpha": 0.1,
    "metric": "rmse",
    "activation": "sigmoid",
    "sample_weight": RNG.uniform(0.1, 2, 900),
}


@njit
def call_hidden(X, W, b, activation):
    return hidden(X, W, b, activation=activation)


@njit
def call_ridge_solve(gram, rhs, alpha):
    return kernels.ridge_solve(gram, rhs, alpha)


@njit
def call_memberships(errors, m):
    return memberships(errors, m=m)


@njit
def call_swarm_fitness(X, y, positions, n_hidden, folds, alpha, metric, activation, sample_weight):
    return swarm_fitness(
        X,
        y,
        positions,
        folds=folds,
        n_hidden=n_hidden,
        alpha=alpha,
        metric=metric,
        activation=activation,
        sample_weight=sample_weight,
    )


def replace_element(array, value):
    changed = array.copy()
    changed.flat[4] = value
    return changed


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_hidden_is_bitwise_identical(activation):
    assert_array_equal(call_hidden(X, W, B, activation), hidden(X, W, B, activation))


@pytest.mark.parametrize("order", [1, 30, 800])
def test_ridge_solve_is_bitwise_identical(order):
    A = np.random.default_rng(0).normal(size=(900, order))
    gram, rhs = A.T @ A, A.T @ Y[:, 0]
    assert_array_equal(call_ridge_solve(gram, rhs, 0.5), ridge_solve(gram, rhs, 0.5))


@pytest.mark.parametrize("repeat_count", [0, 1, 30])
def test_memberships_are_bitwise_identical(repeat_count):
    errors = np.repeat(X**2, repeat_count, axis=0)
    assert_array_equal(call_memberships(errors, 1.5), memberships(errors, 1.5))


@pytest.mark.parametrize(
    "change",
    [
        *({"activation": name} for name in ACTIVATIONS),
        {"metric": "mae"},
        {"folds": np.arange(900) % 2 - 1},
        {"folds": np.resize([-1, 3, 10**12], 900)},
        {"positions": np.empty((0, 120))},
        {"positions": replace_element(SETTINGS["positions"], np.nan)},
    ],
)
def test_swarm_fitness_is_bitwise_identical_in_each_mode(change, monkeypatch):
    interpreted = swarm_fitness(**SETTINGS | change)
    assert_array_equal(call_swarm_fitness(**SETTINGS | change), interpreted)
    monkeypatch.setattr(launch, "MAX_SHORT_CALL_FLOPS", np.inf)
    assert_array_equal(swarm_fitness(**SETTINGS | change), interpreted)


def test_swarm_fitness_on_several_blocks_and_partitions():
    names = ("X", "y", "folds", "sample_weight")
    settings = SETTINGS | {name: np.repeat(SETTINGS[name], 250, axis=0) for name in names}
    settings["positions"] = settings["positions"][:1]
    assert_array_equal(call_swarm_fitness(**settings), swarm_fitness(**settings))


def test_defaults_and_integer_precision():
    @njit
    def score(X, y, positions, folds):
        return swarm_fitness(X, y, positions, n_hidden=30, folds=folds, alpha=1, precision="int8")

    arguments = X, Y[:, 0], SETTINGS["positions"], SETTINGS["folds"]
    assert_array_equal(score(*arguments), score.py_func(*arguments))


def test_kernels_inside_prange():
    @njit(parallel=True, fastmath=True)
    def run_kernels(X, y, positions, folds):
        results = np.empty((len(positions), 3))
        for i in prange(len(positions)):
            layer = positions[i].reshape(4, 30)
            H = hidden(X, layer[:3], layer[3])
            results[i, 0] = ridge_solve(H.T @ H, H[0], 1.0)[0]
            results[i, 1] = memberships(H, 2.0)[0, 0]
            particle = positions[i : i + 1]
            results[i, 2] = swarm_fitness(X, y, particle, n_hidden=30, folds=folds, alpha=0.1)[0]
        return results

    positions, folds = SETTINGS["positions"], SETTINGS["folds"]
    results = run_kernels(X, Y, positions, folds)
    assert_allclose(results, run_kernels.py_func(X, Y, positions, folds), rtol=1e-9)
    expected = reference.swarm_fitness(X, Y, positions, n_hidden=30, folds=folds, alpha=0.1)
    assert_allclose(results[:, 2], expected, rtol=1e-9)


def test_error_inside_prange_is_reported_as_a_warning():
    @njit(parallel=True)
    def run_with_invalid_fuzzifier(errors):
        out = np.zeros(4)
        for i in prange(4):
            out[i] = memberships(errors, 0.5)[0, 0]
        return out

    with pytest.warns(RuntimeWarning, match="m must be a finite number greater than 1; got 0.5"):
        run_with_invalid_fuzzifier(X**2)


def change_settings(**change):
    return call_swarm_fitness, tuple((SETTINGS | change).values())


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (call_hidden, (X, W, B, "softmax")),
        (call_hidden, (X, W[:2], B, "tanh")),
        (call_hidden, (X, W, B[1:], "tanh")),
        (call_hidden, (replace_element(X, np.nan), W, B, "tanh")),
        (call_hidden, (X, replace_element(W, np.inf), B, "tanh")),
        (call_ridge_solve, (W, B, 1.0)),
        (call_ridge_solve, (np.eye(3), B, 1.0)),
        (call_ridge_solve, (np.eye(30), B, -0.25)),
        (call_ridge_solve, (-np.eye(30), B, 0.5)),
        (call_memberships, (X, 2.0)),
        (call_memberships, (X**2, np.nan)),
        (call_memberships, (replace_element(X**2, np.inf), 2.0)),
        (call_memberships, (np.empty((5, 0)), 2.0)),
        (call_memberships, (B, 2.0)),
        (call_memberships, (X + 1j, 2.0)),
        change_settings(X=replace_element(X, np.nan)),
        change_settings(X=np.empty((900, 0))),
        change_settings(y=Y[1:]),
        change_settings(y=replace_element(Y, np.inf)),
        change_settings(n_hidden=0),
        change_settings(n_hidden=29),
        change_settings(n_hidden=10**7, positions=np.empty((0, 4 * 10**7))),
        change_settings(folds=np.zeros(900, int)),
        change_settings(folds=np.arange(899)),
        change_settings(folds=np.arange(900) - 2),
        change_settings(
            X=np.ones((10_001, 3)),
            y=np.ones((10_001, 2)),
            folds=np.arange(10_001),
            sample_weight=np.ones(10_001),
        ),
        change_settings(alpha=np.inf),
        change_settings(metric="r2"),
        change_settings(sample_weight=-np.ones(900)),
        change_settings(sample_weight=np.ones(3)),
    ],
)
def test_argument_errors_match_python(function, arguments):
    with pytest.raises((ValueError, TypeError, MemoryError)) as expected:
        function.py_func(*arguments)
    with pytest.raises(expected.type) as actual:
        function(*arguments)
    assert (actual.type, str(actual.value)) == (expected.type, str(expected.value))


@requires_posix
def test_cached_user_function_in_new_threads_and_forked_children(tmp_path):
    (tmp_path / "user_module.py").write_text("""
from numba import njit
from fastelm.kernels import memberships

@njit(cache=True, nogil=True)
def sum_memberships(errors):
    return memberships(errors, 2.0)[:, 0].sum()
""")
    code = f"""
import multiprocessing, sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
import numpy as np
sys.path.append({str(tmp_path)!r})
from user_module import sum_memberships

def run(_=None):
    return sum_memberships(np.ones((40_000, 4)))

results = {{run()}}
with ThreadPoolExecutor(4) as threads:
    results.update(threads.map(run, range(24)))
with ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as children:
    results.update(children.map(run, range(4)))
print(*results, sum_memberships.stats.cache_hits.total())
try:
    sum_memberships(np.full((1, 1), -2.5))
except ValueError as error:
    print(str(error).split()[-1])
"""
    assert run_script(code) == ["10000.0", "0", "-2.5"]
    for layer in ("default", "workqueue"):
        assert run_script(code, NUMBA_THREADING_LAYER=layer) == ["10000.0", "1", "-2.5"]
