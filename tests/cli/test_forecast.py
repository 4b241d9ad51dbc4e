from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastelm
from tests.forecasting.test_forecaster import make_series, make_signal

MONTHS = pd.date_range("2015-01-01", periods=72, freq="MS")
VALUES = make_series(72).round(2)
HORIZON = ("--horizon", 3)


def write_series(dates=MONTHS, values=VALUES, name="sales", **columns):
    pd.DataFrame({"when": dates, **columns, name: values}).to_csv("s.csv", index=False)
    return "s.csv"


def test_outputs_equal_the_estimators(cli):
    name = "<b>$sales$"
    result = cli(
        "forecast",
        write_series(name=name),
        *HORIZON,
        "-o",
        "n.csv",
        "--report",
        "r.html",
        "--save",
        "m",
    )
    expected = fastelm.Forecaster(horizon=3).fit(pd.Series(VALUES, MONTHS))
    written = pd.read_csv("n.csv", index_col="date")
    assert written.index.tolist() == ["2021-01-01", "2021-02-01", "2021-03-01"]
    assert_allclose(written, np.column_stack([expected.predict(), expected.predict_interval()]))
    assert fastelm.load("m").predict().equals(expected.predict())
    assert all(text in result.out for text in ("frequency MS", "period 12", "seasonal naive"))
    page = Path("r.html").read_text("utf-8")
    assert page.count("data:image/svg") == 2
    assert name not in page
    assert "fastelm forecast" in cli.error("predict", "m", "s.csv")


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m",
        "%Y/%m/%d",
        "%d.%m.%Y",
        "%d/%m/%y",
        "%m/%d/%Y",
        "%b %Y",
        "%b-%y",
        "%B %d, %Y",
        "%Y年%m月",
    ],
)
def test_date_spellings_in_any_row_order(cli, spelling):
    expected = cli.json("forecast", write_series(), *HORIZON)["forecast"]
    order = np.random.default_rng(0).permutation(72)
    path = write_series(MONTHS.strftime(spelling)[order], VALUES[order])
    assert cli.json("forecast", path, *HORIZON)["forecast"] == expected


DAYS = pd.date_range("2021-01-01", periods=365)
HOURS = pd.date_range("2021-03-01", periods=72, freq="h")
WEEKS = pd.date_range("2020-01-06", periods=72, freq="W-MON")


