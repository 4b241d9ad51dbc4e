import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import fastelm
from fastelm import plots
from fastelm.importance import compute_permutation_importances
from fastelm.plots.drawing import MAX_LINE_POINTS

matplotlib.use("agg")

X = pd.DataFrame(np.random.default_rng(0).uniform(-1, 1, (200, 3)), columns=["a", "温度", "$c"])
y = np.sin(3 * X["温度"]) + 0.2 * X["a"]


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture(scope="module")
def model():
    return fastelm.PSOELMRegressor(10, n_particles=4, n_iter=3, random_state=0).fit(X, y)


def test_convergence_shows_each_stage(model, ax):
    assert plots.convergence(model, ax=ax) is ax
    curves = {line.get_label(): line.get_ydata() for line in ax.lines}
    assert_array_equal(curves["plain ELM"], model.scores_["elm"])
    assert_array_equal(curves["swarm"], model.history_)
    assert_array_equal(curves["polish"], model.polish_history_)


def test_scatter_and_residuals_axis_order():
    for plot, point in [(plots.predicted_vs_actual, [1, 4]), (plots.residuals, [4, -3])]:
        ax = plot([1, 2], [4, 8])
        pyplot.close(ax.figure)
        assert ax.collections[0].get_offsets()[0].tolist() == point


def test_many_rows_are_binned_or_subsampled(ax):
    pair = np.random.default_rng(0).normal(size=(2, 50_000))
    bins = plots.predicted_vs_actual(*pair, ax=Figure().subplots()).collections[0]
    assert bins.get_array().sum() == 50_000
    assert len(plots.predictions_by_row(*pair, ax=ax).lines[0].get_xdata()) <= MAX_LINE_POINTS
    assert "one in 125" in ax.get_xlabel()


def test_mismatched_predictions(ax):
    with pytest.raises(ValueError, match="one target"):
        plots.residuals(np.ones((5, 2)), np.ones((5, 2)), ax=ax)


def test_importance_ranks_the_features(model, ax):
    plots.importance(model, X, y, ax=ax)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["$c", "a", "温度"]


@pytest.mark.parametrize("convert", [np.array, lambda X: pd.DataFrame(X.values, X.index[::-1])])
def test_importances_are_equal_for_arrays_and_frames(convert):
    def compute_importances(X):
        model = fastelm.ELMRegressor(10, random_state=0).fit(X, y)
        return [*compute_permutation_importances(model, X, y, None, 0).values()]

    assert compute_importances(convert(X)) == compute_importances(X)


def test_saturation(model, ax):
    fractions = plots.saturation(model, 5 * X, ax=ax).patches[0].get_data().values
    assert_allclose(fractions, sorted(model.saturation(5 * X), reverse=True))


def test_confusion(ax):
    plots.confusion(["a", "a", "b"], ["a", "b", "b"], ax=ax)
    assert ax.images[0].get_array().tolist() == [[1, 1], [0, 1]]


def test_switching_plots():
    x = np.linspace(0, 1, 80)[:, np.newaxis]
    target = np.where(np.arange(80) % 2, 3 + x[:, 0], -x[:, 0]) + 0.01 * np.sin(np.arange(80))
    target[30] = 20
    arguments = fastelm.FCRegressor(robust="noise", random_state=0).fit(x, target), x, target
    curves = plots.fitted_models(*arguments, ax=Figure().subplots()).lines
    assert_allclose([curve.get_ydata()[-1] for curve in curves], [-1, 4], atol=0.02)
    assert len(plots.memberships(*arguments, ax=Figure().subplots()).collections) == 2
    points = plots.outliers(*arguments, ax=Figure().subplots()).collections[0].get_offsets()
    assert points[points[:, 1].argmax(), 0] == 31
