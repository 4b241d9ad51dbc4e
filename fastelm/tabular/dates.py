"""Dates in table cells."""

import re
from collections.abc import Sequence

import pandas as pd

DATE_FORMATS = ("ISO8601", "%Y%m", "%YM%m", "%b-%y", "%G-W%V-%u", "%GW%V-%u")
NUMERIC_DATE_PATTERN = r"^(\d\d?)[-/.]\d\d?[-/.]\d"  # captures the day or the month
QUARTER_PATTERN = r"^(?:(\d{4})[- ]?Q([1-4])|Q([1-4])[- ]?(\d{4}))$"
UTC_OFFSET_PATTERN = r"(:\d\d(?:\.\d+)?) ?(Z|[+-]\d\d:?\d\d)$"
# Numbers that count time: the number of digits, the unit and the origin.
EPOCHS = ((5, "D", "1899-12-30"), (10, "s", "unix"), (13, "ms", "unix"))


def parse_dates(
    texts: Sequence[str | None], row_numbers: Sequence[int], date_format: str | None
) -> list[pd.DatetimeIndex]:
    """Return each distinct, consistent reading of `texts`: day first or month first, for example.

    Raises
    ------
    ValueError
        If there is none. The message names a row by its entry in `row_numbers`.
    """
    cells = pd.Series(texts, dtype="str")
    if date_format is not None:
        readings = [_convert(cells, date_format)]
    else:
        cleaned = cells.str.replace(r"[年月](?=\d)", "-", regex=True).str.rstrip("年月日")
        cleaned = cleaned.str.replace(r" (\d\d?)\.(\d\d)\.(\d\d)$", r" \1:\2:\3", regex=True)
        cleaned = cleaned.str.replace(QUARTER_PATTERN, _format_quarter_start, regex=True)
        cleaned = cleaned.str.replace(r"^(\d{4}-?W\d\d?)$", r"\1-1", regex=True)  # its Monday
        readings = [_convert(cleaned, name) for name in DATE_FORMATS]
        readings = _convert_epoch_counts(cleaned) or readings
        if all(reading.hasnans for reading in readings):
            readings += [_convert_in_order(cleaned, order) for order in ("month", "day")]
    complete = {dates.asi8.tobytes(): dates for dates in readings if not dates.hasnans}
    if not complete:
        index = max(dates.isna().argmax() for dates in readings)
        cause = "no date" if texts[index] is None else f"{texts[index]!r} in place of a date"
        raise ValueError(f"row {row_numbers[index]} has {cause}; see `date` and `date_format`")
    return list(complete.values())


def _format_quarter_start(match: re.Match[str]) -> str:
    return f"{match[1] or match[4]}-{3 * int(match[2] or match[3]) - 2:02}"


def _convert(cells: pd.Series, date_format: str, is_day_first: bool = False) -> pd.DatetimeIndex:
    """Return NaT for an invalid cell. Times keep their UTC offset if all have the same one."""
    dates = pd.DatetimeIndex(
        pd.to_datetime(cells, "coerce", is_day_first, utc=True, format=date_format)
    ).as_unit("us")
    dates = dates.where(dates.year > 1)  # pandas gives the year 1 to a cell without any
    offsets = cells.str.extract(UTC_OFFSET_PATTERN)[1].dropna().unique()
    if not len(offsets):
        return dates.tz_localize(None)
    if len(offsets) == 1:
        return dates.tz_convert(pd.Timestamp(f"2000-01-01T00:00{offsets[0]}").tz)
    # Across daylight saving time, daily rows are evenly spaced in local time, and hourly in UTC.
    local_cells = cells.str.replace(UTC_OFFSET_PATTERN, r"\1", regex=True)
    local = _convert(local_cells, date_format.removesuffix("%z").rstrip(), is_day_first)
    return local if (local - local.normalize()).nunique() == 1 else dates


def _convert_epoch_counts(cells: pd.Series) -> list[pd.DatetimeIndex]:
    """Return the reading as a spreadsheet's serial days or as Unix time, if there is one."""
    return [
        pd.DatetimeIndex(pd.to_datetime(cells.astype(float), unit=unit, origin=origin))
        .round("s" if unit == "D" else unit)
        .as_unit("us")
        for digit_count, unit, origin in EPOCHS
        if cells.str.fullmatch(rf"[1-4]\d{{{digit_count - 1}}}(?:\.\d+)?").all()
        and not cells.str.fullmatch(r"20[0-3]\d[01]\d[0-3]\d[0-2]\d").all()  # yyyymmddhh
    ]


def _convert_in_order(cells: pd.Series, first_field: str) -> pd.DatetimeIndex:
    """Parse any spelling, but reject a cell whose day and month pandas had to swap."""
    dates = _convert(cells, "mixed", is_day_first=first_field == "day")
    first_numbers = cells.str.extract(NUMERIC_DATE_PATTERN)[0].astype(float).to_numpy()
    return dates.where(pd.isna(first_numbers) | (first_numbers == getattr(dates, first_field)))