@pytest.mark.parametrize(
    ("columns", "first_date"),
    [
        ({"Year": range(1950, 2022)}, "2022-01-01"),
        ({"Month": MONTHS.month, "Year": MONTHS.year}, "2021-01-01"),
        ({"month": MONTHS.strftime("%Y%m")}, "2021-01-01"),
        ({"year": np.arange(72) // 4 + 2000, "quarter": np.arange(72) % 4 + 1}, "2018-01-01"),
        ({"when": pd.period_range("2000Q1", periods=72, freq="Q").astype(str)}, "2018-01-01"),
        ({"day": HOURS.strftime("%d/%m/%Y"), "time": HOURS.strftime("%H.%M.%S")}, "2021-03-04 00"),
        ({"when": HOURS.strftime("%FT%T+01:00")}, "2021-03-04 00:00:00+01:00"),
        ({"when": DAYS.tz_localize("America/New_York")}, "2022-01-01"),
        ({"ds": MONTHS.strftime("%Y%m%d")}, "2021-01-01"),
        ({"when": MONTHS.strftime("%YM%m")}, "2021-01-01"),
        ({"when": WEEKS.strftime("%G-W%V")}, "2021-05-24"),
        ({"Year": WEEKS.strftime("%G"), "Week": WEEKS.strftime("%V")}, "2021-05-24"),
        ({"year": HOURS.year, "month": 3, "day": HOURS.day, "hour": HOURS.hour}, "2021-03-04 00"),
        ({"date": HOURS.date, "hour": HOURS.hour}, "2021-03-04 00"),
        ({"date": HOURS.date, "hr": HOURS.hour}, "2021-03-04 00"),
        ({"date": HOURS, "hour": HOURS.hour}, "2021-03-04 00"),
        ({"start": MONTHS, "end": MONTHS + pd.offsets.MonthEnd()}, "2021-01-01"),
        ({"date": range(44197, 44197 + 365)}, "2022-01-01"),
        ({"timestamp": HOURS.as_unit("s").astype(int)}, "2021-03-04 00"),
        ({"when": DAYS.strftime("%d/%m/%Y")}, "2022-01-01"),
        ({"month": range(1, 73)}, "1"),
        ({}, "1"),
    ],
)
def test_date_columns_are_found(cli, columns, first_date):
    values = make_series(len(next(iter(columns.values()), VALUES)))
    pd.DataFrame({**columns, "sales": values}).to_csv("s.csv", index=False)
    forecast = cli.json("forecast", "s.csv", *HORIZON)["forecast"]
    assert forecast["index"][0].startswith(first_date)
    assert_allclose(forecast["forecast"], fastelm.Forecaster(horizon=3).fit(values).predict())


@pytest.mark.parametrize("extension", ["xlsx", "parquet"])
def test_typed_date_cells(cli, extension):
    frame = pd.DataFrame({"when": MONTHS, "sales": VALUES})
    (frame.to_excel if extension == "xlsx" else frame.to_parquet)(f"s.{extension}", index=False)
    summary = cli.json("forecast", f"s.{extension}", *HORIZON, "-o", f"n.{extension}")
    assert summary["forecast"] == cli.json("forecast", write_series(), *HORIZON)["forecast"]


def test_ambiguous_dates_need_a_format(cli):
    path = write_series([f"01/02/{year}" for year in range(1950, 2022)])
    assert "row 2 has the ambiguous date" in cli.error("forecast", path, *HORIZON)
    summary = cli.json("forecast", path, *HORIZON, "--date-format", "%d/%m/%Y")
    assert summary["forecast"]["index"][0] == "2022-02-01"


def test_missing_cells_and_absent_rows_are_interpolated(cli):
    values = np.where(np.isin(np.arange(72), [0, 20]), np.nan, VALUES)
    summary = cli.json("forecast", write_series(MONTHS.delete(50), np.delete(values, 50)), *HORIZON)
    assert (summary["rows"], summary["interpolated"]) == (71, 2)
    assert_allclose(summary["forecast"]["forecast"], make_signal(75)[72:], atol=2.5)


def test_future_rows_make_columns_exogenous(cli):
    price = np.random.default_rng(0).uniform(1, 2, 72).round(2)
    values = np.where(np.arange(72) < 69, VALUES - 40 * price, np.nan)
    path = write_series(values=values, price=price, returns=values / 2)
    summary = cli.json("forecast", path, *HORIZON)
    assert summary["exogenous"] == ["price"]
    assert_allclose(summary["forecast"]["forecast"], (VALUES - 40 * price)[69:], atol=4)
    assert "after row 70; there are 3" in cli.error("forecast", path, "--horizon", 4)


@pytest.mark.parametrize(
    ("dates", "values", "cause"),
    [
        (MONTHS[:71].insert(9, MONTHS[3]), VALUES, "Rows 5 and 11 have the duplicate date"),
        (MONTHS[:71].insert(9, pd.Timestamp("2015-09-17")), VALUES, "Row 11 has the date"),
        (MONTHS.strftime("%F")[:71].insert(9, "soon"), VALUES, "row 11 has 'soon'"),
        (MONTHS[:71].insert(9, pd.NaT), VALUES, "row 11 has no date"),
        (MONTHS, np.where(np.arange(72) % 3 == 1, np.nan, VALUES), "first in row 3"),
        (MONTHS.strftime("%F")[:71].insert(9, "May"), VALUES, "row 11 has 'May'"),
        (MONTHS[:9], VALUES[:9], "too short"),
    ],
)
def test_errors_name_the_row(cli, dates, values, cause):
    assert cause in cli.error("forecast", write_series(dates, values), *HORIZON)


def test_an_interpolated_outlier_is_reported(cli):
    path = write_series(values=np.where(np.arange(72) == 30, 123456, VALUES))
    assert "123456 lies far" in cli.json("forecast", path, *HORIZON)["notes"][0]
