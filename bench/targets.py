"""The headline figures: `python -m bench.targets [NAME ...]`. Absent libraries are skipped."""

import contextlib
import importlib.util
import io
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from itertools import product

import numpy as np
from sklearn.base import clone
from sklearn.linear_model import Ridge

from bench.baselines import naive_numpy
from bench.datasets.regression import SHAPES, make_synthetic
from bench.harness import jobs
from bench.harness.command import run_benchmarks
from bench.harness.timing import (
    compute_geometric_mean,
    measure_interleaved,
    measure_peak_megabytes,
    measure_seconds,
)
from fastelm import ELMRegressor, PSOELMRegressor
from fastelm.cli.benchmark import workloads


def compute_rmse(predicted, y):
    return np.sqrt(np.mean((np.ravel(predicted) - y) ** 2))


def check_installed(*libraries):
    missing = [name for name in libraries if importlib.util.find_spec(name) is None]
    if missing:
        print("skipped: install", ", ".join(missing))
    return not missing


def build_naive_fitness_call(keywords):
    arguments = (
        keywords["X"],
        keywords["y"],
        keywords["positions"][0],
        keywords["n_hidden"],
        keywords["folds"],
    )
    return partial(naive_numpy.fitness, *arguments)


def measure_fitness():
    """One particle's fitness, in float64."""
    square = np.ones((3000, 3000))
    for folds in (1, 5):
        ratios = []
        for name, (n, d, width) in SHAPES.items():
            particle_count = 4 if name == "big" else 20
            job = jobs.build_fitness_job(n, d, width, particles=particle_count, folds=folds)
            job.run()
            baselines = (build_naive_fitness_call(job.run.keywords), lambda: square @ square.copy())
            own, tuned, naive, gemm = measure_interleaved(*job, *baselines) / (
                particle_count,
                particle_count,
                1,
                1,
            )
            ratios.append(tuned / own)
            flop_count = n * (
                2 * (d + 1) * width + (width + 2) * (width + 3) * (0.8 if folds == 1 else 1)
            )
            print(
                f"{name:<7}{folds} fold {own * 1e3:8.3f} ms {tuned / own:5.2f}x tuned NumPy "
                f"{naive / own:5.1f}x naive NumPy {flop_count / own / 1e9:4.0f} GFLOP/s "
                f"(dgemm {2 * len(square) ** 3 / gemm / 1e9:.0f})"
            )
        print(f"geometric mean {compute_geometric_mean(ratios):.2f}x tuned NumPy")


def measure_precisions():
    """A whole fit on the big shape in int16 and float32: the swarm alone, then with the polish."""
    n, d, width = SHAPES["big"]
    (X, y), test = make_synthetic(n, d), make_synthetic(50_000, d, seed=1)
    for polish, precision in product((False, True), ("int16", "float32")):
        model = PSOELMRegressor(width, precision=precision, polish=polish, random_state=0)
        clone(model).set_params(n_iter=0, max_time=1).fit(X[:999], y[:999])  # loads the kernels
        seconds = measure_seconds(partial(model.fit, X, y))
        error = compute_rmse(model.predict(test[0]), test[1])
        print(f"{polish=} {precision:<8}{seconds:5.1f} s, RMSE {error:.4f}", flush=True)


def compare_elm_libraries():
    """ELMRegressor on 200,000 x 20."""
    if not check_installed("hpelm", "skelm"):
        return
    import hpelm
    import skelm

    X, y = make_synthetic(200_000, 20)
    for width in (100, 500):
        own, scikit_elm, fitted = ELMRegressor(width), skelm.ELMRegressor(1e-3, n_neurons=width), []

        def fit_hpelm(width=width, fitted=fitted):
            fitted[:] = [hpelm.ELM(20, 1)]
            fitted[0].add_neurons(width, "sigm")
            fitted[0].train(X, y, "r")

        with contextlib.redirect_stdout(io.StringIO()):
            fits = measure_interleaved(
                partial(own.fit, X, y), fit_hpelm, partial(scikit_elm.fit, X, y)
            )
        predictions = measure_interleaved(
            *(partial(model.predict, X) for model in (own, fitted[0], scikit_elm))
        )
        for method, (seconds, hpelm_seconds, skelm_seconds) in {
            "fit": fits,
            "predict": predictions,
        }.items():
            print(
                f"L={width} {method:<8}{seconds * 1e3:7.1f} ms "
                f"{hpelm_seconds / seconds:5.1f}x hpelm "
                f"{skelm_seconds / seconds:5.1f}x scikit-elm"
            )


