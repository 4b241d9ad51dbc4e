"""Normalization and lookup of column names."""

import unicodedata
from collections.abc import Iterable, Sequence

MAX_LISTED_NAMES = 20


def deduplicate_names(header: Iterable[str]) -> list[str]:
    """Trim column names, and make them non-empty and distinct.

    Examples
    --------
    >>> deduplicate_names(["flow ", "", "flow"])
    ['flow', 'column2', 'flow.1']
    """
    names: dict[str, None] = {}
    for position, cell in enumerate(header, 1):
        name = stem = unicodedata.normalize("NFC", cell).strip() or f"column{position}"
        suffix = 0
        while name in names:
            suffix += 1
            name = f"{stem}.{suffix}"
        names[name] = None
    return list(names)


def find_columns(names: Iterable[str], columns: Sequence[str]) -> list[str]:
    """Find each of `names` in `columns`, exactly or else regardless of case and spacing.

    Examples
    --------
    >>> find_columns(["Flow  rate"], ["flow rate", "load"])
    ['flow rate']
    """
    exact_names = set(columns)
    columns_by_key: dict[str, list[str]] = {}
    for column in columns:
        columns_by_key.setdefault(_fold_name(column), []).append(column)
    matched_columns = []
    for name in names:
        candidates = [name] if name in exact_names else columns_by_key.get(_fold_name(name), [])
        if len(candidates) != 1:
            listing = ", ".join(map(repr, columns[:MAX_LISTED_NAMES]))
            ellipsis = ", ..." if len(columns) > MAX_LISTED_NAMES else ""
            raise ValueError(f"there is no column {name!r}; the columns are {listing}{ellipsis}")
        matched_columns += candidates
    return matched_columns


def _fold_name(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())
