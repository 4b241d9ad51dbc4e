"""One series from a table: its dates, its values, and any columns that are known in advance."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from fastelm.forecasting.calendar import infer_calendar
from fastelm.kernels.runtime.buffers import Integers
from fastelm.tabular.cells import Batch
from fastelm.tabular.dates import parse_dates
from fastelm.tabular.profiling import Profile, apply_missing_codes, profile_columns
from fastelm.tabular.readers import TableReader

DATE_FIELDS = ("year", "quarter", "month", "day", "date", "period")
TIME_FIELDS = ("hour", "minute")
FIELD_ABBREVIATIONS = {"hr": "hour"}
DATE_LABEL_PATTERN = re.compile(r"\b(1[6-9]|2[01])\d\d|^[A-Za-z]{3}-\d\d$")  # 2020Q1, Jan-20
COMPACT_DATE_PATTERN = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])([0-3]\d)?")  # 202001, 20200131


class SeriesTable(NamedTuple):
    """Rows in time order. Without a date column the index is a plain range."""

    y: pd.Series  # from the first known value to the last
    X: pd.DataFrame | None
    future_X: pd.DataFrame | None  # the rows after the last known value
    row_numbers: Integers  # of `y`


def read_series_table(
    table: TableReader, target: str | None, date: Sequence[str], date_format: str | None
) -> SeriesTable:
    """Read the series `target`, by default the last numeric column.

    Rows after its last value make the other numeric columns that they fill exogenous.
    """
    profiles = profile_columns(table, table.columns)
    apply_missing_codes(table, profiles)
    date_columns = [table.find_column(name) for name in date] or _find_date_columns(profiles)
    numeric = [n for n in table.columns if profiles[n].is_numeric and n not in date_columns]
    if target is None and not numeric:
        raise ValueError(f"{table.path} has no numeric column to forecast")
    target = numeric[-1] if target is None else table.find_column(target)
    batch = table.read_columns(table.columns)
    y = pd.Series(batch.get_numbers(target), name=target)
    row_numbers = np.asarray(batch.row_numbers)
    if np.isinf(y).any():
        raise ValueError(f"row {row_numbers[np.isinf(y).argmax()]} has an infinite {target!r}")
    order = np.arange(len(y))
    if date_columns and len(y) > 1:
        y.index = _read_dates(batch, date_columns, date_format).rename(date_columns[0])
        order = y.index.argsort()
    else:
        table.add_note("there is no date column, so the rows were taken in order; see `date`")
    known = np.flatnonzero(y.iloc[order].notna())
    if not len(known):
        raise ValueError(f"column {target!r} has no values")
    past, future = order[known[0] : known[-1] + 1], order[known[-1] + 1 :]
    if len(future):
        table.add_note(f"the forecast starts after row {row_numbers[past[-1]]}, the last value")

    others = [name for name in numeric if name != target]
    exogenous = [
        name for name in others if not np.isnan(batch.parse_numbers(name)[0][future]).all()
    ]
    if unused := [name for name in others if name not in exogenous]:
        table.add_note(f"not used, for lack of future values: {', '.join(unused)}")
    if not exogenous:
        return SeriesTable(y.iloc[past], None, None, row_numbers[past])
    X = pd.DataFrame({name: batch.get_numbers(name) for name in exogenous}, y.index)
    for row, column in np.argwhere(~np.isfinite(X.to_numpy()[order[known[0] :]]))[:1]:
        row_number = row_numbers[order[known[0] + row]]
        raise ValueError(f"row {row_number} has no value in the column {exogenous[column]!r}")
    return SeriesTable(y.iloc[past], X.iloc[past], X.iloc[future], row_numbers[past])


def _get_field_name(column: str) -> str:
    return FIELD_ABBREVIATIONS.get(column.casefold(), column.casefold())


def _find_date_columns(profiles: dict[str, Profile]) -> list[str]:
    """Return the columns of dates and times, or else those that are named as date fields."""
    columns = [name for name, profile in profiles.items() if profile.column_type == "date"]
    by_field = {_get_field_name(name): name for name in profiles}
    named = [by_field[field] for field in DATE_FIELDS if field in by_field]
    if len(named) == 1 and profiles[named[0]].is_consecutive:
        named = [] if any(profiles[named[0]].sample < 1000) else named  # a counter, not years
    if [name.casefold() for name in named] == ["year"] and "week" in by_field:
        named.append(by_field["week"])
    first = next(iter(profiles.values()))
    is_dated = all(map(DATE_LABEL_PATTERN.search, first.labels)) and bool(first.labels)
    is_dated |= len(first.sample) > 0 and all(
        COMPACT_DATE_PATTERN.fullmatch(f"{value:.15g}") for value in first.sample
    )
    columns = columns or named or ([first.name] if is_dated else [])
    times = [by_field[field] for field in TIME_FIELDS if field in by_field]
    return columns and [*columns, *(name for name in times if profiles[name].is_numeric)]


def _join_date_parts(parts: dict[str, pd.Series]) -> pd.Series:
    """Join the texts of the date columns, by lower-case column name, into one for each row."""
    hours, minutes = (parts.pop(name, None) if len(parts) > 1 else None for name in TIME_FIELDS)
    for name, prefix in {"quarter": "Q", "week": "W"}.items():
        if list(parts)[1:] == [name]:
            parts[name] = prefix + parts[name].str.lstrip(prefix + prefix.lower())
    joined, *others = parts.values()
    is_fields = all(part.str.fullmatch(r"\w+").all() for part in parts.values())
    for part in others:
        if is_fields:
            joined = joined + "-" + part
        elif not (_has_years(joined) and _has_years(part)):  # a second date, such as an end date
            joined = joined + " " + part
    if hours is None or joined.str.contains(":").any():
        return joined
    if not hours.str.contains(":").any():
        hours = hours + ":" + ("00" if minutes is None else minutes.str.zfill(2))
    return joined + " " + hours


def _has_years(texts: pd.Series) -> bool:
    return bool(texts.str.contains(r"\d{4}\W|\W\d{4}|/\d\d?/").any())


def _read_dates(batch: Batch, columns: list[str], date_format: str | None) -> pd.DatetimeIndex:
    """Return the one reading of the dates that lies on a regular grid."""
    joined = _join_date_parts(
        {
            _get_field_name(n): pd.Series(batch.get_texts(n).to_pylist(), dtype="str")
            for n in columns
        }
    )
    row_numbers, regular, errors = np.asarray(batch.row_numbers).tolist(), [], []
    for dates in parse_dates(
        joined.to_numpy(object, na_value=None).tolist(), row_numbers, date_format
    ):
        try:
            infer_calendar(dates, row_numbers)
            regular.append(dates)
        except ValueError as error:
            errors.append(error)
    if len(regular) > 1:
        index = (regular[0] != regular[1]).argmax()
        raise ValueError(
            f"row {row_numbers[index]} has the ambiguous date {joined[index]!r}; "
            "set `date_format`, such as %d/%m/%Y"
        )
    if not regular:
        raise errors[0]
    return regular[0]
