import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import LogisticRegression, Ridge, RidgeCV
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.preprocessing import scale

from fastelm import ELMRegressor, PSOELMRegressor, reference
from fastelm.data.folds import build_k_fold, build_single_split
from fastelm.data.scaling import compute_scaling
from fastelm.data.source import LocalSource
from fastelm.elm.linear_term import RELATIVE_ALPHAS, fit_linear_term
from fastelm.elm.shrinkage import estimate_shrinkage
from fastelm.elm.softmax import Design, SoftmaxSolver
from tests.problems import compute_rmse, make_nonlinear_data, standardize_features

FOLDS = build_k_fold(5)
SMALL_SWARM = {"n_particles": 4, "n_iter": 2, "random_state": 0}


def make_linear_data(row_count, feature_count, target_count=1):
    rng = np.random.default_rng(0)
    X = scale(rng.normal(size=(row_count, feature_count)) + rng.normal(size=(row_count, 1)))
    noise = rng.normal(size=(row_count, target_count))
    return X, scale(X[:, :5] @ rng.normal(size=(5, target_count)) + noise)


def fit_term(X, y, strategy, weights=None):
    source = LocalSource.from_arrays(X, y, weights)
    return fit_linear_term(source, compute_scaling(source), FOLDS, strategy)


@pytest.mark.parametrize("shape", [(100, 8), (100, 400, 3)])
def test_leave_one_out_matches_scikit_learn(shape):
    X, y = make_linear_data(*shape)
    expected = RidgeCV(100 * RELATIVE_ALPHAS[12:]).fit(X, y).predict(2 * X).reshape(y.shape)
    assert_allclose(fit_term(X, y, "interleaved").predict(2 * X), expected, atol=1e-8)


@pytest.mark.parametrize("shape", [(100, 20, 2), (100, 400, 2)])
def test_weighted_folds_match_scikit_learn(shape):
    (X, y), weights = make_linear_data(*shape), np.random.default_rng(1).uniform(0, 2, 100)
    term = fit_term(X, y, "splitter", weights)
    Z, Y = np.split((np.hstack([X, y]) - term.scaling.mean) / term.scaling.scale, [-2], axis=1)
    cv, params = PredefinedSplit(FOLDS.labels[:100]), {"sample_weight": weights}

    def compute_loss(alpha):
        residuals = Y - cross_val_predict(Ridge(alpha), Z, Y, cv=cv, params=params)
        return weights @ (residuals**2).sum(axis=1)

    alpha = term.relative_alpha * weights.sum()
    assert compute_loss(alpha) <= min(compute_loss(alpha * f) for f in (10**-0.5, 10**0.5))
    assert_allclose(term.coef[:, 1:], Ridge(alpha).fit(Z, Y, weights).coef_, atol=1e-8)


def test_wide_data_needs_no_feature_by_feature_matrix():
    X, y = make_linear_data(30, 20_000)
    fit_term(X[:, :50], y, "interleaved")  # compiles outside the measurement
    tracemalloc.start()
    fit_term(X, y, "interleaved")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * X.nbytes


