"""OS-ELM: Gram matrices that accumulate chunk by chunk, with a forgetting factor.

The network learns the residuals of the linear term, whose slopes stay fixed. When the features
drift out of range, the scaling changes and the Gram matrices are transferred to it.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastelm.data.duplicates import compute_fingerprints
from fastelm.data.extreme_values import set_feature_bounds
from fastelm.data.fold_selection import MAX_ROWS_PER_PARAMETER
from fastelm.data.folds import build_k_fold
from fastelm.data.sampling import gather_rows
from fastelm.data.scaling import check_chunk_finite, compute_scaling
from fastelm.data.source import LocalSource, RowSelection, Source, convert_to_dense
from fastelm.elm import gram_transfer
from fastelm.elm.drift import RANGE_LIMIT, RECENT_ROW_COUNT, FeatureStatistics, propose_rescaling
from fastelm.elm.fit import FOLD_COUNT
from fastelm.elm.linear_residuals import compute_residual_selection
from fastelm.elm.prediction import Predictor
from fastelm.elm.ridge import Grams
from fastelm.kernels.elm.activations import ACTIVATIONS
from fastelm.kernels.elm.fitness import FoldMatrices
from fastelm.kernels.elm.layers import Layers
from fastelm.kernels.linalg.gram_layout import get_gram_shape, get_total_weight
from fastelm.kernels.runtime.blas import limit_blas_threads
from fastelm.kernels.runtime.buffers import Floats
from fastelm.kernels.staging.blocks import Scaling

# Segments after the folds. A saturated node loses a row's position, so rows that are out of range
# cannot be transferred.
OUT_OF_RANGE, INITIAL = FOLD_COUNT, FOLD_COUNT + 1
SEGMENT_COUNT = FOLD_COUNT + 2
MAX_SAMPLE_CELLS = 1 << 12  # of a chunk, for the feature statistics
PRIOR_ROWS_PER_NODE = 20


class Stream(NamedTuple):
    """The state of `partial_fit`, besides the current solution."""

    row_count: int
    target_mean: Floats
    target_scale: Floats
    grams: Floats  # one for each segment, or only the INITIAL one
    statistics: FeatureStatistics

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Stream:
        return cls(**fields)._replace(statistics=FeatureStatistics(**fields["statistics"]))

    def to_dict(self) -> dict[str, Any]:
        return self._asdict() | {"statistics": self.statistics._asdict()}

    def check_shapes(self, feature_count: int, n_hidden: int, target_count: int) -> None:
        d, shape = feature_count, get_gram_shape(n_hidden, target_count)
        _, sums, products, recent = self.statistics
        if not (
            self.grams.shape in ((1, *shape), (SEGMENT_COUNT, *shape))
            and self.target_mean.shape == self.target_scale.shape == (target_count,)
            and (sums.shape, recent.shape) == ((d,), (2, 3, d))
            and products.shape in ((d,), (d, d))
        ):
            raise ValueError("stream_ does not match the hidden layer and the targets")


def apply_forgetting(selection: RowSelection, forgetting: float, row_count: int) -> RowSelection:
    """Multiply the weight of row ``i`` by ``forgetting ** (row_count - 1 - i)``."""
    ages = row_count - 1 - selection.start - np.arange(selection.row_count)
    weights = 1 if selection.weights is None else selection.weights
    return selection._replace(weights=forgetting**ages * weights)


def sample_row_indices(source: Source) -> Any:
    """Return evenly spread row indices for the feature statistics; None for all rows."""
    count = min(max(MAX_SAMPLE_CELLS // source.feature_count, 64), RECENT_ROW_COUNT)
    if source.row_count <= count:
        return None
    offsets = np.arange(count) * (5**0.5 - 1) / 2 % 1  # a fixed stride could match a period
    return np.unique(((np.arange(count) + offsets) * source.row_count / count).astype(np.intp))


def start_stream(
    predictor: Predictor,
    alpha: float,
    lower: Floats,
    statistics: FeatureStatistics,
    row_count: int,
    target_scale: Floats,
) -> Stream:
    """Start from rows with tril(AᵀA) = `lower`, for which `predictor` is the ridge solution."""
    weights = predictor.output_weights
    mean_terms = weights * (lower[1:, 0] / lower[0, 0])
    offsets = ACTIVATIONS[predictor.layer.activation].offset * weights
    target_mean = predictor.intercept + offsets.sum(axis=1) + mean_terms.sum(axis=1)
    coef = np.column_stack([-mean_terms.sum(axis=1), weights]) / target_scale[:, np.newaxis]
    grams = gram_transfer.build_solution_gram(lower, coef, alpha)
    return Stream(row_count, target_mean, target_scale, grams, statistics)


def start_stream_from_fit(
    predictor: Predictor, alpha: float, source: Source, scaling: Scaling, grams: Grams
) -> Stream:
    """Start from the rows of a batch fit, of which `grams` may cover a wider layer."""
    order, t = predictor.layer.n_hidden + 1, grams.target_count
    lower = grams.matrices[:, 1 : 1 + order, t : t + order].sum(axis=0)
    mean, scale = predictor.feature_scaling
    X, _, weights, _ = gather_rows(source, sample_row_indices(source))
    if len(X):
        weights, row_count = (
            weights * (lower[0, 0] / weights.sum()),
            min(source.row_count, RECENT_ROW_COUNT),
        )
        statistics = FeatureStatistics.from_rows((X - mean) / scale, weights, row_count)
    else:  # every sampled row has zero weight
        statistics = FeatureStatistics.from_uncorrelated(predictor.feature_scaling, lower[0, 0])
    target_scale = scaling.scale[source.feature_count :]
    return start_stream(predictor, alpha, lower, statistics, source.row_count, target_scale)


def start_stream_from_solution(predictor: Predictor, alpha: float) -> Stream:
    """Start from a model without Gram matrices, as if it had been fitted on synthetic rows."""
    layer, d = predictor.layer, predictor.layer.feature_count
    row_count = PRIOR_ROWS_PER_NODE * layer.n_hidden
    statistics = FeatureStatistics.from_uncorrelated(predictor.feature_scaling, row_count)
    with limit_blas_threads():
        z = statistics.draw_rows(count_synthetic_rows(layer.n_hidden))
        regressors = gram_transfer.compute_regressors(z, Scaling(np.zeros(d), np.ones(d)), layer)
        lower = np.tril(regressors.T @ regressors) * (row_count / len(z))
        spread = np.std(
            regressors[:, 1:] @ predictor.output_weights.T + z @ predictor.linear_weights.T, axis=0
        )
    return start_stream(predictor, alpha, lower, statistics, row_count, spread + (spread == 0))


def start_empty_stream(
    scaling: Scaling, layer: Layers, chunk: LocalSource
) -> tuple[Stream, Predictor]:
    """Start with a given layer and feature scaling, for the targets of the first `chunk`."""
    d, target_count = chunk.feature_count, chunk.target_count
    mean, scale = (column[d:] for column in compute_scaling(chunk))
    grams = np.zeros((1, *get_gram_shape(layer.n_hidden, target_count)))
    statistics = FeatureStatistics.from_uncorrelated(scaling, 0.0)
    output_weights, linear_weights = (np.zeros((target_count, k)) for k in (layer.n_hidden, d))
    stream = Stream(RECENT_ROW_COUNT, mean, scale, grams, statistics)  # past the warm-up
    return stream, Predictor(scaling, layer, output_weights, linear_weights, mean)


def clear_stream(stream: Stream) -> Stream:
    """Remove all rows, and keep the target scaling."""
    empty = FeatureStatistics._make(0 * field for field in stream.statistics)
    return stream._replace(row_count=0, grams=0 * stream.grams, statistics=empty)


def convert_logits(stream: Stream, predictor: Predictor) -> tuple[Stream, Predictor]:
    """Map a classifier's logits onto the ±1 targets of later chunks. No predicted class changes."""
    with limit_blas_threads():
        z = stream.statistics.draw_rows(count_synthetic_rows(0))
    identity = Scaling(np.zeros(z.shape[1]), np.ones(z.shape[1]))
    logits = predictor._replace(feature_scaling=identity, feature_bounds=None).predict(z)
    is_binary = logits.shape[1] == 1
    targets = np.where(logits >= (0 if is_binary else logits.max(axis=1, keepdims=True)), 1.0, -1.0)
    center, offset = (0.0, 0.0) if is_binary else (logits.mean(), targets.mean())
    slope = np.sum((logits - center) * targets) / np.sum((logits - center) ** 2)
    target_mean = (stream.target_mean - center) * slope + offset
    stream = stream._replace(target_mean=target_mean, target_scale=stream.target_scale * slope)
    return stream, predictor._replace(
        output_weights=predictor.output_weights * slope,
        linear_weights=predictor.linear_weights * slope,
        intercept=(predictor.intercept - center) * slope + offset,
    )


