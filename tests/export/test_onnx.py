import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import NotFittedError

import fastelm
from fastelm.kernels.elm.activations import ACTIVATIONS
from tests.export.make_samples import fit_sample, make_rows

onnxruntime = pytest.importorskip("onnxruntime", reason="onnxruntime has no Python 3.15 wheel")
X, y = make_rows(200)


def run_graph(graph, X):
    onnx.checker.check_model(graph, full_check=True)
    return onnxruntime.InferenceSession(graph.SerializeToString()).run(["prediction"], {"X": X})[0]


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("targets", [y, np.column_stack([y, -1000 * y])], ids=["one", "two"])
def test_onnxruntime_agrees(activation, targets):
    raw = np.column_stack([X * 1000 + 1e9, np.full(len(X), 7.0)])
    model = fastelm.ELMRegressor(30, activation=activation, random_state=0).fit(raw, targets)
    expected = model.predict(raw)
    assert_allclose(
        run_graph(fastelm.to_onnx(model), raw), expected, atol=1e-8 * expected.std(), strict=True
    )


def test_linear_term_and_feature_bounds_are_exported():
    raw = X.copy()
    raw[3, 0] = 999_999
    model = fastelm.ELMRegressor(linear_term=True, random_state=0).fit(raw, y + 3 * X[:, 1])
    assert model.feature_bounds_ is not None
    assert_allclose(run_graph(fastelm.to_onnx(model), 5 * raw), model.predict(5 * raw), atol=1e-8)


def test_float32_rows():
    model, single = fit_sample("PSOELMRegressor", n_ensemble=2), X.astype(np.float32)
    actual = run_graph(fastelm.to_onnx(model, dtype=np.float32), single)
    assert_allclose(actual, model.predict(single).astype(np.float32), rtol=1e-6, strict=True)


def test_unsupported_models_are_rejected():
    with pytest.raises(TypeError, match="not ELMClassifier"):
        fastelm.to_onnx(fit_sample("ELMClassifier"))
    with pytest.raises(NotFittedError):
        fastelm.to_onnx(fastelm.ELMRegressor())
