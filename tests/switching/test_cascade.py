"""The cascaded hidden space, and CHS-FCR on it."""

import tracemalloc

import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.model_selection import train_test_split

from bench.datasets import switching as datasets
from fastelm import CascadedHiddenSpace, CHSFCRegressor, FCRegressor, reference
from fastelm.kernels.elm.activations import ACTIVATIONS
from fastelm.metrics import rrse


def scale_features(transformer, X):
    return (X - transformer.feature_mean_) / transformer.feature_scale_


def assert_same_up_to_signs(Z, expected):
    np.testing.assert_allclose(Z * np.sign((Z * expected).sum(axis=0)), expected, atol=1e-8)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize(("n", "L", "f", "p"), [(300, 50, 5, 4), (1001, 103, 3, 9), (130, 8, 8, 1)])
def test_cascade_matches_reference(activation, n, L, f, p):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(5, 3, (n, 6)), rng.random(n)
    transformer = CascadedHiddenSpace(
        L, n_layers=f, n_components=p, activation=activation, random_state=0
    )
    Z = transformer.fit_transform(X, sample_weight=weights)
    nodes = np.vstack([transformer.input_weights_, transformer.biases_])
    layers = np.split(nodes, L * np.arange(1, f) // f, axis=1)
    assert_same_up_to_signs(
        Z, reference.fcr.fit_cascade(scale_features(transformer, X), weights, layers, p, activation)
    )
    np.testing.assert_allclose(transformer.transform(X), Z, atol=1e-10)
    np.testing.assert_allclose(
        transformer.explained_variance_, reference.staging.compute_moments(Z, weights)[1]
    )


def test_one_layer_matches_scikit_learn_pca():
    X = np.random.default_rng(0).normal(size=(400, 4))
    nodes = CascadedHiddenSpace(60, n_layers=1, n_components=None, random_state=0).fit(X)
    H = reference.hidden(scale_features(nodes, X), nodes.input_weights_, nodes.biases_)
    np.testing.assert_allclose(nodes.transform(X), H, atol=1e-14)
    transformer = CascadedHiddenSpace(60, n_layers=1, n_components=5, random_state=0)
    assert_same_up_to_signs(
        transformer.fit_transform(X), PCA(5, svd_solver="full").fit_transform(H)
    )
    assert 0 <= nodes.input_weights_.min() < nodes.input_weights_.max() <= 1
    assert 0.5 <= nodes.biases_.min() < nodes.biases_.max() <= 1


def test_components_beyond_the_rank_are_zero():
    X = np.tile([[0.0], [1.0], [3.0]], (10, 1))
    Z = CascadedHiddenSpace(20, n_components=30, random_state=0).fit_transform(X)
    assert Z.any(axis=0).tolist() == [True] * 2 + [False] * 28


def test_hidden_matrix_is_never_allocated():
    X = np.random.default_rng(0).normal(size=(100_000, 3))
    transformer = CascadedHiddenSpace(n_components=4)
    transformer.fit_transform(X[:99])
    tracemalloc.start()
    transformer.fit_transform(X)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 8 * len(X) * 100 / 2  # half of one layer


def test_more_layers_than_nodes_are_rejected():
    with pytest.raises(ValueError, match="n_layers=5 is more than n_hidden=3"):
        CascadedHiddenSpace(3).fit(np.eye(3))


@pytest.mark.parametrize("pair", datasets.CURVE_PAIRS)
@pytest.mark.parametrize("corruption", datasets.CORRUPTIONS)
def test_published_curves_are_recovered_despite_corruption(pair, corruption):
    errors = []
    for seed in range(3):
        X, y, outlier_count = datasets.make_curve_rows(pair, corruption, seed)
        model = CHSFCRegressor(n_components=3, random_state=seed).fit(X, y)
        errors.append(datasets.compute_curve_error(pair, model))
        highest_scoring = np.argsort(model.outlier_scores(X, y))[len(y) - outlier_count :]
        assert (highest_scoring >= len(y) - outlier_count).all()
    assert np.mean(errors) < (0.22 if corruption == "uniform noise" else 0.05)


def test_chs_fcr_is_fcr_on_the_components():
    X, y, _ = datasets.make_curve_rows("apart", "uniform noise", 0)
    model = CHSFCRegressor(n_components=3, random_state=0).fit(X, y)
    Z = CascadedHiddenSpace(n_components=3, random_state=0).fit_transform(X)
    np.testing.assert_allclose(
        model.predict_models(X), Z @ model.output_weights_.T + model.intercept_
    )


@pytest.mark.parametrize("gate", ["learned", "centres"])
@pytest.mark.parametrize(
    "params", [{}, {"n_components": 40}, {"n_hidden": 120, "n_layers": 1, "n_components": None}]
)
def test_chs_fcr_fits_a_cubic(params, gate):
    X = np.linspace(-2, 2, 100)[:, np.newaxis]
    y = X[:, 0] ** 3 + 0.02 * np.random.default_rng(0).normal(size=100)
    model = CHSFCRegressor(gate=gate, n_init=8, random_state=0, **params).fit(X, y)
    midpoints = (X[1:] + X[:-1]) / 2
    assert rrse(midpoints[:, 0] ** 3, model.predict(midpoints)) < (
        0.05 if gate == "learned" else 0.5
    )


def test_prediction_matches_documented_formula():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 2))
    model = CHSFCRegressor(random_state=0).fit(X, X[:, 0] * (2 + X[:, 1]) + rng.normal(size=600))
    S = scale_features(model, X_new := X * np.geomspace(1, 100, 600)[:, np.newaxis])
    Z = reference.hidden(S, model.input_weights_, model.biases_) @ model.components_.T
    A = np.column_stack([np.ones(len(Z)), Z + model.offset_])
    linear = S @ model.linear_weights_ + model.linear_intercept_
    deviation = reference.fcr.compute_gated_output(A, model.experts_, model.gate_) - linear
    model.shrinkage_ = 0.6
    low, high = model.deviation_range_
    assert deviation.max() > 2 * high
    expected = linear + 0.6 * np.interp(
        deviation, [2 * low, low, high, 2 * high], [0, low, high, 0]
    )
    np.testing.assert_allclose(model.predict(X_new), expected, atol=1e-6)


def test_chs_fcr_outperforms_fcr_on_penicillin_workbook(data_dir):
    X, y = datasets.load_fermentation_sets(data_dir)["workbook"]
    X, X_test, y, y_test = train_test_split(X, y, test_size=0.2, random_state=0)
    chs, fcr = (
        rrse(y_test, model(random_state=0).fit(X, y).predict(X_test))
        for model in (CHSFCRegressor, FCRegressor)
    )
    assert chs < fcr