def test_shrinkage_needs_independent_evidence():
    rng = np.random.default_rng(0)
    outputs, noise = rng.normal(size=(2, 12, 1)).repeat(50, axis=1)
    residuals, weights = (
        0.3 * outputs + 2 * (noise - outputs * (outputs.T @ noise) / (outputs.T @ outputs)),
        np.ones(600),
    )
    assert estimate_shrinkage(residuals, outputs, weights) > 0.1
    assert estimate_shrinkage(residuals, outputs, weights, np.arange(600) // 50) == 0


def test_matching_the_level_of_a_log_is_no_evidence():
    residuals, outputs = 1 + 0.1 * np.random.default_rng(0).normal(size=(2, 600, 1))
    arguments = residuals, outputs, np.ones(600)
    assert estimate_shrinkage(*arguments) > 0.9
    assert estimate_shrinkage(*arguments, is_serial=True) == 0


def test_softmax_solver_matches_scikit_learn():
    X, scores = make_linear_data(300, 6, 4)
    labels, weights = scores.argmax(axis=1), np.random.default_rng(0).uniform(0, 2, 300)
    design = Design(np.column_stack([X, np.ones(300)]), labels, weights)
    coef = SoftmaxSolver(design).solve(np.zeros((4, 7)), penalty=2.0, step_count=100, tolerance=0)
    expected = LogisticRegression(alpha=2.0, tol=1e-8).fit(X, labels, weights)
    assert_allclose(coef[:, :-1], expected.coef_, atol=5e-3)


@pytest.mark.parametrize(
    "model",
    [
        ELMRegressor(linear_term=True, random_state=0),
        PSOELMRegressor(20, linear_term=True, polish=False, **SMALL_SWARM),
        PSOELMRegressor(10, n_ensemble=2, **SMALL_SWARM),
    ],
)
def test_each_target_keeps_only_the_part_that_it_needs(model):
    X, y = make_nonlinear_data(noise=0.01)
    noise = np.random.default_rng(1).normal(0, 0.1, 600)
    model.fit(X, np.column_stack([y + 3 * X[:, 1], 7 * X[:, 0] + noise]))
    Z = standardize_features(model, 10 * X)
    H = reference.hidden(Z, model.input_weights_, model.biases_)
    expected = H @ model.output_weights_.T + Z @ model.linear_weights_.T + model.intercept_
    assert_allclose(model.predict(10 * X), expected, atol=1e-6)
    assert_allclose(expected[:, 1], 70 * X[:, 0], atol=1)
    assert np.std(model.predict(X)[:, 0] - y - 3 * X[:, 1]) < 0.3


def test_small_nonlinearity_under_a_steep_trend_is_learned():
    (X, y), (X_test, y_test) = make_nonlinear_data(), make_nonlinear_data(seed=1)
    model = PSOELMRegressor(15, **SMALL_SWARM).fit(X, y + 1000 * X[:, 1])
    assert compute_rmse(model, X_test, y_test + 1000 * X_test[:, 1]) < 0.14


def test_scores_are_out_of_sample_when_the_linear_term_interpolates():
    X, y = make_linear_data(260, 300)
    model = PSOELMRegressor(5, **SMALL_SWARM).fit(X[:60], y[:60, 0])
    test_error = compute_rmse(model, X[60:], y[60:, 0])
    assert min(model.scores_.values()) > 0.5 * test_error


def test_published_algorithms_have_no_linear_term():
    for model in ELMRegressor(), PSOELMRegressor(5, polish=False, **SMALL_SWARM):
        assert not model.fit(*make_nonlinear_data()).linear_weights_.any()


def test_feature_selection_reads_linear_weights_and_never_output_weights():
    X, y = make_linear_data(400, 50)
    with pytest.raises(ValueError, match="coef_"):
        SelectFromModel(ELMRegressor()).fit(X, y[:, 0]).get_support()
    model = ELMRegressor(linear_term=True)
    selector = SelectFromModel(model, importance_getter="linear_weights_", threshold=0.2)
    assert_array_equal(selector.fit(X, X[:, 3] - X[:, 40]).get_support(indices=True), [3, 40])


def test_unpolished_scores_are_out_of_sample_on_wide_data():
    X, y = make_linear_data(2100, 300)
    model = PSOELMRegressor(10, polish=False, linear_term=True, **SMALL_SWARM)
    test_error = compute_rmse(model.fit(X[:100], y[:100, 0]), X[100:], y[100:, 0])
    assert [model.scores_["elm"], model.history_[-1]] == pytest.approx([test_error] * 2, rel=0.25)


def test_damping_shrinks_only_weak_principal_components():
    a, b, noise = np.random.default_rng(0).normal(size=(3, 2000))
    X = np.column_stack([a, b, b + 0.05 * noise])
    term = fit_term(X, a + b + noise, "interleaved").damp()
    assert_allclose(term.coef[0, 1], term.undamped_coef[0, 1], atol=0.05)
    assert np.abs(term.coef[0, 2:]).max() < 0.1 * np.abs(term.undamped_coef[0, 2:]).min()
    residuals = a + b + noise - term.predict(X)[:, 0]
    assert term.residual_scale == pytest.approx(residuals.std() / (a + b + noise).std())


def test_network_need_not_undo_slopes_of_correlated_features():
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(1200, 2))
    X = factors @ rng.normal(size=(2, 60)) + 0.01 * rng.normal(size=(1200, 60))
    y = np.sin(factors[:, 0]) + factors[:, 1] ** 2 + 3 * (X[:, 0] - X[:, 1])
    model = PSOELMRegressor(20, **SMALL_SWARM).fit(X[:200], y[:200])
    assert compute_rmse(model, X[200:], y[200:]) < 0.25 * model.scores_["linear"]


def test_refit_reuses_grams_of_undivided_segments():
    X, y = make_linear_data(200, 6)
    source = LocalSource.from_arrays(X, y)
    term = fit_linear_term(source, compute_scaling(source), FOLDS, "interleaved")
    split = build_single_split(FOLDS, np.ones(5), 0)
    assert term.grams.map_segments(source, split).tolist() == [0, 0, 0, 0, 1]
    assert term.grams.map_segments(source, FOLDS._replace(labels=np.sort(FOLDS.labels))) is None
    (reused,), (recomputed,) = (
        term.refit(s, split) for s in (source, LocalSource.from_arrays(X, y))
    )
    assert_allclose(reused.coef, recomputed.coef, atol=1e-12)


@pytest.mark.parametrize("polish", [True, False])
def test_residuals_computed_on_each_read_give_the_same_fit(monkeypatch, polish):
    X, y = make_nonlinear_data(600)
    model = PSOELMRegressor(10, linear_term=True, polish=polish, **SMALL_SWARM)
    expected = model.fit(X, y).predict(X)
    monkeypatch.setattr("fastelm.elm.linear_residuals.MAX_STORED_RESIDUALS", 0)
    assert_array_equal(model.fit(X, y).predict(X), expected)


def test_memory_does_not_grow_with_the_rows(monkeypatch):
    monkeypatch.setattr("fastelm.elm.linear_residuals.MAX_STORED_RESIDUALS", 1000)
    model, peaks = ELMRegressor(4, linear_term=True), []
    X = np.random.default_rng(0).normal(size=(3_000_000, 2))
    model.fit(X[:1000], X[:1000, 0])  # compiles
    for row_count in (1_000_000, 3_000_000):
        tracemalloc.start()
        model.fit(X[:row_count], X[:row_count, 0])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 2 * 2_000_000  # a stored residual takes 8 bytes a row
