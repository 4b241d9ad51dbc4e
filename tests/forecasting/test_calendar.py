import numpy as np
import pandas as pd
import pytest
from dateutil.tz import gettz
from pandas.testing import assert_series_equal

from fastelm import Forecaster
from fastelm.forecasting.calendar import infer_calendar

FREQUENCIES = ["MS", "ME", "BME", "QS", "QE", "YS", "W-WED", "2W", "D", "B", "h", "15min", "500ms"]
FREQUENCIES += ["SMS", "SME"]
INDEXES = {name: pd.date_range("2019-01-01", periods=63, freq=name) for name in FREQUENCIES} | {
    "mid-month": pd.date_range("2019-01-01", periods=63, freq="MS") + pd.Timedelta(days=14),
    "daylight saving, daily": pd.date_range("2019-03-01", periods=63, tz="Europe/Berlin"),
    "daylight saving, hourly": pd.date_range(
        "2019-03-30", periods=63, freq="h", tz="Europe/Berlin"
    ),
    **{
        weekdays: pd.bdate_range("2019-01-01", periods=63, freq="C", weekmask=weekdays)
        for weekdays in ("Mon Tue Wed Thu Fri Sat", "Sun Mon Tue Wed Thu", "Wed Sat")
    },
    "monthly periods": pd.period_range("2019-01", periods=63, freq="M"),
    "quarterly periods": pd.period_range("2019Q1", periods=63, freq="Q"),
}
MONTHS = pd.date_range("2019-01-01", periods=60, freq="MS")


@pytest.mark.parametrize("absent", [[], [1, 30, 31, 58]], ids=["complete", "with gaps"])
@pytest.mark.parametrize("name", INDEXES)
def test_grid_is_inferred_from_shuffled_dates(name, absent):
    rows = np.random.default_rng(0).permutation(np.delete(np.arange(60), absent))
    calendar, positions = infer_calendar(INDEXES[name][rows], range(len(rows)))
    assert positions.tolist() == rows.tolist()
    assert calendar.get_next_dates(3).tolist() == INDEXES[name][60:].tolist()
    assert calendar.advance(2).get_next_dates(1)[0] == INDEXES[name][62]


def test_unsorted_series_gives_the_same_dated_forecast():
    y = pd.Series(np.random.default_rng(0).normal(size=60).cumsum(), MONTHS)
    forecaster = Forecaster(horizon=2).fit(y)
    assert_series_equal(Forecaster(horizon=2).fit(y[::-1]).predict(), forecaster.predict())
    assert forecaster.predict().index.strftime("%F").tolist() == ["2024-01-01", "2024-02-01"]
    with pytest.raises(ValueError, match=r"Row 0 of y has the date 2023-12-01.*expected 2024-01"):
        forecaster.update(y[-1:])


@pytest.mark.parametrize(
    ("dates", "cause"),
    [
        (MONTHS.insert(20, MONTHS[5]), "Rows 5 and 20 have the duplicate date 2019-06-01"),
        (MONTHS.insert(7, pd.Timestamp("2019-07-09")), "Row 7 has the date 2019-07-09"),
        (MONTHS.insert(3, pd.NaT), "Row 3 has no date"),
        (MONTHS.delete(range(20, 40)), "longest gap precedes row 20"),
        (MONTHS[0] + pd.to_timedelta(np.arange(60) ** 7), "missing.*row 59"),
    ],
)
def test_invalid_dates_name_the_row(dates, cause):
    with pytest.raises(ValueError, match=cause):
        infer_calendar(dates, range(len(dates)))


@pytest.mark.parametrize(
    "index",
    [
        pd.Index(MONTHS.date),
        MONTHS.strftime("%F"),
        MONTHS.astype("timestamp[us][pyarrow]"),
        MONTHS.tz_localize(gettz("Europe/Berlin")),
    ],
    ids=["date objects", "ISO text", "Arrow", "dateutil zone"],
)
def test_other_date_indexes_are_sorted_and_continued(index):
    forecast = Forecaster(horizon=1).fit(pd.Series(np.arange(60.0), index)[::-1]).predict()
    assert forecast.index.strftime("%F").tolist() == ["2024-01-01"]
    assert forecast.iloc[0] == pytest.approx(60)


def test_update_interpolates_holidays_and_missing_values():
    y = pd.Series(
        np.arange(100.0) + np.tile([0, 9, 3, 7, 1], 20), pd.bdate_range("2020", None, 100)
    )
    expected = Forecaster(horizon=3).fit(y[:90]).update(y[90:]).predict()
    new = y[90:].mask(np.arange(10) == 6).drop(y.index[[90, 98]])
    assert_series_equal(Forecaster(horizon=3).fit(y[:90]).update(new[::-1]).predict(), expected)
    with pytest.raises(ValueError, match="Row 0 of y has the date"):
        Forecaster(horizon=3).fit(y[:40]).update(y[90:])
    with pytest.raises(ValueError, match="last value must be known"):
        Forecaster(horizon=3).fit(y).update([1, np.nan])


def test_future_exogenous_rows_are_ordered_by_date():
    X = pd.DataFrame({"price": np.random.default_rng(0).normal(size=60)}, MONTHS)
    forecaster = Forecaster(horizon=3).fit(5 * X.price[:57], X[:57])
    assert_series_equal(forecaster.predict(X[57:][::-1]), forecaster.predict(X[57:]))
    with pytest.raises(ValueError, match="forecast starts at 2023-10-01"):
        forecaster.predict(X[:3])
