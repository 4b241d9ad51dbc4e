"""The speed and test error of PSO-ELM's search: `python -m bench.search [NAME ...]`.

If FASTELM_BASELINE names a checkout of another revision, the timed jobs run there too.
"""

import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
from sklearn.model_selection import train_test_split

from bench.datasets.regression import load_public_sets, make_synthetic
from bench.harness.command import run_benchmarks
from bench.harness.timing import compute_geometric_mean
from fastelm import PSOELMRegressor
from fastelm.pso.optimizers import OPTIMIZERS

ROOT = Path(__file__).parents[1]
SMALL_SET_ROW_COUNT = 2000


def run_fits(directory, fits):
    """Return each fit's seconds and test RMSE, with the package in `directory`."""
    worker = subprocess.run(
        [sys.executable, "-P", ROOT / "bench" / "harness" / "fit_worker.py"],
        input=pickle.dumps(fits),
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": str(directory)},
        check=True,
    )
    return np.array(json.loads(worker.stdout))


def compare_revisions(fits_by_name):
    """Print the mean time and test RMSE of each list of fits, and their ratios to the baseline."""
    fits = [fit for group in fits_by_name.values() for fit in group]
    boundaries = np.cumsum([len(group) for group in fits_by_name.values()])[:-1]
    directories = [ROOT, *filter(None, [os.environ.get("FASTELM_BASELINE")])]
    means = np.array(
        [
            [group.mean(axis=0) for group in np.split(run_fits(directory, fits), boundaries)]
            for directory in directories
        ]
    )
    for name, row in zip(fits_by_name, means.swapaxes(0, 1), strict=True):
        cells = (f"{seconds:8.3f} s, RMSE {error:<10.4g}" for seconds, error in row)
        print(f"{name:<16}" + " baseline ".join(cells))
    seconds = means[..., 0].sum(axis=1)
    print(f"total {seconds[0]:.2f} s")
    if len(directories) > 1:
        ratios = means[0, :, 1] / means[1, :, 1]
        print(
            f"{seconds[1] / seconds[0]:.2f}x the baseline's speed; RMSE ratio: geometric mean "
            f"{compute_geometric_mean(ratios):.3f}, maximum {ratios.max():.3f}"
        )


def split_rows(X, y, seed):
    X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.2, random_state=seed)
    return X_train, y_train, X_test, y_test


def measure_large_job(**parameters):
    """500,000 x 20, 500 nodes, 30 particles, 50 iterations, 5 folds."""
    parameters |= {"n_hidden": 500, "n_particles": 30, "n_iter": 50, "random_state": 0}
    rows = *make_synthetic(500_000, 20), *make_synthetic(50_000, 20, seed=1)
    compare_revisions({"large job": [(parameters, *rows)]})


def measure_large_job_without_polish():
    """The large job with polish=False."""
    measure_large_job(polish=False)


def measure_regression_sets():
    """Default fits on 80/20 splits: ten of each small public set, and two of the others."""
    fits_by_name = {}
    for name, X, y in load_public_sets():
        seeds = range(10 if len(y) < SMALL_SET_ROW_COUNT else 2)
        fits_by_name[name] = [({"random_state": seed}, *split_rows(X, y, seed)) for seed in seeds]
    compare_revisions(fits_by_name)


def compare_optimizers():
    """Test RMSE over that of search="random", with 620 evaluations each and no polish."""
    print(f"{'':<16}" + "".join(f"{search:>8}" for search in OPTIMIZERS))
    ratios = []
    for name, X, y in load_public_sets():
        errors = np.zeros(len(OPTIMIZERS))
        for seed in range(5 if len(y) < SMALL_SET_ROW_COUNT else 1):
            X_train, y_train, X_test, y_test = split_rows(X, y, seed)
            for index, search in enumerate(OPTIMIZERS):
                model = PSOELMRegressor(search=search, polish=False, random_state=seed)
                predicted = model.set_params(verbose=False).fit(X_train, y_train).predict(X_test)
                errors[index] += np.sqrt(np.mean((predicted - y_test) ** 2))
        ratios.append(errors / errors[list(OPTIMIZERS).index("random")])
        print(f"{name:<16}" + "".join(f"{ratio:8.3f}" for ratio in ratios[-1]), flush=True)
    means = map(compute_geometric_mean, np.transpose(ratios))
    print(f"{'geometric mean':<16}" + "".join(f"{mean:8.3f}" for mean in means))


if __name__ == "__main__":
    run_benchmarks(
        {
            "large_job": measure_large_job,
            "large_job_without_polish": measure_large_job_without_polish,
            "regression_sets": measure_regression_sets,
            "optimizers": compare_optimizers,
        }
    )
