"""Column profiling: one pass over a table that infers the type of each column."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastelm.tabular.cells import Batch
from fastelm.tabular.missing_codes import ValueCounts, find_missing_codes
from fastelm.tabular.notation import has_numeric_type, match_pattern
from fastelm.tabular.readers.base import TableReader

type ColumnType = Literal["number", "text", "date", "identifier", "empty"]

MAX_LEVEL_COUNT = 10  # a column with more distinct numbers holds measurements, not levels
MAX_LABEL_COUNT = 1000  # a column with more distinct labels identifies rows

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TIME = r"\d{1,2}(?::\d\d(?::\d\d(?:[.,]\d+)?)?|\.\d\d\.\d\d)(?: ?[ap]m)?(?: ?[z+-][\d:]*)?"
_DAY = (
    r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|\d{4}[-/]\d\d?|\d{4}年\d\d?月(?:\d\d?日)?"
    rf"|\d\d?[ -]{_MONTH}[ -]\d{{2,4}}|{_MONTH}[ -]\d\d?,? \d{{4}}"
)
DATE_PATTERN = rf"(?i)^(?:(?:{_DAY})(?:[ t]{_TIME})?|{_TIME})$"
# A number with a qualifier, or with a unit that the rest of its column lacks: <0.1, $12, 12%.
MALFORMED_NUMBER_PATTERN = r"^[-+(<>~≈≤≥\p{Sc} ]*\d[\d., ]*[-)%\p{Sc} ]*$"
IDENTIFIER_NAME = re.compile(r"(?i:(^|[\W_])(id|idx|index|no|nr|row)\.?$)|[a-z]I[dD]$|[序编]号|^#$")
INDEX_NAME = re.compile(r"(?i)index|level_0|unnamed: ?0(\.\d+)?")
DATE_NAME = re.compile(r"(?i)(^|[\W_])(date|datetime|timestamp)$|日期")


@dataclass
class Profile:
    """Statistics of one column. They decide its type; none of them reaches a model.

    Attributes
    ----------
    name : str
    is_index : bool
        Whether the name is one that pandas or Dask gives to a stored index.
    parse_error : str or None
        The error message for the first cell that is not a number.
    sample : ndarray
        The numbers of the first batch that has any.
    extremes : list of float
        The minimum and the maximum of each later batch.
    """

    name: str
    is_index: bool = False
    has_numeric_type: bool = False
    number_count: int = 0
    malformed_count: int = 0
    date_count: int = 0
    word_count: int = 0
    labels: set[str] = field(default_factory=set)  # distinct words and malformed numbers
    parse_error: str | None = None
    sample: np.ndarray = field(default_factory=lambda: np.empty(0))
    extremes: list[float] = field(default_factory=list)
    last_value: float = np.nan
    total: float = 0.0
    is_consecutive: bool = True

    def add_batch(self, batch: Batch) -> None:
        """Update the statistics with this column of `batch`."""
        cells = batch.columns[self.name]
        if pa.types.is_temporal(cells.type):
            self.date_count += len(cells) - cells.null_count
            self.parse_error = self.parse_error or batch.format_parse_error(self.name, 0)
            return
        self.has_numeric_type = has_numeric_type(cells)
        values, invalid_indices = batch.parse_numbers(self.name)
        if len(invalid_indices):
            first_index = invalid_indices[0]
            self.parse_error = self.parse_error or batch.format_parse_error(self.name, first_index)
            self._add_texts(batch.notation.normalize_texts(cells.take(invalid_indices)))
        self.last_value = values[-1]
        is_finite = np.isfinite(values)
        if is_finite.any():
            self._add_numbers(values if is_finite.all() else values[is_finite])

    def _add_numbers(self, values: np.ndarray) -> None:
        if len(self.sample) == 0:
            self.sample = values.copy()
        else:
            self.extremes += {values.min(), values.max()}
        if self.is_consecutive:
            expected_values = self.sample[0] + self.number_count + np.arange(len(values))
            self.is_consecutive = np.array_equal(values, expected_values)
        self.number_count += len(values)
        with np.errstate(over="ignore", invalid="ignore"):
            self.total += values.sum()

    def _add_texts(self, texts: pa.Array) -> None:
        labels = texts.filter(~match_pattern(texts, DATE_PATTERN))
        malformed_count = int(match_pattern(labels, MALFORMED_NUMBER_PATTERN).sum())
        self.date_count += len(texts) - len(labels)
        self.malformed_count += malformed_count
        self.word_count += len(labels) - malformed_count
        if len(self.labels) <= MAX_LABEL_COUNT:
            self.labels.update(pc.unique(labels)[: MAX_LABEL_COUNT + 1].to_pylist())

    @cached_property
    def value_counts(self) -> ValueCounts:
        """The distinct values of `sample` and `extremes`, in order, and their counts."""
        return np.unique(np.concatenate([self.sample, self.extremes]), return_counts=True)

    @property
    def distinct_count(self) -> int:
        """A lower bound on the number of distinct numbers."""
        return len(self.value_counts[0])

    @property
    def is_numeric(self) -> bool:
        """Whether the column holds numbers, so that any text in it is an error."""
        if self.has_numeric_type:
            return self.number_count + self.word_count > 0
        count = self.number_count + self.malformed_count
        if count == 0 or self._has_labeled_levels():
            return False
        has_few_labels = self.distinct_count > MAX_LEVEL_COUNT * len(self.labels)
        return count >= self.word_count + self.date_count or (
            has_few_labels and not self.date_count
        )

    def _has_labeled_levels(self) -> bool:
        """Return whether a few labels and numbers recur, as in ``<100, >=100`` or ``1, 2, 3+``."""
        return (
            max(self.distinct_count, len(self.labels)) <= MAX_LEVEL_COUNT
            and self.word_count + self.malformed_count >= max(3, 2 * len(self.labels))
            and self.number_count >= 2 * self.distinct_count
        )

    @property
    def column_type(self) -> ColumnType:
        """The inferred type."""
        if self.is_numeric:
            return self._infer_numeric_type()
        cell_count, label_count = self.word_count + self.malformed_count, len(self.labels)
        if self.date_count + cell_count == 0:
            return "empty"
        if self.date_count >= cell_count:
            return "date"
        is_mostly_unique = label_count > max(20, cell_count / 2) or label_count == cell_count > 5
        return "identifier" if is_mostly_unique or label_count > MAX_LABEL_COUNT else "text"

    def _infer_numeric_type(self) -> ColumnType:
        sample = self.sample
        if DATE_NAME.search(self.name) and len(sample) and sample.min() > 20_000:
            return "date"  # a spreadsheet's serial days, yyyymmdd or Unix time
        if len(sample) < 5:
            return "number"
        if self.is_consecutive and sample[0] in (0, 1):
            return "identifier"
        has_identifier_name = IDENTIFIER_NAME.search(self.name) and self.name != "NO"  # the gas
        if not (self.is_index or has_identifier_name) or (sample % 1).any():
            return "number"
        # An index restarts in each Dask partition, and in each part of a concatenation.
        is_restarted = self.is_index and np.mean(np.diff(sample) == 1) > 0.8
        return "identifier" if is_restarted or len(np.unique(sample)) == len(sample) else "number"


def profile_columns(table: TableReader, columns: Sequence[str]) -> dict[str, Profile]:
    """Profile `columns` in one pass over `table`.

    Parameters
    ----------
    table : TableReader
    columns : sequence of str

    Returns
    -------
    dict of str to Profile
    """
    profiles = {}
    for name in columns:
        is_unnamed = table.has_header and name == "column1"
        profiles[name] = Profile(name, is_index=is_unnamed or bool(INDEX_NAME.fullmatch(name)))
    last_row_number = None
    for batch in table.iterate_batches(columns):
        last_row_number = batch.row_numbers[-1]
        for profile in profiles.values():
            try:
                profile.add_batch(batch)
            except (pa.ArrowNotImplementedError, pa.ArrowInvalid) as error:
                raise ValueError(
                    f"column {profile.name!r} holds neither numbers nor text; see `drop`"
                ) from error
    if last_row_number is None:
        raise ValueError(f"{table.path} has no rows of data")
    if _ends_with_sum(list(profiles.values())):
        raise ValueError(
            f"row {last_row_number} is the sum of the rows above it, not data; delete it"
        )
    return profiles


def _ends_with_sum(profiles: list[Profile]) -> bool:
    """Return whether, in most columns, the last value is the sum of the others."""
    candidates = [p for p in profiles if p.number_count > 5 and 0 < abs(p.last_value) < np.inf]
    sums = [p.last_value for p in candidates if abs(p.total / p.last_value - 2) <= 1e-4]
    return 2 * len(sums) > len(candidates) and any(abs(value) > 1 for value in sums)


def apply_missing_codes(table: TableReader, profiles: dict[str, Profile]) -> None:
    """Make `table` read codes such as -999 as missing, and add a note for each.

    Nothing is detected if the user gave missing tokens.

    Parameters
    ----------
    table : TableReader
    profiles : dict of str to Profile
        From `profile_columns`.
    """
    if table.notation.missing:
        return
    value_counts = {
        name: profile.value_counts
        for name, profile in profiles.items()
        if profile.number_count and profile.column_type == "number"
    }
    columns_by_code, ambiguous_codes = find_missing_codes(value_counts, MAX_LEVEL_COUNT)
    codes_by_column: dict[str, list[float]] = {}
    for code, names in columns_by_code.items():
        for name in names:
            codes_by_column.setdefault(name, []).append(code)
        table.add_note(
            f"{code:.10g} was read as missing, because it lies far from the other values; "
            "to keep it as a number, set `missing=NaN`"
        )
    for code in ambiguous_codes:
        table.add_note(
            f"{code:.10g} was read as a number; if it means missing, set `missing={code:.10g}`"
        )
    table.notation = replace(table.notation, missing_codes=codes_by_column)
