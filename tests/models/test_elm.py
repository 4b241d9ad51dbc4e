import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge

from fastelm import ELMRegressor, reference
from fastelm.kernels.elm.activations import ACTIVATIONS
from tests.problems import compute_rmse, make_nonlinear_data, standardize_features

X, y = make_nonlinear_data()


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_is_ridge_regression_on_its_hidden_layer(activation):
    weights = np.random.default_rng(0).uniform(0, 2, len(y))
    model = ELMRegressor(20, activation=activation, alpha=0.01).fit(X, 5 * y + 3, weights)
    H = reference.hidden(
        standardize_features(model, X), model.input_weights_, model.biases_, activation
    )
    ridge = Ridge(0.01).fit(H, 5 * y + 3, weights)
    assert_allclose(model.output_weights_, ridge.coef_, atol=1e-7)
    assert_allclose(model.intercept_, ridge.intercept_, atol=1e-7)
    assert_allclose(model.predict(X), ridge.predict(H), atol=1e-8)


@pytest.mark.parametrize("noise", [0.0, 0.1, 2.0])
def test_automatic_alpha_is_near_the_best(noise):
    train, test = (
        make_nonlinear_data(300, noise=noise),
        make_nonlinear_data(3000, noise=noise, seed=1),
    )
    fits = [ELMRegressor(150, alpha=alpha, random_state=0) for alpha in 10.0 ** np.arange(-10, 4)]
    best = min(compute_rmse(model.fit(*train), *test) for model in fits)
    assert compute_rmse(ELMRegressor(150, random_state=0).fit(*train), *test) < 1.15 * best


def test_candidates_give_model_of_best_setting():
    model = ELMRegressor([3, 80, 10], activation=["relu", "sigmoid"], random_state=0).fit(X, y)
    assert model.n_hidden_ == 80
    single = ELMRegressor(80, activation=model.activation_, random_state=0).fit(X, y)
    assert_allclose(model.predict(X), single.predict(X), atol=1e-9)


def test_narrow_layer_is_selected_when_wide_ones_overfit():
    X, y = make_nonlinear_data(60, noise=0.5)
    assert ELMRegressor([5, 45], alpha=0, random_state=0).fit(X, y).n_hidden_ == 5


def test_saturation_grows_with_the_inputs():
    model = ELMRegressor(random_state=0).fit(X, y)
    H = reference.hidden(standardize_features(model, X), model.input_weights_, model.biases_)
    assert_array_equal(model.saturation(X), (np.abs(H - 0.5) >= 0.45).mean(axis=0))
    assert model.saturation(1000 * X).min() > 0.9


def test_masked_values_are_rejected():
    X, y = make_nonlinear_data()
    with pytest.raises(ValueError, match="X has masked values"):
        ELMRegressor().fit(np.ma.masked_greater(X, 0.9), y)


def test_text_column_is_named():
    X, y = make_nonlinear_data()
    frame = pytest.importorskip("pandas").DataFrame({"flow": X[:, 0], "site": "north"})
    with pytest.raises((TypeError, ValueError), match=r"drop them: \['site'\]"):
        ELMRegressor().fit(frame, y)


def test_alpha_attribute_is_the_penalty_that_the_solve_used():
    assert ELMRegressor(5, alpha=0, random_state=0).fit(X, y).alpha_ == 0
    singular = ELMRegressor(100, alpha=0, random_state=0).fit(X[:20], y[:20])
    assert singular.alpha_ > 0
    refitted = ELMRegressor(100, alpha=singular.alpha_, random_state=0).fit(X[:20], y[:20])
    assert_array_equal(refitted.output_weights_, singular.output_weights_)
