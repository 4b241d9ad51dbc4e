"""Validation rows in memory, with a network that was fitted without them."""

from typing import NamedTuple

import numpy as np

from fastelm.data.duplicates import compute_fingerprints
from fastelm.data.fold_selection import FoldStrategy
from fastelm.data.folds import (
    VALIDATION,
    FoldAssignment,
    build_single_split,
    compute_segment_weights,
)
from fastelm.data.sampling import RowSample, gather_rows, subsample_rows
from fastelm.data.serial_dependence import detect_serial_dependence
from fastelm.data.source import Source
from fastelm.elm.prediction import Predictor
from fastelm.elm.problem import Problem
from fastelm.elm.ridge import Network
from fastelm.kernels.elm.fitness import compute_mean_error
from fastelm.kernels.runtime.buffers import Floats, Integers
from fastelm.kernels.staging.blocks import Scaling

MIN_ROW_COUNT, MAX_ROW_COUNT, MAX_CELL_COUNT = 256, 20_000, 1 << 19


class Holdout(NamedTuple):
    """A sample of the VALIDATION rows of `split`, and a network fitted on its TRAIN rows."""

    network: Network
    scaling: Scaling
    split: FoldAssignment
    sample: RowSample
    clusters: Integers | None  # labels the rows with equal features
    is_serial: bool

    @classmethod
    def from_split(
        cls,
        problem: Problem,
        network: Network,
        split: FoldAssignment,
        strategy: FoldStrategy,
    ) -> Holdout:
        sample, clusters = sample_validation_rows(problem.source, split), None
        is_serial = strategy == "contiguous" or (
            strategy in ("splitter", "external") and detect_serial_dependence(sample.X, sample.y)
        )
        if strategy == "grouped":
            clusters = np.unique_inverse(compute_fingerprints(sample.X)).inverse_indices
        return cls(network, problem.scaling, split, sample, clusters, is_serial)

    def predict(self) -> Floats:
        """Return the outputs for the sample, in the targets' units."""
        return Predictor.from_network(self.network, self.scaling).predict(self.sample.X)

    def drop_network(self) -> Holdout:
        """Return the holdout of the linear term alone."""
        return self._replace(network=self.network.shrink(np.zeros(1)))

    def compute_error(self, metric: str) -> float:
        """Return the error on the sample, in the units that the search reports."""
        scale, weights = self.scaling.scale[self.sample.X.shape[1] :], self.sample.weights
        losses = np.abs((self.sample.y - self.predict()) / scale) ** (2 if metric == "rmse" else 1)
        loss = (weights * losses.mean(axis=1)).sum(keepdims=True)
        error = compute_mean_error(loss, weights.sum(keepdims=True), metric)[0]
        return float(error * np.sqrt(np.mean(scale**2)))


def fit_validation_network(problem: Problem, network: Network) -> tuple[Network, FoldAssignment]:
    """Refit the output weights and the linear term on one split's TRAIN rows."""
    folds = problem.fold_assignments[-1]
    split = build_single_split(folds, compute_segment_weights(problem.source, folds), 0)
    problem = problem._replace(fold_assignments=[split], has_external_validation=True)
    return problem.subtract_linear_term(split).fit(network.layer, network.alpha), split


def sample_validation_rows(source: Source, split: FoldAssignment) -> RowSample:
    """Read the VALIDATION rows of `split`, or a sample if they are many."""
    column_count = source.feature_count + source.target_count
    row_count = np.clip(MAX_CELL_COUNT // column_count, MIN_ROW_COUNT, MAX_ROW_COUNT)
    weights, rates = compute_segment_weights(source, split), np.zeros(split.segment_count)
    rates[VALIDATION] = row_count / weights[VALIDATION]
    return gather_rows(source.map_selections(subsample_rows, split.labels, rates, 1.0, 0.5))
