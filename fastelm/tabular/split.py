"""Training and test sets. Whatever is learned from values is learned from training rows alone."""

import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import IO, Literal, NamedTuple

import numpy as np
import pyarrow.compute as pc

from fastelm.tabular.cells import Batch
from fastelm.tabular.dataset import Dataset
from fastelm.tabular.encoding import Encoding, Feature
from fastelm.tabular.labeled_data import LabeledData
from fastelm.tabular.notation import PANDAS_MISSING_TOKENS
from fastelm.tabular.profiling import MAX_LABEL_COUNT
from fastelm.tabular.readers.base import TableReader
from fastelm.tabular.row_roles import TEST, TRAIN, UNUSED, assign_split_roles, inspect_rows

MIN_TRAINING_ROWS = 5
MAX_CATEGORIES = 100  # the most frequent ones; the rest count as unknown
IN_MEMORY_BYTES = 1 << 26
QUANTILE_SAMPLE_SIZE = 2048
RANGE_MARGIN = 0.5  # "far outside" the training range, as a fraction of that range
MAX_TAIL_LENGTH = 100  # in multiples of the central 98% range; beyond it, a value is an outlier


@dataclass(frozen=True)
class Split:
    """Encoded training and test rows.

    Attributes
    ----------
    method : {"random", "last", "file"}
        How the test rows were chosen.
    encoding : Encoding
    train, test : LabeledData
    missing_target_count : int
        Rows that are in neither set.
    imputed_counts : dict of str to int
        By feature, the cells that were missing or of an unknown category.
    """

    method: str
    encoding: Encoding
    train: LabeledData
    test: LabeledData
    missing_target_count: int
    imputed_counts: dict[str, int]


class _RowSource(NamedTuple):
    table: TableReader
    features: list[str]
    targets: list[str]
    roles: np.ndarray


def split_dataset(
    dataset: Dataset,
    method: Literal["auto", "random", "last"],
    test_fraction: float,
    seed: int,
    test_table: TableReader | None = None,
    ordinal: bool = False,
) -> Split:
    """Choose the test rows, learn the encoding from the other rows, and encode both.

    Parameters
    ----------
    dataset : Dataset
    method : {"auto", "random", "last"}
        "auto" is "last" for serially dependent rows, and otherwise "random". Rows with equal
        features stay together; under an explicit "last", only adjacent ones. Under an explicit
        "random", serially dependent training rows are shuffled.
    test_fraction : float
    seed : int
    test_table : TableReader, optional
        If given, it is the test set, and all of `dataset` is the training set.
    ordinal : bool, default=False
        Give each feature one input, with a category as its index and NaN where missing.

    Returns
    -------
    Split

    Examples
    --------
    >>> from pathlib import Path
    >>> from fastelm.tabular.dataset import ColumnOptions, assign_roles
    >>> from fastelm.tabular.readers import ReadOptions, open_table
    >>> np.save("t.npy", np.random.default_rng(0).normal(size=(50, 3)))
    >>> dataset = assign_roles(open_table(Path("t.npy"), ReadOptions()), ColumnOptions())
    >>> split = split_dataset(dataset, "auto", 0.2, seed=0)
    >>> split.method, split.train.X.shape, split.test.X.shape
    ('random', (40, 2), (10, 2))
    """
    chosen_method, roles = _choose_roles(dataset, method, 0 if test_table else test_fraction, seed)
    if (count := np.count_nonzero(roles == TRAIN)) < MIN_TRAINING_ROWS:
        raise ValueError(
            f"only {count} training rows have a value for {dataset.targets[0]!r}; "
            f"a fit needs at least {MIN_TRAINING_ROWS}"
        )
    encoding = learn_encoding(dataset, roles, ordinal)
    sources = [_RowSource(dataset.table, encoding.names, dataset.targets, roles)]
    if test_table:
        sources.append(_match_test_table(dataset, encoding, test_table))
    train, test, imputed_counts = _encode_sources(dataset, encoding, sources)
    structure = dataset.row_structure
    if method == "random" and structure is not None and structure.is_serial:
        for array in (train.X, train.y):  # in time order, a fit would validate on later rows
            np.random.default_rng(seed).shuffle(array)
    if dataset.classes is None:
        _reject_constant_targets(dataset.targets, train)
    unused_count = sum(int(np.count_nonzero(source.roles == UNUSED)) for source in sources)
    chosen_method = "file" if test_table else chosen_method
    return Split(chosen_method, encoding, train, test, unused_count, imputed_counts)


