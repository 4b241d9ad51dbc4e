"""The rows of an AutoELM fit: their sample, folds, table positions, targets and linear term."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from fastelm.auto import features
from fastelm.auto.columns import Categories, Columns
from fastelm.auto.linear import LinearModel, fit_linear_model
from fastelm.auto.thresholds import find_thresholds
from fastelm.data.fold_selection import FoldStrategy, select_folds
from fastelm.data.source import LocalSource
from fastelm.kernels.runtime.buffers import Floats, Integers
from fastelm.kernels.staging.blocks import split_into_blocks
from fastelm.kernels.training.table_network import Knots, compute_positions
from fastelm.kernels.training.tables import TableLayout

MEDIUM_ROW_COUNT, LARGE_ROW_COUNT = 6000, 100_000
MAX_SAMPLE_BYTES, MIN_SAMPLE_ROWS = 256 << 20, 20_000
MAX_EVALUATION_CELLS, MIN_EVALUATION_ROWS, MAX_EVALUATION_ROWS = 1 << 21, 5_000, 1 << 16
TYPICAL_PARAMETER_COUNT = 2000  # of a network, as a measure of the rows that it can memorize
RAW, RESIDUAL = range(2)  # the variants of a regression's targets


class Sample(NamedTuple):
    """The training rows, encoded as numbers."""

    values: Floats  # with room for the target encodings after the columns of X
    categories: Categories
    y: Floats  # (rows, targets); one-hot for classification
    weights: Floats  # positive, with a mean of 1
    groups: Integers | None
    is_classification: bool


class Evaluation(NamedTuple):
    """The rows on which networks are validated and their output weights are solved."""

    positions: Floats
    y: Floats  # standardized, or one-hot
    linear: Floats  # the linear term's out-of-fold predictions of y
    weights: Floats
    folds: Integers


class Problem(NamedTuple):
    """Everything that training reads."""

    positions: Floats
    targets: Floats  # (variant, row, target + 1): √w·[y, 1] in float32
    target_scales: Floats  # (variant, target): converts a variant to the units of `evaluation.y`
    folds: Integers
    strategy: FoldStrategy
    layout: TableLayout
    evaluation: Evaluation
    is_classification: bool

    @property
    def fold_count(self) -> int:
        return int(self.evaluation.folds.max()) + 1


class Preprocessing(NamedTuple):
    """The fitted steps before the networks."""

    encodings: list[Floats]
    knots: Knots
    linear_model: LinearModel
    target_mean: Floats
    target_scale: Floats


def count_members(row_count: int) -> int:
    """Return the size of the ensemble, which is also the number of folds."""
    return 8 if row_count < MEDIUM_ROW_COUNT else 6 if row_count < LARGE_ROW_COUNT else 4


def count_encoded_targets(target_count: int, is_classification: bool) -> int:
    return min(target_count - is_classification, features.MAX_ENCODED_TARGETS)


def draw_sample(
    columns: Columns,
    y: Floats,
    weights: Floats | None,
    groups: Integers | None,
    class_count: int,
    categorical_columns: Collection[int],
    rng: np.random.Generator,
) -> Sample:
    """Encode the rows with a positive weight, or a random sample of them if they are too many.

    `y` holds class indices if `class_count` is not 0, and otherwise (rows, targets) numbers.
    """
    n, d, target_count = columns.row_count, columns.column_count, class_count or y.shape[1]
    is_sampled = np.ones(n, bool) if weights is None else weights > 0
    if (count := int(is_sampled.sum())) < 2:
        raise ValueError(
            f"fit needs 2 or more rows whose sample_weight is not zero; got n_samples={count}"
        )
    row_bytes = 12 * d + (8 if class_count else 40) * target_count + 96
    if count > (max_count := max(MAX_SAMPLE_BYTES // row_bytes, MIN_SAMPLE_ROWS)):
        is_sampled[is_sampled] = rng.permuted(np.arange(count, dtype=np.uint32) < max_count)
    rows = np.flatnonzero(is_sampled)
    is_numeric = not (columns.is_frame or categorical_columns or columns.data.dtype.kind in "OUST")
    categories: Categories = [None] * d
    if not is_numeric:
        selected = columns if len(rows) == n else columns.select_rows(rows)
        categories = selected.find_categories(categorical_columns)
        del selected
    encoded_count = len(features.select_encoded_columns(categories))
    width = d + encoded_count * count_encoded_targets(target_count, class_count > 0)
    values = np.zeros((len(rows), width))
    for block in split_into_blocks(n, d):  # all rows, so that any invalid cell is reported
        start, stop = rows.searchsorted([block.start, block.stop])
        encoded = columns.select_rows(block).encode(categories, block.start)
        values[start:stop, :d] = encoded[is_sampled[block]]
    targets = y[rows, np.newaxis] == np.arange(class_count) if class_count else y[rows]
    weights = np.ones(len(rows)) if weights is None else weights[rows] / weights.max()
    groups = None if groups is None else groups[rows]
    return Sample(values, categories, targets, weights / weights.mean(), groups, class_count > 0)


def assign_folds(sample: Sample, rng: np.random.Generator) -> tuple[Integers, FoldStrategy]:
    """Return each row's fold, from 0 without gaps, and the strategy that assigned it."""
    n = len(sample.y)
    fold_count = count_members(n)
    if sample.groups is not None:
        _, groups, sizes = np.unique(sample.groups, return_inverse=True, return_counts=True)
        if len(sizes) < 2:
            raise ValueError("groups must contain at least 2 distinct values; got 1")
        ranks = np.lexsort((rng.random(len(sizes)), sizes)).argsort()
        return (ranks % fold_count)[groups], "splitter"
    source = LocalSource.from_arrays(sample.values[:, : len(sample.categories)], sample.y)
    assignment, strategy = select_folds(source, min(fold_count, n), TYPICAL_PARAMETER_COUNT)
    folds = np.resize(assignment.labels, n)
    if strategy == "interleaved" and sample.is_classification:  # stratify
        folds[sample.y.argmax(axis=1).argsort(kind="stable")] = folds.copy()
    return np.cumsum(np.bincount(folds) > 0)[folds] - 1, strategy


