"""Kernel ELM against scikit-learn's KernelRidge, and its selection of γ and α."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import make_moons
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import RidgeCV
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.model_selection import GridSearchCV, KFold, LeaveOneOut
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastelm
from fastelm import KernelELMClassifier, KernelELMRegressor
from fastelm.data.fold_selection import build_contiguous_labels
from fastelm.data.folds import build_k_fold
from fastelm.data.sampling import RowSample
from fastelm.kernel_elm import fit
from fastelm.kernel_elm.exact import ExactProblem
from fastelm.kernel_elm.functions import Kernel

each_kernel = pytest.mark.parametrize("kernel", ["rbf", "polynomial", "linear"])


def make_surface(row_count, seed=0, noise=0.1):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1.7, 1.7, (row_count, 3))
    return X, np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + noise * rng.normal(size=row_count)


def compute_test_error(model):
    X, y = make_surface(1000, seed=1)
    return root_mean_squared_error(y, model.predict(X))


@pytest.fixture
def small_nystrom(monkeypatch):
    monkeypatch.setattr(fit, "MAX_EXACT_ROWS", 200)
    monkeypatch.setattr(fit, "CENTER_COUNT", 150)
    monkeypatch.setattr(fit, "MAX_NYSTROM_SEARCH_ROWS", 800)


def get_expected_failures(model):
    reason = "The checks have fewer than 10 distinct rows, so validation does not group the repeats"
    names = [f"check_sample_weight_equivalence_on_{form}_data" for form in ("dense", "sparse")]
    return dict.fromkeys(names, reason) if model.alpha == "auto" else {}


@parametrize_with_checks(
    [KernelELMRegressor(), KernelELMRegressor(gamma=0.1, alpha=0.01), KernelELMClassifier()],
    expected_failed_checks=get_expected_failures,
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kernel", ["rbf", "polynomial", "poly", "linear"])
@pytest.mark.parametrize("has_duplicates", [False, True])
def test_fixed_parameters_match_kernel_ridge(kernel, has_duplicates):
    rng = np.random.default_rng(0)
    X, y, weights = rng.normal(5, 3, (120, 4)), rng.normal(7, 2, (120, 2)), rng.random(120)
    X = X[rng.integers(60, size=120)] if has_duplicates else X
    parameters = {"kernel": kernel, "gamma": 0.3, "alpha": 0.05, "degree": 2}
    model = KernelELMRegressor(**parameters).fit(X, y, weights)
    X_new, y_mean = rng.normal(5, 3, (50, 4)), np.average(y, axis=0, weights=weights)
    mean = np.average(X, axis=0, weights=weights)
    scale = np.sqrt(np.average((X - mean) ** 2, axis=0, weights=weights))
    oracle = KernelRidge(**parameters).fit((X - mean) / scale, y - y_mean, weights)
    expected = oracle.predict((X_new - mean) / scale) + y_mean
    np.testing.assert_allclose(model.predict(X_new), expected, rtol=1e-8)


@pytest.mark.parametrize("is_contiguous", [False, True])
def test_out_of_fold_predictions_match_refits(is_contiguous):
    (X, y), weights = make_surface(30), np.linspace(0.5, 2, 30)
    folds = build_k_fold(5)._replace(labels=build_contiguous_labels(5, 30))
    rows = RowSample(X, y[:, np.newaxis], weights, np.arange(30))
    solution = ExactProblem(rows, folds if is_contiguous else None).solve(
        Kernel("rbf", 0.4, 3), 0.1
    )
    expected, oracle = np.empty(30), KernelRidge(0.1, kernel="rbf", gamma=0.4)
    for train, test in (KFold(5) if is_contiguous else LeaveOneOut()).split(X):
        expected[test] = oracle.fit(X[train], y[train], weights[train]).predict(X[test])
    np.testing.assert_allclose(solution.predict_out_of_fold()[:, 0], expected, atol=1e-10)


def test_selected_parameters_are_as_accurate_as_a_grid_search():
    X, y = make_surface(150)
    grid = {"gamma": np.logspace(-3, 1, 5), "alpha": np.logspace(-5, 0, 6)}
    search = GridSearchCV(KernelRidge(kernel="rbf"), grid, cv=3).fit(X, y)
    assert compute_test_error(KernelELMRegressor().fit(X, y)) < 1.02 * compute_test_error(search)


def test_search_on_row_samples_reaches_the_noise_level():
    model = KernelELMRegressor(random_state=0).fit(*make_surface(1100))
    assert compute_test_error(model) < 0.112
    assert model.validation_error_ == pytest.approx(0.106, abs=0.006)


@pytest.mark.parametrize("fixed", [{"gamma": 0.25}, {"alpha": 0.01}])
def test_one_parameter_can_be_fixed(fixed):
    model = KernelELMRegressor(**fixed).fit(*make_surface(300))
    assert all(getattr(model, f"{name}_") == value for name, value in fixed.items())
    assert compute_test_error(model) < 0.16


@each_kernel
def test_selected_parameters_reproduce_the_model(kernel):
    X, y = make_surface(100)
    model = KernelELMRegressor(kernel=kernel).fit(X, y)
    refit = KernelELMRegressor(kernel=kernel, gamma=model.gamma_, alpha=model.alpha_).fit(X, y)
    assert np.array_equal(refit.predict(X), model.predict(X))


@each_kernel
def test_wide_rows_do_not_leak_through_the_centering(kernel):
    rng = np.random.default_rng(0)
    model = KernelELMRegressor(kernel=kernel).fit(rng.normal(size=(40, 500)), rng.normal(size=40))
    assert model.validation_error_ > 0.7


def test_replicates_are_left_out_together():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1100, 8))
    y, indices = X.sum(axis=1) + rng.normal(size=1100), rng.permutation(500) % 100
    models = KernelELMRegressor(), RidgeCV()
    actual, baseline = (
        root_mean_squared_error(y[100:], model.fit(X[indices], y[indices]).predict(X[100:]))
        for model in models
    )
    assert actual < 1.1 * baseline
    assert models[0].validation_error_ > 0.8


def test_serially_dependent_rows_get_contiguous_folds():
    walks = np.random.default_rng(0).normal(size=(400, 4)).cumsum(axis=0)
    model = KernelELMRegressor().fit(walks[:, :3], walks[:, 3])
    assert model.diagnostics_["folds"] == "contiguous"
    assert model.validation_error_ > 0.4 * walks[:, 3].std()  # the features are uninformative


def test_one_extreme_cell_does_not_disable_its_feature():
    X, y = make_surface(300)
    X[7, 0] = 999_999
    assert compute_test_error(KernelELMRegressor().fit(X, y)) < 0.2


def test_linear_trend_is_extrapolated():
    predictions = []
    for rng in map(np.random.default_rng, range(5)):
        X = rng.normal(size=(120, 3))
        model = KernelELMRegressor().fit(X, X.sum(axis=1) + rng.normal(0, 0.5, 120))
        predictions.append(model.predict([[6, 6, 6]]))
    assert np.median(predictions) == pytest.approx(18, rel=0.05)


def test_singular_system_raises_alpha():
    X, y = make_surface(200, noise=0.0)
    model = KernelELMRegressor(gamma=0.02, alpha=0).fit(X, y)
    assert 0 < model.alpha_ < 1e-10
    assert root_mean_squared_error(y, model.predict(X)) < 0.05


def test_overflowing_kernel_is_rejected():
    with pytest.raises(ValueError, match=r"overflows with gamma=1e\+30 and degree=20"):
        KernelELMRegressor(kernel="poly", gamma=1e30, degree=20).fit(*make_surface(20))


@each_kernel
@pytest.mark.usefixtures("small_nystrom")
def test_nystrom_solution_solves_the_normal_equations(kernel):
    (X, y), weights = make_surface(500), np.linspace(0.5, 2, 500)
    model = KernelELMRegressor(kernel=kernel, gamma=2.0, alpha=0.1, random_state=0)
    model.fit(X, np.column_stack([y, X[:, 0] - y]), weights)
    Z, offset = (X - model.feature_mean_) / model.feature_scale_, 3 * (kernel == "linear")
    H, K = (
        offset + pairwise_kernels(rows, model.centers_, kernel, filter_params=True, gamma=2.0)
        for rows in (Z, model.centers_)
    )
    residuals = y - H @ model.output_weights_[0] - model.intercept_[0]
    assert model.diagnostics_["solver"] == "nystrom"
    np.testing.assert_allclose(model.predict(X)[:, 0], y - residuals, atol=1e-8)
    np.testing.assert_allclose(
        (weights * residuals) @ H, 0.1 * K @ model.output_weights_[0], atol=1e-5
    )


@pytest.mark.usefixtures("small_nystrom")
def test_nystrom_fit_is_accurate_in_bounded_memory():
    X, y = make_surface(40_000)
    KernelELMRegressor().fit(X[:300], y[:300])
    tracemalloc.start()
    model = KernelELMRegressor(random_state=0).fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert compute_test_error(model) < 0.105
    assert peak < 8 * len(X) * len(model.centers_) / 2


@pytest.mark.parametrize("row_count", [200, 1000])
@pytest.mark.usefixtures("small_nystrom")
def test_classifier_probabilities_are_calibrated(row_count):
    X, y = make_moons(row_count + 2000, noise=0.3, random_state=0)
    labels = np.array(["a", "b"])[y]
    model = KernelELMClassifier(random_state=0).fit(X[2000:], labels[2000:])
    probabilities = model.predict_proba(X[:2000])
    assert model.score(X[:2000], labels[:2000]) > 0.89
    assert log_loss(y[:2000], probabilities) < 0.26
    assert np.array_equal(model.classes_[probabilities.argmax(axis=1)], model.predict(X[:2000]))


@each_kernel
@pytest.mark.parametrize("row_count", [150, 900])
@pytest.mark.usefixtures("small_nystrom")
def test_thread_count_and_input_format_change_no_result(kernel, row_count):
    X, y = make_surface(row_count)
    expected = KernelELMRegressor(kernel=kernel, random_state=0, n_jobs=1).fit(X, y).predict(X)
    model = KernelELMRegressor(kernel=kernel, random_state=0, n_jobs=3)
    assert np.array_equal(model.fit(X, y).predict(X), expected)
    np.testing.assert_allclose(model.fit(sparse.csr_array(X), y).predict(X), expected, atol=1e-7)


@pytest.mark.parametrize("model", [KernelELMRegressor(), KernelELMClassifier(kernel="poly")])
def test_saved_model_predicts_identically(model, tmp_path):
    X, y = make_surface(60)
    model = clone(model).fit(X, np.digitize(y, [-0.5, 0.5]))
    fastelm.save(model, tmp_path / "model.fastelm")
    assert np.array_equal(fastelm.load(tmp_path / "model.fastelm").predict(X), model.predict(X))


@pytest.mark.parametrize("attribute", ["centers_", "output_weights_", "feature_mean_"])
def test_attribute_of_wrong_shape_is_rejected(attribute):
    X, y = make_surface(30)
    model = KernelELMRegressor().fit(X, y)
    setattr(model, attribute, getattr(model, attribute)[:2])
    with pytest.raises(ValueError, match="shape"):
        model.predict(X)
