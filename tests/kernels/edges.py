"""Sizes on and around the edges of the vectors, the microkernel, and the blocks."""

import numpy as np
from hypothesis import strategies as st

from fastelm.kernels.elm.activations import ACTIVATIONS
from fastelm.kernels.linalg.cholesky import BLOCK
from fastelm.kernels.simd.target import DEPTH, TILE_ROWS, get_lane_count, get_panel_width


def around(*edges, below=1):
    sizes = {edge + step for edge in edges for step in range(-below, 2)}
    return st.sampled_from(sorted(size for size in sizes if size > 0))


DTYPES = (np.float64, np.float32)
vector_edges = [edge(dtype) for edge in (get_lane_count, get_panel_width) for dtype in DTYPES]
# Targets and the intercept share the tile with the nodes.
widths = around(1, TILE_ROWS, *vector_edges, 2 * vector_edges[-1], BLOCK, below=4)
heights = around(1, TILE_ROWS, DEPTH, 2 * DEPTH, 5 * DEPTH)
depths = around(1, *vector_edges[:2])
target_counts = st.sampled_from([1, 1, 2, 3, 4, 7, 8, 11, 12, 16, 23, 24, 25, 50])
activations = st.sampled_from([*ACTIVATIONS])
generators = st.integers(0, 2**31).map(np.random.default_rng)
