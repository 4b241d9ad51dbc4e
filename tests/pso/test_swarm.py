import io
import sys
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    LeaveOneOut,
    RepeatedKFold,
    ShuffleSplit,
    TimeSeriesSplit,
)

from fastelm import ELMRegressor, PSOELMRegressor, reference
from fastelm.elm.initialization import SWARM_STREAM
from fastelm.pso.optimizers import update_positions
from fastelm.pso.search_space import SearchSpace
from fastelm.pso.swarm import Swarm, SwarmParameters
from tests.problems import compute_rmse, make_nonlinear_data, standardize_features

X, y = make_nonlinear_data(300)
GROUPS = np.arange(300) // 7


def build_model(n_hidden=8, **settings):
    defaults = {"n_particles": 5, "n_iter": 4, "polish": False, "random_state": 0}
    return PSOELMRegressor(n_hidden, **defaults | settings)


def compute_hidden(model, X):
    weights = (model.input_weights_, model.biases_, model.activation_)
    return reference.hidden(standardize_features(model, X), *weights)


def test_pso_update_matches_published_formula():
    space = SearchSpace(2, [3], ["sigmoid"], -1.0, 1.0)
    parameters = SwarmParameters(4, 10, (0.9, 0.4), 1.5, 0.7, 0.3, "pso")
    state = Swarm.initialize(space, parameters, seed=5)
    for errors in ([3.0, 1.0, 2.0, 4.0], [0.5, np.nan, 5.0, np.inf]):
        state.record_errors(np.array(errors), np.array(errors))
        x, v, best = state.positions.copy(), state.velocities.copy(), state.best_positions.copy()
        update_positions(state, space, parameters)
    r1, r2 = np.random.default_rng([5, SWARM_STREAM, 2]).random((2, *x.shape))
    v = np.clip(0.85 * v + 1.5 * r1 * (best - x) + 0.7 * r2 * (best[0] - x), -0.3, 0.3)
    assert_allclose(state.positions, np.clip(x + v, -1, 1), atol=1e-15)
    assert_array_equal(state.best_errors, [0.5, 1, 2, 4])


@pytest.mark.parametrize("metric", ["rmse", "mae"])
@pytest.mark.parametrize(
    "cv",
    [
        KFold(3),
        GroupKFold(4),
        TimeSeriesSplit(4, gap=5, max_train_size=100),
        ShuffleSplit(9, test_size=0.3, random_state=0),
        RepeatedKFold(n_splits=4, n_repeats=3, random_state=0),
        [(np.random.default_rng(0).integers(0, 200, 200), np.arange(150, 300))],
    ],
    ids=lambda cv: type(cv).__name__,
)
def test_rescoring_the_weights_gives_the_reported_fitness(cv, metric):
    groups, w = GROUPS if isinstance(cv, GroupKFold) else None, 1.0 + np.arange(300) % 3
    model = build_model(cv=cv, metric=metric, alpha=0.01).fit(X, 10 * y, w, groups=groups)
    H, power, errors = compute_hidden(model, X), 2 if metric == "rmse" else 1, []
    for train, validation in cv if isinstance(cv, list) else cv.split(X, y, groups):
        residuals = (
            Ridge(0.01).fit(H[train], 10 * y[train], w[train]).predict(H[validation])
            - 10 * y[validation]
        )
        errors.append(np.average(np.abs(residuals) ** power, weights=w[validation]) ** (1 / power))
    assert_allclose([model.history_[-1], model.scores_["swarm"]], np.mean(errors), rtol=1e-8)
    assert_allclose(model.predict(X), Ridge(0.01).fit(H, 10 * y, w).predict(H), atol=1e-7)


def test_leave_one_out():
    model = build_model(cv=LeaveOneOut(), polish=True).fit(X[:100], y[:100])
    assert compute_rmse(model, X[100:], y[100:]) < 0.6 * y.std()


