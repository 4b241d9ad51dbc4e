"""Thresholds at which the target jumps: the significant splits of one regression tree.

A quantile knot is rarely at such a threshold, so a table could only approximate the jump by a ramp.
"""

from collections import deque

import numpy as np

from fastelm.kernels.runtime.buffers import Floats, Integers

MAX_SPLIT_COUNT = 31
MIN_LEAF_ROWS = 8  # knots that enclose fewer rows would fit outliers
MIN_SPLIT_STATISTIC = 20.0  # n·R² of a node's split; by chance, it is χ² for each candidate
MAX_TREE_ROWS, MAX_TREE_CELLS = 8192, 1 << 19  # cells are rows x features x targets


def find_split(X: Floats, y: Floats, weights: Floats, order: Integers) -> tuple[int, int] | None:
    """Return the feature and the left row count of a node's best split, if it is significant.

    X is (feature, row), and y is (target, row). `order[j]` lists the node's rows sorted by X[j].
    """
    rows = order[0]
    total = weights[rows].sum()
    centered = y - np.average(y[:, rows], axis=1, weights=weights[rows])[:, np.newaxis]
    terms = weights * centered
    squares = (terms * centered)[:, rows].sum()
    if len(rows) < 2 * MIN_LEAF_ROWS or squares <= 1e-12 * total:
        return None
    left_sums = terms.take(order[:, :-1], axis=1).cumsum(axis=2)
    left_weights = weights[order[:, :-1]].cumsum(axis=1)
    gains = np.einsum("kji,kji->ji", left_sums, left_sums)
    gains /= np.maximum(left_weights * (1 - left_weights / total), 1e-9 * total)
    values = np.take_along_axis(X, order, axis=1)
    gains *= values[:, :-1] < values[:, 1:]
    gains[:, : MIN_LEAF_ROWS - 1] = gains[:, len(rows) - MIN_LEAF_ROWS :] = 0.0
    feature, index = divmod(int(gains.argmax()), gains.shape[1])
    is_significant = len(rows) * gains[feature, index] > MIN_SPLIT_STATISTIC * squares
    return (feature, index + 1) if is_significant else None


def find_thresholds(values: Floats, y: Floats, weights: Floats) -> list[Floats]:
    """Return, for each column, the (lower, upper) pairs of adjacent values that enclose a split.

    y is standardized or one-hot. The tree grows breadth first, and sorts NaN after all numbers.
    """
    max_row_count = min(max(MAX_TREE_CELLS // (values.shape[1] * y.shape[1]), 1), MAX_TREE_ROWS)
    rows = slice(None, None, -(-len(values) // max_row_count))
    X = np.nan_to_num(np.ascontiguousarray(values[rows].T), nan=np.inf)
    targets, weights = np.ascontiguousarray(y[rows].T, np.float64), weights[rows]
    nodes, split_count = deque([X.argsort(axis=1)]), 0
    pairs: list[list[list[float]]] = [[] for _ in X]
    while nodes and split_count < MAX_SPLIT_COUNT:
        order = nodes.popleft()
        if (split := find_split(X, targets, weights, order)) is None:
            continue
        feature, left_count = split
        lower, upper = X[feature, order[feature, left_count - 1 : left_count + 1]]
        is_left = X[feature, order] <= lower
        nodes.extend(order[mask].reshape(len(X), -1) for mask in (is_left, ~is_left))
        split_count += 1
        if upper < np.inf:
            column = values[:, feature]
            middle = lower / 2 + upper / 2
            pairs[feature].append([column[column <= middle].max(), column[column > middle].min()])
    return [np.reshape(column_pairs, (-1, 2)) for column_pairs in pairs]
