"""A tile of the hidden layer's output, H = g(XW + b), computed in cache."""

from fastelm.kernels.elm.activations import apply_activation
from fastelm.kernels.linalg.microkernel import compute_panel_dots, emit_microkernel
from fastelm.kernels.runtime.buffers import Floats, allocate_aligned, round_up
from fastelm.kernels.runtime.jit import compile_strided_subroutine
from fastelm.kernels.runtime.launch import get_thread_count
from fastelm.kernels.runtime.launchers import register_launcher
from fastelm.kernels.simd.target import CACHE_LINE, DEPTH, TILE_ROWS, TILE_VECTORS, VECTOR_BYTES
from fastelm.kernels.simd.vectors import Array, Value, VectorBuilder, define_intrinsic

MAX_PREFETCH_BYTES = 128 << 10  # a larger tile would evict the current one from the L2 cache
COPY_HEIGHT = 8  # rows of targets copied at once: the hardware prefetches that many streams


@register_launcher
def allocate_tiles(packed: Floats, row_count: int = DEPTH) -> Floats:
    """Allocate a tile of H for each thread, as (thread, panel, row, column)."""
    _, panel_count, _, panel_width = packed.shape
    return allocate_aligned((get_thread_count(), panel_count, row_count, panel_width), packed.dtype)


@define_intrinsic
def project_panel(code: VectorBuilder, inputs: Array, weights: Array, Z: Array) -> None:
    """Z = inputs @ weights. Few rows are left over, and two tile heights compile faster."""
    for total, row, column in emit_microkernel(code, inputs, weights, Z, heights=[TILE_ROWS, 1]):
        Z.store(total, row, column)


@define_intrinsic
def pack_columns(code: VectorBuilder, source: Array, panels: Array) -> None:
    """Copy `source` into the first columns of `panels`."""
    panel_width = TILE_VECTORS * panels.lanes
    for top, height in code.chunks(source.shape[0], [COPY_HEIGHT, 1]):
        for column, width in code.chunks(source.shape[1], [source.lanes, 1]):
            p = column / panel_width
            for row in (top + i for i in range(height)):
                values = source.vector(row, column, lanes=width)
                panels.store(values, p, row, column - p * panel_width)


@define_intrinsic
def prefetch_next_tile(code: VectorBuilder, rows: Array, part: Value, part_count: Value) -> None:
    """Prefetch one of `part_count` parts of the rows that follow `rows` in memory."""
    size = rows.shape[0] * rows.shape[1]
    size = size.replace_lanes(size > MAX_PREFETCH_BYTES // rows.itemsize, 0)
    start, stop = size * part / part_count, size * (part + 1) / part_count
    for offset in code.range(start, stop, CACHE_LINE // rows.itemsize):
        rows.prefetch(rows.shape[0], offset)


@compile_strided_subroutine
def compute_hidden_tile(
    inputs: Floats,
    targets: Floats,
    layer: Floats,
    activation: int,
    column_count: int,
    H: Floats,
    derivatives: Floats,
    first_panel: int,
) -> None:
    """Fill H with √w·[y, 1, g(inputs · layer)] and `derivatives`, if it has rows, with √w·g′.

    `targets` is √w·[y, 1], as `stage_block` leaves it. H and `derivatives` hold consecutive panels
    from `first_panel`.
    """
    row_count, leading_count = targets.shape
    panel_count, depth, panel_width = layer.shape
    padded_width = round_up(column_count, VECTOR_BYTES // H.itemsize)
    skipped = leading_count // panel_width  # the panels that hold only targets
    stop = first_panel + len(H)
    for p in range(max(first_panel, skipped), stop):
        Z = H[p - first_panel, :row_count, : padded_width - p * panel_width]
        project_panel(inputs[:, :depth], layer[p], Z)
        prefetch_next_tile(inputs, p - skipped, panel_count - skipped)
        prefetch_next_tile(targets, p - skipped, panel_count - skipped)
        apply_activation(Z, targets[:, leading_count - 1], activation, derivatives[p - first_panel])
    pack_columns(targets[:, first_panel * panel_width : stop * panel_width], H)


@compile_strided_subroutine
def compute_output_tile(H: Floats, coef: Floats, out: Floats) -> None:
    """Set out = H @ coefᵀ, for a tile of H in panels."""
    compute_panel_dots(H, coef, out)
