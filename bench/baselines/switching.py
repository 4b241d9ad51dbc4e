"""Baselines for the switching models: naive NumPy, tuned NumPy, and R's flexmix."""

import os
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from joblib import cpu_count
from scipy.special import softmax
from sklearn.decomposition import PCA

POOL = ThreadPoolExecutor(cpu_count())
FLEXMIX_SCRIPT = """
suppressMessages(library(flexmix))
arguments <- commandArgs(TRUE)
n <- as.integer(arguments[2]); c <- as.integer(arguments[3])
values <- readBin(arguments[1], "double", file.size(arguments[1]) / 8)
rows <- as.data.frame(matrix(values, n, byrow=TRUE))
measure_fit <- function(steps) {
    set.seed(1)
    control <- list(iter.max=steps, tolerance=0, minprior=0)
    elapsed <- system.time(fit <- flexmix(V1 ~ ., rows, k=c, control=control))[["elapsed"]]
    c(elapsed, fit@iter)
}
invisible(measure_fit(2)); difference <- measure_fit(22) - measure_fit(2)
cat(difference[1] / difference[2])
"""


def run_naive_iteration(A, y, betas, m=2.0):
    """Run the published formulas as vectorized NumPy, on A = [1, X]."""
    errors = (y[:, np.newaxis] - A @ betas.T) ** 2 + 1e-300
    affinities = errors ** (-1 / (m - 1))
    memberships = (affinities / affinities.sum(axis=1, keepdims=True)) ** m
    weighted = [A.T * model_weights for model_weights in memberships.T]
    return np.array([np.linalg.solve(B @ A, B @ y) for B in weighted]), (memberships * errors).sum()


def fit_naive(X, y, c, start_count=10):
    """Return the best objective of the random starts, each run to fastelm's default tolerance."""
    A, rng, objectives = np.column_stack([np.ones(len(X)), X]), np.random.default_rng(0), []
    for _ in range(start_count):
        betas, previous = rng.normal(size=(c, A.shape[1])), np.inf
        for _ in range(1000):
            betas, value = run_naive_iteration(A, y, betas)
            if previous - value < 1e-8 * value:
                break
            previous = value
        objectives.append(value)
    return min(objectives)


def build_tuned_blocks(X, y):
    """Return [y, 1, X] transposed, in cache-sized blocks. This copy is not timed."""
    A = np.column_stack([y, np.ones(len(X)), X]).astype(np.float64)
    step = max(60_000 // A.shape[1], 1000)
    return [np.ascontiguousarray(A[start : start + step].T) for start in range(0, len(A), step)]


def run_tuned_iteration(blocks, coefficients, m, weights=1.0, mapper=map):
    """Work in place, with symmetric products. `mapper` may be a thread pool's `map`."""

    def compute_block_sums(A):
        errors = coefficients @ A
        errors *= errors
        memberships = 1 / errors if m == 2 else errors ** (-1 / (m - 1))
        memberships /= memberships.sum(axis=0)
        roots = memberships if m == 2 else memberships ** (m / 2)
        roots *= weights
        scaled = np.empty_like(A)
        grams = [np.multiply(A, root, out=scaled) @ scaled.T for root in roots]
        return np.array(grams), np.einsum("ij,ij,ij->", roots, roots, errors)

    grams, value = map(sum, zip(*mapper(compute_block_sums, blocks), strict=True))
    return np.linalg.solve(grams[:, 1:, 1:], grams[:, 1:, :1]), value


def predict_naive(X, experts, gate):
    outputs = np.vstack([experts[:, 1:], gate[:, 1:]]) @ np.asarray(X).T
    outputs += np.r_[experts[:, 0], gate[:, 0]][:, np.newaxis]
    return np.einsum("ij,ij->j", softmax(outputs[len(gate) :], axis=0), outputs[: len(gate)])


def fit_naive_cascade(X, n_hidden, n_layers, p):
    rng, Z = np.random.default_rng(0), np.empty((len(X), 0))
    X = (X - X.mean(axis=0)) / (4 * X.std(axis=0))
    for _ in range(n_layers):
        width = n_hidden // n_layers
        H = 1 / (1 + np.exp(-(X @ rng.random((X.shape[1], width)) + rng.uniform(0.5, 1, width))))
        Z = PCA(p).fit_transform(np.hstack([Z, H]))
    return Z


def measure_flexmix_iteration(X, y, c):
    """Return the seconds per iteration, from a short and a long run; None without R or flexmix."""
    with tempfile.TemporaryDirectory() as directory:
        np.column_stack([y, X]).tofile(path := os.path.join(directory, "rows"))
        command = ["Rscript", "-", path, str(len(y)), str(c)]
        try:
            process = subprocess.run(
                command, input=FLEXMIX_SCRIPT, text=True, capture_output=True, check=True
            )
        except OSError, subprocess.CalledProcessError:
            return None
    return float(process.stdout)
