from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import rosen, rosen_der
from sklearn.datasets import make_friedman1
from sklearn.model_selection import LeaveOneOut

from fastelm import ELMRegressor, PSOELMRegressor
from fastelm.data.folds import build_holdout
from fastelm.data.scaling import compute_scaling
from fastelm.data.source import LocalSource
from fastelm.elm import varpro
from fastelm.elm.bound_passes import bind_passes
from fastelm.elm.lbfgs import iterate_lbfgs
from fastelm.kernels.elm.activations import ACTIVATIONS
from fastelm.kernels.elm.layers import Layers
from tests.problems import compute_rmse, make_nonlinear_data

TRAIN, TEST = make_nonlinear_data(), make_nonlinear_data(3000, seed=1)


def build_model(n_hidden=15, **settings):
    return PSOELMRegressor(
        n_hidden, **{"n_particles": 5, "n_iter": 3, "random_state": 0} | settings
    )


def test_lbfgs_minimizes_rosenbrock_function():
    class Point(NamedTuple):
        value: float
        gradient: np.ndarray
        x: np.ndarray

    scales = np.linspace(1, 3, 6)
    points = list(
        iterate_lbfgs(lambda x: Point(rosen(x), rosen_der(x), x), scales.__mul__, np.zeros(6))
    )
    assert (np.diff([point.value for point in points]) <= 0).all()
    assert_allclose(points[min(100, len(points) - 1)].x, 1, atol=1e-6)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_polish_error_approaches_noise_level(activation):
    model = build_model(activation=activation).fit(*TRAIN)
    assert model.scores_["polish"] < model.scores_["swarm"] <= 1.1 * model.scores_["elm"]
    assert model.polish_history_[-1] == model.scores_["polish"]
    assert compute_rmse(model, *TEST) < 0.14


def test_polish_without_validation_gain_is_discarded():
    (X, y), X_val = TRAIN, TEST[0][:200]
    published, model = (
        build_model(polish=polish, linear_term=False, search_rows=None).fit(
            X, y, X_val=X_val, y_val=np.zeros(200)
        )
        for polish in (False, True)
    )
    assert model.scores_["polish"] == model.scores_["swarm"]
    assert_array_equal(model.output_weights_, published.output_weights_)


def test_noise_is_not_overfitted():
    train, test = (
        make_nonlinear_data(500, 10, noise=1.5),
        make_nonlinear_data(5000, 10, noise=1.5, seed=1),
    )
    plain = ELMRegressor(random_state=0).fit(*train)
    assert compute_rmse(build_model(50).fit(*train), *test) < 1.05 * compute_rmse(plain, *test)


def test_polish_score_uses_requested_metric():
    model = build_model(metric="mae").fit(*TRAIN, X_val=TEST[0], y_val=TEST[1])
    assert model.scores_["polish"] == pytest.approx(np.abs(model.predict(TEST[0]) - TEST[1]).mean())


@pytest.mark.parametrize("polish", [True, False])
def test_ensemble_is_wider_elm_with_lower_error(polish):
    settings = {"polish": polish, "linear_term": False}
    train = make_friedman1(200, 5, noise=0.5, random_state=0) if polish else TRAIN
    test = make_friedman1(3000, 5, random_state=1) if polish else TEST
    single, ensemble = (build_model(n_ensemble=k, **settings).fit(*train) for k in (1, 3))
    assert ensemble.output_weights_.shape == (ensemble.n_hidden_,) == (45,)
    assert ensemble.scores_ == pytest.approx(single.scores_)
    assert compute_rmse(ensemble, *test) < compute_rmse(single, *test)


def test_published_experiment_reaches_noise_level():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (5, 3000))
    y = 1.2 * np.sin(2 * x[0]) + 0.8 * x[1] ** 2 + 0.5 * np.exp(-x[2]) + 0.3 * x[0] * x[3]
    y += rng.normal(0, 0.1, 3000)
    model = PSOELMRegressor(random_state=0).fit(x.T[:800], y[:800])
    assert compute_rmse(model, x.T[800:], y[800:]) < 0.115


def test_interrupted_ensemble_member_is_dropped():
    steps, rows = [], make_nonlinear_data(noise=0.01)
    build_model(n_ensemble=2, callback=steps.append).fit(*rows)
    member_starts = [
        b.step for a, b in pairwise(steps) if a.stage == "polish" and b.error > 1.1 * a.error
    ]
    stopped = build_model(
        n_ensemble=2, callback=lambda progress: progress.step == member_starts[0]
    ).fit(*rows)
    assert stopped.n_hidden_ == 15


def test_splitter_that_validates_on_training_rows():
    rows = np.arange(len(TRAIN[1]))
    model = build_model(cv=[(rows, rows)]).fit(*TRAIN)
    assert model.scores_["polish"] == pytest.approx(compute_rmse(model, *TEST), rel=0.25)


def test_leave_one_out_gives_polish_enough_validation_rows():
    X, y = make_nonlinear_data(79)
    model = build_model(cv=LeaveOneOut()).fit(X, y)
    assert (
        model.scores_["polish"] > 0.05
    )  # the noise is 0.1; one validation row would be fitted exactly


@pytest.mark.parametrize("activation", ["sigmoid", "rbf"])
def test_bound_passes_match_launchers(activation):
    rng = np.random.default_rng(0)
    source = LocalSource.from_arrays(*rng.normal(size=(2, 1100, 3)), rng.uniform(0, 2, 1100))
    labels = build_holdout(rng.random(1100) < 0.2).labels
    rows = source.stage_rows(compute_scaling(source), labels, 2, np.float64)
    layers = [Layers(weights, activation) for weights in rng.uniform(-1, 1, (2, 1, 4, 9))]
    run_bound_passes = bind_passes(rows, layers[0], 0.1)
    for layer, results in zip(layers, list(map(run_bound_passes, layers)), strict=True):
        for actual, expected in zip(results, varpro.run_passes(rows, 0.1, layer), strict=True):
            assert_allclose(actual, expected, rtol=1e-7, atol=1e-9)


def test_reweighted_decay_lowers_error_with_irrelevant_features(monkeypatch):
    X, y = make_friedman1(2300, 10, noise=0.3, random_state=0)
    error = compute_rmse(build_model(30).fit(X[:300], y[:300]), X[300:], y[300:])
    monkeypatch.setattr(varpro, "compute_decay_factors", lambda layer: 1.0)
    assert error < 0.9 * compute_rmse(build_model(30).fit(X[:300], y[:300]), X[300:], y[300:])
