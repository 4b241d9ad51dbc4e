"""FCRegressor's parameter recovery, robustness, model count and predictions."""

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression, Ridge

from bench.datasets import switching as datasets
from bench.datasets.switching import make_linear_mixture
from fastelm import FCRegressor, reference
from fastelm.metrics import rrse

ROBUST = [None, "noise", "weights"]
# mixtools' regmixEM, a maximum-likelihood fit, as (intercept, slope) with the lower line first.
MIXTOOLS = {
    "tonedata": [(1.91638, 0.04255), (-0.01928, 0.99230)],
    "NOdata, Equivalence ~ NO": [(0.56499, 0.08502), (1.24708, -0.08300)],
}


def fit_fcr(X, y, n_models=2, weights=None, **params):
    return FCRegressor(n_models, **{"random_state": 0} | params).fit(X, y, weights)


def get_coefficients(model):
    return np.column_stack([model.intercept_, model.coef_])


def make_two_regimes(n, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (n, 2))
    return X, np.where(X[:, 0] > 0.2, 3 + X[:, 1], -2 * X[:, 1]) + 0.02 * rng.normal(size=n)


@pytest.mark.parametrize("name", datasets.CLASSIC_FITS)
def test_fit_reaches_best_known_objective(name, data_dir):
    X, y, best_objective = datasets.load_classic_fit(name, data_dir)
    for seed in range(5):
        assert fit_fcr(X, y, random_state=seed).objective_ == pytest.approx(
            best_objective, rel=1e-5
        )


@pytest.mark.parametrize("name", MIXTOOLS)
def test_coefficients_match_mixtools(name, data_dir):
    X, y, _ = datasets.load_classic_fit(name, data_dir)
    np.testing.assert_allclose(get_coefficients(fit_fcr(X, y)), MIXTOOLS[name], atol=0.035)


@pytest.mark.parametrize("pair", datasets.CURVE_PAIRS)
def test_published_curves_are_recovered_exactly(pair):
    X, y, _ = datasets.make_curve_rows(pair, "clean", 0)
    for seed in range(5):
        model = fit_fcr(datasets.append_squares(X), y, random_state=seed)
        assert datasets.compute_curve_error(pair, model, datasets.append_squares) < 1e-8


@pytest.mark.parametrize(("n", "d", "c"), [(60_000, 3, 3), (3000, 1, 7), (2000, 30, 2)])
def test_planes_are_recovered(n, d, c):
    X, y, coef = make_linear_mixture(n, d, c, seed=1)
    np.testing.assert_allclose(fit_fcr(X, y, c).coef_, coef, atol=0.03)


@pytest.mark.parametrize("m", [1.5, 2.0, 3.0])
def test_result_is_fixed_point_of_published_iteration(m):
    X, y, _ = make_linear_mixture(400, 2, 2, seed=0, noise=1.0)
    weights = np.random.default_rng(0).random(400)
    model = fit_fcr(X, y, weights=weights, m=m, tol=1e-14)
    A = np.column_stack([y, np.ones(400), X])
    coefficients = np.column_stack([[-1, -1], get_coefficients(model)])
    grams, objective = reference.fcr.compute_fuzzy_grams(A, weights, coefficients, m, None, 0.0)
    np.testing.assert_allclose(reference.fcr.refit_models(grams, 0.0), coefficients, atol=1e-6)
    assert model.objective_ == pytest.approx(objective, rel=1e-10)
    np.testing.assert_allclose(
        model.memberships(X, y), reference.memberships((A @ coefficients.T) ** 2, m)
    )


def test_one_model_is_least_squares_or_ridge():
    X, y, _ = make_linear_mixture(200, 3, 2, seed=0)
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    np.testing.assert_allclose(fit_fcr(X, y, 1).coef_[0], LinearRegression().fit(X, y).coef_)
    np.testing.assert_allclose(fit_fcr(X, y, 1, alpha=9).coef_[0], Ridge(9).fit(X, y).coef_)


@pytest.mark.parametrize("n", [200, 30_000])
def test_integer_weights_equal_repeated_rows(n):
    X, y, _ = make_linear_mixture(n, 2, 2, seed=0, noise=0.5)
    counts = np.random.default_rng(0).integers(0, 4, n)
    y[counts == 0] = 1e3
    weighted = fit_fcr(X, y, weights=counts, tol=1e-14)
    repeated = fit_fcr(X.repeat(counts, axis=0), y.repeat(counts), tol=1e-14)
    np.testing.assert_allclose(get_coefficients(weighted), get_coefficients(repeated), atol=1e-6)


@pytest.mark.parametrize("robust", ROBUST)
@pytest.mark.parametrize("m", [1.0001, 2.0, 10.0])
def test_objective_never_increases(robust, m):
    X, y, _ = make_linear_mixture(5000, 2, 3, seed=0, noise=2.0)
    model = fit_fcr(X, y, 3, m=m, robust=robust, n_init=8)
    assert len(model.history_) == model.n_iter_
    assert (np.diff(model.history_) <= 0).all()
    assert model.history_[-1] < model.history_[0]


