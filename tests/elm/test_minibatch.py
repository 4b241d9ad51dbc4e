"""The polish on enough rows for its minibatch stage."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastelm import PSOELMRegressor
from fastelm.elm import minibatch
from fastelm.kernels.elm.activations import ACTIVATIONS
from tests.problems import compute_rmse, make_nonlinear_data

X, y = make_nonlinear_data(minibatch.MIN_ROW_COUNT)
TEST = make_nonlinear_data(3000, seed=1)


def build_model(n_hidden=15, **settings):
    return PSOELMRegressor(
        n_hidden, **{"n_particles": 2, "n_iter": 0, "random_state": 0} | settings
    )


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_minibatch_stage_approaches_noise_level(activation):
    model = build_model(activation=activation).fit(X, y)
    assert model.polish_history_[0] < min(0.15, 0.6 * model.scores_["swarm"])
    assert compute_rmse(model, *TEST) < 0.11


def test_result_is_independent_of_thread_count_and_memory_map(tmp_path):
    np.save(tmp_path / "X.npy", X)
    expected = build_model(70, n_jobs=1).fit(X, y)
    model = build_model(70, n_jobs=2).fit(np.load(tmp_path / "X.npy", mmap_mode="r"), y)
    assert_array_equal(model.predict(TEST[0]), expected.predict(TEST[0]))


@pytest.mark.parametrize("weight_scale", [1.0, 1e-9])
def test_rows_of_zero_weight_are_ignored(weight_scale):
    is_valid = np.arange(len(y)) % 3 > 0
    model = build_model().fit(X, np.where(is_valid, y, 5 * X[:, 1]), weight_scale * is_valid)
    assert model.polish_history_[0] < 0.15
    assert compute_rmse(model, *TEST) < 0.11


def test_rows_sorted_by_target_are_shuffled():
    order = y.argsort()
    assert build_model().fit(X[order], y[order]).polish_history_[0] < 0.15


def test_validation_rows_are_not_trained_on():
    X_val, y_val = TEST
    rows = {"X_val": X_val, "y_val": y_val + np.sin(3 * X_val[:, 1])}
    model = build_model(linear_term=False).fit(X, y, **rows)
    assert compute_rmse(model, *TEST) < 0.13


def test_callback_stops_minibatch_stage_and_keeps_its_progress():
    steps = []
    model = build_model(callback=lambda p: steps.append(p) or p.step == 3).fit(X, y)
    assert [progress.stage for progress in steps] == ["swarm", "polish", "polish", "polish"]
    assert compute_rmse(model, *TEST) < 0.6 * model.scores_["swarm"]


def test_ensemble_with_several_targets():
    model = build_model(n_ensemble=2).fit(X, np.column_stack([y, 10 * X[:, 1] ** 2]))
    errors = model.predict(TEST[0]) - np.column_stack([TEST[1], 10 * TEST[0][:, 1] ** 2])
    assert model.n_hidden_ == 30
    assert (np.sqrt(np.mean(errors**2, axis=0)) < 0.15).all()


def test_small_fit_does_not_use_trainer(monkeypatch):
    monkeypatch.delattr(minibatch, "DenseTrainer")
    assert compute_rmse(build_model().fit(X[1:], y[1:]), *TEST) < 0.11
