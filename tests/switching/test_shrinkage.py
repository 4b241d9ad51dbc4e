"""Under default settings, FCR and CHS-FCR do not lose to a ridge regression."""

import logging

import numpy as np
import pytest
from sklearn.linear_model import RidgeCV
from sklearn.metrics import root_mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fastelm import CHSFCRegressor, FCRegressor

each_estimator = pytest.mark.parametrize("estimator", [FCRegressor, CHSFCRegressor])


def make_rising_series(rng):
    series = np.cumsum(rng.normal(2, 3, 200)) + rng.normal(0, 2, 200)
    windows = np.lib.stride_tricks.sliding_window_view(series, 7)
    return windows[:, :-1], windows[:, -1], 130


def make_lognormal_features(rng):
    X = rng.lognormal(0, 1.8, (900, 4))
    return X, X @ rng.normal(size=4) + rng.normal(size=900), 300


def make_skewed_counts(rng):
    X = rng.poisson(rng.lognormal(2, 1.3, (500, 1)) * rng.lognormal(0, 0.7, (500, 8)))
    return X, rng.poisson(X[:, 0] * rng.lognormal(0, 0.8, 500)), 100


def make_replicates(rng):
    X = rng.normal(size=(560, 6))
    indices = np.append(rng.permutation(240) % 60, np.arange(60, 560))
    y = X.sum(axis=1) + rng.normal(size=560)
    return X[indices], y[indices] + rng.normal(0, 0.05, 740), 240


def make_irrelevant_features(rng):
    X = rng.normal(size=(600, 60))
    return X, X[:, :2].sum(axis=1) + rng.normal(size=600), 200


def make_process_log(rng):
    """The features and the disturbance drift, so interleaved folds would reward interpolation."""
    walks = rng.normal(size=(700, 5)).cumsum(axis=0)
    return walks[:, :4], walks[:, :4] @ [1, -1, 0.5, 0] + 0.5 * walks[:, 4], 500


def make_spectra(rng):
    peaks = np.exp(-(((np.linspace(0, 1, 300) - rng.random((4, 1))) / 0.1) ** 2))
    concentrations = rng.lognormal(0, 0.4, (130, 4))
    return concentrations @ peaks + rng.normal(0, 0.05, (130, 300)), concentrations[:, 0], 30


def compute_error_ratio(estimator, make_rows, seed_count=3):
    """Return the mean test RMSE, divided by that of RidgeCV."""
    errors = np.zeros(2)
    for seed in range(seed_count):
        X, y, n = make_rows(np.random.default_rng(seed))
        ridge = make_pipeline(StandardScaler(), RidgeCV(np.logspace(-6, 4, 21)))
        errors += [
            root_mean_squared_error(y[n:], model.fit(X[:n], y[:n]).predict(X[n:]))
            for model in (estimator(n_init=8, random_state=seed), ridge)
        ]
    return errors[0] / errors[1]


@each_estimator
@pytest.mark.parametrize(
    "make_rows",
    [
        make_rising_series,
        make_lognormal_features,
        make_skewed_counts,
        make_replicates,
        make_irrelevant_features,
        make_process_log,
    ],
)
def test_error_is_near_that_of_ridge(estimator, make_rows):
    assert compute_error_ratio(estimator, make_rows) < 1.15


def test_chs_fcr_fits_more_features_than_rows():
    assert compute_error_ratio(CHSFCRegressor, make_spectra) < 1.15


@each_estimator
def test_nonlinearity_is_kept(estimator):
    def make_rows(rng):
        X = rng.normal(size=(700, 3))
        return X, 2 * np.abs(X[:, 0]) + X[:, 1] + rng.normal(0, 0.2, 700), 200

    assert compute_error_ratio(estimator, make_rows, seed_count=1) < 0.3


def test_chs_fcr_extrapolates_a_trend_under_a_nonlinearity():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (500, 2))
    model = CHSFCRegressor(random_state=0).fit(X, 10 * X[:, 0] + X[:, 1] ** 2)
    assert model.shrinkage_ == 1
    np.testing.assert_allclose(model.predict([[5, 0], [-50, 0]]), [50, -500], rtol=0.04)


@each_estimator
def test_one_extreme_cell_does_not_disable_its_feature(estimator):
    def make_rows(rng):
        X = rng.normal(size=(900, 3))
        y = 2 * X[:, 0] + np.abs(X[:, 1]) + rng.normal(0, 0.1, 900)
        X[7, 0] = 999_999
        return X, y, 600

    assert compute_error_ratio(estimator, make_rows, seed_count=1) < 0.15


def test_stages_are_logged(caplog):
    X, y, _ = make_rising_series(np.random.default_rng(0))
    with caplog.at_level(logging.INFO, "fastelm"):
        CHSFCRegressor(random_state=0).fit(X, y)
    assert all(
        stage in caplog.text for stage in ("Cascade", "initialization", "alternation", "gate")
    )
