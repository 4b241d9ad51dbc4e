from itertools import product

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

from fastelm import ELMClassifier, ELMRegressor, PSOELMRegressor
from fastelm.data.duplicates import find_duplicate_groups
from tests.problems import compute_rmse, make_nonlinear_data

(X, y), TEST = make_nonlinear_data(100, noise=0.7), make_nonlinear_data(2000, noise=0.7, seed=1)


@pytest.mark.parametrize("estimator_class", [ELMRegressor, PSOELMRegressor])
def test_replicated_rows_are_not_memorized(estimator_class):
    rng = np.random.default_rng(0)
    rows = rng.permutation(np.arange(100).repeat(4))
    distinct = estimator_class(random_state=0).fit(X, y)
    replicated = estimator_class(random_state=0).fit(X[rows], y[rows] + rng.normal(0, 0.05, 400))
    assert compute_rmse(replicated, *TEST) < 1.1 * compute_rmse(distinct, *TEST)


@pytest.mark.parametrize("feature_count", [1, 2, 5])
@pytest.mark.parametrize("convert", [np.asarray, np.asfortranarray, scipy.sparse.csr_array])
def test_groups_are_the_sets_of_equal_rows(feature_count, convert):
    rows = np.random.default_rng(0).choice(100, 3000)
    groups = find_duplicate_groups(convert(X[rows, :feature_count]))
    assert_array_equal(groups[:, np.newaxis] == groups, rows[:, np.newaxis] == rows)


def test_signed_zeros_and_nans_are_equal():
    pair = [[0.0, np.nan, 1, 2, 3], [-0.0, np.nan, 1, 2, 3]]
    assert find_duplicate_groups(np.vstack([X, pair]))[-3:].tolist() == [99, 100, 100]


def test_rows_that_recur_on_a_grid_are_learned():
    bits = np.array(list(product([0.0, 1.0], repeat=5))).repeat(8, axis=0)
    parity = bits.sum(axis=1) % 2
    assert find_duplicate_groups(bits) is None
    assert ELMClassifier(100, random_state=0).fit(bits, parity).score(bits, parity) == 1
