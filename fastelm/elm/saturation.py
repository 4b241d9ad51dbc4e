"""Saturation of hidden nodes: outputs in the flat part of the activation function."""

import numpy as np

from fastelm.data.source import LocalSource, Source
from fastelm.kernels.elm.activations import ACTIVATIONS
from fastelm.kernels.elm.layers import Layers
from fastelm.kernels.elm.predict import compute_hidden
from fastelm.kernels.runtime.buffers import Floats
from fastelm.kernels.runtime.checks import check_finite
from fastelm.kernels.staging.blocks import Scaling, split_into_blocks


def count_saturated(shard: LocalSource, scaling: Scaling, layer: Layers) -> Floats:
    low, high = ACTIVATIONS[layer.activation].unsaturated_range
    counts = np.zeros(layer.n_hidden)
    for chunk in shard.iterate_chunks():
        X = chunk.read()[0]
        for rows in split_into_blocks(len(X), layer.n_hidden):
            H = np.empty((rows.stop - rows.start, layer.n_hidden))
            if not compute_hidden(X[rows], scaling, layer, H):
                check_finite("X", X, chunk.row_indices[0])
            counts += np.count_nonzero((low >= H) | (high <= H), axis=0)
    return counts


def compute_saturation(source: Source, scaling: Scaling, layer: Layers) -> Floats:
    """Compute the fraction of the rows on which each node is saturated."""
    return source.sum_shards(count_saturated, scaling, layer) / source.row_count
