"""Rows on a Dask cluster: one `LocalSource` on each worker, and reductions over them.

Every task can be recomputed from the user's collections, so a lost worker loses no data.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import batched, chain
from operator import add
from typing import Any, NamedTuple

import numpy as np
from distributed import Client, Future, get_worker
from numpy.typing import DTypeLike

from fastelm.data.source import RowSelection, compute_staged_bytes
from fastelm.kernels.elm.layers import Layers
from fastelm.kernels.runtime.buffers import Floats, Integers
from fastelm.kernels.runtime.launch import limit_threads
from fastelm.kernels.staging.blocks import Extent, Quantization, Scaling, StagedRows


class Shard(NamedTuple):
    """A value, and the worker that is expected to hold it."""

    worker: str
    future: Future


def run_on_worker(function: Callable[..., Any], n_jobs: int | None, *inputs: Any) -> Any:
    """Call `function` with at most the worker's thread count."""
    worker_thread_count = get_worker().state.nthreads
    is_limited = n_jobs is not None and 0 < n_jobs < worker_thread_count
    with limit_threads(n_jobs if is_limited else worker_thread_count):
        return function(*inputs)


class DaskSource:
    """A `Source` whose rows stay on the workers."""

    def __init__(
        self,
        client: Client,
        shards: list[Shard],
        shape: tuple[int, int, int],
        n_jobs: int | None,
        is_sample: bool = False,
    ) -> None:
        self.client, self.shards, self.n_jobs, self.is_sample = client, shards, n_jobs, is_sample
        self.row_count, self.feature_count, self.target_count = shape

    def submit(self, worker: str, function: Callable[..., Any], *inputs: Future) -> Shard:
        # Other arguments are bound inside `function`, where Dask does not search them for tasks.
        task = partial(run_on_worker, function, self.n_jobs)
        options = {"workers": [worker], "allow_other_workers": True, "pure": False}
        return Shard(worker, self.client.submit(task, *inputs, **options))

    def map_shards(self, function: Callable[..., Any], *inputs: Future) -> list[Shard]:
        return [self.submit(worker, function, source, *inputs) for worker, source in self.shards]

    def reduce_shards(self, terms: list[Shard], finish: Callable[[Any], Any] | None = None) -> Any:
        """Add `terms` pairwise on the workers, in a fixed order, and return ``finish(total)``."""
        while len(terms) > 1:
            terms = [
                self.submit(left.worker, add, left.future, right[0].future) if right else left
                for left, *right in batched(terms, 2, strict=False)
            ]
        (total,) = terms
        if finish is not None:
            total = self.submit(total.worker, finish, total.future)
        return total.future.result()

    def sum_shards[Total](self, function: Callable[..., Total], *args: Any) -> Total:
        return self.reduce_shards(self.map_shards(lambda source: function(source, *args)))

    def map_selections(self, function: Callable[..., RowSelection], *args: Any) -> DaskSource:
        shards = self.map_shards(lambda source: source.map_selections(function, *args))
        shape = (self.row_count, self.feature_count, self.target_count)
        mapped = DaskSource(self.client, shards, shape, self.n_jobs)
        mapped.row_count = mapped.sum_shards(lambda source: source.row_count)
        mapped.is_sample = self.is_sample or mapped.row_count < self.row_count
        return mapped

    def concatenate_sources(self, other: DaskSource) -> DaskSource:
        offset = self.row_count
        shifted = other.map_selections(lambda rows: rows._replace(start=rows.start + offset))
        shape = (self.row_count + other.row_count, self.feature_count, self.target_count)
        return DaskSource(self.client, self.shards + shifted.shards, shape, self.n_jobs)

    def stage_rows(
        self,
        scaling: Scaling,
        labels: Integers,
        segment_count: int,
        dtype: DTypeLike,
        quantization: Quantization | None = None,
        max_cached_bytes: int = 0,
    ) -> DaskRows:
        arguments = scaling, labels, segment_count, dtype, quantization
        staging = self.submit(self.shards[0].worker, lambda: arguments).future
        extent = Extent(self.row_count, self.target_count, np.dtype(dtype), quantization)
        can_replicate = self.is_sample and compute_staged_bytes(self, dtype) <= max_cached_bytes
        return DaskRows(self, staging, extent, can_replicate)


class DaskRows:
    """`Rows` on a cluster. `staging` holds the arguments of `LocalSource.stage_rows`."""

    def __init__(
        self, source: DaskSource, staging: Future, extent: Extent, can_replicate: bool
    ) -> None:
        self.source, self.staging = source, staging
        self.extent, self.can_replicate = extent, can_replicate

    def sum_blocks(self, kernel: Callable[..., Floats], *args: Any) -> Floats:
        return self.reduce_blocks(kernel, args, lambda total: total, ())

    def reduce_blocks(
        self,
        kernel: Callable[..., Floats],
        args: tuple[Any, ...],
        finish: Callable[..., Any],
        finish_args: tuple[Any, ...],
    ) -> Any:
        terms = self.source.map_shards(
            lambda source, staging: kernel(source.stage_rows(*staging), *args), self.staging
        )
        return self.source.reduce_shards(terms, lambda total: finish(total, *finish_args))

    @cached_property
    def replica(self) -> Future:
        """All rows of a small sample, which Dask copies to each worker that needs them."""
        shards = self.source.map_shards(
            lambda source, staging: source.stage_rows(*staging).cache_blocks(), self.staging
        )
        concatenate = partial(concatenate_rows, self.extent)
        return self.source.submit(shards[0].worker, concatenate, *(s.future for s in shards)).future

    def map_particles(self, function: Callable[..., Floats], layers: Layers, *args: Any) -> Floats:
        if not self.can_replicate:
            return function(self, layers, *args)
        workers = list(self.source.client.nthreads())[: layers.n_particles] or [""]
        batches = np.array_split(np.arange(layers.n_particles), len(workers))
        tasks = [partial(apply_to_rows, function, (layers.select(b), *args)) for b in batches]
        futures = [
            self.source.submit(worker, task, self.replica).future
            for worker, task in zip(workers, tasks, strict=True)
        ]
        return np.concatenate(self.source.client.gather(futures))


def apply_to_rows(function: Callable[..., Floats], args: Sequence[Any], rows: StagedRows) -> Floats:
    return function(rows, *args)


def concatenate_rows(extent: Extent, *shards: StagedRows) -> StagedRows:
    return StagedRows(partial(chain, *shards), extent)
