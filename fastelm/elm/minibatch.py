"""The first stage of the polish on many rows: Adam on minibatches of a float32 row sample.

An epoch costs half of one full-batch evaluation, and a few epochs come close to the final error.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastelm.data.folds import TRAIN, FoldAssignment
from fastelm.data.source import Source, compute_staged_bytes
from fastelm.elm.initialization import MINIBATCH_STREAM
from fastelm.elm.problem import Problem
from fastelm.kernels.elm.layers import Layers
from fastelm.kernels.runtime.buffers import Floats
from fastelm.kernels.training.dense import DenseTrainer

MIN_ROW_COUNT = 10_000  # with fewer, L-BFGS alone is as fast, and the trainer need not be compiled
MAX_SAMPLE_BYTES = 30 << 20
BATCH_SIZE, EPOCH_COUNT, MIN_STEP_COUNT = 256, 5, 3000
MIN_STEPS_PER_SEGMENT, MAX_FLOPS_PER_SEGMENT = 1000, 2e10  # between two progress reports
# The rates for a sigmoid layer of up to `REFERENCE_WIDTH` nodes. The first is divided by √(d + 1).
LEARNING_RATE, OUTPUT_LEARNING_RATE, REFERENCE_WIDTH = 0.6, 0.05, 50
MAX_NODE_NORM = 2.0  # RMS over the initial nodes: saturated nodes have no gradient
STEEP_ACTIVATIONS, STEEPNESS = {"tanh", "relu", "sine"}, 3.0  # divides the rates and the norm


class TrainingRows(NamedTuple):
    """The TRAIN segment of a staged block."""

    inputs: Floats
    targets: Floats


def count_minibatch_rows(source: Source) -> int:
    """Return the size of the largest sample within `MAX_SAMPLE_BYTES`, or 0 if it is too small."""
    fraction = min(MAX_SAMPLE_BYTES / compute_staged_bytes(source, np.float32), 1.0)
    row_count = int(fraction * source.row_count)
    return row_count if row_count >= MIN_ROW_COUNT else 0


def copy_training_rows(blocks: Any) -> Any:
    """Return one shard's `TrainingRows` in a list, so that the shards' sum concatenates them."""
    buffers, stop = None, 0
    for *arrays, bounds in blocks:
        shapes = ((blocks.extent.row_count, array.shape[1]) for array in arrays)
        buffers = buffers or [np.empty(shape, np.float32) for shape in shapes]
        start, stop = stop, stop + bounds[TRAIN + 1]
        for buffer, array in zip(buffers, arrays, strict=True):
            buffer[start:stop] = array[: stop - start]
    return [TrainingRows(*(buffer[:stop] for buffer in buffers))] if buffers else []


def gather_training_rows(problem: Problem, split: FoldAssignment) -> TrainingRows:
    """Read the TRAIN segment, with weights and targets rescaled to a mean square of 1."""
    parts = problem.stage_rows(split, "float32").sum_blocks(copy_training_rows)
    inputs, targets = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
    inputs, targets = np.require(inputs, requirements="W"), np.require(targets, requirements="W")
    for columns in (targets[:, :-1], targets[:, -1]):
        columns /= np.sqrt(np.mean(np.square(columns), dtype=np.float64)) or 1.0
    return TrainingRows(inputs, targets)


def build_trainer(start: Layers, target_count: int, step_count: int) -> DenseTrainer:
    steepness = STEEPNESS if start.activation in STEEP_ACTIVATIONS else 1.0
    node_norm = math.sqrt(np.square(start.weights).sum() / start.n_hidden)
    weights = start.weights / max(steepness * node_norm / MAX_NODE_NORM, 1.0)
    width_ratio = max(start.n_hidden / REFERENCE_WIDTH, 1.0)
    return DenseTrainer(
        start._replace(weights=weights),
        np.zeros((target_count, 1 + start.n_hidden)),
        step_count=step_count,
        batch_size=BATCH_SIZE,
        learning_rate=LEARNING_RATE / steepness / math.sqrt(weights.shape[1] * width_ratio),
        output_learning_rate=OUTPUT_LEARNING_RATE / steepness / width_ratio,
    )


def train_layer(
    rows: TrainingRows, start: Layers, seed: int, report_progress: Callable[[], bool]
) -> tuple[Layers, bool]:
    """Train from `start` until `report_progress` returns false. Return whether it completed."""
    row_count, target_count = len(rows.targets), rows.targets.shape[1] - 1
    steps_per_epoch = math.ceil(row_count / BATCH_SIZE)
    step_count = max(EPOCH_COUNT * steps_per_epoch, MIN_STEP_COUNT)
    trainer = build_trainer(start, target_count, step_count)
    step_flops = BATCH_SIZE * (2 * start.projection_flops + 6 * target_count * start.n_hidden)
    steps_per_segment = max(steps_per_epoch, MIN_STEPS_PER_SEGMENT)
    steps_per_segment = min(steps_per_segment, math.ceil(MAX_FLOPS_PER_SEGMENT / step_flops))
    rng = np.random.default_rng([seed, MINIBATCH_STREAM])
    for _ in range(0, step_count, steps_per_segment):
        trainer.train(*rows, rng.permutation(row_count), steps_per_segment)
        if not report_progress():
            return trainer.get_layer(), False
    return trainer.get_layer(), True
