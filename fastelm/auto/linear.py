"""The linear term of AutoELM, on numeric columns that may contain NaN."""

from typing import NamedTuple

import numpy as np

from fastelm.data.extreme_values import compute_robust_scaling
from fastelm.data.fold_selection import FoldStrategy
from fastelm.data.folds import FoldAssignment
from fastelm.data.source import LocalSource
from fastelm.elm.linear_term import LinearTerm, fit_linear_term
from fastelm.kernels.elm.fitness import FoldMatrices
from fastelm.kernels.runtime.buffers import Floats, Integers
from fastelm.kernels.training.table_network import compute_linear_outputs


class LinearModel(NamedTuple):
    """clip(x - center, bounds)·weightsᵀ + intercept, where a missing x is its center."""

    center: Floats
    bounds: Floats  # (2, features); infinite unless the training rows had extreme cells
    weights: Floats  # (targets, features)
    intercept: Floats

    def predict(self, values: Floats) -> Floats:
        return compute_linear_outputs(values, *self[:3]) + self.intercept


def fit_linear_model(
    values: Floats,
    is_numeric: Floats,
    y: Floats,
    weights: Floats,
    folds: Integers,
    strategy: FoldStrategy,
) -> tuple[LinearModel, list[LinearModel]]:
    """Return the ridge regression on all rows, and the one without each fold."""
    (n, d), fold_count = values.shape, int(folds.max()) + 1
    present_counts = n - np.isnan(values).sum(axis=0)
    center = np.nan_to_num(np.sort(values, axis=0)[present_counts // 2, np.arange(d)])
    centered = np.where(is_numeric & ~np.isnan(values), values - center, 0.0)
    source = LocalSource.from_arrays(centered, y.astype(np.float64), weights)
    clipped_source, scaling, found_bounds = compute_robust_scaling(source)
    bounds = np.repeat([[-np.inf], [np.inf]], d, axis=1) if found_bounds is None else found_bounds
    assignment = FoldAssignment(folds, FoldMatrices.k_fold(fold_count, fold_count))
    term = fit_linear_term(clipped_source, scaling, assignment, strategy)

    def convert_term(term: LinearTerm) -> LinearModel:
        slopes = term.coef[:, 1:] * scaling.scale[d:, np.newaxis] / scaling.scale[:d]
        return LinearModel(center, bounds, slopes, term.predict(np.zeros((1, d)))[0])

    return convert_term(term), list(map(convert_term, term.refit(clipped_source, assignment)))
