"""The cascaded hidden space.

Each layer concatenates new random nodes on X with the previous components, and keeps the first p
principal components. Every step after the activation is linear, so the cascade is stored as one
hidden layer of all the nodes with p linear outputs.
"""

import tempfile
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fastelm.data.source import LocalSource, RowSelection
from fastelm.kernels.elm.activations import ACTIVATIONS
from fastelm.kernels.elm.gram import compute_segment_grams
from fastelm.kernels.elm.layers import Layers
from fastelm.kernels.fcr.cascade import update_components
from fastelm.kernels.linalg.gram_layout import expand_gram
from fastelm.kernels.runtime.blas import limit_blas_threads
from fastelm.kernels.runtime.buffers import Floats
from fastelm.kernels.staging.blocks import Scaling
from fastelm.switching.pca import compute_principal_axes

MAX_IN_MEMORY_BYTES = 128 << 20
ONE_SEGMENT = np.zeros(1 << 16, np.uint8)


class Cascade(NamedTuple):
    """Z = H @ componentsᵀ + offset, and the variance of each column of Z."""

    components: Floats
    offset: Floats
    variances: Floats


def allocate_components(row_count: int, width: int, may_spill: bool) -> Floats:
    """Allocate Z, in a temporary file if `may_spill` and it exceeds `MAX_IN_MEMORY_BYTES`."""
    if not may_spill or 8 * row_count * width <= MAX_IN_MEMORY_BYTES:
        return np.empty((row_count, width))
    with tempfile.TemporaryFile() as file:
        file.truncate(8 * row_count * width)
        return np.asarray(np.memmap(file, np.float64, "r+", shape=(row_count, width)))


def draw_hidden_nodes(seed: int, feature_count: int, n_hidden: int) -> Floats:
    """Draw W ~ U(0, 1), with b ~ U(0.5, 1) as its last row."""
    rng = np.random.default_rng(seed)
    return np.vstack([rng.random((feature_count, n_hidden)), rng.uniform(0.5, 1.0, n_hidden)])


def compute_pca_projection(gram: Floats, constant_index: int, p: int) -> tuple[Floats, Floats]:
    """Return the map from the columns of `gram` to their first p components, and their variances.

    The constant column at `constant_index` centers them. Components beyond the rank are zero.
    """
    lower = np.tril(gram) / gram[constant_index, constant_index]
    mean = lower[constant_index] + lower[:, constant_index]
    mean[constant_index] = 1.0
    eigenvalues, axes = compute_principal_axes(lower - np.outer(mean, mean))
    projection, variances = np.zeros((len(gram), p)), np.zeros(p)
    projection[:, : len(eigenvalues)], variances[: len(eigenvalues)] = axes[:, :p], eigenvalues[:p]
    projection[constant_index] = 0.0
    projection[constant_index] = -(mean[:, np.newaxis] * projection).sum(axis=0)
    return projection, variances


def compute_layer_gram(selection: RowSelection, scaling: Scaling, layer: Layers) -> Floats:
    """Return the Gram matrix of [Z, 1, H], where the targets of `selection` are the components Z.

    The Gram kernel computes only the diagonal of ZᵀZ, which is all of it for principal components.
    """
    count = selection.y.shape[1]
    scaling = Scaling(np.r_[scaling.mean, np.zeros(count)], np.r_[scaling.scale, np.ones(count)])
    rows = LocalSource([selection]).stage_rows(scaling, ONE_SEGMENT, 1, np.float64)
    return expand_gram(
        rows.sum_blocks(compute_segment_grams, layer, np.zeros(1, np.intp))[0, 0], count
    )


def fit_cascade(
    source: LocalSource,
    scaling: Scaling,
    nodes: Layers,
    n_layers: int,
    Z: Floats,
    report: Callable[[float], None],
) -> Cascade:
    """Fit the cascade, and store the components of `source` in Z. `scaling` applies to X."""
    (selection,), p = source.selections, Z.shape[1]
    components, offset = np.zeros((p, nodes.n_hidden)), np.zeros(p)
    for start, stop in pairwise(nodes.n_hidden * k // n_layers for k in range(n_layers + 1)):
        layer, previous = nodes._replace(weights=nodes.weights[..., start:stop]), p if start else 0
        gram = compute_layer_gram(selection._replace(y=Z[:, :previous]), scaling, layer)
        projection, variances = compute_pca_projection(gram, previous, p)
        for chunk in source.iterate_chunks():
            update_components(chunk.read()[0], scaling, layer, projection, Z[chunk.rows])
        with limit_blas_threads():
            components = projection[:previous].T @ components[:previous]
            offset = offset[:previous] @ projection[:previous] + projection[previous]
        components[:, start:stop] = projection[previous + 1 :].T
        report(float(variances.sum()))
    offset -= ACTIVATIONS[nodes.activation].offset * components.sum(axis=1)
    return Cascade(components, offset, variances)
