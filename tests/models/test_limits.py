"""Input beyond a limit is rejected within a cap on memory and CPU time."""

import subprocess
import sys

import pytest

pytest.importorskip("resource", reason="resource limits need a POSIX system")

SCRIPT = """
import resource, time
import numpy as np
from sklearn.model_selection import LeaveOneOut
from fastelm import ELMClassifier, ELMRegressor, PSOELMRegressor

X = np.random.default_rng(0).normal(size=(3000, 3))
ELMRegressor(n_jobs=1).fit(X, X[:, 0])  # compiles before the caps apply
cpu_seconds = int(time.process_time()) + 10
resource.setrlimit(resource.RLIMIT_CPU, (cpu_seconds, cpu_seconds))
resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
for model, X, y in [
    (PSOELMRegressor(cv=3000), X, X[:, 0]),
    (PSOELMRegressor(cv=LeaveOneOut()), X, X[:, 0]),
    (PSOELMRegressor(n_particles=10**9), X, X[:, 0]),
    (PSOELMRegressor(1000, n_particles=10**5), np.zeros((5, 10**5)), np.zeros(5)),
    (ELMRegressor(), X, np.broadcast_to(1.0, (3000, 10**6))),
    (ELMClassifier(), np.zeros((300_000, 1)), np.arange(300_000) // 3),
]:
    try:
        model.set_params(n_jobs=1).fit(X, y)
    except (ValueError, MemoryError) as error:
        print(error)
"""
EXPECTED_MESSAGES = [
    "maximum of 500 folds",
    "maximum of 500 folds",
    "'n_particles' parameter of PSOELMRegressor must be an int in the range [1, 100000]",
    "n_particles=100000 needs",
    "y has 1000000 targets, and the maximum is 20000",
    "y has 100000 classes, and the maximum is 5000",
]


def test_excess_folds_particles_targets_and_classes_are_rejected():
    process = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    for message, expected in zip(process.stdout.splitlines(), EXPECTED_MESSAGES, strict=True):
        assert expected in message
