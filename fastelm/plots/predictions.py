"""Figures of predictions against actual values."""

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from sklearn.metrics import confusion_matrix

from fastelm.plots.drawing import (
    MAX_LINE_POINTS,
    MAX_SCATTER_POINTS,
    MAX_TICK_LABELS,
    draw_scatter,
    get_literal_text_properties,
    prepare_axes,
    subsample_indices,
    truncate_label,
)


def predicted_vs_actual(y: ArrayLike, predicted: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """Plot predictions against actual values: a scatter plot, or its density above 5,000 rows.

    Parameters
    ----------
    y, predicted : array-like of shape (n_samples,)
        Actual and predicted values of one target.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. By default a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from fastelm import plots
    >>> ax = plots.predicted_vs_actual([1, 2, 3], [1.1, 1.9, 3.2], ax=Figure().subplots())
    >>> ax.get_xlabel(), ax.get_ylabel()
    ('actual', 'predicted')
    """
    y, predicted = _check_single_target(y, predicted)
    ax = prepare_axes(ax, "actual", "predicted")
    _draw_scatter_or_density(ax, y, predicted)
    ax.axline((y[0], y[0]), slope=1, color="grey", linestyle="--")
    return ax


def predictions_by_row(y: ArrayLike, predicted: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """Plot actual and predicted values in row order, on at most 400 evenly spaced rows.

    Parameters
    ----------
    y, predicted : array-like of shape (n_samples,)
        Actual and predicted values of one target.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. By default a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from fastelm import plots
    >>> ax = plots.predictions_by_row([1, 2, 3], [1.1, 1.9, 3.2], ax=Figure().subplots())
    >>> [line.get_label() for line in ax.lines]
    ['actual', 'predicted']
    """
    y, predicted = _check_single_target(y, predicted)
    rows = subsample_indices(len(y), MAX_LINE_POINTS)
    x_label = "row" if len(rows) == len(y) else f"row (one in {rows[1]:,} shown)"
    ax = prepare_axes(ax, x_label, "value")
    ax.plot(rows + 1, y[rows], linewidth=1, label="actual")
    ax.plot(rows + 1, predicted[rows], linewidth=1, alpha=0.85, label="predicted")
    ax.legend(ncols=2, loc="lower right", bbox_to_anchor=(1, 1), frameon=False, borderaxespad=0)
    return ax


def residuals(y: ArrayLike, predicted: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """Plot the residuals, actual minus predicted, against the predictions.

    Parameters
    ----------
    y, predicted : array-like of shape (n_samples,)
        Actual and predicted values of one target.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. By default a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from fastelm import plots
    >>> ax = plots.residuals([1, 2], [1.5, 2], ax=Figure().subplots())
    >>> ax.collections[0].get_offsets().tolist()
    [[1.5, -0.5], [2.0, 0.0]]
    """
    y, predicted = _check_single_target(y, predicted)
    ax = prepare_axes(ax, "predicted", "actual − predicted")
    _draw_scatter_or_density(ax, predicted, y - predicted)
    ax.axhline(0, color="grey", linestyle="--")
    return ax


def confusion(y: ArrayLike, predicted: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """Plot the confusion matrix: row counts by actual and predicted class.

    Parameters
    ----------
    y, predicted : array-like of shape (n_samples,)
        Actual and predicted class labels.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. By default a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from fastelm import plots
    >>> ax = plots.confusion(["a", "a", "b"], ["a", "b", "b"], ax=Figure().subplots())
    >>> ax.images[0].get_array().tolist()
    [[1, 1], [0, 1]]
    """
    labels = np.union1d(y, predicted)
    counts = confusion_matrix(y, predicted, labels=labels)
    ax = prepare_axes(ax, "predicted", "actual")
    ax.imshow(counts, cmap="Blues", aspect="auto", interpolation="nearest")
    if len(labels) <= MAX_TICK_LABELS:
        names, properties = list(map(truncate_label, labels)), get_literal_text_properties()
        rotation = 90 if len("".join(names)) > 40 else 0
        ax.set_xticks(range(len(labels)), names, rotation=rotation, **properties)
        ax.set_yticks(range(len(labels)), names, **properties)
        for row, column in np.argwhere(counts):
            count = counts[row, column]
            color = "white" if count > counts.max() / 2 else "black"
            ax.text(column, row, str(count), color=color, ha="center", va="center", size="small")
    return ax


def _check_single_target(y: ArrayLike, predicted: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    y, predicted = (np.atleast_1d(np.squeeze(np.asarray(a, float))) for a in (y, predicted))
    if y.ndim != 1 or y.shape != predicted.shape or not len(y):
        raise ValueError(
            "y and predicted must hold one target and have the same, non-zero length; "
            f"got shapes {y.shape} and {predicted.shape}"
        )
    return y, predicted


def _draw_scatter_or_density(ax: Axes, x: np.ndarray, y: np.ndarray) -> None:
    if len(x) <= MAX_SCATTER_POINTS:
        draw_scatter(ax, x, y)
    else:
        bins = ax.hexbin(x, y, gridsize=70, bins="log", mincnt=1, linewidths=0.1, rasterized=True)
        ax.figure.colorbar(bins, ax=ax, label="rows")
