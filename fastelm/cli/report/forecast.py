"""The report of `forecast`."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter

from fastelm.cli.report.page import Section, write_page
from fastelm.plots.drawing import MAX_SCATTER_POINTS, prepare_axes, subsample_indices

RECENT_HORIZON_COUNT, MIN_RECENT_LENGTH = 4, 36


def write_forecast_report(
    path: Path, tables: list[list[list[str]]], history: pd.Series, forecast: pd.DataFrame
) -> None:
    """Write the facts, backtest and forecast `tables`, and plots of both series, as HTML."""
    facts, scores, rows = tables
    if forecast.index.name == "step":
        history = history.set_axis(np.arange(1 - len(history), 1))
    recent = history.iloc[-max(RECENT_HORIZON_COUNT * len(forecast), MIN_RECENT_LENGTH) :]
    plots = [
        ("Recent history, forecast and interval", partial(_draw_forecast, recent, forecast)),
        ("The whole series", partial(_draw_forecast, history, forecast)),
    ]
    sections = [
        Section("Series", facts=facts, table=scores, plots=plots),
        Section("Forecast", table=rows),
    ]
    write_page(path, f"Forecast: {history.name}", sections)


def _draw_forecast(history: pd.Series, forecast: pd.DataFrame, ax: Axes) -> None:
    prepare_axes(ax, forecast.index.name, str(history.name))
    drawn = history.iloc[::-1].iloc[subsample_indices(len(history), MAX_SCATTER_POINTS)]
    ax.plot(drawn.index, drawn, linewidth=1, label="history")
    ax.plot(forecast.index, forecast["forecast"], "C1.-", markersize=3, label="forecast")
    bounds = forecast["lower"], forecast["upper"]
    ax.fill_between(forecast.index, *bounds, color="C1", alpha=0.25, linewidth=0, label="interval")
    if forecast.index.name == "date":
        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
    ax.legend()
