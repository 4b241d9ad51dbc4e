"""Class probabilities and prediction intervals."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn.metrics import log_loss

from fastelm import ELMClassifier, PSOELMClassifier, PSOELMRegressor, load, save
from fastelm.elm.calibration import compute_probabilities, fit_calibration, select_classes
from fastelm.elm.intervals import compute_conformal_quantiles, get_quantile
from tests.problems import make_nonlinear_data

VERSION_1_DIRECTORY = Path(__file__).parents[1] / "export" / "samples" / "v1"
SMALL_SWARM = {"n_particles": 4, "n_iter": 2, "random_state": 0}


def make_classes(class_count, seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (2000, 4))
    logits = 3 * np.sin(2 * X @ np.random.default_rng(9).normal(0, 0.5, (4, class_count)))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    return X, labels, softmax(logits, axis=1)


def make_heteroscedastic_data(seed):
    X, y = make_nonlinear_data(2500, noise=0.0, seed=seed)
    noise_scale = 0.05 + 0.5 * np.abs(X[:, 1])
    return X, y + noise_scale * np.random.default_rng(seed + 10).normal(size=2500)


@pytest.mark.parametrize("class_count", [2, 5])
@pytest.mark.parametrize("method", ["elm", "stream", "swarm", "polish"])
def test_probabilities_are_calibrated_and_agree_with_predict(method, class_count):
    (X, y, _), (X_test, y_test, expected) = (make_classes(class_count, seed) for seed in (0, 1))
    model = ELMClassifier(random_state=0)
    if method in ("swarm", "polish"):
        model = PSOELMClassifier(40, polish=method == "polish", **SMALL_SWARM)
    if method == "stream":
        for rows in np.split(np.arange(2000), 50):
            model.partial_fit(X[rows], y[rows], classes=range(class_count))
    else:
        model.fit(X, y)
    probabilities = model.predict_proba(X_test)
    assert_allclose(probabilities.sum(axis=1), 1)
    assert_array_equal(probabilities.argmax(axis=1), model.predict(X_test))
    assert probabilities.max(axis=1).mean() == pytest.approx(model.score(X_test, y_test), abs=0.05)
    assert log_loss(y_test, probabilities) < 1.2 * log_loss(y_test, expected)


@pytest.mark.parametrize("scores", [[1e-300, -1e-300, 0, 1e9], [[-1e9, -2e9, -3e9], [0, 1e-20, 0]]])
def test_extreme_and_tied_scores_give_valid_probabilities(scores):
    scores = np.array(scores)
    for softness in 0.0, 0.05:
        calibration = {"inverse_temperature": 1.0, "softness": softness}
        probabilities = compute_probabilities(scores, calibration)
        assert_allclose(probabilities.sum(axis=1), 1)
        assert_array_equal(probabilities.argmax(axis=1), select_classes(scores))


def test_few_correct_validation_rows_do_not_give_certainty():
    scores = np.tile([-20.0, 20.0], 10)
    probabilities = compute_probabilities(scores, fit_calibration(scores, select_classes(scores)))
    assert 0.9 < probabilities.max() < 0.995


def test_conformal_quantile_has_its_coverage_with_few_rows():
    samples = np.random.default_rng(0).random((2000, 19))
    quantiles = [get_quantile(compute_conformal_quantiles(sample), 0.9) for sample in samples]
    assert np.mean(quantiles) == pytest.approx(0.9, abs=0.005)  # a uniform quantile is its coverage


@pytest.fixture(scope="module")
def regressor():
    return PSOELMRegressor(10, **SMALL_SWARM).fit(*make_heteroscedastic_data(0))


@pytest.mark.parametrize("coverage", [0.5, 0.9, 0.99])
def test_intervals_cover_both_quiet_and_noisy_rows(regressor, coverage):
    X, y = make_heteroscedastic_data(1)
    lower, upper = regressor.predict_interval(X, coverage).T
    is_covered, is_noisy = (lower <= y) & (y <= upper), np.abs(X[:, 1]) > 0.5
    for rows in is_noisy, ~is_noisy:
        assert is_covered[rows].mean() == pytest.approx(
            coverage, abs=0.01 + 0.2 * (1 - coverage) ** 0.5
        )
    assert (upper - lower)[is_noisy].mean() > 1.7 * (upper - lower)[~is_noisy].mean()
    assert_allclose((lower + upper) / 2, regressor.predict(X), atol=1e-12)


def test_intervals_survive_saving_and_accept_sparse_rows(regressor, tmp_path):
    X = make_heteroscedastic_data(1)[0][:20]
    save(regressor, tmp_path / "model.fastelm")
    loaded = load(tmp_path / "model.fastelm").predict_interval(scipy.sparse.csr_array(X))
    assert_array_equal(loaded, regressor.predict_interval(X))
    assert len(pickle.dumps(regressor.intervals_)) < 2000


def test_each_target_has_its_own_interval():
    X, y = make_nonlinear_data()
    model = PSOELMRegressor(10, **SMALL_SWARM).fit(X, np.column_stack([y, 100 * y]))
    bounds = model.predict_interval(X[:7])
    assert bounds.shape == (7, 2, 2)
    assert_allclose(bounds[:, 1], 100 * bounds[:, 0], atol=1e-4)


@pytest.mark.parametrize("coverage", [0, 1, 90, np.nan, "high"])
def test_invalid_coverage_is_rejected(regressor, coverage):
    with pytest.raises(ValueError, match="coverage must be a number between 0 and 1"):
        regressor.predict_interval(np.zeros((1, 5)), coverage)


@pytest.mark.parametrize("name", ["ELMClassifier", "PSOELMClassifier"])
def test_version_1_classifiers_have_probabilities(name):
    model = load(VERSION_1_DIRECTORY / f"{name}.fastelm")
    X = np.random.default_rng(0).normal(size=(50, model.n_features_in_))
    assert_array_equal(model.classes_[model.predict_proba(X).argmax(axis=1)], model.predict(X))


def test_version_1_regressor_asks_for_a_refit():
    model = load(VERSION_1_DIRECTORY / "PSOELMRegressor.fastelm")
    with pytest.raises(ValueError, match="predates prediction intervals"):
        model.predict_interval(np.zeros((1, model.n_features_in_)))
