"""The passes of variable projection, with their buffers allocated and their launches bound once.

On a few thousand rows, preparing the launches of an evaluation takes longer than running them, and
a polish evaluates hundreds of layers of one shape on the same rows.
"""

from itertools import islice

import numpy as np

from fastelm.data.folds import TRAIN
from fastelm.kernels.elm.gram import accumulate_gram_partition
from fastelm.kernels.elm.layers import Layers, linearize_radial_weights, pack_panels
from fastelm.kernels.elm.projection import allocate_tiles
from fastelm.kernels.elm.residuals import SQUARES, accumulate_residual_partition
from fastelm.kernels.linalg.gram_layout import ROW_ALIGNMENT, get_gram_shape
from fastelm.kernels.linalg.ridge import allocate_fits, solve_fold
from fastelm.kernels.runtime.buffers import Floats, allocate_aligned, make_read_only, round_up
from fastelm.kernels.runtime.launch import MAX_SHORT_CALL_FLOPS, bind_tasks, get_thread_count
from fastelm.kernels.runtime.partitioning import count_partitions
from fastelm.kernels.simd.target import DEPTH
from fastelm.kernels.staging.blocks import Block, Rows, StagedRows

MAX_WIDTH = 128  # above it, the passes are long enough, and need more tasks than partitions
MIN_PARTITION_ROWS, MAX_PARTITION_COUNT = 192, 16


class BoundPasses:
    """The launches of `varpro.run_passes` for one block, one α and layers like `layer`."""

    def __init__(self, block: Block, layer: Layers, alpha: float, flops: float) -> None:
        dtype, t, width = block.inputs.dtype, block.targets.shape[1] - 1, layer.n_hidden
        partition_count = count_partitions(int(block.bounds[TRAIN + 1]), 1, MIN_PARTITION_ROWS)
        count, activation = min(partition_count, MAX_PARTITION_COUNT), layer.activation_index

        self.gram_weights = packed = layer.pack_weights(t, dtype)
        height, column_count = get_gram_shape(width, t)
        grams = allocate_aligned((1, count, 1, height, round_up(column_count, ROW_ALIGNMENT)))
        tiles, one_launch = allocate_tiles(packed), (1, True, 0, 1)
        workspace = (tiles, tiles, None, 1.0, 1)
        arguments = (np.array([TRAIN]), packed, activation, grams, *one_launch, *workspace)
        self.run_grams = bind_tasks(accumulate_gram_partition, count, (*block, *arguments), flops)

        train, alphas = np.ones((1, count)), np.full(1, float(alpha))  # a partition is a segment
        fits, _ = allocate_fits(grams[:, :, 0], train, 0 * train, alphas, t, width)
        self.coef, self.run_solve = fits.coefs[0], bind_tasks(solve_fold, 1, (fits,), 0.0)

        self.gradient_weights = packed = layer.pack_weights(0, dtype)
        column_count = layer.count_padded_columns(0, dtype)
        self.padded_coef = np.zeros((1, 1, t, column_count), dtype)
        self.error_sums = np.empty((1, count, 1, 3))
        self.gradients = np.empty((1, count, 1, packed.shape[2], column_count))
        inputs = (*block, np.array([[0, TRAIN]]), packed, activation, self.padded_coef)
        residuals = allocate_aligned((get_thread_count(), DEPTH, t), dtype)
        buffers = (self.error_sums, self.gradients, allocate_tiles(packed), allocate_tiles(packed))
        task = accumulate_residual_partition
        self.run_gradient = bind_tasks(task, count, (*inputs, *buffers, residuals), flops)

    def __call__(self, layer: Layers) -> tuple[Floats, float, Floats]:
        weights = linearize_radial_weights(layer.weights) if layer.is_radial else layer.weights
        weights, (_, _, target_count, order) = make_read_only(weights), self.coef.shape
        pack_panels(weights, target_count + 1, self.gram_weights)
        pack_panels(weights, 1, self.gradient_weights)
        self.coef.fill(np.nan)
        self.error_sums.fill(0.0)
        self.gradients.fill(0.0)
        self.run_grams()
        self.run_solve()
        self.padded_coef[..., :order] = self.coef
        self.run_gradient()
        gradient = layer.apply_chain_rule(np.add.reduce(self.gradients[0])[..., 1:order])
        return self.coef.copy(), sum(self.error_sums[0, :, 0, SQUARES].tolist()), gradient.ravel()


def bind_passes(rows: Rows, layer: Layers, alpha: float) -> BoundPasses | None:
    """Bind the passes if they are short, and read one unquantized block in this process."""
    row_count, target_count, _, quantization = rows.extent
    height, width = get_gram_shape(layer.n_hidden, target_count)
    flops = row_count * (layer.projection_flops + height * (width + target_count))
    is_short = flops <= MAX_SHORT_CALL_FLOPS and layer.n_hidden <= MAX_WIDTH
    if not (is_short and quantization is None and isinstance(rows, StagedRows)):
        return None
    blocks = list(islice(rows, 2))
    return BoundPasses(blocks[0], layer, alpha, flops) if len(blocks) == 1 else None
