"""Figures of a fitted model. Each function draws on `ax`, or a new figure, and returns the axes."""

try:
    from fastelm.plots.models import convergence, importance, saturation
    from fastelm.plots.predictions import (
        confusion,
        predicted_vs_actual,
        predictions_by_row,
        residuals,
    )
    from fastelm.plots.switching import fitted_models, memberships, outliers
except ModuleNotFoundError as error:
    message = 'fastelm.plots requires matplotlib: pip install "fastelm[cli]"'
    raise ModuleNotFoundError(message, name=error.name) from error

__all__ = [
    "confusion",
    "convergence",
    "fitted_models",
    "importance",
    "memberships",
    "outliers",
    "predicted_vs_actual",
    "predictions_by_row",
    "residuals",
    "saturation",
]
