"""Forecast the next values of a series, with intervals and a backtest."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fastelm.cli import options
from fastelm.cli.estimators import build_estimator
from fastelm.cli.terminal import format_number, print_json, print_message, print_table

if TYPE_CHECKING:
    import pandas as pd

    from fastelm import Forecaster
    from fastelm.cli.series_table import SeriesTable

METHOD_LABELS = {"model": "forecaster", "naive": "naive", "seasonal_naive": "seasonal naive"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, parse_count = parser.add_argument, options.build_integer_parser(1)
    add("--horizon", type=parse_count, required=True, metavar="STEPS", help="steps to forecast")
    add("--target", metavar="COL", help="the series (default: the last numeric column)")
    add("--date", action="append", default=[], metavar="COL", help="date column; repeatable")
    add("--date-format", metavar="FORMAT", help="such as %%d/%%m/%%Y (default: detected)")
    add("--lags", type=options.parse_parameter, default="auto", help="auto, a count, or a list")
    add(
        "--model",
        choices=("elm", "pso-elm", "auto-elm", "kernel-elm"),
        default="elm",
        help="default: elm",
    )
    add(
        "--interval",
        type=options.parse_coverage,
        default=0.9,
        metavar="COVERAGE",
        help="default: 0.9",
    )
    add("-o", "--output", type=Path, metavar="OUT", help="write the forecast, as predict does")
    add("--report", type=Path, metavar="FILE.html", help="write a report with plots")
    add("--save", type=Path, metavar="MODEL", help="save the forecaster, for fastelm.load")
    options.add_json_option(parser)
    options.add_reading_options(parser)


def run_command(args: argparse.Namespace) -> None:
    from fastelm import Forecaster, save
    from fastelm.cli.series_table import read_series_table
    from fastelm.forecasting.outliers import find_outliers
    from fastelm.forecasting.series import read_series
    from fastelm.tabular.writers import check_output_format

    options.check_outputs([args.output, args.report, args.save], [args.data])
    check_output_format(args.output)
    if args.report:  # report a missing library before the fit
        from fastelm.cli.report.forecast import write_forecast_report
    table = options.read_table(args.data, args)
    series = read_series_table(table, args.target, args.date, args.date_format)
    if series.future_X is not None and len(series.future_X) < args.horizon:
        raise ValueError(
            f"--horizon {args.horizon} needs that many rows of {', '.join(series.future_X)} "
            f"after row {series.row_numbers[-1]}; there are {len(series.future_X)}"
        )
    parameters = {"random_state": 0, "verbose": False}
    estimator = None if args.model == "elm" else build_estimator(args.model, "regress", parameters)
    forecaster = Forecaster(estimator, horizon=args.horizon, lags=args.lags)
    # Validate here too, so that an error names the row in the file.
    values = read_series(series.y, None, forecaster.get_min_length(), series.row_numbers).values
    for value in values[find_outliers(values, series.X is not None)]:
        table.add_note(f"{value:.10g} lies far from all other values, and was interpolated")
    forecaster.fit(series.y, series.X)
    forecast = _build_forecast(forecaster, series, args.interval)
    backtest = None
    if len(values) >= forecaster.get_min_length() + args.horizon:
        backtest = forecaster.backtest(series.y, series.X)

    summary = {
        "target": series.y.name,
        "date_column": series.y.index.name,
        "frequency": forecaster.calendar_ and forecaster.calendar_["frequency"],
        "rows": len(values),
        "interpolated": len(values) - int(series.y.count()),
        "exogenous": forecaster.exogenous_names_,
        "period": forecaster.period_,
        "lags": forecaster.lags_,
        "coverage": args.interval,
        "backtest": backtest and {key: backtest[key] for key in ("origins", "rmse", "mae")},
        "forecast": {"index": forecast.index.astype(str).tolist(), **forecast.to_dict("list")},
        "notes": table.notes,
    }
    if args.save:
        save(forecaster, args.save)
    if args.output:
        _write_forecast(args.output, forecast)
    if args.report:
        write_forecast_report(args.report, format_summary(summary), series.y, forecast)
    if args.json:
        print_json(summary)
        return
    facts, *tables = format_summary(summary)
    print_table(facts, text_column_count=2)
    for rows in filter(None, tables[: 1 if args.output else 2]):
        print()
        print_table(rows)
    for note in table.notes:
        print_message(note)


def _build_forecast(forecaster: Forecaster, series: SeriesTable, coverage: float) -> pd.DataFrame:
    """Return the columns forecast, lower and upper, indexed by date or by step."""
    import numpy as np
    import pandas as pd

    X = None if series.future_X is None else series.future_X[: forecaster.horizon]
    values = forecaster.predict(X)
    columns = np.column_stack([values, forecaster.predict_interval(X, coverage)])
    steps = pd.RangeIndex(1, len(values) + 1, name="step")
    index = values.index.rename("date") if forecaster.calendar_ else steps
    return pd.DataFrame(columns, index, ["forecast", "lower", "upper"])


def _write_forecast(path: Path, forecast: pd.DataFrame) -> None:
    import pyarrow as pa

    from fastelm.tabular.writers import write_table

    index = forecast.index
    if index.name == "date":
        index = index.date if index.is_normalized else index.astype(str)
    write_table(path, iter([pa.table({forecast.index.name: list(index), **forecast})]))


def format_summary(summary: dict[str, Any]) -> list[list[list[str]]]:
    """Return three text tables: the facts, the backtest (empty without one) and the forecast."""
    lags, backtest, forecast = summary["lags"], summary["backtest"], summary["forecast"]
    facts = {
        "series": f"{summary['target']}, {summary['rows']:,} values",
        "dates": summary["frequency"]
        and f"{summary['date_column']}, frequency {summary['frequency']}",
        "interpolated": summary["interpolated"] and f"{summary['interpolated']} missing values",
        "exogenous": ", ".join(summary["exogenous"]),
        "seasonality": f"period {summary['period']}" if summary["period"] > 1 else "none found",
        "lags": f"1 to {len(lags)}" if len(lags) == lags[-1] else ", ".join(map(str, lags)),
        "backtest": "" if backtest else "none: the series is too short for this horizon",
    }
    scores = []
    if backtest:
        scores = [[f"backtest, {len(backtest['origins'])} origins", "RMSE", "MAE"]]
        for name, label in METHOD_LABELS.items():
            scores.append([label, *(format_number(backtest[key][name]) for key in ("rmse", "mae"))])
    coverage = f"{100 * summary['coverage']:g}%"
    rows = [["", "forecast", f"{coverage} lower", f"{coverage} upper"]]
    for label, *values in zip(*forecast.values(), strict=True):
        rows.append([label, *map(format_number, values)])
    return [[[label, text] for label, text in facts.items() if text], scores, rows]
