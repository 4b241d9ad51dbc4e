import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from fastelm import ELMRegressor, reference
from fastelm.kernels.elm import gram, residuals
from fastelm.kernels.elm.layers import Layers
from fastelm.kernels.linalg.gram_layout import (
    ROW_ALIGNMENT,
    convert_square_gram,
    expand_gram,
)
from tests.kernels.edges import activations, depths, generators, heights, target_counts, widths
from tests.kernels.problems import draw_problem, stage_rows


@given(heights, depths, widths, target_counts | st.just(0), activations, generators)
def test_gram_matrices_match_reference(n, d, width, t, activation, rng):
    X, y, weights, layer = draw_problem(rng, 2 * n, d, width, t)
    labels = rng.permutation(np.arange(2 * n) % 2)
    rows, layers = stage_rows(X, y, weights, labels), Layers(layer[np.newaxis], activation)
    grams = gram.compute_segment_grams(rows, layers, np.arange(2))[0]
    expected = reference.elm.compute_segment_grams(X, y, weights, labels, layer, activation)
    padding = [(0, 0), (0, 0), (0, -expected.shape[2] % ROW_ALIGNMENT)]
    assert_allclose(grams, np.pad(expected, padding), atol=1e-10)


@pytest.mark.parametrize("t", [0, 1, 2, 37])
@pytest.mark.parametrize("thread_count", [2, 3, 7])
def test_panel_groups_are_bitwise_identical(t, thread_count, monkeypatch):
    X, y, weights, layer = draw_problem(np.random.default_rng(0), 300, 3, 41, t)
    arguments = stage_rows(X, y, weights), Layers(layer[np.newaxis], "tanh"), np.arange(1)
    monkeypatch.setattr(gram, "get_thread_count", lambda: 1)
    expected = gram.compute_segment_grams(*arguments)
    monkeypatch.setattr(gram, "get_thread_count", lambda: thread_count)
    assert_array_equal(gram.compute_segment_grams(*arguments), expected)


@pytest.mark.parametrize("t", [0, 1, 3])
def test_layout_conversions(t):
    A = np.random.default_rng(0).normal(size=(20, t + 6))
    square, compact = A.T @ A, reference.elm.compute_tile_gram(A, t)
    assert_allclose(convert_square_gram(square[np.newaxis], t)[0], compact)
    square[:t, :t] *= np.eye(t)
    assert_allclose(expand_gram(compact, t), square)


@given(heights, depths, widths, target_counts, activations, generators)
def test_error_sums_match_reference(n, d, width, t, activation, rng):
    X, y, weights, layer = draw_problem(rng, 2 * n, d, width, t)
    labels, coefs = np.arange(2 * n) % 2, rng.normal(size=(1, 2, t, 1 + width))
    rows, layers = stage_rows(X, y, weights, labels), Layers(layer[np.newaxis], activation)
    pairs = np.array([[1, 0], [0, 1], [1, 1]])
    sums = residuals.compute_error_sums(rows, layers, coefs, pairs)[0]
    for actual, (fold, segment) in zip(sums, pairs, strict=True):
        data = (array[labels == segment] for array in (X, y, weights))
        assert_allclose(
            actual, reference.elm.compute_error_sums(*data, layer, coefs[0, fold], activation)
        )


def test_fit_memory_is_linear_in_target_count():
    X, y, *_ = draw_problem(np.random.default_rng(0), 200, 3, 1, 3000)
    model, peaks = ELMRegressor(20, random_state=0).fit(X, y[:, :2]), []
    for t in (300, 3000):
        tracemalloc.start()
        model.fit(X, y[:, :t])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 13 * peaks[0]
