"""The cost of short kernel calls: python -m bench.kernel_calls."""

import timeit

import numpy as np
from numba import njit

from bench.harness.command import run_benchmarks
from fastelm.kernels import swarm_fitness

SHAPES = [
    (200, 5, 20),
    (1000, 8, 10),
    (1000, 8, 50),
    (5000, 10, 50),
    (5000, 10, 200),
    (20_000, 50, 20),
]
PARTICLE_COUNT = 30


@njit
def score_particles(X, y, positions, n_hidden, folds):
    return swarm_fitness(X, y, positions, n_hidden=n_hidden, folds=folds, alpha=1.0)


def measure_microseconds(function, *arguments):
    function(*arguments)
    return 1e6 * min(timeit.repeat(lambda: function(*arguments), number=1, repeat=20))


def compare_with_batch():
    """Microseconds for one particle a call, and the ratio to its share of a batch of 30."""
    rng = np.random.default_rng(0)
    print(f"{'n x d, L':<18}{'batch':>8}{'Python':>16}{'@njit':>16}")
    for n, d, n_hidden in SHAPES:
        X, folds = rng.normal(size=(n, d)), np.arange(n) % 5
        positions = rng.uniform(-1, 1, (PARTICLE_COUNT, (d + 1) * n_hidden))
        batch = (X, np.sin(X[:, 0]), positions, n_hidden, folds)
        single = (*batch[:2], positions[:1], *batch[3:])
        share = measure_microseconds(score_particles.py_func, *batch) / PARTICLE_COUNT
        times = [
            measure_microseconds(f, *single) for f in (score_particles.py_func, score_particles)
        ]
        cells = "".join(f"{time:>9.0f} {time / share:>5.2f}x" for time in times)
        print(f"{f'{n} x {d}, {n_hidden}':<18}{share:>8.0f}{cells}")


if __name__ == "__main__":
    run_benchmarks({"one_particle": compare_with_batch})