def count_synthetic_rows(n_hidden: int) -> int:
    return 3 * n_hidden + 1000


def rescale_constant_features(scaling: Scaling, chunk: LocalSource) -> Scaling:
    """Give a scale to each constant feature that now varies. Its past is 0 on any scale."""
    scale, columns = scaling.scale.copy(), np.flatnonzero(np.isinf(scaling.scale))
    if len(columns):
        mean, blocks = scaling.mean[columns], chunk.iterate_chunks()
        max_abs = np.max([np.abs(b.read()[0][:, columns] - mean).max(axis=0) for b in blocks], 0)
        scale[columns] = np.where(max_abs > 1e-14 * np.abs(mean), max_abs, np.inf)
    return Scaling(scaling.mean, scale)


def rescale_stream(
    stream: Stream, predictor: Predictor, change: Scaling
) -> tuple[Stream, Predictor]:
    """Change the features from z to ``(z - change.mean) / change.scale``."""
    layer, d = predictor.layer, predictor.layer.feature_count
    grams, target_count = stream.grams.copy(), len(stream.target_mean)
    grams[OUT_OF_RANGE] = 0
    with limit_blas_threads():
        z = stream.statistics.draw_rows(count_synthetic_rows(layer.n_hidden))
        scalings = Scaling(np.zeros(d), np.ones(d)), change
        regressors = (gram_transfer.compute_regressors(z, scaling, layer) for scaling in scalings)
        grams = gram_transfer.transfer_grams(grams, target_count, *regressors)
    mean, scale = predictor.feature_scaling
    scaling = Scaling(mean + change.mean * np.where(change.mean, scale, 0), scale * change.scale)
    target_mean = stream.target_mean + (predictor.linear_weights * change.mean).sum(axis=1)
    statistics = stream.statistics.rescale(change)
    if predictor.feature_bounds is not None:  # they would hide the new range
        bounds = np.where(change.scale == 1, predictor.feature_bounds, [[-np.inf], [np.inf]])
        predictor = predictor._replace(feature_bounds=bounds)
    return (
        stream._replace(grams=grams, target_mean=target_mean, statistics=statistics),
        predictor._replace(
            feature_scaling=scaling, linear_weights=predictor.linear_weights * change.scale
        ),
    )


