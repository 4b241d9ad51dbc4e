"""Axes, text properties and subsampling that all figures share."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from matplotlib import font_manager, rcParams
from matplotlib.axes import Axes

from fastelm.tabular.table_model import TableModel

MAX_SCATTER_POINTS = 5000  # more points overplot, and are slow to render
MAX_LINE_POINTS = 400
MAX_TICK_LABELS = 25
MAX_LABEL_LENGTH = 24
CJK_FONTS = ("Noto Sans CJK SC", "Noto Sans CJK JP", "Microsoft YaHei", "PingFang SC", "SimHei")


def prepare_axes(ax: Axes | None, x_label: str, y_label: str) -> Axes:
    """Label `ax`, or the axes of a new figure. The labels are drawn as literal text."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    ax.set_xlabel(x_label, **get_literal_text_properties())
    ax.set_ylabel(y_label, **get_literal_text_properties())
    return ax


def get_literal_text_properties() -> dict[str, Any]:
    """Return properties for user-supplied text: no mathtext or TeX, and a CJK fallback font."""
    fonts = [*rcParams["font.family"], *_find_cjk_fonts()]
    return {"parse_math": False, "usetex": False, "fontfamily": fonts}


@cache
def _find_cjk_fonts() -> Sequence[str]:
    installed = font_manager.fontManager.get_font_names()
    return [name for name in CJK_FONTS if name in installed][:1]


def truncate_label(name: object) -> str:
    """Return `name` as printable text of at most `MAX_LABEL_LENGTH` characters."""
    text = "".join(c if c.isprintable() else " " for c in str(name))
    return text if len(text) <= MAX_LABEL_LENGTH else text[: MAX_LABEL_LENGTH - 1] + "…"


def unwrap_model(model: Any, X: Any) -> tuple[Any, Any]:
    """Return the estimator and its input, which a `TableModel` encodes first."""
    return (model.estimator, model.transform(X)) if isinstance(model, TableModel) else (model, X)


def subsample_indices(length: int, max_count: int) -> np.ndarray:
    """Return at most `max_count` evenly spaced indices of `range(length)`."""
    return np.arange(0, length, max(1, -(-length // max_count)))


def draw_scatter(ax: Axes, x: np.ndarray, y: np.ndarray, **style: Any) -> None:
    """Draw points; many points are smaller and rasterized, to keep vector output small."""
    is_dense = len(x) > MAX_LINE_POINTS
    style = {"s": 6 if is_dense else 14, "alpha": 0.6, "linewidths": 0} | style
    ax.scatter(x, y, rasterized=is_dense, **style)