def _choose_roles(
    dataset: Dataset, method: str, test_fraction: float, seed: int
) -> tuple[str, np.ndarray]:
    if test_fraction == 0:
        strata = dataset.compute_strata(dataset.table, dataset.targets)
        return method.replace("auto", "random"), assign_split_roles(strata, 0, None)
    structure = dataset.row_structure = dataset.row_structure or inspect_rows(dataset)
    strata, groups = structure.strata, structure.groups
    if method == "last":
        runs = None if groups is None else np.cumsum(np.diff(groups, prepend=groups[0]) != 0)
        return "last", assign_split_roles(strata, test_fraction, None, runs)
    if method == "auto" and structure.is_serial:
        roles = assign_split_roles(strata, test_fraction, None, groups)
        if dataset.classes is None or np.isin(strata[roles == TEST], strata[roles == TRAIN]).all():
            return "last", roles
    return "random", assign_split_roles(strata, test_fraction, seed, groups)


def _match_test_table(dataset: Dataset, encoding: Encoding, table: TableReader) -> _RowSource:
    names = encoding.names + dataset.targets
    columns = encoding.match_columns(names, table.columns, table.has_header)
    codes = dataset.table.notation.missing_codes
    codes = {column: codes.get(name, []) for name, column in zip(names, columns, strict=True)}
    table.notation = replace(table.notation, missing_codes=codes)
    features, targets = columns[: len(encoding.names)], columns[len(encoding.names) :]
    roles = np.where(dataset.compute_strata(table, targets) < 0, UNUSED, TEST)
    if not roles.any():
        raise ValueError(f"{table.path} has no row with a target")
    return _RowSource(table, features, targets, roles)


def _reject_constant_targets(names: list[str], train: LabeledData) -> None:
    for name, values in zip(names, train.y.reshape(len(train), -1).T, strict=True):
        lowest, highest = float(values.min()), float(values.max())
        if highest - lowest <= 4 * np.spacing(abs(highest)):
            raise ValueError(
                f"the target {name!r} is constant: it is {highest:g} in every training row; "
                "choose another with `targets`"
            )