def standardize_targets(stream: Stream) -> Stream:
    """Center and scale the targets by all rows so far, so that α suits each of them equally."""
    target_count, total = len(stream.target_mean), stream.grams.sum(axis=0)
    mean, square = total[[1, 0], :target_count] / get_total_weight(total, target_count)
    variance = square - mean**2
    change = Scaling(mean, np.sqrt(np.where(variance > 1e-12 * square, variance, 1.0)))
    return stream._replace(
        grams=gram_transfer.rescale_targets(stream.grams, change),
        target_mean=stream.target_mean + mean * stream.target_scale,
        target_scale=stream.target_scale * change.scale,
    )


def compute_chunk_grams(
    stream: Stream, predictor: Predictor, chunk: LocalSource, labels: Any
) -> Floats:
    """Return the Gram matrices of the linear term's residuals, for the segments below INITIAL."""
    chunk = chunk.map_selections(set_feature_bounds, predictor.feature_bounds)
    (mean, scale), zeros = predictor.feature_scaling, np.zeros(chunk.target_count)
    if predictor.linear_weights.any():  # in the targets' units, and without an intercept
        coef = np.column_stack([zeros, predictor.linear_weights])
        feature_scaling = Scaling(np.append(mean, zeros), np.append(scale, zeros + 1))
        chunk = chunk.map_selections(compute_residual_selection, coef, feature_scaling, [])
    scaling = Scaling(np.append(mean, stream.target_mean), np.append(scale, stream.target_scale))
    rows = chunk.stage_rows(scaling, labels, INITIAL, np.float64)
    return Grams.from_rows(rows, predictor.layer, INITIAL).matrices[..., : stream.grams.shape[2]]