@pytest.mark.parametrize("polish", [False, True])
def test_validation_rows_are_scored_but_never_trained_on(polish):
    X_val, y_val = make_nonlinear_data(100, seed=1)
    model = build_model(alpha=0.01, polish=polish, linear_term=False)
    model.fit(X, y, X_val=X_val, y_val=y_val)
    assert_allclose(model.feature_mean_, X.mean(axis=0))
    H = compute_hidden(model, X)
    assert_allclose(model.predict(X), Ridge(0.01).fit(H, y).predict(H), atol=1e-8)
    assert min(model.scores_.values()) == pytest.approx(compute_rmse(model, X_val, y_val))


def test_search_starts_from_plain_elm_and_improves():
    model = build_model(n_particles=1, n_iter=0).fit(X, y)
    assert_allclose(model.predict(X), ELMRegressor(8, random_state=0).fit(X, y).predict(X))
    model = build_model(n_particles=20, n_iter=30, cv=0.2).fit(X, y)
    assert len(model.history_) == 31
    assert (np.diff(model.history_) <= 0).all()
    assert model.history_[-1] < 0.6 * model.scores_["elm"]


def test_2000_iterations_stay_finite_and_in_bounds():
    model = build_model(3, n_iter=2000, inertia=1.2, v_max=5, bounds=(-0.5, 2)).fit(X[:60], y[:60])
    weights = np.append(model.input_weights_, model.biases_)
    assert np.isfinite(model.history_).all()
    assert -0.5 <= weights.min() <= weights.max() <= 2


def test_particles_select_width_and_activation():
    model = build_model([2, 40], activation=["relu", "sigmoid"], n_particles=8).fit(X, y)
    assert model.input_weights_.shape == (5, model.n_hidden_) == (5, 40)
    assert_allclose(
        model.predict(X), compute_hidden(model, X) @ model.output_weights_ + model.intercept_
    )


def test_patience_stops_only_after_that_many_equal_errors():
    full, stopped = (build_model(n_iter=300, patience=p).fit(X, y).history_ for p in (None, 6))
    assert_array_equal(stopped, full[: len(stopped)])
    assert len(stopped) < len(full)
    assert stopped[-8] > stopped[-7] == stopped[-1]
    assert (np.diff(stopped[:-7]) == 0).any()


def test_callback_receives_each_step_and_can_stop():
    steps = []
    model = build_model(
        n_iter=9, polish=True, callback=lambda p: steps.append(p) or p.step == 3
    ).fit(X, y)
    assert steps == [("swarm", step, error) for step, error in enumerate(model.history_)]
    assert len(steps) == 4
    assert "polish" not in model.scores_


def test_max_time_ends_the_search_with_a_fitted_model():
    model = build_model(n_iter=10**6, max_time=0.05, callback=lambda _: time.sleep(0.02)).fit(X, y)
    assert len(model.history_) <= 4
    assert compute_rmse(model, X, y) < y.std()


def test_progress_bar_is_shown_on_terminal(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stderr", Terminal())
    build_model(verbose=False).fit(X, y)
    assert not sys.stderr.getvalue()
    build_model().fit(X, y)
    assert "swarm" in sys.stderr.getvalue()


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({"bounds": (1, -1)}, {}, "low < high"),
        ({"inertia": (1, 2, 3)}, {}, "inertia must be two"),
        ({"cv": 1}, {}, "cv"),
        ({"cv": 301}, {}, "needs more rows"),
        ({"cv": []}, {}, "no splits"),
        ({}, {"groups": GROUPS}, "GroupKFold"),
        ({}, {"X_val": X}, "together"),
        ({}, {"X_val": X * np.nan, "y_val": y}, "X_val contains NaN"),
    ],
)
def test_invalid_settings_are_rejected(settings, arguments, message):
    with pytest.raises(ValueError, match=message):
        build_model(**settings).fit(X, y, **arguments)
