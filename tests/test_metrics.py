import numpy as np
import pytest
from scipy.stats import pearsonr
from sklearn.metrics import r2_score

from fastelm.metrics import rrse, scc

parametrize_metric = pytest.mark.parametrize("metric", [rrse, scc])


def make_predictions(*shape):
    actual, noise = np.random.default_rng(0).normal(size=(2, *shape))
    return actual, 0.7 * actual + 0.3 * noise + 0.1


def test_rrse_is_the_root_of_one_minus_r_squared():
    actual, predicted = make_predictions(50)
    assert rrse(actual, predicted) == pytest.approx(np.sqrt(1 - r2_score(actual, predicted)))
    assert rrse(actual, np.full(50, actual.mean())) == pytest.approx(1)
    assert rrse(actual, actual) == 0


def test_scc_is_the_squared_pearson_correlation():
    actual, predicted = make_predictions(50)
    assert scc(actual, predicted) == pytest.approx(pearsonr(actual, predicted).statistic ** 2)
    assert scc(actual, 5 - 3 * actual) == pytest.approx(1)


@parametrize_metric
def test_integer_weights_equal_repeated_rows(metric):
    (actual, predicted), counts = make_predictions(50), np.arange(50) % 4
    expected = metric(actual.repeat(counts), predicted.repeat(counts))
    assert metric(actual, predicted, sample_weight=counts) == pytest.approx(expected)


@parametrize_metric
def test_targets_are_averaged(metric):
    actual, predicted = make_predictions(50, 3)
    assert metric(actual, predicted) == pytest.approx(
        np.mean([*map(metric, actual.T, predicted.T, strict=True)])
    )
    assert metric(actual[:, :1], predicted[:, 0]) == metric(actual[:, 0], predicted[:, 0])


@parametrize_metric
@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_metric_is_invariant_to_scale_and_offset(metric, scale):
    actual, predicted = make_predictions(50)
    transformed = metric(scale * (actual + 1e8), scale * (predicted + 1e8))
    assert transformed == pytest.approx(metric(actual, predicted))


def test_constant_target_gives_documented_values():
    constant, increasing = np.full(7, 0.1), np.arange(7.0)
    assert (rrse(constant, constant), rrse(constant, increasing)) == (0, np.inf)
    assert scc(constant, increasing) == scc(increasing, constant) == 0


@parametrize_metric
@pytest.mark.parametrize(
    ("actual", "predicted", "weights", "message"),
    [
        ([], [], None, "empty"),
        ([1, 2], [1, 2, 3], None, "shape"),
        ([1, np.nan], [1, 2], None, "y_true contains NaN"),
        ([1, 2], [1, np.inf], None, "y_pred contains infinity"),
        ([1, 2], [1, 2], [0, 0], "zero for every row"),
        ([1, 2], [1, 2], [1, -1], "negative"),
    ],
)
def test_invalid_arguments_are_rejected(metric, actual, predicted, weights, message):
    with pytest.raises(ValueError, match=message):
        metric(actual, predicted, sample_weight=weights)