def update_stream(
    stream: Stream, predictor: Predictor, chunk: LocalSource, forgetting: float
) -> tuple[Stream, Predictor]:
    """Add a chunk. The returned predictor has the new scaling, and `solve_stream` completes it."""
    for block in chunk.iterate_chunks():
        check_chunk_finite(block)
    count, row_count = chunk.row_count, stream.row_count + chunk.row_count
    if forgetting < 1:
        chunk = chunk.map_selections(apply_forgetting, forgetting, count)
    grams = np.zeros((SEGMENT_COUNT, *stream.grams.shape[1:]))
    np.multiply(stream.grams, forgetting**count, out=grams[-len(stream.grams) :])
    stream = stream._replace(grams=grams)
    predictor = predictor._replace(
        feature_scaling=rescale_constant_features(predictor.feature_scaling, chunk)
    )

    (selection,), indices = chunk.selections, sample_row_indices(chunk)
    sampled = slice(None) if indices is None else indices
    X = convert_to_dense(selection.X[sampled])
    weights = np.ones(len(X)) if selection.weights is None else selection.weights[sampled]

    def merge_statistics() -> tuple[Floats, FeatureStatistics]:
        z = (X - predictor.feature_scaling.mean) / predictor.feature_scaling.scale
        added = FeatureStatistics.from_rows(z, weights * (count / len(X)), count)
        return z, stream.statistics.merge(added, forgetting, count)

    z, statistics = merge_statistics()
    has_doubled = row_count.bit_length() > stream.row_count.bit_length()
    change = propose_rescaling(statistics, has_doubled and 0 < stream.row_count < RECENT_ROW_COUNT)
    if change is not None:
        stream, predictor = rescale_stream(stream, predictor, change)
        z, statistics = merge_statistics()

    fold_labels = build_k_fold(FOLD_COUNT).labels
    labels = fold_labels[np.arange(stream.row_count, row_count) % len(fold_labels)]
    # Duplicates share a fold, except on a grid of integers, which new rows will repeat too.
    if row_count <= MAX_ROWS_PER_PARAMETER * predictor.layer.n_hidden and (X % 1).any():
        fingerprints = [compute_fingerprints(block.read()[0]) for block in chunk.iterate_chunks()]
        labels[:] = (np.concatenate(fingerprints) >> 32) % FOLD_COUNT
    if indices is None:  # in a large chunk, any drift has been detected before it is added
        labels[(np.abs(z) > RANGE_LIMIT).any(axis=1)] = OUT_OF_RANGE
    stream.grams[:INITIAL] += compute_chunk_grams(stream, predictor, chunk, labels)
    if not math.isfinite(stream.grams.sum()):
        raise ValueError("The chunk's values are too large: their squares overflow")
    if not get_total_weight(stream.grams, chunk.target_count).any():
        raise ValueError("sample_weight is zero for every row")
    stream = stream._replace(row_count=row_count, statistics=statistics)
    return standardize_targets(stream) if has_doubled or change is not None else stream, predictor


def solve_stream(
    stream: Stream, predictor: Predictor, alpha: float | str, previous_alpha: float
) -> tuple[Predictor, float]:
    """Return the solution and its α. "auto" is validated once the folds outweigh INITIAL."""
    layer, grams = predictor.layer, Grams(stream.grams, len(stream.target_mean))
    if isinstance(alpha, str):
        alpha = previous_alpha
        if grams.weights[INITIAL] < grams.weights[:FOLD_COUNT].sum():
            folds = FoldMatrices.k_fold(FOLD_COUNT, SEGMENT_COUNT)
            alpha = grams.tune(folds, layer.n_hidden, "auto", previous_alpha)[0]
    network, (mean, scale) = grams.fit(layer, alpha), predictor.feature_scaling
    scaling = Scaling(np.append(mean, stream.target_mean), np.append(scale, stream.target_scale))
    solution = Predictor.from_network(network, scaling)
    return predictor._replace(
        output_weights=solution.output_weights, intercept=solution.intercept
    ), network.alpha
