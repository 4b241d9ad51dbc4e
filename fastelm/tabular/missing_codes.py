"""Detection of numbers, such as -999 or 8888, that stand for a missing value."""

import re
from collections.abc import Mapping

import numpy as np

type ValueCounts = tuple[np.ndarray, np.ndarray]  # sorted distinct values, and their counts

# One repeated digit (8888, -99, 999.9, 9999.99), or the likes of 9998.
CODE_PATTERN = re.compile(r"-(9)\1+(\.9+)?|-?([1-9])\3{2,}(\.\3+)?|-?9{2,}[678]")
CANDIDATE_COUNT = 3  # at each end of a column's range
MIN_MAGNITUDE = 99
MIN_REPEAT_COUNT = 3
# Distances from the other values, in multiples of their range.
MIN_DISTANCE, FAR_DISTANCE, EXTREME_DISTANCE = 0.5, 3, 10


def find_missing_codes(
    value_counts: Mapping[str, ValueCounts], max_level_count: int
) -> tuple[dict[float, list[str]], list[float]]:
    """Find the values that lie apart from the measurements and look like codes.

    A candidate is a code if two columns have it, or if it has a code's digits and recurs far from
    the rest of one column.

    Parameters
    ----------
    value_counts : mapping of str to (ndarray, ndarray)
        For each numeric column, its sorted distinct values and their counts.
    max_level_count : int
        A column with no more distinct values holds levels, and gives no candidates.

    Returns
    -------
    columns_by_code : dict of float to list of str
        For each code, the columns in which it is not a plausible value.
    ambiguous_codes : list of float
        The other candidates.

    Examples
    --------
    >>> flow = np.unique([*range(20), 8888, 8888, 8888], return_counts=True)
    >>> load = np.unique(np.arange(0, 50_000, 1111), return_counts=True)
    >>> find_missing_codes({"flow": flow, "load": load}, 10)
    ({8888.0: ['flow']}, [])
    """
    evidence: dict[float, int] = {}
    for values, counts in value_counts.values():
        if len(values) > max_level_count:
            for code, weight in _find_candidates(values, counts).items():
                evidence[code] = evidence.get(code, 0) + weight
    codes = [code for code, weight in evidence.items() if weight >= 2]
    columns_by_code: dict[float, list[str]] = {code: [] for code in codes}
    for name, (values, _) in value_counts.items() if codes else ():
        others = values[~np.isin(values, codes)]
        for code in codes:
            is_only_negative = code < 0 <= others.min(initial=0)
            if is_only_negative or _measure_distance(code, others) > MIN_DISTANCE:
                columns_by_code[code].append(name)
    return columns_by_code, [code for code in evidence if code not in codes]


def _find_candidates(values: np.ndarray, counts: np.ndarray) -> dict[float, int]:
    """Weigh one column's candidates: 2 if this column alone is enough evidence, otherwise 1."""
    end_indices = [*range(CANDIDATE_COUNT), *range(-CANDIDATE_COUNT, 0)]
    end_indices = [index for index in end_indices if abs(values[index]) >= MIN_MAGNITUDE]
    code_indices = [i for i in end_indices if CODE_PATTERN.fullmatch(f"{values[i]:.7g}")]
    weights = {}
    for index in end_indices:
        value, count = float(values[index]), counts[index]
        if index not in (0, -1, *code_indices):
            continue
        distance = _measure_distance(value, _trim_ends(values, {index, *code_indices}))
        is_only_negative = index == 0 and value < 0 <= values[1] and value % 1 == 0
        if index in code_indices and distance > MIN_DISTANCE:
            is_recurring = MIN_REPEAT_COUNT <= count < counts.sum() / 2
            weights[value] = 2 if is_recurring and distance > FAR_DISTANCE else 1
        elif is_only_negative or (count >= MIN_REPEAT_COUNT and distance > EXTREME_DISTANCE):
            weights[value] = 1
    return weights


def _trim_ends(values: np.ndarray, indices: set[int]) -> np.ndarray:
    """Remove the leading and the trailing run of `indices`, which are negative at the end."""
    start = next(index for index in range(CANDIDATE_COUNT + 1) if index not in indices)
    trailing_count = next(n for n in range(CANDIDATE_COUNT + 1) if -1 - n not in indices)
    return values[start : len(values) - trailing_count]


def _measure_distance(value: float, others: np.ndarray) -> float:
    """Return how far `value` lies outside the sorted `others`, in multiples of their range."""
    if len(others) < 2:
        return np.inf
    lowest, highest = float(others[0]), float(others[-1])
    return max(lowest - value, value - highest) / (highest - lowest)
