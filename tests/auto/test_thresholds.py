import numpy as np
from numpy.testing import assert_array_equal
from sklearn.tree import DecisionTreeRegressor

from fastelm import AutoELMRegressor
from fastelm.auto import thresholds
from fastelm.auto.thresholds import find_split, find_thresholds


def test_weighted_split_matches_scikit_learn():
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(300, 4)).round(1), rng.exponential(size=300)
    y = np.sin(X[:, 1:3] * [1, 2]) + rng.normal(0, 0.3, (300, 2))
    tree = DecisionTreeRegressor(max_depth=1).fit(X, y, weights).tree_
    expected = tree.feature[0], tree.n_node_samples[1]
    assert find_split(X.T, y.T, weights, X.T.argsort(axis=1)) == expected


def test_nested_thresholds_are_enclosed_by_adjacent_values(monkeypatch):
    X = np.random.default_rng(0).integers(20, size=(4000, 3)).astype(float)
    X[::10, 2] = np.nan
    y = 4.0 * np.isnan(X[:, 2]) + (X[:, 0] > 6) * (1 + (X[:, 1] > 15))
    monkeypatch.setattr(thresholds, "MAX_TREE_ROWS", 1500)
    found = find_thresholds(X, y[:, np.newaxis], np.ones(4000))
    for pairs, expected in zip(found, [[[6, 7]], [[15, 16]], np.empty((0, 2))], strict=True):
        assert_array_equal(np.unique(pairs, axis=0), expected)


def test_noise_has_no_thresholds():
    values = np.random.default_rng(0).normal(size=(500, 6))
    assert not any(map(len, find_thresholds(values[:, 1:], values[:, :1], np.ones(500))))


def test_outlier_has_no_threshold():
    X, y = np.arange(200.0).reshape(-1, 1), np.random.default_rng(0).normal(size=(200, 1))
    y[-1] = 12.0
    assert len(find_thresholds(X, y, np.ones(200))[0]) == 0


def test_regressor_fits_a_jump_between_quantiles():
    X = np.random.default_rng(0).uniform(size=(600, 2))
    model = AutoELMRegressor(random_state=0).fit(X, X[:, 0] > 0.41)
    assert np.abs(model.predict([[0.402, 0.5], [0.418, 0.5]]) - [0, 1]).max() < 0.05
