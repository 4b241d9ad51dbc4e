import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.model_selection import KFold

from fastelm import PSOELMRegressor
from tests.problems import compute_rmse, make_nonlinear_data

X, y = make_nonlinear_data()


def fit_model(cv):
    return PSOELMRegressor(8, n_particles=3, n_iter=1, cv=cv, random_state=0).fit(X, y)


def test_none_is_five_folds():
    assert_array_equal(fit_model(None).predict(X), fit_model(5).predict(X))


@pytest.mark.parametrize("convert", [list, tuple, iter, lambda splits: splits])
def test_any_iterable_of_splits_equals_its_splitter(convert):
    expected = fit_model(KFold(3)).predict(X)
    assert_array_equal(fit_model(convert(KFold(3).split(X))).predict(X), expected)


def test_maximum_fold_count_is_usable():
    assert compute_rmse(fit_model(500), *make_nonlinear_data(seed=1)) < 0.5 * np.std(y)
