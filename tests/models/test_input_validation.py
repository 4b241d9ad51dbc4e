"""Unusual and invalid input, for both regressors."""

import tracemalloc
from functools import partial

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from fastelm import ELMRegressor, PSOELMRegressor
from tests.problems import compute_rmse, make_nonlinear_data

X, y = make_nonlinear_data()
X_test, y_test = make_nonlinear_data(seed=1)


@pytest.fixture(params=[ELMRegressor, partial(PSOELMRegressor, n_particles=4, n_iter=3)])
def build_model(request):
    return partial(request.param, random_state=0)


def replace_value(array, index, value):
    changed = array.copy()
    changed[index] = value
    return changed


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((replace_value(X, (7, 2), np.nan), y), r"X contains NaN \(row 7, column 2\)"),
        ((X, replace_value(y, 9, -np.inf)), r"y contains infinity \(row 9\)"),
        ((X, y[:-1]), "inconsistent numbers of samples: 600 and 599"),
        ((X * 1e200, y), "too large"),
        ((X, y, np.zeros(600)), "sample_weight is zero"),
        ((X, y, replace_value(np.ones(600), 0, -1)), "negative"),
        ((X, np.full(600, "high")), "strings|real numbers"),
    ],
)
def test_invalid_rows_are_rejected_and_model_is_unchanged(build_model, arguments, message):
    model = build_model(5).fit(X[:, :2], y)
    expected = model.predict(X[:, :2])
    with pytest.raises((ValueError, TypeError), match=message):
        model.fit(*arguments)
    assert_array_equal(model.predict(X[:, :2]), expected)


@pytest.mark.parametrize(
    "setting",
    [
        {"n_hidden": 0},
        {"n_hidden": []},
        {"n_hidden": [10, 2.5]},
        {"activation": "step"},
        {"activation": ["tanh", "step"]},
        {"alpha": -1},
        {"alpha": np.inf},
        {"n_jobs": 0},
    ],
)
def test_invalid_parameters_are_named(build_model, setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        build_model(**setting).fit(X, y)


def test_width_beyond_memory_is_rejected(build_model):
    with pytest.raises(MemoryError, match=r"n_hidden=10000000 needs .* GB"):
        build_model(10_000_000).fit(X, y)


def test_predict_rejects_nan_and_modified_weights(build_model):
    model = build_model(5).fit(X, y)
    with pytest.raises(ValueError, match=r"NaN \(row 3, column 0\)"):
        model.predict(replace_value(X, (3, 0), np.nan))
    model.output_weights_ = model.output_weights_[:-1]
    with pytest.raises(ValueError, match="output_weights_ has shape"):
        model.predict(X)


def copy_read_only(array):
    copied = array.copy()
    copied.flags.writeable = False
    return copied


@pytest.mark.parametrize(
    "convert",
    [
        np.float32,
        np.int16,
        np.asfortranarray,
        copy_read_only,
        scipy.sparse.csc_array,
        np.ndarray.tolist,
    ],
)
def test_model_is_independent_of_array_type(build_model, convert):
    integers = np.round(X * 10)
    expected = build_model(10).fit(integers, y).predict(integers)
    assert_array_equal(
        build_model(10).fit(convert(integers), y).predict(convert(integers)), expected
    )


@pytest.mark.parametrize(
    "change",
    [
        lambda X: X * 1000 + 5000,
        lambda X: X + 1e9,
        lambda X: X * 1e-30,
    ],
)
def test_error_is_independent_of_feature_units(build_model, change):
    expected = compute_rmse(build_model().fit(X, y), X_test, y_test)
    error = compute_rmse(build_model().fit(change(X), y + 1e9), change(X_test), y_test + 1e9)
    assert error == pytest.approx(expected, rel=0.05)


def test_constant_and_duplicate_columns(build_model):
    def append_columns(X, constant):
        return np.column_stack([X, X[:, 0], np.full(len(X), constant)])

    model = build_model().fit(append_columns(X, 0.1), y)
    assert compute_rmse(model, append_columns(X_test, 0.1), y_test) < 0.3
    assert_array_equal(model.predict(append_columns(X, 1e6)), model.predict(append_columns(X, 0.1)))


def test_constant_target(build_model):
    assert_allclose(build_model().fit(X, np.full(600, 0.3)).predict(X_test[:1]), [0.3], rtol=1e-14)


def test_more_nodes_than_rows(build_model):
    assert compute_rmse(build_model(50).fit(X[:20], y[:20]), X_test, y_test) < 1.5 * y_test.std()


@pytest.mark.parametrize("alpha", [0, "auto"])
def test_one_feature_with_500_nodes_and_no_noise(build_model, alpha):
    x = np.linspace(-1, 1, 300)[:, np.newaxis]
    model = build_model(500, alpha=alpha)
    if isinstance(model, PSOELMRegressor):
        model.set_params(n_iter=1, callback=lambda progress: progress.step > 3)
    assert compute_rmse(model.fit(x, np.sin(3 * x[:, 0])), 0.9 * x, np.sin(2.7 * x[:, 0])) < 2e-3


def test_rows_with_zero_weight_are_ignored(build_model):
    weights = np.where(np.arange(600) % 7 == 0, 0.0, 1.0)
    corrupted = np.where(weights > 0, y, 1e3)
    clean, perturbed = (
        build_model(10).fit(X, target, weights).predict(X_test) for target in (y, corrupted)
    )
    assert_allclose(perturbed, clean, atol=1e-9)


def test_targets_in_different_units_are_all_fitted(build_model):
    both = np.column_stack([1e6 * y, X[:, 1] ** 2])
    errors = np.std(build_model().fit(X, both).predict(X) - both, axis=0)
    assert (errors < 0.5 * both.std(axis=0)).all()


@pytest.mark.parametrize("storage", ["memmap", "sparse"])
def test_large_inputs_are_never_copied_whole(build_model, storage, tmp_path):
    rng, shape = np.random.default_rng(0), (100_000, 200)
    if storage == "memmap":
        rows = np.lib.format.open_memmap(tmp_path / "X.npy", "w+", np.float32, shape)
        rows[:, :3] = rng.normal(size=(shape[0], 3))
    else:
        rows = scipy.sparse.random_array(shape, density=0.01, format="csr", rng=rng)
    target, model = rows @ np.ones(shape[1], np.float32), build_model(8)
    if isinstance(model, PSOELMRegressor):
        model.set_params(n_iter=1, callback=lambda progress: progress.step > 1)
    model.fit(rows[:500], target[:500])  # compile outside the measurement
    tracemalloc.start()
    predicted = model.fit(rows, target).predict(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.4 * 8 * np.prod(shape)
    assert np.std(predicted - target) < target.std()


def test_xarray_input_is_an_array(build_model):
    DataArray = pytest.importorskip("xarray").DataArray
    predicted = build_model(10).fit(DataArray(X), DataArray(y)).predict(DataArray(X_test))
    assert_array_equal(predicted, build_model(10).fit(X, y).predict(X_test))
