import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge
from sklearn.model_selection import PredefinedSplit, cross_val_score

from fastelm import kernels, reference
from fastelm.elm import varpro
from fastelm.kernels.elm.activations import ACTIVATIONS
from fastelm.kernels.elm.layers import Layers
from fastelm.kernels.elm.quantization import PRECISION_DTYPES
from fastelm.kernels.linalg.parallel_cholesky import MIN_PARALLEL_ORDER
from fastelm.kernels.runtime.launch import limit_threads
from tests.kernels.edges import activations, depths, generators, heights, target_counts, widths
from tests.kernels.problems import stage_rows


def build_arguments(n=300, d=3, width=10, n_particles=3, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d))
    return {
        "X": X,
        "y": np.sin(X[:, 0]) + 0.1 * rng.normal(size=n),
        "positions": rng.uniform(-1, 1, (n_particles, (d + 1) * width)),
        "n_hidden": width,
        "folds": np.arange(n) % 3,
        "alpha": 0.1,
    }


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-8), (np.float32, 2e-3)])
@given(
    heights,
    depths,
    widths,
    st.sampled_from([1, 1, 2, 7, 50]),
    st.sampled_from([(-1, 0), (0, 1), (0, 1, 2), (-1, 3, 1, 10**9)]),
    st.sampled_from(["rmse", "mae"]),
    activations,
    generators,
)
def test_fitness_matches_reference(
    dtype, tolerance, n, d, width, t, labels, metric, activation, rng
):
    n *= len(labels)
    arguments = build_arguments(n, d, width, 2, rng) | {
        "metric": metric,
        "activation": activation,
        "alpha": 1,
    }
    arguments["X"], arguments["y"] = arguments["X"].astype(dtype), rng.normal(size=(n, t))
    arguments["folds"] = rng.permutation(np.resize(labels, n))
    arguments["sample_weight"] = rng.uniform(0.1, 2, n) if rng.random() < 0.5 else None
    assert_allclose(
        kernels.swarm_fitness(**arguments), reference.swarm_fitness(**arguments), rtol=tolerance
    )


@pytest.mark.parametrize(
    ("precision", "tolerance"),
    [("int8", 2e-2), ("int16", 5e-4), ("float32", 1e-5), ("float64", 1e-10)],
)
@pytest.mark.parametrize("options", [{}, {"metric": "mae"}, {"activation": "relu"}])
def test_each_precision_approximates_reference(precision, tolerance, options):
    arguments = build_arguments(2000, 12, 70) | options
    arguments["y"] = 1000 + 50 * arguments["y"]
    arguments["sample_weight"] = np.random.default_rng(0).uniform(1, 3, 2000)
    errors = kernels.swarm_fitness(**arguments, precision=precision)
    assert_allclose(errors, reference.swarm_fitness(**arguments), rtol=tolerance)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_default_precision_is_dtype_of_features(dtype):
    arguments = build_arguments()
    arguments["X"] = arguments["X"].astype(dtype)
    errors = {p: kernels.swarm_fitness(**arguments, precision=p) for p in PRECISION_DTYPES}
    default = kernels.swarm_fitness(**arguments)
    assert [p for p in errors if (errors[p] == default).all()] == [dtype]


def test_fitness_matches_scikit_learn():
    arguments = build_arguments(n_particles=1)
    layer = arguments["positions"].reshape(-1, 10)
    H, cv = np.tanh(arguments["X"] @ layer[:-1] + layer[-1]), PredefinedSplit(arguments["folds"])
    scores = cross_val_score(
        Ridge(0.1), H, arguments["y"], cv=cv, scoring="neg_root_mean_squared_error"
    )
    assert_allclose(
        kernels.swarm_fitness(**arguments, activation="tanh"), -scores.mean(), rtol=1e-10
    )


@pytest.mark.parametrize("n_particles", [1, 5])
def test_multiple_blocks_are_bitwise_identical_on_any_thread_count(n_particles):
    arguments = build_arguments(70_000, 30, 20, n_particles)
    with limit_threads(1):
        serial = kernels.swarm_fitness(**arguments)
    assert_array_equal(kernels.swarm_fitness(**arguments), serial)
    assert_allclose(serial, reference.swarm_fitness(**arguments), rtol=1e-8)


