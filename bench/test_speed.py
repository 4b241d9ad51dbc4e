"""Every kernel and estimator under pytest-benchmark: `pytest bench --benchmark-json=FILE`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import r2_score

from bench.harness.jobs import build_fitness_job
from bench.harness.timing import measure_peak_megabytes
from fastelm import kernels, reference
from fastelm.cli.benchmark import workloads
from fastelm.cli.benchmark.cases import CASES

FITNESS_CASES = [name for name in CASES if CASES[name].func is workloads.build_fitness_call]


def check_result(case, call, result):
    """Check a kernel against its reference, and a model against the data that it was given."""
    name = call.func.__name__
    if call.func is getattr(kernels, name, None):
        assert_allclose(result, getattr(reference, name)(*call.args, **call.keywords), 1e-3, 1e-9)
    elif case.func is workloads.build_elm_predict_call:
        model = call.func.__self__
        inputs = (call.args[0] - model.feature_mean_) / model.feature_scale_
        H = reference.hidden(inputs, model.input_weights_, model.biases_, model.activation_)
        assert_allclose(result, H @ model.output_weights_ + model.intercept_, atol=1e-9)
    elif name == "predict":
        assert r2_score(workloads.make_synthetic(*call.args[0].shape)[1], result) > 0.1
    elif hasattr(result, "transform"):
        components = result.transform(call.args[0])
        assert np.linalg.matrix_rank(components) == components.shape[1]
    else:  # above a constant prediction: R² of 0, or the frequency of the largest class
        X, y = call.args[:2]
        constant_score = np.bincount(y).max() / len(y) if hasattr(result, "classes_") else 0
        assert result.score(X, y) > constant_score + 0.05


@pytest.mark.parametrize("name", CASES)
def test_speed(benchmark, name):
    call = CASES[name]()
    call()  # compiles the kernels
    if benchmark.enabled:
        benchmark.extra_info["peak_megabytes"] = measure_peak_megabytes(call)
    benchmark.group = name
    check_result(CASES[name], call, benchmark(call))


@pytest.mark.parametrize("name", FITNESS_CASES)
def test_tuned_numpy(benchmark, name):
    job = build_fitness_job(*CASES[name].args, **CASES[name].keywords)
    benchmark.group = name
    assert benchmark(job.baseline) == pytest.approx(job.run(), rel=1e-3)
