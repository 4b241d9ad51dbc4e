"""The predictions of the linear term, and its residuals as the targets of a row selection."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastelm.data.source import Chunk, LocalSource, RowSelection
from fastelm.kernels.runtime.blas import limit_blas_threads
from fastelm.kernels.runtime.buffers import Floats, Integers
from fastelm.kernels.staging.blocks import Scaling

MAX_STORED_RESIDUALS = 1 << 21  # more are computed on each read, so that memory stays bounded


class FoldFit(NamedTuple):
    coef: Floats
    labels: Integers  # each row's segment
    is_validation: Floats  # for each segment


def predict_linear(X: Floats, coef: Floats, scaling: Scaling) -> Floats:
    (mean, scale), d = scaling, X.shape[1]
    centered = np.subtract(X, mean[:d], order="C")
    with limit_blas_threads():
        outputs = centered @ (coef[:, 1:] / scale[:d]).T
    return mean[d:] + scale[d:] * (outputs + coef[:, 0])


@dataclass(frozen=True)
class LazyResiduals:
    """A replacement for ``selection.y`` that computes the residuals of the indexed rows."""

    selection: RowSelection
    coef: Floats
    scaling: Scaling
    fold_fits: Sequence[FoldFit]  # they replace `coef` on their validation rows

    @property
    def shape(self) -> tuple[int, ...]:
        return self.selection.y.shape

    def __len__(self) -> int:
        return len(self.selection.y)

    def __getitem__(self, rows: slice | Integers) -> Floats:
        chunk = Chunk(self.selection, rows, None)
        X, y, _ = chunk.read()
        predictions = predict_linear(X, self.coef, self.scaling)
        for fit in self.fold_fits:
            mask = fit.is_validation[chunk.get_segments(fit.labels)]
            predictions[mask] = predict_linear(X[mask], fit.coef, self.scaling)
        return y - predictions


def compute_residual_selection(
    selection: RowSelection, coef: Floats, scaling: Scaling, fold_fits: Sequence[FoldFit]
) -> RowSelection:
    """Return `selection` with the residuals as its targets."""
    lazy: Any = LazyResiduals(selection, coef, scaling, fold_fits)
    if selection.y.size > MAX_STORED_RESIDUALS:
        return selection._replace(y=lazy)
    residuals = np.zeros(selection.y.shape)
    for chunk in LocalSource([selection]).iterate_chunks():
        residuals[chunk.rows] = lazy[chunk.rows]
    return selection._replace(y=residuals)
