"""scikit-learn's estimator checks, and the conventions that all fastelm estimators share."""

import os
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastelm
from bench.datasets.switching import make_linear_mixture
from fastelm import CascadedHiddenSpace, CHSFCRegressor, FCRegressor
from fastelm.switching import cascade

MODELS = {
    "fcr": FCRegressor(n_init=4, random_state=0),
    "chs": CHSFCRegressor(n_hidden=30, n_layers=2, n_init=4, random_state=0),
    "cascade": CascadedHiddenSpace(30, n_layers=2, random_state=0),
}
each_model = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)


def compute_output(model, X):
    return model.predict(X) if hasattr(model, "predict") else model.transform(X)


def get_expected_failures(model):
    if not hasattr(model, "predict"):
        return {}
    reason = "Starts and validation rows are drawn by row, as KMeans draws its starts"
    return {
        f"check_sample_weight_equivalence_on_{input_format}_data": reason
        for input_format in ("dense", "sparse")
    }


@parametrize_with_checks(list(MODELS.values()), expected_failed_checks=get_expected_failures)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@each_model
@pytest.mark.parametrize("shape", [(30_000, 4), (700, 60)])
def test_result_is_bitwise_identical_on_any_thread_count(model, shape):
    X, y, _ = make_linear_mixture(*shape, 2, seed=0)
    serial, parallel = (clone(model).set_params(n_jobs=n_jobs).fit(X, y) for n_jobs in (1, 3))
    assert np.array_equal(compute_output(serial, X), compute_output(parallel, X))


@each_model
def test_global_random_state_is_unchanged(model):
    X, y, _ = make_linear_mixture(100, 2, 2, seed=0)
    before = pickle.dumps(np.random.get_state())  # noqa: NPY002
    clone(model).set_params(random_state=None).fit(X, y)
    assert pickle.dumps(np.random.get_state()) == before  # noqa: NPY002


@each_model
@pytest.mark.parametrize(
    "convert", [np.asfortranarray, np.float32, pd.DataFrame, sparse.csr_array, np.int64]
)
def test_input_format_changes_no_result(model, convert):
    X, y, _ = make_linear_mixture(300, 3, 2, seed=0)
    X = np.round(50 * X)
    expected = compute_output(clone(model).fit(X, y), X)
    np.testing.assert_allclose(
        compute_output(clone(model).fit(convert(X), y), convert(X)), expected, atol=1e-9
    )


@each_model
def test_memory_map_is_read_in_blocks(model, tmp_path, monkeypatch):
    monkeypatch.setattr(cascade, "MAX_IN_MEMORY_BYTES", 0)
    X, y, _ = make_linear_mixture(500_000, 16, 2, seed=0)
    np.save(tmp_path / "X.npy", X)
    mapped, model = np.load(tmp_path / "X.npy", mmap_mode="r"), clone(model)
    model.set_params(**{"n_components": 17} if "n_components" in model.get_params() else {})
    in_memory = clone(model).fit(X, y)
    tracemalloc.start()
    model.fit(mapped, y)
    if hasattr(model, "predict"):
        model.predict(mapped)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < X.nbytes / 2
    assert np.array_equal(compute_output(model, mapped[:999]), compute_output(in_memory, X[:999]))


@each_model
def test_dask_input_is_rejected(model):
    dask_array = pytest.importorskip("dask.array")
    X, y, _ = make_linear_mixture(100, 2, 2, seed=0)
    with pytest.raises(TypeError, match="Dask"):
        clone(model).fit(dask_array.from_array(X), y)
    with pytest.raises(TypeError, match="Dask"):
        compute_output(clone(model).fit(X, y), dask_array.from_array(X))


@pytest.mark.parametrize(
    "model",
    [*MODELS.values(), FCRegressor(gate="centres"), CHSFCRegressor(n_hidden=9, n_components=None)],
)
def test_saved_model_predicts_identically(model, tmp_path):
    X, y, _ = make_linear_mixture(200, 2, 2, seed=0)
    fastelm.save(fitted := clone(model).fit(X, y), path := os.fspath(tmp_path / "model.fastelm"))
    assert np.array_equal(compute_output(fastelm.load(path), X), compute_output(fitted, X))


@pytest.mark.parametrize(
    ("name", "method", "attribute"),
    [
        ("fcr", "predict", "experts_"),
        ("fcr", "predict", "gate_"),
        ("fcr", "predict_models", "coef_"),
        ("chs", "predict", "components_"),
        ("chs", "predict_models", "output_weights_"),
        ("cascade", "transform", "components_"),
        ("cascade", "transform", "input_weights_"),
    ],
)
@pytest.mark.parametrize("index", [np.s_[:1], np.s_[:, :1]])
def test_attribute_of_wrong_shape_is_rejected(name, method, attribute, index):
    X, y, _ = make_linear_mixture(100, 2, 2, seed=0)
    model = clone(MODELS[name]).fit(X, y)
    setattr(model, attribute, getattr(model, attribute)[index])
    with pytest.raises(ValueError, match=r"shape|match"):
        getattr(model, method)(X)


@each_model
def test_progress_bar_requires_verbose(model, capsys):
    X, y, _ = make_linear_mixture(100, 2, 2, seed=0)
    clone(model).fit(X, y)
    assert capsys.readouterr().err == ""
    clone(model).set_params(verbose=True).fit(X, y)
    assert "%|" in capsys.readouterr().err
