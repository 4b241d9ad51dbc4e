"""The cases of the regression gate: each kernel and each estimator."""

from functools import partial
from typing import Any

import fastelm
from fastelm.cli.benchmark import workloads


def format_case_name(case: partial[Any]) -> str:
    """Format `partial(build_NAME_call, *arguments)` as "NAME(arguments)"."""
    name = case.func.__name__.removeprefix("build_").rpartition("_")[0]
    options = (f"{key}={value}" for key, value in case.keywords.items())
    return f"{name}({', '.join([*map(str, case.args), *options])})"


_KERNEL_CASES = [
    partial(workloads.build_fitness_call, 800, 5, 50, particles=20, folds=5),
    partial(workloads.build_fitness_call, 20_000, 20, 100, particles=2, folds=1),
    partial(workloads.build_fitness_call, 20_000, 20, 100, particles=2, folds=5),
    partial(workloads.build_fitness_call, 200_000, 8, 50, particles=2, folds=5),
    partial(workloads.build_fitness_call, 30_000, 20, 500, particles=2, folds=5),
    partial(workloads.build_fitness_call, 20_000, 200, 200, particles=2, folds=5),
    partial(
        workloads.build_fitness_call, 20_000, 20, 100, particles=4, form="float32", metric="mae"
    ),
    partial(workloads.build_hidden_call, 5_000, 20, 100),
    partial(workloads.build_ridge_solve_call, 500),
    partial(workloads.build_memberships_call, 100_000, 3),
    partial(workloads.build_elm_fit_call, 100_000, 20, 100),
    partial(workloads.build_elm_predict_call, 100_000, 20, 100),
    partial(workloads.build_elm_predict_call, 1, 20, 100),
    partial(workloads.build_stream_call, 30, 100, 10, 100),
]
_ESTIMATOR_CASES = [
    partial(workloads.build_fit_call, "ELMClassifier", 50_000, 10, 100),
    partial(workloads.build_fit_call, "PSOELMRegressor", 4_000, 8, n_iter=10, polish=False),
    partial(workloads.build_fit_call, "PSOELMRegressor", 4_000, 8, 150, n_iter=2, polish=False),
    partial(workloads.build_fit_call, "PSOELMRegressor", 2_000, 8, n_iter=0),
    partial(workloads.build_fit_call, "PSOELMClassifier", 1_000, 8, n_iter=5),
    partial(workloads.build_fit_call, "AutoELMRegressor", 1_000, 8),
    partial(workloads.build_fit_call, "AutoELMRegressor", 4_000, 8, method="predict"),
    partial(workloads.build_fit_call, "KernelELMRegressor", 500, 8),
    partial(workloads.build_fit_call, "FCRegressor", 100_000, 10, 3),
    partial(workloads.build_fit_call, "FCRegressor", 100_000, 10, 3, method="predict"),
    partial(workloads.build_fit_call, "CascadedHiddenSpace", 20_000, 20),
    partial(workloads.build_fit_call, "CHSFCRegressor", 2_000, 8),
]
# An older revision lacks some estimators.
_AVAILABLE_CASES = [case for case in _ESTIMATOR_CASES if case.args[0] in fastelm.__all__]
CASES = {format_case_name(case): case for case in _KERNEL_CASES + _AVAILABLE_CASES}