@dataclass
class _NumberStatistics:
    total: float = 0.0
    count: int = 0
    lowest: float = np.inf
    highest: float = -np.inf
    samples: list[np.ndarray] = field(default_factory=list)

    def add_values(self, values: np.ndarray, sample_step: int) -> None:
        if np.isnan(total := values.sum()):
            values = values[~np.isnan(values)]
            total = values.sum()
        self.total += total
        self.count += len(values)
        self.lowest = values.min(initial=self.lowest)
        self.highest = values.max(initial=self.highest)
        self.samples.append(values[::sample_step].copy())

    def build_feature(self, name: str, missing_codes: list[float] | None) -> Feature:
        mean, lowest, highest = float(self.total / self.count), self.lowest, self.highest
        sample = np.sort(np.concatenate(self.samples))
        tail_count = min(1 + len(sample) // 100, len(sample) // 20)
        low, high = sample[tail_count], sample[-1 - tail_count]
        if tail_length := MAX_TAIL_LENGTH * (high - low):  # a few outliers do not extend the range
            lowest = low if lowest < low - tail_length else lowest
            highest = high if highest > high + tail_length else highest
        margin = RANGE_MARGIN * (highest - lowest)
        margin += 1e-6 * max(abs(lowest), abs(highest))  # so that a constant survives rounding
        bounds = [float(lowest - margin), float(highest + margin)]
        return Feature(name, [mean], bounds=bounds, missing_codes=missing_codes)


def _build_text_feature(name: str, counts: Counter[str], max_count: int) -> Feature:
    categories = sorted(category for category, _ in counts.most_common(max_count))
    total = counts.total()
    nan_labels = list(PANDAS_MISSING_TOKENS.intersection(categories))
    default_category = nan_labels[0] if len(nan_labels) == 1 else None
    return Feature(name, [counts[c] / total for c in categories], categories, default_category)


def learn_encoding(dataset: Dataset, roles: np.ndarray, ordinal: bool = False) -> Encoding:
    """Learn means, bounds and categories from the rows whose role is `TRAIN`.

    A feature with no value in those rows is added to ``dataset.excluded``.
    """
    table = dataset.table
    numbers = {n: _NumberStatistics() for n, type_ in dataset.features.items() if type_ == "number"}
    texts: dict[str, Counter[str]] = {n: Counter() for n in dataset.features if n not in numbers}
    sample_step = len(roles) // QUANTILE_SAMPLE_SIZE | 1
    for batch, batch_roles in _attach_roles(table.iterate_batches(list(dataset.features)), roles):
        train_indices = np.flatnonzero(batch_roles == TRAIN)
        for name, statistics in numbers.items():
            statistics.add_values(batch.get_numbers(name).take(train_indices), sample_step)
        for name, counts in texts.items():
            entries = pc.value_counts(batch.get_texts(name).take(train_indices).drop_null())
            counts.update({entry["values"]: entry["counts"] for entry in entries.to_pylist()})

    features = []
    for name in dataset.features:
        if name in numbers and numbers[name].count:
            features.append(
                numbers[name].build_feature(name, table.notation.missing_codes.get(name))
            )
        elif texts.get(name):
            max_count = MAX_LABEL_COUNT if ordinal else MAX_CATEGORIES
            features.append(_build_text_feature(name, texts[name], max_count))
        else:
            dataset.excluded[name] = "empty in the training rows"
    if not features:
        raise ValueError("every feature is empty in the training rows")
    if ordinal:
        features = [replace(feature, fill=None, ordinal=True) for feature in features]
    missing = table.notation.missing
    return Encoding(features, dataset.targets, table.columns, table.has_header, missing)


def _attach_roles(
    batches: Iterator[Batch], roles: np.ndarray
) -> Iterator[tuple[Batch, np.ndarray]]:
    start = 0
    for batch in batches:
        yield batch, roles[start : start + len(batch)]
        start += len(batch)


def _encode_sources(
    dataset: Dataset, encoding: Encoding, sources: list[_RowSource]
) -> tuple[LabeledData, LabeledData, dict[str, int]]:
    """Encode through temporary files, and return both sets and the counts of imputed cells."""
    imputed_counts = np.zeros(len(encoding.features), int)
    with ExitStack() as stack:
        files = {
            role: [stack.enter_context(tempfile.TemporaryFile()) for _ in "Xy"]
            for role in (TRAIN, TEST)
        }
        for table, features, targets, roles in sources:
            batches = encoding.split_batches(table.iterate_batches(features + targets))
            for batch, batch_roles in _attach_roles(batches, roles):
                X, imputed_indices = encoding.encode(batch, features)
                y = dataset.encode_targets(batch, targets)
                imputed_counts += [np.count_nonzero(batch_roles[i]) for i in imputed_indices]
                for role, (X_file, y_file) in files.items():
                    indices = np.flatnonzero(batch_roles == role)
                    X_file.write(X.take(indices, axis=0).data)
                    y_file.write(y.take(indices, axis=0).data)
        train, test = (_load_rows(dataset, encoding, *files[role]) for role in (TRAIN, TEST))
    counts = zip(encoding.names, imputed_counts.tolist(), strict=True)
    return train, test, {name: count for name, count in counts if count}


def _load_rows(
    dataset: Dataset, encoding: Encoding, X_file: IO[bytes], y_file: IO[bytes]
) -> LabeledData:
    X, y = _load_array(X_file).reshape(-1, encoding.width), _load_array(y_file)
    if dataset.classes is not None:
        return LabeledData(X, dataset.classes[y.astype(np.intp)])
    return LabeledData(X, y if len(dataset.targets) == 1 else y.reshape(-1, len(dataset.targets)))


def _load_array(file: IO[bytes]) -> np.ndarray:
    """Read a small array into memory, and memory-map a large one."""
    byte_count = file.tell()
    file.seek(0)
    if byte_count <= IN_MEMORY_BYTES:
        return np.fromfile(file)
    return np.memmap(file, dtype=np.float64, mode="r+")
