"""Time PSO-ELM fits with whichever fastelm is on the path, through public names only.

Reads a pickled list of (parameters, X, y, X_test, y_test) from stdin, and prints each fit's
[seconds, test RMSE] as JSON. The kernels are compiled before the first timed fit.
"""

import json
import pickle
import sys
import time

import numpy as np

from fastelm import PSOELMRegressor


def compile_kernels():
    X = np.random.default_rng(0).normal(size=(12_000, 5))
    y = X[:, 0] * X[:, 1] + X[::-1, 2]
    for precision in ("auto", "int16", "float32", "float64"):
        model = PSOELMRegressor(128, n_particles=2, n_iter=1, precision=precision, verbose=False)
        model.set_params(callback=lambda progress: progress.step > 10).fit(X, y).predict(X)


def measure_fit(parameters, X, y, X_test, y_test):
    start = time.perf_counter()
    model = PSOELMRegressor(**parameters, verbose=False).fit(X, y)
    seconds = time.perf_counter() - start
    return seconds, np.sqrt(np.mean((model.predict(X_test) - y_test) ** 2))


if __name__ == "__main__":
    fits = pickle.load(sys.stdin.buffer)
    compile_kernels()
    print(json.dumps([measure_fit(*fit) for fit in fits]))
