import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal

from fastelm import kernels, reference
from fastelm.kernels.elm.activations import ACTIVATIONS
from fastelm.kernels.elm.layers import Layers
from fastelm.kernels.elm.predict import compute_outputs
from fastelm.kernels.staging.blocks import Scaling
from tests.kernels.edges import DTYPES, activations, around, depths, generators, heights, widths


@pytest.mark.parametrize("dtype", DTYPES)
@given(heights, depths, widths, activations, generators)
def test_hidden_matches_reference(dtype, n, d, width, activation, rng):
    X, layer = rng.normal(size=(n, d)).astype(dtype), rng.uniform(-1, 1, (d + 1, width))
    H = kernels.hidden(X, layer[:-1], layer[-1], activation)
    assert H.dtype == dtype
    expected = reference.hidden(X, layer[:-1], layer[-1], activation)
    assert_allclose(H, expected, rtol=0, atol=50 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activation_error_is_within_three_ulp(dtype, activation):
    large = np.geomspace(1e-30, 1e15 if activation == "rbf" else np.finfo(dtype).max / 2, 4000)
    z = np.concatenate([np.linspace(-50, 50, 20001), large, -large]).astype(dtype)[:, np.newaxis]
    W, b = np.full((1, 1), float(activation != "rbf")), np.zeros(1)
    error = np.abs(kernels.hidden(z, W, b, activation) - reference.hidden(z, W, b, activation))
    assert error.max() <= 3 * np.finfo(dtype).eps


@given(heights, depths, widths, around(2, 9), activations, generators)
def test_outputs_match_reference_and_stay_in_bounds(n, d, width, t, activation, rng):
    X, weights = rng.normal(5, 3, (n, d)), rng.uniform(-1, 1, (1, d + 1, width))
    coef, intercept = rng.normal(size=(t, width)), rng.normal(size=t)
    scaling, out = Scaling(np.full(d, 5.0), np.full(d, 3.0)), np.full((n + 2, t), 7.0)
    assert compute_outputs(X, scaling, Layers(weights, activation), coef, intercept, out[1:-1])
    H = reference.hidden((X - 5) / 3, weights[0, :-1], weights[0, -1], activation)
    assert_allclose(out[1:-1], H @ coef.T + intercept, atol=1e-12)
    assert (out[[0, -1]] == 7).all()


@pytest.mark.parametrize(
    "view",
    [
        np.asfortranarray,
        lambda X: np.repeat(X, 2, axis=1)[:, ::2],
        lambda X: X[::-1].copy()[::-1],
        lambda X: X.astype(">f8"),
        lambda X: X.astype(np.int16),
        lambda X: X.tolist(),
        lambda X: np.frombuffer(b"\0" + X.tobytes(), offset=1).reshape(X.shape),
    ],
)
def test_result_is_independent_of_input_layout(view):
    rng = np.random.default_rng(0)
    X, W, b = rng.integers(-3, 4, (40, 3)).astype(float), rng.normal(size=(3, 9)), np.ones(9)
    assert_array_equal(kernels.hidden(view(X), W, b), kernels.hidden(X, W, b))


@pytest.mark.parametrize(("n", "d", "width"), [(0, 2, 3), (4, 0, 3), (4, 2, 0)])
def test_empty_axes(n, d, width):
    H = kernels.hidden(np.ones((n, d)), np.ones((d, width)), np.zeros(width))
    assert_array_equal(H, np.full((n, width), 0.5))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": np.ones(3)}, "X has shape"),
        ({"X": np.full((2, 3), np.nan)}, "X contains NaN"),
        ({"X": np.ones((2, 3), complex)}, "real numbers"),
        ({"W": np.ones((4, 5))}, "W has shape"),
        ({"b": np.ones(4)}, "b has shape"),
        ({"b": np.full(5, np.inf)}, "b contains infinity"),
        ({"activation": "step"}, "activation must be one of"),
    ],
)
def test_invalid_arguments_raise(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        kernels.hidden(**{"X": np.ones((2, 3)), "W": np.ones((3, 5)), "b": np.ones(5)} | change)
