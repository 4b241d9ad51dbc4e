"""The report of `compare`."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator

from fastelm.cli import comparison_table
from fastelm.cli.report.page import Plot, Section, write_page
from fastelm.cli.scoring import SCORE_LABELS
from fastelm.cli.summary import Summary
from fastelm.cli.summary_text import format_data_facts, get_targets
from fastelm.cli.terminal import format_names
from fastelm.plots.drawing import prepare_axes

MAX_LINEAR_AXIS_RATIO = 30  # positive values that span more than this get a logarithmic axis


def write_comparison_report(path: Path, comparison: Summary) -> None:
    """Write the table, box plots, convergence curves, and CSV and LaTeX source as an HTML page."""
    rows = comparison_table.format_comparison_rows(comparison)
    sections = [
        Section("Scores", comparison_table.format_caption(comparison), table=rows),
        Section("Data", facts=format_data_facts(comparison)),
        Section("Figures", plots=_iterate_plots(comparison)),
        Section("CSV", source=comparison_table.format_csv(comparison)),
        Section("LaTeX", source=comparison_table.format_latex(comparison)),
    ]
    write_page(path, f"Comparison: {format_names(get_targets(comparison))}", sections)


def _iterate_plots(comparison: Summary) -> Iterator[Plot]:
    results = comparison["models"].values()
    score_labels = {
        key: f"test {SCORE_LABELS[key]}"
        for key in comparison_table.get_score_keys(comparison)
        if all(np.isfinite(result[key]) for result in results)
    }
    for key, axis_label in (score_labels | {"seconds": "fit seconds"}).items():
        values = [(result["label"], [run[key] for run in result["runs"]]) for result in results]
        yield f"Box plot of {axis_label}", partial(_draw_box_plot, values, axis_label)
    error_label = f"validation {comparison['metric'].upper()}"
    for key, stage, step_label in (
        ("history", "search", "iteration"),
        ("polish_history", "gradient polish", "polish step"),
    ):
        curves = [
            (result["label"], histories)
            for result in results
            if (histories := [run[key] for run in result["runs"] if len(run.get(key, ()))])
        ]
        if curves:
            caption = f"Convergence of the {stage}: median and range over runs"
            yield caption, partial(_draw_convergence, curves, step_label, error_label)


def _draw_box_plot(values: list[tuple[str, list[float]]], axis_label: str, ax: Axes) -> None:
    labels, samples = zip(*values, strict=True)
    prepare_axes(ax, axis_label, "")
    ax.boxplot(samples, tick_labels=labels, orientation="horizontal", showfliers=False)
    for position, sample in enumerate(samples, 1):
        ax.scatter(sample, np.full(len(sample), position), s=12, color="C0", alpha=0.6, zorder=3)
    if 0 < MAX_LINEAR_AXIS_RATIO * np.min(samples) < np.max(samples):
        ax.set_xscale("log")
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        ax.xaxis.set_major_formatter("{x:g}")
        ax.minorticks_off()
    ax.tick_params(axis="y", labelsize="small")
    ax.invert_yaxis()


def _draw_convergence(
    curves: list[tuple[str, list[np.ndarray]]], x_label: str, y_label: str, ax: Axes
) -> None:
    prepare_axes(ax, x_label, y_label)
    for index, (label, histories) in enumerate(curves):
        length = max(map(len, histories))  # a run that stopped early keeps its last value
        errors = np.array([np.pad(run, (0, length - len(run)), "edge") for run in histories])
        low, median, high = np.quantile(errors, [0, 0.5, 1], axis=0)
        # Two models can share one search; the dashes keep the lower curve visible.
        ax.plot(median, color=f"C{index}", linestyle=("-", "--", "-.")[index % 3], label=label)
        ax.fill_between(range(length), low, high, color=f"C{index}", alpha=0.12, linewidth=0)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend()
