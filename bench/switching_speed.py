"""The switching models' speed, each measurement beside its target.

python -m bench.switching_speed [iteration] [cascade] [whole] [sweep] [fits] [threads] [predict]
"""

from functools import partial
from time import thread_time
from unittest import mock

import numpy as np
import pandas as pd
from scipy.stats import gmean
from sklearn.linear_model import Ridge
from threadpoolctl import threadpool_limits

from bench.baselines import switching as baselines
from bench.datasets.switching import make_linear_mixture
from bench.harness.command import run_benchmarks
from bench.harness.timing import measure_interleaved, measure_peak_megabytes
from fastelm import CascadedHiddenSpace, CHSFCRegressor, FCRegressor
from fastelm.data.scaling import compute_scaling
from fastelm.data.source import LocalSource
from fastelm.kernels.runtime import launch
from fastelm.kernels.runtime.launch import limit_threads
from fastelm.switching.alternation import Objective, run_iteration
from fastelm.switching.sampling import FullRows

LAYOUTS = {"C": np.asarray, "Fortran": np.asfortranarray, "float32": np.float32}
SWEEP = [  # n, d, c, m, layout of X, weights
    (50, 1, 2, 2.0, "C", False),
    (1000, 3, 4, 2.0, "C", False),
    (1000, 40, 2, 1.5, "C", False),
    (100_000, 1, 2, 2.0, "C", False),
    (100_000, 10, 3, 3.0, "C", False),
    (100_000, 10, 3, 2.0, "C", True),
    (100_000, 10, 3, 2.0, "Fortran", False),
    (100_000, 10, 3, 2.0, "float32", False),
    (100_000, 10, 20, 1.5, "C", False),
    (50_000, 63, 5, 2.0, "C", False),
    (20_000, 300, 2, 2.0, "Fortran", False),
    (10_000, 200, 20, 2.0, "C", False),
    (10_000, 700, 2, 2.0, "C", False),
    (5_000_000, 4, 3, 2.0, "C", False),
]


def measure_seconds(function, budget=0.5):
    function()  # this may compile
    return measure_interleaved(function, rounds=2, budget=budget / 2)[0]


def print_comparison(label, actual, baseline, target):
    print(
        f"  {label:48}{1e3 * actual:10.3f} ms {1e3 * baseline:10.3f} ms "
        f"{baseline / actual:7.2f}x  {target}"
    )


def draw_coefficients(c, d):
    return np.column_stack([-np.ones(c), np.random.default_rng(0).normal(size=(c, d + 1))])


def build_iteration(X, y, c, m=2.0, weights=None):
    source = LocalSource.from_arrays(X, y, weights)
    rows = FullRows(source.selections[0], compute_scaling(source))
    coefficients = draw_coefficients(c, X.shape[1])[np.newaxis]
    return partial(run_iteration, rows, Objective(m, None, 0.0), coefficients)


def measure_naive_iteration(X, y, c):
    A, betas = np.column_stack([np.ones(len(X)), X]), draw_coefficients(c, X.shape[1])[:, 1:]
    return measure_seconds(partial(baselines.run_naive_iteration, A, y, betas))


def measure_tuned_iteration(X, y, c, m):
    """Return the faster of threaded BLAS and a thread pool over blocks, without sample weights."""
    run = partial(
        baselines.run_tuned_iteration,
        baselines.build_tuned_blocks(X, y),
        draw_coefficients(c, X.shape[1]),
        m,
    )
    with threadpool_limits(1, "blas"):
        pooled = measure_seconds(partial(run, mapper=baselines.POOL.map), 0.2)
    return min(pooled, measure_seconds(run, 0.2))


def benchmark_iteration():
    print("One iteration at 100,000 x 10, c = 3")
    X, y, _ = make_linear_mixture(100_000, 10, 3, seed=0)
    actual = measure_seconds(build_iteration(X, y, 3))
    print_comparison("naive NumPy", actual, measure_naive_iteration(X, y, 3), "target 15x")
    print_comparison("tuned NumPy", actual, measure_tuned_iteration(X, y, 3, 2.0), "target 1x")
    if flexmix := baselines.measure_flexmix_iteration(X, y, 3):
        print_comparison("flexmix", actual, flexmix, "target 100x")
    else:
        print("  flexmix: skipped, as R or the package is absent")


def benchmark_cascade():
    print("The cascade at 200,000 x 20, L = 500, f = 5, against NumPy with scikit-learn's PCA")
    X = np.random.default_rng(0).normal(size=(200_000, 20))
    for p in 10, 68:
        actual = partial(CascadedHiddenSpace(n_components=p, verbose=False).fit_transform, X)
        baseline = partial(baselines.fit_naive_cascade, X, 500, 5, p)
        print_comparison(
            f"p = {p}", measure_seconds(actual), measure_seconds(baseline), "target 4x"
        )
        print(
            f"    peak memory {measure_peak_megabytes(actual):.0f} MB; "
            f"Z has {8e-6 * len(X) * p:.0f}"
        )


def build_default_fit(X, y, c):
    return partial(FCRegressor(c, verbose=False, random_state=0).fit, X, y)


def benchmark_whole():
    print("A whole default fit at 1,000,000 x 10, c = 3, against 10 NumPy iterations")
    for label, noise in ("distinct planes", 0.1), ("overlapping planes", 3.0):
        X, y, _ = make_linear_mixture(1_000_000, 10, 3, seed=0, noise=noise)
        print_comparison(
            label,
            measure_seconds(build_default_fit(X, y, 3)),
            10 * measure_naive_iteration(X, y, 3),
            "target 1x",
        )


