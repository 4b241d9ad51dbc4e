"""Figures of a switching model."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from fastelm.plots.drawing import (
    MAX_LINE_POINTS,
    MAX_SCATTER_POINTS,
    draw_scatter,
    prepare_axes,
    subsample_indices,
    unwrap_model,
)


def fitted_models(
    model: Any, X: ArrayLike, y: ArrayLike, *, label: str | None = None, ax: Axes | None = None
) -> Axes:
    """Plot the rows, colored by the local model in which each has its largest membership.

    With one feature, the local models are drawn as curves. With more, the horizontal axis is the
    prediction of each row's local model.

    Parameters
    ----------
    model : FCRegressor, CHSFCRegressor or TableModel
        A fitted switching model.
    X : array-like of shape (n_samples, n_features)
    y : array-like of shape (n_samples,)
    label : str, default=None
        Name of the feature, if there is only one.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. By default a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> import numpy as np
    >>> from fastelm import FCRegressor, plots
    >>> X = np.linspace(0, 1, 80).reshape(-1, 1)
    >>> y = np.where(np.arange(80) % 2, 3 + X[:, 0], -X[:, 0])
    >>> model = FCRegressor(2, random_state=0).fit(X, y)
    >>> len(plots.fitted_models(model, X, y, ax=Figure().subplots()).lines)
    2
    """
    model, X = unwrap_model(model, X)
    y = np.ravel(y)
    rows = subsample_indices(len(y), MAX_SCATTER_POINTS)
    assignments = model.memberships(X, y)[rows].argmax(axis=1)
    predictions, x, y = model.predict_models(X)[rows], np.asarray(X)[rows], y[rows]
    has_one_feature = x.shape[1] == 1
    x_label = (label or "feature") if has_one_feature else "prediction of the row's model"
    ax = prepare_axes(ax, x_label, "actual")
    order = np.argsort(x[:, 0])
    for index, predicted in enumerate(predictions.T):
        abscissa, is_assigned = x[:, 0] if has_one_feature else predicted, assignments == index
        style = {"s": 10, "color": f"C{index}", "label": f"model {index + 1}"}
        draw_scatter(ax, abscissa[is_assigned], y[is_assigned], **style)
        if has_one_feature:
            ax.plot(x[order, 0], predicted[order], color=f"C{index}")
    if has_one_feature:
        margin = 0.1 * np.ptp(y) or 1  # a curve may diverge outside the range of its rows
        ax.set_ylim(y.min() - margin, y.max() + margin)
    ax.legend()
    return ax


def memberships(model: Any, X: ArrayLike, y: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """Plot each row's memberships as stacked areas, with the rows sorted by local model.

    Parameters
    ----------
    model : FCRegressor, CHSFCRegressor or TableModel
        A fitted switching model.
    X : array-like of shape (n_samples, n_features)
    y : array-like of shape (n_samples,)
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. By default a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> import numpy as np
    >>> from fastelm import FCRegressor, plots
    >>> X = np.linspace(0, 1, 80).reshape(-1, 1)
    >>> y = np.where(np.arange(80) % 2, 3 + X[:, 0], -X[:, 0])
    >>> model = FCRegressor(2, random_state=0).fit(X, y)
    >>> plots.memberships(model, X, y, ax=Figure().subplots()).get_legend_handles_labels()[1]
    ['model 1', 'model 2']
    """
    model, X = unwrap_model(model, X)
    values = model.memberships(X, y)
    values = values[np.lexsort((-values.max(axis=1), values.argmax(axis=1)))]
    rows = subsample_indices(len(values), MAX_LINE_POINTS)
    ax = prepare_axes(ax, "rows, sorted by model", "membership")
    labels = [f"model {index + 1}" for index in range(values.shape[1])]
    ax.stackplot(rows + 1, values[rows].T, labels=labels, step="mid")
    ax.set_ylim(0, 1)
    ax.margins(x=0)
    ax.legend(loc="lower left")
    return ax


def outliers(model: Any, X: ArrayLike, y: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """Plot the outlier score of each row. A subsample always includes the 400 highest scores.

    Parameters
    ----------
    model : FCRegressor, CHSFCRegressor or TableModel
        A fitted switching model.
    X : array-like of shape (n_samples, n_features)
    y : array-like of shape (n_samples,)
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. By default a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> import numpy as np
    >>> from fastelm import FCRegressor, plots
    >>> X = np.linspace(0, 1, 80).reshape(-1, 1)
    >>> y = np.where(np.arange(80) % 2, 3 + X[:, 0], -X[:, 0])
    >>> model = FCRegressor(2, random_state=0).fit(X, y)
    >>> plots.outliers(model, X, y, ax=Figure().subplots()).get_ylabel()
    'outlier score'
    """
    model, X = unwrap_model(model, X)
    scores = model.outlier_scores(X, y)
    highest_rows = np.argsort(scores)[-MAX_LINE_POINTS:]
    rows = np.union1d(subsample_indices(len(scores), MAX_SCATTER_POINTS), highest_rows)
    ax = prepare_axes(ax, "row", "outlier score")
    draw_scatter(ax, rows + 1, scores[rows])
    return ax
