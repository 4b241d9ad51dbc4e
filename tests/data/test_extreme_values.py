import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastelm import ELMRegressor, PSOELMClassifier, PSOELMRegressor
from tests.problems import compute_rmse, make_nonlinear_data

(X, y), TEST = make_nonlinear_data(1000), make_nonlinear_data(2000, seed=1)
SMALL_SWARM = {"n_particles": 4, "n_iter": 2, "random_state": 0}


def corrupt_cells(value, count):
    corrupted = X.copy()
    corrupted[7 : 7 + 11 * count : 11, 0] = value
    return corrupted


@pytest.mark.parametrize(("value", "count"), [(999_999, 1), (-9999, 3), (1e30, 1), (200, 20)])
@pytest.mark.parametrize(
    "model",
    [ELMRegressor(activation="relu", random_state=0), PSOELMRegressor(15, **SMALL_SWARM)],
)
def test_extreme_cells_do_not_disable_their_feature(model, value, count):
    clean_error = compute_rmse(model.fit(X, y), *TEST)
    assert model.feature_bounds_ is None
    corrupted = corrupt_cells(value, count)
    assert compute_rmse(model.fit(corrupted, y), *TEST) < 1.5 * clean_error
    assert np.abs(model.predict(corrupted)).max() < 2 * np.abs(y).max()


def test_extreme_cell_that_explains_its_target_is_not_clipped():
    corrupted = corrupt_cells(5000, 1)
    model = PSOELMRegressor(5, **SMALL_SWARM).fit(corrupted, 3 * corrupted[:, 0] + X[:, 1])
    assert model.feature_bounds_ is None
    assert_allclose(model.predict([[9000.0, 0, 0, 0, 0]]), 27_000, rtol=1e-3)


def test_extreme_cells_can_identify_a_class():
    corrupted = corrupt_cells(1e4, 30)
    labels = corrupted[:, 0] > 1
    assert (
        PSOELMClassifier(10, **SMALL_SWARM).fit(corrupted, labels).score(corrupted, labels) > 0.99
    )


def test_indicators_and_rows_without_weight_are_not_extreme():
    features = np.column_stack([corrupt_cells(1e9, 1), np.arange(1000) % 200 == 0])
    assert ELMRegressor().fit(features, y, np.arange(1000) != 7).feature_bounds_ is None


def test_infinity_is_rejected_instead_of_clipped():
    model = ELMRegressor().fit(corrupt_cells(999_999, 1), y)
    with pytest.raises(ValueError, match=r"infinity \(row 7, column 0\)"):
        model.predict(corrupt_cells(np.inf, 1))