@pytest.mark.parametrize("robust", ["noise", "weights"])
def test_outliers_bias_no_coefficient_and_score_highest(robust):
    X, y, coef = make_linear_mixture(1000, 2, 2, seed=0)
    y[:50] += np.random.default_rng(0).choice([-1, 1], 50) * np.linspace(15, 30, 50)
    model = fit_fcr(X, y, robust=robust)
    scores = model.outlier_scores(X, y)
    np.testing.assert_allclose(model.coef_, coef, atol=0.03)
    assert model.sigma_ == pytest.approx(0.1, rel=0.15)
    assert scores[:50].min() > scores[50:].max()


def test_memberships_and_noise_membership_sum_to_one():
    X, y, _ = make_linear_mixture(300, 1, 2, seed=0)
    model = fit_fcr(X, y, robust="noise", m=2.5)
    np.testing.assert_allclose(model.memberships(X, y).sum(axis=1), 1 - model.outlier_scores(X, y))


def test_small_regime_is_not_assigned_to_noise_cluster():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 1))
    y = np.where(np.arange(1000) < 120, 5 - X[:, 0], X[:, 0]) + 0.1 * rng.normal(size=1000)
    np.testing.assert_allclose(
        get_coefficients(fit_fcr(X, y, robust="noise")), [[0, 1], [5, -1]], atol=0.05
    )


@pytest.mark.parametrize("c", [1, 2, 3, 4])
@pytest.mark.parametrize("robust", [None, "noise"])
def test_auto_selects_model_count(c, robust):
    X, y, _ = make_linear_mixture(400, 2, c, seed=c)
    assert fit_fcr(X, y, "auto", robust=robust).n_models_ == c


@pytest.mark.parametrize("c", [1, 2, 4])
@pytest.mark.parametrize("noise", datasets.NOISE_GENERATORS)
def test_auto_is_robust_to_non_normal_noise(noise, c):
    X, y = datasets.make_non_normal_mixture(400, c, noise, seed=c)
    assert fit_fcr(X, y, "auto", n_init=16).n_models_ == c


@pytest.mark.parametrize("name", datasets.CLASSIC_FITS)
def test_auto_matches_the_literature(name, data_dir):
    assert fit_fcr(*datasets.load_classic_fit(name, data_dir)[:2], "auto").n_models_ == 2


def test_auto_fits_no_model_to_one_level_of_a_count():
    rng = np.random.default_rng(0)
    X = rng.random((500, 1))
    assert fit_fcr(X, rng.poisson(1 + 4 * X[:, 0]), "auto").n_models_ == 1


def test_auto_does_not_interpolate_few_rows():
    assert fit_fcr(*make_linear_mixture(60, 8, 1, seed=0)[:2], "auto").n_models_ == 1


def test_gate_learns_regime_boundary():
    (X, y), (X_new, y_new) = make_two_regimes(2000), make_two_regimes(2000, seed=1)
    model = fit_fcr(X, y)
    np.testing.assert_allclose(get_coefficients(model), [[0, 0, -2], [3, 0, 1]], atol=0.01)
    assert np.median(np.abs(model.predict(X_new) - y_new)) < 0.02
    assert rrse(y_new, model.predict(X_new)) < 0.15


def test_robust_gate_ignores_outliers():
    (X, y), (X_new, y_new) = make_two_regimes(2000), make_two_regimes(2000, seed=1)
    y[::10] += np.linspace(10, 60, 200)
    assert rrse(y_new, fit_fcr(X, y, robust="noise").predict(X_new)) < 0.15


def test_uninformative_features_give_mean_of_models():
    X, y, coef = make_linear_mixture(4000, 2, 2, seed=0)
    assert np.std(fit_fcr(X, y).predict(X) - X @ coef.mean(axis=0)) < 0.15


def test_centres_gate_matches_published_rule():
    X, y = make_two_regimes(300)
    model = fit_fcr(X, y, gate="centres", m=2.5)
    model_weights = model.memberships(X, y) ** 2.5
    centers = model_weights.T @ X / model_weights.sum(axis=0)[:, np.newaxis]
    distances = (((X[:, np.newaxis] - centers) / X.std(axis=0)) ** 2).sum(axis=2)
    expected = (reference.memberships(distances, 2.5) * model.predict_models(X)).sum(axis=1)
    np.testing.assert_allclose(model.predict(X), expected, atol=1e-9)


