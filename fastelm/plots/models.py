"""Figures of a model's search, hidden layer and features."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import ArrayLike

from fastelm.importance import Importances, compute_permutation_importances
from fastelm.plots.drawing import (
    MAX_TICK_LABELS,
    get_literal_text_properties,
    prepare_axes,
    truncate_label,
    unwrap_model,
)
from fastelm.tabular.table_model import TableModel


def convergence(model: Any, *, ax: Axes | None = None) -> Axes:
    """Plot the validation error of the search and of the polish, beside that of a plain ELM.

    Parameters
    ----------
    model : PSOELMRegressor, PSOELMClassifier or TableModel
        A fitted model.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. By default a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> import numpy as np
    >>> from fastelm import PSOELMRegressor, plots
    >>> X = np.random.default_rng(0).uniform(-1, 1, (100, 2))
    >>> model = PSOELMRegressor(10, n_iter=3, random_state=0).fit(X, np.sin(3 * X[:, 1]))
    >>> plots.convergence(model, ax=Figure().subplots()).get_ylabel()
    'validation RMSE'
    """
    model = model.estimator if isinstance(model, TableModel) else model
    search_label = "swarm" if model.search == "pso" else "search"
    ax = prepare_axes(ax, "iteration", f"validation {model.metric.upper()}")
    ax.axhline(model.scores_["elm"], color="grey", linestyle="--", label="plain ELM")
    if "linear" in model.scores_:
        ax.axhline(model.scores_["linear"], color="grey", linestyle=":", label="linear")
    ax.plot(model.history_, label=search_label)
    if step_count := len(model.polish_history_):
        steps = len(model.history_) - 1 + np.arange(step_count)
        ax.plot(steps, model.polish_history_, label="polish")
        ax.set_xlabel(f"{search_label} iteration, then polish step")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend()
    return ax


def saturation(model: Any, X: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """Plot the fraction of the rows on which each hidden node is saturated.

    Parameters
    ----------
    model : estimator or TableModel
        A fitted model with a `saturation` method.
    X : array-like of shape (n_samples, n_features)
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. By default a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> import numpy as np
    >>> from fastelm import ELMRegressor, plots
    >>> X = np.random.default_rng(0).uniform(-1, 1, (100, 2))
    >>> model = ELMRegressor(10, random_state=0).fit(X, np.sin(3 * X[:, 1]))
    >>> plots.saturation(model, X, ax=Figure().subplots()).get_ylabel()
    'rows saturated'
    """
    model, X = unwrap_model(model, X)
    fractions = np.sort(model.saturation(X))[::-1]
    ax = prepare_axes(ax, "hidden node, most saturated first", "rows saturated")
    ax.stairs(fractions, np.arange(len(fractions) + 1), fill=True)
    ax.set(xlim=(0, len(fractions)), ylim=(0, 1))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    return ax


def importance(
    model: Any,
    X: Any,
    y: ArrayLike,
    *,
    features: Mapping[str, slice] | None = None,
    random_state: int = 0,
    ax: Axes | None = None,
) -> Axes:
    """Plot permutation importances: the increase in error when one feature is shuffled.

    Parameters
    ----------
    model : estimator or TableModel
        A fitted regressor or classifier.
    X : array-like of shape (n_samples, n_features)
        Rows that were not used in the fit.
    y : array-like of shape (n_samples,) or (n_samples, n_targets)
    features : mapping of str to slice, default=None
        Named groups of columns that are shuffled together, such as a one-hot encoded feature.
        By default each column is a group.
    random_state : int, default=0
        Seed of the permutations.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. By default a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> import numpy as np
    >>> from fastelm import ELMRegressor, plots
    >>> X = np.random.default_rng(0).uniform(-1, 1, (100, 2))
    >>> model = ELMRegressor(20, random_state=0).fit(X, np.sin(3 * X[:, 1]))
    >>> ax = plots.importance(model, X, np.sin(3 * X[:, 1]), ax=Figure().subplots())
    >>> ax.get_yticklabels()[-1].get_text()  # the most important feature is at the top
    'x2'
    """
    if isinstance(model, TableModel):
        features = features or model.encoding.slices
    model, X = unwrap_model(model, X)
    importances = compute_permutation_importances(model, X, y, features, random_state)
    return draw_importances(importances, "error rate" if hasattr(model, "classes_") else "RMSE", ax)


def draw_importances(importances: Importances, error_name: str, ax: Axes | None) -> Axes:
    """Draw the largest of `importances` as horizontal bars."""
    names = sorted(importances, key=lambda name: importances[name]["mean"])[-MAX_TICK_LABELS:]
    ax = prepare_axes(ax, f"increase in {error_name} when shuffled", "")
    means, stds = ([importances[name][key] for name in names] for key in ("mean", "std"))
    ax.barh(range(len(names)), means, xerr=stds, ecolor="grey")
    ax.set_ymargin(max(0.02, 2.5 / len(names) - 0.5))  # limits the thickness of one or two bars
    labels = list(map(truncate_label, names))
    ax.set_yticks(range(len(names)), labels, **get_literal_text_properties())
    return ax
