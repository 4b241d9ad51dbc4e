"""Kernel ELM against a 7 x 6 `GridSearchCV` over scikit-learn's `KernelRidge`.

python -m bench.kernel_elm [grid] [further] [large]
"""

from functools import partial
from time import perf_counter

import numpy as np
from sklearn.compose import TransformedTargetRegressor
from sklearn.kernel_approximation import Nystroem
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from bench.datasets.switching import load_regression_set
from bench.harness.command import run_benchmarks
from bench.harness.timing import measure_peak_megabytes
from fastelm import KernelELMRegressor

GRID = {"gamma": np.logspace(-3, 1, 7), "alpha": np.logspace(-5, 0, 6)}


def standardize(*steps):
    pipeline = make_pipeline(StandardScaler(), *steps)
    return TransformedTargetRegressor(pipeline, transformer=StandardScaler())


def load_split(name, training_row_count):
    X, y = load_regression_set(name)
    train, test = np.split(np.random.default_rng(0).permutation(len(y)), [training_row_count])
    return X[train], y[train], X[test[:5000]], y[test[:5000]]


def measure_fit(model, X, y, X_test, y_test):
    """Return the fit's duration in seconds, and the test RMSE."""
    start = perf_counter()
    model.fit(X, y)
    return perf_counter() - start, root_mean_squared_error(y_test, model.predict(X_test))


def compare_models(label, model, baseline, split):
    KernelELMRegressor().fit(split[0][:50], split[1][:50])  # compiles the kernels
    (seconds, error), (baseline_seconds, baseline_error) = (
        measure_fit(estimator, *split) for estimator in (model, baseline)
    )
    print(
        f"  {label:16}{seconds:6.1f} s against {baseline_seconds:5.1f} s "
        f"({baseline_seconds / seconds:4.1f}x), RMSE ratio {error / baseline_error:.3f}",
        flush=True,
    )


def compare_with_grid_search(*names):
    print("  2,000 rows. Target: 5x, at an RMSE ratio of at most 1")
    for name in names:
        baseline = standardize(GridSearchCV(KernelRidge(kernel="rbf"), GRID))
        compare_models(name, KernelELMRegressor(random_state=0), baseline, load_split(name, 2000))


def compare_nystrom():
    """40,000 rows of protein, against scikit-learn's Nystroem and Ridge at the same γ and α."""
    split, model = load_split("protein", 40_000), KernelELMRegressor(random_state=0)
    start, megabytes = perf_counter(), measure_peak_megabytes(partial(model.fit, *split[:2]))
    print(f"  with the search {perf_counter() - start:6.1f} s, peak memory {megabytes:.0f} MB")
    features = Nystroem(gamma=model.gamma_, n_components=2000, random_state=0)
    model.set_params(gamma=model.gamma_, alpha=model.alpha_)
    compare_models("fixed γ and α", model, standardize(features, Ridge(model.alpha_)), split)


if __name__ == "__main__":
    run_benchmarks(
        {
            "grid": lambda: compare_with_grid_search("kin8nm", "california", "power_plant"),
            "further": lambda: compare_with_grid_search("abalone", "protein", "bike_hourly"),
            "large": compare_nystrom,
        }
    )
