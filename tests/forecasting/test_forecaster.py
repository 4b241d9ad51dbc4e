import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import RidgeCV
from sklearn.svm import SVR

import fastelm
from fastelm import FCRegressor, Forecaster, PSOELMRegressor
from fastelm.forecasting.outliers import mask_outliers
from fastelm.forecasting.seasonality import estimate_profiles


def make_signal(length, period=12):
    times = np.arange(length)
    return 100 + 0.5 * times + 10 * np.sin(2 * np.pi * times / period) + 5 * (times % period == 3)


def make_series(length=150, period=12, seed=0):
    return make_signal(length, period) + np.random.default_rng(seed).normal(size=length)


def compute_rmse(forecast, actual):
    return np.sqrt(np.mean((np.asarray(forecast) - actual) ** 2))


def forecast_with_ridge(y, horizon):
    windows = np.lib.stride_tricks.sliding_window_view(y, 24 + horizon)
    return RidgeCV().fit(windows[:, :24], windows[:, 24:]).predict([y[-24:]])[0]


@pytest.mark.parametrize(("length", "period"), [(36, 12), (150, 12), (200, 7), (600, 37)])
def test_trend_and_seasonality_are_extrapolated(length, period):
    forecaster = Forecaster(horizon=12).fit(make_series(length, period))
    assert forecaster.period_ == period
    assert compute_rmse(forecaster.predict(), make_signal(length + 12, period)[length:]) < 1.8


def test_multiplicative_seasonality_grows_with_the_level():
    times = np.arange(132)
    signal = np.exp(0.015 * times + 0.3 * np.sin(np.pi * times / 6))
    y = signal * np.random.default_rng(0).lognormal(0, 0.01, 132)
    assert_allclose(Forecaster(horizon=12).fit(y[:120]).predict(), signal[120:], rtol=0.06)


@pytest.mark.parametrize("persistence", [0, 0.8, 1])
def test_autoregressions_match_a_ridge_on_24_lags(persistence):
    errors = []
    for seed in range(8):
        y = np.random.default_rng(seed).normal(size=212)
        for index in range(1, len(y)):
            y[index] += persistence * y[index - 1]
        forecasts = Forecaster(horizon=12).fit(y[:200]).predict(), forecast_with_ridge(y[:200], 12)
        errors.append([compute_rmse(forecast, y[200:]) for forecast in forecasts])
    assert np.divide(*np.mean(errors, axis=0)) < 1.05


def test_automatic_lags_reach_a_distant_dependence():
    y = np.random.default_rng(0).normal(size=1500)
    for index in range(41, len(y)):
        y[index] += 0.6 * y[index - 41]
    assert Forecaster(horizon=3).fit(y).lags_.max() >= 41


@pytest.mark.parametrize(("lags", "expected"), [(3, [1, 2, 3]), ([12, 1], [1, 12])])
def test_explicit_lags(lags, expected):
    forecaster = Forecaster(horizon=1, lags=lags).fit(make_series())
    assert forecaster.lags_.tolist() == expected
    assert forecaster.predict() == pytest.approx(make_signal(151)[-1:], abs=3)


@pytest.mark.parametrize("value", [0.0, 7.0])
def test_constant_series(value):
    forecaster = Forecaster(horizon=3).fit(np.full(40, value))
    assert_allclose(forecaster.predict_interval(), np.full((3, 2), value), atol=1e-9)


@pytest.mark.parametrize("estimator", [PSOELMRegressor(n_iter=2), FCRegressor(), SVR()], ids=type)
def test_any_regressor(estimator):
    forecast = Forecaster(estimator, horizon=2, lags=6).fit(make_series()).predict()
    assert compute_rmse(forecast, make_signal(152)[150:]) < 5


def test_exogenous_columns_are_used_and_matched_by_name():
    X = pd.DataFrame(np.random.default_rng(1).normal(size=(166, 2)), columns=["price", "other"])
    effect = -20 * X["price"].to_numpy()
    y = make_series(166) + effect
    forecaster = Forecaster(horizon=6).fit(y[:150], X[:150]).update(y[150:160], X[150:160])
    forecast = forecaster.predict(X[160:][["other", "price"]])
    assert compute_rmse(forecast, (make_signal(166) + effect)[160:]) < 1.5
    for future, cause in [(None, "2 exogenous"), (X[:3], "6 rows"), (X[["other"]], "price")]:
        with pytest.raises(ValueError, match=cause):
            forecaster.predict(future)


def test_intervals_cover_and_widen():
    is_covered = []
    for seed in range(30):
        y = np.random.default_rng(seed).normal(size=126).cumsum()
        lower, upper = Forecaster(horizon=6).fit(y[:120]).predict_interval(coverage=0.8).T
        is_covered.append((lower < y[120:]) & (y[120:] < upper))
        assert (np.diff(upper - lower) > -1e-9).all()
    assert 0.72 < np.mean(is_covered) < 0.92


