"""A complete Kernel ELM fit: search γ and α on row samples of doubling size, then solve."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from fastelm.data.duplicates import find_duplicate_groups
from fastelm.data.fold_selection import select_default_folds
from fastelm.data.folds import FoldAssignment
from fastelm.data.sampling import RowSample, gather_rows, sample_source
from fastelm.data.source import LocalSource
from fastelm.kernel_elm.exact import ExactProblem, ExactSolution
from fastelm.kernel_elm.functions import Kernel, KernelExpansion
from fastelm.kernel_elm.nystrom import NystromProblem
from fastelm.kernel_elm.search import (
    Point,
    SearchSpace,
    scan_gammas,
    search_along_valley,
    search_nested,
    select_alpha,
)
from fastelm.kernels.runtime.buffers import Floats, Integers
from fastelm.kernels.runtime.memory import check_memory_available
from fastelm.kernels.staging.blocks import Scaling
from fastelm.progress import log_duration

MAX_EXACT_ROWS = 4000
CENTER_COUNT = 2000  # of the Nyström approximation
MAX_SCAN_ROWS, MAX_NESTED_ROWS, MAX_NYSTROM_SEARCH_ROWS = 500, 2000, 16_000


class KernelSettings(NamedTuple):
    """A `gamma` or `alpha` of None is selected by validation."""

    kernel_name: str
    degree: int
    gamma: float | None
    alpha: float | None


class KernelResult(NamedTuple):
    """A fit on standardized columns."""

    expansion: KernelExpansion
    alpha: float
    solver: str
    fold_strategy: str
    rows: RowSample  # all, or a sample
    predict_out_of_fold: Callable[[], Floats]  # on `rows`


def standardize_rows(rows: RowSample, scaling: Scaling) -> RowSample:
    (mean, scale), d = scaling, rows.X.shape[1]
    X = np.subtract(rows.X, mean[:d], order="C") / scale[:d]
    return rows._replace(X=X, y=(rows.y - mean[d:]) / scale[d:])


def merge_duplicates(rows: RowSample) -> tuple[RowSample, Integers]:
    """Merge rows with equal features, and return each original row's index among the merged.

    One row with their total weight and mean target gives the same fit, and is left out as a whole.
    """
    groups = find_duplicate_groups(rows.X)
    if groups is None:
        return rows, np.arange(len(rows.X))
    weights, first_indices = np.bincount(groups, rows.weights), np.unique(groups, True)[1]
    y = np.zeros((len(weights), rows.y.shape[1]))
    np.add.at(y, groups, rows.y * (rows.weights / weights[groups])[:, np.newaxis])
    return RowSample(rows.X[first_indices], y, weights, rows.row_indices[first_indices]), groups


def search_exact(
    rows: RowSample, folds: FoldAssignment | None, space: SearchSpace, rng: np.random.Generator
) -> Point:
    """Scan γ on a small sample, and refine on each larger one: twice the rows cost eight times."""
    order, point = rng.permutation(len(rows.X)), None
    for halvings in range(max(math.ceil(math.log2(len(order) / MAX_SCAN_ROWS)), 0), -1, -1):
        indices = np.sort(order[: len(order) >> halvings])
        problem = ExactProblem(RowSample(*(array[indices] for array in rows)), folds)
        with log_duration(f"Kernel ELM search on {len(indices):,} rows"):
            start = point or scan_gammas(problem.compute_error, space)
            search = search_nested if len(indices) <= MAX_NESTED_ROWS else search_along_valley
            point = search(problem.compute_error, space, start)
    assert point is not None
    return point


def solve_exact(problem: ExactProblem, kernel: Kernel, alpha: float) -> tuple[ExactSolution, float]:
    """Return the solution and its α, which is raised until the system is positive definite."""
    while True:
        try:
            return problem.solve(kernel, alpha), alpha
        except np.linalg.LinAlgError:
            largest = problem.matrix.diagonal().max()
            if not alpha < largest < math.inf:
                raise ValueError(
                    f"The kernel overflows with gamma={kernel.gamma} and degree={kernel.degree}"
                ) from None
            alpha = max(10 * alpha, 1e-15 * largest)


def fit_kernel_elm(
    source: LocalSource, scaling: Scaling, settings: KernelSettings, seed: int
) -> KernelResult:
    """Fit exactly on up to `MAX_EXACT_ROWS` rows, and on `CENTER_COUNT` centers above that."""
    n, d = source.row_count, source.feature_count
    byte_count = 8 * min(n, MAX_EXACT_ROWS) * 6 * (d + source.target_count)
    check_memory_available(byte_count, f"Kernel ELM on {d:,} features", "Use fewer features")
    folds, strategy = select_default_folds(source, CENTER_COUNT)
    is_exact, is_searched = n <= MAX_EXACT_ROWS, None in settings
    sample = sample_source(source, folds, n if is_exact else CENTER_COUNT, seed)
    rows = standardize_rows(gather_rows(sample), scaling)
    merged, groups = merge_duplicates(rows)
    space, point = SearchSpace(*settings, d, len(merged.X), float(merged.weights.mean())), Point()
    exact_folds = folds if strategy == "contiguous" else None
    if is_searched:
        point = search_exact(merged, exact_folds, space, np.random.default_rng(seed))
    if is_exact:
        solution, alpha = solve_exact(
            ExactProblem(merged, exact_folds), *space.get_parameters(point)
        )
        return KernelResult(
            solution.get_expansion(),
            alpha,
            "exact",
            strategy if exact_folds else "leave-one-out",
            rows,
            lambda: solution.predict_out_of_fold()[groups],
        )
    # The origin and the unit vectors span every linear function, so that fit is exact too.
    is_spanned = settings.kernel_name == "linear" and d < CENTER_COUNT
    candidates = np.eye(d + 1, d) if is_spanned else merged.X
    sample = sample_source(source, folds, MAX_NYSTROM_SEARCH_ROWS, seed)
    assert isinstance(sample, LocalSource)
    problem = NystromProblem(sample, scaling, folds, candidates)
    if settings.gamma is None:
        with log_duration(f"Kernel ELM search on {sample.row_count:,} rows"):
            point = search_along_valley(problem.compute_error, space, point)
    with log_duration(f"Kernel ELM on {n:,} rows and up to {len(candidates):,} centers"):
        problem = NystromProblem(source, scaling, folds, candidates)
        if settings.alpha is None:
            point, _ = select_alpha(problem.compute_error, space, point)
        kernel, alpha = space.get_parameters(point)
        expansion = problem.solve(kernel, alpha)
    predict_out_of_fold = partial(problem.predict_out_of_fold, kernel, alpha, rows)
    return KernelResult(expansion, alpha, "nystrom", strategy, rows, predict_out_of_fold)