def select_evaluation_rows(
    folds: Integers, column_count: int, rng: np.random.Generator
) -> Integers:
    """Select a bounded number of rows, with at least one from each fold."""
    count = np.clip(MAX_EVALUATION_CELLS // column_count, MIN_EVALUATION_ROWS, MAX_EVALUATION_ROWS)
    if len(folds) <= count:
        return np.arange(len(folds))
    first_rows = [np.argmax(folds == fold) for fold in range(folds.max() + 1)]
    return np.union1d(rng.choice(len(folds), count, replace=False), first_rows)


def fill_encodings(sample: Sample, y: Floats, folds: Integers) -> list[Floats]:
    """Write the out-of-fold target encodings to `sample.values`, and return those of all rows."""
    count, start = (
        count_encoded_targets(y.shape[1], sample.is_classification),
        len(sample.categories),
    )
    if sample.is_classification:  # the most frequent classes
        y = y[:, np.argsort(-y.sum(axis=0), kind="stable")[:count]]
    encodings = []
    for j in features.select_encoded_columns(sample.categories):
        codes, category_count = sample.values[:, j], len(sample.categories[j] or ())
        means, sample.values[:, start : start + count] = features.encode_targets(
            codes, category_count, y[:, :count], sample.weights, folds
        )
        encodings.append(means)
        start += count
    return encodings


def standardize_targets(y: Floats, weights: Floats) -> tuple[Floats, Floats, Floats]:
    """Return y standardized, its mean and its scale. A constant target has the scale 0."""
    mean = y[0] + np.average(y - y[0], axis=0, weights=weights)
    extent = np.abs(y - mean).max(axis=0).clip(min=np.finfo(np.float64).tiny)
    scale = extent * np.sqrt(np.average(((y - mean) / extent) ** 2, axis=0, weights=weights))
    return (y - mean) / np.where(scale > 0, scale, 1.0), mean, scale


def build_problem(sample: Sample, rng: np.random.Generator) -> tuple[Problem, Preprocessing]:
    """Fit the preprocessing, and stage the rows for training."""
    values, categories, y, weights, _, is_classification = sample
    (n, d), t = values.shape, y.shape[1]
    folds, strategy = assign_folds(sample, rng)
    mean, scale = np.zeros(t), np.ones(t)
    if not is_classification:
        y, mean, scale = standardize_targets(y.astype(np.float64), weights)
    encodings = fill_encodings(sample, y, folds)

    categories = categories + [None] * (d - len(categories))
    rows = select_evaluation_rows(folds, d + t, rng)
    subset = values if len(rows) == n else values[rows]
    thresholds = find_thresholds(subset, y[rows], weights[rows])
    knots = features.fit_knots(subset, categories, features.select_bin_count(subset, n), thresholds)
    positions = compute_positions(values, knots)
    linear_model, fold_models = fit_linear_model(
        subset, knots.counts > 0, y[rows], weights[rows], folds[rows], strategy
    )

    def predict_out_of_fold(indices: Integers) -> Floats:
        predictions = np.empty((len(indices), t))
        for fold, model in enumerate(fold_models):
            in_fold = folds[indices] == fold
            predictions[in_fold] = model.predict(values[indices[in_fold]])
        return predictions

    linear = predict_out_of_fold(rows)
    evaluation = Evaluation(positions[rows], y[rows] * 1.0, linear, weights[rows], folds[rows])
    target_scales = np.ones((1 if is_classification else 2, t))
    targets = np.ones((len(target_scales), n, t + 1), np.float32)
    targets[RAW, :, :t] = y
    if not is_classification:
        squares = np.average((evaluation.y - linear) ** 2, axis=0, weights=evaluation.weights)
        target_scales[RESIDUAL] = np.sqrt(squares + 1e-24)
        for block in split_into_blocks(n, d + t):
            predictions = predict_out_of_fold(np.arange(block.start, block.stop))
            targets[RESIDUAL, block, :t] = (y[block] - predictions) / target_scales[RESIDUAL]
    targets *= np.sqrt(weights, dtype=np.float32)[:, np.newaxis]
    layout = features.build_layout(subset, knots)
    problem = Problem(
        positions, targets, target_scales, folds, strategy, layout, evaluation, is_classification
    )
    return problem, Preprocessing(encodings, knots, linear_model, mean, scale)
