"""Scaling with threads, rows, targets, disk and workers: `python -m bench.scaling [NAME ...]`."""

import tempfile
import time
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
from sklearn.linear_model import RidgeCV

from bench.datasets.regression import SHAPES, make_synthetic
from bench.harness import jobs
from bench.harness.command import run_benchmarks
from bench.harness.timing import measure_interleaved, measure_peak_megabytes
from fastelm import ELMRegressor, PSOELMRegressor
from fastelm.cli.benchmark.cases import format_case_name
from fastelm.kernels.runtime import launch


def run_on_threads(count, run):
    with launch.limit_threads(count):
        run()


def measure_thread_scaling():
    """Two threads against one, on 5-fold fitness."""
    for name in ("medium", "tall", "big", "wide"):
        run = jobs.build_fitness_job(*SHAPES[name], particles=4 if name == "big" else 20).run
        one, two = measure_interleaved(
            *(partial(run_on_threads, count, run) for count in (1, 2)), rounds=6
        )
        print(f"{name:<7}{one / two:.2f}x")


def measure_row_scaling():
    """2,000,000 rows against 200,000."""
    for job in (
        partial(jobs.build_fitness_job, particles=4),
        jobs.build_elm_fit_job,
        jobs.build_elm_predict_job,
    ):
        small, large = measure_interleaved(
            *(job(n, 10, 70).run for n in (200_000, 2_000_000)), rounds=6
        )
        print(
            f"{format_case_name(partial(job)).partition('(')[0]:<12}{large / small:.1f}x the time"
        )


def measure_target_scaling():
    """1,500 targets against 150, on 3,000 x 10; then 2,000 targets against `RidgeCV`."""
    fits = [jobs.build_elm_fit_job(3_000, 10, 50, targets).run for targets in (150, 1_500, 2_000)]
    seconds = measure_interleaved(*fits, partial(RidgeCV().fit, *fits[2].args), rounds=4)
    small, large = map(measure_peak_megabytes, fits[:2])
    print(f"{seconds[1] / seconds[0]:.1f}x the time, {large / small:.1f}x the memory")
    print(f"2,000 targets: {seconds[2]:.3f} s, RidgeCV {seconds[3]:.3f} s")


def measure_serial_fraction():
    """The fraction of a fit on 500,000 x 20, L = 500, that runs outside the parallel loops."""
    X, y = make_synthetic(500_000, 20)
    run_on_pool, timestamps = launch.run_on_pool, []

    def run_timed(*arguments):
        timestamps.append(-time.perf_counter())
        failures = run_on_pool(*arguments)
        timestamps.append(time.perf_counter())
        return failures

    for model in (ELMRegressor(500), PSOELMRegressor(500, n_particles=30, n_iter=50)):
        PSOELMRegressor(500, n_iter=0, max_time=3).fit(X, y)  # loads the kernels
        timestamps.clear()
        with mock.patch.object(launch, "run_on_pool", run_timed):
            start = time.perf_counter()
            model.fit(X, y)
            fraction = 1 - sum(timestamps) / (time.perf_counter() - start)
            print(f"{type(model).__name__:<16}{fraction:.1%}")


def measure_memory_map():
    """A cached 4 GB file, 25,000,000 x 20, against the same rows in memory."""
    X, y = make_synthetic(1_000_000, 20)
    with tempfile.TemporaryDirectory() as directory:
        for name, array in {"X": X, "y": y}.items():
            np.save(Path(directory, name), np.concatenate([array] * 25))
        mapped = [np.load(Path(directory, f"{name}.npy"), mmap_mode="r") for name in "Xy"]
        loaded = [np.array(array) for array in mapped]
        for model in (ELMRegressor(random_state=0), PSOELMRegressor(random_state=0)):
            disk, memory = measure_interleaved(
                *(partial(model.fit, *data) for data in (mapped, loaded)), rounds=2
            )
            peak = measure_peak_megabytes(partial(model.fit, *mapped))
            name = type(model).__name__
            print(f"{name:<16}{disk:.1f} s, {memory / disk:.0%} of the rate, {peak:.0f} MB")


def measure_cluster():
    """Two one-thread workers against two local threads: 1,000,000 x 20, L = 200, every row."""
    import dask.array as da
    from distributed import Client

    X, y = make_synthetic(1_000_000, 20)
    settings = {"n_iter": 2, "search_rows": None, "polish": False, "random_state": 0, "n_jobs": 2}
    fit = PSOELMRegressor(200, **settings).fit
    with Client(n_workers=2, threads_per_worker=1, dashboard_address="127.0.0.1:0"):
        distributed_arrays = [da.from_array(array, chunks=125_000).persist() for array in (X, y)]
        local, remote = measure_interleaved(
            partial(fit, X, y), partial(fit, *distributed_arrays), rounds=2
        )
    print(f"{remote:.1f} s, {local / remote:.0%} of the local rate")


if __name__ == "__main__":
    run_benchmarks(
        {
            "threads": measure_thread_scaling,
            "rows": measure_row_scaling,
            "targets": measure_target_scaling,
            "serial_share": measure_serial_fraction,
            "memory_map": measure_memory_map,
            "cluster": measure_cluster,
        }
    )
