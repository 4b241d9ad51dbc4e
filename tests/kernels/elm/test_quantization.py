import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numba import njit
from numpy.testing import assert_allclose, assert_array_equal

from fastelm import reference
from fastelm.kernels.elm import quantization
from fastelm.kernels.elm.activations import ACTIVATIONS, apply_activation
from fastelm.kernels.elm.gram import compute_segment_grams
from fastelm.kernels.elm.layers import Layers
from fastelm.kernels.elm.quantization import MAX_LEVELS, is_quantizable
from fastelm.kernels.runtime.launch import limit_threads
from fastelm.kernels.simd.target import DEPTH, TARGET
from fastelm.kernels.staging.blocks import Quantization
from tests.kernels.edges import around, depths, generators, target_counts, widths
from tests.kernels.problems import draw_problem, stage_rows

precisions = pytest.mark.parametrize("precision", MAX_LEVELS)
quantizable_activations = st.sampled_from([*filter(is_quantizable, ACTIVATIONS)])


def compute_quantized_gram(X, y, weights, layer, activation, precision, block_count=1):
    max_abs = np.abs(np.sqrt(weights) * np.vstack([y.T, np.ones(len(y))])).max(axis=1)
    rows = stage_rows(
        X, y, weights, None, np.float32, Quantization(precision, max_abs), block_count
    )
    grams = compute_segment_grams(rows, Layers(layer[np.newaxis], activation), np.arange(1))
    return grams[0, 0, :, : y.shape[1] + 1 + layer.shape[1]]


@precisions
@given(
    around(2, 9, 16, DEPTH, 2 * DEPTH, 4 * DEPTH),
    depths,
    widths,
    target_counts,
    quantizable_activations,
    generators,
)
def test_quantized_gram_matches_reference(precision, n, d, width, t, activation, rng):
    X, y, weights, layer = draw_problem(rng, n, d, width, t)
    H = reference.elm.compute_centered_hidden(X, layer, activation)
    A = np.sqrt(weights)[:, np.newaxis] * np.hstack([y, H])
    bounds, max_level = np.abs(A).max(axis=0), MAX_LEVELS[precision]
    bounds[t + 1 :] = bounds[t] * ACTIVATIONS[activation].max_abs
    expected = reference.elm.compute_tile_gram(
        reference.elm.quantize_columns(A, bounds, max_level), t
    )
    errors = np.abs(compute_quantized_gram(X, y, weights, layer, activation, precision) - expected)
    # A few values round to the adjacent level: one in 25 with an approximate activation.
    is_approximate = precision == "int8" and ACTIVATIONS[activation].approximate
    tolerance = np.sqrt(n) if is_approximate else 0
    steps = reference.elm.compute_tile_gram(bounds[np.newaxis], t) / max_level
    assert (errors <= (8 + tolerance) * steps).all()
    assert np.median(errors[steps > 0] / steps[steps > 0]) < 1 + tolerance / 4


@pytest.mark.parametrize("name", [name for name in ACTIVATIONS if ACTIVATIONS[name].approximate])
def test_approximate_activation_is_within_a_fraction_of_an_int8_level(name):
    @njit
    def apply_approximation(Z, scales, index):
        apply_activation(Z, scales, ~index, Z[:0])

    activation, z = ACTIVATIONS[name], np.r_[np.linspace(-12, 12, 4093), -np.inf, np.inf, np.nan]
    Z = z.astype(np.float32).reshape(-1, 16)
    apply_approximation(Z, np.ones(len(Z), np.float32), [*ACTIVATIONS].index(name))
    expected = reference.activations.ACTIVATIONS[name].function(z) - activation.offset
    assert_allclose(Z.ravel(), expected, atol=0.06 * activation.max_abs / MAX_LEVELS["int8"])


@precisions
def test_largest_sums_do_not_overflow(precision):
    n, layer = 12 * DEPTH + 1, np.full((2, 4), 50.0) * [1, -1, 1, -1]
    gram = compute_quantized_gram(
        np.ones((n, 1)), np.full((n, 1), -1.0), np.ones(n), layer, "tanh", precision
    )
    row = [-1, 1, 1, -1, 1, -1]
    assert_allclose(gram, n * np.tril(np.outer(row, row)), rtol=1e-6)


@precisions
@pytest.mark.parametrize("t", [1, 5])
def test_result_is_independent_of_threads_and_blocks(precision, t):
    problem = *draw_problem(np.random.default_rng(0), 3001, 4, 130, t), "sigmoid", precision
    with limit_threads(1):
        serial = compute_quantized_gram(*problem)
    assert_array_equal(compute_quantized_gram(*problem), serial)
    assert_allclose(compute_quantized_gram(*problem, 3), serial, atol=1e-10, rtol=1e-12)


def test_int8_result_is_the_same_without_byte_instructions(monkeypatch):
    problem = *draw_problem(np.random.default_rng(0), 1001, 4, 70, 3), "tanh", "int8"
    expected = compute_quantized_gram(*problem)
    monkeypatch.setattr(quantization, "TARGET", TARGET._replace(has_int8_dot=False))
    assert_allclose(compute_quantized_gram(*problem), expected, atol=1e-10, rtol=1e-12)


@precisions
def test_nan_weight_propagates_to_gram(precision):
    X, y, weights, layer = draw_problem(np.random.default_rng(0), 40, 2, 30, 1)
    layer[0, 29] = np.nan
    assert np.isnan(compute_quantized_gram(X, y, weights, layer, "tanh", precision)[-1]).all()
