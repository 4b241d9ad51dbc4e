import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal

from fastelm import kernels, reference
from fastelm.kernels.linalg.cholesky import BLOCK
from fastelm.kernels.linalg.parallel_cholesky import MIN_PARALLEL_ORDER
from fastelm.kernels.linalg.ridge import (
    SQUARES,
    WEIGHT,
    solve_and_get_alpha,
    solve_folds,
    solve_single,
)
from tests.kernels.edges import around, generators, target_counts, widths


def draw_segments(rng, segment_count, row_count, n_hidden, t):
    """Return each segment's rows [Y, 1, H], and its Gram matrix."""
    A = rng.normal(size=(segment_count, row_count, t + 1 + n_hidden))
    A[..., t] = 1.0
    return A, np.array([reference.elm.compute_tile_gram(rows, t) for rows in A])


@given(widths | around(2 * BLOCK, 3 * BLOCK, below=3), around(2, 8, 130), generators)
def test_ridge_solve_matches_reference(m, rhs_count, rng):
    A, rhs = rng.normal(size=(2 * m, m)), rng.normal(size=(m, rhs_count))
    expected = reference.ridge_solve(A.T @ A, rhs, 0.1)
    assert_allclose(kernels.ridge_solve(A.T @ A, rhs, 0.1), expected, atol=1e-11)


@given(widths, around(1), target_counts, generators)
def test_fold_fit_and_error_match_reference(n_hidden, extra_count, t, rng):
    A, grams = draw_segments(rng, 3, 60, n_hidden + extra_count - 1, t)
    train, validate = np.array([[1.0, 2.0, 0.0]]), np.array([[0.0, 0.0, 3.0]])
    coefs, sums = solve_folds(grams[np.newaxis], train, validate, [0.5], t, n_hidden)
    rows = A.reshape(180, -1)
    y, H = rows[:, :t], rows[:, t + 1 : t + 1 + n_hidden]
    beta, intercept = reference.linalg.solve_output_weights(H, y, train[0].repeat(60), 0.5)
    assert_allclose(coefs[0, 0, 0], np.vstack([intercept, beta]).T, atol=1e-11)
    squares = ((H @ beta + intercept - y)[120:] ** 2).sum()
    assert_allclose(sums[0, 0, 0, [WEIGHT, SQUARES]], [180, 3 * squares])


def test_ill_conditioned_system_has_small_residual():
    gram = scipy.linalg.hilbert(40)
    solution = kernels.ridge_solve(gram, gram.sum(axis=1), 1e-12)
    assert_allclose(gram @ solution + 1e-12 * solution, gram.sum(axis=1), atol=1e-13)


def test_float32_input_gives_float32_solution():
    solution = kernels.ridge_solve(np.eye(3, dtype=np.float32), np.ones(3, np.float32), 1)
    assert solution.dtype == np.float32
    assert_allclose(solution, [0.5] * 3)


@pytest.mark.parametrize(("m", "rhs_count"), [(0, 2), (3, 0)])
def test_empty_system_gives_empty_solution(m, rhs_count):
    assert kernels.ridge_solve(np.eye(m), np.ones((m, rhs_count)), 1.0).shape == (m, rhs_count)


@pytest.mark.parametrize(
    ("gram", "rhs", "alpha", "message"),
    [
        (np.ones((2, 3)), np.ones(2), 1, "gram has shape"),
        (np.eye(2), np.ones(3), 1, "rhs has shape"),
        (np.eye(2), [1, np.nan], 1, "rhs contains NaN"),
        (np.eye(2), np.ones(2), -1, "alpha must be"),
        (-np.eye(2), np.ones(2), 0.5, "not positive definite"),
        (np.ones((2, 2)), np.ones(2), 0, "not positive definite"),
    ],
)
def test_invalid_arguments_raise(gram, rhs, alpha, message):
    with pytest.raises(ValueError, match=message):
        kernels.ridge_solve(gram, rhs, alpha)


@pytest.mark.parametrize(("size", "t"), [(7 * BLOCK, 1), (MIN_PARALLEL_ORDER + 2 * BLOCK + 5, 6)])
def test_parallel_solve_is_bitwise_identical_to_serial(size, t):
    A, grams = draw_segments(np.random.default_rng(0), 2, size, size, t)
    counts = np.array([[1.0, 2.0]])
    parallel = solve_single(grams, counts[0], 0.5, t, size)
    serial, _ = solve_folds(grams[np.newaxis], counts, 0 * counts, [0.5], t, size)
    assert_array_equal(parallel, serial[0, 0, 0])
    y, _, H = np.hsplit(A.reshape(2 * size, -1), [t, t + 1])
    beta, _ = reference.linalg.solve_output_weights(H, y, counts[0].repeat(size), 0.5)
    assert_allclose(parallel[:, 1:], beta.T, atol=1e-10)


@pytest.mark.parametrize("size", [80, MIN_PARALLEL_ORDER + 2 * BLOCK])
def test_singular_system_reports_increased_penalty(size):
    (A,), grams = draw_segments(np.random.default_rng(0), 1, 50, size, 1)
    (coef,), alpha = solve_and_get_alpha(grams, np.ones(1), 0.0, 1, size)
    assert 0 < alpha < 1e-6
    assert_array_equal(solve_single(grams, np.ones(1), alpha, 1, size)[0], coef)
    assert_allclose(A[:, 1:] @ coef, A[:, 0], atol=1e-6)
