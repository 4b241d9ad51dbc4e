"""The report of `fit`."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from fastelm import plots
from fastelm.cli import summary_text
from fastelm.cli.estimators import MODELS
from fastelm.cli.report.page import Plot, Section, write_page
from fastelm.cli.summary import Summary
from fastelm.cli.terminal import format_names
from fastelm.plots.drawing import MAX_SCATTER_POINTS
from fastelm.plots.models import draw_importances
from fastelm.tabular.split import Split

MAX_PLOTTED_ROWS = 1_000_000
MAX_PLOTTED_TARGETS = 10


def write_fit_report(path: Path, summary: Summary, model: Any, split: Split) -> None:
    """Write the scores, the facts of `summary` and the figures of `model` as an HTML page."""
    tables = summary_text.format_score_tables(summary)
    sections = [
        Section(
            f"Scores: {target}" if len(tables) > 1 else "Scores", table=rows, text_column_count=2
        )
        for target, rows in tables.items()
    ]
    holdout_note = "The test rows had no part in the encoding, the scaling, the search or the fit."
    data_facts = summary_text.format_data_facts(summary)
    sections.append(Section("Data", holdout_note if split.test else "", facts=data_facts))
    sections.append(Section("Fit", facts=summary_text.format_model_facts(summary)))
    if coefficients := summary_text.format_coefficient_table(summary):
        sections.append(Section("Fitted models", table=coefficients))
    sections.append(Section("Figures", plots=_iterate_plots(summary, model, split)))
    targets = format_names(summary_text.get_targets(summary))
    write_page(path, f"{summary['label']}: {targets}", sections)


def _iterate_plots(summary: Summary, model: Any, split: Split) -> Iterator[Plot]:
    rows = (split.test or split.train).subsample(MAX_PLOTTED_ROWS)
    subset = "test rows" if split.test else "training rows"
    predicted = model.predict(rows.X)
    if summary["classes"]:
        yield f"Confusion matrix, {subset}", partial(plots.confusion, rows.y, predicted)
    else:
        for index, target in enumerate(summary_text.get_targets(summary)[:MAX_PLOTTED_TARGETS]):
            pair = [values.reshape(len(rows), -1)[:, index] for values in (rows.y, predicted)]
            subject = f"{target}, {subset}"
            yield f"Predicted against actual: {subject}", partial(plots.predicted_vs_actual, *pair)
            yield f"Row by row: {subject}", partial(plots.predictions_by_row, *pair)
            yield f"Residuals: {subject}", partial(plots.residuals, *pair)
    if importances := summary["importances"]:
        error_name = "error rate" if summary["classes"] else "RMSE"
        yield (
            f"Permutation importance, {subset}",
            partial(draw_importances, importances, error_name),
        )
    if summary["stages"]:
        yield "Convergence by stage", partial(plots.convergence, model)
    train = split.train.subsample(MAX_PLOTTED_ROWS)
    sample = train.subsample(MAX_SCATTER_POINTS)
    subset = "training rows" if len(sample) == len(train) else f"{len(sample):,} training rows"
    if MODELS[summary["model"]].is_switching:
        arguments, label = (model, sample.X, sample.y), split.encoding.names[0]
        yield f"Fitted models, {subset}", partial(plots.fitted_models, *arguments, label=label)
        yield f"Memberships, {subset}", partial(plots.memberships, *arguments)
        yield "Outliers, training rows", partial(plots.outliers, model, train.X, train.y)
    elif hasattr(model, "saturation"):
        yield f"Hidden-node saturation, {subset}", partial(plots.saturation, model, sample.X)
