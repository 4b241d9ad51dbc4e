"""From Dask arrays and DataFrames to rows on a cluster, and from a model to lazy predictions."""

from collections.abc import Callable
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import dask
import dask.array as da
import numpy as np
from distributed import Client, Future, get_client, wait

from fastelm.data.dask_source import DaskSource
from fastelm.data.source import LocalSource, RowSelection, check_lengths
from fastelm.kernels.runtime.buffers import Floats
from fastelm.kernels.runtime.checks import check_sample_weight, check_unmasked


def get_active_client() -> Client:
    try:
        return get_client()
    except ValueError:
        raise ValueError(
            "Fitting on a Dask collection needs an active distributed.Client: start one first"
        ) from None


def persist_arrays(collections: dict[str, Any]) -> list[da.Array]:
    """Return persisted arrays of known length, chunked along their rows only.

    One computation yields all of them, so a shuffle or a random draw that they share runs once.
    """
    arrays = {}
    for name, data in zip(collections, dask.persist(*collections.values()), strict=True):
        if not dask.is_dask_collection(data):
            check_unmasked(name, data)
            data = da.from_array(np.asarray(data))
        elif not isinstance(data, da.Array):
            data = data.astype(np.float64).to_dask_array()
        if data.dtype.kind not in "biuf":
            raise TypeError(f"{name} must hold real numbers, not {data.dtype}")
        data = data.persist()
        if np.isnan(data.shape).any():
            data = data.compute_chunk_sizes()
        arrays[name] = data.rechunk({1: -1}) if data.ndim == 2 else data
    return list(arrays.values())


def build_partition(start: int, X: Any, y: Floats, weights: Floats | None = None) -> LocalSource:
    check_unmasked("X", X)
    check_unmasked("y", y)
    X = np.asarray(X) if isinstance(X, np.ndarray) else X.tocsr()
    targets, weights = np.asarray(y).reshape(len(y), -1), check_sample_weight(weights, len(y))
    return LocalSource([RowSelection(X, targets, weights, start)])


def merge_partitions(*partitions: LocalSource) -> LocalSource:
    return LocalSource([rows for partition in partitions for rows in partition.selections])


def build_dask_source(X: Any, y: Any, sample_weight: Any, n_jobs: int | None) -> DaskSource:
    """Distribute the rows over the workers of the active client."""
    client, weights = get_active_client(), {"sample_weight": sample_weight}
    X, y, *_ = arrays = persist_arrays(
        {"X": X, "y": y} | ({} if sample_weight is None else weights)
    )
    if X.ndim != 2 or y.ndim not in (1, 2) or not (X.size and y.size):
        raise ValueError(f"X must be a table and y its targets; got shapes {X.shape}, {y.shape}")
    for name, array in zip(("y", "sample_weight"), arrays[1:], strict=False):
        check_lengths(len(X), name, len(array))
    sizes = [int(size) for size in X.chunks[0] if size]
    tasks = [
        dask.delayed(partial(build_partition, start))(*(array[start:stop] for array in arrays))
        for start, stop in pairwise(accumulate(sizes, initial=0))
    ]
    source = DaskSource(client, [], (len(X), X.shape[1], y.size // len(y)), n_jobs)
    for worker, partitions in assign_partitions(client, client.compute(tasks), sizes).items():
        source.shards.append(source.submit(worker, merge_partitions, *partitions))
    return source


def assign_partitions(
    client: Client, partitions: list[Future], sizes: list[int]
) -> dict[str, list[Future]]:
    """Give function worker rows in proportion to its threads, preferring those that it holds."""
    wait(partitions)
    threads, holders = client.nthreads(), client.who_has(partitions)
    capacity = {name: sum(sizes) * count / sum(threads.values()) for name, count in threads.items()}
    groups: dict[str, list[Future]] = {}
    for partition, size in zip(partitions, sizes, strict=True):
        local = [w for w in holders.get(partition.key, ()) if capacity.get(w, 0) >= size / 2]
        worker = max(local or capacity, key=capacity.__getitem__)
        capacity[worker] -= size
        groups.setdefault(worker, []).append(partition)
    return groups


def predict_block(
    predict: Callable[[Any], Floats], target_shape: tuple[int, ...], rows: Any
) -> Floats:
    return predict(rows) if rows.shape[0] else np.empty((0, *target_shape))


def predict_frame(
    predict: Callable[[Any], Floats], target_shape: tuple[int, ...], rows: Any
) -> Any:
    import pandas as pd

    values = predict_block(predict, target_shape, rows)
    return (
        pd.DataFrame(values, rows.index)
        if target_shape
        else pd.Series(values, rows.index, name="prediction")
    )


def map_predictions(predict: Callable[[Any], Floats], X: Any, target_shape: tuple[int, ...]) -> Any:
    """Apply `predict` to each partition, as an array or, for a DataFrame, on its index."""
    if not isinstance(X, da.Array):
        function = partial(predict_frame, predict, target_shape)
        return X.map_partitions(function, meta=function(X._meta))
    chunks, axes = (X.chunks[0], *target_shape), {} if target_shape else {"drop_axis": 1}
    function = partial(predict_block, predict, target_shape)
    return X.rechunk({1: -1}).map_blocks(
        function, chunks=chunks, meta=np.empty((0, *target_shape)), **axes
    )
