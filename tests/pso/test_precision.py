"""Reduced precision: it is used only where it ranks particles as float64 does."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastelm.data.source import LocalSource
from fastelm.elm.precision import select_initial_precision
from fastelm.kernels.simd.target import AVX2
from tests.problems import make_nonlinear_data

X, y = make_nonlinear_data(20_000)


def test_auto_uses_low_precision_where_errors_match(build_model):
    auto, exact = (build_model(80, precision=p).fit(X, y) for p in ("auto", "float64"))
    assert auto.diagnostics_["precision"] != "float64"
    assert_allclose(auto.history_, exact.history_, rtol=0.01)


@pytest.mark.parametrize("activation", ["sigmoid", "relu"])
@pytest.mark.parametrize("precision", ["int8", "int16", "float32"])
def test_history_matches_float64(build_model, activation, precision):
    reduced, exact = (
        build_model(activation=activation, precision=p).fit(X, y) for p in (precision, "float64")
    )
    assert reduced.diagnostics_["precision"] == precision
    assert_allclose(reduced.history_, exact.history_, rtol=0.06 if precision == "int8" else 0.01)


@pytest.mark.parametrize(
    ("n_hidden", "activation", "has_int8_dot", "expected"),
    [
        (10, "tanh", True, "float64"),
        (50, "tanh", True, "float32"),
        (100, "tanh", True, "int16"),
        (128, "tanh", True, "int8"),
        (128, "tanh", False, "int16"),
        (128, "relu", True, "float32"),
    ],
)
def test_initial_precision(n_hidden, activation, has_int8_dot, expected, monkeypatch):
    monkeypatch.setattr("fastelm.elm.precision.TARGET", AVX2._replace(has_int8_dot=has_int8_dot))
    source = LocalSource.from_arrays(X, y[:, np.newaxis], None)
    assert select_initial_precision("auto", source, n_hidden, [activation]) == expected


def test_auto_escalates_from_int8_on_smooth_target(build_model):
    model = build_model(128).fit(X[:, :3], np.tanh(X[:, :3].sum(axis=1)))
    assert model.diagnostics_["precision"] != "int8"


def test_auto_escalates_to_float64_on_noise_free_target(build_model):
    features, target = X[:, :2], np.sin(X[:, 0]) + X[:, 1] ** 2
    auto, exact = (build_model(80, precision=p).fit(features, target) for p in ("auto", "float64"))
    assert auto.diagnostics_["precision"] == "float64"
    assert_array_equal(auto.predict(features), exact.predict(features))