@pytest.mark.parametrize(
    ("name", "max_ratio"), [("concrete", 0.7), ("yacht", 0.3), ("airfoil", 0.8)]
)
def test_fcr_outperforms_least_squares_on_public_data(name, max_ratio, data_dir):
    X, y = datasets.load_regression_set(name, data_dir)
    is_test = np.random.default_rng(0).random(len(y)) < 0.2
    actual, baseline = (
        rrse(y[is_test], model.fit(X[~is_test], y[~is_test]).predict(X[is_test]))
        for model in (FCRegressor(3, random_state=0), LinearRegression())
    )
    assert actual < max_ratio * baseline


@pytest.mark.parametrize("robust", ROBUST)
@pytest.mark.parametrize("gate", ["learned", "centres"])
@pytest.mark.parametrize("n_models", [1, 3, "auto"])
@pytest.mark.parametrize("slope", [0.0, 2.0])
def test_rows_exactly_on_one_line(robust, gate, n_models, slope):
    X = np.linspace(0, 1, 40)[:, np.newaxis]
    y = slope * X[:, 0] + 1
    model = fit_fcr(X, y, n_models, robust=robust, gate=gate, n_init=8)
    np.testing.assert_allclose(model.predict(X), y, atol=1e-4)
    assert np.isfinite(model.outlier_scores(X, y)).all()
    assert model.n_models_ == (1 if n_models == "auto" else n_models)


@pytest.mark.parametrize("m", [1.0001, 10, 100])
@pytest.mark.parametrize("robust", ROBUST)
def test_extreme_fuzzifier_recovers_coefficients(m, robust):
    X, y, coef = make_linear_mixture(500, 1, 2, seed=0)
    model = fit_fcr(X, y, m=m, robust=robust)
    np.testing.assert_allclose(model.coef_, coef, atol=0.05)
    assert np.isfinite(model.predict(X)).all()


@pytest.mark.parametrize("gate", ["learned", "centres"])
def test_collinear_and_constant_columns_change_no_model(gate):
    X, y = make_two_regimes(500)
    padded = np.column_stack([X, X[:, 0], X[:, 0] - 3 * X[:, 1], np.full(500, 7.0)])
    model = fit_fcr(padded, y, gate=gate)
    np.testing.assert_allclose(
        model.predict_models(padded), fit_fcr(X, y).predict_models(X), atol=1e-5
    )
    assert np.abs(model.coef_).max() < 3
    assert not model.coef_[:, -1].any()
    assert rrse(y, model.predict(padded)) < 0.7


def test_constant_features_give_constant_models():
    y = np.repeat([1.0, 4.0], [30, 10])
    model = fit_fcr(np.ones((40, 2)), y)
    np.testing.assert_allclose(model.intercept_, [1, 4])
    assert 1 < model.predict(np.ones((1, 2)))[0] < 2.5


@pytest.mark.parametrize("robust", ROBUST)
def test_result_is_equivariant_to_units(robust):
    X, y = make_two_regimes(500)
    rescaled = X * [1e-100, 1e9] + [0, 1e12]
    model, baseline = fit_fcr(rescaled, 1e60 * y, robust=robust), fit_fcr(X, y, robust=robust)
    np.testing.assert_allclose(
        model.predict_models(rescaled) / 1e60, baseline.predict_models(X), atol=1e-5
    )
    assert rrse(baseline.predict(X), model.predict(rescaled) / 1e60) < 0.05
    assert model.objective_ / 1e120 == pytest.approx(baseline.objective_, rel=1e-4)


def test_reaching_max_iter_warns():
    X, y, _ = make_linear_mixture(5000, 2, 3, seed=0, noise=2.0)
    with pytest.warns(ConvergenceWarning, match="max_iter=4"):
        assert fit_fcr(X, y, 3, max_iter=4).n_iter_ == 4


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"m": 1}, "'m' parameter"),
        ({"m": 101}, "'m' parameter"),
        ({"n_models": 8}, "at least 24 rows, but n_samples=20"),
        ({"n_models": 101}, "'n_models' parameter"),
        ({"weights": np.arange(20) < 5}, "n_samples=5"),
        ({"weights": np.zeros(20)}, "zero for every row"),
    ],
)
def test_invalid_parameters_are_rejected(params, message):
    with pytest.raises(ValueError, match=message):
        fit_fcr(*make_two_regimes(20), **params)


@pytest.mark.parametrize("gate", ["learned", "centres"])
@pytest.mark.parametrize("invalid", [np.nan, np.inf])
def test_error_locates_nan_and_infinity(gate, invalid):
    X, y = make_two_regimes(50)
    model, invalid_X, invalid_y = fit_fcr(X, y, gate=gate), X.copy(), y.copy()
    invalid_X[7, 1] = invalid_y[9] = invalid
    for call in lambda: fit_fcr(invalid_X, y), lambda: model.predict(invalid_X):
        with pytest.raises(ValueError, match=r"X contains .* \(row 7, column 1\)"):
            call()
    for call in lambda: fit_fcr(X, invalid_y), lambda: model.outlier_scores(X, invalid_y):
        with pytest.raises(ValueError, match=r"y contains .* \(row 9\)"):
            call()