def benchmark_sweep():
    print("One iteration against tuned NumPy")
    ratios = []
    for n, d, c, m, layout, is_weighted in SWEEP:
        X, y, _ = make_linear_mixture(n, d, c, seed=0)
        weights = np.linspace(1, 2, n) if is_weighted else None
        actual = measure_seconds(build_iteration(LAYOUTS[layout](X), y, c, m, weights), 0.3)
        ratios.append((baseline := measure_tuned_iteration(X, y, c, m)) / actual)
        label = f"{n:,} x {d}, c = {c}, m = {m:g}, {layout}{', weights' * is_weighted}"
        print_comparison(label, actual, baseline, "target 1x")
    print(f"  geometric mean {gmean(ratios):.2f}x  target 2.5x")


def benchmark_fits():
    print("A whole default fit, gate included, against ten NumPy starts without one")
    for n, d, c in (50, 1, 2), (1000, 3, 4), (2000, 100, 2), (2000, 2, 20), (20_000, 10, 3):
        X, y, _ = make_linear_mixture(n, d, c, seed=0)
        actual = build_default_fit(pd.DataFrame(X), y, c)
        baseline = partial(baselines.fit_naive, X, y, c)
        print_comparison(
            f"{n:,} x {d}, c = {c}, DataFrame",
            measure_seconds(actual),
            measure_seconds(baseline, 0),
            "target 1x",
        )


def measure_serial_fraction(function):
    """Return the fraction of the CPU time that is spent outside parallel launches."""
    durations = []

    def run_without_pool(run_tasks, thread_count):
        start = thread_time()
        run_tasks(False)
        durations.append(thread_time() - start)

    with mock.patch.object(launch, "run_on_pool", run_without_pool):
        start = thread_time()
        function()
        return 1 - sum(durations) / (thread_time() - start)


def benchmark_threads():
    print("Two threads against one")
    X, y, _ = make_linear_mixture(5_000_000, 10, 3, seed=0)
    wide, cascade_rows = make_linear_mixture(20_000, 300, 3, seed=0)[:2], X[:200_000]
    model = FCRegressor(3, verbose=False, random_state=0)
    transformer = CascadedHiddenSpace(verbose=False)
    one_pass, wide_pass = build_iteration(X, y, 3), build_iteration(*wide, 3)

    def run_limited(function, n_jobs):
        with limit_threads(n_jobs):
            function()

    for label, run in {
        "iteration, 5,000,000 x 10": partial(run_limited, one_pass),
        "iteration, 20,000 x 300": partial(run_limited, wide_pass),
        "whole fit, 5,000,000 x 10": lambda n_jobs: model.set_params(n_jobs=n_jobs).fit(X, y),
        "predict, 5,000,000 x 10": lambda n_jobs: model.set_params(n_jobs=n_jobs).predict(X),
        "cascade, 200,000 x 10": lambda n_jobs: transformer.set_params(n_jobs=n_jobs).fit(
            cascade_rows
        ),
    }.items():
        run(2)  # this may compile
        durations = measure_interleaved(partial(run, 2), partial(run, 1), rounds=3, budget=0.3)
        serial_fraction = measure_serial_fraction(partial(run, 2))
        print_comparison(label, *durations, f"target 1.7x; {serial_fraction:.1%} serial")
    print("Ten times the rows against eleven times the time")
    tenth = measure_seconds(build_default_fit(X[:500_000], y[:500_000], 3))
    print_comparison(
        "whole fit, 5,000,000 x 10",
        measure_seconds(build_default_fit(X, y, 3)),
        11 * tenth,
        "target 1x",
    )


def benchmark_predict():
    print("predict on one row against Ridge.predict")
    X, y, _ = make_linear_mixture(2000, 10, 3, seed=0)
    ridge = measure_seconds(partial(Ridge().fit(X, y).predict, X[:1]))
    for model in FCRegressor(3), FCRegressor(3, gate="centres"), CHSFCRegressor(3):
        actual = partial(model.set_params(verbose=False).fit(X, y).predict, X[:1])
        print_comparison(
            f"{type(model).__name__}, {model.gate}", measure_seconds(actual), ridge, "target 1x"
        )
    print("predict against NumPy")
    for n, d, c in (1_000_000, 1, 2), (1_000_000, 10, 3), (100_000, 5, 20), (50_000, 300, 2):
        X, y, _ = make_linear_mixture(n, d, c, seed=0)
        model = FCRegressor(c, n_init=1, tol=1, verbose=False).fit(X[:2000], y[:2000])
        for layout in "C", "Fortran":
            rows = LAYOUTS[layout](X)
            baseline = measure_seconds(
                partial(baselines.predict_naive, rows, model.experts_, model.gate_)
            )
            actual = measure_seconds(partial(model.predict, rows))
            print_comparison(f"{n:,} x {d}, c = {c}, {layout}", actual, baseline, "target 1x")


if __name__ == "__main__":
    print(f"{'':50}{'fastelm':>13} {'baseline':>13}")
    run_benchmarks(
        {
            "iteration": benchmark_iteration,
            "cascade": benchmark_cascade,
            "whole": benchmark_whole,
            "sweep": benchmark_sweep,
            "fits": benchmark_fits,
            "threads": benchmark_threads,
            "predict": benchmark_predict,
        }
    )
