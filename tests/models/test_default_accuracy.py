"""Data on which a network alone loses to a linear model, and the default must not."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fastelm import PSOELMClassifier, PSOELMRegressor
from tests.problems import compute_rmse, make_nonlinear_data, make_process_log

SMALL_SWARM = {"n_particles": 4, "n_iter": 2}


def make_lagged_trend(rng):
    series = np.cumsum(rng.normal(0.5, 1, 200)) + rng.normal(size=200)
    windows = np.lib.stride_tricks.sliding_window_view(series, 7)
    return windows[:, :-1], windows[:, -1], 140


def make_spectra(rng):
    bands = np.exp(-(((np.linspace(0, 1, 300) - rng.random((4, 1))) / 0.1) ** 2))
    amounts = rng.uniform(1, 3, (230, 4))
    return amounts @ bands + rng.normal(0, 0.02, (230, 300)), amounts[:, 0], 30


def make_heavy_tails(rng):
    X = rng.lognormal(0, 1.8, (800, 4))
    return X, X @ [1, -2, 0.5, 0] + rng.normal(size=800), 300


def make_skewed_counts(rng):
    X = rng.lognormal(0, 1, (400, 1)) * rng.lognormal(1, 0.7, (400, 9))
    return X, rng.poisson(X[:, 0] * rng.lognormal(0, 0.7, 400)), 100


def make_replicates(rng):
    X = rng.normal(size=(560, 6))
    y, rows = X.sum(axis=1) + rng.normal(size=560), np.r_[np.tile(np.arange(60), 8), 60:560]
    return X[rows], y[rows] + rng.normal(0, 0.02, len(rows)), 480


def make_irrelevant_features(rng):
    X = rng.normal(size=(800, 80))
    return X, X[:, 0] - X[:, 1] + rng.normal(size=800), 300


def make_drifting_log(rng):
    X, y = make_process_log(800, rng.integers(100))
    drift = np.linspace(0, 4, 800)
    X[:, 0] += drift
    return X, y + drift, 600


def make_many_classes(rng):
    y = rng.choice(40, 1600)
    return 2 * rng.normal(size=(40, 8))[y] + rng.normal(size=(1600, 8)), y, 800


def make_wide_classes(rng):
    y = np.arange(400) % 8
    return 0.4 * rng.normal(size=(8, 300))[y] + rng.normal(size=(400, 300)), y, 80


def make_linear_boundaries(rng):
    X = rng.uniform(-1, 1, (1400, 5))
    return X, (X @ rng.normal(size=(5, 6))).argmax(axis=1), 600


def iterate_splits(make_data, seed_count):
    for seed in range(seed_count):
        X, y, count = make_data(np.random.default_rng(seed))
        yield seed, (X[:count], y[:count]), (X[count:], y[count:])


@pytest.mark.parametrize(
    "make_data",
    [
        make_lagged_trend,
        make_spectra,
        make_heavy_tails,
        make_skewed_counts,
        make_replicates,
        make_irrelevant_features,
        make_drifting_log,
    ],
)
def test_regressor_matches_ridge(make_data):
    errors = []
    for seed, train, test in iterate_splits(make_data, 3):
        ridge = make_pipeline(StandardScaler(), RidgeCV(np.logspace(-6, 4, 21)))
        models = PSOELMRegressor(**SMALL_SWARM, random_state=seed), ridge
        errors.append([compute_rmse(model.fit(*train), *test) for model in models])
    assert np.divide(*np.mean(errors, axis=0)) < 1.1


@pytest.mark.parametrize(
    "make_data", [make_many_classes, make_wide_classes, make_linear_boundaries]
)
def test_classifier_matches_logistic_regression(make_data):
    ((seed, train, test),) = iterate_splits(make_data, 1)
    logistic = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)).fit(*train)
    model = PSOELMClassifier(**SMALL_SWARM, random_state=seed).fit(*train)
    assert model.score(*test) > logistic.score(*test) - 0.03


def test_validation_error_of_a_log_predicts_later_error():
    ratios = []
    for seed, train, test in iterate_splits(make_drifting_log, 3):
        model = PSOELMRegressor(**SMALL_SWARM, random_state=seed).fit(*train)
        assert model.diagnostics_["folds"] == "contiguous"
        ratios.append(compute_rmse(model, *test) / model.scores_["polish"])
    assert np.mean(ratios) < 2.5


@pytest.mark.parametrize("column", [0, -1])
def test_sorting_a_table_does_not_raise_the_error(column):
    (X, y), test = make_nonlinear_data(), make_nonlinear_data(2000, seed=1)
    order = np.column_stack([X, y])[:, column].argsort()
    model = PSOELMRegressor(15, **SMALL_SWARM, random_state=0)
    shuffled_error = compute_rmse(model.fit(X, y), *test)
    assert compute_rmse(model.fit(X[order], y[order]), *test) < 1.07 * shuffled_error
    assert model.diagnostics_["folds"] == "interleaved"
