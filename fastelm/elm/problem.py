"""The rows of a fit, with their scaling, folds and metric."""

from typing import Any, NamedTuple

import numpy as np

from fastelm.data.folds import FoldAssignment, drop_empty_folds
from fastelm.data.sampling import sample_source
from fastelm.data.scaling import compute_target_max_abs
from fastelm.data.source import Source
from fastelm.elm.linear_term import LinearTerm
from fastelm.elm.ridge import Grams, Network
from fastelm.kernels.elm.layers import Layers
from fastelm.kernels.elm.quantization import MAX_LEVELS, PRECISION_DTYPES
from fastelm.kernels.runtime.buffers import Floats
from fastelm.kernels.staging.blocks import Quantization, Rows, Scaling

MAX_CACHED_BYTES = 64 << 20  # larger data is scaled again on each pass, and never copied whole
MIN_TARGET_FACTOR = 1e-4


class Problem(NamedTuple):
    source: Source
    scaling: Scaling
    fold_assignments: list[FoldAssignment]
    metric: str
    has_external_validation: bool  # the validation rows are X_val, and are never trained on
    linear_term: LinearTerm | None = None  # fitted on all training rows; not yet subtracted
    subtracted_term: LinearTerm | None = None  # the targets are its residuals
    target_factor: float = 1.0  # the scale of these targets, relative to the original targets'

    @property
    def error_scale(self) -> float:
        """The factor from a standardized error to the targets' units: the RMS of their scales."""
        return float(np.sqrt(np.mean(self.scaling.scale[self.source.feature_count :] ** 2)))

    @property
    def feature_scaling(self) -> Scaling:
        return Scaling(*(column[: self.source.feature_count] for column in self.scaling))

    def sample(self, row_count: int, seed: int) -> Source:
        return sample_source(self.source, self.fold_assignments[-1], row_count, seed)

    def subsample(self, row_count: int, seed: int) -> Problem:
        source = self.sample(row_count, seed)
        if source is self.source:
            return self
        return self._replace(
            source=source, fold_assignments=drop_empty_folds(source, self.fold_assignments)
        )

    def subtract_linear_term(
        self, split: FoldAssignment | None = None, is_out_of_fold: bool = False
    ) -> Problem:
        """Return the problem of fitting the residuals of the linear term, if there is one.

        With a `split`, the term is refitted on its TRAIN segment, so that the errors on its
        VALIDATION segment are out of sample. `is_out_of_fold` does the same for the validation
        rows of every fold. Small residuals are scaled up, because the weight decay assumes targets
        of about unit variance.
        """
        if (term := self.linear_term) is None:
            return self
        if split is not None:
            (term,) = term.refit(self.source, split)
        factor = float(np.clip(2 * term.residual_scale, MIN_TARGET_FACTOR, 1.0))
        (mean, scale), targets = map(np.array, self.scaling), slice(self.source.feature_count, None)
        mean[targets], scale[targets] = 0.0, factor * scale[targets]
        return self._replace(
            source=term.subtract_from(self.source, self.fold_assignments if is_out_of_fold else []),
            scaling=Scaling(mean, scale),
            linear_term=None,
            subtracted_term=term,
            target_factor=factor,
        )

    def build_network(self, layer: Layers, coef: Floats, alpha: float) -> Network:
        """Return the network for a solution of this problem, on the original targets' scale."""
        if (term := self.subtracted_term) is None:
            return Network(layer, coef, alpha)
        return Network(layer, self.target_factor * coef, alpha, term.coef, term.undamped_coef)

    def stage_rows(
        self, fold_assignment: FoldAssignment, precision: str = "float64", max_cached_bytes: int = 0
    ) -> Rows:
        dtype: Any = PRECISION_DTYPES[precision]
        quantization = None
        if precision in MAX_LEVELS:
            max_abs = compute_target_max_abs(self.source, self.scaling)
            quantization = Quantization(precision, max_abs)
        labels, segment_count = fold_assignment.labels, fold_assignment.segment_count
        return self.source.stage_rows(
            self.scaling, labels, segment_count, dtype, quantization, max_cached_bytes
        )

    def fit(self, layer: Layers, alpha: float | str, initial_alpha: float | None = None) -> Network:
        """Solve for β on all training rows, in float64."""
        folds = self.fold_assignments[-1]
        grams = Grams.from_rows(self.stage_rows(folds), layer, folds.segment_count)
        if isinstance(alpha, str):
            alpha, _ = grams.tune(folds.fold_matrices, layer.n_hidden, alpha, initial_alpha)
        counts = folds.fold_matrices.train[0] if self.has_external_validation else None
        network = grams.fit(layer, alpha, counts)
        return self.build_network(layer, network.coef, network.alpha)