def test_noise_free_target_has_small_nonnegative_error():
    arguments = build_arguments(n_particles=1) | {"alpha": 0}
    layer = arguments["positions"].reshape(-1, 10)
    arguments["y"] = reference.hidden(arguments["X"], layer[:-1], layer[-1]) @ np.arange(10.0)
    assert 0 <= kernels.swarm_fitness(**arguments)[0] < 1e-9


@pytest.mark.parametrize("precision", PRECISION_DTYPES)
def test_failed_particle_is_infinite_and_isolated(precision):
    arguments = build_arguments() | {"precision": precision}
    expected = kernels.swarm_fitness(**arguments)
    arguments["positions"][1, 4] = np.nan
    assert_array_equal(kernels.swarm_fitness(**arguments), [expected[0], np.inf, expected[2]])


@given(heights, depths, widths, target_counts, activations, generators)
def test_gradient_matches_reference(n, d, width, t, activation, rng):
    X, y, weights = rng.normal(size=(n, d)), rng.normal(size=(n, t)), rng.uniform(0.1, 2, n)
    layer = rng.uniform(-1, 1, (d + 1, width))
    point = varpro.evaluate_objective(
        stage_rows(X, y, weights), Layers(layer[np.newaxis], activation), 1.0, 0.0
    )
    expected = reference.elm.compute_gradient(X, y, weights, layer[:-1], layer[-1], 1.0, activation)
    assert_allclose(point.gradient, expected.ravel(), atol=1e-8)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_gradient_matches_finite_differences(activation):
    rng = np.random.default_rng(0)
    rows = stage_rows(rng.normal(size=(90, 3)), rng.normal(size=(90, 2)), rng.uniform(0, 2, 90))
    layer, direction = rng.uniform(-1, 1, (2, 1, 4, 7))
    before, center, after = (
        varpro.evaluate_objective(rows, Layers(layer + step * direction, activation), 0.1, 0.3)
        for step in (-1e-6, 0, 1e-6)
    )
    assert (after.value - before.value) / 2e-6 == pytest.approx(
        center.gradient @ direction.ravel(), 1e-5
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": np.ones(299)}, "y has shape"),
        ({"y": np.full(300, np.inf)}, "y contains infinity"),
        ({"X": np.pad([[np.nan]], [(299, 0), (2, 0)])}, r"X contains NaN \(row 299, column 2\)"),
        ({"X": np.ones((300, 0))}, "must not be empty"),
        ({"positions": np.ones((2, 39))}, "positions has shape"),
        ({"n_hidden": 0}, "n_hidden must be"),
        ({"folds": np.zeros(300, int)}, "at least 2 distinct values; got only 0"),
        ({"folds": np.full(300, -1)}, "at least 2 distinct values; got only -1"),
        ({"folds": np.arange(300) - 2}, "folds must be"),
        ({"folds": np.ones(300)}, "folds must be"),
        ({"alpha": np.nan}, "alpha must be"),
        ({"precision": "int4"}, "precision must be one of int8, int16, float32, float64"),
        ({"metric": "r2"}, "metric must be"),
        ({"sample_weight": -np.ones(300)}, "negative"),
    ],
)
def test_invalid_arguments_raise(change, message):
    with pytest.raises(ValueError, match=message):
        kernels.swarm_fitness(**build_arguments() | change)


def test_overflowing_row_norm_is_not_an_error():
    arguments = build_arguments()
    arguments["X"][5, 1] = 1e200
    assert_allclose(kernels.swarm_fitness(**arguments), reference.swarm_fitness(**arguments))


@pytest.mark.parametrize("alpha", [0.1, 0.0])
def test_single_wide_system_is_bitwise_identical_to_batch(alpha):
    """One system is factored on all the threads, and a singular one again with a larger α."""
    arguments = build_arguments(width=MIN_PARALLEL_ORDER + 100, n_particles=2)
    arguments |= {"folds": np.arange(300) % 2 - 1, "alpha": alpha}
    expected = kernels.swarm_fitness(**arguments)[:1]
    assert np.isfinite(expected).all()
    arguments["positions"] = arguments["positions"][:1]
    assert_array_equal(kernels.swarm_fitness(**arguments), expected)


def test_multiple_launches_are_bitwise_identical(monkeypatch):
    arguments = build_arguments(3000)
    expected = kernels.swarm_fitness(**arguments)
    monkeypatch.setattr("fastelm.kernels.elm.gram.PAUSE_FLOPS", 1e5)
    assert_array_equal(kernels.swarm_fitness(**arguments), expected)
