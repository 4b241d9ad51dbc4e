"""The plain ELM: a random hidden layer, with its width and activation selected by validation."""

import math

import numpy as np

from fastelm.data.fold_selection import assign_groups, find_memorizable_groups
from fastelm.data.folds import FoldAssignment, build_k_fold
from fastelm.data.sampling import RowSample, gather_spaced_rows
from fastelm.data.source import Source
from fastelm.elm.prediction import Predictor
from fastelm.elm.problem import Problem
from fastelm.elm.ridge import Grams, Network
from fastelm.kernels.elm.layers import Layers
from fastelm.kernels.runtime.buffers import Floats
from fastelm.kernels.runtime.memory import check_gram_memory

FOLD_COUNT = 5
OUT_OF_FOLD_ROW_COUNT = 1000


def build_default_folds(source: Source, n_hidden: int) -> FoldAssignment:
    """Build interleaved folds in which rows with equal features share a fold."""
    folds = build_k_fold(FOLD_COUNT)
    return assign_groups(folds, find_memorizable_groups(source, folds, n_hidden))


def fit_elm(
    problem: Problem,
    widths: list[int],
    activations: list[str],
    alpha: float | str,
    hidden_weights: Floats,
) -> tuple[Network, Grams]:
    """Return the best network and its Gram matrices. One pass scores all the nested widths."""
    folds, weights = problem.fold_assignments[-1], hidden_weights[np.newaxis]
    matrix_count = folds.segment_count * min(len(activations), 2)
    check_gram_memory(matrix_count, widths[-1], problem.source.target_count)
    has_candidates = isinstance(alpha, str) or len(widths) * len(activations) > 1
    best, selected_alpha, error = None, None, math.inf
    for activation in activations:
        rows, layer = problem.stage_rows(folds), Layers(weights, activation)
        grams = Grams.from_rows(rows, layer, folds.segment_count)
        for width in widths:
            if has_candidates:
                selected_alpha, error = grams.tune(
                    folds.fold_matrices, width, alpha, selected_alpha
                )
            if best is None or error < best[0]:
                best = error, Layers(weights[..., :width], activation), selected_alpha, grams
    assert best is not None
    _, layer, selected_alpha, grams = best
    network = grams.fit(layer, float(alpha) if selected_alpha is None else selected_alpha)
    return problem.build_network(layer, network.coef, network.alpha), grams


def predict_out_of_fold(
    problem: Problem, network: Network, grams: Grams
) -> tuple[RowSample, Floats]:
    """Return a row sample, and each row's outputs from the fit without its fold, or 0."""
    labels, (train, validate) = problem.fold_assignments[-1]
    sample = gather_spaced_rows(problem.source, OUT_OF_FOLD_ROW_COUNT)
    segments, outputs = labels[sample.row_indices % len(labels)], np.zeros(sample.y.shape)
    for train_counts, validation_counts in zip(train, validate, strict=True):
        rows = validation_counts[segments] > 0
        if rows.any() and (train_counts * grams.weights).any():
            fitted = grams.fit(network.layer, network.alpha, train_counts)
            outputs[rows] = Predictor.from_network(fitted, problem.scaling).predict(sample.X[rows])
    return sample, outputs
