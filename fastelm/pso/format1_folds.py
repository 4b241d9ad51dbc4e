"""The folds that a numeric `cv` gave in checkpoint format 1, whose settings fingerprint has them.

This is part of that file format, and must not follow changes to `data/folds.py`.
"""

from collections.abc import Iterator
from numbers import Integral, Real
from typing import Any

import numpy as np

from fastelm.data.folds import FoldAssignment, build_holdout, drop_empty_folds
from fastelm.data.source import LocalSource, Source
from fastelm.kernels.elm.fitness import FoldMatrices

PERIOD = 8191


def iterate_format1_folds(source: Source, cv: Any) -> Iterator[list[FoldAssignment]]:
    """Yield the interleaved folds, and then the same with duplicate rows of [X, y] grouped."""
    if isinstance(cv, Integral):
        fold_count = int(cv)
        runs = np.tile(np.arange(fold_count), (PERIOD // fold_count | 1, 1))
        labels = np.random.default_rng(0).permuted(runs, axis=1).ravel()
        folds = FoldAssignment(labels, FoldMatrices.k_fold(fold_count, fold_count))
    elif isinstance(cv, Real):
        folds = build_holdout(np.arange(PERIOD) * ((5**0.5 - 1) / 2) % 1 < float(cv))
    else:
        return
    yield drop_empty_folds(source, [folds])
    if isinstance(source, LocalSource):
        rows = np.vstack([np.hstack(chunk.read()[:2]) for chunk in source.iterate_chunks()])
        _, first_indices, inverse = np.unique(rows, return_index=True, return_inverse=True, axis=0)
        ranks = first_indices.argsort().argsort()[inverse]
        yield drop_empty_folds(
            source, [folds._replace(labels=folds.labels[ranks % len(folds.labels)])]
        )
