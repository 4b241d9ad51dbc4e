"""The regular grid of dates that a series lies on."""

from collections.abc import Sequence
from datetime import timezone
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
from pandas.tseries.frequencies import to_offset
from pandas.tseries.offsets import CustomBusinessDay

from fastelm.forecasting.series import MAX_MISSING_FRACTION
from fastelm.kernels.runtime.buffers import Floats, Integers

CALENDAR_FREQUENCIES = ("MS", "ME", "BMS", "BME", "SMS", "SME", "D", "B")  # and multiples
WEEKDAY_NAMES = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
MIN_UPDATE_LENGTH = 25  # a shorter update may have as many missing values as one of this length


class Calendar(NamedTuple):
    """A grid of dates, as plain data."""

    last_date: str  # ISO 8601
    frequency: str  # a pandas offset alias, or a list of weekdays such as "Mon Wed Fri"
    day_offset: int  # days after each grid date, for a series on the 15th of every month
    time_zone: str | None
    period_frequency: str | None  # set if the index was a PeriodIndex

    def get_next_dates(self, count: int) -> pd.Index:
        """Return the `count` dates after `last_date`."""
        shift, last = pd.DateOffset(days=self.day_offset), pd.Timestamp(self.last_date)
        last = last.tz_convert(self.time_zone) if self.time_zone else last
        offset = _parse_frequency(self.frequency)
        dates = pd.date_range(last - shift, periods=count + 1, freq=offset)[1:]
        dates = dates + shift if self.day_offset else dates
        return dates.to_period(self.period_frequency) if self.period_frequency else dates

    def attach_dates(self, values: Floats) -> pd.Series | pd.DataFrame:
        """Index forecasts, or rows of lower and upper bounds, by the next dates."""
        dates = self.get_next_dates(len(values))
        if values.ndim == 1:
            return pd.Series(values, dates, name="forecast")
        return pd.DataFrame(values, dates, ["lower", "upper"])

    def locate_dates(self, index: pd.Index) -> Integers:
        """Return the grid position of each new date, where 0 directly follows `last_date`."""
        max_length = max(len(index), MIN_UPDATE_LENGTH) / (1 - MAX_MISSING_FRACTION)
        expected = self.get_next_dates(int(max_length))
        positions = expected.get_indexer(index)
        if (is_invalid := (positions < 0) | index.duplicated()).any():
            row = is_invalid.argmax()
            raise ValueError(
                f"Row {row} of y has the date {index[row]}; expected {expected[0]} and the "
                f"dates that follow it at the frequency {self.frequency}, each once"
            )
        return positions

    def order_future_rows(self, index: pd.Index) -> Integers:
        """Return the indices that sort the future dates of `X`."""
        if index.min() < (first := self.get_next_dates(1)[0]):
            raise ValueError(f"X starts at {index.min()}, but the forecast starts at {first}")
        return index.argsort()

    def advance(self, count: int) -> Calendar:
        """Return the calendar after `count` more observations."""
        dates = self._replace(period_frequency=None).get_next_dates(count)
        return self._replace(last_date=dates[-1].isoformat())


def infer_calendar(index: pd.Index, row_numbers: Sequence[int]) -> tuple[Calendar, Integers]:
    """Return the grid of a date or period index in any order, and each date's grid position.

    Errors name a date by its entry in `row_numbers`.
    """
    is_period = isinstance(index, pd.PeriodIndex)
    dates = index.to_timestamp() if is_period else index
    if dates.hasnans:
        raise ValueError(f"Row {row_numbers[dates.isna().argmax()]} has no date")
    if dates.has_duplicates:
        first, second = np.flatnonzero(dates == dates[dates.duplicated()][0])[:2]
        raise ValueError(
            f"Rows {row_numbers[first]} and {row_numbers[second]} have the duplicate date "
            f"{index[first]}: a series has one row for each date"
        )
    order = dates.argsort()
    ordered = dates[order]
    usual_day = int(np.bincount(ordered.day).argmax())
    is_monthly = usual_day <= 28 and np.mean(ordered.day == usual_day) > 0.7
    day_offset = usual_day - 1 if is_monthly else 0
    shifted = ordered - pd.DateOffset(days=day_offset)
    frequency, positions = _fit_grid(shifted)
    if (positions < 0).any():
        rank = int(np.argmax(positions < 0))
        raise ValueError(
            f"Row {row_numbers[order[rank]]} has the date {ordered[rank]}: the spacing is "
            f"irregular, since other rows have the frequency {frequency}"
        )
    if len(dates) < (1 - MAX_MISSING_FRACTION) * (positions[-1] + 1):
        rank = int(np.diff(positions).argmax()) + 1
        raise ValueError(
            f"More than {MAX_MISSING_FRACTION:.0%} of the dates at the frequency {frequency} are "
            f"missing; the longest gap precedes row {row_numbers[order[rank]]} ({ordered[rank]})"
        )
    # Any other kind of time zone has no name that pandas reads, and keeps its last UTC offset.
    time_zone = str(dates.tz) if isinstance(dates.tz, ZoneInfo | timezone) else None
    period = index.freqstr if is_period else None
    calendar = Calendar(ordered[-1].isoformat(), frequency, day_offset, time_zone, period)
    return calendar, positions[order.argsort()]


def _parse_frequency(frequency: str) -> pd.DateOffset:
    is_weekday_list = frequency.startswith(WEEKDAY_NAMES)
    return CustomBusinessDay(weekmask=frequency) if is_weekday_list else to_offset(frequency)


def _fit_weekday_grid(dates: pd.DatetimeIndex) -> dict[str, Integers]:
    """Return the grid of the usual weekdays, as for a shop that closes on Sundays."""
    counts = np.bincount(dates.day_of_week, minlength=7)
    is_used = counts > counts.max() / 2
    days = dates.tz_localize(None).to_numpy().astype("datetime64[D]")
    if not 1 < is_used.sum() < 7 or len(np.unique(days)) < len(days):
        return {}
    weekdays = " ".join(np.compress(is_used, WEEKDAY_NAMES))
    positions = np.busday_count(days[0], days, weekdays)
    return {weekdays: np.where(is_used[dates.day_of_week], positions, -1)}


def _fit_grid(dates: pd.DatetimeIndex) -> tuple[str, Integers]:
    """Return the coarsest frequency whose grid holds most `dates`, and their positions or -1."""
    step = pd.Series(dates).diff().mode()[0]
    elapsed = dates - dates[0]
    base_grids = {
        to_offset(name): pd.date_range(dates[0], dates[-1], freq=name).get_indexer(dates)
        for name in CALENDAR_FREQUENCIES
    } | {to_offset(step): np.where(elapsed % step == pd.Timedelta(0), elapsed // step, -1)}
    grids = {}
    for offset, positions in base_grids.items():
        if len(on_grid := positions[positions >= 0]):
            multiple = int(pd.Series(np.diff(on_grid) if len(on_grid) > 1 else 1).mode()[0])
            quotients, remainders = np.divmod(positions - on_grid[0], multiple)
            is_on_grid = (positions >= 0) & (remainders == 0)
            grids[(multiple * offset).freqstr] = np.where(is_on_grid, quotients, -1)
    grids |= _fit_weekday_grid(dates)
    return min(grids.items(), key=lambda grid: ((grid[1] < 0).sum(), grid[1].max()))