def compare_intelelm():
    """A default fit against intelelm's 20 particles and 30 iterations."""
    if not check_installed("intelelm"):
        return
    from intelelm import MhaElmRegressor

    for name in ("small", "medium"):
        n, d, width = SHAPES[name]
        (X, y), (X_test, y_test) = make_synthetic(n, d), make_synthetic(5000, d, seed=1)
        swarm = {"optim": "OriginalPSO", "optim_params": {"epoch": 30, "pop_size": 20}}
        baseline = MhaElmRegressor(
            (width,), "sigmoid", obj_name="RMSE", **swarm, lb=-1.0, ub=1.0, seed=0, verbose=False
        )
        model = PSOELMRegressor(width, random_state=0, verbose=False).fit(X, y)
        seconds, baseline_seconds = measure_interleaved(
            partial(model.fit, X, y), partial(baseline.fit, X, y), rounds=2
        )
        errors = (compute_rmse(fitted.predict(X_test), y_test) for fitted in (model, baseline))
        print(
            f"{name:<7}{seconds:6.3f} s {baseline_seconds / seconds:5.1f}x;",
            "RMSE {:.3f} against {:.3f}".format(*errors),
        )


def compare_pyoselm():
    """Chunks of 100 x 10 at L = 100, each learned and predicted."""
    if not check_installed("pyoselm"):
        return
    from pyoselm import OSELMRegressor

    X, y = make_synthetic(20_000, 10)

    def run_baseline():
        model = OSELMRegressor(100, activation_func="sigmoid", use_woodbury=True)
        for rows, targets in zip(np.split(X, 200), np.split(y, 200), strict=True):
            model.partial_fit(rows, targets).predict(rows)

    own, baseline = (
        measure_interleaved(workloads.build_stream_call(200, 100, 10, 100), run_baseline) / 200
    )
    print(f"{own * 1e3:.2f} ms a chunk, {baseline / own:.1f}x pyoselm")


def measure_single_row_prediction():
    """predict on one row of 20 features, L = 100."""
    X, y = make_synthetic(1000, 20)
    own, ridge = measure_interleaved(
        *(partial(m.fit(X, y).predict, X[:1]) for m in (ELMRegressor(100), Ridge()))
    )
    print(f"{own * 1e6:.0f} µs; Ridge {ridge * 1e6:.0f} µs")


def measure_memory():
    """Peak allocation beyond the input, on 1,000,000 x 20 at L = 500."""
    X, y = make_synthetic(1_000_000, 20)
    ELMRegressor().fit(X[:99], y[:99])
    peak = measure_peak_megabytes(partial(ELMRegressor(500).fit, X, y))
    print(f"{peak:.0f} MB; X has {X.nbytes / 1e6:.0f} MB")


def measure_compilation():
    """A first PSO-ELM fit that uses two precisions, and the same in a second process."""
    code = """
import time, numpy as np
from fastelm import PSOELMRegressor
X, times = np.random.default_rng(0).normal(size=(9000, 20)), []
for _ in range(2):
    start = time.perf_counter()
    PSOELMRegressor(100, n_iter=1, random_state=0).fit(X, X[:, 0] ** 2 + X[::-1, 1]).predict(X)
    times.append(time.perf_counter() - start)
print(f"{times[0] - times[1]:.1f} s more than a warm fit")
"""
    with tempfile.TemporaryDirectory() as directory:
        for _ in range(2):
            environment = os.environ | {"NUMBA_CACHE_DIR": directory}
            subprocess.run([sys.executable, "-c", code], env=environment, check=True)


def measure_large_job(*variants):
    """500,000 x 20, L = 500, 30 particles, 50 iterations, 5 folds."""
    keywords = workloads.build_fitness_call(500_000, 20, 500, particles=1).keywords
    X, y, (X_test, y_test) = keywords["X"], keywords["y"], make_synthetic(50_000, 20, seed=1)
    naive = min(measure_seconds(build_naive_fitness_call(keywords)) for _ in range(2)) * 30 * 50
    print(f"naive NumPy: {naive / 3600:.1f} h, extrapolated from the faster of two particles")
    for settings in variants or ({"polish": False}, {}):
        model = PSOELMRegressor(500, n_particles=30, n_iter=50, random_state=0, **settings)
        start = time.perf_counter()
        peak = measure_peak_megabytes(partial(model.fit, X, y))
        seconds, error = time.perf_counter() - start, compute_rmse(model.predict(X_test), y_test)
        print(
            f"{settings}: {seconds:.0f} s, {naive / seconds:.0f}x, {peak:.0f} MB, RMSE {error:.4f}"
        )


def measure_large_job_on_all_rows():
    """The large job without a row sample."""
    measure_large_job({"polish": False, "search_rows": None})


if __name__ == "__main__":
    run_benchmarks(
        {
            "fitness": measure_fitness,
            "elm_peers": compare_elm_libraries,
            "pso_peer": compare_intelelm,
            "stream_peer": compare_pyoselm,
            "one_row": measure_single_row_prediction,
            "precisions": measure_precisions,
            "memory": measure_memory,
            "compiling": measure_compilation,
            "large_job": measure_large_job,
            "large_job_on_all_rows": measure_large_job_on_all_rows,
        }
    )