def test_updates_in_any_chunks_move_the_origin():
    y = make_series(170)
    forecaster = Forecaster(horizon=12).fit(y[:150])
    stepwise = pickle.loads(pickle.dumps(forecaster))
    for value in y[150:]:
        stepwise.update(value)
    assert_array_equal(stepwise.predict(), forecaster.update(y[150:]).predict())
    assert compute_rmse(forecaster.predict(), make_signal(182)[170:]) < 1.5


def test_backtest_equals_separate_fits_and_reports_baselines():
    y, forecaster = make_series(), Forecaster(horizon=12)
    result = forecaster.backtest(y, n_origins=3)
    assert result["origins"].tolist() == [114, 126, 138]
    assert_allclose(result["forecasts"]["model"][0], clone(forecaster).fit(y[:114]).predict())
    assert_array_equal(result["forecasts"]["seasonal_naive"][0], y[102:114])
    assert result["rmse"]["naive"] == pytest.approx(
        compute_rmse(y[[[113], [125], [137]]], y[114:].reshape(3, 12))
    )
    assert result["rmse"]["model"] < 0.5 * result["rmse"]["seasonal_naive"]


def test_no_forecast_depends_on_later_values():
    y = make_series()
    y[[40, 113]] = np.nan  # an interpolation across the origin would leak too
    altered = np.append(y[:114], np.random.default_rng(1).normal(0, 1e6, 36))
    results = [Forecaster(horizon=12).backtest(series, n_origins=3) for series in (y, altered)]
    for name, forecasts in results[0]["forecasts"].items():
        assert_array_equal(forecasts[0], results[1]["forecasts"][name][0])


def test_missing_values_are_interpolated_with_their_season():
    y = make_series()
    expected = Forecaster(horizon=12).fit(y).predict()
    y[[20, 21, 22, 23, 140, 147]] = np.nan
    assert compute_rmse(Forecaster(horizon=12).fit(y).predict(), expected) < 0.7


@pytest.mark.parametrize("estimator", [None, PSOELMRegressor(8, n_iter=2)], ids=type)
def test_saved_forecaster_holds_only_the_last_window(tmp_path, estimator):
    y = pd.Series(make_series(), pd.date_range("2010-01-01", periods=150, freq="MS"))
    forecaster = Forecaster(estimator, horizon=4).fit(y)
    fastelm.save(forecaster, tmp_path / "model")
    loaded = fastelm.load(tmp_path / "model")
    assert repr(loaded) == repr(forecaster)
    assert_equal(
        loaded.update([1.0]).predict_interval().to_dict(),
        forecaster.update([1.0]).predict_interval().to_dict(),
    )
    content = (tmp_path / "model").read_bytes()
    is_stored = [value.tobytes() in content for value in y.to_numpy()]
    assert is_stored == [False] * 126 + [True] * 24


@pytest.mark.parametrize(
    ("settings", "y", "cause"),
    [
        ({}, np.arange(10.0), "too short: it has 10 rows"),
        ({}, np.append(np.arange(40.0), np.nan), "NaN in row 40"),
        ({}, np.insert(np.arange(40.0), 7, np.inf), "infinity.*row 7"),
        ({}, np.insert(np.arange(40.0), 7, [np.nan] * 20), "20%.*row 7"),
        ({}, pd.date_range("2020", periods=40), "real numbers"),
        ({}, np.ones((40, 2)), "one non-empty series"),
        ({"lags": [0, 1]}, np.arange(40.0), "lags must"),
        ({"lags": 10**12}, np.arange(40.0), "lags must"),
        ({"horizon": 0}, np.arange(40.0), "horizon"),
    ],
)
def test_invalid_input_is_rejected(settings, y, cause):
    forecaster = Forecaster(**{"horizon": 3} | settings)
    with pytest.raises(ValueError, match=cause):
        forecaster.fit(y)
    with pytest.raises(NotFittedError):
        forecaster.predict()


@pytest.mark.parametrize("index", [30, 120, 145])
def test_an_isolated_extreme_value_is_interpolated(index):
    y = make_series()
    y[index] = 999_999
    assert compute_rmse(Forecaster(horizon=12).fit(y).predict(), make_signal(162)[150:]) < 1.5


@pytest.mark.parametrize("indices", [[100, 465], [100, 101], [799]])
def test_recurring_adjacent_or_final_extreme_values_are_kept(indices):
    y = make_series(800)
    y[indices] = 1e5
    assert_array_equal(mask_outliers(y, has_exogenous=False), y)


def test_counts_have_no_negative_forecast_or_bound():
    y = np.append(np.random.default_rng(0).poisson(20, 150), np.zeros(44))
    forecaster = Forecaster(horizon=6).fit(y)
    assert forecaster.predict().min() >= 0
    assert forecaster.predict_interval().min() == 0
    assert Forecaster(horizon=2).fit(np.arange(40)[::-1]).predict() == pytest.approx([-1, -2])


def test_a_level_shift_is_rarely_read_as_seasonality():
    rng, seasonal_count = np.random.default_rng(1), 0
    for _ in range(60):
        length = rng.integers(60, 300)
        y = 50 * (np.arange(length) > rng.integers(10, length - 30)) + rng.normal(size=length)
        seasonal_count += bool(estimate_profiles(y))
    assert seasonal_count <= 12
