"""The tuned NumPy baseline: the fastest implementation that we can write without Numba.

It uses row blocks, in-place activations, one HᵀH per block, one Gram matrix per fold, and a thread
pool with one BLAS thread per worker: over the particles, or over the rows for a single fit.
"""

from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
from joblib import cpu_count
from scipy.linalg.lapack import dposv
from threadpoolctl import ThreadpoolController

BLOCK_ELEMENT_COUNT, MIN_BLOCK_ROWS = 1 << 16, 512
WORKER_COUNT = cpu_count()
POOL, BLAS = ThreadPoolExecutor(WORKER_COUNT), ThreadpoolController()
IN_PLACE_ACTIVATIONS = {
    "sigmoid": np.tanh,  # of z / 2: the same model, and the fastest form in NumPy
    "tanh": np.tanh,
    "relu": lambda Z, out: np.maximum(Z, 0, out=out),
    "sine": np.sin,
    "rbf": np.exp,
}


def map_parallel(function, items):
    if len(items) == 1 or WORKER_COUNT == 1:
        return map_serial(function, items)
    with BLAS.limit(limits=1, user_api="blas"):
        return list(POOL.map(function, items))


def map_serial(function, items):
    return [function(item) for item in items]


def split_rows(row_count, n_hidden):
    step = max(BLOCK_ELEMENT_COUNT // n_hidden, MIN_BLOCK_ROWS, 2 * n_hidden)
    return [slice(start, start + step) for start in range(0, row_count, step)]


def build_projection(layer, activation, extra_column_count=0):
    """Return a function from rows to H, with extra columns on the right for the caller to fill."""
    padded = np.zeros((len(layer), layer.shape[1] + extra_column_count), layer.dtype)
    padded[:, : layer.shape[1]] = layer / 2 if activation == "sigmoid" else layer
    W, b = padded[:-1], padded[-1]
    if activation == "rbf":
        gamma = np.exp(b) / len(W)
        W, b = 2 * gamma * W, -gamma * (W**2).sum(axis=0)

    def project_rows(X):
        Z = X @ W
        Z += b
        if activation == "rbf":
            Z -= np.outer(np.einsum("ij,ij->i", X, X), gamma)
        return IN_PLACE_ACTIVATIONS[activation](Z, out=Z)

    return project_rows


def compute_block_gram(A, y):
    """Return [AᵀA, Aᵀy], with the diagonal of yᵀy in an extra row."""
    gram = np.zeros((A.shape[1] + 1, A.shape[1] + y.shape[1]))
    gram[:-1, : A.shape[1]], gram[:-1, A.shape[1] :] = A.T @ A, A.T @ y
    gram[-1, A.shape[1] :] = np.einsum("ij,ij->j", y, y)
    return gram


def compute_gram(X, y, sqrt_weights, layer, activation, map_items):
    """Return the Gram matrix of √w·[H, 1, y]. A single target shares H's symmetric product."""
    n_hidden, is_single_target = layer.shape[1], y.shape[1] == 1
    project_rows = build_projection(layer, activation, 1 + is_single_target)

    def sum_blocks(blocks):
        total = 0.0
        for rows in blocks:
            A, targets = project_rows(X[rows]), y[rows]
            A[:, n_hidden] = 1
            if sqrt_weights is not None:
                A *= sqrt_weights[rows, np.newaxis]
                targets = targets * sqrt_weights[rows, np.newaxis]
            if is_single_target:
                A[:, -1:] = targets
                total += (A.T @ A).astype(np.float64, copy=False)
            else:
                total += compute_block_gram(A, targets)
        return total

    blocks = split_rows(len(X), n_hidden)
    task_count = min(WORKER_COUNT if map_items is map_parallel else 1, len(blocks))
    return sum(map_items(sum_blocks, [blocks[i::task_count] for i in range(task_count)]))


def solve_ridge(gram, alpha):
    """Return [β; intercept] from a Gram matrix of [H, 1, y]."""
    order = len(gram) - 1
    matrix = gram[:order, :order].copy()
    matrix[range(order - 1), range(order - 1)] += alpha
    return dposv(matrix.T, gram[:order, order:], overwrite_a=True)[1]


def compute_mean_square(gram, coef):
    order = len(coef)
    cross_terms = (coef * (gram[:order, :order] @ coef - 2 * gram[:order, order:])).sum()
    return (gram[order, order:].sum() + cross_terms) / gram[order - 1, order - 1] / coef.shape[1]


def solve_cross_validated(grams, alpha):
    """For alpha="auto", try three penalties: the minimum for a search."""
    total = sum(grams)

    def compute_error(alpha):
        return sum(compute_mean_square(gram, solve_ridge(total - gram, alpha)) for gram in grams)

    return solve_ridge(
        total, min((0.1, 1.0, 10.0), key=compute_error) if alpha == "auto" else alpha
    )


def compute_outputs(X, layer, activation, coef, map_items):
    project_rows, coef = build_projection(layer, activation), coef.astype(layer.dtype)
    blocks = split_rows(len(X), layer.shape[1])
    outputs = map_items(lambda rows: project_rows(X[rows]) @ coef[:-1], blocks)
    return np.concatenate(outputs) + coef[-1]


def swarm_fitness(
    X,
    y,
    positions,
    *,
    n_hidden,
    folds,
    alpha,
    metric="rmse",
    activation="sigmoid",
    sample_weight=None,
    is_forward=False,
):
    """With `is_forward`, a fold trains on the earlier folds only, as in a time series."""
    y, labels = y.reshape(len(X), -1).astype(X.dtype), np.unique(folds)
    sqrt_weights = None if sample_weight is None else np.sqrt(sample_weight).astype(X.dtype)
    segments = [
        (X[rows], y[rows], None if sqrt_weights is None else sqrt_weights[rows])
        for rows in (np.flatnonzero(folds == label) for label in labels)
    ]
    validated = np.flatnonzero(labels >= 0)
    is_holdout, power = len(validated) == 1, 2 if metric == "rmse" else 1
    map_particles, map_rows = map_parallel, map_serial
    if len(positions) == 1:
        map_particles, map_rows = map_serial, map_parallel
    alpha *= 4 if activation == "sigmoid" else 1

    def compute_fitness(position):
        layer = position.reshape(-1, n_hidden).astype(X.dtype)
        trained = segments[:1] if is_holdout else segments
        grams = [compute_gram(*segment, layer, activation, map_rows) for segment in trained]
        total, errors = sum(grams), []
        for fold in validated:
            train = sum(grams[:fold]) if is_forward or is_holdout else total - grams[fold]
            coef = solve_ridge(train, alpha)
            if metric == "rmse" and not is_holdout:
                errors.append(np.sqrt(compute_mean_square(grams[fold], coef)))
                continue
            rows, targets, row_sqrt_weights = segments[fold]
            outputs = compute_outputs(rows, layer, activation, coef, map_rows)
            losses = (np.abs(outputs - targets) ** power).mean(axis=1)
            weights = None if row_sqrt_weights is None else row_sqrt_weights**2
            errors.append(np.average(losses, weights=weights) ** (1 / power))
        return np.mean(errors)

    return np.array(map_particles(compute_fitness, positions))


class TunedELM:
    """An ELM, with five folds for alpha="auto", and optionally on the residuals of a ridge fit."""

    def __init__(self, n_hidden, activation="sigmoid", alpha="auto", linear_term=False):
        self.n_hidden, self.activation, self.alpha = n_hidden, activation, alpha
        self.linear_term = linear_term

    def fit(self, X, y, sample_weight=None):
        X, y = np.asarray(X, np.float64), np.asarray(y).reshape(len(X), -1)
        self.mean = X.mean(axis=0)
        X = X - self.mean
        self.scale = np.sqrt(np.einsum("ij,ij->j", X, X) / len(X))
        X /= self.scale
        self.layer = np.random.default_rng(0).uniform(-1, 1, (X.shape[1] + 1, self.n_hidden))
        bounds = np.linspace(0, len(X), 6 if self.alpha == "auto" else 2).astype(int)
        folds = [slice(start, stop) for start, stop in pairwise(bounds)]
        if self.linear_term:
            A = np.column_stack([X, np.ones(len(X))])
            grams = [compute_block_gram(A[rows], y[rows]) for rows in folds]
            self.slopes = solve_cross_validated(grams, self.alpha)[:-1]
            y = y - X @ self.slopes

        def compute_fold_gram(rows):
            sqrt_weights = None if sample_weight is None else np.sqrt(sample_weight[rows])
            network = self.layer, self.activation
            return compute_gram(X[rows], y[rows], sqrt_weights, *network, map_parallel)

        self.coef = solve_cross_validated([compute_fold_gram(rows) for rows in folds], self.alpha)
        return self

    def predict(self, X):
        X, layer = np.asarray(X), self.layer.copy()
        if self.activation == "rbf":
            inputs = (X - self.mean) / self.scale
        else:  # the scaling is folded into the weights
            inputs = X
            layer[:-1] /= self.scale[:, np.newaxis]
            layer[-1] -= self.mean @ layer[:-1]
        outputs = compute_outputs(inputs, layer, self.activation, self.coef, map_parallel)
        if self.linear_term:
            slopes = self.slopes / self.scale[:, np.newaxis]
            outputs += X @ slopes - self.mean @ slopes
        return outputs


class TunedELMClassifier(TunedELM):
    """A `TunedELM` on ±1 class indicators. It does not calibrate probabilities."""

    def fit(self, X, y):
        self.classes, indices = np.unique(y, return_inverse=True)
        indicators = 2 * np.eye(len(self.classes))[indices] - 1
        return super().fit(X, indicators[:, 1:] if len(self.classes) == 2 else indicators)

    def predict(self, X):
        scores = super().predict(X)
        return self.classes[
            scores.argmax(axis=1) if scores.shape[1] > 1 else (scores[:, 0] > 0) * 1
        ]
