"""Column roles: target, feature or excluded."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import TYPE_CHECKING

import numpy as np
import pyarrow.compute as pc

from fastelm.tabular.cells import Batch
from fastelm.tabular.notation import MISSING_NUMBER_TOKENS
from fastelm.tabular.profiling import ColumnType, Profile, apply_missing_codes, profile_columns
from fastelm.tabular.readers.base import TableReader

if TYPE_CHECKING:
    from fastelm.tabular.row_roles import RowStructure

MAX_CLASS_COUNT = 1000
NUMBERED_TARGET = re.compile(r"(?i)(y|target|output|输出)[ _]?\d+")
EXCLUSION_REASONS = {"date": "a date or time", "identifier": "an identifier", "empty": "empty"}


@dataclass(frozen=True)
class ColumnOptions:
    """The user's choice of columns, each by name or by position from 1.

    Attributes
    ----------
    targets : sequence of str
        By default the table's own targets, or else its last column.
    drop : sequence of str
    categorical, numeric : sequence of str
        Columns whose inferred type is overridden.
    classify : bool
        Whether the target holds classes.
    """

    targets: Sequence[str] = ()
    drop: Sequence[str] = ()
    categorical: Sequence[str] = ()
    numeric: Sequence[str] = ()
    classify: bool = False


@dataclass
class Dataset:
    """A table with a role for each column.

    Attributes
    ----------
    table : TableReader
    targets : list of str
    features : dict of str to {"number", "text"}
    excluded : dict of str to str
        The reason for each unused column.
    classes : ndarray or None
        The sorted labels, for classification.
    row_structure : RowStructure or None
        Cached by the first split.
    """

    table: TableReader
    targets: list[str]
    features: dict[str, ColumnType] = field(default_factory=dict)
    excluded: dict[str, str] = field(default_factory=dict)
    classes: np.ndarray | None = None
    row_structure: RowStructure | None = None

    def encode_targets(self, batch: Batch, columns: Sequence[str]) -> np.ndarray:
        """Return one column for each target, NaN where missing. A class is its index."""
        if self.classes is None:
            return np.column_stack([batch.get_numbers(name) for name in columns])
        if self.classes.dtype.kind == "U":
            indices = batch.get_category_indices(columns[0], self.classes.tolist())
            is_present = np.array(batch.get_texts(columns[0]).is_valid())
        else:
            values = batch.get_numbers(columns[0])
            indices = np.where(np.isin(values, self.classes), self.classes.searchsorted(values), -1)
            is_present = ~np.isnan(values)
        if (unknown_indices := np.flatnonzero(is_present & (indices < 0))).size:
            row_number = batch.row_numbers[unknown_indices[0]]
            raise ValueError(f"row {row_number} has a class that no training row has")
        return np.where(is_present, indices, np.nan)[:, None]

    def compute_strata(self, table: TableReader, columns: Sequence[str]) -> np.ndarray:
        """Return for each row -1 if a target is missing, else its class index or 0."""
        strata = [np.empty(0, np.int8)]
        for batch in table.iterate_batches(columns):
            y = self.encode_targets(batch, columns)
            stratum = np.int8(0) if self.classes is None else np.nan_to_num(y[:, 0]).astype("i2")
            strata.append(np.where(np.isnan(y).any(axis=1), np.int8(-1), stratum))
        return np.concatenate(strata)


def assign_roles(table: TableReader, options: ColumnOptions) -> Dataset:
    """Profile `table`, and decide which columns are targets, features and excluded.

    Parameters
    ----------
    table : TableReader
    options : ColumnOptions

    Returns
    -------
    Dataset

    Examples
    --------
    >>> from pathlib import Path
    >>> from fastelm.tabular.readers import ReadOptions, open_table
    >>> size = Path("t.csv").write_text("day,site,y\\n2024-01-01,east,1\\n2024-01-02,west,2\\n")
    >>> dataset = assign_roles(open_table(Path("t.csv"), ReadOptions()), ColumnOptions())
    >>> dataset.targets, dataset.features, dataset.excluded
    (['y'], {'site': 'text'}, {'day': 'a date or time'})
    """
    table.cache_batches()
    excluded = {table.find_column(name): "dropped" for name in options.drop}
    columns = [name for name in table.columns if name not in excluded]
    targets = list(dict.fromkeys(map(table.find_column, options.targets)))
    if conflicts := excluded.keys() & targets:
        raise ValueError(f"column {conflicts.pop()!r} can't be both a target and dropped")
    if len(columns) <= max(1, len(targets)):
        raise ValueError(
            f"{table.path} has no column besides the target ({table.format_description})"
        )
    profiles = profile_columns(table, columns)
    apply_missing_codes(table, profiles)
    targets = targets or _select_default_targets(table, profiles, options.classify)

    dataset = Dataset(table, targets, excluded=excluded)
    if options.classify:
        dataset.classes = _find_classes(table, [profiles[name] for name in targets])
    else:
        for name in targets:
            _check_numeric_target(profiles[name])
    _assign_features(dataset, [p for name, p in profiles.items() if name not in targets], options)
    return dataset


def _select_default_targets(
    table: TableReader, profiles: dict[str, Profile], classify: bool
) -> list[str]:
    """Select the declared targets, a final run such as y1, y2, or the last column."""
    if declared := [name for name in table.target_columns if name in profiles]:
        values = [name for name in declared if profiles[name].column_type not in EXCLUSION_REASONS]
        return values or declared
    columns = list(profiles)
    numbered = list(takewhile(NUMBERED_TARGET.fullmatch, reversed(columns)))
    return numbered[::-1] if 1 < len(numbered) < len(columns) and not classify else columns[-1:]


def _assign_features(dataset: Dataset, profiles: list[Profile], options: ColumnOptions) -> None:
    table = dataset.table
    overrides: dict[str, ColumnType] = {table.find_column(n): "text" for n in options.categorical}
    overrides |= {table.find_column(name): "number" for name in options.numeric}
    for profile in profiles:
        name, column_type = profile.name, profile.column_type
        if column_type == "identifier" and profile.is_numeric and len(profiles) == 1:
            column_type = "number"  # x = 1, 2, 3 with no other column is the feature
        if column_type != "empty":
            column_type = table.declared_types.get(name, column_type)
        column_type = overrides.get(name, column_type)
        if column_type in EXCLUSION_REASONS:
            dataset.excluded[name] = EXCLUSION_REASONS[column_type]
        elif name in table.target_columns and name not in overrides:
            dataset.excluded[name] = "another target"
        else:
            if column_type == "number":
                _reject_invalid_cells(profile, "`missing`, `categorical` or `drop`")
            else:
                _note_similar_labels(table, name, profile.labels)
            dataset.features[name] = column_type
    if not dataset.features:
        raise ValueError(f"no column is left to use as a feature: {dataset.excluded}")


def _reject_invalid_cells(profile: Profile, option_names: str) -> None:
    if profile.parse_error:
        raise ValueError(f"{profile.parse_error}; correct it, or see {option_names}")


def _check_numeric_target(profile: Profile) -> None:
    if profile.column_type == "empty":
        raise ValueError(f"the target {profile.name!r} is empty; choose another with `targets`")
    if not profile.is_numeric:
        raise ValueError(
            f"the target {profile.name!r} is not numeric ({profile.parse_error}); "
            "choose another with `targets`, or predict it as a class with `classify`"
        )
    _reject_invalid_cells(profile, "`missing` or `header`")


def _find_classes(table: TableReader, profiles: list[Profile]) -> np.ndarray:
    if len(profiles) > 1:
        raise ValueError(f"`classify` takes one target; got {[p.name for p in profiles]}")
    name, is_numeric = profiles[0].name, profiles[0].is_numeric
    if is_numeric:
        _reject_invalid_cells(profiles[0], "`missing`")
    labels: set = set()
    for batch in table.iterate_batches([name]):
        if is_numeric:
            values = batch.get_numbers(name)
            labels.update(np.unique(values[~np.isnan(values)]).tolist())
        else:
            labels.update(pc.unique(batch.get_texts(name)).drop_null().to_pylist())
        if len(labels) > MAX_CLASS_COUNT:
            raise ValueError(f"the target {name!r} has more than {MAX_CLASS_COUNT:,} classes")
    if len(labels) < 2:
        raise ValueError(f"the target {name!r} needs at least two classes")
    classes = np.array(sorted(labels))
    if not is_numeric:
        _note_similar_labels(table, name, labels)
        _note_missing_like_classes(table, classes.tolist())
        return classes
    if (classes % 1).any():
        raise ValueError(f"the target {name!r} holds fractions, not classes; omit `classify`")
    return classes.astype(np.int64)


def _note_missing_like_classes(table: TableReader, labels: Iterable[str]) -> None:
    for label in labels:
        if label.lower() in MISSING_NUMBER_TOKENS:
            table.add_note(f"{label!r} is a class; if it means missing, set `missing={label}`")


def _note_similar_labels(table: TableReader, name: str, labels: Collection[str]) -> None:
    """Report the first two labels that differ only in letter case or a final period."""
    label_by_key: dict[str, str] = {}
    for label in sorted(labels):
        other = label_by_key.setdefault(label.casefold().removesuffix("."), label)
        if other != label:
            table.add_note(f"{name!r}: {other!r} and {label!r} are read as different labels")
            return
