import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from fastelm import reference
from fastelm.kernels.linalg import lbfgs
from tests.kernels.edges import around, depths, generators, widths


@given(widths, st.integers(1, 11), generators)
def test_two_loop_recursion_matches_dense_bfgs(size, update_count, rng):
    factors = rng.normal(size=(2, 2 * size + 3, size))
    hessian, preconditioner = factors.mT @ factors
    steps, gradient = rng.normal(size=(update_count, size)), rng.normal(size=size)
    differences, history = steps @ hessian, np.full((4, 3, size), np.nan)
    for index, (s, y) in enumerate(zip(steps, differences, strict=True)):
        history[index % 4] = s, y, preconditioner @ y
    direction, workspace = preconditioner @ gradient, np.empty((2, 4))
    lbfgs.apply_two_loop_recursion(history, update_count, gradient.copy(), direction, workspace)
    expected = reference.linalg.apply_two_loop_recursion(
        steps[-4:], differences[-4:], preconditioner, gradient
    )
    assert_allclose(direction, expected, atol=1e-10)


@given(around(1, 4, 8, below=2), depths, widths, generators)
def test_products_match_numpy(height, depth, width, rng):
    A, B = rng.normal(size=(height, depth)), rng.normal(size=(depth, width))
    assert_allclose(lbfgs.multiply_matrices(A, B), A @ B, atol=1e-12)
    assert_allclose(lbfgs.compute_inner_product(B[0], B[-1]), B[0] @ B[-1], atol=1e-12)
