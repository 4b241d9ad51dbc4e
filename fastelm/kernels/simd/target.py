"""Vector width and microkernel shape for the CPU that Numba compiles for."""

import platform
from typing import NamedTuple

import numpy as np
from numba import config
from numpy.typing import DTypeLike

from fastelm.kernels.numba_compat import get_host_cpu_features


class Target(NamedTuple):
    name: str
    vector_bytes: int
    tile_rows: int
    tile_vectors: int
    integer_tile_rows: int
    has_int16_dot: bool = True  # pmaddwd: multiplies 16-bit integers and adds adjacent products
    has_int8_dot: bool = False  # pmaddubsw: the same for bytes
    has_vnni: bool = False  # vpdpbusd: adds four products of bytes to a 32-bit accumulator


# The microkernel's accumulators, one row of loads and a broadcast must fit in the registers, and so
# must one product for integers. The row counts must divide the panel width.
AVX512 = Target("AVX-512", 64, tile_rows=8, tile_vectors=3, integer_tile_rows=8)
AVX2 = Target("AVX2", 32, tile_rows=4, tile_vectors=3, integer_tile_rows=3, has_int8_dot=True)
NEON = Target("NEON", 16, tile_rows=4, tile_vectors=4, integer_tile_rows=4, has_int16_dot=False)
SSE = Target("128-bit", 16, tile_rows=4, tile_vectors=2, integer_tile_rows=4)


def detect_target() -> Target:
    features = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
    enabled = set(features.split(","))
    if "+avx512f" in enabled:
        has_vnni = {"+avx512bw", "+avx512vnni"} <= enabled
        return AVX512._replace(has_int8_dot="+avx512bw" in enabled, has_vnni=has_vnni)
    if "+avx2" in enabled:
        return AVX2
    return NEON if platform.machine().lower() in ("arm64", "aarch64") else SSE


TARGET = detect_target()
VECTOR_BYTES, TILE_ROWS, TILE_VECTORS = TARGET.vector_bytes, TARGET.tile_rows, TARGET.tile_vectors
INTEGER_TILE_ROWS = TARGET.integer_tile_rows
LANES = VECTOR_BYTES // 8  # of float64
CACHE_LINE = 64
DEPTH = 128  # rows in a tile of H (BLIS's kc): one panel of the tile fits in a 32 KB L1 cache
BLOCK_PANEL_COUNT = 20  # panels in a block of a wide matrix (BLIS's mc), which fits in the L2 cache


def get_lane_count(dtype: DTypeLike) -> int:
    return VECTOR_BYTES // np.dtype(dtype).itemsize


def get_panel_width(dtype: DTypeLike) -> int:
    """Return the number of columns that the microkernel covers."""
    return TILE_VECTORS * get_lane_count(dtype)
